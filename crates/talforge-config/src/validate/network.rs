//! The network that a config sets up, in either layout, read once for all the lints that ask about it.

use std::borrow::Cow;
use std::net::IpAddr;

use super::Machine;
use super::claims::{Link, documents, link_address, links, own_address};
use super::subnets::{Subnets, kubernetes_subnets};
use crate::go::netip::Prefix;
use crate::{Config, Mode, Platform, View, go};

/// That of a route which names none.
const DEFAULT_METRIC: i64 = 1024;

/// What besides the config may set up the machine's links. Talos's META partition always may, and no project shows it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Elsewhere {
    Nothing,
    /// A seed disk or guestinfo, which many machines do without.
    Seed,
    /// A provider's metadata, kernel arguments, a container's runtime, or a platform that is not known.
    Anything,
}

/// A static address.
pub(super) struct Address<'a> {
    /// Its position in [`Network::links`].
    pub link: usize,
    pub place: View<'a>,
    pub prefix: Prefix,
}

pub(super) struct Route<'a> {
    /// Its position in [`Network::links`].
    pub link: usize,
    pub place: View<'a>,
    /// Of length 0 for a default route.
    pub destination: Prefix,
    pub gateway: Option<IpAddr>,
    pub metric: i64,
    pub table: &'a str,
}

pub(super) struct Network<'a> {
    pub links: Vec<Link<'a>>,
    /// Without loopback and link-local addresses.
    pub addresses: Vec<Address<'a>>,
    pub routes: Vec<Route<'a>>,
    /// The names of the links on which the config asks for DHCPv4, sorted.
    pub leases: Vec<Cow<'a, str>>,
    /// What stops the DHCPv4 that Talos otherwise runs on every card that the config does not mention.
    pub ends_default_dhcp: Option<View<'a>>,
    pub elsewhere: Elsewhere,
    /// Routes may come from neighbours.
    pub has_bgp: bool,
    pub kubernetes: Subnets<View<'a>>,
}

impl<'a> Network<'a> {
    pub fn of(config: &'a Config, mode: Mode, machine: Machine<'_>) -> Self {
        let links = links(config);
        let (mut addresses, mut routes) = (Vec::new(), Vec::new());
        for (index, link) in links.iter().enumerate() {
            for place in link.addresses().filter(|place| own_address(place.str()).is_some()) {
                addresses.extend(link_address(place.str()).map(|prefix| Address { link: index, place, prefix }));
            }
            routes.extend(link.view.get("routes").items().filter_map(|place| route(index, link, place)));
        }

        let asks_for_lease = |link: &&Link<'_>| {
            let ipv4 = link.view.get("dhcpOptions.ipv4");
            link.view.get("dhcp").bool() && (ipv4.bool() || !ipv4.is_set())
        };
        let clients = documents(config, &["DHCPv4Config"]).map(|client| client.get("name").str().into());
        let mut leases: Vec<_> =
            links.iter().filter(asks_for_lease).map(|link| link.name.clone()).chain(clients).collect();
        leases.sort();

        let covers_all = links.iter().find(|link| !link.is_legacy || takes_every_card(link.view.get("deviceSelector")));
        let client = || documents(config, &["DHCPv4Config", "DHCPv6Config"]).next();
        Self {
            ends_default_dhcp: covers_all.map(|link| link.view).or_else(client),
            elsewhere: elsewhere(config, mode, machine),
            has_bgp: config.of_kind("BGPInstanceConfig").next().is_some(),
            kubernetes: kubernetes_subnets(config),
            links,
            addresses,
            routes,
            leases,
        }
    }

    /// The links that selectors pick have no names, and count as one.
    pub fn has_lease(&self, link: &str) -> bool {
        self.leases.binary_search_by(|name| (**name).cmp(link)).is_ok()
    }

    /// The static addresses of the links that lead to a wire.
    pub fn wired(&self) -> impl Iterator<Item = &Address<'a>> + Clone {
        self.addresses.iter().filter(|address| self.links[address.link].is_wired())
    }

    pub fn has_address(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|address| address.prefix.ip == ip)
    }

    /// Two routes to the halves of the address space do the work of one.
    pub fn default_routes(&self) -> impl Iterator<Item = &Route<'a>> {
        self.routes.iter().filter(|route| route.destination.bits <= 1)
    }

    /// The static addresses are all the IPv4 addresses that the machine has.
    pub fn is_all_static(&self) -> bool {
        self.elsewhere == Elsewhere::Nothing && self.ends_default_dhcp.is_some() && self.leases.is_empty()
    }
}

fn route<'a>(index: usize, link: &Link<'a>, place: View<'a>) -> Option<Route<'a>> {
    let gateway = go::net::parse_ip(place.get("gateway").str());
    let destination = match destination(link, place).str() {
        "" => Prefix { ip: gateway.unwrap_or(IpAddr::from([0; 4])), bits: 0 }.masked(),
        text => Prefix::parse(text)?,
    };
    let metric = Some(place.get("metric").int()).filter(|&metric| metric != 0).unwrap_or(DEFAULT_METRIC);
    let table = Some(place.get("table").str()).filter(|table| !matches!(*table, "" | "unspec")).unwrap_or("main");
    Some(Route { link: index, place, destination, gateway: gateway.filter(|ip| !ip.is_unspecified()), metric, table })
}

pub(super) fn destination<'a>(link: &Link<'_>, route: View<'a>) -> View<'a> {
    if link.is_legacy { route.get("network") } else { route.get("destination") }
}

fn takes_every_card(selector: View<'_>) -> bool {
    selector.get("physical").bool() && selector.children().len() == 1
}

/// Whether the schematic or the install gives the kernel an argument of one of these names.
pub(super) fn has_kernel_argument(config: &Config, machine: Machine<'_>, names: &[&str]) -> bool {
    let installed = config.legacy().get("machine.install.extraKernelArgs").strings();
    let mut arguments = machine.kernel_args.iter().map(String::as_str).chain(installed);
    arguments.any(|argument| argument.split_once('=').is_some_and(|(name, _)| names.contains(&name)))
}

fn elsewhere(config: &Config, mode: Mode, machine: Machine<'_>) -> Elsewhere {
    if mode == Mode::Container || has_kernel_argument(config, machine, &["ip", "bond", "vlan"]) {
        return Elsewhere::Anything;
    }
    match machine.platform {
        Some(Platform::Metal) => Elsewhere::Nothing,
        Some(Platform::Nocloud | Platform::Vmware) => Elsewhere::Seed,
        _ => Elsewhere::Anything,
    }
}
