//! Settings that running workloads rely on.

use super::{Hazard, MachineState, Topic, Verdict};
use crate::diff::Pair;
use crate::go::netip::Prefix;
use crate::{Component, Config, Place, View, defaults};

const PROXY_MODE: Place = Place::new("cluster.proxy.mode", "KubeProxyConfig", "mode");

struct Row {
    applies: fn(Pair<'_>) -> bool,
    verdict: Verdict,
    message: &'static str,
}

const fn disrupts(applies: fn(Pair<'_>) -> bool, message: &'static str) -> Row {
    Row { applies, verdict: Verdict::Disrupt, message }
}

const ON_EVERY_NODE: &[Row] = &[
    disrupts(
        |configs| configs.disagree(endpoint),
        "the cluster's endpoint changes: kubeconfigs and all else that holds the old one need the new",
    ),
    disrupts(
        |configs| configs.disagree(|config| subnets(Place::POD_SUBNETS.read(config), defaults::POD_SUBNET)),
        "the pod subnets change: Nodes keep their old ranges until they are registered anew, and pods their addresses",
    ),
    disrupts(
        |configs| configs.disagree(|config| subnets(Place::SERVICE_SUBNETS.read(config), defaults::SERVICE_SUBNET)),
        "the service subnets change: Services keep their old addresses until they are made anew, \
         those of DNS and the API server among them",
    ),
    disrupts(
        |configs| configs.disagree(|config| text_or(Place::DNS_DOMAIN.read(config), defaults::DNS_DOMAIN)),
        "the DNS domain changes: running pods go on searching the old one, in which no name resolves",
    ),
    Row {
        applies: |configs| configs.old.kube_prism_port().is_some() && configs.disagree(Config::kube_prism_port),
        verdict: Verdict::Remark,
        message: "KubePrism leaves its port: a CNI of your own that dials it needs the new address",
    },
];

/// What the API server and the bootstrap manifests are made from, which workers ignore.
const ON_CONTROL_PLANES: &[Row] = &[
    disrupts(
        rejects_old_tokens,
        "the issuer or audience of service account tokens changes: \
         the API server rejects running pods until they restart or their tokens are renewed",
    ),
    disrupts(
        |configs| configs.disagree(Config::api_port),
        "the API server's port changes: load balancers and clients that dial the old one are cut off",
    ),
    disrupts(
        |configs| configs.disagree(Config::flannel),
        "the CNI or its backend changes: running pods keep the old network, and may not reach new ones",
    ),
    disrupts(
        |configs| has_proxy(configs.old) && !has_proxy(configs.new),
        "kube-proxy is switched off: Services need something else to route them",
    ),
    disrupts(
        changes_proxy_mode,
        "kube-proxy's mode changes: connections to Services may drop, and old rules may stay until a reboot",
    ),
    disrupts(
        |configs| configs.old.has_core_dns() && !configs.new.has_core_dns(),
        "CoreDNS is switched off: pods need something else to resolve names",
    ),
];

pub(super) fn judge(configs: Pair<'_>, machine: &MachineState<'_>) -> Vec<Hazard> {
    let own = if machine.is_control_plane() { ON_CONTROL_PLANES } else { &[] };
    let rows = ON_EVERY_NODE.iter().chain(own).filter(|row| (row.applies)(configs));
    rows.map(|row| Hazard::new(row.verdict, Topic::Other, row.message)).collect()
}

/// An unset value is compared as its default, so that writing the default out is no change.
pub(crate) fn text_or<'a>(value: View<'a>, default: &'a str) -> &'a str {
    if value.str().is_empty() { default } else { value.str() }
}

fn endpoint(config: &Config) -> &str {
    config.endpoint().map_or("", View::str)
}

/// In order, since the first decides a dual-stack cluster's primary family.
fn subnets(list: View<'_>, default: &str) -> Vec<Option<Prefix>> {
    let texts = if list.items().len() == 0 { vec![default] } else { list.strings().collect() };
    texts.into_iter().map(|text| Some(Prefix::parse(text)?.masked())).collect()
}

fn has_proxy(config: &Config) -> bool {
    Component::Proxy.is_enabled(config)
}

/// A default that moves with Kubernetes belongs to its upgrade, so both sides get the same one.
fn changes_proxy_mode(configs: Pair<'_>) -> bool {
    let is_before_nftables = Component::Proxy.image(configs.old).is_some_and(|image| image.version.minor < 31);
    let default = if is_before_nftables { "iptables" } else { "nftables" };
    has_proxy(configs.old)
        && has_proxy(configs.new)
        && configs.disagree(|config| text_or(PROXY_MODE.read(config), default))
}

/// A token names the first issuer and all audiences. It passes if that issuer and any of those are still accepted.
fn rejects_old_tokens(configs: Pair<'_>) -> bool {
    let keeps_issuer = issuers(configs.old).first().is_none_or(|first| issuers(configs.new).contains(first));
    let accepted = audiences(configs.new);
    !keeps_issuer || !audiences(configs.old).iter().any(|audience| accepted.contains(audience))
}

/// The issuer that Talos gives the API server unless an extra argument replaces it.
fn issuer(config: &Config) -> &str {
    text_or(config.view("KubeServiceAccountConfig", "").get("issuer.issuerURL"), endpoint(config))
}

/// All that the API server accepts. It signs new tokens as the first.
pub(crate) fn issuers(config: &Config) -> Vec<&str> {
    let accepted = config.view("KubeServiceAccountConfig", "").get("accepted.issuers").strings();
    argument(config, "service-account-issuer")
        .unwrap_or_else(|| std::iter::once(issuer(config)).chain(accepted).collect())
}

/// All that the API server accepts. Its argument is a list with commas.
fn audiences(config: &Config) -> Vec<&str> {
    if let Some(lists) = argument(config, "api-audiences") {
        return lists.into_iter().flat_map(|list| list.split(',')).collect();
    }
    let listed = config.view("KubeServiceAccountConfig", "").get("accepted.audiences").strings();
    if listed.len() == 0 { vec![issuer(config)] } else { listed.collect() }
}

/// The values of an extra argument of the API server, which replace Talos's own.
pub(crate) fn argument<'a>(config: &'a Config, name: &str) -> Option<Vec<&'a str>> {
    let value = Component::ApiServer.arguments(config).key(name);
    value.is_set().then(|| if value.items().len() == 0 { vec![value.str()] } else { value.strings().collect() })
}
