//! Lints: what Talos accepts but will not work, in one node's config or across the fleet.
//!
//! A lint that means a broken node is an error here. Rendering alone never runs them.

mod cluster;
mod duplicates;
mod endpoint;
mod file;
mod firewall;
mod fragments;
mod git;
mod ignore;
mod image;
#[cfg(test)]
mod network_tests;
mod versions;

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Mutex;

use talforge_config::identity::TALOS_PORT;
use talforge_config::validate::{Claims, Machine, lint};
use talforge_config::{Code, Diagnostic, Diagnostics, Location, Role};

use crate::parallel::lock;
use crate::project::sort_by_place;
use crate::render::{Outcome, Rules};
use crate::{Fleet, Node, Project, Rendered};

/// Lints that conclude from what a config lacks.
const NEED_EVERY_FRAGMENT: &[Code] = &[
    Code::ADDRESS_IN_KUBERNETES_SUBNET,
    Code::ADDRESS_NOT_ON_NODE,
    Code::COMPONENT_DEFAULTED,
    Code::DEFAULT_ROUTE_MISSING,
    Code::DHCP_TURNED_OFF,
    Code::DOCUMENT_MISSING,
    Code::DOCUMENT_UNUSED,
    Code::FIREWALL_CLOSES_PORT,
    Code::FLANNEL_DROPPED,
    Code::FLANNEL_LEFT_ON,
    Code::GATEWAY_UNREACHABLE,
    Code::LINK_UNKNOWN,
    Code::NODE_IP_UNMATCHED,
    Code::NO_SCHEDULABLE_NODE,
    Code::PROXY_TAKES_CLUSTER,
    Code::SETTING_DIFFERS,
    Code::SETTING_ON_WORKERS_ONLY,
    Code::VIP_DIFFERS,
];

/// Everything that `validate` has to say of a project.
pub struct Review {
    /// Redacted. Those of a project are sorted by file and line.
    pub findings: Diagnostics,
    /// A key was missing, so some values are placeholders or some fragments were skipped.
    pub partial: bool,
}

/// A node of the project, with what its config claims if it has one.
struct Member<'a> {
    node: &'a Node,
    claims: Option<&'a Claims>,
}

impl Project {
    /// Renders for a command that changes machines: like [`Self::render`], but a lint that means a broken node is
    /// an error too, and the other lints on nodes are among the warnings.
    pub fn render_linted(&self, nodes: &[&Node]) -> Result<Fleet, Diagnostics> {
        let mut fleet = self.lint_each(nodes, |rendered| rendered).into_fleet()?;
        // That is how every cluster begins, and no reason to speak up at each command.
        fleet.warnings.retain(|finding| !finding.is(Code::NO_SCHEDULABLE_NODE));
        Ok(fleet)
    }

