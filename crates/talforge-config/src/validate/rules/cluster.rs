//! The legacy `cluster` section.

use super::kubernetes::{AUTHORIZER_TYPES, RESOURCES};
use crate::validate::prelude::*;

pub(super) const RULES: &[Subject] = &[legacy(&[required("cluster-required", "cluster"), within("cluster", CLUSTER)])];

const CLUSTER: &[Rule] = &[
    required("cluster-endpoint", "controlPlane").until(Change::LegacySectionsOptional),
    within("controlPlane", &[format("cluster-endpoint", "endpoint", ENDPOINT).required()]),
    forbid(
        "service-account-needs-endpoint",
        "serviceAccount",
        "needs `cluster.controlPlane.endpoint` in the same document",
    )
    .when(|cluster| !cluster.get("controlPlane.endpoint").is_set())
    .since(Change::LegacySectionsOptional)
    .help("move the key to a KubeServiceAccountConfig document"),
    format("dns-domain", "network.dnsDomain", &text("a DNS name", is_dns_name)),
    within("network.cni", CNI).only(Machines::ControlPlanes),
    within("externalCloudProvider", CLOUD_PROVIDER),
    within("etcd", ETCD).only(Machines::ControlPlanes),
    forbid("etcd-on-worker", "etcd", "is for control planes only")
        .only(Machines::AllButControlPlanes)
        .since(Change::EtcdOnlyOnControlPlanes)
        .help("move it to `fragments/controlplane/`"),
    forbid("worker-ca-key", "ca.key", "must not be given to a worker")
        .only(Machines::AllButControlPlanes)
        .since(Change::NoCaKeysOnWorkers),
    within(
        "inlineManifests.*",
        &[format("inline-manifest-name", "name", &text("more than spaces", |name| !name.trim().is_empty())).required()],
    ),
    unique("inline-manifest-repeated", "inlineManifests", "name"),
    within("apiServer", API_SERVER),
    within("controllerManager", RESOURCES),
    within("scheduler", RESOURCES),
];

const CNI: &[Rule] = &[
    one_of("cni-name", "name", &["flannel", "custom", "none"]).required(),
    forbid("cni-urls", "urls", "needs `name: custom`").when(|cni| cni.get("name").str() != "custom"),
    format("cni-url", "urls.*", ENDPOINT),
    refuse(
        "cni-urls-missing",
        "urls",
        |cni| cni.get("name").str() == "custom" && cni.get("urls").is_zero(),
        "is empty, so no CNI is installed",
    )
    .warning()
    .help("write `name: none` if the CNI is installed some other way"),
    within("flannel", FLANNEL_UNUSED).when(|cni| cni.get("name").str() != "flannel"),
];

const FLANNEL_UNUSED: &[Rule] = &[
    forbid("cni-flannel-options", "extraArgs", "needs `name: flannel`"),
    refuse(
        "cni-flannel-options",
        "kubeNetworkPoliciesEnabled",
        |flannel| flannel.get("kubeNetworkPoliciesEnabled").bool(),
        "needs `name: flannel`",
    ),
];

const CLOUD_PROVIDER: &[Rule] = &[
    forbid("cloud-provider-disabled", "manifests", "needs `enabled: true`")
        .when(|provider| !provider.get("enabled").bool()),
    format("cloud-provider-manifest", "manifests.*", ENDPOINT),
];

const ETCD: &[Rule] = &[
    required("etcd-ca", "ca"),
    excludes("etcd-subnet-twice", "subnet", "advertisedSubnets"),
    format("etcd-subnet", "subnet", SUBNET_FILTER),
    format("etcd-subnet", "advertisedSubnets.*", SUBNET_FILTER),
    format("etcd-subnet", "listenSubnets.*", SUBNET_FILTER),
];

const API_SERVER: &[Rule] = &[
    custom("authorization-flag", no_authorization_flags_beside_config),
    within(
        "authorizationConfig.*",
        &[one_of("authorizer-type", "type", AUTHORIZER_TYPES).required(), required("name-required", "name")],
    ),
    within("", RESOURCES),
];

fn no_authorization_flags_beside_config(check: &mut Check<'_>, server: View<'_>) {
    let config = server.get("authorizationConfig");
    if config.is_zero() {
        return;
    }
    for (name, value) in server.get("extraArgs").entries() {
        if name == "authorization-mode" || name.starts_with("authorization-webhook-") {
            check.clash(value, config);
        }
    }
}

fn is_dns_name(name: &str) -> bool {
    let is_label = |label: &str| (1..=63).contains(&label.len()) && !label.starts_with('-') && is_made_of(label, "-_");
    let is_labels = |name: &str| name.split('.').all(is_label);
    name.bytes().filter(|&byte| byte != b'.').count() <= 255
        && (is_labels(name) || name.strip_suffix(['.', '_']).is_some_and(is_labels))
}
