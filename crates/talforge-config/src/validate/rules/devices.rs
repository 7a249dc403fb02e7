//! The legacy `machine.network.interfaces`.

use std::collections::HashMap;

use crate::go;
use crate::validate::prelude::*;

pub(super) const RULES: &[Subject] = &[legacy(&[within("machine.network.interfaces", DEVICES)])];

const DEVICES: &[Rule] = &[
    within("*", ANY_DEVICE),
    within("*", &[within("", MANAGED_DEVICE).when(is_managed)]),
    custom("link-in-two-masters", members_have_one_master),
    custom("member-has-address", members_have_no_addresses),
];

/// These hold for a device with `ignore: true` as well.
const ANY_DEVICE: &[Rule] = &[
    excludes("bond-and-bridge", "bond", "bridge"),
    within("bond", &[excludes("bond-members-twice", "interfaces", "deviceSelectors")]),
    within("", NO_VIP).only(Machines::Workers),
    within("vlans.*", NO_VIP).only(Machines::Workers),
];

const NO_VIP: &[Rule] =
    &[forbid("legacy-vip-on-worker", "vip", "is for control planes only").help("move it to `fragments/controlplane/`")];

const MANAGED_DEVICE: &[Rule] = &[
    either("device-identity", "interface", "deviceSelector"),
    excludes("device-identity", "interface", "deviceSelector"),
    within(
        "deviceSelector",
        &[refuse(
            "device-selector-empty",
            "",
            |selector| selector.children().is_empty(),
            "must set at least one field",
        )],
    ),
    within("", ADDRESSES),
    within("vlans.*", ADDRESSES),
    forbid("cidr-deprecated", "cidr", "is deprecated").warning().help("use `addresses`"),
    within("vip", &[format("vip-address", "ip", LEGACY_IP).required()]),
    within("routes.*", ROUTE),
    within("bond", BOND),
    within("wireguard", WIREGUARD),
];

const ADDRESSES: &[Rule] = &[
    excludes("cidr-and-addresses", "cidr", "addresses"),
    format("link-address", "cidr", LEGACY_ADDRESS),
    format("link-address", "addresses.*", LEGACY_ADDRESS),
];

const ROUTE: &[Rule] = &[
    either("route-empty", "network", "gateway"),
    format("route-destination", "network", LEGACY_CIDR),
    format("route-gateway", "gateway", LEGACY_IP),
    format("route-source", "source", LEGACY_IP),
];

/// The last three came with [`Change::ArpFilterModes`].
const ARP_VALIDATE: &[&str] = &["none", "active", "backup", "all", "filter", "filter-active", "filter-backup"];

const BOND: &[Rule] = &[
    one_of(
        "bond-mode",
        "mode",
        &["balance-rr", "active-backup", "balance-xor", "broadcast", "802.3ad", "balance-tlb", "balance-alb"],
    ),
    one_of("bond-option-value", "xmitHashPolicy", &["layer2", "layer2+3", "layer3+4", "encap2+3", "encap3+4"]),
    one_of("bond-option-value", "lacpRate", &["slow", "fast"]),
    one_of("bond-option-value", "arpValidate", ARP_VALIDATE.split_at(4).0).until(Change::ArpFilterModes),
    one_of("bond-option-value", "arpValidate", ARP_VALIDATE).since(Change::ArpFilterModes),
    one_of("bond-option-value", "arpAllTargets", &["any", "all"]),
    one_of("bond-option-value", "primaryReselect", &["always", "better", "failure"]),
    one_of("bond-option-value", "failOverMac", &["none", "active", "follow"]),
    one_of("bond-option-value", "adSelect", &["stable", "bandwidth", "count"]),
    forbid("bond-delay", "updelay", "must be a multiple of `miimon`").when(|bond| !fits_miimon(bond, "updelay")),
    forbid("bond-delay", "downdelay", "must be a multiple of `miimon`").when(|bond| !fits_miimon(bond, "downdelay")),
    forbid("bond-option-unsupported", "arpIPTarget", "is not supported"),
    forbid("bond-option-unsupported", "adActorSystem", "is not supported"),
    within("", LACP_OPTIONS).when(|bond| !is_in_mode(bond, &["802.3ad"])),
    within("", ARP_OPTIONS).when(|bond| is_in_mode(bond, &["802.3ad", "balance-tlb", "balance-alb"])),
    forbid("bond-option-mode", "primary", "needs the mode active-backup, balance-tlb or balance-alb")
        .when(|bond| !is_in_mode(bond, &["active-backup", "balance-tlb", "balance-alb"])),
    forbid("bond-option-mode", "tlbDynamicLb", "needs the mode balance-tlb or balance-alb")
        .when(|bond| !is_in_mode(bond, &["balance-tlb", "balance-alb"])),
    forbid("bond-option-mode", "packetsPerSlave", "can be above 1 only in the mode balance-rr")
        .when(|bond| !is_in_mode(bond, &["balance-rr", ""]) && bond.get("packetsPerSlave").int() > 1),
];

