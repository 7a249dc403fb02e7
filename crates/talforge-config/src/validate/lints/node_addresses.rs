//! The addresses that the kubelet and etcd pick, and the subnets of Kubernetes, from which they pick none.

use std::collections::HashSet;
use std::net::IpAddr;

use crate::validate::claims::{NODE_SUBNETS, link_address, virtual_ips};
use crate::validate::network::{Elsewhere, Network};
use crate::validate::prelude::*;
use crate::validate::subnets::{Filter, Subnets, is_on_a_lan, pod_subnets, service_subnets};
use crate::{Code, Component, Place, go};

pub(super) const LINTS: &[Subject] = &[whole(&[
    custom(IN_SUBNET, node_has_an_address_of_its_own).help(MOVE_SUBNET),
    custom(IN_SUBNET, addresses_are_outside_kubernetes).warning().help(MOVE_SUBNET),
    custom(Code::KUBERNETES_SUBNETS_OVERLAP.name(), pods_and_services_are_apart)
        .warning()
        .help("give pods and Services subnets of their own"),
    custom(UNMATCHED, filters_pick_an_address).help(MEND_FILTER),
    custom(UNMATCHED, etcd_listens_where_it_advertises)
        .warning()
        .only(Machines::ControlPlanes)
        .help("list the advertised subnets here too"),
    custom(Code::NODE_IP_FAMILY.name(), api_server_has_the_family_of_services)
        .warning()
        .only(Machines::ControlPlanes)
        .help("start `validSubnets` and `serviceSubnets` with subnets of one family"),
    custom(Code::CLUSTER_DNS_OUTSIDE_SERVICES.name(), pods_find_their_dns)
        .warning()
        .help("leave it unset, and Talos gives the tenth address of the service subnet"),
])];

const IN_SUBNET: &str = Code::ADDRESS_IN_KUBERNETES_SUBNET.name();
const UNMATCHED: &str = Code::NODE_IP_UNMATCHED.name();
const MOVE_SUBNET: &str = "set `podSubnets` and `serviceSubnets` apart from your network; by default they are \
                           10.244.0.0/16, and 10.96.0.0 to 10.111.255.255";
const MEND_FILTER: &str = "list a subnet that holds the node's address, before any entry with `!`";

const CLUSTER_DNS: Place = Place::new("machine.kubelet.clusterDNS", "KubeletConfig", "clusterDNS");

fn has_no_other_address(network: &Network<'_>) -> bool {
    network.is_all_static() && network.addresses.iter().all(|address| network.kubernetes.contains(address.prefix.ip))
}

fn node_has_an_address_of_its_own(check: &mut Check<'_>, _: View<'_>) {
    let network = check.network();
    if let Some(address) = network.wired().next().filter(|_| has_no_other_address(&network))
        && let Some(&subnet) = network.kubernetes.get(address.prefix.ip)
    {
        let complaint = "is in a pod or service subnet, and the node has no other address for the kubelet and etcd";
        check.fail_beside(address.place, complaint, subnet);
    }
}

fn addresses_are_outside_kubernetes(check: &mut Check<'_>, _: View<'_>) {
    const UNCOUNTED: &str = "is in a pod or service subnet, so Talos does not count it among the node's addresses";
    const TAKEN: &str = "is in a pod or service subnet, where Kubernetes may give the same address away";
    let (network, config) = (check.network(), check.config());
    let is_reported = has_no_other_address(&network) && network.wired().next().is_some();
    // A link that leads nowhere may well have such an address, for a DNS cache or as the gateway of pods.
    let own = network.addresses.iter().filter(|address| !is_reported && !network.links[address.link].is_private);
    let vips = virtual_ips(config, &network.links).filter_map(|vip| Some((go::net::parse_ip(vip.str())?, vip, TAKEN)));
    for (ip, place, complaint) in own.map(|address| (address.prefix.ip, address.place, UNCOUNTED)).chain(vips) {
        if let Some(&subnet) = network.kubernetes.get(ip) {
            check.fail_beside(place, complaint, subnet);
        }
    }
    if let Some((ip, location)) = check.machine().address.filter(|&(ip, _)| !network.has_address(ip))
        && let Some(&subnet) = network.kubernetes.get(ip)
    {
        if subnet.is_set() && subnet.location().is_written() {
            let complaint = "holds the node's `address`, so Talos does not count that among the node's addresses";
            check.fail_with(subnet, complaint, location, "the node's `address` is here");
        } else {
            check.report_at(location, format!("the node's `address` {UNCOUNTED}"));
        }
    }
}

fn pods_and_services_are_apart(check: &mut Check<'_>, _: View<'_>) {
    let (pods, services) = (pod_subnets(check.config()), service_subnets(check.config()));
    // Kubernetes takes two of each at most.
    for &(pods, here) in pods.iter().take(2) {
        for &(services, there) in services.iter().take(2) {
            if pods.contains(services.ip) || services.contains(pods.ip) {
                check.fail_beside(here, "overlaps a service subnet", there);
            }
        }
    }
}

/// The addresses that the project gives the node.
fn known_addresses(check: &Check<'_>, network: &Network<'_>) -> Vec<IpAddr> {
    let own = network.addresses.iter().map(|address| address.prefix.ip);
    own.chain(check.machine().address.map(|(ip, _)| ip)).collect()
}

