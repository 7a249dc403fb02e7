//! `talforge plan` and `talforge apply`.

use std::time::Duration;

use clap::Args;
use talforge_ops::{Operation, Scope};

use super::change::change;
use super::etcd::Encryption;
use crate::context::{Context, Exit, Outcome};
use crate::flags::{Consent, Disruption, Nodes, Patience, Reach, StoreArgs, duration};

#[derive(Args)]
#[command(after_help = "Examples:\n  talforge plan\n  talforge plan --exit-code --json")]
pub struct Plan {
    /// Exit with status 3 if there is anything to do
    #[arg(long)]
    exit_code: bool,
    /// Plan as `apply --no-drain` does
    #[arg(long)]
    no_drain: bool,
    /// Also show the values that only a node still has, which may have been secrets
    #[arg(long)]
    show_old_values: bool,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    reach: Reach,
}

#[derive(Args)]
#[command(
    after_help = "Examples:\n  talforge apply\n  talforge apply --yes --allow upgrade,reboot --expect 3f9c2a7d51e0b684"
)]
pub struct Apply {
    /// Also show the values that only a node still has, which may have been secrets
    #[arg(long)]
    show_old_values: bool,
    #[command(flatten)]
    encryption: Encryption,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    disruption: Disruption,
    /// How long a live change gets to take effect before the node's health is believed [default: 3s]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "Waiting")]
    settle: Option<Duration>,
    /// After how long a node takes back a network change that cut it off [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "Waiting")]
    try_timeout: Option<Duration>,
    #[command(flatten)]
    store: StoreArgs,
}

impl Plan {
    pub fn run(self, context: &Context) -> Outcome {
        let scope =
            Scope { no_drain: self.no_drain, show_old_values: self.show_old_values, ..self.reach.scope(&self.nodes) };
        let plan = context.block_on(async { Ok(context.ops().plan(&scope).await?) })?;
        let is_complete = plan.refusals.is_empty() && plan.skipped.is_empty();
        if context.out.is_json() {
            context.out.print_json(&plan)?;
        } else {
            context.out.print_plan(&plan)?;
            if is_complete && plan.stages.is_empty() {
                context.out.print("No changes: the cluster matches the project.\n")?;
            }
        }
        if !is_complete {
            return Ok(Exit::Failed);
        }
        Ok(if self.exit_code && plan.changes_anything() { Exit::Differences } else { Exit::Done })
    }
}

impl Apply {
    pub fn run(self, context: &Context) -> Outcome {
        let mut terms = self.disruption.over(self.patience.terms(self.reach.scope(&self.nodes), self.consent));
        terms.scope.show_old_values = self.show_old_values;
        let timing = &mut terms.scope.timing;
        timing.try_window = self.try_timeout.unwrap_or(timing.try_window);
        // A tried config has to be confirmed within its window, and the wait for an answer takes three quarters of it.
        timing.settle = self.settle.unwrap_or(timing.settle).min(timing.try_window / 4);
        let operation = Operation::Apply { snapshot_encryption: self.encryption.into() };
        context.block_on(change(&context.out, &context.ops_with(&self.store), operation, terms))
    }
}