const LACP_OPTIONS: &[Rule] = &[
    forbid("bond-option-mode", "lacpRate", "needs the mode 802.3ad"),
    forbid("bond-option-mode", "adActorSysPrio", "needs the mode 802.3ad"),
    forbid("bond-option-mode", "adUserPortKey", "needs the mode 802.3ad"),
];

const ARP_OPTIONS: &[Rule] = &[
    forbid("bond-option-mode", "arpValidate", "cannot be used in this bond's mode"),
    forbid("bond-option-mode", "arpInterval", "cannot be used in this bond's mode"),
];

const WIREGUARD: &[Rule] = &[
    format("wireguard-key", "privateKey", BASE64_OF_32_BYTES).required(),
    format("wireguard-key", "peers.*.publicKey", BASE64_OF_32_BYTES).required(),
    format(
        "wireguard-endpoint",
        "peers.*.endpoint",
        &text("a host and port, such as vpn.example.com:51820", is_peer_endpoint),
    ),
    format("wireguard-allowed-ip", "peers.*.allowedIPs.*", LEGACY_CIDR),
];

fn is_managed(device: View<'_>) -> bool {
    !device.get("ignore").bool()
}

fn is_in_mode(bond: View<'_>, modes: &[&str]) -> bool {
    modes.contains(&bond.get("mode").str())
}

/// No delay fits a `miimon` of 0.
fn fits_miimon(bond: View<'_>, delay: &str) -> bool {
    bond.get(delay).int().checked_rem(bond.get("miimon").int()) == Some(0)
}

fn is_peer_endpoint(text: &str) -> bool {
    go::net::split_host_port(text).is_some_and(|(host, _)| !host.contains(':') || Addr::parse(host).is_some())
}

fn members_have_one_master(check: &mut Check<'_>, devices: View<'_>) {
    let mut claims: HashMap<&str, (&str, View<'_>)> = HashMap::new();
    for device in devices.items() {
        let master = device.get("interface").str();
        for member in device.get("bond.interfaces").items().chain(device.get("bridge.interfaces").items()) {
            if let Some((other, earlier)) = claims.insert(member.str(), (master, member))
                && other != master
            {
                check.fail_beside(member, "is already part of another bond or bridge", earlier);
            }
        }
    }
}

fn members_have_no_addresses(check: &mut Check<'_>, devices: View<'_>) {
    let masters: &[&str] = if check.has(Change::BridgeMembersUnaddressed) {
        &["bond.interfaces", "bridge.interfaces"]
    } else {
        &["bond.interfaces"]
    };
    let members = devices.items().flat_map(|device| masters.iter().flat_map(move |master| device.get(master).items()));
    let members: HashMap<&str, View<'_>> = members.map(|member| (member.str(), member)).collect();
    for device in devices.items().filter(|device| is_managed(*device)) {
        let Some(&member) = members.get(device.get("interface").str()) else { continue };
        let fixed =
            ["cidr", "addresses", "vip"].map(|field| device.get(field)).into_iter().filter(|field| !field.is_zero());
        for field in fixed.chain(Some(device.get("dhcp")).filter(|dhcp| dhcp.bool())) {
            check.fail_beside(field, "gives an address to a member of a bond or bridge", member);
        }
    }
}
