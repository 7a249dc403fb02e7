//! A new name is a new Node, and a new name for an etcd member.

use super::{Hazard, MachineState, Topic, Verdict};
use crate::Config;
use crate::diff::Pair;

/// How a config decides the hostname.
#[derive(Clone, Copy, PartialEq)]
enum Naming<'a> {
    Static(&'a str),
    Stable,
    FromAddress,
}

impl<'a> Naming<'a> {
    fn of(config: &'a Config) -> Self {
        match config.hostname() {
            Some(name) => Self::Static(name.str()),
            None if config.has_stable_hostname() => Self::Stable,
            None => Self::FromAddress,
        }
    }
}

pub(super) fn judge(configs: Pair<'_>, machine: &MachineState<'_>) -> Option<Hazard> {
    let message = hostname(configs, machine).or_else(|| nodename(configs, machine))?;
    let is_known = machine.hostname.is_some() || configs.old.hostname().is_some();
    let condition = (!is_known && configs.new.hostname().is_some()).then_some("it has another name today");
    Some(Hazard { condition, ..Hazard::new(Verdict::Rename, Topic::Name, message) })
}

fn hostname(configs: Pair<'_>, machine: &MachineState<'_>) -> Option<String> {
    let (old, new) = (Naming::of(configs.old), Naming::of(configs.new));
    let current = machine.hostname.unwrap_or("what it is");
    match new {
        _ if old == new => None,
        // Pinning the name that it has changes nothing.
        Naming::Static(name) if !matches!(old, Naming::Static(_)) && name.split('.').next() == machine.hostname => None,
        Naming::Static(name) => Some(format!("its hostname changes from {current} to {name}")),
        _ => Some(format!("its hostname changes from {current} to one that Talos or DHCP picks")),
    }
}

/// Where the hostname stays, its domain can still come into the Node's name, or leave it.
fn nodename(configs: Pair<'_>, machine: &MachineState<'_>) -> Option<String> {
    let (had_domain, gets_domain) = (configs.old.registers_with_fqdn(), configs.new.registers_with_fqdn());
    if had_domain == gets_domain && !(gets_domain && configs.disagree(Naming::of)) {
        return None;
    }
    // A name that the config does not fix may have a domain from DHCP or the platform.
    let domain_in = |config| match Naming::of(config) {
        Naming::Static(name) => Some(domain(name)),
        _ => None,
    };
    let before = if had_domain { machine.nodename.map(domain).or(domain_in(configs.old)) } else { Some(String::new()) };
    let after = if gets_domain { domain_in(configs.new) } else { Some(String::new()) };
    match before.zip(after) {
        Some((before, after)) if before == after => None,
        Some(_) => Some("the domain in its Node's name changes (`registerWithFQDN`)".to_owned()),
        None => Some("its Node's name changes if its hostname has a domain (`registerWithFQDN`)".to_owned()),
    }
}

fn domain(name: &str) -> String {
    name.split_once('.').map(|(_, domain)| domain.to_lowercase()).unwrap_or_default()
}
