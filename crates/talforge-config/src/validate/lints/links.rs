//! Links that are never made or never found, and tunnels that carry less than they seem to.

use std::collections::{HashMap, HashSet};

use crate::validate::claims::{Link, VIP_KINDS, documents};
use crate::validate::network::Elsewhere;
use crate::validate::prelude::*;
use crate::validate::rules::KERNEL_LINK_NAME;
use crate::validate::subnets::Subnets;
use crate::{Code, Place};

pub(super) const LINTS: &[Subject] = &[
    kinds(
        &["BondConfig", "BridgeConfig", "DummyLinkConfig", "VLANConfig", "VRFConfig", "WireguardConfig"],
        &[link_name("name")],
    ),
    legacy(&[within("machine.network.interfaces.*", DEVICE)]),
    whole(&[
        custom(Code::LINK_UNKNOWN.name(), links_exist)
            .warning()
            .help("mend the name, or add the link or a LinkAliasConfig"),
        custom(Code::MEMBER_IN_USE.name(), members_serve_one_master)
            .warning()
            .help("put addresses, DHCP and virtual IPs on the bond or bridge, and each link into only one"),
        custom(Code::VLAN_MTU.name(), vlans_fit_their_parents).warning().help("raise the parent's `mtu`"),
        custom(UNMATCHED, aliases_find_links)
            .warning()
            .help("write a MAC in lower case with colons, and give a link one alias"),
        custom(Code::WIREGUARD_PEER_UNREACHED.name(), peers_get_their_traffic)
            .warning()
            .help("give each subnet to one peer, and list it under the link's `routes`"),
        custom(Code::PORT_IN_USE.name(), tunnels_have_their_ports).warning().help("pick another port"),
        custom(Code::KUBESPAN_NO_ENDPOINTS.name(), kubespan_has_endpoints)
            .warning()
            .help("start the list with `0.0.0.0/0` and `::/0`"),
    ]),
];

const UNMATCHED: &str = Code::SELECTOR_UNMATCHED.name();
const KUBESPAN_PORT: i64 = 51820;
const KUBESPAN_FILTER: Place =
    Place::new("machine.network.kubespan.filters.endpoints", "KubeSpanConfig", "filters.endpoints");

const fn link_name(field: &'static str) -> Rule {
    format(Code::LINK_NAME_INVALID.name(), field, KERNEL_LINK_NAME)
        .warning()
        .help("rename the link: the kernel makes none of this name")
}

const DEVICE: &[Rule] = &[
    link_name("interface").when(is_virtual),
    within("deviceSelector", SELECTOR),
    within("bond.deviceSelectors.*", SELECTOR),
    within(
        "",
        &[
            within("deviceSelector", TAKES_VLANS).since(Change::SelectorsTakeEveryMatch),
            within("bond.deviceSelectors.*", TAKES_VLANS),
        ],
    )
    .when(|device| !device.get("vlans").is_zero()),
];

const SELECTOR: &[Rule] = &[printed_mac("hardwareAddr"), printed_mac("permanentAddr")];

const fn printed_mac(field: &'static str) -> Rule {
    const PRINTED: &Format = &text("in lower case with colons, or it matches no link", |mac| !is_misprinted(mac));
    format(UNMATCHED, field, PRINTED).warning().help("write it as `talosctl get links` prints it")
}

const TAKES_VLANS: &[Rule] = &[forbid(
    Code::SELECTOR_TAKES_VLANS.name(),
    "hardwareAddr",
    "also matches the link's VLANs, which have the same MAC",
)
.when(|selector| selector.children().len() == 1)
.warning()
.help("add `physical: true` or the card's `driver` to the selector")];

fn is_misprinted(mac: &str) -> bool {
    mac.contains(|c: char| c.is_ascii_uppercase() || c == '-')
}

/// A legacy interface that Talos makes, and does not look for.
fn is_virtual(device: View<'_>) -> bool {
    device.get("dummy").bool() || ["bond", "bridge", "wireguard"].iter().any(|kind| device.get(kind).is_set())
}

