//! The sequences that take a machine through an install, a boot, a reboot, an upgrade or a reset.
//!
//! A sequence is a queue of steps. [`Node::is_due`] says whether the first one may be taken, and [`Node::take`] takes
//! it. A step that fails replaces the rest of the queue. Times are in seconds on a real machine.

use std::collections::VecDeque;
use std::sync::Arc;

use talforge_api::Stage;
use talforge_api::proto::common;
use talforge_api::proto::machine::{SequenceAction, SequenceEvent, TaskAction, TaskEvent};
use talforge_api::proto::specs::InstallPhase;

use super::{Boot, CONSOLE, Node};
use crate::Fault;
use crate::clock::{Clock, Hold};
use crate::config::NodeConfig;
use crate::etcd::Etcd;
use crate::image::Image;
use crate::journal::Journal;
use crate::options::random_uuid;
use crate::release::Feature;

/// After this long Talos goes on with pods still there.
const LONGEST_DRAIN: u16 = 300;
/// How long a boot that cannot write its files stays up, so that its config can be mended.
const FAILURE_PAUSE: u16 = 35 * 60;
const BOOT_TIMEOUT: u16 = 70 * 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequence {
    Install,
    Reboot,
    Upgrade,
    Reset,
}

#[derive(Clone)]
pub enum Step {
    Wait(u16),
    /// A wait before something is tried again.
    BackOff(u16),
    Enter(Stage),
    CloseApi,
    /// Puts the first config in force, and comes back with mutual TLS.
    Configure(Arc<NodeConfig>),
    AttemptInstall,
    /// Lasts while Talos tries the pull again.
    PullInstaller(String),
    /// The image, if the installer's reference names one, and the disk.
    Install(Option<Image>, String),
    /// Only an unattended install has a phase to show.
    Report(InstallPhase),
    /// Waits until STATE is open.
    SaveConfig,
    /// Without an image, the installer refuses the machine.
    Upgrade(Option<Image>),
    Drain,
    LeaveEtcd,
    StopServices,
    Wipe(Vec<String>),
    WipeSystemDisks,
    PowerDown,
    PowerUp,
    OpenVolumes,
    /// Waits until the system's volumes are open.
    WriteFiles,
    /// Leaves time to mend the config, and then fails for this reason.
    Pause(String),
    StartCri,
    SyncTime,
    StartServices,
}

use Step::*;

/// The rest of a boot, once it has come to its volumes.
const AFTER_VOLUMES: [Step; 7] = [Wait(2), WriteFiles, StartCri, Wait(1), SyncTime, Wait(1), StartServices];
pub(super) const RESTART: [Step; 4] = [Wait(2), PowerDown, Wait(15), PowerUp];

/// A boot that follows the first config at once, which it saves as soon as it has made STATE. It takes as long as any
/// other.
pub(super) fn first_boot() -> impl Iterator<Item = Step> {
    [OpenVolumes, SaveConfig, Wait(2)].into_iter().chain(AFTER_VOLUMES)
}

#[derive(Default)]
pub struct Timeline {
    steps: VecDeque<Step>,
    wait: Hold,
    /// A boot is none of these, and gives way to any.
    pub sequence: Option<Sequence>,
    /// The id by which a client finds the events of the sequence that it started.
    actor: String,
    /// The last reason that went into the journal.
    failure: Option<String>,
}

impl Node {
    /// Starts a sequence and returns its actor id. One that has to give way says so only in an event.
    pub fn begin(&mut self, sequence: Sequence, steps: impl IntoIterator<Item = Step>) -> String {
        let actor = random_uuid();
        match self.timeline.sequence {
            None => {
                let steps = std::iter::once(Wait(2)).chain(steps).collect();
                self.timeline =
                    Timeline { steps, sequence: Some(sequence), actor: actor.clone(), ..Timeline::default() };
                self.announce(sequence, &actor, None);
            }
            Some(_) => self.announce(sequence, &actor, Some((common::Code::Locked, "another sequence is running"))),
        }
        actor
    }

    fn announce(&mut self, sequence: Sequence, actor: &str, error: Option<(common::Code, &str)>) {
        let event = SequenceEvent {
            sequence: format!("{sequence:?}").to_lowercase(),
            action: if error.is_some() { SequenceAction::Noop } else { SequenceAction::Start }.into(),
            error: error.map(|(code, message)| common::Error { code: code.into(), message: message.to_owned() }),
        };
        self.publish("SequenceEvent", &event, actor);
    }

    pub fn begin_reboot(&mut self) -> String {
        self.begin(Sequence::Reboot, [Enter(Stage::Rebooting), Wait(3), StopServices].into_iter().chain(RESTART))
    }

