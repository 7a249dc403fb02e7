//! How a config change reaches a running machine, and what follows from it. What it may break is in the hazards table.
//!
//! What a kind does is in the packs. The legacy document does everything, so its fields are named here.

use super::{Pair, differ};
use crate::pack::Effect;
use crate::path::is_within;
use crate::{Capability, LEGACY, Pack, Role, Version};

/// Where a config has manifests of its own.
const EXTRA_PATHS: &[&str] = &[
    "cluster.externalCloudProvider",
    "cluster.extraManifestHeaders",
    "cluster.extraManifests",
    "cluster.inlineManifests",
];
const EXTRA_KINDS: &[&str] = &["KubeExternalManifestConfig", "KubeInlineManifestConfig"];
/// What Talos's own manifests are made from. kube-proxy and flannel hold KubePrism's port, or else the endpoint.
const MANIFEST_PATHS: &[&str] = &[
    "cluster.apiServer.disablePodSecurityPolicy",
    "cluster.controlPlane.endpoint",
    "cluster.coreDNS",
    "cluster.network",
    "cluster.proxy",
    "cluster.token",
    "machine.features.kubePrism",
    "machine.features.kubernetesTalosAPIAccess",
];

/// What the kubelet is started with.
const KUBELET_PATHS: &[&str] = &[
    "cluster.acceptedCAs",
    "cluster.ca",
    "cluster.controlPlane",
    "cluster.externalCloudProvider",
    "cluster.network.dnsDomain",
    "cluster.network.serviceSubnets",
    "cluster.token",
    "machine.features.kubePrism",
    "machine.kubelet",
    "machine.network.hostname",
];

/// The keys under `cluster` that no static pod is made from.
const BESIDE_STATIC_PODS: &[&str] = &[
    "adminKubeconfig",
    "allowSchedulingOnControlPlanes",
    "allowSchedulingOnMasters",
    "coreDNS",
    "discovery",
    "extraManifestHeaders",
    "extraManifests",
    "inlineManifests",
    "proxy",
];

/// The keys under `machine.network` that cannot put a machine out of reach.
const BESIDE_THE_NETWORK: &[&str] = &["hostname"];

/// What a change to one field does, by the tables that judge a [`Pair`]. `*` in a path stands for any item or key.
pub(crate) fn effect_of_field(release: &Version, kind: &str, path: &str) -> Effect {
    if kind != LEGACY {
        return Pack::effect(release, kind);
    }
    let among = |paths: &[&str]| paths.iter().any(|outer| is_within(path, outer));
    let under = |parent: &str, except: &[&str]| {
        let key = path.strip_prefix(parent).and_then(|rest| rest.strip_prefix('.')?.split('.').next());
        key.is_some_and(|key| !except.contains(&key))
    };
    Effect {
        may_cut_off: under("machine.network", BESIDE_THE_NETWORK),
        changes_manifests: among(&manifest_paths(release)) || among(EXTRA_PATHS),
        restarts: among(KUBELET_PATHS) || among(&["machine.controlPlane"]) || under("cluster", BESIDE_STATIC_PODS),
    }
}

fn manifest_paths(release: &Version) -> Vec<&'static str> {
    let mut paths = MANIFEST_PATHS.to_vec();
    if release.has(Capability::FlannelFollowsKubeSpan) {
        paths.push("machine.network.kubespan");
    }
    // Until then, CoreDNS reached the host's resolver through a Service.
    if !release.has(Capability::HostDnsForwarding) {
        paths.push("machine.features.hostDNS");
    }
    paths
}

