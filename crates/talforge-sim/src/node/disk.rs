//! What outlives a reboot, and which volume each part of it lies on.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use crate::config::{Keys, NodeConfig};
use crate::etcd::Membership;
use crate::image::Image;

#[derive(Default)]
pub struct Disk {
    /// The system disk. A container has none.
    pub device: Option<String>,
    /// What is installed. Without it, the machine boots its media.
    pub system: Option<Image>,
    /// The other boot entry after an upgrade, until the new one has booted.
    pub fallback: Option<Image>,
    pub volumes: Vec<Volume>,
    /// The config on STATE, which the next boot reads.
    pub config: Option<Arc<NodeConfig>>,
    /// Counts the wipes of STATE, which holds the salt of every key with `lockToState`.
    pub salt: u32,
    pub etcd: Option<Membership>,
    pub etcd_image: Option<String>,
    /// The images that a client has had it pull.
    pub pulled: Vec<String>,
    /// Waits on EPHEMERAL for a bootstrap that recovers.
    pub uploaded_snapshot: Option<Vec<u8>>,
    /// When the kubelet got its client certificate.
    pub kubelet_joined: Option<Timestamp>,
    /// The static pods that have left a folder of logs.
    pub pod_logs: BTreeSet<String>,
}

/// A partition, or a whole disk.
pub struct Volume {
    pub id: String,
    pub device: String,
    pub partition: Option<u32>,
    pub filesystem: String,
    /// Those that were enrolled when it was last opened. Any of them opens it.
    pub keys: Keys,
}

impl Volume {
    /// `/dev/sda5`, or `/dev/nvme0n1p5`.
    pub fn location(&self) -> String {
        let separator = if self.device.ends_with(|last: char| last.is_ascii_digit()) { "p" } else { "" };
        self.partition.map_or_else(|| self.device.clone(), |number| format!("{}{separator}{number}", self.device))
    }
}

/// Users' volumes have a prefix in lower case.
pub fn is_system_volume(id: &str) -> bool {
    id.starts_with(|first: char| first.is_ascii_uppercase())
}

impl Disk {
    pub fn volume(&self, id: &str) -> Option<&Volume> {
        self.volumes.iter().find(|volume| volume.id == id)
    }

    /// Erases a volume, with the folders in it that have no volume of their own.
    pub fn wipe(&mut self, id: &str) {
        let holds = |folder| id == folder || (id == "EPHEMERAL" && self.volume(folder).is_none());
        let [etcd, images, kubelet, logs] = ["ETCD", "CRI", "KUBELET", "LOG"].map(holds);
        if etcd {
            self.etcd = None;
        }
        if images {
            (self.pulled, self.etcd_image) = (Vec::new(), None);
        }
        if kubelet {
            self.kubelet_joined = None;
        }
        if logs {
            self.pod_logs.clear();
        }
        match id {
            "STATE" => (self.config, self.salt) = (None, self.salt + 1),
            "EPHEMERAL" => self.uploaded_snapshot = None,
            // It is emptied, and stays.
            "META" => return,
            _ => {}
        }
        self.volumes.retain(|volume| volume.id != id);
    }

    /// Erases the whole system disk and, if `with_volume_disks`, each other that holds a system volume. The users'
    /// volumes on them go too.
    pub fn wipe_system(&mut self, with_volume_disks: bool) {
        let mut erased = Vec::from_iter(self.device.take());
        if with_volume_disks {
            let of_system = self.volumes.iter().filter(|volume| is_system_volume(&volume.id));
            erased.extend(of_system.map(|volume| volume.device.clone()));
        }
        let lost = self.volumes.iter().filter(|volume| erased.contains(&volume.device));
        for id in lost.map(|volume| volume.id.clone()).collect::<Vec<_>>() {
            self.wipe(&id);
        }
        self.volumes.retain(|volume| !erased.contains(&volume.device));
        (self.system, self.fallback, self.config) = (None, None, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn disk(volumes: &[(&str, &str)]) -> Disk {
        let volume = |(id, device): &(&str, &str)| Volume {
            id: (*id).to_owned(),
            device: (*device).to_owned(),
            partition: Some(1),
            filesystem: "xfs".to_owned(),
            keys: Keys::new(),
        };
        Disk {
            device: Some("sda".to_owned()),
            volumes: volumes.iter().map(volume).collect(),
            etcd: Some(Membership { cluster: 0, id: 1 }),
            kubelet_joined: Some(Timestamp::UNIX_EPOCH),
            ..Disk::default()
        }
    }

    #[test]
    fn a_dedicated_volume_outlives_a_wipe_of_ephemeral() {
        let mut disk = disk(&[("EPHEMERAL", "sda"), ("ETCD", "sda")]);
        disk.wipe("EPHEMERAL");
        assert!(disk.etcd.is_some() && disk.kubelet_joined.is_none());
        disk.wipe("ETCD");
        assert!(disk.etcd.is_none());
    }

    #[test]
    fn a_system_wipe_takes_the_users_volumes_beside_ephemeral() {
        for (with_volume_disks, left) in [(true, &["u-apart"][..]), (false, &["EPHEMERAL", "u-beside", "u-apart"])] {
            let mut disk = disk(&[("META", "sda"), ("EPHEMERAL", "sdb"), ("u-beside", "sdb"), ("u-apart", "sdc")]);
            disk.wipe_system(with_volume_disks);
            assert_eq!(Vec::from_iter(disk.volumes.iter().map(|volume| &volume.id)), left);
            assert_eq!(disk.etcd.is_none(), with_volume_disks);
        }
    }
}
