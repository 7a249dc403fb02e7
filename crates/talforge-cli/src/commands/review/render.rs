//! `talforge render`.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};
use talforge_project::{Fleet, Rendered};

use crate::context::{Context, Exit, Outcome};
use crate::{report, selection};

/// Render and validate the nodes' configs
///
/// If any node has an error, every error is reported and nothing is written.
#[derive(Args)]
#[command(after_help = "Examples:\n  talforge render --out configs\n  talforge render -n cp-1 --redact")]
pub struct Arguments {
    /// Write DIR/<node>.yaml, kept out of git, instead of one node to standard output
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Mask every secret. Needs no decryption key
    #[arg(long)]
    redact: bool,
    #[command(flatten)]
    nodes: selection::Nodes,
}

pub fn run(arguments: &Arguments, context: &Context) -> Outcome {
    let project = if arguments.redact { context.keyless_project()? } else { context.project()? };
    let nodes = arguments.nodes.select(&project)?;
    let redacted = project.redacting_printer();
    let print = |rendered: &Rendered| if arguments.redact { redacted(rendered) } else { rendered.config.to_yaml() };
    let named = |key: &str, values: Vec<Value>| -> Value {
        nodes.iter().zip(values).map(|(node, value)| json!({"name": node.name, key: value})).collect()
    };

    if let Some(folder) = &arguments.out {
        let fleet = project.render_into(&nodes, folder, print)?;
        context.report(&fleet.warnings);
        context.say(format_args!("Wrote {} to {}", report::count(nodes.len(), "config"), folder.display()));
        if context.json() {
            let files = fleet.items.iter().map(|path| json!(path.to_string_lossy())).collect();
            context.write_json(&summary(&fleet, named("file", files)))?;
        }
        return Ok(Exit::Done);
    }

    let fleet =
        project.render_each(&nodes, |_, rendered| (nodes.len() == 1 || context.json()).then(|| print(&rendered)))?;
    context.report(&fleet.warnings);
    match fleet.items.as_slice() {
        configs if context.json() => {
            context.write_json(&summary(&fleet, named("config", configs.iter().map(|text| json!(text)).collect())))?;
        }
        [Some(config)] => context.write(config)?,
        _ => {
            let advice = "pick one with `-n NAME`, or write them to a folder with `--out DIR`";
            return Err(report::usage(format!("standard output takes one node, not {}: {advice}", nodes.len())));
        }
    }
    Ok(Exit::Done)
}

fn summary<T>(fleet: &Fleet<T>, nodes: Value) -> Value {
    json!({"ok": true, "partial": fleet.partial, "nodes": nodes, "diagnostics": report::json(&fleet.warnings)})
}
