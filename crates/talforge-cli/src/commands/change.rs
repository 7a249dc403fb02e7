//! How the commands that change machines run their operation, and say how it ended.

use serde::Serialize;
use talforge_ops::{Ending, Operation, Ops, Terms, diagnostics_of};
use talforge_rollout::Plan;

use crate::context::{Exit, Outcome};
use crate::printer::style::GOOD;
use crate::printer::{JsonDiagnostic, Printer};

#[derive(Serialize)]
struct Json<'a> {
    ok: bool,
    plan: Option<&'a Plan>,
    diagnostics: Vec<JsonDiagnostic>,
}

pub async fn change(out: &Printer, ops: &Ops, operation: Operation, terms: Terms) -> Outcome {
    let outcome = ops.change(operation, terms).await?;
    let errors = outcome.ending.as_ref().err().map(|error| diagnostics_of(error)).unwrap_or_default();
    if let (Ok(ending), Some(plan)) = (&outcome.ending, &outcome.plan) {
        conclude(out, *ending, plan);
    }
    out.report(&errors);
    let ok = outcome.is_complete();
    if out.is_json() {
        out.print_json(&Json { ok, plan: outcome.plan.as_ref(), diagnostics: out.diagnostics(&errors) })?;
    }
    Ok(if ok { Exit::Done } else { Exit::Failed })
}

fn conclude(out: &Printer, ending: Ending, plan: &Plan) {
    let (has_steps, has_skipped) = (!plan.stages.is_empty(), !plan.skipped.is_empty());
    if ending == Ending::Refused || has_skipped && !has_steps {
        out.say("Nothing was changed.");
    } else if has_skipped {
        // Again, since the plan has long scrolled away.
        out.say("");
        out.report_skipped(plan);
        out.say("Done, but for what was skipped.");
    } else if has_steps {
        out.say(format_args!("\n{GOOD}Done.{GOOD:#}"));
    } else {
        out.say("Nothing to do.");
    }
}
