//! `talforge render`.

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use talforge_project::{Fleet, Node, Rendered};

use crate::context::{Context, Exit, Outcome};
use crate::flags;
use crate::printer::JsonDiagnostic;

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
    review: flags::Review,
    #[command(flatten)]
    nodes: flags::Nodes,
}

#[derive(Serialize)]
struct Json<'a> {
    ok: bool,
    partial: bool,
    nodes: Vec<JsonNode<'a>>,
    diagnostics: Vec<JsonDiagnostic>,
}

#[derive(Serialize)]
struct JsonNode<'a> {
    name: &'a str,
    #[serde(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Output {
    File(String),
    Config(Option<String>),
}

pub fn run(arguments: &Arguments, context: &Context) -> Outcome {
    let project = if arguments.redact { context.project_for(arguments.review)? } else { context.project()? };
    let nodes = arguments.nodes.select(&project)?;
    let redacted = project.redacting_printer();
    let print = |rendered: &Rendered| if arguments.redact { redacted(rendered) } else { rendered.config.to_yaml() };

    if let Some(folder) = &arguments.out {
        let fleet = project.render_into(&nodes, folder, print)?;
        context.out.report(&fleet.warnings);
        context.out.say(format_args!(
            "Wrote {} to {}",
            talforge_config::count(nodes.len(), "config"),
            folder.display()
        ));
        if context.out.is_json() {
            let file = |path: &PathBuf| Output::File(path.to_string_lossy().into_owned());
            context.out.print_json(&summary(context, &nodes, &fleet, file))?;
        }
        return Ok(Exit::Done);
    }

    let fleet = project
        .render_each(&nodes, |_, rendered| (nodes.len() == 1 || context.out.is_json()).then(|| print(&rendered)))?;
    context.out.report(&fleet.warnings);
    // With `--redact` the project has masked them, which unlike the printer knows the secret fields.
    match fleet.items.as_slice() {
        _ if context.out.is_json() => {
            context.out.reveal_json(&summary(context, &nodes, &fleet, |text| Output::Config(text.clone())))?;
        }
        [Some(config)] => context.out.reveal(config)?,
        _ => {
            let advice = "pick one with `-n NAME`, or write them to a folder with `--out DIR`";
            return Err(crate::context::usage(format!(
                "standard output takes one node, not {}: {advice}",
                nodes.len()
            )));
        }
    }
    Ok(Exit::Done)
}

fn summary<'a, T>(context: &Context, nodes: &[&'a Node], fleet: &Fleet<T>, output: impl Fn(&T) -> Output) -> Json<'a> {
    let nodes = nodes.iter().zip(&fleet.items).map(|(node, item)| JsonNode { name: &node.name, output: output(item) });
    Json {
        ok: true,
        partial: fleet.partial,
        nodes: nodes.collect(),
        diagnostics: context.out.diagnostics(&fleet.warnings),
    }
}
