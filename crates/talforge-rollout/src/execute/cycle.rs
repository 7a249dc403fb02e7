//! Taking a node through a reboot: note, cordon, drain, act, wait, uncordon.
//!
//! The note is written with the cordon, before anything else, and is removed last, once the node is well again. Between
//! the two, a later run can tell from the boot id in the note whether the reboot has happened. Without the note it
//! would find a cordon that may be anybody's, and a node that may be about to go down.

use jiff::Timestamp;
use talforge_api::{ApplyMode, Awaited, RebootMode, Watch};
use talforge_config::{Capability, Config, Schematic, Version, diff};

use super::Event;
use super::etcd::Purpose;
use super::health::readiness_of;
use super::in_force::{Baseline, nodename};
use super::run::{Look, Result, Run, made_if_sent};
use crate::cluster::Machine;
use crate::kubernetes::{KubeNode, Note, Pending};
use crate::observe::{NodeProbe, load_config};
use crate::{Cause, Readiness};

/// What a reboot is for.
#[derive(Clone, Copy)]
pub(super) enum Goal<'a> {
    Reboot(RebootMode),
    Config(&'a Config),
    Upgrade { to: &'a Version, image: &'a str, schematic: Option<&'a str> },
}

/// Where a step stands once the machine has taken what it was sent.
enum Sent {
    /// The call itself takes the machine down.
    GoingDown,
    /// The next boot will differ, and the reboot is left to us.
    AwaitsReboot,
}

impl Goal<'_> {
    fn pending(self) -> Pending {
        match self {
            Self::Reboot(_) => Pending::Reboot,
            Self::Config(_) => Pending::Config,
            Self::Upgrade { .. } => Pending::Upgrade,
        }
    }

    /// How a machine that has rebooted falls short of it.
    async fn missed_by(self, machine: &Machine) -> talforge_api::Result<Option<String>> {
        const WHY: &str = "the upgrade failed, or Talos rolled it back";
        let client = machine.client();
        Ok(match self {
            Self::Reboot(_) => None,
            Self::Config(config) => {
                let active = client.active_config().await?.unwrap_or_default();
                let is_same = load_config(&machine.name, &active, config.release())
                    .is_ok_and(|active| diff::is_same(&active, config));
                (!is_same).then(|| "its config is not the one that was staged".to_owned())
            }
            Self::Upgrade { to, schematic, .. } => {
                let (running, booted) = tokio::try_join!(client.version(), client.schematic())?;
                let booted = booted.unwrap_or_else(|| Schematic::default().id().to_string());
                match schematic.filter(|wanted| *wanted != booted) {
                    _ if running.release != *to => Some(format!("it runs Talos {}: {WHY}", running.release)),
                    wanted => wanted.map(|wanted| format!("it runs schematic {booted}, not {wanted}: {WHY}")),
                }
            }
        })
    }
}

