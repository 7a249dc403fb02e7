//! `image id`

use std::io::Read;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use talforge_config::{Code, Diagnostic, Schematic, Source, limits};

use crate::context::{Context, Exit, Outcome};
use crate::selection::Nodes;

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

impl Id {
    pub fn run(self, context: &Context) -> Outcome {
        match &self.file {
            Some(file) if context.json() => context.write_json(&json!({"id": read_schematic(file)?.id()}))?,
            Some(file) => context.write(format!("{}\n", read_schematic(file)?.id()))?,
            None => self.print_for_nodes(context)?,
        }
        Ok(Exit::Done)
    }

    fn print_for_nodes(&self, context: &Context) -> anyhow::Result<()> {
        let project = context.project()?;
        let nodes = self.nodes.select(&project)?;
        let ids: Vec<_> = nodes.iter().map(|node| (node.settings.schematic.id(), &node.name)).collect();
        match ids[..] {
            _ if context.json() => {
                context.write_json(&Vec::from_iter(ids.iter().map(|(id, node)| json!({"node": node, "id": id}))))
            }
            [(id, _)] => context.write(format!("{id}\n")),
            _ => context.write(String::from_iter(ids.iter().map(|(id, node)| format!("{id}  {node}\n")))),
        }
    }
}

pub(super) fn read_schematic(file: &Path) -> anyhow::Result<Schematic> {
    if file.extension().is_some_and(|ending| ending == "j2") {
        let error = Diagnostic::error(Code::SCHEMATIC, format!("{} is a template, which needs a node", file.display()));
        return Err(error.help("name it in talforge.yaml, and pick the node with `-n NAME`").into());
    }
    let source = if file == Path::new("-") {
        let mut bytes = Vec::new();
        std::io::stdin().take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Source::from_bytes("standard input", &bytes)?
    } else {
        talforge_fs::read(file)?
    };
    Ok(Schematic::parse(&source)?)
}
