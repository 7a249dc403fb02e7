//! What a config says of its cluster, in either layout, so that the nodes of a fleet can be compared.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::Claim;
use super::lints::node_ranges;
use crate::go::netip::Prefix;
use crate::hazard::cluster::{issuers, text_or};
use crate::hazard::keys::{contents, encryption_keys};
use crate::{Component, Config, Place, Role, View, defaults};

/// A node's idea of the cluster that it belongs to.
pub struct Membership {
    /// What must be the same on all nodes that have it: its name in a message, and a hash, since it may be secret.
    pub shared: Vec<(&'static str, Claim<u64>)>,
    /// Whether the kubelet waits for a cloud controller.
    pub has_cloud_provider: Claim<bool>,
    /// The settings that only control planes read: a path, and what tells the item of a list from the others.
    pub control_plane_settings: Vec<Claim<(String, String)>>,
    /// How many nodes the pod subnets have a range for, if a control plane gives them out.
    pub node_ranges: Option<Claim<u64>>,
    /// Whether it is a control plane that keeps ordinary pods away.
    pub is_reserved: bool,
}

/// Of every node that has them. Each is a text or a list of subnets.
const SETTINGS: [(&str, Place); 5] = [
    ("pod subnets", Place::POD_SUBNETS),
    ("service subnets", Place::SERVICE_SUBNETS),
    ("DNS domain", Place::DNS_DOMAIN),
    (Membership::ENDPOINT, Place::ENDPOINT),
    ("cluster name", Place::new("cluster.clusterName", "KubeClusterConfig", "clusterName")),
];

/// Of every node that has them.
const TOKENS: [(&str, Place); 4] = [
    ("cluster id", Place::new("cluster.id", "DiscoveryIdentityConfig", "clusterID")),
    ("cluster secret", Place::new("cluster.secret", "DiscoveryIdentityConfig", "clusterSecret")),
    ("bootstrap token", Place::legacy("cluster.token")),
    ("machine token", Place::legacy("machine.token")),
];

/// Of every control plane that has them.
const KEYS: [(&str, Place); 3] = [
    ("etcd CA", Place::legacy("cluster.etcd.ca.crt")),
    ("Kubernetes CA", Place::new("cluster.ca.crt", "KubeAPIServerCAConfig", "issuingCA.cert")),
    ("service account key", Place::new("cluster.serviceAccount.key", "KubeServiceAccountConfig", "issuer.privateKey")),
];

const ENCRYPTION: Place = Place::new("cluster.secretboxEncryptionSecret", "KubeEtcdEncryptionConfig", "config");

impl Membership {
    /// The endpoint's name in [`Self::shared`].
    pub const ENDPOINT: &str = "endpoint";

    pub(super) fn of(config: &Config) -> Self {
        let is_control_plane = config.role() == Some(Role::ControlPlane);
        let provider = config.legacy().get("cluster.externalCloudProvider.enabled");
        let flag = Component::Kubelet.arguments(config).key("cloud-provider");
        let ranges = if is_control_plane { node_ranges(config) } else { Vec::new() };
        let ranges = ranges.into_iter().filter_map(|(place, subnet, mask)| {
            let bits = u32::try_from(mask.checked_sub(subnet.bits.into())?).ok()?;
            Some(at(place, 1u64.checked_shl(bits)?))
        });
        Self {
            shared: shared(config, is_control_plane),
            has_cloud_provider: if flag.is_set() { at(flag, true) } else { at(provider, provider.bool()) },
            control_plane_settings: control_plane_settings(config),
            node_ranges: ranges.min_by_key(|claim| claim.value),
            is_reserved: is_control_plane && is_reserved(config),
        }
    }
}

/// Fragments merge into the sections of the base config, so the place of a section is that of a field that one wrote.
fn at<T>(place: View<'_>, value: T) -> Claim<T> {
    Claim { value, location: super::findings::written(place).unwrap_or(place.location()).clone() }
}

fn hashed(place: View<'_>, value: impl Hash) -> Claim<u64> {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    at(place, hasher.finish())
}

/// Spellings that mean the same hash alike.
fn setting(place: View<'_>) -> Claim<u64> {
    let subnets: Vec<_> = place.strings().filter_map(Prefix::parse).map(|subnet| subnet.masked()).collect();
    hashed(place.items().next().unwrap_or(place), (place.str().trim_end_matches('/'), subnets))
}

fn shared(config: &Config, is_control_plane: bool) -> Vec<(&'static str, Claim<u64>)> {
    let set = |&(what, place): &(&'static str, Place)| Some((what, place.find(config)?));
    let mut shared: Vec<_> = SETTINGS.iter().filter_map(set).map(|(what, place)| (what, setting(place))).collect();
    shared.extend(TOKENS.iter().filter_map(set).map(|(what, token)| (what, hashed(token, token.str()))));
    if is_control_plane {
        shared.extend(KEYS.iter().filter_map(set).map(|(what, key)| (what, hashed(key, contents(key)))));
        // The order of keys and issuers may differ while they are rotated.
        let (mut keys, mut issuers) = (encryption_keys(config), issuers(config));
        keys.sort_unstable();
        issuers.sort_unstable();
        shared.push(("etcd encryption keys", hashed(ENCRYPTION.read(config), keys)));
        let flag = Component::ApiServer.arguments(config).key("service-account-issuer");
        let url = config.view("KubeServiceAccountConfig", "").get("issuer.issuerURL");
        // The endpoint is the default issuer, and has a lint of its own.
        let chosen = Some(issuers).filter(|issuers| *issuers != [config.endpoint().map_or("", View::str)]);
        shared.push(("issuer of service account tokens", hashed(if flag.is_set() { flag } else { url }, chosen)));
    }
    shared
}

fn control_plane_settings(config: &Config) -> Vec<Claim<(String, String)>> {
    const SECTIONS: [&str; 6] = [
        "cluster.apiServer",
        "cluster.controllerManager",
        "cluster.scheduler",
        "cluster.proxy",
        "cluster.coreDNS",
        "cluster.network.cni",
    ];
    const LISTS: [&str; 2] = ["cluster.inlineManifests", "cluster.extraManifests"];
    const SCHEDULING: &str = "cluster.allowSchedulingOnControlPlanes";
    let legacy = config.legacy();
    let mut settings = Vec::new();
    for path in SECTIONS.into_iter().filter(|path| legacy.get(path).is_set()) {
        let fields = legacy.get(path).children().into_iter().filter(|(_, field)| !field.is_zero());
        settings.extend(fields.map(|(name, field)| at(field, (format!("`{path}.{name}`"), String::new()))));
    }
    for path in LISTS {
        let name = |item: View<'_>| text_or(item, item.get("name").str()).to_owned();
        settings.extend(legacy.get(path).items().map(|item| at(item, (format!("an item of `{path}`"), name(item)))));
    }
    if legacy.get(SCHEDULING).bool() {
        settings.push(at(legacy.get(SCHEDULING), (format!("`{SCHEDULING}`"), String::new())));
    }
    for document in config.of_kind("KubeInlineManifestConfig").chain(config.of_kind("KubeExternalManifestConfig")) {
        settings.push(at(document.view(), (document.label(), String::new())));
    }
    settings
}

fn is_reserved(config: &Config) -> bool {
    match config.find("KubeNodeConfig", "") {
        Some(node) => node.view().get("taints").key(defaults::CONTROL_PLANE_ROLE).str() == "NoSchedule",
        None => ["cluster.allowSchedulingOnControlPlanes", "cluster.allowSchedulingOnMasters"]
            .iter()
            .all(|path| !config.legacy().get(path).bool()),
    }
}
