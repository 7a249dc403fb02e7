//! `talforge migrate`.

use std::io::{self, IsTerminal, Write};

use serde_json::json;
use talforge_config::{Code, Contract, Diagnostic};
use talforge_migrate::{FileChange, Plan, Request};

use crate::context::{Context, Exit, Outcome};
use crate::report;
use crate::selection::Nodes;

/// Rewrite the fragments for a later contract, so that every node behaves as before
///
/// It shows the changes to the project's files, asks, and then makes all of them or none. It changes no machine:
/// `talforge apply` does that.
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

impl Arguments {
    pub fn run(self, context: &Context) -> Outcome {
        let project = context.project()?;
        let request = Request { contract: self.contract, nodes: &self.nodes.select(&project)?, links: self.links };
        let plan = talforge_migrate::plan(&project, &request)?;
        if !context.json() {
            plan.changes.iter().try_for_each(|change| context.write(&change.diff))?;
        }
        context.report(&plan.notes);
        let (files, nodes) = (report::count(plan.changes.len(), "file"), report::count(plan.nodes.len(), "node"));
        let writes = !plan.nodes.is_empty() && !self.dry_run;
        if writes {
            self.confirm()?;
            plan.write()?;
        }
        context.say(match writes {
            true => format!(
                "Moved {nodes} to contract {} in {files}. `talforge plan` shows what that takes.",
                self.contract
            ),
            false if plan.nodes.is_empty() => format!("Nothing to do: no node is behind contract {}.", self.contract),
            false => format!("This would move {nodes} to contract {} in {files}.", self.contract),
        });
        if context.json() {
            context.write_json(&self.to_json(&plan, writes))?;
        }
        Ok(Exit::Done)
    }

    fn confirm(&self) -> anyhow::Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            let error =
                Diagnostic::error(Code::NOT_CONFIRMED, "there is no terminal to ask on, so nothing was written");
            return Err(error.help("add `--yes`, or `--dry-run` to only look").into());
        }
        write!(io::stderr(), "Write these changes? [y/N] ")?;
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        let agrees = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        if agrees { Ok(()) } else { Err(Diagnostic::error(Code::NOT_CONFIRMED, "nothing was written").into()) }
    }

    fn to_json(&self, plan: &Plan, written: bool) -> serde_json::Value {
        let change = |change: &FileChange| json!({"file": change.path, "action": change.action(), "diff": change.diff});
        json!({
            "ok": true,
            "contract": self.contract.to_string(),
            "nodes": plan.nodes,
            "written": written,
            "changes": plan.changes.iter().map(change).collect::<Vec<_>>(),
            "diagnostics": report::json(&plan.notes),
        })
    }
}
