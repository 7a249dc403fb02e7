//! Addresses, names and identities that two machines claim. The values are not printed: they may be secret.

use std::collections::HashMap;
use std::net::IpAddr;

use talforge_config::identity::TALOS_PORT;
use talforge_config::validate::Claim;
use talforge_config::{Code, Diagnostic, Location};

use super::Member;
use crate::{Address, Node, Project};

type Values<'a> = Vec<(String, &'a Location)>;
type Reader = for<'a> fn(&'a Member<'_>) -> Values<'a>;

/// For each value, in the order of first use, the nodes that claim it and where.
struct Register<'a> {
    positions: HashMap<String, usize>,
    holders: Vec<Vec<(&'a Node, &'a Location)>>,
}

impl<'a> Register<'a> {
    fn new(project: &Project, members: &'a [Member<'_>], code: Code, values: Reader) -> Self {
        let mut register = Self { positions: HashMap::new(), holders: Vec::new() };
        for member in members.iter().filter(|member| !member.node.ignores(code)) {
            for (value, location) in values(member).into_iter().filter(|(_, at)| !project.is_placeholder(at)) {
                register.add(value, member.node, location);
            }
        }
        register
    }

    fn add(&mut self, value: String, node: &'a Node, location: &'a Location) {
        let location = if location.is_written() { location } else { &node.location };
        let position = *self.positions.entry(value).or_insert(self.holders.len());
        match self.holders.get_mut(position) {
            Some(holders) if holders.last().is_some_and(|(last, _)| last.name == node.name) => {}
            Some(holders) => holders.push((node, location)),
            None => self.holders.push(vec![(node, location)]),
        }
    }

    fn first_holder(&self, value: &str) -> Option<&(&'a Node, &'a Location)> {
        self.holders.get(*self.positions.get(value)?)?.first()
    }
}

pub(super) fn find(project: &Project, members: &[Member<'_>]) -> Vec<Diagnostic> {
    let kinds: [(_, _, Reader); 4] = [
        (Code::DUPLICATE_ADDRESS, "address", addresses),
        (Code::DUPLICATE_HOSTNAME, "hostname", hostnames),
        (Code::DUPLICATE_MAC, "MAC", macs),
        (Code::DUPLICATE_UUID, "UUID", uuids),
    ];
    let mut found = Vec::new();
    for (code, noun, values) in kinds {
        let register = Register::new(project, members, code, values);
        found.extend(register.holders.iter().filter_map(|holders| clash(code, noun, holders)));
    }
    found.extend(virtual_ips_in_use(project, members));
    found
}

fn clash(code: Code, noun: &str, holders: &[(&Node, &Location)]) -> Option<Diagnostic> {
    let mut finding = match holders {
        [(node, location)] if node.pool => {
            Diagnostic::error(code, format!("every machine of a pool would have this {noun}")).at(location)
        }
        [(first, there), (_, here), ..] => {
            let finding = Diagnostic::error(code, format!("{} nodes have the same {noun}", holders.len())).at(here);
            if here == there {
                finding.help(
                    "this line reaches all of them; move it to a folder under `fragments/node/`, or use a template",
                )
            } else {
                finding.also(there, format!("{} has it here", first.name))
            }
        }
        _ => return None,
    };
    finding.nodes = holders.iter().map(|(node, _)| node.name.clone()).collect();
    Some(finding)
}

/// A VIP moves between control planes, and exists only once etcd runs, so it cannot be how a node is reached.
fn virtual_ips_in_use(project: &Project, members: &[Member<'_>]) -> Vec<Diagnostic> {
    let register = Register::new(project, members, Code::VIP_IS_NODE_ADDRESS, addresses);
    let mut found = Vec::new();
    for member in members.iter().filter(|member| !member.node.ignores(Code::VIP_IS_NODE_ADDRESS)) {
        let vips = member.claims.iter().flat_map(|claims| &claims.virtual_ips);
        for vip in vips.filter(|vip| !project.is_placeholder(&vip.location)) {
            found.extend(register.first_holder(&vip.value.to_string()).map(|(owner, location)| {
                Diagnostic::error(
                    Code::VIP_IS_NODE_ADDRESS,
                    format!("this virtual IP is also the address of {}", owner.name),
                )
                .at(&vip.location)
                .also(location, "the address is here")
                .node(&member.node.name)
            }));
        }
    }
    found
}

fn claimed<'a, T: ToString + 'a>(
    claims: impl IntoIterator<Item = &'a Claim<T>>,
) -> impl Iterator<Item = (String, &'a Location)> {
    claims.into_iter().map(|claim| (claim.value.to_string(), &claim.location))
}

/// Machines behind one address are told apart by their ports.
fn spelled(address: &Address) -> String {
    let host = address.host.parse::<IpAddr>().map_or_else(|_| address.host.to_lowercase(), |ip| ip.to_string());
    Address { host, port: address.port.filter(|&port| port != TALOS_PORT) }.to_string()
}

fn addresses<'a>(member: &'a Member<'_>) -> Values<'a> {
    let listed = member.node.address.iter().map(|address| (spelled(address), member.node.location_of("address")));
    listed.chain(claimed(member.claims.iter().flat_map(|claims| &claims.addresses))).collect()
}

fn hostnames<'a>(member: &'a Member<'_>) -> Values<'a> {
    claimed(member.claims.iter().flat_map(|claims| &claims.hostname)).collect()
}

fn macs<'a>(member: &'a Member<'_>) -> Values<'a> {
    let listed = member.node.mac.iter().map(|mac| (mac.clone(), member.node.location_of("mac")));
    listed.chain(claimed(member.claims.iter().flat_map(|claims| &claims.macs))).collect()
}

fn uuids<'a>(member: &'a Member<'_>) -> Values<'a> {
    member.node.uuid.iter().map(|uuid| (uuid.clone(), member.node.location_of("uuid"))).collect()
}