    /// Talos's rules and every lint, for these nodes and for the project as a whole.
    pub fn review(&self, nodes: &[&Node]) -> Review {
        // git reads every file for this, which it can do while the nodes render.
        let in_git = || if Code::SECRET_IN_GIT.is_in(&self.ignore) { Vec::new() } else { git::secrets(self) };
        let (Outcome { mut findings, gaps, .. }, in_git) = std::thread::scope(|scope| {
            let in_git = scope.spawn(in_git);
            (self.lint_each(nodes, drop), in_git.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let behind = nodes.iter().filter(|node| !node.ignores(Code::CONTRACT_BEHIND));
        let mut more: Diagnostics = behind.filter_map(|node| versions::contract_behind(node)).collect();
        more.extend(nodes.iter().flat_map(|node| versions::unknown(node)));
        more.extend(even_control_planes(self));
        more.extend(in_git);
        let whole = [
            (Code::FRAGMENT_UNUSED, fragments::unused as fn(&Self) -> _),
            (Code::IGNORE_UNKNOWN, ignore::unknown),
            (Code::NO_CONTROL_PLANE, cluster::no_control_plane),
        ];
        for (code, lint) in whole {
            if !code.is_in(&self.ignore) {
                more.extend(lint(self));
            }
        }
        findings.extend(self.redact(more.grouped()));
        sort_by_place(&mut findings);
        Review { findings, partial: gaps.any() }
    }

    fn lint_each<T: Send>(&self, nodes: &[&Node], take: impl Fn(Rendered) -> T + Sync) -> Outcome<T> {
        let picked: HashSet<&str> = nodes.iter().map(|node| node.name.as_str()).collect();
        let seen = Mutex::new(HashMap::new());
        let note = |node: &Node, rendered: &Rendered| {
            let lints = if picked.contains(node.name.as_str()) { config_lints(node, rendered) } else { Vec::new() };
            let claims = Box::new(Claims::of(&rendered.config));
            lock(&seen).insert(node.name.clone(), (claims, lints));
        };
        let mut outcome = self.render_with(nodes, self.bundle().cloned(), Rules::Apply, |node, rendered| {
            note(node, &rendered);
            take(rendered)
        });

        // A node that breaks a rule still gets its lints, and one that was not picked can clash with one that was.
        let others: Vec<&Node> = self.nodes.iter().filter(|node| !lock(&seen).contains_key(&node.name)).collect();
        if !others.is_empty() {
            // Their errors are either in `outcome` already, or are those of nodes that nobody asked about.
            self.render_with(&others, self.bundle().cloned(), Rules::Skip, |node, config| note(node, &config));
        }

        let mut lints = self.fleet_lints(&lock(&seen));
        lints.retain(|lint| lint.nodes.iter().any(|name| picked.contains(name.as_str())));
        // What is missing may be in a fragment that there is no key to.
        if outcome.gaps.has_skipped_fragments {
            lints.retain(|lint| !lint.code.is_some_and(|code| NEED_EVERY_FRAGMENT.contains(&code)));
        }
        outcome.findings.extend(self.redact(lints.grouped()));
        outcome
    }

    fn fleet_lints(&self, seen: &HashMap<String, (Box<Claims>, Vec<Diagnostic>)>) -> Diagnostics {
        let mut lints = Diagnostics::default();
        let mut members = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let (claims, found) = seen.get(&node.name).map(|(claims, found)| (&**claims, found)).unzip();
            for lint in found.into_iter().flatten() {
                if !lint.location.as_ref().is_some_and(|at| self.is_placeholder(at)) {
                    lints.push(lint.clone());
                }
            }
            members.push(Member { node, claims });
        }
        lints.extend(duplicates::find(self, &members));
        lints.extend(endpoint::find(self, &members));
        lints.extend(firewall::closed_ports(self, &members));
        lints.extend(versions::kubernetes(&members));
        lints.extend(cluster::find(self, &members));
        lints
    }
}

/// The lints that need no other node. One that no line causes points at the node's entry.
fn config_lints(node: &Node, rendered: &Rendered) -> Vec<Diagnostic> {
    let settings = &node.settings;
    let machine = Machine {
        platform: Some(settings.platform),
        secureboot: settings.secureboot,
        kernel_args: settings.schematic.kernel_args(),
        extensions: image::extensions(settings, rendered),
        address: own_ip(node).map(|ip| (ip, node.location_of("address"))),
    };
    let mut lints = lint(&rendered.config, settings.platform.facts().mode, machine);
    lints.extend(image::lints(node, rendered));
    lints.retain(|lint| !lint.is_ignored_by(&settings.ignore));
    for lint in &mut lints {
        lint.nodes = vec![node.name.clone()];
        lint.location = lint.location.take().filter(Location::is_written).or_else(|| Some(node.location.clone()));
    }
    lints
}

/// The node's `address`, unless that is a name, or is forwarded to the machine from loopback or from another port.
fn own_ip(node: &Node) -> Option<IpAddr> {
    let address = node.address.as_ref().filter(|address| address.port.is_none_or(|port| port == TALOS_PORT))?;
    address.host.parse().ok().filter(|ip: &IpAddr| !ip.is_loopback())
}

fn even_control_planes(project: &Project) -> Option<Diagnostic> {
    let members: Vec<&Node> = project.nodes.iter().filter(|node| node.role == Role::ControlPlane).collect();
    let (count, last) = (members.len(), members.last()?);
    // A pool's size is not known.
    let applies =
        count.is_multiple_of(2) && !members.iter().any(|node| node.pool || node.ignores(Code::EVEN_CONTROL_PLANES));
    applies.then(|| {
        let message = format!("{count} control planes survive no more failures than {} would", count - 1);
        Diagnostic::warning(Code::EVEN_CONTROL_PLANES, message)
            .at(&last.location)
            .help("etcd needs a majority: run 1, 3 or 5")
    })
}
