//! `talforge plan` and `talforge apply`.

use std::time::Duration;

use clap::Args;
use talforge_config::count;
use talforge_ops::{Operation, Scope};

use super::change::change;
use super::etcd::Encryption;
use crate::context::{Context, Exit, Outcome};
use crate::flags::{Consent, Disruption, Nodes, Patience, Reach, StoreArgs, duration};
use crate::fleet::{self, Kind, Row};
use crate::printer::seal;

#[derive(Args)]
#[command(after_help = "Examples:\n  talforge plan\n  talforge plan --exit-code --json")]
pub struct Plan {
    /// Exit with status 3 if there is anything to do
    #[arg(long)]
    exit_code: bool,
    /// Plan every project under -C, with a row for each
    #[arg(long, conflicts_with_all = Reach::FOR_ONE_CLUSTER)]
    recursive: bool,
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
        let plan = |context: &Context| plan_one(context, &scope, self.exit_code, self.recursive);
        if self.recursive { fleet::run(context, Kind::Live, &plan) } else { Ok(plan(context)?.exit) }
    }
}

fn plan_one(context: &Context, scope: &Scope, exit_code: bool, is_one_of_many: bool) -> anyhow::Result<Row> {
    let (out, scope) = (&context.out, Scope { connections: context.connections(), ..scope.clone() });
    let plan = context.block_on(async { Ok(context.ops().plan(&scope).await?) })?;
    let is_complete = plan.refusals.is_empty() && plan.skipped.is_empty();
    let pooled: usize = plan.pools.iter().map(|pool| pool.behind).sum();
    let but_pools = if pooled > 0 { format!(", but for {} in pools", count(pooled, "Node")) } else { String::new() };
    let no_changes = format!("No changes: the cluster matches the project{but_pools}.");
    if out.is_json() {
        out.print_json(&plan)?;
    } else if is_one_of_many && !out.is_verbose() {
        out.report_plan(&plan);
    } else {
        out.print_plan(&plan)?;
        if is_complete && plan.stages.is_empty() {
            out.print(format!("{no_changes}\n"))?;
        }
    }
    let (exit, result) = match plan.changes_anything() {
        _ if !plan.refusals.is_empty() => (Exit::Failed, "refused"),
        _ if !is_complete => (Exit::Failed, "partial"),
        true => (if exit_code { Exit::Differences } else { Exit::Done }, "behind"),
        false => (Exit::Done, "current"),
    };
    let summary = match plan.stages.is_empty() {
        true if is_complete => no_changes,
        true => "no steps".to_owned(),
        false => format!("{}. {}", plan.summary(), seal(&plan)),
    };
    Ok(Row { exit, result, summary })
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
