//! Running stages at their pace, and what all steps share: waiting, asking again and reporting.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;

use super::install::Erasure;
use super::{Event, Options};
use crate::cluster::Machine;
use crate::kubernetes::{KubeError, Kubernetes, Lease};
use crate::plan::{Action, Pace, Stage, Step};
use crate::{Cause, Cluster, Failure, Request};

/// What the bootstrap reports as, since it runs beside its node's own install.
pub(super) const ETCD: &str = "etcd";

pub(super) type Result<T> = std::result::Result<T, Cause>;

pub(super) struct Run<'a> {
    pub cluster: &'a Cluster,
    pub request: &'a Request,
    pub options: &'a Options,
    pub lease: Option<&'a Lease>,
    /// False before the bootstrap. Then there is nothing that a step could cost the cluster.
    pub has_cluster: bool,
    /// Without one, no control plane can come back well from a change.
    pub has_quorum: bool,
    /// The plan founds etcd or adds to it, which is the consent to reboot a control plane that has given up joining.
    pub adds_members: bool,
    /// The plan's bootstrap has yet to be made.
    pub awaits_bootstrap: AtomicBool,
    /// The other control planes have been seen to stay well, which an earlier run may not have lived to see.
    pub has_watched_peers: AtomicBool,
    /// False before bootstrap and in an outage. Then there are no drains and no notes.
    pub has_kubernetes: bool,
    pub report: &'a (dyn Fn(Event) + Sync),
}

/// One look at something that is awaited.
pub(super) enum Look<T> {
    Done(T),
    /// A few words for the progress line, and after a colon whatever a timeout should add.
    Waiting(String),
}

impl Look<()> {
    pub(super) fn unless(obstacle: Option<String>) -> Self {
        obstacle.map_or(Self::Done(()), Self::Waiting)
    }
}