    /// Without `preserve`, a release before v1.8 leaves etcd first, and the installer of one erases EPHEMERAL.
    pub fn begin_upgrade(&mut self, image: Option<Image>, drain: bool, preserve: bool) -> String {
        let mut steps = vec![Enter(Stage::Upgrading)];
        if drain {
            steps.push(Drain);
        }
        if drain && !preserve && !self.has(Feature::UpgradeKeepsData) {
            steps.push(LeaveEtcd);
        }
        let erases = !preserve && image.as_ref().is_some_and(|image| !Feature::UpgradeKeepsData.is_in(&image.release));
        steps.extend([Wait(3), StopServices, Wait(10), Upgrade(image)]);
        if erases {
            steps.push(Wipe(vec!["EPHEMERAL".to_owned()]));
        }
        self.begin(Sequence::Upgrade, steps.into_iter().chain(RESTART))
    }

    pub fn begin_reset(&mut self, graceful: bool, wipe: Step, reboot: bool) -> String {
        let mut steps = vec![Enter(Stage::Resetting)];
        if graceful {
            steps.extend([Drain, LeaveEtcd]);
        }
        steps.extend([Wait(3), StopServices, Wait(3), wipe]);
        if reboot {
            steps.extend(RESTART);
        } else {
            steps.extend([Wait(2), PowerDown]);
        }
        self.begin(Sequence::Reset, steps)
    }

    /// Cuts the power. It boots again as soon as no fault stops it.
    pub fn power_cycle(&mut self) {
        self.power_down();
        self.timeline = Timeline { steps: [Wait(15), PowerUp].into(), ..Timeline::default() };
    }

    /// Whether it was switched off for good.
    pub fn is_shut_down(&self) -> bool {
        !self.boot.powered && self.timeline.steps.is_empty()
    }

    fn power_down(&mut self) {
        self.boot = Boot::new(self.boot.image.clone());
    }

    pub(super) fn power_up(&mut self) {
        if self.disk.fallback.is_some() && self.strikes(Fault::RollBack) {
            self.disk.system = self.disk.fallback.take();
        }
        self.boot = Boot::new(self.disk.system.clone().unwrap_or_else(|| self.machine.media()));
        (self.boot.powered, self.boot.listening, self.boot.stage) = (true, true, Stage::Maintenance);
        self.boots += 1;
        self.boot.log.machined("initialize sequence: done");
        self.timeline = Timeline::default();
        self.disk.config = self.disk.config.take().map(|config| config.read_by(&self.boot.image.release));
        if let Some(config) = self.disk.config.clone() {
            self.configure(config);
            self.timeline.steps = [Wait(2), OpenVolumes].into_iter().chain(AFTER_VOLUMES).collect();
        }
    }

    fn configure(&mut self, config: Arc<NodeConfig>) {
        (self.boot.listening, self.boot.stage) = (true, Stage::Booting);
        self.boot.first_config = Some(config.clone());
        self.activate(Some(config));
    }

    /// Takes the steps that are due. Returns whether there were any.
    pub fn advance(&mut self, clock: &mut Clock, etcd: &mut Etcd, journal: &mut Journal) -> bool {
        let booting = self.boot.stage == Stage::Booting && self.disk.system.is_some();
        let mut moved = clock.expired(&mut self.boot.timeout, booting, BOOT_TIMEOUT);
        if moved {
            journal.note(self.name(), "gives up its boot");
            // After an upgrade, the next boot is of the earlier release.
            self.disk.system = self.disk.fallback.take().or(self.disk.system.take());
            self.abort("context deadline exceeded");
        }
        // This ends. Steps come back only in the loops of an install that starts over and of a failing boot, and each
        // has a wait that is never rushed.
        while self.is_due(clock) {
            let Some(step) = self.timeline.steps.pop_front() else { break };
            if let Err(reason) = self.take(step, etcd) {
                // An install that starts over would say the same for ever.
                if self.timeline.failure.replace(reason.clone()).as_ref() != Some(&reason) {
                    journal.note(self.name(), &reason);
                }
                self.abort(&reason);
            }
            moved = true;
        }
        moved
    }

    fn is_due(&mut self, clock: &mut Clock) -> bool {
        match self.timeline.steps.front() {
            None => false,
            Some(Wait(seconds)) => clock.held(&mut self.timeline.wait, true, *seconds),
            Some(BackOff(seconds)) => clock.recurs(&mut self.timeline.wait, true, *seconds),
            Some(AttemptInstall) => self.may_attempt_install(),
            Some(PullInstaller(image)) => {
                let retried_for = self.pull_installer(&image.clone()).err().map(|failure| failure.retried_for);
                clock.recurs(&mut self.timeline.wait, retried_for.is_some(), retried_for.unwrap_or(0))
                    || retried_for.is_none()
            }
            Some(Drain) => {
                let registration = &mut self.boot.registration;
                registration.draining = true;
                let done = registration.seen.is_none_or(|seen| seen.drained);
                clock.held(&mut self.timeline.wait, !done, LONGEST_DRAIN) || done
            }
            Some(PowerUp) => !self.suffers(Fault::Hang) && !self.suffers(Fault::PowerOff),
            Some(Pause(_)) => clock.expired(&mut self.timeline.wait, true, FAILURE_PAUSE),
            Some(WriteFiles) => !self.suffers(Fault::Stall) && self.locked_volume().is_none(),
            Some(SaveConfig) => !self.lacks_state(),
            Some(SyncTime) => self.query_time(),
            Some(_) => true,
        }
    }

