//! What a config says, whichever layout it says it in.
//!
//! Talos is moving settings out of the legacy document into documents of their own, a few with each release, and a
//! config may use either. Code that reads only one layout takes the other for "unset" and goes wrong in silence, so
//! each fact that more than one crate needs has its one accessor here.

use std::time::Duration;

use crate::{Config, Role, View, defaults, go};

/// Where a setting stands in each layout.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// Its path in the legacy document.
    pub legacy: &'static str,
    /// The kind of the document that it has moved to, which has no name, and its path there.
    pub moved: Option<(&'static str, &'static str)>,
}

impl Place {
    /// See [`Config::hostname`].
    pub const HOSTNAME: Self = Self::new("machine.network.hostname", "HostnameConfig", "hostname");
    /// See [`Config::installer`].
    pub const INSTALLER: Self = Self::new("machine.install.image", "UnattendedInstallConfig", "installer.image");
    pub(crate) const ENDPOINT: Self = Self::new("cluster.controlPlane.endpoint", "KubeClusterConfig", "endpoint");
    pub(crate) const POD_SUBNETS: Self = Self::new("cluster.network.podSubnets", "KubeNetworkConfig", "podSubnets");
    pub(crate) const SERVICE_SUBNETS: Self =
        Self::new("cluster.network.serviceSubnets", "KubeNetworkConfig", "serviceSubnets");
    pub(crate) const DNS_DOMAIN: Self = Self::new("cluster.network.dnsDomain", "KubeNetworkConfig", "dnsDomain");
    pub(crate) const KUBE_PRISM_PORT: Self = Self::new("machine.features.kubePrism.port", "KubePrismConfig", "port");

    /// A setting that has moved from `legacy` to `path` in a document of `kind`.
    pub const fn new(legacy: &'static str, kind: &'static str, path: &'static str) -> Self {
        Self { legacy, moved: Some((kind, path)) }
    }

    /// A setting that no document has taken over.
    pub const fn legacy(legacy: &'static str) -> Self {
        Self { legacy, moved: None }
    }

    /// The setting, which may be unset. Talos refuses a config that has it in both layouts; here the document wins.
    pub fn read(self, config: &Config) -> View<'_> {
        let legacy = config.legacy().get(self.legacy);
        match self.moved.and_then(|(kind, path)| Some(config.find(kind, "")?.view().get(path))) {
            Some(own) if !own.is_zero() || legacy.is_zero() => own,
            _ => legacy,
        }
    }

    /// The setting, unless it is unset, empty, false or 0.
    pub fn find(self, config: &Config) -> Option<View<'_>> {
        Some(self.read(config)).filter(|setting| !setting.is_zero())
    }
}

const WITH_FQDN: Place = Place::new("machine.kubelet.registerWithFQDN", "KubeNodeConfig", "registerWithFQDN");
const KUBESPAN: Place = Place::new("machine.network.kubespan.enabled", "KubeSpanConfig", "enabled");
const API_PORT: Place = Place::new("cluster.controlPlane.localAPIServerPort", "KubeAPIServerConfig", "apiPort");
const TIME_BOOT_TIMEOUT: Place = Place::new("machine.time.bootTimeout", "TimeSyncConfig", "bootTimeout");

impl Config {
    /// Where an API server listens unless its config says otherwise.
    pub const DEFAULT_API_PORT: u16 = 6443;

    /// `None` if `machine.type` is unset or names no role. `init` and `join` are old names of the two roles.
    pub fn role(&self) -> Option<Role> {
        match self.legacy().get("machine.type").str() {
            "controlplane" | "init" => Some(Role::ControlPlane),
            "worker" | "join" => Some(Role::Worker),
            _ => None,
        }
    }

    /// Whether it has the old type `init`: a control plane that founds etcd without waiting for a bootstrap.
    pub fn founds_etcd_by_itself(&self) -> bool {
        self.legacy().get("machine.type").str() == "init"
    }

