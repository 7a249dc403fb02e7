//! Addresses, names and identities that two machines claim. The values are not printed: they may be secret.

use std::net::IpAddr;

use indexmap::IndexMap;
use talforge_config::identity::TALOS_PORT;
use talforge_config::validate::Claim;
use talforge_config::{Code, Diagnostic, Location};

use super::Member;
use crate::{Address, Node, Project};

type Values<'a> = Vec<(String, &'a Location)>;
type Reader = for<'a> fn(&'a Member<'_>) -> Values<'a>;

/// For each value, in the order of first use, the nodes that claim it and where.
type Holders<'a> = IndexMap<String, Vec<(&'a Node, &'a Location)>>;

fn holders<'a>(project: &Project, members: &'a [Member<'_>], code: Code, values: Reader) -> Holders<'a> {
    let mut all = Holders::new();
    for member in members.iter().filter(|member| !member.node.ignores(code)) {
        let node = member.node;
        for (value, location) in values(member) {
            if project.is_placeholder(location) {
                continue;
            }
            let holders = all.entry(value).or_default();
            // A node may well name its own address twice: in `talforge.yaml`, and on a link.
            if holders.last().is_none_or(|(last, _)| last.name != node.name) {
                holders.push((node, if location.is_written() { location } else { &node.location }));
            }
        }
    }
    all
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
        for holders in holders(project, members, code, values).values() {
            found.extend(clash(code, noun, holders));
        }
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
    let code = Code::VIP_IS_NODE_ADDRESS;
    let holders = holders(project, members, code, addresses);
    let mut found = Vec::new();
    for member in members.iter().filter(|member| !member.node.ignores(code)) {
        let Some(claims) = &member.claims else { continue };
        for vip in claims.virtual_ips.iter().filter(|vip| !project.is_placeholder(&vip.location)) {
            if let Some((owner, location)) = holders.get(&vip.value.to_string()).and_then(|holders| holders.first()) {
                let error = Diagnostic::error(code, format!("this virtual IP is also the address of {}", owner.name));
                found.push(error.at(&vip.location).also(location, "the address is here").node(&member.node.name));
            }
        }
    }
    found
}

fn claimed<'a, T: ToString>(claims: &'a [Claim<T>]) -> Values<'a> {
    claims.iter().map(|claim| (claim.value.to_string(), &claim.location)).collect()
}

/// Machines behind one address are told apart by their ports.
fn spelled(address: &Address) -> String {
    let host = address.host.parse::<IpAddr>().map_or_else(|_| address.host.to_lowercase(), |ip| ip.to_string());
    Address { host, port: address.port.filter(|&port| port != TALOS_PORT) }.to_string()
}

fn addresses<'a>(member: &'a Member<'_>) -> Values<'a> {
    let mut values = Values::new();
    if let Some(address) = &member.node.address {
        values.push((spelled(address), member.node.location_of("address")));
    }
    if let Some(claims) = &member.claims {
        values.extend(claimed(&claims.addresses));
    }
    values
}

fn hostnames<'a>(member: &'a Member<'_>) -> Values<'a> {
    member.claims.map(|claims| claimed(claims.hostname.as_slice())).unwrap_or_default()
}

fn macs<'a>(member: &'a Member<'_>) -> Values<'a> {
    let mut values = Values::new();
    if let Some(mac) = &member.node.mac {
        values.push((mac.clone(), member.node.location_of("mac")));
    }
    if let Some(claims) = &member.claims {
        values.extend(claimed(&claims.macs));
    }
    values
}

fn uuids<'a>(member: &'a Member<'_>) -> Values<'a> {
    member.node.uuid.iter().map(|uuid| (uuid.clone(), member.node.location_of("uuid"))).collect()
}
