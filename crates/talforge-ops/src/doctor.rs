//! Finding out why nodes are not well.

use std::collections::HashMap;

use talforge_config::{Code, Config, Diagnostic, Diagnostics, Role};
use talforge_project::{Node, Project};
use talforge_rollout::{Cause, Failure};

use crate::session::{Session, UnknownNames};
use crate::{Ops, Result, Scope};

/// Time to plan a renewal.
const EXPIRY_WARNING_DAYS: i64 = 30;

impl Ops {
    /// Reads the picked nodes, and gives the causes of whatever is amiss, with how many nodes it has read. Changes nothing.
    pub async fn doctor(&self, scope: &Scope) -> Result<(Diagnostics, usize)> {
        let session = self.open(scope, UnknownNames::AreMistakes).await?;
        session.logins.require("`doctor`", &["os:reader", "os:operator"])?;
        let nodes = session.machines()?;
        let mut found = examine(&session, &nodes).await;
        // A node that is cut off cannot say why, but its config may.
        let is_silent =
            |node: &&Node| found.iter().any(|one| one.is(Code::NODE_SILENT) && one.nodes.contains(&node.name));
        let silent: Vec<&Node> = nodes.iter().copied().filter(is_silent).collect();
        if !silent.is_empty() {
            found.extend(lints(&session.project, &silent));
        }
        found.extend(certificates(&session.project));
        Ok((found.grouped(), nodes.len()))
    }
}

/// The causes on the nodes of steps that waited in vain, and on the control planes that they may have waited for.
pub(crate) async fn after_failures(session: &Session, failures: &[Failure]) -> Diagnostics {
    let has_waited = |node: &Node| {
        let waited = |cause: &Cause| {
            matches!(cause, Cause::Stuck { .. } | Cause::Hopeless(_) | Cause::RolledBack(_) | Cause::InstallFailed)
        };
        failures.iter().any(|failure| failure.node == node.name && waited(&failure.cause))
    };
    let machines = || session.project.nodes.iter().filter(|node| !node.pool);
    if !machines().any(has_waited) {
        return Diagnostics::default();
    }
    let nodes: Vec<&Node> = machines().filter(|node| has_waited(node) || node.role == Role::ControlPlane).collect();
    let mut found = examine(session, &nodes).await;
    // These only say again what the step has said.
    found.retain(|one| {
        ![Code::NODE_SILENT, Code::NODE_NOT_READY, Code::NODE_UNCONFIGURED].iter().any(|code| one.is(*code))
    });
    found
}

async fn examine(session: &Session, nodes: &[&Node]) -> Diagnostics {
    let project = &session.project;
    let configs = configs(project, nodes);
    let by_name: HashMap<&str, &Node> = nodes.iter().map(|node| (node.name.as_str(), *node)).collect();
    let mut found = session.cluster.doctor(&|name| by_name.contains_key(name), &configs).await;
    found.retain(|one| {
        let node = one.nodes.first().and_then(|name| project.node(name));
        !one.is_ignored_by(node.map_or(&project.ignore, |node| &node.settings.ignore))
    });
    let mut found = project.redact(found.grouped());
    let closed = closed_ports(project, &found);
    found.extend(closed);
    found
}

fn lints(project: &Project, nodes: &[&Node]) -> Vec<Diagnostic> {
    let found = project.render_linted(nodes).map_or_else(|found| found, |fleet| fleet.warnings);
    found.into_iter().filter(|lint| !lint.nodes.is_empty()).collect()
}

/// What keeps a kubelet or a member of etcd out may be in no line of its own config, but in a control plane's firewall.
fn closed_ports(project: &Project, found: &[Diagnostic]) -> Vec<Diagnostic> {
    if !found.iter().any(|one| one.is(Code::KUBELET_UNREGISTERED) || one.is(Code::ETCD_NOT_JOINED)) {
        return Vec::new();
    }
    let control_planes: Vec<&Node> = project.nodes.iter().filter(|node| node.role == Role::ControlPlane).collect();
    lints(project, &control_planes).into_iter().filter(|lint| lint.is(Code::FIREWALL_CLOSES_PORT)).collect()
}

/// A project that does not render must not keep a node from being read. Its findings then have no lines.
pub(crate) fn configs<'a>(project: &Project, nodes: &[&'a Node]) -> HashMap<&'a str, Config> {
    let rendered = project.render_unvalidated(nodes).map(|fleet| fleet.items).unwrap_or_default();
    nodes.iter().zip(rendered).map(|(node, rendered)| (node.name.as_str(), rendered.config)).collect()
}

/// Talos renews the certificates of its servers by itself, but no CA and no client's.
fn certificates(project: &Project) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    for one in project.expiry().unwrap_or_default().iter().filter(|one| one.days_left() < EXPIRY_WARNING_DAYS) {
        let (purpose, day) = (one.purpose, one.not_after.strftime("%Y-%m-%d"));
        let finding = if one.days_left() < 0 {
            Diagnostic::error(Code::EXPIRY, format!("the {purpose} certificate expired on {day}"))
        } else {
            Diagnostic::warning(Code::EXPIRY, format!("the {purpose} certificate expires on {day}"))
        };
        found.push(finding.help(match one.name {
            "talosconfig" | "kubeconfig" => "`talforge secrets renew` issues a new one",
            _ => "the cluster stops with its CA; `talforge secrets rotate` replaces those of Talos and Kubernetes",
        }));
    }
    found
}

#[cfg(test)]
mod tests {
    use talforge_project::Options;

    use super::*;

    #[test]
    fn a_node_that_is_kept_out_gets_the_line_of_the_control_plane_s_firewall() {
        let settings = "name: lab\nendpoint: https://10.0.0.1:6443\ntalos: v1.13.9\ncontract: v1.13\nkubernetes: v1.34.1\n\
            disk: /dev/sda\nnodes: [{name: cp, role: controlplane, address: 10.0.0.1}, {name: w, role: worker, address: 10.0.0.2}]";
        let rule = "apiVersion: v1alpha1\nkind: NetworkRuleConfig\nname: api\n\
            portSelector: {ports: [6443], protocol: tcp}\ningress: [{subnet: 10.0.0.1/32}]";
        let files = [("talforge.yaml", settings), ("fragments/controlplane/closed.yaml", rule)];
        let project = Project::from_files(files.map(|(path, text)| (path.into(), text.into())).into(), Options::REVIEW);
        let lines = |code| -> Vec<String> {
            let found = closed_ports(project.as_ref().unwrap(), &[Diagnostic::error(code, "it is not well")]);
            found.iter().map(|lint| lint.location.as_ref().unwrap().to_string()).collect()
        };
        assert_eq!(lines(Code::KUBELET_UNREGISTERED), ["fragments/controlplane/closed.yaml:4"]);
        assert_eq!(lines(Code::NO_CNI), [""; 0]);
    }
}
