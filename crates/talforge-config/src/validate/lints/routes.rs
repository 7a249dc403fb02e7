//! Routes that the kernel refuses, and nodes that have none to the world.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use super::registries::{has_mirrors, proxy};
use crate::Code;
use crate::validate::claims::link_address;
use crate::validate::network::{Elsewhere, Network, Route, destination};
use crate::validate::prelude::*;
use crate::validate::subnets::Subnets;

pub(super) const LINTS: &[Subject] = &[whole(&[
    custom(Code::GATEWAY_UNREACHABLE.name(), gateways_are_neighbours).help(MEND_GATEWAY),
    custom(Code::ROUTE_UNUSABLE.name(), routes_lead_somewhere)
        .warning()
        .help("a route needs a destination without host bits, and a default route needs the router as its `gateway`"),
    custom(Code::ROUTE_CONFLICT.name(), routes_differ).warning().help("give one of them a higher `metric`"),
    custom(Code::DEFAULT_ROUTE_MISSING.name(), node_reaches_the_world)
        .warning()
        .help("add a route with your router as its `gateway`"),
])];

const MEND_GATEWAY: &str = "mend the gateway or the address's prefix length; for a gateway outside the subnet, \
                            add a route to it that has no `gateway`";

/// An error only where the fault cuts the node off.
fn gateways_are_neighbours(check: &mut Check<'_>, _: View<'_>) {
    let network = check.network();
    if network.routes.is_empty() {
        return;
    }
    let neighbours = neighbours(&network);
    let has_one_way_out = network.is_all_static() && !network.has_bgp && network.default_routes().count() == 1;
    for route in &network.routes {
        let (Some(gateway), name) = (route.gateway, &*network.links[route.link].name) else { continue };
        let Some(subnets) = neighbours.get(name).filter(|_| !network.has_lease(name)) else { continue };
        // A router may announce IPv6 subnets that the config does not have, so that fault is never certain.
        let is_judged = match gateway {
            IpAddr::V4(_) => true,
            IpAddr::V6(ip) => !ip.is_unicast_link_local() && subnets.has_ipv6,
        };
        let is_fatal = has_one_way_out && route.destination.bits == 0 && gateway.is_ipv4();
        if is_judged && !subnets.all.contains(gateway) {
            let complaint = "is in no subnet of its link, so the kernel refuses the route";
            check.fail_if_certain(is_fatal, route.place.get("gateway"), complaint);
        }
    }
}

struct Neighbours {
    all: Subnets,
    /// It has an IPv6 subnet, and not only lone addresses.
    has_ipv6: bool,
}

/// What each link with static addresses reaches without a gateway, by the link's name.
fn neighbours<'a>(network: &'a Network<'_>) -> HashMap<&'a str, Neighbours> {
    let mut lists: HashMap<&str, Vec<Prefix>> = HashMap::new();
    // A provider that gives a machine a lone address also gives it the route to its gateway.
    let is_told = |prefix: Prefix| network.elsewhere != Elsewhere::Anything || prefix.bits < prefix.width();
    for link in &network.links {
        let prefixes = link.addresses().filter_map(|address| link_address(address.str()));
        for prefix in prefixes.filter(|&prefix| is_told(prefix)) {
            lists.entry(&link.name).or_default().push(prefix);
        }
    }
    for route in network.routes.iter().filter(|route| route.gateway.is_none()) {
        if let Some(list) = lists.get_mut(&*network.links[route.link].name) {
            list.push(route.destination);
        }
    }
    let index = |list: Vec<Prefix>| Neighbours {
        has_ipv6: list.iter().any(|own| own.ip.is_ipv6() && own.bits < own.width()),
        all: Subnets::of(list),
    };
    lists.into_iter().map(|(name, list)| (name, index(list))).collect()
}

fn routes_lead_somewhere(check: &mut Check<'_>, _: View<'_>) {
    let network = check.network();
    let own: HashSet<_> = network.wired().map(|address| address.prefix.ip).collect();
    for route in &network.routes {
        let link = &network.links[route.link];
        if route.destination.ip.is_ipv4() && route.destination != route.destination.masked() {
            check.fail(destination(link, route.place), "has host bits, so the kernel refuses the route");
        } else if route.destination.bits == 0 && link.is_wired() {
            match route.gateway {
                None => check.fail(route.place, "is a default route with no gateway, so it reaches only neighbours"),
                Some(gateway) if own.contains(&gateway) => {
                    check.fail(route.place.get("gateway"), "is the node's own address, so it reaches only neighbours");
                }
                Some(_) => {}
            }
        }
    }
}

/// Talos adds a route only if the table has none with its destination and metric.
fn routes_differ(check: &mut Check<'_>, _: View<'_>) {
    let network = check.network();
    let way = |route: &Route<'_>| (route.gateway, &network.links[route.link].name);
    let mut seen = HashMap::new();
    for route in &network.routes {
        if let Some(earlier) = seen.insert((route.table, route.destination, route.metric), route)
            && way(earlier) != way(route)
        {
            let complaint = "has the destination and the metric of another route, so the node gets only one of them";
            check.fail_beside(route.place, complaint, earlier.place);
        }
    }
}

fn node_reaches_the_world(check: &mut Check<'_>, _: View<'_>) {
    let network = check.network();
    let Some(first) = network.wired().find(|address| address.prefix.ip.is_ipv4()) else { return };
    // A legacy interface may be that of a second card, beside one that gets its route by DHCP.
    let is_dialled = check.machine().address.is_some_and(|(ip, _)| network.has_address(ip));
    let is_main = network.ends_default_dhcp.is_some() || (is_dialled && network.routes.is_empty());
    let has_route = network.default_routes().next().is_some() || !network.leases.is_empty() || network.has_bgp;
    if is_main
        && !has_route
        && network.elsewhere == Elsewhere::Nothing
        && !has_mirrors(check)
        && proxy(check.config()).is_none()
    {
        check.fail(first.place, "is static, and the config has no default route to registries and time servers");
    }
}
