//! Putting configs to their machines as dry runs, so that one that a machine would refuse stops a rollout before it
//! has changed any other.

use std::collections::HashSet;

use futures::{StreamExt, stream};
use talforge_api::{ApplyMode, Client};
use talforge_config::Config;

use super::install::admit_now;
use super::run::{Result, Run};
use crate::cluster::{Contact, Machine};
use crate::observe::MACHINES_AT_ONCE;
use crate::plan::{Action, Method, Stage, Step};
use crate::{Cause, Failure};

impl Run<'_> {
    /// Asks each machine about the next config that `stages` have for it, unless it gets another Talos first.
    pub(super) async fn dry_runs(&self, stages: &[Stage]) -> std::result::Result<(), Vec<Failure>> {
        let mut asked = HashSet::new();
        let changes_machine = |step: &&Step| {
            use Action::{Configure, Install, Rotate, Upgrade, UpgradeComponent};
            matches!(
                step.action,
                Install { .. } | Upgrade { .. } | Configure { .. } | UpgradeComponent { .. } | Rotate { .. }
            )
        };
        let mut next_steps: Vec<&Step> = stages.iter().flat_map(|stage| &stage.steps).filter(changes_machine).collect();
        next_steps.retain(|step| asked.insert(&step.node));
        let ask = async |step: &Step| self.dry_run_step(step).await.err().map(|cause| Failure::of(step, cause));
        let answers = stream::iter(next_steps).map(ask).buffered(MACHINES_AT_ONCE).collect::<Vec<_>>().await;
        let failures: Vec<_> = answers.into_iter().flatten().collect();
        if failures.is_empty() { Ok(()) } else { Err(failures) }
    }

    async fn dry_run_step(&self, step: &Step) -> Result<()> {
        let Some(machine) = self.cluster.machine(&step.node) else { return Ok(()) };
        match &step.action {
            Action::Configure { config, method, .. } | Action::Rotate { config, method, .. } => {
                self.dry_run(machine, &config.0, *method).await
            }
            Action::UpgradeComponent { config, .. } => self.dry_run(machine, &config.0, Method::Live).await,
            // A machine that has not been identified is shown no secret. It is asked when it turns up.
            Action::Install { config, rules, .. } => match self.cluster.contact(machine).await {
                Contact::Maintenance(client) => match admit_now(machine, &client, &config.0, rules).await {
                    Ok(_) => dry_run_first(&client, &config.0).await.or_else(unless_passing),
                    Err(cause) => unless_passing(cause),
                },
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }

    /// Each step asks again before it acts, since the first round may be hours old, or have missed a machine that was
    /// off.
    pub(super) async fn dry_run(&self, machine: &Machine, config: &Config, method: Method) -> Result<()> {
        self.steady(machine).await?;
        let text = config.to_yaml();
        let needs_reboot =
            self.retry(machine, async || machine.client().check_config(&text).await.map_err(refusal)).await?;
        if needs_reboot && !matches!(method, Method::Reboot | Method::Stage) {
            return Err(Cause::Unsafe("Talos takes this change only with a reboot, and the plan has none".to_owned()));
        }
        Ok(())
    }
}

/// For a machine in maintenance mode, which has no try mode.
pub(super) async fn dry_run_first(client: &Client, config: &Config) -> Result<()> {
    client.dry_run(&config.to_yaml(), ApplyMode::Auto).await.map(drop).map_err(refusal)
}

fn refusal(error: talforge_api::Error) -> Cause {
    if error.may_pass() { error.into() } else { Cause::DryRun(error) }
}

fn unless_passing(cause: Cause) -> Result<()> {
    if cause.is_transient() { Ok(()) } else { Err(cause) }
}
