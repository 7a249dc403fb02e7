//! The sequences that take a machine through an install, a boot, a reboot, an upgrade or a reset.

use std::collections::VecDeque;
use std::sync::Arc;

use talforge_api::Stage;
use talforge_api::proto::common;
use talforge_api::proto::machine::{SequenceAction, SequenceEvent, TaskAction, TaskEvent};
use talforge_api::proto::specs::InstallPhase;

use super::{Boot, Disk, Node};
use crate::Fault;
use crate::clock::{Clock, Hold};
use crate::config::NodeConfig;
use crate::etcd::{Etcd, Service};
use crate::image::Image;
use crate::journal::Journal;
use crate::options::random_uuid;

/// After this long Talos goes on with pods still there.
const LONGEST_DRAIN: u16 = 300;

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
    Enter(Stage),
    CloseApi,
    /// Puts the first config in force, and comes back with mutual TLS.
    Configure(Arc<NodeConfig>),
    Report(InstallPhase),
    /// The image, if the installer's reference names one, and the disk.
    Install(Option<Image>, Option<String>),
    SaveConfig,
    Upgrade(Option<Image>),
    Drain,
    LeaveEtcd,
    StopServices,
    Wipe {
        ephemeral: bool,
        state: bool,
        system: bool,
    },
    PowerDown,
    PowerUp,
    StartCri,
    SyncTime,
    StartServices,
}

use Step::*;

const BOOT: [Step; 6] = [Wait(4), StartCri, Wait(1), SyncTime, Wait(1), StartServices];
const RESTART: [Step; 4] = [Wait(2), PowerDown, Wait(15), PowerUp];

#[derive(Default)]
pub struct Timeline {
    steps: VecDeque<Step>,
    wait: Hold,
    /// A boot is none of these, and gives way to any.
    pub sequence: Option<Sequence>,
    actor: String,
}

