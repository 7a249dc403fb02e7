//! A machine's disks, and the volumes on them.

use std::fmt;

use talforge_config::{Capability, Version, go};

use super::{Client, Effect, Resource};
use crate::error::printable;
use crate::proto::specs::{self, EncryptionProvider, Filesystem, VolumePhase, VolumeType};
use crate::proto::{machine, methods};
use crate::{Disk, DiskType, Result};

/// Folders in EPHEMERAL, each of which can be a partition of its own from v1.14.
pub(super) const EPHEMERAL_PARTS: [&str; 4] = ["ETCD", "KUBELET", "CRI", "LOG"];

/// A disk, with all that a selector can ask about it. What a release does not report is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are those of `disk` in Talos's selectors")]
pub struct BlockDevice {
    pub path: String,
    /// In bytes.
    pub size: u64,
    pub model: String,
    /// Only before v1.9.
    pub name: String,
    pub serial: String,
    pub modalias: String,
    pub uuid: String,
    pub wwid: String,
    pub bus_path: String,
    pub sub_system: String,
    /// Such as `nvme`, `sata` or `virtio`. Empty for a loop or device-mapper device.
    pub transport: String,
    pub firmware_version: String,
    pub io_size: u64,
    pub sector_size: u64,
    pub rotational: bool,
    pub read_only: bool,
    pub cdrom: bool,
    pub secondary_disks: Vec<String>,
    /// Only from v1.10.
    pub symlinks: Vec<String>,
}

/// A volume that exists on a disk.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    /// Such as `STATE`, or `u-NAME` for a user volume.
    pub id: String,
    /// The path of the whole disk.
    pub disk: String,
    /// On the disk, whatever the config now says.
    pub encrypted: bool,
    /// Talos has opened it.
    pub ready: bool,
    /// Such as `xfs`. Empty if it has none, or none that is known.
    pub filesystem: String,
}

impl Client {
    /// Every disk, also those that cannot be written, in the order in which Talos tries a selector on them.
    pub async fn block_devices(&self) -> Result<Vec<BlockDevice>> {
        let mut resources = self.list::<specs::Disk>().await?;
        resources.sort_by(|a, b| a.id.cmp(&b.id));
        if resources.is_empty() {
            return Ok(self.disks().await?.into_iter().map(BlockDevice::from).collect());
        }
        Ok(resources.into_iter().map(|disk| disk.spec.into()).collect())
    }

    /// The volumes that exist on a disk. None before v1.8, which does not report them.
    pub async fn volumes(&self) -> Result<Vec<Volume>> {
        Ok(self.list::<specs::VolumeStatus>().await?.iter().filter_map(volume).collect())
    }

    /// The disks that [`Wipe::SystemDisk`](crate::Wipe::SystemDisk) erases whole, with every volume on them.
    /// It takes the machine's release and [`Self::volumes`], which the caller has at hand.
    pub async fn disks_wiped_with_system(&self, release: &Version, volumes: &[Volume]) -> Result<Vec<BlockDevice>> {
        let (system, devices) = futures::try_join!(self.system_disk(), self.block_devices())?;
        let device = |path: String| {
            let known = devices.iter().find(|device| device.path == path).cloned();
            known.unwrap_or(BlockDevice { path, ..BlockDevice::default() })
        };
        Ok(wiped_with_system(release, system, volumes).into_iter().map(device).collect())
    }

    /// Why a new machine cannot make its STATE volume, if the cause is the key.
    ///
    /// Talos keeps the config there, and neither ends an install nor reboots before it has saved that. It tries for
    /// ever, each time with the config in force, so only a live change gets the machine on.
    pub async fn state_key_error(&self) -> Result<Option<String>> {
        let mut failed = self.failed_volumes().await?.into_iter();
        let keyless = failed.find(|(id, reason)| id == "STATE" && reason.contains("formatting and encrypting"));
        Ok(keyless.map(|(_, reason)| reason))
    }

    /// The mounted file systems, with their free space.
    pub(crate) async fn mounts(&self) -> Result<Vec<machine::MountStat>> {
        Ok(self.ask(methods::MOUNTS, (), Effect::Reads).await?.stats)
    }

    /// The volumes that have failed and that a boot waits for, each with Talos's reason.
    pub(crate) async fn failed_boot_volumes(&self) -> Result<Vec<(String, String)>> {
        // The partitions of `machine.disks` are named by their devices.
        let is_awaited = |id: &str| is_system(id) || id.starts_with("/dev/");
        Ok(self.failed_volumes().await?.into_iter().filter(|(id, _)| is_awaited(id)).collect())
    }

    /// Each with Talos's reason.
    pub(crate) async fn failed_volumes(&self) -> Result<Vec<(String, String)>> {
        let mut failed = self.list::<specs::VolumeStatus>().await?;
        failed.retain(|volume| volume.spec.phase() == VolumePhase::Failed);
        Ok(failed.into_iter().map(|volume| (volume.id, printable(&volume.spec.error_message))).collect())
    }
}