    /// The fixed hostname. Without one, Talos or the platform picks a name.
    pub fn hostname(&self) -> Option<View<'_>> {
        Place::HOSTNAME.find(self)
    }

    /// Whether a machine with no hostname derives one from its identity, and not from its address.
    pub fn has_stable_hostname(&self) -> bool {
        self.view("HostnameConfig", "").get("auto").str() == "stable"
            || self.legacy().get("machine.features.stableHostname").bool()
    }

    /// Whether the Node is named for the whole hostname, and not only for the part before its first dot.
    pub(crate) fn registers_with_fqdn(&self) -> bool {
        WITH_FQDN.read(self).bool()
    }

    /// The image that installs Talos on the machine's disk.
    pub fn installer(&self) -> Option<View<'_>> {
        Place::INSTALLER.find(self)
    }

    /// Whether an install with GRUB makes up the kernel's command line, and does not take the image's. That line has
    /// `machine.install.extraKernelArgs`, and the `talos.config` that the machine was booted with.
    pub fn grub_builds_command_line(&self) -> bool {
        self.find("UnattendedInstallConfig", "").is_none()
            && !self.legacy().get("machine.install.grubUseUKICmdline").bool()
    }

    /// The URL of the Kubernetes API.
    pub fn endpoint(&self) -> Option<View<'_>> {
        // An endpoint counts as set even when its text is empty.
        Some(Place::ENDPOINT.read(self)).filter(|url| !url.str().is_empty())
    }

    /// The port on which a control plane's own API server listens, which need not be the endpoint's.
    pub fn api_port(&self) -> u16 {
        port(API_PORT.read(self)).unwrap_or(Self::DEFAULT_API_PORT)
    }

    /// Whether a control plane with this config deploys a CNI. Without one, no Node becomes Ready by itself.
    pub fn has_cni(&self) -> bool {
        if self.find("KubeNetworkConfig", "").is_some() {
            self.find("KubeFlannelCNIConfig", "").is_some()
        } else {
            self.legacy().get("cluster.network.cni.name").str() != "none"
        }
    }

    /// Whether that CNI is Talos's own.
    pub fn has_flannel(&self) -> bool {
        self.has_cni() && self.legacy().get("cluster.network.cni.name").str() != "custom"
    }

    /// Flannel's backend, and its port unless that is left to Flannel, if a control plane with this config deploys it.
    pub(crate) fn flannel(&self) -> Option<(&str, Option<u16>)> {
        if let Some(flannel) = self.find("KubeFlannelCNIConfig", "").map(|document| document.view()) {
            return Some((flannel.get("backendType").str(), port(flannel.get("backendPort"))));
        }
        let network = self.legacy().get("cluster.network");
        let is_on = network.is_set() && matches!(network.get("cni.name").str(), "" | "flannel");
        is_on.then_some((defaults::FLANNEL_BACKEND, Some(defaults::FLANNEL_PORT)))
    }

    /// None if KubePrism is off. Its document has no switch: being there turns it on.
    pub(crate) fn kube_prism_port(&self) -> Option<u16> {
        let is_on = self.find("KubePrismConfig", "").is_some()
            || self.legacy().get("machine.features.kubePrism.enabled").bool();
        is_on.then(|| port(Place::KUBE_PRISM_PORT.read(self)).unwrap_or(defaults::KUBE_PRISM_PORT))
    }

    pub(crate) fn has_kubespan(&self) -> bool {
        KUBESPAN.read(self).bool()
    }

    /// Whether a control plane with this config deploys CoreDNS.
    pub fn has_core_dns(&self) -> bool {
        let enabled = self.view("KubeCoreDNSConfig", "").get("enabled");
        if enabled.is_set() { enabled.bool() } else { !self.legacy().get("cluster.coreDNS.disabled").bool() }
    }

    /// The name and the text of each inline manifest.
    pub fn inline_manifests(&self) -> Vec<(&str, &str)> {
        self.inline_manifest_fields().map(|(name, text)| (name.str(), text.str())).collect()
    }

    /// The fields that hold those.
    pub(crate) fn inline_manifest_fields(&self) -> impl Iterator<Item = (View<'_>, View<'_>)> {
        let legacy = self.legacy().get("cluster.inlineManifests").items();
        let documents = self.of_kind("KubeInlineManifestConfig").map(|document| document.view());
        (legacy.map(|manifest| (manifest.get("name"), manifest.get("contents"))))
            .chain(documents.map(|manifest| (manifest.get("name"), manifest.get("manifest"))))
    }

    /// The URL of each manifest that a control plane downloads.
    pub fn manifest_urls(&self) -> Vec<&str> {
        let lists = ["cluster.network.cni.urls", "cluster.externalCloudProvider.manifests", "cluster.extraManifests"];
        let legacy = lists.into_iter().flat_map(|path| self.legacy().get(path).strings());
        let documents = self.of_kind("KubeExternalManifestConfig");
        legacy.chain(documents.map(|document| document.view().get("url").str())).collect()
    }

    /// Whether the boot goes on after a while if no time server answers.
    pub fn boots_without_time(&self) -> bool {
        TIME_BOOT_TIMEOUT.find(self).is_some()
    }

    /// How long the certificate in an administrator's kubeconfig is to be valid, if the config says.
    pub fn kubeconfig_lifetime(&self) -> Option<Duration> {
        let nanoseconds = go::duration::parse(self.legacy().get("cluster.adminKubeconfig.certLifetime").str())?;
        u64::try_from(nanoseconds).ok().filter(|&span| span > 0).map(Duration::from_nanos)
    }
}

fn port(setting: View<'_>) -> Option<u16> {
    u16::try_from(setting.int()).ok().filter(|&port| port != 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Base, Component, Contract, KubernetesVersion, Pack};

    #[test]
    fn every_contract_gives_the_same_facts() {
        let (secrets, kubernetes) = (crate::hazard::tests::secrets(), KubernetesVersion::new(1, 33, 2));
        for contract in Contract::all() {
            let base = Base::new(Role::ControlPlane, contract, "lab", "https://lab:443", &kubernetes, &secrets);
            let base = Base { install_disk: "/dev/sda", install_image: "example.com/installer:v1", ..base };
            let config = Config::generate(&base, Pack::newest().release()).unwrap();
            assert_eq!(config.role(), Some(Role::ControlPlane), "{contract}");
            assert_eq!(config.endpoint().unwrap().str(), "https://lab:443", "{contract}");
            assert_eq!(config.installer().unwrap().str(), "example.com/installer:v1", "{contract}");
            assert!(config.has_cni() && config.api_port() == 6443 && config.hostname().is_none(), "{contract}");
            for component in Component::ALL {
                let next = component.image(&config).unwrap().at(&KubernetesVersion::new(1, 34, 0));
                let changed = component.with_image(&config, &next).unwrap();
                assert_eq!(component.image(&changed), Some(next), "{contract} {component}");
                assert!(component.is_enabled(&config) && changed.documents().len() == config.documents().len());
            }
        }
    }
}