impl Pair<'_> {
    /// Whether the kubelet or a control plane component may restart.
    pub fn restarts_kubernetes(self, role: Role) -> bool {
        let restarts_pods =
            || self.differ_at("machine.controlPlane") || !self.changed_keys("cluster", BESIDE_STATIC_PODS).is_empty();
        KUBELET_PATHS.iter().any(|path| self.differ_at(path))
            || role == Role::ControlPlane && restarts_pods()
            || self.changed_kinds().iter().any(|kind| Pack::effect(self.new.release(), kind).restarts)
    }

    /// Whether the machine may be out of reach afterwards.
    pub fn may_cut_off(self) -> bool {
        !self.changed_keys("machine.network", BESIDE_THE_NETWORK).is_empty()
            || self.changed_kinds().iter().any(|kind| Pack::effect(self.new.release(), kind).may_cut_off)
    }

    /// Whether a control plane of this release makes other manifests afterwards. Talos never updates those that exist.
    pub fn touches_manifests(self, release: &Version) -> bool {
        self.touches_built_in_manifests(release)
            || EXTRA_PATHS.iter().any(|path| self.differ_at(path))
            || self.changed_kinds().iter().any(|kind| Pack::effect(release, kind).changes_manifests)
    }

    /// As [`Self::touches_manifests`], for those that Talos makes itself, such as kube-proxy's.
    pub fn touches_built_in_manifests(self, release: &Version) -> bool {
        let paths = manifest_paths(release);
        let feeds_them = |kind: &str| !EXTRA_KINDS.contains(&kind) && Pack::effect(release, kind).changes_manifests;
        paths.iter().any(|path| self.differ_at(path)) || self.changed_kinds().iter().any(|kind| feeds_them(kind))
    }

    /// A sentence for each install setting that an installed machine accepts and does not act on.
    pub fn deferred_install_settings(self) -> Vec<String> {
        let install = self.changed_keys("machine.install", &["image", "disk", "diskSelector", "wipe"]);
        let mut remarks: Vec<_> = install.iter().map(|key| format!("{key} waits for the next upgrade")).collect();
        let [old, new] =
            [self.old, self.new].map(|config| config.view("UnattendedInstallConfig", "").get("provisioning"));
        if self.differ_at("machine.install.disk") || self.differ_at("machine.install.diskSelector") || differ(old, new)
        {
            remarks.push("the install disk counts only when Talos is installed anew".to_owned());
        }
        remarks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, Source};

    /// Whether a document that a config for `release` gains may cut off, and touches the manifests of `running`.
    fn effects(document: &str, release: &str, running: &str) -> (bool, bool) {
        let load = |text: &str| Config::load(&Source::new("config", text), &release.parse().unwrap()).unwrap();
        let (old, new) =
            (load("machine: {}"), load(&format!("machine: {{}}\n---\n{{apiVersion: v1alpha1, {document}}}")));
        let configs = Pair { old: &old, new: &new };
        (configs.may_cut_off(), configs.touches_manifests(&running.parse().unwrap()))
    }

    #[test]
    fn a_kind_does_what_its_pack_says() {
        assert_eq!(effects("kind: LinkConfig, name: eth0", "v1.12.6", "v1.12.6"), (true, false));
        assert_eq!(effects("kind: HostnameConfig, hostname: a", "v1.12.6", "v1.12.6"), (false, false));
        assert_eq!(effects("kind: KubePrismConfig, port: 7446", "v1.14.1", "v1.14.1"), (false, true));
        assert_eq!(effects("kind: KubeSpanConfig, enabled: true", "v1.14.1", "v1.14.1"), (true, true));
    }

    #[test]
    fn the_running_release_decides_about_manifests_even_for_kinds_that_it_lacks() {
        assert_eq!(effects("kind: KubePrismConfig, port: 7446", "v1.14.1", "v1.13.9"), (false, true));
        assert_eq!(effects("kind: KubeSpanConfig, enabled: true", "v1.14.1", "v1.13.9"), (true, false));
        assert_eq!(effects("kind: KubeSpanConfig, enabled: true", "v1.14.1", "v1.12.6"), (true, false));
    }

    #[test]
    fn past_every_pack_only_a_kind_that_none_knows_is_taken_to_cut_off() {
        assert_eq!(effects("kind: FutureConfig, name: a", "v1.99.0", "v1.99.0"), (true, false));
        assert_eq!(effects("kind: KubePrismConfig, port: 7446", "v1.99.0", "v1.99.0"), (false, true));
    }
}