fn is_system(id: &str) -> bool {
    ["STATE", "EPHEMERAL"].contains(&id) || EPHEMERAL_PARTS.contains(&id)
}

fn volume(status: &Resource<specs::VolumeStatus>) -> Option<Volume> {
    let spec = &status.spec;
    if spec.location.is_empty() || !matches!(spec.r#type(), VolumeType::Partition | VolumeType::Disk) {
        return None;
    }
    Some(Volume {
        id: status.id.clone(),
        disk: printable(if spec.parent_location.is_empty() { &spec.location } else { &spec.parent_location }),
        encrypted: spec.encryption_provider != i32::from(EncryptionProvider::None),
        ready: spec.phase() == VolumePhase::Ready,
        filesystem: match spec.filesystem() {
            Filesystem::None => String::new(),
            known => format!("{known:?}").to_lowercase(),
        },
    })
}

fn wiped_with_system(release: &Version, system_disk: Option<String>, volumes: &[Volume]) -> Vec<String> {
    let mut paths = Vec::from_iter(system_disk);
    if release.has(Capability::WipesVolumeDisks) {
        for volume in volumes {
            if is_system(&volume.id) && !paths.contains(&volume.disk) {
                paths.push(volume.disk.clone());
            }
        }
    }
    paths
}

/// The texts stay as they are, since a selector sees them so.
impl From<specs::Disk> for BlockDevice {
    fn from(disk: specs::Disk) -> Self {
        Self {
            path: printable(&disk.dev_path),
            size: disk.size,
            model: disk.model,
            name: String::new(),
            serial: disk.serial,
            modalias: disk.modalias,
            uuid: disk.uuid,
            wwid: disk.wwid,
            bus_path: disk.bus_path,
            sub_system: disk.sub_system,
            transport: disk.transport,
            firmware_version: disk.firmware_version,
            io_size: disk.io_size,
            sector_size: disk.sector_size,
            rotational: disk.rotational,
            read_only: disk.readonly,
            cdrom: disk.cdrom,
            secondary_disks: disk.secondary_disks,
            symlinks: disk.symlinks,
        }
    }
}

impl From<Disk> for BlockDevice {
    fn from(disk: Disk) -> Self {
        let kind = disk.r#type();
        let transport = match kind {
            DiskType::Nvme => "nvme",
            DiskType::Sd => "mmc",
            _ => "unknown",
        };
        Self {
            path: disk.device_name,
            size: disk.size,
            model: disk.model,
            name: disk.name,
            serial: disk.serial,
            modalias: disk.modalias,
            uuid: disk.uuid,
            wwid: disk.wwid,
            bus_path: disk.bus_path,
            transport: transport.to_owned(),
            rotational: kind == DiskType::Hdd,
            read_only: disk.readonly,
            cdrom: kind == DiskType::Cd,
            ..Self::default()
        }
    }
}

impl fmt::Display for BlockDevice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let size = go::bytes::format(self.size);
        match printable(&self.model).as_str() {
            "" => write!(f, "{} ({size})", self.path),
            model => write!(f, "{} ({size}, {model})", self.path),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_disk(id: &str, kind: VolumeType, location: &str, parent: &str) -> Option<Volume> {
        let spec = specs::VolumeStatus {
            r#type: kind.into(),
            location: location.to_owned(),
            parent_location: parent.to_owned(),
            ..Default::default()
        };
        volume(&Resource { id: id.to_owned(), version: String::new(), created: None, spec })
    }

    #[test]
    fn a_system_wipe_takes_every_disk_that_holds_a_system_volume_from_v1_10() {
        let volumes = [
            on_disk("STATE", VolumeType::Partition, "/dev/vda5", "/dev/vda"),
            on_disk("EPHEMERAL", VolumeType::Partition, "/dev/vdb1", "/dev/vdb"),
            on_disk("ETCD", VolumeType::Directory, "", ""),
            on_disk("u-data", VolumeType::Disk, "/dev/vdc", ""),
            on_disk("x-share", VolumeType::External, "share", ""),
        ];
        let volumes: Vec<_> = volumes.into_iter().flatten().collect();
        assert_eq!(Vec::from_iter(volumes.iter().map(|volume| &volume.disk)), ["/dev/vda", "/dev/vdb", "/dev/vdc"]);
        let wiped = |release: &str| wiped_with_system(&release.parse().unwrap(), Some("/dev/vda".into()), &volumes);
        assert_eq!(wiped("v1.9.6"), ["/dev/vda"]);
        assert_eq!(wiped("v1.10.0"), ["/dev/vda", "/dev/vdb"]);
    }
}
