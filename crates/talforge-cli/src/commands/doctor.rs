//! `talforge doctor`.

use clap::Args;
use serde::Serialize;
use talforge_config::{Severity, count};

use crate::context::{Context, Exit, Outcome};
use crate::flags::{Nodes, Reach};
use crate::printer::JsonDiagnostic;

#[derive(Args)]
#[command(after_help = "Examples:
  talforge doctor
  talforge doctor -n worker-1 --json")]
pub struct Doctor {
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    reach: Reach,
}

#[derive(Serialize)]
struct Json {
    ok: bool,
    diagnostics: Vec<JsonDiagnostic>,
}

impl Doctor {
    pub fn run(self, context: &Context) -> Outcome {
        let scope = self.reach.scope(&self.nodes);
        let (found, nodes) = context.block_on(async { Ok(context.ops().doctor(&scope).await?) })?;
        let ok = !found.has_errors();
        if context.out.is_json() {
            context.out.print_json(&Json { ok, diagnostics: context.out.diagnostics(&found) })?;
        } else {
            context.out.report(&found);
            let tally = |severity| found.iter().filter(|finding| finding.severity == severity).count();
            let verdict = match (tally(Severity::Error), tally(Severity::Warning)) {
                (0, 0) => "well".to_owned(),
                (0, warnings) => format!("well, with {}", count(warnings, "warning")),
                (errors, _) => count(errors, "error"),
            };
            context.out.say(format_args!("{}: {verdict}", count(nodes, "node")));
        }
        Ok(if ok { Exit::Done } else { Exit::Failed })
    }
}
