//! Taking a node through a reboot: note, cordon, drain, act, wait, uncordon.

use jiff::Timestamp;
use talforge_api::{ApplyMode, ImageStore, RebootMode};
use talforge_config::{Capability, Config, Schematic, Version};

use super::etcd::Purpose;
use super::run::{Look, Result, Run};
use crate::cluster::Machine;
use crate::kubernetes::{KubeNode, Note, Pending};
use crate::observe::{Running, same_config};
use crate::{Cause, Readiness};

/// What a reboot is for.
#[derive(Clone, Copy)]
pub(super) enum Goal<'a> {
    Reboot(RebootMode),
    Config(&'a Config),
    Upgrade { to: &'a Version, image: &'a str, schematic: Option<&'a str> },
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
    fn missed_by(self, running: &Running) -> Option<String> {
        match self {
            Self::Reboot(_) => None,
            Self::Config(config) => {
                let active = running.config.as_ref().is_ok_and(|active| same_config(active, config));
                (!active).then(|| "its config is not the one that was staged".to_owned())
            }
            Self::Upgrade { to, .. } if running.release != *to => {
                Some(format!("it runs Talos {}: the upgrade failed, or Talos rolled it back", running.release))
            }
            Self::Upgrade { schematic, .. } => {
                let booted = running.schematic.clone().unwrap_or_else(|| Schematic::default().id().to_string());
                let wanted = schematic.filter(|wanted| *wanted != booted)?;
                Some(format!("it runs schematic {booted}, not {wanted}: the upgrade failed, or Talos rolled it back"))
            }
        }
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
        if self.steady(machine).await?.release.has(Capability::ImagePull) {
            self.say(machine, "pulling the installer");
            self.insist(machine, async || machine.client.pull_image(ImageStore::System, image).await).await?;
        }
        self.cycle(machine, Goal::Upgrade { to, image, schematic }).await?;
        Ok(format!("Talos {to}"))
    }

    pub(super) async fn finish(&self, machine: &Machine) -> Result<String> {
        let running = self.steady(machine).await?;
        if let Some(KubeNode { name, note: Some(note), .. }) = self.kube_node(machine, &running).await? {
            self.come_back(machine, Some(&name), &note).await?;
        }
        Ok("back in service".to_owned())
    }

    pub(super) async fn cycle(&self, machine: &Machine, goal: Goal<'_>) -> Result<()> {
        let before = self.steady(machine).await?;
        let node = self.kube_node(machine, &before).await?;
        let name = node.as_ref().map(|node| node.name.as_str());
        let earlier = node.as_ref().and_then(|node| node.note.as_ref());
        // The reboot of a killed run may have been under way when the plan was made.
        if let Some(note) = earlier.filter(|note| note.boot_id != before.boot_id && goal.missed_by(&before).is_none()) {
            return verdict(goal, &self.come_back(machine, name, note).await?);
        }

        let purpose = match (goal, earlier) {
            (_, Some(_)) => Purpose::ResumedReboot,
            (Goal::Reboot(_), None) => Purpose::PlainReboot,
            _ => Purpose::Reboot,
        };
        self.gate(machine, purpose).await?;
        let note = note_for(goal.pending(), &before, node.as_ref());
        let armed = async {
            self.vacate(machine, node.as_ref(), &note).await?;
            // A drain can take minutes.
            self.gate(machine, purpose).await?;
            self.confirm_lease(machine).await?;
            self.step_down(machine).await;
            self.arm(machine, goal, &before.release).await
        };
        match armed.await {
            Ok(Some(mode)) => {
                self.say(machine, "rebooting");
                self.trigger(machine, async || machine.client.reboot(mode).await).await?;
            }
            Ok(None) => {}
            Err(cause) => return Err(self.back_out(machine, name.filter(|_| earlier.is_none()), cause).await),
        }
        self.wait_for_reboot(machine, &before.boot_id).await?;
        verdict(goal, &self.come_back(machine, name, &note).await?)
    }

    /// Notes the step on the Node, cordons it and drains it.
    pub(super) async fn vacate(&self, machine: &Machine, node: Option<&KubeNode>, note: &Note) -> Result<()> {
        let Some(node) = node else {
            if !self.has_kubernetes {
                self.warn(machine, "Kubernetes does not answer, so it is not drained");
            }
            return Ok(());
        };
        self.confirm_lease(machine).await?;
        self.say(machine, "draining");
        self.kube(machine, async |kubernetes| kubernetes.begin_step(&node.name, note).await).await?;
        let report = |doing: String| self.say(machine, &doing);
        Ok(self.cluster.kubernetes.drain(&node.name, &self.cluster.timing, &report).await?)
    }

    /// Puts a node back in service after a step that surely did nothing to it.
    pub(super) async fn back_out(&self, machine: &Machine, name: Option<&str>, cause: Cause) -> Cause {
        // A call that got no answer may have been acted on, and without the Lease the note is another run's.
        let keep = matches!(cause, Cause::Stuck { .. } | Cause::Kubernetes(crate::KubeError::LeaseLost));
        if let Some(name) = name.filter(|_| !keep)
            && self.kube(machine, async |kubernetes| kubernetes.end_step(name).await).await.is_err()
        {
            self.warn(machine, "it stays cordoned until the next run");
        }
        cause
    }

    /// Makes the next boot the wanted one. Gives the way to reboot, unless Talos now does that by itself.
    async fn arm(&self, machine: &Machine, goal: Goal<'_>, release: &Version) -> Result<Option<RebootMode>> {
        let client = &machine.client;
        match goal {
            Goal::Reboot(mode) => return Ok(Some(mode)),
            Goal::Config(config) => self.send(machine, config, ApplyMode::Staged).await?,
            Goal::Upgrade { image, to, .. } => {
                self.say(machine, &format!("installing Talos {to}"));
                if !release.has(Capability::LifecycleService) {
                    return self.trigger(machine, async || client.upgrade_legacy(image).await).await.map(|()| None);
                }
                self.insist(machine, async || client.upgrade_lifecycle(image).await).await?;
            }
        }
        Ok(Some(RebootMode::Default))
    }

    /// Waits for health and lifts the cordon. Talos can still roll back until then, so only now is it looked at.
    async fn come_back(&self, machine: &Machine, name: Option<&str>, note: &Note) -> Result<Running> {
        let until = match (note.ready, name) {
            (true, _) => Readiness::Ready,
            (false, Some(_)) => Readiness::Registered,
            (false, None) => Readiness::Configured,
        };
        self.wait(machine, async || {
            let shortfall = self.shortfall(machine, until).await?;
            Ok(Look::unless(if shortfall.is_none() && name.is_some() {
                self.stale_node(machine).await?
            } else {
                shortfall
            }))
        })
        .await?;
        let after = self.steady(machine).await?;
        if let Some(name) = name {
            self.confirm_lease(machine).await?;
            self.kube(machine, async |kubernetes| kubernetes.end_step(name).await).await?;
        }
        Ok(after)
    }

    /// A Node stays Ready for a while after its machine has gone down.
    async fn stale_node(&self, machine: &Machine) -> Result<Option<String>> {
        let (boot, name) = tokio::try_join!(machine.client.boot_id(), machine.client.nodename())?;
        let node = self.cluster.kubernetes.node(name.as_ref().unwrap_or(&machine.hostname)).await?;
        let current = node.is_some_and(|node| node.boot_id.is_empty() || node.boot_id == boot);
        Ok((!current).then(|| "waiting for its kubelet to report".to_owned()))
    }
}

fn verdict(goal: Goal<'_>, after: &Running) -> Result<()> {
    goal.missed_by(after).map_or(Ok(()), |how| Err(Cause::RolledBack(how)))
}

/// What an earlier note says of the cordon and of readiness still holds.
pub(super) fn note_for(step: Pending, running: &Running, node: Option<&KubeNode>) -> Note {
    let earlier = node.and_then(|node| node.note.as_ref());
    let takes_cordon = step != Pending::Try && node.is_some_and(|node| !node.cordoned);
    Note {
        step,
        boot_id: running.boot_id.clone(),
        cordoned: takes_cordon || earlier.is_some_and(|note| note.cordoned),
        ready: node.map_or(running.status.is_ready(), |node| node.ready) || earlier.is_some_and(|note| note.ready),
        since: Timestamp::now().as_second(),
    }
}
