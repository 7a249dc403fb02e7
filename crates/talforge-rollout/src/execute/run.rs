//! Running one step, and what all steps share: waiting, asking again and reporting.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use talforge_api::{Awaited, ImageStore, Poll};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use super::install::{Erasure, FirstConfig};
use super::{Event, Options};
use crate::cluster::Machine;
use crate::kubernetes::{KubeError, Kubernetes, Lease};
use crate::plan::{Action, Situation, Step};
use crate::{Cause, Cluster, Failure, Permission, Plan};

/// What the bootstrap reports as, since it runs beside its node's own install.
pub(super) const ETCD: &str = "etcd";

pub(super) type Result<T> = std::result::Result<T, Cause>;

/// One execution of one plan. The steps are methods of this, in the module for their subject.
pub(super) struct Run<'a> {
    pub cluster: &'a Cluster,
    pub plan: &'a Plan,
    pub situation: Situation,
    pub options: &'a Options,
    /// `None` where there is no Kubernetes to hold it, or the user has said to go without.
    pub lease: Option<&'a Lease>,
    /// The plan founds etcd or adds to it, which is the consent to reboot a control plane that has given up joining.
    pub adds_members: bool,
    /// The plan's bootstrap has yet to be made.
    pub awaits_bootstrap: AtomicBool,
    /// The other control planes have been seen to stay well, which an earlier run may not have lived to see.
    pub has_watched_peers: AtomicBool,
    /// From when on no earlier run can have been at work.
    pub alone_since: Instant,
    /// Each installer that a machine has pulled in this run, with the machine's name.
    pub pulled: Mutex<HashSet<(String, String)>>,
    /// The new bundle of a rotation is saved, and the Nodes say that it is under way.
    pub rotation_begun: OnceCell<()>,
    pub report: &'a (dyn Fn(Event) + Sync),
}

/// One look at something that is awaited.
pub(super) enum Look<T> {
    Done(T),
    Waiting(Awaited),
}

impl<T> Look<T> {
    /// See [`Awaited`] for the two parts.
    pub(super) fn waiting(doing: &str, why: impl fmt::Display) -> Self {
        Self::Waiting(Awaited::new(doing, why))
    }
}

impl Look<()> {
    pub(super) fn unless(obstacle: Option<Awaited>) -> Self {
        obstacle.map_or(Self::Done(()), Self::Waiting)
    }
}

