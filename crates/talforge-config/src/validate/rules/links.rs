//! Link documents, their aliases, DHCP and virtual IPs.

use crate::validate::claims::{LINK_KINDS, VIP_KINDS};
use crate::validate::prelude::*;

pub(super) const RULES: &[Subject] = &[
    kinds(LINK_KINDS, LINK),
    kinds(&["BondConfig"], BOND),
    kinds(&["VLANConfig"], &[range("vlan-id", "vlanID", 1, 4094).required(), required("vlan-parent", "parent")]),
    kinds(&["VRFConfig"], &[format("vrf-table", "table", &text("a table from 1 to 252", is_free_table)).required()]),
    kinds(&["VethConfig"], VETH),
    kinds(&["WireguardConfig"], WIREGUARD),
    kinds(&["LinkAliasConfig"], ALIAS),
    kinds(&["EthernetConfig"], &[NAME]),
    kinds(&["DHCPv4Config", "DHCPv6Config"], DHCP),
    kinds(VIP_KINDS, &[format("vip-address", "name", IP).required(), required("vip-link", "link")]),
    kinds(&["HCloudVIPConfig"], &[required("vip-token", "apiToken")]),
];

const SPECIFIC: &Format =
    &text("an address other than 0.0.0.0 and ::", |text| !matches!(text.split('/').next(), Some("0.0.0.0" | "::")));

const LINK: &[Rule] = &[
    NAME,
    format("link-address", "addresses.*.address", SPECIFIC).required(),
    format("route-destination", "routes.*.destination", SPECIFIC).help("leave `destination` out for a default route"),
    format("route-gateway", "routes.*.gateway", SPECIFIC),
    format("route-source", "routes.*.source", SPECIFIC),
];

const BOND: &[Rule] = &[
    required("bond-links", "links"),
    required("bond-mode", "bondMode"),
    custom("bond-lacp-timing", lacp_has_timing).warning().when(|bond| bond.get("bondMode").str() == "802.3ad"),
];

pub(in crate::validate) const KERNEL_LINK_NAME: &Format =
    &text("at most 15 bytes, without `/`, `:` or spaces, and neither `.` nor `..`", is_kernel_link_name);

const VETH: &[Rule] = &[
    format("veth-name", "name", KERNEL_LINK_NAME),
    format("veth-name", "peer.name", KERNEL_LINK_NAME).required(),
    forbid("veth-name", "peer.name", "must differ from `name`")
        .when(|veth| veth.get("name").str() == veth.get("peer.name").str()),
    // All but the first row, since the name of the peer has rules of its own above.
    within("peer", LINK.split_at(1).1),
];

const WIREGUARD: &[Rule] = &[
    format("wireguard-key", "privateKey", BASE64_OF_32_BYTES).required(),
    range("wireguard-port", "listenPort", 0, 65535),
    format("wireguard-key", "peers.*.publicKey", BASE64_OF_32_BYTES).required(),
    format("wireguard-key", "peers.*.presharedKey", BASE64_OF_32_BYTES),
    format("wireguard-keepalive", "peers.*.persistentKeepaliveInterval", NOT_NEGATIVE),
];

const ALIAS: &[Rule] = &[
    NAME,
    format("link-alias-pattern", "name", &text("a plain name, or a prefix followed by `%d`", is_alias))
        .since(Change::LinkAliasPatterns),
    cel("link-selector", "selector.match", Environment::Link).required(),
];

const DHCP: &[Rule] = &[
    NAME,
    required("dhcp-duid", "duidRaw").when(identifies_by_duid),
    forbid("dhcp-duid", "duidRaw", "needs `clientIdentifier: duid`").when(|dhcp| !identifies_by_duid(dhcp)),
];

fn lacp_has_timing(check: &mut Check<'_>, bond: View<'_>) {
    let missing: Vec<&str> =
        ["miimon", "updelay", "downdelay"].into_iter().filter(|field| !bond.get(field).is_set()).collect();
    if !missing.is_empty() {
        check.fail(bond.get("bondMode"), format!("is 802.3ad, which should come with `{}`", missing.join("`, `")));
    }
}

fn is_free_table(table: &str) -> bool {
    !matches!(table, "unspec" | "local" | "main" | "default")
}

fn is_kernel_link_name(name: &str) -> bool {
    let is_invisible = |c: char| matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{206f}' | '\u{feff}');
    let is_banned = |c: char| c == '/' || c == ':' || c.is_whitespace() || c.is_control() || is_invisible(c);
    name.len() <= 15 && name != "." && name != ".." && !name.contains(is_banned)
}

fn is_alias(name: &str) -> bool {
    name.split_once('%').is_none_or(|(prefix, verb)| !prefix.is_empty() && verb == "d")
}

fn identifies_by_duid(dhcp: View<'_>) -> bool {
    dhcp.get("clientIdentifier").str() == "duid"
}