    fn take(&mut self, step: Step, etcd: &mut Etcd) -> Result<(), String> {
        match step {
            Wait(_) | BackOff(_) | Drain => {}
            Enter(stage) => self.boot.stage = stage,
            CloseApi => self.boot.listening = false,
            Configure(config) => self.configure(config),
            AttemptInstall => self.timeline.steps = self.attempt_install()?.into(),
            PullInstaller(image) => {
                self.pull_installer(&image).map_err(|failure| failure.message)?;
                self.boot.log.machined(format!("pulling image {image}: extracting..."));
            }
            Install(image, device) => {
                self.run_installer(image, Some(device))?;
                self.open_volumes();
            }
            Report(phase) => {
                if let Some(status) = &mut self.boot.install {
                    status.phase = phase;
                }
            }
            Upgrade(image) => self.run_installer(image, None)?,
            SaveConfig => {
                if let Some(config) = self.boot.config.clone() {
                    self.save(&config);
                }
            }
            LeaveEtcd if self.is_control_plane() => etcd.leave(self).map_err(|status| status.message().to_owned())?,
            LeaveEtcd => {}
            StopServices => {
                (self.boot.services, self.boot.cri) = (false, false);
                self.boot.stop_etcd();
                self.boot.pods.stop();
                let event = TaskEvent { task: "stopAllServices".to_owned(), action: TaskAction::Start.into() };
                self.publish("TaskEvent", &event, &self.timeline.actor.clone());
            }
            Wipe(volumes) => {
                for id in &volumes {
                    self.disk.wipe(id);
                }
            }
            WipeSystemDisks => self.disk.wipe_system(self.has(Feature::WipesVolumeDisks)),
            PowerDown => self.power_down(),
            PowerUp => self.power_up(),
            OpenVolumes => {
                // From here on an install is a boot like any other, and gives way to a reboot or a reset.
                (self.boot.opens_volumes, self.timeline.sequence) = (true, None);
                self.open_volumes();
            }
            WriteFiles => self.write_files(),
            Pause(reason) => return Err(reason),
            StartCri => {
                (self.boot.mounted, self.boot.cri) = (true, true);
                if self.is_control_plane() {
                    self.boot.start_etcd();
                }
            }
            SyncTime => self.boot.time_synced = true,
            StartServices => self.boot.services = true,
        }
        Ok(())
    }

    fn write_files(&mut self) {
        let Some(path) = self.boot.config.as_ref().and_then(|config| config.unwritable_file()) else { return };
        let reason = format!("create operation not allowed outside of /var: {path:?}");
        self.boot.log.machined("task writeUserFiles (1/1): writeUserFiles failed, rebooting in 35 minutes, error:");
        self.boot.log.write(CONSOLE, &reason);
        self.timeline.steps = [Pause(reason)].into();
    }

    /// A sequence that fails ends in a reboot. An unattended install is none, and starts over.
    fn abort(&mut self, reason: &str) {
        self.timeline.wait = Hold::default();
        if let Some(steps) = self.retry_install(reason) {
            self.timeline.steps = steps.into();
            return;
        }
        self.boot.log.machined(format!("fatal sequencer error: {reason}"));
        if self.timeline.sequence == Some(Sequence::Install) {
            self.boot.listening = false;
        }
        if let Some(sequence) = self.timeline.sequence {
            self.announce(sequence, &self.timeline.actor.clone(), Some((common::Code::Fatal, reason)));
        }
        self.timeline.steps = [Enter(Stage::Rebooting)].into_iter().chain(RESTART).collect();
    }
}

#[cfg(test)]
mod tests {
    use talforge_config::{Base, Config, KubernetesVersion, Role, Version};

    use super::*;
    use crate::Machine;

    const NO_SUCH_DISK: &str = "{apiVersion: v1alpha1, kind: UserVolumeConfig, name: data, \
                                provisioning: {diskSelector: {match: disk.size == 1u}, minSize: 1GB}}";

    #[test]
    fn a_first_boot_tries_a_volume_once() {
        let (release, kubernetes) = (Version::new(1, 13, 9), KubernetesVersion::new(1, 34, 0));
        let secrets = talforge_secrets::bundle::quick();
        let base = Base::new(Role::Worker, release.contract(), "test", "https://cp:6443", &kubernetes, &secrets);
        let text = format!("{}---\n{NO_SUCH_DISK}", Config::generate(&base, &release).unwrap().to_yaml());
        let Ok(config) = NodeConfig::load(text.as_bytes(), &release, false) else { panic!("the config is refused") };

        let mut node = Node::new(Machine { installed: true, ..Machine::new("worker", release) }).unwrap();
        node.begin_install(config);
        let mut clock = Clock::new(1.0);
        clock.rushing = true;
        node.advance(&mut clock, &mut Etcd::default(), &mut Journal::default());

        assert!(node.boot.services && node.disk.config.is_some());
        assert_eq!(node.boot.log.lines().filter(|line| line.text.contains("no disks matched")).count(), 1);
    }
}