impl Run<'_> {
    pub(super) async fn stage(&self, stage: &Stage) -> std::result::Result<(), Vec<Failure>> {
        (self.report)(Event::Stage(&stage.heading()));
        let failures = match stage.pace {
            Pace::Together => self.together(&stage.steps).await,
            Pace::ControlPlanes => self.in_turn(&stage.steps).await.err().into_iter().collect(),
            Pace::Workers { at_once } => self.in_batches(&stage.steps, at_once).await,
        };
        if failures.is_empty() { Ok(()) } else { Err(failures) }
    }

    async fn together(&self, steps: &[Step]) -> Vec<Failure> {
        let run = async |(index, step)| (index, self.step(step).await);
        let mut running: FuturesUnordered<_> = steps.iter().enumerate().map(run).collect();
        let brings_up = steps
            .iter()
            .all(|step| matches!(step.action, Action::Install { .. } | Action::Bootstrap | Action::Wait { .. }));
        let mut failures = Vec::new();
        while let Some((index, outcome)) = running.next().await {
            let Err(failure) = outcome else { continue };
            // The other machines need the control plane that failed, and would wait for it in vain.
            let hopeless = brings_up
                && !self.has_kubernetes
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

    /// An ailing control plane goes first, since the others wait for it, and the leader last. Both may have changed
    /// since the plan was made, so they are looked up before each step.
    async fn in_turn(&self, steps: &[Step]) -> std::result::Result<(), Failure> {
        let mut left: Vec<&Step> = steps.iter().collect();
        while let Some(first) = left.first() {
            let mut next = 0;
            if left.len() > 1 {
                let ailing = join_all(left.iter().map(|step| self.is_ailing(&step.node))).await;
                next = match ailing.iter().position(|ailing| *ailing) {
                    Some(index) => index,
                    None => usize::from(self.is_sound_leader(&first.node).await),
                };
            }
            self.step(left.remove(next)).await?;
        }
        Ok(())
    }

    async fn in_batches(&self, steps: &[Step], at_once: usize) -> Vec<Failure> {
        for batch in steps.chunks(at_once.max(1)) {
            let outcomes = join_all(batch.iter().map(|step| self.step(step))).await;
            let failures: Vec<_> = outcomes.into_iter().filter_map(std::result::Result::err).collect();
            if !failures.is_empty() {
                return failures;
            }
        }
        Vec::new()
    }

    async fn step(&self, step: &Step) -> std::result::Result<(), Failure> {
        let outcome = Box::pin(self.act(&step.node, &step.action)).await.map_err(|cause| Failure::of(step, cause))?;
        let node = if matches!(step.action, Action::Bootstrap) { ETCD } else { &step.node };
        (self.report)(Event::Done { node, outcome: &outcome });
        Ok(())
    }

    async fn act(&self, node: &str, action: &Action) -> Result<String> {
        match (action, self.cluster.machine(node)) {
            (Action::RemoveUnlisted { member, delete_node }, _) => {
                self.remove_unlisted(node, member.as_deref(), delete_node.as_deref()).await
            }
            (_, Some(machine)) => self.act_on(machine, action).await,
            (_, None) => Err(Cause::Unsafe("the project has no such machine".to_owned())),
        }
    }

    async fn act_on(&self, machine: &Machine, action: &Action) -> Result<String> {
        match action {
            Action::Install { disk, device, until, joins_etcd, .. } => {
                let approved = Erasure::approved(disk.as_deref(), device.as_deref());
                self.install(machine, approved, *until, *joins_etcd).await
            }
            Action::Bootstrap => {
                let outcome = self.bootstrap(machine).await;
                self.awaits_bootstrap.store(false, Ordering::Relaxed);
                outcome
            }
            Action::Wait { until } => self.see_up(machine, *until, None).await.map(|()| until.to_string()),
            Action::Finish => self.finish(machine).await,
            Action::Snapshot => self.snapshot(machine).await,
            Action::Upgrade { to, image, schematic, .. } => {
                self.upgrade(machine, to, image, schematic.as_deref()).await
            }
            Action::Configure { config, method, changes_manifests, .. } => {
                self.configure(machine, &config.0, *method, *changes_manifests).await
            }
            Action::PullImages { images } => self.pull_images(machine, images).await,
            Action::UpgradeComponent { component, to, config, .. } => {
                self.upgrade_component(machine, *component, to, &config.0).await
            }
            Action::SyncManifests => self.sync_manifests(machine).await,
            Action::Reboot { power_cycle } => self.reboot(machine, *power_cycle).await,
            Action::Remove { drain, leave_etcd, wipe, delete_node, .. } => {
                self.remove(machine, *drain, *leave_etcd, *wipe, delete_node.as_deref()).await
            }
            Action::RemoveUnlisted { .. } => Err(Cause::Unsafe("the project lists it".to_owned())),
            Action::WipeEtcd => self.wipe_etcd(machine).await,
            Action::Restore { .. } => self.restore(machine).await,
        }
    }

    pub(super) fn say(&self, machine: &Machine, doing: &str) {
        (self.report)(Event::Working { node: &machine.name, doing });
    }

    pub(super) fn warn(&self, machine: &Machine, message: &str) {
        (self.report)(Event::Warning { node: &machine.name, message });
    }

    pub(super) async fn wait<T>(&self, machine: &Machine, look: impl AsyncFnMut() -> Result<Look<T>>) -> Result<T> {
        self.wait_at_most(self.cluster.timing.node, &machine.name, look).await
    }

    /// Looks until it is done. An error that may pass is one more reason to wait.
    pub(super) async fn wait_at_most<T>(
        &self,
        limit: Duration,
        node: &str,
        mut look: impl AsyncFnMut() -> Result<Look<T>>,
    ) -> Result<T> {
        let mut patience = self.cluster.timing.patience(limit);
        loop {
            let reason = match look().await {
                Ok(Look::Done(result)) => return Ok(result),
                Ok(Look::Waiting(reason)) => reason,
                Err(Cause::Talos(error)) if error.is_silent() => format!("waiting for an answer: {error}"),
                Err(cause) if cause.is_transient() => format!("trying again: {cause}"),
                Err(cause) => return Err(cause),
            };
            let (doing, why) = reason.split_once(": ").unwrap_or((&reason, ""));
            (self.report)(Event::Waiting { node, doing, why });
            if !patience.pause().await {
                return Err(Cause::Stuck { waited: limit, on: reason });
            }
        }
    }

    /// Makes a call that does no harm when it is made twice.
    pub(super) async fn insist<T, E: Into<Cause>>(
        &self,
        machine: &Machine,
        call: impl AsyncFn() -> std::result::Result<T, E>,
    ) -> Result<T> {
        self.wait(machine, async || call().await.map(Look::Done).map_err(Into::into)).await
    }

    /// Makes a call that takes the machine down, and so may well lose its answer.
    pub(super) async fn trigger(
        &self,
        machine: &Machine,
        call: impl AsyncFn() -> talforge_api::Result<()>,
    ) -> Result<()> {
        self.insist(machine, async || made_if_sent(call().await)).await
    }

    /// Calls Kubernetes, if this run has it.
    pub(super) async fn kube<T: Default>(
        &self,
        machine: &Machine,
        call: impl AsyncFn(&Kubernetes) -> std::result::Result<T, KubeError>,
    ) -> Result<T> {
        if !self.has_kubernetes {
            return Ok(T::default());
        }
        self.insist(machine, async || call(&self.cluster.kubernetes).await).await
    }

    /// Called right before each change: a run that was paused or cut off may have been taken for dead.
    pub(super) async fn confirm_lease(&self, machine: &Machine) -> Result<()> {
        let Some(lease) = self.lease else { return Ok(()) };
        self.insist(machine, async || lease.confirm().await).await
    }
}

/// A call that was sent and not answered counts as made. Whether it was shows in what the machine does next.
pub(super) fn made_if_sent(answer: talforge_api::Result<()>) -> talforge_api::Result<()> {
    match answer {
        Err(talforge_api::Error::Silent { sent: true, .. }) => Ok(()),
        other => other,
    }
}