impl Run<'_> {
    pub(super) async fn reboot(&self, machine: &Machine, power_cycle: bool) -> Result<String> {
        let mode = if power_cycle { RebootMode::Powercycle } else { RebootMode::Default };
        self.cycle(machine, Goal::Reboot(mode)).await?;
        Ok("rebooted".to_owned())
    }

    pub(super) async fn upgrade(
        &self,
        machine: &Machine,
        to: &Version,
        image: &str,
        schematic: Option<&str>,
    ) -> Result<String> {
        // A missing image should show before the node is drained.
        if !self.has_pulled(machine, image).await {
            self.steady(machine).await?;
            if self.release(machine).await?.has(Capability::ImagePull) {
                self.say(machine, "pulling the installer");
                self.retry(machine, async || self.pull_installer(machine, image).await).await?;
            }
        }
        self.cycle(machine, Goal::Upgrade { to, image, schematic }).await?;
        Ok(format!("Talos {to}"))
    }

    /// For a node that has rebooted since its note was written.
    pub(super) async fn finish(&self, machine: &Machine) -> Result<String> {
        let probe = self.steady(machine).await?;
        if let Some(KubeNode { name, note: Some(note), .. }) = self.kube_node(machine, &probe).await? {
            self.come_back(machine, Some(&name), &Baseline::default(), owed(&note)).await?;
        }
        Ok("back in service".to_owned())
    }

    pub(super) async fn cycle(&self, machine: &Machine, goal: Goal<'_>) -> Result<()> {
        let missed = async || self.retry(machine, async || goal.missed_by(machine).await).await;
        let before = self.steady(machine).await?;
        let (node, baseline) = tokio::try_join!(self.kube_node(machine, &before), self.baseline(machine))?;
        let note = note_for(goal.pending(), &before, node.as_ref());
        // The reboot of a killed run may have been under way when the plan was made.
        let has_rebooted = node.iter().any(|node| node.note.is_some() && !node.is_noted_in(&before.boot_id));
        if !has_rebooted || missed().await?.is_some() {
            self.take_down(machine, goal, node.as_ref(), &note).await?;
            self.wait_for_reboot(machine, &before.boot_id).await?;
        }
        if let Goal::Config(config) = goal {
            machine.set_api_port(config.api_port());
        }
        let until = if node.is_some() { owed(&note) } else { readiness_of(&before.status, None) };
        self.come_back(machine, node.as_ref().map(|node| node.name.as_str()), &baseline, until).await?;
        // Talos can roll back until the machine is well, so only now does it count.
        missed().await?.map_or(Ok(()), |how| Err(Cause::RolledBack(how)))
    }

    /// Ends once the machine has been told to go down. If that does not come about, the node is put back in service.
    async fn take_down(&self, machine: &Machine, goal: Goal<'_>, node: Option<&KubeNode>, note: &Note) -> Result<()> {
        let earlier = node.and_then(|node| node.note.as_ref());
        let purpose = match (goal, earlier) {
            (_, Some(_)) => Purpose::ResumedReboot,
            (Goal::Reboot(_), None) => Purpose::PlainReboot,
            _ => Purpose::Reboot,
        };
        self.await_etcd(machine, purpose).await?;
        match self.vacate_and_send(machine, goal, purpose, node, note).await {
            Ok(Sent::GoingDown) => Ok(()),
            // From here the next boot is another one, so the note stays whatever happens.
            Ok(Sent::AwaitsReboot) => {
                self.go_down(machine, purpose, async || machine.client().reboot(RebootMode::Default).await).await
            }
            // An earlier run may have staged a config or written a release, which only its note tells of.
            Err(cause) if earlier.is_some() => Err(cause),
            Err(cause) => Err(self.back_out(machine, node.map(|node| node.name.as_str()), cause).await),
        }
    }

    async fn vacate_and_send(
        &self,
        machine: &Machine,
        goal: Goal<'_>,
        purpose: Purpose,
        node: Option<&KubeNode>,
        note: &Note,
    ) -> Result<Sent> {
        let client = machine.client();
        self.vacate(machine, node, note).await?;
        self.confirm_lease(machine).await?;
        match goal {
            Goal::Reboot(mode) => {
                self.go_down(machine, purpose, async || client.reboot(mode).await).await?;
                Ok(Sent::GoingDown)
            }
            Goal::Config(config) => {
                self.send(machine, config, ApplyMode::Staged).await?;
                Ok(Sent::AwaitsReboot)
            }
            Goal::Upgrade { to, image, .. } => {
                self.say(machine, &format!("installing Talos {to}"));
                if self.release(machine).await?.has(Capability::LifecycleService) {
                    self.write_to_disk(machine, image, node, note).await?;
                    return Ok(Sent::AwaitsReboot);
                }
                self.go_down(machine, purpose, async || client.upgrade_legacy_to(image, to).await).await?;
                Ok(Sent::GoingDown)
            }
        }
    }

    /// Each install takes the other boot slot, so a second one in the same boot would overwrite the release to fall
    /// back on. The note remembers the first.
    async fn write_to_disk(&self, machine: &Machine, image: &str, node: Option<&KubeNode>, note: &Note) -> Result<()> {
        if note.installed.as_deref() == Some(image) {
            return Ok(());
        }
        self.retry(machine, async || machine.client().upgrade_lifecycle(image).await).await?;
        let Some(node) = node else { return Ok(()) };
        let note = Note { installed: Some(image.to_owned()), ..note.clone() };
        self.kube(machine, async |kubernetes| kubernetes.begin_step(&node.name, &note).await).await
    }

    /// Makes the call that reboots. A drain, an install or a failed attempt can take minutes, so etcd is looked at
    /// right before each attempt.
    async fn go_down(
        &self,
        machine: &Machine,
        purpose: Purpose,
        call: impl AsyncFn() -> talforge_api::Result<()>,
    ) -> Result<()> {
        self.wait(machine, async || {
            self.await_etcd(machine, purpose).await?;
            self.confirm_lease(machine).await?;
            self.step_down(machine).await;
            Ok(Look::Done(made_if_sent(call().await)?))
        })
        .await
    }

    /// Notes the step on the Node, cordons it and drains it.
    pub(super) async fn vacate(&self, machine: &Machine, node: Option<&KubeNode>, note: &Note) -> Result<()> {
        let Some(node) = node else {
            if self.situation.has_cluster && !self.situation.has_kubernetes {
                self.warn(machine, "Kubernetes does not answer, so it is not drained");
            }
            return Ok(());
        };
        self.confirm_lease(machine).await?;
        self.say(machine, if machine.drains { "draining" } else { "cordoning" });
        self.kube(machine, async |kubernetes| kubernetes.begin_step(&node.name, note).await).await?;
        if !machine.drains {
            return Ok(());
        }
        let report = |why: String| (self.report)(Event::Waiting { node: &machine.name, doing: "draining", why: &why });
        Ok(self.cluster.kubernetes.drain(node, &self.cluster.timing, &report).await?)
    }

    /// Puts a node back in service after a step that surely did nothing to it.
    pub(super) async fn back_out(&self, machine: &Machine, name: Option<&str>, cause: Cause) -> Cause {
        // A call that got no answer may have been acted on, and without the Lease the note is another run's.
        let keep = matches!(cause, Cause::Stuck { .. } | Cause::Kubernetes(crate::KubeError::LeaseLost));
        if !keep
            && let Some(name) = name
            && self.kube(machine, async |kubernetes| kubernetes.end_step(name).await).await.is_err()
        {
            self.warn(machine, "it stays cordoned until the next run");
        }
        cause
    }

    /// Waits until the machine is well in its new boot, and lifts the cordon.
    async fn come_back(
        &self,
        machine: &Machine,
        name: Option<&str>,
        before: &Baseline,
        until: Readiness,
    ) -> Result<()> {
        if name.is_some() {
            let mut watch = Watch::new(Readiness::Registered, self.cluster.timing.grace());
            self.watch(machine, async || match self.lack(machine, &mut watch).await? {
                None => self.stale_node(machine).await.map(Look::unless),
                lack => Ok(Look::unless(lack)),
            })
            .await?;
        }
        self.see_in_force(machine, &before.rebooted(), None, until).await?;
        let Some(name) = name else { return Ok(()) };
        self.confirm_lease(machine).await?;
        self.kube(machine, async |kubernetes| kubernetes.end_step(name).await).await
    }

    /// A Node stays Ready for a while after its machine has gone down.
    async fn stale_node(&self, machine: &Machine) -> Result<Option<Awaited>> {
        let (boot, name) = tokio::try_join!(machine.client().boot_id(), nodename(machine))?;
        let node = self.cluster.kubernetes.node(&name).await?;
        let current = node.is_some_and(|node| node.has_reported_in(&boot));
        Ok((!current).then(|| Awaited::new("waiting for its Node", "the kubelet has not reported since the reboot")))
    }
}

/// A Node that was not Ready before, as without a CNI, would be waited for in vain.
fn owed(note: &Note) -> Readiness {
    if note.ready { Readiness::Ready } else { Readiness::Registered }
}

/// What an earlier note says of the cordon and of readiness still holds.
pub(super) fn note_for(step: Pending, probe: &NodeProbe, node: Option<&KubeNode>) -> Note {
    let earlier = node.and_then(|node| node.note.as_ref());
    let takes_cordon = step != Pending::Try && node.is_some_and(|node| !node.cordoned);
    let stand_in = node.filter(|_| !talforge_api::is_kernel_boot_id(&probe.boot_id));
    Note {
        step,
        boot_id: stand_in.map_or(&probe.boot_id, |node| &node.boot_id).clone(),
        boot_mark: stand_in.map(|_| probe.boot_id.clone()),
        cordoned: takes_cordon || earlier.is_some_and(|note| note.cordoned),
        ready: node.is_some_and(|node| node.ready) || earlier.is_some_and(|note| note.ready),
        since: Timestamp::now().as_second(),
        installed: earlier.filter(|note| note.boot_id == probe.boot_id).and_then(|note| note.installed.clone()),
    }
}
