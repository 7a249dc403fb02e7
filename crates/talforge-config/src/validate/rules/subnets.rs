//! The pod and service subnets of `KubeNetworkConfig`.

use crate::validate::prelude::*;

pub(super) const RULES: &[Subject] = &[kinds(&["KubeNetworkConfig"], CLUSTER_NETWORK)];

const CLUSTER_NETWORK: &[Rule] = &[
    range("node-mask-size", "nodeCIDRMaskSizeIPv4", 1, 32),
    range("node-mask-size", "nodeCIDRMaskSizeIPv6", 1, 128),
    required("subnet-count", "podSubnets"),
    required("subnet-count", "serviceSubnets"),
    within("podSubnets", SUBNETS),
    within("serviceSubnets", SUBNETS),
    custom("subnet-count", pods_and_services_pair_up),
    custom("pod-subnet-size", pod_subnets_fit_the_node_mask),
    format(
        "service-subnet-size",
        "serviceSubnets.*",
        &text("no larger than /12, or /108 for IPv6", |text| host_bits(text).is_none_or(|bits| bits <= 20)),
    ),
];

const SUBNETS: &[Rule] = &[
    format("subnet-address", "*", NETWORK),
    format(
        "subnet-too-small",
        "*",
        &text("large enough for 16 addresses", |text| host_bits(text).is_none_or(|bits| bits >= 4)),
    ),
    refuse("subnet-count", "", repeats_a_family, "may hold one IPv4 subnet and one IPv6 subnet at most"),
];

fn host_bits(text: &str) -> Option<u8> {
    Prefix::parse(text).map(|subnet| subnet.width() - subnet.bits)
}

fn repeats_a_family(subnets: View<'_>) -> bool {
    [false, true]
        .into_iter()
        .any(|ipv6| subnets.items().filter(|subnet| subnet.str().contains(':') == ipv6).count() > 1)
}

fn pods_and_services_pair_up(check: &mut Check<'_>, network: View<'_>) {
    let (pods, services) = (network.get("podSubnets"), network.get("serviceSubnets"));
    if !pods.is_zero() && !services.is_zero() && pods.items().count() != services.items().count() {
        check.fail_beside(pods, "must have as many subnets as `serviceSubnets`", services);
    }
}

/// Kubernetes cuts a pod subnet into one piece for each node, and manages 2^16 pieces at most.
fn pod_subnets_fit_the_node_mask(check: &mut Check<'_>, network: View<'_>) {
    for pods in network.get("podSubnets").items() {
        let Some(subnet) = Prefix::parse(pods.str()) else { continue };
        let (field, default) =
            if subnet.ip.is_ipv6() { ("nodeCIDRMaskSizeIPv6", 64) } else { ("nodeCIDRMaskSizeIPv4", 24) };
        let setting = network.get(field);
        let mask = if setting.is_zero() { default } else { setting.int() };
        let widest = mask.saturating_sub(16).max(0);
        if !(widest..=mask).contains(&subnet.bits.into()) {
            check.fail_beside(
                pods,
                format!("must be from /{widest} to /{mask}, since each node gets a /{mask}"),
                setting,
            );
        }
    }
}
