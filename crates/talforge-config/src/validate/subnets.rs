//! Lists of subnets, which say in constant time whether they hold an address.

use std::collections::BTreeSet;
use std::net::IpAddr;

use foldhash::HashMap;

use super::claims::link_address;
use crate::go::netip::Prefix;
use crate::{Config, Place, View, defaults};

/// Subnets, each with a value. Where several hold an address, the last one counts.
pub(super) struct Subnets<T = ()> {
    entries: HashMap<Prefix, (usize, T)>,
    lengths: BTreeSet<u8>,
}

impl<T> FromIterator<(Prefix, T)> for Subnets<T> {
    fn from_iter<I: IntoIterator<Item = (Prefix, T)>>(subnets: I) -> Self {
        let numbered = subnets.into_iter().enumerate();
        let entries: HashMap<_, _> =
            numbered.map(|(index, (subnet, value))| (subnet.masked(), (index, value))).collect();
        Self { lengths: entries.keys().map(|subnet| subnet.bits).collect(), entries }
    }
}

impl Subnets {
    pub fn of(subnets: impl IntoIterator<Item = Prefix>) -> Self {
        subnets.into_iter().map(|subnet| (subnet, ())).collect()
    }
}

impl<T> Subnets<T> {
    /// The value of the subnet that holds all of `inner`.
    pub fn around(&self, inner: Prefix) -> Option<&T> {
        let outer = self.lengths.range(..=inner.bits).map(|&bits| Prefix { bits, ..inner }.masked());
        outer.filter_map(|outer| self.entries.get(&outer)).max_by_key(|(index, _)| index).map(|(_, value)| value)
    }

    pub fn get(&self, ip: IpAddr) -> Option<&T> {
        self.around(Prefix::alone(ip))
    }

    pub fn contains(&self, ip: IpAddr) -> bool {
        self.get(ip).is_some()
    }
}

/// A list such as `validSubnets`, in which `!` takes away from what the entries before it have picked.
pub struct Filter(Subnets<bool>);

impl Filter {
    /// Entries that are neither a subnet nor an address are left out.
    pub fn of<'a>(entries: impl Iterator<Item = &'a str>) -> Self {
        let entry = |text: &str| Some((link_address(text.trim_start_matches('!'))?, !text.starts_with('!')));
        Self(entries.filter_map(entry).collect())
    }

    /// Whether the last entry that holds the address takes it.
    pub fn picks(&self, ip: IpAddr) -> bool {
        self.0.get(ip) == Some(&true)
    }
}

/// Each subnet of a list with its place, or else the default with the unset list.
fn listed<'a>(list: View<'a>, default: &str) -> Vec<(Prefix, View<'a>)> {
    if list.items().len() == 0 {
        return Prefix::parse(default).map(|subnet| (subnet, list)).into_iter().collect();
    }
    written(list).collect()
}

/// Each entry of a list that is a subnet, with its place.
pub(super) fn written(list: View<'_>) -> impl Iterator<Item = (Prefix, View<'_>)> {
    list.items().filter_map(|item| Some((Prefix::parse(item.str())?, item)))
}

pub(super) fn pod_subnets(config: &Config) -> Vec<(Prefix, View<'_>)> {
    listed(Place::POD_SUBNETS.read(config), defaults::POD_SUBNET)
}

pub(super) fn service_subnets(config: &Config) -> Vec<(Prefix, View<'_>)> {
    listed(Place::SERVICE_SUBNETS.read(config), defaults::SERVICE_SUBNET)
}

/// Talos counts no address in these as one of the node's.
pub(super) fn kubernetes_subnets(config: &Config) -> Subnets<View<'_>> {
    pod_subnets(config).into_iter().chain(service_subnets(config)).collect()
}

/// An IPv4 address of a private range. Any other may be that of a router or a tunnel in front of the machine.
pub(super) fn is_on_a_lan(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V4(ip) if ip.is_private())
}
