//! What outlives a reboot, and which volume each part of it lies on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use crate::config::NodeConfig;
use crate::etcd::Membership;
use crate::image::Image;

#[derive(Default)]
pub struct Disk {
    pub device: Option<String>,
    pub system: Option<Image>,
    /// The other boot entry after an upgrade, until the new one has booted.
    pub fallback: Option<Image>,
    pub volumes: Vec<Volume>,
    pub config: Option<Arc<NodeConfig>>,
    /// Counts the wipes of STATE, which holds the salt of every key with `lockToState`.
    pub salt: u32,
    pub etcd: Option<Membership>,
    pub etcd_image: Option<String>,
    pub pulled: Vec<String>,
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
    /// What opens it, by slot. A volume with none is not encrypted.
    pub keys: BTreeMap<u64, Value>,
}

impl Volume {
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

    /// Erases each whole disk that holds a system volume, with the users' volumes beside it.
    pub fn wipe_system(&mut self) {
        let mut volumes = std::mem::take(&mut self.volumes);
        let of_system = volumes.iter().filter(|volume| is_system_volume(&volume.id));
        let erased: Vec<_> = of_system.map(|volume| volume.device.clone()).collect();
        volumes.retain(|volume| !erased.contains(&volume.device));
        *self = Self { volumes, salt: self.salt + 1, ..Self::default() };
    }
}
