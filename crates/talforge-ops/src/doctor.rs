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
            let lints = session.project.render_linted(&silent).map_or_else(|found| found, |fleet| fleet.warnings);
            found.extend(lints.into_iter().filter(|lint| !lint.nodes.is_empty()));
        }
        found.extend(certificates(&session.project));
        Ok((found, nodes.len()))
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
    project.redact(found.grouped())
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
            name @ ("talosconfig" | "kubeconfig") => format!("`talforge {name} --out {name} --force` issues a new one"),
            _ => {
                "the cluster stops with its CA; `talosctl rotate-ca` replaces those of Talos and Kubernetes".to_owned()
            }
        }));
    }
    found
}
