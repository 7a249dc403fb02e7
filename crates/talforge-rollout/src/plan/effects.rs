//! What a config change does to a running machine. Talos used to say whether it needs a reboot, and no longer does.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use talforge_config::diff::{self, Change};
use talforge_config::{Capability, Config, Document, Redactor, Role, Version};

use crate::Targets;

/// Keys of `machine` that act on a running machine. All other keys are read at boot.
const LIVE_MACHINE_KEYS: &[&str] = &[
    "acceptedCAs",
    "ca",
    "certSANs",
    "controlPlane",
    "install",
    "kernel",
    "kubelet",
    "logging",
    "network",
    "nodeAnnotations",
    "nodeLabels",
    "nodeTaints",
    "pods",
    "registries",
    "seccompProfiles",
    "sysctls",
    "sysfs",
    "time",
];
const LIVE_FEATURES: &[&str] = &["hostDNS", "kubePrism", "kubernetesTalosAPIAccess"];
const LATER_LIVE_FEATURES: &[&str] = &["imageCache", "nodeAddressSortAlgorithm"];

/// Documents that services read only when they start.
const BOOT_KINDS: &[&str] = &["EnvironmentConfig", "SecurityProfileConfig"];

/// Documents with which a machine can cut itself off.
const NETWORK_KINDS: &[&str] = &[
    "BGPInstanceConfig",
    "BlackholeRouteConfig",
    "BondConfig",
    "BridgeConfig",
    "DHCPv4Config",
    "DHCPv6Config",
    "DummyLinkConfig",
    "EthernetConfig",
    "HCloudVIPConfig",
    "KubeSpanConfig",
    "KubeSpanEndpointsConfig",
    "Layer2VIPConfig",
    "LinkAliasConfig",
    "LinkConfig",
    "NetworkDefaultActionConfig",
    "NetworkRuleConfig",
    "ResolverConfig",
    "RoutingRuleConfig",
    "StaticHostConfig",
    "VLANConfig",
    "VRFConfig",
    "VethConfig",
    "WireguardConfig",
];

/// What the bootstrap manifests are made from.
const MANIFEST_PATHS: &[&str] = &[
    "cluster.coreDNS",
    "cluster.externalCloudProvider",
    "cluster.extraManifests",
    "cluster.inlineManifests",
    "cluster.network",
    "cluster.proxy",
    "machine.features.kubernetesTalosAPIAccess",
];
const MANIFEST_KINDS: &[&str] = &[
    "KubeCoreDNSConfig",
    "KubeExternalManifestConfig",
    "KubeFlannelCNIConfig",
    "KubeInlineManifestConfig",
    "KubeNetworkConfig",
    "KubeProxyConfig",
    "KubeTalosAPIAccessConfig",
];

/// Keys, in lower case, under which people put secrets that no pack knows of. A value that has left the project may
/// have come from an encrypted fragment, and there is no longer any way to tell.
const FREE_TEXT: &[&str] = &[
    "args",
    "configfiles",
    "content",
    "contents",
    "env",
    "environment",
    "extraargs",
    "extrakernelargs",
    "extramanifestheaders",
    "files",
    "headers",
    "inlinemanifests",
    "manifest",
    "pod",
    "pods",
    "variables",
];

pub(super) struct Effects {
    /// The settings that are to blame.
    pub needs_reboot: Vec<String>,
    pub touches_network: bool,
    pub touches_manifests: bool,
    /// A sentence for each change that a running machine accepts and does not act on.
    pub deferred: Vec<String>,
}

impl Effects {
    pub(super) fn of(old: &Config, new: &Config, role: Role, release: &Version) -> Self {
        let both = Comparison { old: Tree::of(old), new: Tree::of(new) };
        let control_plane = role == Role::ControlPlane;

        let later = if release.has(Capability::LiveImageCache) { LATER_LIVE_FEATURES } else { &[] };
        let mut needs_reboot = both.keys_but("machine", &[LIVE_MACHINE_KEYS, &["features"]].concat());
        needs_reboot.extend(both.keys_but("machine.features", &[LIVE_FEATURES, later].concat()));
        needs_reboot.extend(both.keys_but("", &["machine", "cluster", "debug"]));
        // Talos takes these live, but etcd keeps its settings until it is started again.
        needs_reboot.extend(both.keys_but("cluster.etcd", &[]).into_iter().filter(|_| control_plane));
        needs_reboot.extend(BOOT_KINDS.iter().filter(|kind| both.kind_differs(kind)).map(|kind| (*kind).to_owned()));

        let install = both.keys_but("machine.install", &["image", "disk", "diskSelector", "wipe"]);
        let mut deferred: Vec<_> = install.iter().map(|key| format!("{key} waits for the next upgrade")).collect();
        let provisioning = |tree: &Tree| {
            tree.of_kind("UnattendedInstallConfig")
                .map(|(_, document)| document.get("provisioning").cloned())
                .collect::<Vec<_>>()
        };
        if ["disk", "diskSelector"].iter().any(|key| both.differs(&format!("machine.install.{key}")))
            || provisioning(&both.old) != provisioning(&both.new)
        {
            deferred.push("the install disk counts only when Talos is installed anew".to_owned());
        }
        if both.kind_differs("VolumeConfig") {
            deferred.push("VolumeConfig does not resize or re-encrypt a volume that exists".to_owned());
        }

        let any_kind = |kinds: &[&str]| kinds.iter().any(|kind| both.kind_differs(kind));
        Self {
            needs_reboot,
            touches_network: !both.keys_but("machine.network", &["hostname"]).is_empty() || any_kind(NETWORK_KINDS),
            touches_manifests: control_plane
                && (MANIFEST_PATHS.iter().any(|path| both.differs(path)) || any_kind(MANIFEST_KINDS)),
            deferred,
        }
    }
}

