//! Whether the nodes agree on their cluster, and whether its endpoint leads to a control plane.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use talforge_config::validate::{Claim, Claims, Membership};
use talforge_config::{Code, Diagnostic, Location, Role};

use super::{Member, own_ip};
use crate::{Node, Project};

type Configured<'a> = (&'a Node, &'a Claims);

pub(super) fn find(project: &Project, members: &[Member<'_>]) -> Vec<Diagnostic> {
    let all: Vec<Configured<'_>> = members.iter().filter_map(|member| Some((member.node, member.claims?))).collect();
    let control_planes: Vec<Configured<'_>> =
        all.iter().copied().filter(|(node, _)| node.role == Role::ControlPlane).collect();
    let Some(&first) = control_planes.first() else { return Vec::new() };
    let fleet = Fleet::of(&all, &control_planes);
    let mut found = Vec::new();
    for &(node, claims) in &all {
        let findings = differences(project, (node, claims), first, fleet.is_direct((node, claims)))
            .into_iter()
            .chain(kube_prism(project, (node, claims), first));
        for finding in findings.chain(fleet.endpoint(claims)).chain(fleet.virtual_ip(project, (node, claims))) {
            let mut places = finding.location.iter().chain(finding.related.iter().map(|(place, _)| place));
            if !finding.is_ignored_by(&node.settings.ignore) && !places.any(|place| project.is_placeholder(place)) {
                found.push(finding.node(&node.name));
            }
        }
    }
    found
}

/// At the node's own line, unless only the other's is a fragment's. The project file and the bundle give every node the
/// same.
fn between(finding: Diagnostic, project: &Project, node: &Node, here: &Location, there: &Location) -> Diagnostic {
    let bundle = project.bundle_source.name();
    let is_shown = |place: &Location| place.is_written() && place.source.name() != bundle;
    let is_fragment = |place: &Location| is_shown(place) && place.source.name() != node.location.source.name();
    let (here, there) = if is_fragment(there) && !is_fragment(here) { (there, here) } else { (here, there) };
    let finding = finding.at(if here.is_written() { here } else { &node.location });
    if is_shown(there) && there != here { finding.also(there, "the other one is here") } else { finding }
}

/// Holds a node against the first control plane.
fn differences(
    project: &Project,
    (node, own): Configured<'_>,
    (first, theirs): Configured<'_>,
    is_direct: bool,
) -> Vec<Diagnostic> {
    let (own, theirs, name) = (&own.membership, &theirs.membership, &first.name);
    let mut found = Vec::new();
    let mut differs = |message: String, here, there| {
        if !project.is_placeholder(here) && !project.is_placeholder(there) {
            let help = "set it once, in a fragment that reaches every node that needs it";
            let finding = Diagnostic::warning(Code::SETTING_DIFFERS, message).help(help);
            found.push(between(finding, project, node, here, there));
        }
    };
    for (what, own) in own.shared.iter().filter(|(what, _)| !is_direct || *what != Membership::ENDPOINT) {
        if let Some((_, other)) = theirs.shared.iter().find(|(other, _)| other == what)
            && other.value != own.value
        {
            differs(format!("not every node has the same {what} as {name}"), &own.location, &other.location);
        }
    }
    // A cluster across platforms rightly has a cloud controller for only some of its nodes.
    let (own, other) = (&own.has_cloud_provider, &theirs.has_cloud_provider);
    if other.value && !own.value && node.settings.platform == first.settings.platform {
        let message = format!("{name} has an external cloud provider, which skips the nodes that do not");
        differs(message, &own.location, &other.location);
    }
    found
}

/// A control plane with KubePrism writes its port into the manifests of Flannel and kube-proxy, for every node.
fn kube_prism(project: &Project, (node, own): Configured<'_>, (first, theirs): Configured<'_>) -> Option<Diagnostic> {
    let port = theirs.kube_prism.value.filter(|_| theirs.flannel_port.is_some() || theirs.has_kube_proxy)?;
    (own.kube_prism.value != Some(port)).then(|| {
        let message =
            format!("KubePrism is not on the port at which {} tells Flannel and kube-proxy to find it", first.name);
        let finding =
            Diagnostic::warning(Code::KUBEPRISM_OFF, message).help("give every node the same KubePrism settings");
        between(finding, project, node, &own.kube_prism.location, &theirs.kube_prism.location)
    })
}

/// Who has which address.
struct Fleet<'a> {
    owners: HashMap<IpAddr, Configured<'a>>,
    /// Each with the first control plane that has it.
    virtual_ips: HashMap<IpAddr, (Configured<'a>, &'a Claim<IpAddr>)>,
    /// The first of those.
    virtual_ip: Option<(&'a Node, &'a Claim<IpAddr>)>,
    /// Every control plane has an address that the project knows.
    is_known: bool,
    /// Loopback is the nodes' own if there are several, unless they are simulated or forwarded.
    is_apart: bool,
}