/// A name that the kernel or a well-known program gives to a link.
fn is_given_name(name: &str) -> bool {
    const STARTS: [&str; 20] = [
        "en",
        "wl",
        "ww",
        "ib",
        "usb",
        "lo",
        "lan",
        "wan",
        "sw",
        "thunderbolt",
        "tun",
        "tap",
        "dummy",
        "wg",
        "wt",
        "zt",
        "tailscale",
        "kubespan",
        "siderolink",
        "cilium",
    ];
    let is_numbered = name.strip_prefix("eth").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    name.is_empty() || is_numbered || STARTS.iter().any(|start| name.starts_with(start))
}

fn members<'a>(link: &Link<'a>) -> impl Iterator<Item = View<'a>> + use<'a> {
    let view = link.view;
    ["links", "bond.interfaces", "bridge.interfaces"].into_iter().flat_map(move |list| view.get(list).items())
}

fn links_exist(check: &mut Check<'_>, _: View<'_>) {
    let network = check.network();
    if network.elsewhere != Elsewhere::Nothing {
        return;
    }
    let (mut known, mut wanted) = (HashSet::new(), Vec::new());
    for link in &network.links {
        if link.view.document().kind() == "LinkConfig" {
            wanted.push(link.view.get("name"));
        } else if link.is_device() && !is_virtual(link.view) {
            wanted.push(link.view.get("interface"));
        } else {
            known.extend([&*link.name, link.view.get("peer.name").str()]);
        }
        wanted.extend(members(link).chain([link.view.get("parent"), link.view.get("bridgePort.master")]));
    }
    wanted.extend(documents(check.config(), &["DHCPv4Config", "DHCPv6Config"]).map(|client| client.get("name")));
    known.extend(check.all("LinkAliasConfig").map(|alias| alias.get("name").str()));
    for name in wanted.into_iter().filter(|name| !is_given_name(name.str()) && !is_named(&known, name.str())) {
        check.fail(name, "is no link or alias that this config makes, and not a name that the kernel gives");
    }
}

/// An alias such as `net%d` names `net0`, `net1` and so on.
pub(super) fn is_named(names: &HashSet<&str>, name: &str) -> bool {
    names.contains(name)
        || names.contains(format!("{}%d", name.trim_end_matches(|c: char| c.is_ascii_digit())).as_str())
}

/// Talos's own rules look only at the legacy document, and only at a member's own entry.
fn members_serve_one_master(check: &mut Check<'_>, _: View<'_>) {
    let network = check.network();
    let is_old = |place: View<'_>| place.document().is_legacy();
    let mut taken: HashMap<&str, View<'_>> = HashMap::new();
    // The members of a VRF keep their addresses.
    for member in network.links.iter().filter(|link| link.view.document().kind() != "VRFConfig").flat_map(members) {
        if let Some(earlier) = taken.insert(member.str(), member)
            && !(is_old(member) && is_old(earlier))
        {
            check.fail_beside(member, "is already part of a bond or bridge", earlier);
        }
    }
    if taken.is_empty() {
        return;
    }
    let config = check.config();
    let addresses = network.addresses.iter().map(|address| (&*network.links[address.link].name, address.place));
    let clients = documents(config, &["DHCPv4Config", "DHCPv6Config"]).map(|client| client.get("name"));
    let vips = documents(config, VIP_KINDS).map(|vip| vip.get("link"));
    for (name, place) in addresses.chain(clients.chain(vips).map(|link| (link.str(), link))) {
        if let Some(&member) = taken.get(name)
            && !(is_old(member) && is_old(place))
        {
            check.fail_beside(
                place,
                "gives an address to a member of a bond or bridge, whose master gets its traffic",
                member,
            );
        }
    }
}

fn vlans_fit_their_parents(check: &mut Check<'_>, _: View<'_>) {
    const ETHERNET: i64 = 1500;
    let network = check.network();
    let by_name: HashMap<&str, &Link<'_>> = network.links.iter().map(|link| (&*link.name, link)).collect();
    let old = network.links.iter().flat_map(|link| link.view.get("vlans").items().map(move |vlan| (vlan, link)));
    let new = check.all("VLANConfig").filter_map(|vlan| Some((vlan, *by_name.get(vlan.get("parent").str())?)));
    for (vlan, parent) in old.chain(new) {
        let (mtu, limit) = (vlan.get("mtu"), parent.view.get("mtu"));
        // A lease, a bridge's members or a VLAN's own parent may raise an MTU that is not set.
        let inherits = network.has_lease(&parent.name)
            || matches!(parent.view.document().kind(), "BridgeConfig" | "VLANConfig")
            || parent.view.get("bridge").is_set();
        if limit.int() > 0 && mtu.int() > limit.int() {
            check.fail_beside(mtu, "is above that of the VLAN's parent, so the kernel refuses it", limit);
        } else if limit.int() == 0 && mtu.int() > ETHERNET && !inherits && network.elsewhere == Elsewhere::Nothing {
            check.fail(mtu, format!("is above {ETHERNET}, which needs an `mtu` as high on the VLAN's parent"));
        }
    }
}