/// Whether nothing hints at an IPv4 address besides the known ones, such as a second lease.
fn are_addresses_known(check: &Check<'_>, network: &Network<'_>) -> bool {
    let is_leased = check.machine().address.is_some_and(|(ip, _)| is_on_a_lan(ip) && !network.has_address(ip));
    let is_static = network.wired().next().is_some() && network.default_routes().next().is_some();
    network.leases.len() <= usize::from(is_leased)
        && match network.elsewhere {
            Elsewhere::Nothing => is_leased || is_static || (network.is_all_static() && !network.addresses.is_empty()),
            Elsewhere::Seed => is_static,
            Elsewhere::Anything => false,
        }
}

/// A subnet from which a router or a tunnel may give the node an address unasked. Tailscale's is 100.64.0.0/10.
fn may_fill_itself(subnet: Prefix) -> bool {
    subnet.ip.is_ipv6() || Prefix { ip: [100, 64, 0, 0].into(), bits: 10 }.contains(subnet.ip)
}

/// A filter that can pick no address at all is an error, and one that picks none of the known ones a warning.
fn filters_pick_an_address(check: &mut Check<'_>, _: View<'_>) {
    let config = check.config();
    let mut filters = Vec::new();
    if let Some(filter) = NODE_SUBNETS.find(config)
        && !Component::Kubelet.arguments(config).key("node-ip").is_set()
    {
        filters.push((filter, "the kubelet"));
    }
    if check.is(Machines::ControlPlanes) {
        let etcd = check.legacy("cluster.etcd");
        let lists = ["advertisedSubnets", "listenSubnets", "subnet"].map(|field| etcd.get(field));
        filters.extend(lists.into_iter().filter(|list| !list.is_zero()).map(|list| (list, "etcd")));
    }
    for (filter, who) in filters {
        let network = check.network();
        let entries = filter.strings().chain(Some(filter.str()).filter(|one| !one.is_empty()));
        let picks: Option<Vec<Prefix>> =
            entries.clone().filter(|entry| !entry.starts_with('!')).map(link_address).collect();
        let Some(picks) = picks else { continue };
        if picks.iter().all(|&subnet| network.kubernetes.around(subnet).is_some()) {
            let why = if picks.is_empty() { "only leaves addresses out" } else { "has only pod or service addresses" };
            check.fail(filter, format!("{why}, so {who} finds no address and does not start"));
        } else if !picks.into_iter().any(may_fill_itself) && are_addresses_known(check, &network) {
            let picker = Filter::of(entries);
            if !known_addresses(check, &network).into_iter().any(|ip| picker.picks(ip)) {
                let complaint =
                    format!("picks none of the addresses that the project gives the node, and {who} waits for one");
                check.fail_if_certain(false, filter, complaint);
            }
        }
    }
}

fn etcd_listens_where_it_advertises(check: &mut Check<'_>, config: View<'_>) {
    let (advertised, listened) =
        (config.get("cluster.etcd.advertisedSubnets"), config.get("cluster.etcd.listenSubnets"));
    if advertised.is_zero() || listened.is_zero() {
        return;
    }
    let known = known_addresses(check, &check.network());
    let picked = |list: View<'_>| {
        let filter = Filter::of(list.strings());
        known.iter().copied().filter(|&ip| filter.picks(ip)).collect::<HashSet<_>>()
    };
    let (told, open) = (picked(advertised), picked(listened));
    if !told.is_empty() && !open.is_empty() && told.is_disjoint(&open) {
        check.fail_beside(listened, "leaves out the address that etcd advertises, so no peer reaches it", advertised);
    }
}

/// The API server advertises the node's first address, which comes from the first subnet of the filter.
fn api_server_has_the_family_of_services(check: &mut Check<'_>, _: View<'_>) {
    let config = check.config();
    let Some(filter) = NODE_SUBNETS.find(config) else { return };
    if let Some((own, place)) = filter.items().find_map(|entry| Some((link_address(entry.str())?, entry)))
        && let Some(&(services, there)) = service_subnets(config).first()
        && own.ip.is_ipv4() != services.ip.is_ipv4()
        && !Component::ApiServer.arguments(config).key("advertise-address").is_set()
        && !Component::Kubelet.arguments(config).key("node-ip").is_set()
    {
        let complaint =
            "is of another family than the first service subnet, and the API server exits if its address is";
        check.fail_beside(place, complaint, there);
    }
}

/// A cache on the node has a link-local address, or one of the node's own.
fn pods_find_their_dns(check: &mut Check<'_>, _: View<'_>) {
    let Some(list) = CLUSTER_DNS.find(check.config()) else { return };
    let network = check.network();
    let own = known_addresses(check, &network).into_iter().map(Prefix::alone);
    let link_local = ["169.254.0.0/16", "fe80::/10"].into_iter().filter_map(Prefix::parse);
    let services = service_subnets(check.config()).into_iter().map(|(subnet, _)| subnet);
    let near = Subnets::of(services.chain(link_local).chain(own));
    if !list.strings().filter_map(go::net::parse_ip).any(|ip| near.contains(ip)) {
        check.fail(list, "has no address in a service subnet, so pods do not ask the cluster's DNS");
    }
}
