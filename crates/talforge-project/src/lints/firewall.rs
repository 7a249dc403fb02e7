//! Firewalls that keep the nodes of a cluster from one another.

use std::collections::HashMap;
use std::net::IpAddr;

use talforge_config::identity::TALOS_PORT;
use talforge_config::validate::{Claims, Gate};
use talforge_config::{Code, Diagnostic, Role, Severity, defaults};

use super::{Member, own_ip};
use crate::{Node, Project};

/// A port on which some nodes need to reach others. No role stands for all nodes.
#[derive(Clone, Copy)]
struct Service {
    name: &'static str,
    protocol: &'static str,
    port: u16,
    on: Option<Role>,
    from: Option<Role>,
    /// How bad it is if nobody gets through. None if a lint on the one config says so.
    if_shut: Option<Severity>,
}

/// A node that needs a service, and the addresses that it is known to come from.
struct Client<'a> {
    node: &'a Node,
    claims: &'a Claims,
    addresses: Vec<IpAddr>,
}

fn services(claims: &Claims, flannel_port: Option<u16>) -> impl Iterator<Item = Service> {
    let (control_planes, workers) = (Some(Role::ControlPlane), Some(Role::Worker));
    let (error, warning) = (Some(Severity::Error), Some(Severity::Warning));
    let tcp = |name, port, on, from, if_shut| Service { name, protocol: "tcp", port, on, from, if_shut };
    let flannel =
        flannel_port.map(|port| Service { protocol: "udp", ..tcp("Flannel's VXLAN", port, None, None, warning) });
    let fixed = [
        tcp("the Talos API", TALOS_PORT, workers, control_planes, None),
        tcp("trustd", defaults::TRUSTD_PORT, control_planes, workers, error),
        tcp("the API server", claims.api_port, control_planes, None, None),
        tcp("etcd's client port", defaults::ETCD_CLIENT_PORT, control_planes, control_planes, warning),
        tcp("etcd's peer port", defaults::ETCD_PEER_PORT, control_planes, control_planes, error),
        tcp("the kubelet", defaults::KUBELET_PORT, None, control_planes, warning),
    ];
    fixed.into_iter().chain(flannel)
}

pub(super) fn closed_ports(project: &Project, members: &[Member<'_>]) -> Vec<Diagnostic> {
    let configured = || members.iter().filter_map(|member| Some((member.node, member.claims?)));
    if configured().all(|(_, claims)| claims.firewall.is_none()) {
        return Vec::new();
    }
    let clients: Vec<Client<'_>> =
        configured().map(|(node, claims)| Client { node, claims, addresses: claims.sources(own_ip(node)) }).collect();
    let flannel_port =
        configured().find(|(node, _)| node.role == Role::ControlPlane).and_then(|(_, claims)| claims.flannel_port);

    // Most nodes have the same rules, which are held against the fleet once.
    let mut verdicts = HashMap::new();
    let mut found = Vec::new();
    for (node, claims) in configured().filter(|(node, _)| !node.ignores(Code::FIREWALL_CLOSES_PORT)) {
        let Some(firewall) = &claims.firewall else { continue };
        for service in services(claims, flannel_port).filter(|service| service.on.is_none_or(|role| role == node.role))
        {
            let Some((gate, location)) = firewall.gate(service.protocol, service.port) else { continue };
            if project.is_placeholder(location) {
                continue;
            }
            let help = gate.help();
            let (severity, kept_out) = verdicts
                .entry((gate, service.name, claims.has_kubespan))
                .or_insert_with_key(|(gate, ..)| judge(gate, service, claims.has_kubespan, &clients));
            if let Some(severity) = *severity
                && let Some(other) = kept_out.iter().find(|other| other.name != node.name || other.pool)
            {
                let message = format!("the firewall keeps {} from {}", other.name, service.name);
                let finding = Diagnostic::new(severity, Code::FIREWALL_CLOSES_PORT, message);
                found.push(finding.at(location).help(help).node(&node.name));
            }
        }
    }
    found
}

/// Gives two of the nodes that are kept out, since one may be the node that asks.
fn judge<'a>(
    gate: &Gate<'_>,
    service: Service,
    has_kubespan: bool,
    clients: &[Client<'a>],
) -> (Option<Severity>, Vec<&'a Node>) {
    let (is_shut, admits) = (gate.is_shut(), gate.admits());
    let needs_it = |client: &&Client<'_>| {
        service.from.is_none_or(|role| role == client.node.role) && !(has_kubespan && client.claims.has_kubespan)
    };
    let is_kept_out = |client: &&Client<'_>| {
        is_shut || (!client.addresses.is_empty() && !client.addresses.iter().any(|&ip| admits(ip)))
    };
    let severity = if is_shut { service.if_shut } else { Some(Severity::Warning) };
    (severity, clients.iter().filter(needs_it).filter(is_kept_out).map(|client| client.node).take(2).collect())
}
