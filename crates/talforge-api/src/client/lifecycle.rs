//! Rebooting, resetting and upgrading. Talos answers these before it acts: only a new boot id proves a reboot.

use talforge_config::{Capability, Version};

use super::block::EPHEMERAL_PARTS;
use super::{Client, Effect, ImageStore, LONG_TIMEOUT};
use crate::error::printable;
use crate::proto::{machine, methods};
use crate::{Code, Error, RebootMode, Result, Volume};

/// How a machine is to be reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reset {
    /// Drain and leave etcd first.
    pub graceful: bool,
    /// Otherwise the machine powers off.
    pub reboot: bool,
    /// How much it loses.
    pub wipe: Wipe,
}

/// What a reset erases, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wipe {
    /// etcd's data, images and logs, also where they have partitions of their own. The config stays.
    Ephemeral,
    /// The config too: the machine comes back in maintenance mode.
    StateAndEphemeral,
    /// Talos itself too: the machine needs boot media.
    SystemDisk,
}

impl Client {
    /// Does not drain, and does not look at etcd.
    pub async fn reboot(&self, mode: RebootMode) -> Result<()> {
        self.ask(methods::REBOOT, machine::RebootRequest { mode: mode.into() }, Effect::Changes).await.map(drop)
    }

    /// Its pods keep running.
    pub async fn restart_kubelet(&self) -> Result<()> {
        let request = machine::ServiceRestartRequest { id: "kubelet".to_owned() };
        self.ask(methods::SERVICE_RESTART, request, Effect::Takes(LONG_TIMEOUT)).await.map(drop)
    }

    /// Erases as told, with no further question. An error that is not [sent](Error::Silent) means that nothing began.
    pub async fn reset(&self, reset: Reset) -> Result<()> {
        let labels = labels_to_wipe(reset.wipe, &self.volumes().await.map_err(Error::before_sending)?);
        let partition = |label: &&str| machine::ResetPartitionSpec { label: (*label).to_owned(), wipe: true };
        let request = machine::ResetRequest {
            graceful: reset.graceful,
            reboot: reset.reboot,
            system_partitions_to_wipe: labels.iter().map(partition).collect(),
            mode: machine::WipeMode::SystemDisk.into(),
        };
        self.ask(methods::RESET, request, Effect::Changes).await.map(drop)
    }

    /// The upgrade of releases before v1.13: Talos pulls, checks etcd, drains, installs and reboots. `target` is the
    /// release that `image` installs.
    pub async fn upgrade_legacy_to(&self, image: &str, target: &Version) -> Result<()> {
        let preserve = must_preserve(&self.version().await.map_err(Error::before_sending)?.release, target);
        let request = machine::UpgradeRequest { image: image.to_owned(), preserve, stage: false, force: false };
        let upgrade = self.ask(methods::UPGRADE, request, Effect::Takes(LONG_TIMEOUT));
        self.while_pulling("Upgrade", image, None, upgrade).await.map(drop)
    }

    /// Pulls an installer and writes it to disk, from v1.13. The etcd check, the drain and the reboot are the caller's.
    pub async fn upgrade_lifecycle(&self, image: &str) -> Result<()> {
        let image_name = self.pull_by_image_service(ImageStore::System, image).await?;
        let request = machine::LifecycleServiceUpgradeRequest {
            containerd: Some(ImageStore::System.instance()),
            source: Some(machine::InstallArtifactsSource { image_name }),
        };
        let replies = self.download(methods::LIFECYCLE_UPGRADE, request, Effect::Takes(LONG_TIMEOUT)).await?;
        let progress: Vec<_> = replies.into_iter().filter_map(|reply| reply.progress).collect();
        match progress.iter().rev().find_map(|step| step.exit_code) {
            Some(0) => Ok(()),
            None => Err(self.malformed("the installer's exit status is missing")),
            Some(status) => {
                let last_words = progress.iter().rev().find_map(|step| step.message.as_deref()).unwrap_or_default();
                let message = printable(&format!("the installer failed with status {status}: {last_words}"));
                Err(Error::Refused { address: self.address.clone(), method: "Upgrade", code: Code::Unknown, message })
            }
        }
    }
}

/// With no labels, Talos wipes whole disks.
fn labels_to_wipe(wipe: Wipe, volumes: &[Volume]) -> Vec<&'static str> {
    let mut labels = match wipe {
        Wipe::Ephemeral => vec!["EPHEMERAL"],
        Wipe::StateAndEphemeral => vec!["STATE", "EPHEMERAL"],
        Wipe::SystemDisk => return Vec::new(),
    };
    labels.extend(EPHEMERAL_PARTS.into_iter().filter(|id| volumes.iter().any(|volume| volume.id == *id)));
    labels
}

/// Without `preserve` an old installer wipes the machine's data, whichever release starts it. With it, some new
/// releases skip their etcd check.
fn must_preserve(running: &Version, target: &Version) -> bool {
    !(running.has(Capability::UpgradeKeepsData) && target.has(Capability::UpgradeKeepsData))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_takes_the_dedicated_system_volumes_and_no_others() {
        let volumes = ["META", "STATE", "EPHEMERAL", "ETCD", "LOG", "u-data"];
        let volumes = volumes.map(|id| Volume { id: id.to_owned(), ..Volume::default() });
        assert_eq!(labels_to_wipe(Wipe::Ephemeral, &volumes), ["EPHEMERAL", "ETCD", "LOG"]);
        assert_eq!(labels_to_wipe(Wipe::StateAndEphemeral, &volumes), ["STATE", "EPHEMERAL", "ETCD", "LOG"]);
        assert_eq!(labels_to_wipe(Wipe::StateAndEphemeral, &[]), ["STATE", "EPHEMERAL"]);
        assert!(labels_to_wipe(Wipe::SystemDisk, &volumes).is_empty());
    }

    #[test]
    fn data_is_preserved_if_either_release_would_wipe_it() {
        let preserve = |from: &str, to: &str| must_preserve(&from.parse().unwrap(), &to.parse().unwrap());
        assert!(preserve("v1.7.7", "v1.8.4") && preserve("v1.8.4", "v1.7.7"));
        assert!(!preserve("v1.8.4", "v1.9.6"));
    }
}
