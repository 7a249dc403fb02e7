//! Running stages at their pace, a batch at a time, and what comes before and after each batch.

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;

use super::Event;
use super::run::{Run, names};
use crate::kubernetes::Mark;
use crate::plan::{Action, Pace, Stage, Step};
use crate::{Cause, Error, Failure, Pause};

/// What one batch leaves for the next.
struct Between<'a> {
    /// The nodes that were disrupted last, until they have had their soak. Empty for a batch that was removed.
    soaking: Option<Vec<&'a str>>,
    /// The gates have passed, and nothing has happened since.
    has_passed_gates: bool,
    /// How many disrupting steps have yet to start.
    disruptions_left: usize,
    /// How many steps that end an earlier run's work have yet to start.
    repairs_left: usize,
}

impl<'a> Run<'a> {
    pub(super) async fn stages(&self) -> Result<(), Error> {
        let (stages, unsoaked) = (&self.plan.stages, &self.plan.unsoaked);
        let mut between = Between {
            soaking: (!unsoaked.is_empty()).then(|| unsoaked.iter().map(String::as_str).collect()),
            disruptions_left: self.plan.steps().filter(|step| step.disrupts).count(),
            repairs_left: self.plan.steps().filter(|step| is_repair(step)).count(),
            has_passed_gates: false,
        };
        // Only the release that a config was made for can judge it, so the dry runs come again after each upgrade.
        let mut has_new_talos = true;
        for (index, stage) in stages.iter().enumerate() {
            if has_new_talos {
                self.dry_runs(&stages[index..]).await.map_err(Error::Stopped)?;
            }
            self.stage(stage, stages.get(index + 1), &mut between).await?;
            has_new_talos = stage.steps.iter().any(|step| matches!(step.action, Action::Upgrade { .. }));
        }
        match self.plan.steps().last().map(|step| &step.action) {
            Some(Action::AwaitStore { file }) => Err(Pause::Store(file.clone()).into()),
            _ => Ok(()),
        }
    }

    /// A batch ends before the next begins, so a change that breaks nodes breaks no more than one batch.
    async fn stage(&self, stage: &'a Stage, next: Option<&'a Stage>, between: &mut Between<'a>) -> Result<(), Error> {
        let mut left: Vec<&Step> = stage.steps.iter().collect();
        self.may_start(&left[..stage.batch_size()])?;
        (self.report)(Event::Stage(&stage.heading()));
        while !left.is_empty() {
            if stage.pace == Pace::ControlPlanes {
                let first = self.next_control_plane(&left).await;
                left[..=first].rotate_right(1);
            }
            let batch: Vec<&Step> = left.drain(..stage.batch_size().min(left.len())).collect();
            let following = match (stage.pace, next) {
                (_, Some(next)) if left.is_empty() => next.steps.iter().take(next.batch_size()).collect(),
                (Pace::Workers { at_once }, _) => left.iter().copied().take(at_once).collect(),
                _ => left.clone(),
            };
            self.admit(&batch, between).await?;
            tokio::select! {
                biased;
                done = Box::pin(self.batch(stage.pace, &batch, between)) => done?,
                () = self.pull_ahead(&following) => {}
            }
        }
        Ok(())
    }

    /// An ailing control plane goes first, since the others wait for it, and the leader last. Both may have changed
    /// since the plan was made, so they are looked up before each step.
    async fn next_control_plane(&self, left: &[&Step]) -> usize {
        if left.len() == 1 {
            return 0;
        }
        let ailing = join_all(left.iter().map(|step| self.is_ailing(&step.node))).await;
        match ailing.iter().position(|ailing| *ailing) {
            Some(index) => index,
            None => usize::from(self.is_sound_leader(&left[0].node).await),
        }
    }

    /// Fails if the user or the clock says that these steps are not to start.
    fn may_start(&self, batch: &[&Step]) -> Result<(), Pause> {
        if self.options.host.is_interrupted() {
            return Err(Pause::Interrupted);
        }
        // A timer that runs between windows should not save and pull each time for an upgrade that cannot follow.
        let prepares = |step: &Step| matches!(step.action, Action::Snapshot | Action::PullImages { .. });
        let is_timed = batch.iter().any(|step| (step.disrupts || prepares(step)) && !step.has_begun);
        let (windows, now) = (&self.plan.policy.windows, self.options.host.now());
        if is_timed && !windows.is_empty() && !windows.iter().any(|window| window.is_open(now)) {
            return Err(Pause::Window(windows.iter().filter_map(|window| window.next_start(now)).min()));
        }
        Ok(())
    }

