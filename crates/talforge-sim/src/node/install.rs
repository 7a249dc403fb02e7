//! The first install: a sequence that reboots when it fails or, from v1.14, a controller that starts over.

use std::sync::Arc;

use serde_json::json;
use talforge_api::Stage;
use talforge_api::proto::specs::InstallPhase;

use super::disk::Volume;
use super::timeline::{RESTART, first_boot};
use super::{CONSOLE, Node, Sequence, Step};
use crate::Fault;
use crate::config::{Install, NodeConfig};
use crate::drive::{Drive, Selector};
use crate::image::Image;
use crate::release::Feature;

const INSTALLING: u16 = 20;
const CONTROLLER: &str = "runtime.UnattendedInstallController";
const NO_MATCH: &str = "no disks matched the expression of the disk selector";
/// EFI, BIOS and BOOT come before it.
const META_PARTITION: u32 = 4;

/// What the controller of an unattended install shows.
pub struct InstallStatus {
    pub image: String,
    pub phase: InstallPhase,
    pub error: String,
}

impl Node {
    /// Leaves maintenance mode.
    pub fn begin_install(&mut self, config: Arc<NodeConfig>) {
        let installs = self.disk.system.is_none() && config.install().is_some();
        let mut steps = vec![Step::CloseApi, Step::Wait(2), Step::Configure(config)];
        if installs {
            steps.push(Step::AttemptInstall);
        } else {
            steps.extend(first_boot());
        }
        self.begin(Sequence::Install, steps);
    }

    pub fn install_disk(&self, install: &Install) -> Option<&Drive> {
        self.drives.iter().find(|drive| install.disk.matches(drive, false))
    }

    /// Why an apply is refused for its install disk. An unattended install's is never checked.
    pub fn install_disk_refusal(&self, config: &NodeConfig) -> Option<String> {
        let install = config.install()?;
        if !self.must_install() || install.unattended || self.install_disk(&install).is_some() {
            return None;
        }
        match install.disk {
            Selector::Path(_) if self.has(Feature::UncheckedDiskPath) => None,
            Selector::Path(path) => Some(format!("specified install disk does not exist: {path:?}")),
            _ => Some(NO_MATCH.to_owned()),
        }
    }

    /// The controller waits until a config names a disk that there is.
    pub(super) fn may_attempt_install(&mut self) -> bool {
        let Some(install) = self.boot.config.as_ref().and_then(|config| config.install()) else { return false };
        if !install.unattended || self.install_disk(&install).is_some() {
            return true;
        }
        let (image, error) = (install.image.unwrap_or_default(), "no disk matched the selector".to_owned());
        self.boot.install = Some(InstallStatus { image, phase: InstallPhase::Pending, error });
        self.timeline.sequence = None;
        false
    }

    /// Gives the steps of an install by the config in force. A later config counts only for the next attempt.
    pub(super) fn attempt_install(&mut self) -> Result<Vec<Step>, String> {
        let install = self.boot.config.as_ref().and_then(|config| config.install()).ok_or("nothing is to install")?;
        let disk = match (self.install_disk(&install), &install.disk) {
            (Some(drive), _) => drive.path.clone(),
            (None, Selector::Path(path)) => return Err(format!("lstat {path}: no such file or directory")),
            (None, _) => return Err(NO_MATCH.to_owned()),
        };
        // The clock is set beside the install, which does not wait for it.
        self.boot.time_synced |= self.query_time();
        if install.unattended {
            let image = install.image.clone().unwrap_or_default();
            self.boot.log.controller(CONTROLLER, "installing Talos", json!({"disk": disk, "image": image}));
            self.boot.install = Some(InstallStatus { image, phase: InstallPhase::Installing, error: String::new() });
        } else {
            self.boot.stage = Stage::Installing;
            self.boot.log.machined(format!("task install (1/1): installing Talos to disk {disk}"));
        }

        let mut steps = Vec::new();
        if let Some(image) = &install.image {
            self.boot.log.machined(format!("pulling {image:?}"));
            if let Err(failure) = self.pull_installer(image) {
                self.boot.log.machined(failure.log_line());
            }
            steps.push(Step::PullInstaller(image.clone()));
        }
        let image = install.image.map_or(Some(self.boot.image.clone()), |image| Image::of_installer(&image));
        steps.extend([Step::Wait(INSTALLING), Step::Install(image, disk)]);
        if install.reboots {
            // The sequence does not end without STATE. The controller reports first, and waits for it after that.
            if !install.unattended {
                steps.push(Step::SaveConfig);
            }
            steps.extend([Step::Report(InstallPhase::WaitingForReboot), Step::Wait(1), Step::Enter(Stage::Rebooting)]);
            steps.extend([Step::SaveConfig].into_iter().chain(RESTART));
        } else {
            steps.extend([Step::Report(InstallPhase::Installed)].into_iter().chain(first_boot()));
        }
        Ok(steps)
    }

    /// Gives the controller's next steps, if it was the controller that failed.
    pub(super) fn retry_install(&mut self, reason: &str) -> Option<[Step; 2]> {
        let status = self.boot.install.as_mut().filter(|status| status.phase == InstallPhase::Installing)?;
        (status.phase, status.error) = (InstallPhase::Failed, reason.to_owned());
        let fields = json!({"error": format!("failed to run installer: {reason}")});
        self.boot.log.controller(CONTROLLER, "controller failed", fields);
        self.timeline.sequence = None;
        Some([Step::BackOff(1), Step::AttemptInstall])
    }

    /// `image` is nothing if the installer refuses this machine.
    pub fn run_installer(&mut self, image: Option<Image>, device: Option<String>) -> Result<(), String> {
        let writable = self.drives.iter().all(|drive| !drive.readonly || Some(&drive.path) != device.as_ref());
        let fails = self.strikes(Fault::FailInstall) || !writable;
        self.boot.log.write(CONSOLE, "running Talos installer");
        let (Some(image), false) = (image, fails) else {
            self.boot.log.write(CONSOLE, "the simulated installer cannot write the disk");
            return Err("task \"upgrade\" failed: exit code 1".to_owned());
        };
        self.write_system(image, device);
        Ok(())
    }

    /// Writes to the system disk, or else to `device`, or else to the first disk.
    pub fn write_system(&mut self, image: Image, device: Option<String>) {
        let first = || self.drives.iter().find(|drive| !drive.readonly).map(|drive| drive.path.clone());
        if self.disk.device.is_none()
            && let Some(device) = device.or_else(first)
        {
            self.disk.volumes.retain(|volume| volume.device != device);
            self.disk.device = Some(device.clone());
            let (id, filesystem, keys) = ("META".to_owned(), "none".to_owned(), Default::default());
            self.disk.volumes.push(Volume { id, device, partition: Some(META_PARTITION), filesystem, keys });
        }
        // GRUB has two slots, and each run takes the other: the second overwrites the release that is running.
        // The loader of SecureBoot machines keeps the one that it booted.
        let before = self.disk.system.replace(image);
        self.disk.fallback = if self.has_secure_boot() { before.and(Some(self.boot.image.clone())) } else { before };
    }
}
