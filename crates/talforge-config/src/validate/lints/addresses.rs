//! Nodes that end up with no address, or not with the one that the project expects.

use std::collections::HashSet;
use std::net::IpAddr;

use crate::Code;
use crate::validate::claims::Link;
use crate::validate::network::{Elsewhere, Network};
use crate::validate::prelude::*;
use crate::validate::subnets::{is_on_a_lan, service_subnets};

pub(super) const LINTS: &[Subject] = &[whole(&[
    custom(Code::DHCP_TURNED_OFF.name(), something_gives_an_address)
        .warning()
        .help("add a DHCPv4Config for the card, or `dhcp: true` to its legacy interface, or give it a static address"),
    custom(Code::ADDRESS_NOT_ON_NODE.name(), node_keeps_its_address)
        .warning()
        .help("make them agree; `maintenanceAddress` is for where a machine answers before it has its config"),
    custom(Code::ADDRESS_UNUSABLE.name(), addresses_are_those_of_hosts)
        .warning()
        .help("write the node's own address and the length of its subnet, such as 10.0.0.11/24"),
])];

fn something_gives_an_address(check: &mut Check<'_>, _: View<'_>) {
    let network = check.network();
    let cause = network
        .ends_default_dhcp
        .or_else(|| network.links.iter().find(|link| takes_a_card(link)).map(|link| link.view));
    let Some(cause) = cause else { return };
    // Routers hand out IPv6 addresses unasked.
    let needs_ipv4 = || service_subnets(check.config()).first().is_some_and(|(subnet, _)| subnet.ip.is_ipv4());
    if !network.leases.is_empty() || network.elsewhere != Elsewhere::Nothing || is_routed(&network) || !needs_ipv4() {
        return;
    }
    let whom = if network.ends_default_dhcp.is_some() { "every card" } else { "its card" };
    if !network.wired().any(|address| address.prefix.ip.is_ipv4()) {
        check
            .fail(cause, format!("turns DHCP off on {whom}, and nothing in the config gives the node an IPv4 address"));
    } else if let Some((ip, _)) = check.machine().address
        && network.is_all_static()
        && is_on_a_lan(ip)
        && !network.addresses.iter().any(|address| address.prefix.contains(ip))
    {
        check.fail(cause, "turns DHCP off on every card, and the node's `address` is none of the config's static ones");
    }
}

/// A legacy entry that ends DHCP on a card without saying so.
fn takes_a_card(link: &Link<'_>) -> bool {
    link.is_wired() && link.is_device() && !link.view.get("dhcp").is_set()
}

/// A node that speaks BGP may have its one address on a link that leads nowhere, and none on its cards.
fn is_routed(network: &Network<'_>) -> bool {
    let has_own = network.addresses.iter().any(|address| network.links[address.link].is_private);
    network.has_bgp || (has_own && network.links.iter().any(Link::is_wired) && network.wired().next().is_none())
}

fn node_keeps_its_address(check: &mut Check<'_>, _: View<'_>) {
    let network = check.network();
    let Some((ip, location)) = check.machine().address else { return };
    if network.elsewhere == Elsewhere::Nothing
        && network.leases.is_empty()
        && !network.has_address(ip)
        && let Some(address) = network.wired().find(|address| address.prefix.contains(ip))
    {
        let complaint = "differs from the node's `address` in the same subnet, so talforge will not find the node";
        check.fail_with(address.place, complaint, location, "the node's `address` is here");
    }
}

fn addresses_are_those_of_hosts(check: &mut Check<'_>, _: View<'_>) {
    let network = check.network();
    // An address by itself is right beside another that has neighbours, or with a route that makes some.
    let in_subnets = network.addresses.iter().filter(|address| address.prefix.bits < address.prefix.width());
    let on_link = network.routes.iter().filter(|route| route.gateway.is_none()).map(|route| route.link);
    let have_neighbours: HashSet<usize> = in_subnets.map(|address| address.link).chain(on_link).collect();
    for address in network.wired() {
        let link = &network.links[address.link];
        if address.place.str().contains('/') {
            if let Some(kind) = reserved(address.prefix) {
                check.fail(address.place, format!("is the {kind} address of its subnet"));
            }
        } else if !link.is_device() {
            check.fail(address.place, "has no prefix length, and on a VLAN Talos skips such an address");
        } else if network.elsewhere != Elsewhere::Anything
            && !have_neighbours.contains(&address.link)
            && !network.has_lease(&link.name)
        {
            check.fail(address.place, "has no prefix length, so it is alone in its subnet and reaches no neighbour");
        }
    }
}

fn reserved(address: Prefix) -> Option<&'static str> {
    let IpAddr::V4(ip) = address.ip else { return None };
    let hosts = u32::MAX.checked_shr(address.bits.into()).filter(|&hosts| hosts > 1)?;
    match ip.to_bits() & hosts {
        0 => Some("network"),
        host if host == hosts => Some("broadcast"),
        _ => None,
    }
}
