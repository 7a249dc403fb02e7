//! How the commands that change machines run their operation, and say how it ended.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::Serialize;
use talforge_config::{Code, Diagnostic};
use talforge_ops::{Ending, Event, Operation, Ops, Sink, Terms, diagnostics_of};
use talforge_rollout::Plan;
use tokio::sync::mpsc;

use crate::context::{Exit, Outcome};
use crate::printer::style::GOOD;
use crate::printer::{JsonDiagnostic, Printer};
use crate::signal::interrupts;

#[derive(Serialize)]
struct Json<'a> {
    ok: bool,
    plan: Option<&'a Plan>,
    diagnostics: Vec<JsonDiagnostic>,
}

pub async fn change(out: &Printer, ops: &Ops, operation: Operation, terms: Terms) -> Outcome {
    // Bringing a cluster up has no node in hand: all are at work at once, and none is out of service.
    let goes_in_turn = !matches!(operation, Operation::Up { .. } | Operation::Recover { .. });
    let (sink, interrupted) = (ops.sink.clone(), terms.interrupted.clone());
    let (sender, mut listener) = mpsc::channel(1);
    let sink: Sink = Arc::new(move |event| {
        if goes_in_turn && matches!(event, Event::Executing(_)) {
            // Listening starts here, so that no step can begin before it.
            let _ = sender.try_send(interrupts());
        }
        sink(event);
    });
    // Until the first step, as at the prompt, Ctrl-C ends the process as it always does.
    let second_interrupt = async {
        let mut presses = listener.recv().await?.ok()?;
        presses.recv().await?;
        interrupted.store(true, Ordering::Relaxed);
        out.say("Finishing the nodes in hand. Press Ctrl-C again to stop at once.");
        presses.recv().await
    };
    let ops = Ops { sink, ..ops.clone() };
    let outcome = tokio::select! {
        outcome = ops.change(operation, terms) => outcome?,
        Some(()) = second_interrupt => {
            (ops.sink)(Event::Idle);
            out.say("Stopped. A node may be out of service: run the command again to finish its step.");
            return Ok(Exit::Interrupted);
        }
    };
    let mut errors = outcome.ending.as_ref().err().map(|error| diagnostics_of(error)).unwrap_or_default();
    errors.extend(outcome.causes.iter().cloned());
    if let (Ok(ending), Some(plan)) = (&outcome.ending, &outcome.plan) {
        conclude(out, *ending, plan);
        if *ending == Ending::WithoutNetwork {
            let help = "install one, such as Cilium, with the `kubeconfig` that `talforge up` writes; or name its installer in \
                `rollout.hooks.afterBootstrap` and run `talforge up` again; if a manifest brings one, `--wait ready` waits for it";
            let message =
                "no Node is Ready yet: the config switches off Talos's own CNI, and no pod gets a network without one";
            errors.push(Diagnostic::warning(Code::NO_CNI, message).help(help));
        }
    }
    out.report(&errors);
    let ok = outcome.is_complete();
    if out.is_json() {
        out.print_json(&Json { ok, plan: outcome.plan.as_ref(), diagnostics: out.diagnostics(&errors) })?;
    }
    Ok(match (ok, outcome.is_paused()) {
        (true, _) => Exit::Done,
        (false, true) => Exit::Paused,
        (false, false) => Exit::Failed,
    })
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
    } else if ending == Ending::WithoutNetwork {
        out.say("\nKubernetes is up, but it has no network.");
    } else if has_steps {
        out.say(format_args!("\n{GOOD}Done.{GOOD:#}"));
    } else {
        out.say("Nothing to do.");
    }
}