impl<'a> Fleet<'a> {
    fn of(all: &[Configured<'a>], control_planes: &[Configured<'a>]) -> Self {
        let addresses =
            |(node, claims): Configured<'a>| claims.addresses.iter().map(|own| own.value).chain(own_ip(node));
        let held = control_planes.iter().flat_map(|&holder| holder.1.virtual_ips.iter().map(move |vip| (holder, vip)));
        Self {
            owners: all.iter().flat_map(|&owner| addresses(owner).map(move |ip| (ip, owner))).collect(),
            virtual_ips: held.clone().rev().map(|(holder, vip)| (vip.value, (holder, vip))).collect(),
            virtual_ip: held.clone().next().map(|((node, _), vip)| (node, vip)),
            is_known: control_planes.iter().all(|&member| addresses(member).next().is_some()),
            is_apart: all.len() > control_planes.len()
                && all.iter().all(|(node, _)| node.address.is_none() || own_ip(node).is_some()),
        }
    }

    /// A worker that cannot reach the cluster's endpoint may name a control plane in its place.
    fn is_direct(&self, (node, claims): Configured<'_>) -> bool {
        let server = claims.endpoint.as_ref().and_then(|endpoint| self.owners.get(&endpoint.value.ip()));
        node.role == Role::Worker && server.is_some_and(|(server, _)| server.role == Role::ControlPlane)
    }

    fn endpoint(&self, claims: &Claims) -> Option<Diagnostic> {
        let Claim { value: endpoint, location } = claims.endpoint.as_ref()?;
        let (ip, port) = (endpoint.ip(), endpoint.port());
        let server = self.owners.get(&ip).or(self.virtual_ips.get(&ip).map(|(holder, _)| holder));
        let unserved = |message: String| {
            Diagnostic::warning(Code::ENDPOINT_UNSERVED, message)
                .help("name a virtual IP of the control planes, a load balancer in front of them, or one of them")
        };
        let finding = match (server, self.virtual_ip) {
            (Some((node, _)), _) if node.role == Role::Worker => {
                unserved(format!("the endpoint is the worker {}, which runs no API server", node.name))
            }
            (Some((node, server)), _) if server.api_port != port => {
                let message = format!("the endpoint leads to {}, whose API server listens on another port", node.name);
                Diagnostic::warning(Code::ENDPOINT_PORT, message)
                    .help("end the URL with the API server's port, by default `:6443`; without one it means 443")
            }
            (None, _) if ip.is_loopback() && self.is_apart && claims.kube_prism.value != Some(port) => {
                unserved("the endpoint is loopback, where a worker has no API server".to_owned())
            }
            (None, Some((_, vip)))
                if self.is_known && are_neighbours(ip, vip.value) && !self.owners.contains_key(&vip.value) =>
            {
                unserved("the endpoint is neither a control plane nor their virtual IP".to_owned())
                    .also(&vip.location, "the virtual IP is here")
            }
            _ => return None,
        };
        Some(finding.at(location))
    }

    /// Control planes elect one of them for each address, so one that lacks it cannot take over.
    fn virtual_ip(&self, project: &Project, (node, claims): Configured<'_>) -> Option<Diagnostic> {
        if node.role != Role::ControlPlane || self.virtual_ips.is_empty() {
            return None;
        }
        let own: HashSet<IpAddr> = claims.virtual_ips.iter().map(|vip| vip.value).collect();
        let endpoint = claims.endpoint.as_ref().and_then(|endpoint| self.virtual_ips.get(&endpoint.value.ip()));
        let wanted = endpoint.map(|&((holder, _), vip)| (holder, vip)).or(self.virtual_ip.filter(|_| !own.is_empty()));
        let (holder, vip) = wanted.filter(|(_, vip)| !own.contains(&vip.value))?;
        let message =
            format!("a virtual IP of {} is missing on another control plane, which cannot take it over", holder.name);
        let finding =
            Diagnostic::warning(Code::VIP_DIFFERS, message).help("give every control plane the same virtual IP");
        let here = claims.virtual_ips.first().unwrap_or(vip);
        Some(between(finding, project, node, &here.location, &vip.location))
    }
}

/// They differ only in the last byte, as after a slip. An endpoint further away is likely a load balancer.
fn are_neighbours(one: IpAddr, other: IpAddr) -> bool {
    matches!((one, other), (IpAddr::V4(one), IpAddr::V4(other)) if one.octets()[..3] == other.octets()[..3])
}
