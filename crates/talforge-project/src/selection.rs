//! Picking some of a project's nodes.

use std::collections::HashSet;

use talforge_config::{Code, Diagnostic, Diagnostics, Role};

use crate::suggestion::suggest;
use crate::{Node, Project};

/// A node is picked if it matches every part that is not empty.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Exact names, not patterns.
    pub names: Vec<String>,
    /// None: both roles.
    pub role: Option<Role>,
    /// Membership of any one is enough.
    pub groups: Vec<String>,
}

impl Selection {
    /// Whether nothing was asked for. One that happens to match every node is not.
    pub fn is_everything(&self) -> bool {
        self.names.is_empty() && self.role.is_none() && self.groups.is_empty()
    }

    pub(crate) fn pick<'a>(&self, nodes: &'a [Node]) -> Vec<&'a Node> {
        let names: HashSet<&String> = self.names.iter().collect();
        let matches = |node: &&Node| {
            (names.is_empty() || names.contains(&node.name))
                && self.role.is_none_or(|role| role == node.role)
                && (self.groups.is_empty() || self.groups.iter().any(|group| node.groups.contains(group)))
        };
        nodes.iter().filter(matches).collect()
    }

    /// Refuses names that none of `projects` has, and flags that together match nothing.
    pub(crate) fn check(&self, projects: &[&Project]) -> Result<(), Diagnostics> {
        if self.is_everything() {
            return Ok(());
        }
        let nodes = || projects.iter().flat_map(|project| &project.nodes);
        let mut problems = unknown("node", &self.names, nodes().map(|node| &node.name).collect());
        problems.extend(unknown("group", &self.groups, nodes().flat_map(|node| &node.groups).collect()));
        if problems.is_empty() && projects.iter().all(|project| self.pick(&project.nodes).is_empty()) {
            problems.push(Diagnostic::error(Code::NO_NODES, "no node matches all that you asked for"));
        }
        if problems.is_empty() { Ok(()) } else { Err(problems.into()) }
    }
}

fn unknown(noun: &str, asked: &[String], known: Vec<&String>) -> Vec<Diagnostic> {
    let present: HashSet<&String> = known.iter().copied().collect();
    let complain = |name: &String| {
        let error = match noun {
            "node" => Diagnostic::error(Code::UNKNOWN_NODE, format!("the project has no node `{name}`")),
            _ => Diagnostic::error(Code::UNKNOWN_GROUP, format!("no node is in a group `{name}`")),
        };
        suggest(error, name, known.iter().map(|name| name.as_str()))
    };
    asked.iter().filter(|name| !present.contains(name)).map(complain).collect()
}

impl Project {
    /// The picked nodes, in the project's order.
    pub fn select(&self, selection: &Selection) -> Result<Vec<&Node>, Diagnostics> {
        selection.check(&[self])?;
        Ok(selection.pick(&self.nodes))
    }

    /// By its exact name. This searches the list, so it is not for a loop over the fleet.
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == name)
    }
}