impl Node {
    /// Starts a sequence and returns its actor id. One that has to give way says so only in an event.
    pub fn begin(&mut self, sequence: Sequence, steps: impl IntoIterator<Item = Step>) -> String {
        let actor = random_uuid();
        match self.timeline.sequence {
            None => {
                let steps = std::iter::once(Wait(2)).chain(steps).collect();
                self.timeline =
                    Timeline { steps, wait: Hold::default(), sequence: Some(sequence), actor: actor.clone() };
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

    pub fn begin_upgrade(&mut self, image: Option<Image>, drain: bool) -> String {
        let start = [Some(Enter(Stage::Upgrading)), drain.then_some(Drain)].into_iter().flatten();
        self.begin(Sequence::Upgrade, start.chain([Wait(3), StopServices, Wait(10), Upgrade(image)]).chain(RESTART))
    }

    pub fn begin_reset(&mut self, graceful: bool, wipe: Step, reboot: bool) -> String {
        let leave = [Drain, LeaveEtcd].into_iter().filter(|_| graceful);
        let end = RESTART.into_iter().take(if reboot { RESTART.len() } else { 2 });
        let steps = [Enter(Stage::Resetting)].into_iter().chain(leave).chain([Wait(3), StopServices, Wait(3), wipe]);
        self.begin(Sequence::Reset, steps.chain(end))
    }

    /// Leaves maintenance mode.
    pub fn begin_install(&mut self, config: Arc<NodeConfig>) {
        let install = config.install().filter(|_| self.disk.system.is_none());
        let mut steps = vec![CloseApi, Wait(2), Configure(config)];
        match install {
            None => steps.extend([SaveConfig].into_iter().chain(BOOT)),
            Some(install) => {
                let image = install.image.map_or(Some(self.boot.image.clone()), |image| Image::of_installer(&image));
                let unattended = |phase| install.unattended.then_some(Report(phase));
                steps.push(unattended(InstallPhase::Installing).unwrap_or(Enter(Stage::Installing)));
                steps.extend([Wait(20), Install(image, install.disk), SaveConfig]);
                if install.reboots {
                    steps.extend(unattended(InstallPhase::WaitingForReboot));
                    steps.extend([Wait(1), Enter(Stage::Rebooting)].into_iter().chain(RESTART));
                } else {
                    steps.extend([Report(InstallPhase::Installed)].into_iter().chain(BOOT));
                }
            }
        }
        self.begin(Sequence::Install, steps);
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
        let media = || Image { release: self.machine.release.clone(), schematic: self.machine.schematic.clone() };
        self.boot = Boot::new(self.disk.system.clone().unwrap_or_else(media));
        (self.boot.powered, self.boot.listening, self.boot.stage) = (true, true, Stage::Maintenance);
        self.boots += 1;
        self.timeline = Timeline::default();
        if let Some(config) = self.disk.config.clone() {
            self.configure(config);
            self.timeline.steps = BOOT.into();
        }
    }

    fn configure(&mut self, config: Arc<NodeConfig>) {
        (self.boot.listening, self.boot.stage) = (true, Stage::Booting);
        self.boot.first_config = Some(config.clone());
        self.activate(Some(config));
    }

    /// Takes the steps that are due. Returns whether there were any.
    pub fn advance(&mut self, clock: &mut Clock, etcd: &mut Etcd, journal: &mut Journal) -> bool {
        let mut moved = false;
        while self.is_due(clock) {
            let Some(step) = self.timeline.steps.pop_front() else { break };
            if let Err(reason) = self.take(step, etcd) {
                journal.note(self.name(), &reason);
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
            Some(Drain) => {
                let registration = &mut self.boot.registration;
                registration.draining = true;
                let done = registration.seen.is_none_or(|seen| seen.drained);
                clock.held(&mut self.timeline.wait, !done, LONGEST_DRAIN) || done
            }
            Some(PowerUp) => !self.suffers(Fault::Hang) && !self.suffers(Fault::PowerOff),
            Some(StartCri) => !self.suffers(Fault::Stall),
            Some(_) => true,
        }
    }

    fn take(&mut self, step: Step, etcd: &mut Etcd) -> Result<(), String> {
        match step {
            Wait(_) | Drain => {}
            Enter(stage) => self.boot.stage = stage,
            CloseApi => self.boot.listening = false,
            Configure(config) => self.configure(config),
            Report(phase) => self.boot.install = Some(phase),
            Install(image, device) => self.run_installer(image, device)?,
            Upgrade(image) => self.run_installer(image, None)?,
            SaveConfig => {
                self.boot.saved = self.boot.config.clone();
                // A machine that runs from memory has nowhere to keep it.
                self.disk.config = self.boot.config.clone().filter(|_| self.disk.system.is_some());
            }
            LeaveEtcd if self.is_control_plane() => etcd.leave(self).map_err(|status| status.message().to_owned())?,
            LeaveEtcd => {}
            StopServices => {
                (self.boot.services, self.boot.cri, self.boot.etcd) = (false, false, Service::Finished);
                let event = TaskEvent { task: "stopAllServices".to_owned(), action: TaskAction::Start.into() };
                self.publish("TaskEvent", &event, &self.timeline.actor.clone());
            }
            Wipe { system: true, .. } => self.disk = Disk::default(),
            Wipe { ephemeral, state, .. } => {
                self.disk.config.take_if(|_| state);
                if ephemeral {
                    (self.disk.etcd, self.disk.uploaded_snapshot, self.disk.pulled) = (None, None, Vec::new());
                }
            }
            PowerDown => self.power_down(),
            PowerUp => self.power_up(),
            StartCri => (self.boot.cri, self.timeline.sequence) = (true, None),
            SyncTime => self.boot.time_synced = true,
            StartServices => (self.boot.services, self.boot.etcd) = (true, Service::Preparing),
        }
        Ok(())
    }

    /// `image` is nothing if the installer cannot be had, or refuses this machine.
    pub fn run_installer(&mut self, image: Option<Image>, device: Option<String>) -> Result<(), String> {
        let fails = self.strikes(Fault::FailInstall) || self.suffers(Fault::FailPull);
        self.write_system(image.filter(|_| !fails).ok_or("the installer failed")?, device);
        Ok(())
    }

    /// A sequence that fails ends in a reboot. An unattended install shows its failure for a while first.
    fn abort(&mut self, reason: &str) {
        if let Some(sequence) = self.timeline.sequence {
            self.announce(sequence, &self.timeline.actor.clone(), Some((common::Code::Fatal, reason)));
        }
        let shown = self.boot.install.iter().flat_map(|_| [Report(InstallPhase::Failed), Wait(60)]);
        self.timeline.steps = shown.chain([Enter(Stage::Rebooting)]).chain(RESTART).collect();
    }
}
