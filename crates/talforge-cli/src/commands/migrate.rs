//! `talforge migrate`.

use std::path::Path;

use serde::Serialize;
use talforge_config::{Code, Contract, Diagnostic};
use talforge_migrate::{FileChange, Plan, Request};

use crate::context::{Context, Exit, Outcome};
use crate::flags::Nodes;
use crate::printer::JsonDiagnostic;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  talforge migrate --contract v1.14\n  talforge migrate --contract v1.14 -n edge-1 --yes"
)]
pub struct Arguments {
    /// The contract to move to
    #[arg(long, value_name = "VERSION")]
    contract: Contract,
    /// Also move machine.network.interfaces; Talos then runs no DHCP on links that they do not name
    #[arg(long)]
    links: bool,
    /// Write without asking
    #[arg(short, long)]
    yes: bool,
    /// Only show the changes
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    #[command(flatten)]
    nodes: Nodes,
}

#[derive(Serialize)]
struct Json<'a> {
    ok: bool,
    contract: Contract,
    nodes: &'a [String],
    written: bool,
    changes: Vec<JsonChange<'a>>,
    diagnostics: Vec<JsonDiagnostic>,
}

#[derive(Serialize)]
struct JsonChange<'a> {
    file: &'a Path,
    action: &'a str,
    diff: &'a str,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Outcome {
        if !self.dry_run && talforge_migrate::undo_unfinished(context.directory())? {
            context.out.say("An earlier migration did not finish. Its changes have been undone.");
        }
        let project = context.project()?;
        let request = Request { contract: self.contract, nodes: &self.nodes.select(&project)?, links: self.links };
        let plan = talforge_migrate::plan(&project, &request)?;
        if !context.out.is_json() {
            context.out.print(plan.changes.iter().map(|change| change.diff.as_str()).collect::<String>())?;
        }
        context.out.report(&plan.notes);
        let (files, nodes) =
            (talforge_config::count(plan.changes.len(), "file"), talforge_config::count(plan.nodes.len(), "node"));
        let writes = !plan.nodes.is_empty() && !self.dry_run;
        if writes {
            self.confirm(context)?;
            plan.write()?;
        }
        context.out.say(match (writes, plan.nodes.is_empty()) {
            (true, _) => format!(
                "Moved {nodes} to contract {} in {files}. `talforge plan` shows what that takes.",
                self.contract
            ),
            (false, true) => format!("Nothing to do: no node is behind contract {}.", self.contract),
            (false, false) => format!("This would move {nodes} to contract {} in {files}.", self.contract),
        });
        if context.out.is_json() {
            context.out.print_json(&self.to_json(context, &plan, writes))?;
        }
        Ok(Exit::Done)
    }

    fn confirm(&self, context: &Context) -> Result<(), Diagnostic> {
        if self.yes {
            return Ok(());
        }
        let error = |message| Diagnostic::error(Code::NOT_CONFIRMED, message);
        match context.out.confirm("Write these changes?") {
            Some(true) => Ok(()),
            Some(false) => Err(error("nothing was written")),
            None => Err(error("there is no terminal to ask on, so nothing was written")
                .help("add `--yes`, or `--dry-run` to only look")),
        }
    }

    fn to_json<'a>(&self, context: &Context, plan: &'a Plan, written: bool) -> Json<'a> {
        let change =
            |change: &'a FileChange| JsonChange { file: &change.path, action: change.action(), diff: &change.diff };
        Json {
            ok: true,
            contract: self.contract,
            nodes: &plan.nodes,
            written,
            changes: plan.changes.iter().map(change).collect(),
            diagnostics: context.out.diagnostics(&plan.notes),
        }
    }
}
