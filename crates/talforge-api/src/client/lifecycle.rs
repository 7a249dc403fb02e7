//! Rebooting, resetting and upgrading. Talos answers these before it acts: only a new boot id proves a reboot.

use talforge_config::Capability;

use super::{Client, Effect, LONG_TIMEOUT};
use crate::error::printable;
use crate::proto::common::{ContainerDriver, ContainerdInstance, ContainerdNamespace};
use crate::proto::{machine, methods};
use crate::{Code, Error, RebootMode, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reset {
    /// Drain and leave etcd first.
    pub graceful: bool,
    /// Otherwise the machine powers off.
    pub reboot: bool,
    pub wipe: Wipe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wipe {
    /// etcd's data, images and logs. The config stays.
    Ephemeral,
    /// The config too: the machine comes back in maintenance mode.
    StateAndEphemeral,
    /// Talos itself too: the machine needs boot media.
    SystemDisk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageStore {
    /// For the installer and the kubelet.
    System,
    /// For pods, the control plane's among them.
    Cri,
}

impl ImageStore {
    fn instance(self) -> ContainerdInstance {
        let namespace = if self == Self::System { ContainerdNamespace::System } else { ContainerdNamespace::Cri };
        ContainerdInstance { driver: ContainerDriver::Cri.into(), namespace: namespace.into() }
    }
}

impl Client {
    /// Does not drain, and does not look at etcd.
    pub async fn reboot(&self, mode: RebootMode) -> Result<()> {
        self.ask(methods::REBOOT, machine::RebootRequest { mode: mode.into() }, Effect::Changes).await.map(drop)
    }

    pub async fn reset(&self, reset: Reset) -> Result<()> {
        let labels: &[&str] = match reset.wipe {
            Wipe::Ephemeral => &["EPHEMERAL"],
            Wipe::StateAndEphemeral => &["STATE", "EPHEMERAL"],
            Wipe::SystemDisk => &[],
        };
        let partition = |label: &&str| machine::ResetPartitionSpec { label: (*label).to_owned(), wipe: true };
        let request = machine::ResetRequest {
            graceful: reset.graceful,
            reboot: reset.reboot,
            system_partitions_to_wipe: labels.iter().map(partition).collect(),
            mode: machine::WipeMode::SystemDisk.into(),
        };
        self.ask(methods::RESET, request, Effect::Changes).await.map(drop)
    }

    /// The upgrade of releases before v1.13: Talos checks etcd, pulls, drains, installs and reboots.
    pub async fn upgrade_legacy(&self, image: &str) -> Result<()> {
        // Without `preserve` old releases wipe the machine's data; with it some new ones skip their etcd check.
        let preserve = !self.version().await?.release.has(Capability::UpgradeKeepsData);
        let request = machine::UpgradeRequest { image: image.to_owned(), preserve, stage: false, force: false };
        self.ask(methods::UPGRADE, request, Effect::Takes(LONG_TIMEOUT)).await.map(drop)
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

    /// `Unimplemented` before v1.5, which cannot pull on request.
    pub async fn pull_image(&self, store: ImageStore, image: &str) -> Result<()> {
        if self.version().await?.release.has(Capability::LifecycleService) {
            return self.pull_by_image_service(store, image).await.map(drop);
        }
        let request = machine::ImagePullRequest { namespace: store.instance().namespace, reference: image.to_owned() };
        self.ask(methods::IMAGE_PULL, request, Effect::Takes(LONG_TIMEOUT)).await.map(drop)
    }

    async fn pull_by_image_service(&self, store: ImageStore, image: &str) -> Result<String> {
        let request =
            machine::ImageServicePullRequest { containerd: Some(store.instance()), image_ref: image.to_owned() };
        let replies = self.download(methods::IMAGE_SERVICE_PULL, request, Effect::Takes(LONG_TIMEOUT)).await?;
        replies.into_iter().find_map(|reply| reply.name).ok_or_else(|| self.malformed("the pulled image has no name"))
    }
}