fn aliases_find_links(check: &mut Check<'_>, _: View<'_>) {
    let is_mac = |text: &&str| text.len() == 17 && text.matches([':', '-']).count() == 5;
    let mut seen = HashMap::new();
    for selector in check.all("LinkAliasConfig").map(|alias| alias.get("selector.match")) {
        let expression = selector.str();
        if expression.contains("mac(") && expression.split(['"', '\'']).filter(is_mac).any(is_misprinted) {
            check.fail(selector, "has a MAC that matches no link, since `mac` gives lower case and colons");
        } else if let Some(earlier) = seen.insert(expression, selector).filter(|_| !expression.is_empty()) {
            check.fail_beside(selector, "is that of another alias, and Talos gives a link only one", earlier);
        }
    }
}

/// Unlike wg-quick, Talos makes no routes from `allowedIPs`.
fn peers_get_their_traffic(check: &mut Check<'_>, _: View<'_>) {
    let network = check.network();
    if network.links.iter().all(|link| link.wireguard().is_none()) {
        return;
    }
    let own = network.addresses.iter().map(|address| (address.link, address.prefix));
    let mut routed = vec![Vec::new(); network.links.len()];
    for (link, subnet) in own.chain(network.routes.iter().map(|route| (route.link, route.destination))) {
        routed[link].push(subnet);
    }
    for (link, routed) in network.links.iter().zip(routed) {
        let Some(tunnel) = link.wireguard() else { continue };
        let allowed = tunnel.get("peers").items().flat_map(|peer| peer.get("allowedIPs").items());
        let allowed: Vec<_> = allowed.filter_map(|place| Some((Prefix::parse(place.str())?.masked(), place))).collect();
        // A peer may be allowed more than is routed to it, as long as it gets some of that.
        let indexed: Subnets<Prefix> = allowed.iter().map(|&(subnet, _)| (subnet, subnet)).collect();
        let partly: HashSet<&Prefix> = routed.iter().filter_map(|&subnet| indexed.around(subnet)).collect();
        let (routed, mut seen) = (Subnets::of(routed), HashMap::new());
        for &(subnet, place) in &allowed {
            let is_routed = subnet.bits == 0 || routed.around(subnet).is_some() || partly.contains(&subnet);
            if let Some(earlier) = seen.insert(subnet, place) {
                check.fail_beside(place, "is listed twice, and WireGuard gives it only to the last peer", earlier);
            } else if !is_routed && !network.has_bgp && network.kubernetes.around(subnet).is_none() {
                check.fail(place, "has no route through the tunnel, and Talos makes none from `allowedIPs`");
            }
        }
    }
}

fn tunnels_have_their_ports(check: &mut Check<'_>, _: View<'_>) {
    let network = check.network();
    let mut seen = HashMap::new();
    for port in network.links.iter().filter_map(Link::wireguard).map(|tunnel| tunnel.get("listenPort")) {
        if port.int() == KUBESPAN_PORT && check.config().has_kubespan() {
            check.fail(port, "is KubeSpan's port, so one of the two links stays down");
        } else if let Some(earlier) = seen.insert(port.int(), port).filter(|_| port.int() != 0) {
            check.fail_beside(port, "is the port of another WireGuard link, so one of the two stays down", earlier);
        }
    }
}

/// One who leaves out `0.0.0.0/0` means to have no endpoints.
fn kubespan_has_endpoints(check: &mut Check<'_>, _: View<'_>) {
    if let Some(filter) = KUBESPAN_FILTER.find(check.config())
        && filter.strings().all(|entry| entry.starts_with('!') && !entry.ends_with("/0"))
        && check.config().has_kubespan()
    {
        check.fail(filter, "only leaves addresses out, so the node tells its peers of none");
    }
}