    /// Returns when the batch may start. The gates and then the clock come last, so that their word is fresh.
    async fn admit(&self, batch: &[&Step], between: &mut Between<'a>) -> Result<(), Error> {
        self.may_start(batch)?;
        if !batch.iter().any(|step| step.disrupts && !step.has_begun) {
            return Ok(());
        }
        if let Some(nodes) = between.soaking.take() {
            self.soak(&nodes).await?;
            between.has_passed_gates = false;
        }
        // A first pull can take minutes, in which a gate may fail or the window close.
        if !self.plan.policy.is_empty() && !join_all(batch.iter().filter_map(|step| self.pull(step))).await.is_empty() {
            between.has_passed_gates = false;
        }
        if !between.has_passed_gates {
            self.pass_gates(batch).await?;
        }
        Ok(self.may_start(batch)?)
    }

    async fn batch(&self, pace: Pace, batch: &[&'a Step], between: &mut Between<'a>) -> Result<(), Error> {
        between.has_passed_gates = false;
        between.repairs_left -= batch.iter().filter(|step| is_repair(step)).count();
        if batch.iter().all(|step| matches!(step.action, Action::AfterReboot)) {
            self.after_reboot(batch).await?;
            self.mark(&names(batch), Mark::HooksDue, false).await?;
            batch.iter().for_each(|step| (self.report)(Event::Done { node: &step.node, outcome: "hooks done" }));
            return Ok(());
        }
        let disrupting: Vec<&Step> = batch.iter().copied().filter(|step| step.disrupts).collect();
        between.disruptions_left -= disrupting.len();
        if !disrupting.is_empty() && between.disruptions_left > 0 && !self.plan.policy.soak.is_zero() {
            let staying = disrupting.iter().filter(|step| !matches!(step.action, Action::Remove { .. }));
            let nodes: Vec<&str> = staying.map(|step| step.node.as_str()).collect();
            self.mark(&nodes, Mark::SoakDue, true).await?;
            between.soaking.get_or_insert_default().extend(nodes);
        }

        let rebooting: Vec<&Step> = batch.iter().copied().filter(|step| step.reboots).collect();
        self.before_reboot(&rebooting).await?;
        let mut failures = match pace {
            Pace::Together => self.together(batch).await,
            _ => join_all(batch.iter().map(|step| self.step(step))).await.into_iter().filter_map(Result::err).collect(),
        };
        // After a failure, what a hook has set up stays for as long as a node is out of service. The next run ends it.
        if failures.is_empty() || self.are_in_service(&rebooting).await {
            failures.extend(self.after_reboot(&rebooting).await.err());
        }
        if !failures.is_empty() {
            return Err(Error::Stopped(failures));
        }
        // While a killed run has left more to put right, a gate may be unable to pass.
        if !disrupting.is_empty() && between.repairs_left == 0 {
            self.pass_gates(batch).await?;
            between.has_passed_gates = true;
        }
        Ok(())
    }

    /// As a rule a failure stops no other step: one that is dropped half way leaves more to clear up than one that
    /// ends.
    async fn together(&self, steps: &[&Step]) -> Vec<Failure> {
        let run = async |(index, step)| (index, self.step(step).await);
        let mut running: FuturesUnordered<_> = steps.iter().copied().enumerate().map(run).collect();
        let brings_up = steps
            .iter()
            .all(|step| matches!(step.action, Action::Install { .. } | Action::Bootstrap | Action::Wait { .. }));
        let mut failures = Vec::new();
        while let Some((index, outcome)) = running.next().await {
            let Err(failure) = outcome else { continue };
            // The other machines need the control plane that failed, and would wait for it in vain.
            let hopeless = brings_up
                && !self.situation.has_kubernetes
                && !matches!(failure.cause, Cause::Stuck { .. })
                && self.cluster.control_planes().any(|machine| machine.name == failure.node);
            failures.push((index, failure));
            if hopeless {
                break;
            }
        }
        failures.sort_by_key(|(index, _)| *index);
        failures.into_iter().map(|(_, failure)| failure).collect()
    }

    /// Runs beside the batch before these steps, and never ends: whatever is left when that does, each step pulls itself.
    async fn pull_ahead(&self, steps: &[&Step]) {
        join_all(steps.iter().filter_map(|step| self.pull(step))).await;
        std::future::pending().await
    }

    /// For a step that needs an installer. A failure is left for the step to meet and report.
    fn pull(&self, step: &Step) -> Option<impl Future<Output = ()>> {
        let (Action::Upgrade { image, .. }, Some(machine)) = (&step.action, self.cluster.machine(&step.node)) else {
            return None;
        };
        Some(async move {
            if self.cluster.probe(machine).await.is_ok_and(|probe| probe.is_steady && probe.impostor.is_none()) {
                let _ = self.pull_installer(machine, image).await;
            }
        })
    }
}

fn is_repair(step: &Step) -> bool {
    step.has_begun || matches!(step.action, Action::AfterReboot)
}

impl Stage {
    fn batch_size(&self) -> usize {
        match self.pace {
            Pace::Together => self.steps.len(),
            Pace::ControlPlanes => 1,
            Pace::Workers { at_once } => at_once.clamp(1, self.steps.len()),
        }
    }
}
