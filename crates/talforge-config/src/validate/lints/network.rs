//! Virtual IPs that cannot work, and lists that were appended to twice.

use std::collections::{HashMap, HashSet};

use super::links::is_named;
use crate::validate::claims::{LINK_KINDS, Link, VIP_KINDS, documents, link_address, links};
use crate::validate::prelude::*;
use crate::{Code, go};

pub(super) const LINTS: &[Subject] = &[
    kinds(VIP_KINDS, &[ON_WORKER]),
    whole(&[
        custom(Code::VIP_LINK_UNKNOWN.name(), vips_have_their_links).warning(),
        custom(Code::VIP_OUTSIDE_SUBNET.name(), vips_are_in_their_subnets).warning(),
    ]),
    legacy(&[
        within(
            "machine.network",
            &[once("nameservers", ""), once("interfaces.*.addresses", ""), once("interfaces.*.vlans.*.addresses", "")],
        ),
        custom(REPEATED, mirror_endpoints_differ).warning(),
    ]),
    kinds(LINK_KINDS, &[once("addresses", "address")]),
    kinds(&["ResolverConfig"], &[once("nameservers", "address")]),
    kinds(&["RegistryMirrorConfig"], &[once("endpoints", "url")]),
];

const ON_WORKER: Rule =
    refuse(Code::VIP_ON_WORKER.name(), "", |_| true, "is on a worker, which has no etcd to win the address with")
        .only(Machines::Workers)
        .help("move it to `fragments/controlplane/`");

const REPEATED: &str = Code::ENTRY_REPEATED.name();

const fn once(list: &'static str, key: &'static str) -> Rule {
    unique(REPEATED, list, key).warning().help("a fragment's list is appended to that of the fragments before it")
}

fn mirror_endpoints_differ(check: &mut Check<'_>, config: View<'_>) {
    for (_, mirror) in config.get("machine.registries.mirrors").entries() {
        check.repeats(mirror.get("endpoints").items());
    }
}

/// A link that the config does not mention may still be one that the kernel or a selector names.
fn vips_have_their_links(check: &mut Check<'_>, _: View<'_>) {
    const KERNEL_PREFIXES: [&str; 8] = ["eth", "en", "wl", "ww", "ib", "usb", "bond", "lo"];
    let config = check.config();
    let links = links(config);
    let peers = links.iter().map(|link| link.view.get("peer.name").str());
    let aliases = check.all("LinkAliasConfig").map(|alias| alias.get("name").str());
    let names: HashSet<&str> = links.iter().map(|link| &*link.name).chain(peers).chain(aliases).collect();
    for link in documents(config, VIP_KINDS).map(|vip| vip.get("link")) {
        if !is_named(&names, link.str()) && !KERNEL_PREFIXES.iter().any(|prefix| link.str().starts_with(prefix)) {
            check.fail(link, "is no link or alias of this config, and not a name that the kernel gives");
        }
    }
}

/// A link with DHCP has subnets that the config does not tell, and a provider's API routes its own VIPs. Neither is
/// judged.
fn vips_are_in_their_subnets(check: &mut Check<'_>, _: View<'_>) {
    let config = check.config();
    let links = links(config);
    let by_name: HashMap<&str, &Link<'_>> = links.iter().map(|link| (&*link.name, link)).collect();
    let clients: HashSet<&str> =
        documents(config, &["DHCPv4Config", "DHCPv6Config"]).map(|client| client.get("name").str()).collect();
    let uses_dhcp = |link: &Link<'_>| link.view.get("dhcp").bool() || clients.contains(&*link.name);
    let is_layer2 = |vip: View<'_>| vip.is_set() && !vip.get("hcloud").is_set() && !vip.get("equinixMetal").is_set();
    let old = links.iter().filter(|link| is_layer2(link.view.get("vip"))).map(|link| (link.view.get("vip.ip"), link));
    let new = documents(config, &["Layer2VIPConfig"])
        .filter_map(|vip| Some((vip.get("name"), *by_name.get(vip.get("link").str())?)));
    for (vip, link) in old.chain(new).filter(|(_, link)| !uses_dhcp(link)) {
        let Some(ip) = go::net::parse_ip(vip.str()) else { continue };
        let subnets = link.addresses().filter_map(|address| link_address(address.str()));
        let subnets: Vec<Prefix> = subnets.filter(|subnet| subnet.ip.is_ipv4() == ip.is_ipv4()).collect();
        if !subnets.is_empty() && !subnets.iter().any(|subnet| subnet.contains(ip)) {
            check.fail_beside(
                vip,
                "is in no subnet of its link, so neighbours will not look for it there",
                link.view.get("addresses"),
            );
        }
    }
}
