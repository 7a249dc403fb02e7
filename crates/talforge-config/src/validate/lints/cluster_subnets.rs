//! Pod and service subnets that the API server or the controller manager refuses.
//!
//! Talos checks a KubeNetworkConfig itself, and takes the legacy section as it comes.

use crate::hazard::cluster::argument;
use crate::validate::prelude::*;
use crate::validate::subnets::written;
use crate::{Code, Component, Config, Place};

pub(super) const LINTS: &[Subject] = &[
    legacy(&[within("cluster.network", LEGACY_NETWORK).only(Machines::ControlPlanes)]),
    whole(&[custom(Code::DUAL_STACK_ORDER.name(), families_have_one_order)
        .only(Machines::ControlPlanes)
        .warning()
        .help("the first subnet of each list gives the primary family; begin both with the same one")]),
];

const REFUSED: &str = Code::KUBERNETES_SUBNET.name();
const NO_SERVER: &str = "the API server does not start with this";

const LEGACY_NETWORK: &[Rule] = &[
    format(REFUSED, "podSubnets.*", LEGACY_CIDR).help("the controller manager does not start with this"),
    format(REFUSED, "serviceSubnets.*", LEGACY_CIDR).help(NO_SERVER),
    custom(REFUSED, services_suit_the_api_server)
        .help("Services get no addresses with this; use a /12 to /28, or for IPv6 a /108 to /124"),
    custom(REFUSED, services_fit_the_bitmap)
        .warning()
        .help("the API server does not start with this; use at most a /12, or for IPv6 a /108"),
    custom(REFUSED, pods_can_be_cut_up).help(
        "the controller manager exits with this; its arguments `node-cidr-mask-size-ipv4` and \
        `node-cidr-mask-size-ipv6` give the size of a node's range",
    ),
];

/// From this minor of Kubernetes, the addresses of Services are kept as objects alone, and not in a bitmap.
const LARGE_SERVICE_SUBNETS: u32 = 34;

fn one_of_each_family(check: &mut Check<'_>, list: View<'_>) {
    for is_ipv6 in [false, true] {
        if let Some((_, second)) = written(list).filter(|(subnet, _)| subnet.ip.is_ipv6() == is_ipv6).nth(1) {
            check.fail(second, "is a second subnet of its address family, and Kubernetes takes one of each");
        }
    }
}

fn services_suit_the_api_server(check: &mut Check<'_>, network: View<'_>) {
    let services = network.get("serviceSubnets");
    if argument(check.config(), "service-cluster-ip-range").is_some() {
        return;
    }
    one_of_each_family(check, services);
    for (_, item) in written(services).filter(|(subnet, _)| subnet.width() - subnet.bits < 4) {
        check.fail(item, "is too small to hold the address of the cluster's DNS, which is its tenth");
    }
}

/// Only warns, since the limit depends on feature gates that changed with each minor.
fn services_fit_the_bitmap(check: &mut Check<'_>, network: View<'_>) {
    let config = check.config();
    let gates = argument(config, "feature-gates").unwrap_or_default();
    if Component::ApiServer.image(config).is_some_and(|image| image.version.minor < LARGE_SERVICE_SUBNETS)
        && !gates.iter().any(|gates| gates.contains("Allocator"))
        && argument(config, "service-cluster-ip-range").is_none()
    {
        for (_, item) in written(network.get("serviceSubnets")).filter(|(subnet, _)| subnet.width() - subnet.bits > 20)
        {
            check.fail(item, "is larger than the API server allows before Kubernetes v1.34");
        }
    }
}

/// Each pod subnet that the controller manager cuts into ranges for nodes, with the prefix length of a range.
pub(in crate::validate) fn node_ranges(config: &Config) -> Vec<(View<'_>, Prefix, i64)> {
    let arguments = Component::ControllerManager.arguments(config);
    let controllers = arguments.key("controllers");
    let is_left_to_another = arguments.key("allocate-node-cidrs").str().eq_ignore_ascii_case("false")
        || controllers.strings().chain([controllers.str()]).any(|list| list.contains("ipam"))
        || arguments.key("cluster-cidr").is_set()
        || arguments.key("cidr-allocator-type").is_set();
    if is_left_to_another || !Component::ControllerManager.is_enabled(config) {
        return Vec::new();
    }
    let network = config.view("KubeNetworkConfig", "");
    let ranges = written(Place::POD_SUBNETS.read(config)).filter_map(|(subnet, item)| {
        let (flag, setting, default) = if subnet.ip.is_ipv6() {
            ("node-cidr-mask-size-ipv6", network.get("nodeCIDRMaskSizeIPv6"), 64)
        } else {
            ("node-cidr-mask-size-ipv4", network.get("nodeCIDRMaskSizeIPv4"), 24)
        };
        let mask = match [flag, "node-cidr-mask-size"].map(|name| arguments.key(name)).iter().find(|set| set.is_set()) {
            Some(argument) => argument.str().parse::<u8>().ok()?.into(),
            None if setting.is_zero() => default,
            None => setting.int(),
        };
        Some((item, subnet, mask))
    });
    ranges.collect()
}

fn pods_can_be_cut_up(check: &mut Check<'_>, network: View<'_>) {
    let ranges = node_ranges(check.config());
    if !ranges.is_empty() {
        one_of_each_family(check, network.get("podSubnets"));
    }
    let one_mask = Component::ControllerManager.arguments(check.config()).key("node-cidr-mask-size");
    if ranges.len() > 1 && one_mask.is_set() {
        return check.fail(one_mask, "is not allowed with more than one pod subnet");
    }
    for (item, subnet, mask) in ranges {
        match mask.saturating_sub(subnet.bits.into()) {
            ..0 => check.fail(item, format_args!("is smaller than the /{mask} that each node is to get")),
            17.. if subnet.ip.is_ipv6() => {
                check.fail(item, format_args!("holds more than 65,536 ranges of /{mask}, which is the limit for IPv6"));
            }
            _ => {}
        }
    }
}

fn families_have_one_order(check: &mut Check<'_>, _: View<'_>) {
    let first = |place: Place| written(place.read(check.config())).next();
    if let (Some((pod_subnet, pods)), Some((service_subnet, services))) =
        (first(Place::POD_SUBNETS), first(Place::SERVICE_SUBNETS))
        && pod_subnet.ip.is_ipv6() != service_subnet.ip.is_ipv6()
    {
        check.fail_beside(pods, "is of another address family than the first service subnet", services);
    }
}