/// Says how the machine's name changes, if it does. A new name is a new Node, and a new etcd member's name.
pub(super) fn rename(old: &Config, new: &Config, hostname: Option<&str>) -> Option<String> {
    let (old, new) = (Naming::of(old), Naming::of(new));
    let current = hostname.unwrap_or("what it is");
    match new {
        _ if old == new => None,
        // Pinning the name that it has changes nothing.
        Naming::Static(name) if !matches!(old, Naming::Static(_)) && name.split('.').next() == hostname => None,
        Naming::Static(name) => Some(format!("its hostname changes from {current} to {name}")),
        _ => Some(format!("its hostname changes from {current} to one that Talos or DHCP picks")),
    }
}

#[derive(PartialEq)]
enum Naming {
    Static(String),
    Stable,
    FromAddress,
}

impl Naming {
    fn of(config: &Config) -> Self {
        match config.hostname() {
            Some(name) => Self::Static(name.str().to_owned()),
            None if config.has_stable_hostname() => Self::Stable,
            None => Self::FromAddress,
        }
    }
}

/// The redacted differences, with what is only on the node first.
pub(super) fn changes(old: &Config, new: &Config, targets: &Targets) -> Vec<Change> {
    let mut changes = diff::between(old, new, &targets.redactor);
    for change in changes.iter_mut().filter(|change| change.after.is_none()) {
        let text = format!("{} {}", change.subject(), change.before.as_deref().unwrap_or_default()).to_lowercase();
        let mut words = text.split(|character: char| !character.is_ascii_alphabetic());
        if words.any(|word| FREE_TEXT.contains(&word)) {
            change.before = Some(Redactor::MASK.to_owned());
        }
    }
    changes.sort_by_key(|change| change.after.is_some());
    changes
}

/// A config's documents as JSON, by kind and name. The legacy document has neither.
pub(super) struct Tree(BTreeMap<(String, String), Value>);

impl Tree {
    pub(super) fn of(config: &Config) -> Self {
        let entry = |document: &Document| {
            let mut value = document.to_node().to_json();
            drop_empty_lists(&mut value);
            let field = |key| value.get(key).and_then(Value::as_str).unwrap_or_default().to_owned();
            ((field("kind"), field("name")), value)
        };
        Self(config.documents().iter().map(entry).collect())
    }

    /// A value of the legacy document, by its dotted path.
    pub(super) fn legacy(&self, path: &str) -> Option<&Value> {
        let root = self.0.get(&(String::new(), String::new()))?;
        path.split('.').filter(|key| !key.is_empty()).try_fold(root, |value, key| value.get(key))
    }

    pub(super) fn of_kind(&self, kind: &str) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().filter(move |((other, _), _)| other == kind).map(|((_, name), value)| (name.as_str(), value))
    }
}

/// Releases differ in which of them they print.
fn drop_empty_lists(value: &mut Value) {
    if let Value::Object(map) = value {
        map.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()));
        map.values_mut().for_each(drop_empty_lists);
    }
}

struct Comparison {
    old: Tree,
    new: Tree,
}

impl Comparison {
    fn differs(&self, path: &str) -> bool {
        self.old.legacy(path) != self.new.legacy(path)
    }

    fn kind_differs(&self, kind: &str) -> bool {
        !self.old.of_kind(kind).eq(self.new.of_kind(kind))
    }

    /// The paths of the keys under `parent` that differ, but for those in `except`.
    fn keys_but(&self, parent: &str, except: &[&str]) -> Vec<String> {
        let maps = [&self.old, &self.new].into_iter().filter_map(|tree| tree.legacy(parent)?.as_object());
        let keys: BTreeSet<&String> =
            maps.flat_map(|map| map.keys()).filter(|key| !except.contains(&key.as_str())).collect();
        let path = |key: &String| if parent.is_empty() { key.clone() } else { format!("{parent}.{key}") };
        keys.into_iter().map(path).filter(|path| self.differs(path)).collect()
    }
}
