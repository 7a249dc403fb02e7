//! `talforge plan` and `talforge apply`.

use std::time::Duration;

use clap::{Args, ValueEnum};
use talforge_config::count;
use talforge_ops::{Operation, Scope};
use talforge_rollout::Extent;

use super::change::change;
use super::etcd::Encryption;
use crate::context::{Context, Exit, Outcome, usage};
use crate::flags::{Consent, Disruption, Nodes, Overrides, Patience, Reach, Settling, StoreArgs, duration};
use crate::fleet::{self, Kind, Row};
use crate::printer::seal;

#[derive(Args)]
#[command(after_help = "Examples:\n  talforge plan\n  talforge plan --exit-code --json")]
pub struct Plan {
    /// Exit with status 3 if a step would change anything
    #[arg(long)]
    exit_code: bool,
    /// Plan every project under -C, with a row for each
    #[arg(long, conflicts_with_all = Reach::FOR_ONE_CLUSTER)]
    recursive: bool,
    #[command(flatten)]
    planning: Planning,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    overrides: Overrides,
}

// What `plan` and `apply` both take.
#[derive(Args, Clone, Copy)]
struct Planning {
    /// Leave the other two for later, and new machines
    #[arg(long, value_name = "PART")]
    only: Option<Part>,
    /// Save configs for the next boot. Nothing is rebooted or upgraded
    #[arg(long)]
    stage: bool,
    /// Also show the values that only a node still has, which may have been secrets
    #[arg(long)]
    show_old_values: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Talos,
    Config,
    Kubernetes,
}

impl Planning {
    fn over(self, scope: Scope) -> anyhow::Result<Scope> {
        let extent = match (self.only, self.stage) {
            (None, false) => Extent::All,
            (Some(Part::Talos), false) => Extent::Talos,
            (Some(Part::Config), false) => Extent::Config,
            (Some(Part::Kubernetes), false) => Extent::Kubernetes,
            (None | Some(Part::Config), true) => Extent::StagedConfig,
            (Some(_), true) => return Err(usage("only a config can be staged, so --stage takes no other --only")),
        };
        Ok(Scope { extent, show_old_values: self.show_old_values, ..scope })
    }
}

#[derive(Args)]
#[command(
    after_help = "Examples:\n  talforge apply\n  talforge apply --yes --allow upgrade,reboot --expect 3f9c2a7d51e0b684"
)]
pub struct Apply {
    #[command(flatten)]
    planning: Planning,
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
    #[command(flatten)]
    settling: Settling,
    /// After how long a node takes back a network change that cut it off [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "Waiting")]
    try_timeout: Option<Duration>,
    #[command(flatten)]
    store: StoreArgs,
}

impl Plan {
    pub fn run(self, context: &Context) -> Outcome {
        let scope = self.planning.over(self.overrides.over(self.reach.scope(&self.nodes)))?;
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
        terms.scope = self.planning.over(terms.scope)?;
        let timing = &mut terms.scope.timing;
        timing.try_window = self.try_timeout.unwrap_or(timing.try_window);
        // A tried config has to be confirmed within its window, and the wait for an answer takes three quarters of it.
        timing.settle = self.settling.settle.unwrap_or(timing.settle).min(timing.try_window / 4);
        let operation = Operation::Apply { snapshot_encryption: self.encryption.into() };
        context.block_on(change(&context.out, &context.ops_with(&self.store), operation, terms))
    }
}
