//! `image id`

use std::path::{Path, PathBuf};

use clap::Args;
use serde::Serialize;
use talforge_config::{Code, Diagnostic, Schematic, SchematicId};

use crate::context::{Context, Exit, Outcome, read_input};
use crate::flags::Nodes;

/// Print a schematic's id, without asking a factory
#[derive(Args)]
#[command(after_help = "Examples:\n  talforge image id schematics/base.yaml\n  talforge image id -n cp-1")]
pub struct Id {
    /// A schematic, or - for standard input [default: the schematics of the project's nodes]
    #[arg(conflicts_with_all = ["names", "role", "groups"])]
    file: Option<PathBuf>,
    #[command(flatten)]
    nodes: Nodes,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<&'a str>,
    id: &'a SchematicId,
}

impl Id {
    pub fn run(self, context: &Context) -> Outcome {
        match &self.file {
            Some(file) if context.out.is_json() => {
                context.out.reveal_json(&Json { node: None, id: read_schematic(file)?.id() })?
            }
            Some(file) => context.out.reveal(format!("{}\n", read_schematic(file)?.id()))?,
            None => self.print_for_nodes(context)?,
        }
        Ok(Exit::Done)
    }

    fn print_for_nodes(&self, context: &Context) -> anyhow::Result<()> {
        let project = context.project()?;
        let nodes = self.nodes.select(&project)?;
        let ids: Vec<_> = nodes.iter().map(|node| (node.settings.schematic.id(), &node.name)).collect();
        match ids[..] {
            _ if context.out.is_json() => {
                context.out.reveal_json(&Vec::from_iter(ids.iter().map(|(id, node)| Json { node: Some(node), id })))
            }
            [(id, _)] => context.out.reveal(format!("{id}\n")),
            _ => context.out.reveal(String::from_iter(ids.iter().map(|(id, node)| format!("{id}  {node}\n")))),
        }
    }
}

pub(super) fn read_schematic(file: &Path) -> anyhow::Result<Schematic> {
    if file.extension().is_some_and(|ending| ending == "j2") {
        let error = Diagnostic::error(Code::SCHEMATIC, format!("{} is a template, which needs a node", file.display()));
        return Err(error.help("name it in talforge.yaml, and pick the node with `-n NAME`").into());
    }
    Ok(Schematic::parse(&read_input(file)?)?)
}
