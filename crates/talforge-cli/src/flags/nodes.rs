//! The flags that pick nodes.

use clap::Args;
use talforge_config::{Code, Diagnostic, Diagnostics, Role};
use talforge_project::{Node, Project, Selection};

// Flags of different kinds narrow each other; a repeated flag widens.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Picking nodes")]
pub struct Nodes {
    /// Only this node; repeat it or use commas for several
    #[arg(short = 'n', long = "node", visible_alias = "nodes", value_name = "NAME", value_delimiter = ',')]
    pub names: Vec<String>,
    /// Only nodes of this role: controlplane or worker
    #[arg(long, value_name = "ROLE")]
    pub role: Option<Role>,
    /// Only nodes in this group; repeat it or use commas for several
    #[arg(long = "group", value_name = "GROUP", value_delimiter = ',')]
    pub groups: Vec<String>,
}

impl Nodes {
    pub fn selection(&self) -> Selection {
        Selection { names: self.names.clone(), role: self.role, groups: self.groups.clone() }
    }

    /// The picked nodes in the project's order: all of them without a flag.
    pub fn select<'a>(&self, project: &'a Project) -> Result<Vec<&'a Node>, Diagnostics> {
        project.select(&self.selection())
    }

    /// The node for a command that works on exactly one.
    pub fn one<'a>(&self, project: &'a Project) -> anyhow::Result<&'a Node> {
        match self.select(project)?[..] {
            [node] => Ok(node),
            [] => Err(Diagnostic::error(Code::NO_NODES, "the project has no nodes").into()),
            ref nodes => Err(crate::context::usage(format!(
                "this works on one node, not {}: pick it with `-n NAME`, such as `-n {}`",
                nodes.len(),
                nodes[0].name
            ))),
        }
    }
}