impl<'a> Run<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        plan: &'a Plan,
        options: &'a Options,
        lease: Option<&'a Lease>,
        alone_since: Instant,
        report: &'a (dyn Fn(Event) + Sync),
    ) -> Self {
        Self {
            cluster,
            plan,
            situation: plan.situation,
            options,
            lease,
            adds_members: plan.allow.contains(&Permission::Bootstrap) || plan.allow.contains(&Permission::Install),
            awaits_bootstrap: AtomicBool::new(plan.steps().any(|step| matches!(step.action, Action::Bootstrap))),
            has_watched_peers: AtomicBool::new(false),
            alone_since,
            pulled: Mutex::default(),
            rotation_begun: OnceCell::new(),
            report,
        }
    }

    pub(super) async fn step(&self, step: &Step) -> std::result::Result<(), Failure> {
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
            Action::Install { config, rules, disk, device, until, joins_etcd, .. } => {
                let erases = Erasure::approved(disk.as_deref(), device.as_deref());
                self.install(machine, FirstConfig { config: &config.0, rules, erases }, *until, *joins_etcd).await
            }
            Action::Bootstrap => {
                let outcome = self.bootstrap(machine).await;
                self.awaits_bootstrap.store(false, Ordering::Relaxed);
                outcome
            }
            Action::Wait { until } => self.see_up(machine, *until, None).await.map(|()| until.to_string()),
            Action::Finish => self.finish(machine).await,
            Action::AfterBootstrap => self.after_bootstrap().await,
            Action::AfterReboot => Err(Cause::Unsafe("hooks run for a whole batch".to_owned())),
            Action::Snapshot => self.snapshot(machine).await,
            Action::Upgrade { to, image, schematic, .. } => {
                self.upgrade(machine, to, image, schematic.as_deref()).await
            }
            Action::Configure { config, method, changes_manifests, is_inert, .. } => {
                self.configure(machine, &config.0, *method, *changes_manifests, *is_inert).await
            }
            Action::PullImages { images } => self.pull_images(machine, images).await,
            Action::UpgradeComponent { component, to, config, .. } => {
                self.upgrade_component(machine, *component, to, &config.0).await
            }
            Action::SyncManifests => self.sync_manifests(machine).await,
            Action::PruneManifests { objects } => self.prune_manifests(machine, objects).await,
            Action::Reboot { power_cycle } => self.reboot(machine, *power_cycle).await,
            Action::Remove { drain, leave_etcd, wipe, delete_node, ends_cluster, .. } => {
                self.remove(machine, *drain, *leave_etcd, *wipe, delete_node.as_deref(), *ends_cluster).await
            }
            Action::RemoveUnlisted { .. } => Err(Cause::Unsafe("the project lists it".to_owned())),
            Action::SaveEtcd { has_quorum } => self.save_etcd(machine, *has_quorum).await,
            Action::WipeEtcd { roll_back } => self.wipe_etcd(machine, *roll_back).await,
            Action::RecordRestore { snapshot } => Ok(self.record_restore(machine, snapshot).await),
            Action::Rotate { config, method, change, .. } => self.rotate(machine, &config.0, *method, *change).await,
            Action::ConfirmRotation { change } => self.confirm_rotation(machine, *change).await,
            Action::RestartKubelet => self.restart_kubelet(machine).await,
            Action::AwaitTokens => Ok(self.await_tokens(machine).await),
            Action::RewriteSecrets => self.rewrite_secrets(machine).await,
            Action::ReplaceBundle => self.replace_bundle(machine).await,
            Action::AwaitStore { file } => self.begin_rotation(machine).await.map(|()| format!("{file} is saved")),
            Action::EndRotation => self.end_rotation(machine).await,
            Action::Restore { snapshot } => self.restore(machine, snapshot).await,
        }
    }

    pub(super) fn say(&self, machine: &Machine, doing: &str) {
        (self.report)(Event::Working { node: &machine.name, doing });
    }

    pub(super) fn warn(&self, machine: &Machine, message: &str) {
        (self.report)(Event::Warning { node: &machine.name, message });
    }

    /// As [`Self::wait_at_most`], with a node's timeout.
    pub(super) async fn wait<T>(&self, machine: &Machine, look: impl AsyncFnMut() -> Result<Look<T>>) -> Result<T> {
        self.wait_at_most(self.cluster.timing.node, &machine.name, look).await
    }

    /// As [`Self::wait`], and it looks again as soon as the machine reports anything.
    pub(super) async fn watch<T>(&self, machine: &Machine, look: impl AsyncFnMut() -> Result<Look<T>>) -> Result<T> {
        self.look_until(self.cluster.timing.node, &machine.name, Some(machine), look).await
    }

    /// Looks until it is done. An error that may pass is one more reason to wait.
    pub(super) async fn wait_at_most<T>(
        &self,
        limit: Duration,
        node: &str,
        look: impl AsyncFnMut() -> Result<Look<T>>,
    ) -> Result<T> {
        self.look_until(limit, node, None, look).await
    }

    async fn look_until<T>(
        &self,
        limit: Duration,
        node: &str,
        watched: Option<&Machine>,
        mut look: impl AsyncFnMut() -> Result<Look<T>>,
    ) -> Result<T> {
        let mut poll = self.cluster.timing.poll_for(limit);
        loop {
            let awaited = match look().await {
                Ok(Look::Done(result)) => return Ok(result),
                Ok(Look::Waiting(awaited)) => awaited,
                Err(cause) => reason_to_wait(cause)?,
            };
            log_wait(node, &awaited);
            (self.report)(Event::Waiting { node, doing: &awaited.doing, why: &awaited.why });
            if !pause(&mut poll, watched).await {
                return Err(Cause::Stuck { waited: limit, on: awaited });
            }
        }
    }

    /// Makes a call that does no harm when it is made twice.
    pub(super) async fn retry<T, E: Into<Cause>>(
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
        self.retry(machine, async || made_if_sent(call().await)).await
    }

    /// Calls Kubernetes, if this run has it.
    pub(super) async fn kube<T: Default>(
        &self,
        machine: &Machine,
        call: impl AsyncFn(&Kubernetes) -> std::result::Result<T, KubeError>,
    ) -> Result<T> {
        if !self.situation.has_kubernetes {
            return Ok(T::default());
        }
        self.retry(machine, async || call(&self.cluster.kubernetes).await).await
    }

    pub(super) async fn has_pulled(&self, machine: &Machine, image: &str) -> bool {
        self.pulled.lock().await.contains(&(machine.name.clone(), image.to_owned()))
    }

    /// Has the machine pull an installer, unless it has done so in this run.
    pub(super) async fn pull_installer(&self, machine: &Machine, image: &str) -> talforge_api::Result<()> {
        if !self.has_pulled(machine, image).await {
            machine.client().pull_image(ImageStore::System, image).await?;
            self.pulled.lock().await.insert((machine.name.clone(), image.to_owned()));
        }
        Ok(())
    }

    /// Called right before each change: a run that was paused or cut off may have been taken for dead.
    pub(super) async fn confirm_lease(&self, machine: &Machine) -> Result<()> {
        let Some(lease) = self.lease else { return Ok(()) };
        self.retry(machine, async || lease.confirm().await).await
    }
}

/// Boxed, since each wait has its own copy of the loop that calls it.
fn pause<'a>(poll: &'a mut Poll, watched: Option<&'a Machine>) -> BoxFuture<'a, bool> {
    match watched {
        Some(machine) => Box::pin(poll.pause_until(machine.client().next_event())),
        None => Box::pin(poll.pause()),
    }
}

pub(super) fn names<'s>(steps: &[&'s Step]) -> Vec<&'s str> {
    steps.iter().map(|step| step.node.as_str()).collect()
}

fn reason_to_wait(cause: Cause) -> Result<Awaited> {
    match cause {
        Cause::Talos(error) if error.is_silent() => Ok(Awaited::new("waiting for an answer", error)),
        cause if cause.is_transient() => Ok(Awaited::new("trying again", cause)),
        cause => Err(cause),
    }
}

/// A function of its own, since each wait has its own copy of the loop that calls it.
fn log_wait(node: &str, awaited: &Awaited) {
    tracing::debug!("{node}: {awaited}");
}

/// A call that was sent and not answered counts as made. Whether it was shows in what the machine does next.
pub(super) fn made_if_sent(answer: talforge_api::Result<()>) -> talforge_api::Result<()> {
    match answer {
        Err(talforge_api::Error::Silent { sent: true, .. }) => Ok(()),
        other => other,
    }
}
