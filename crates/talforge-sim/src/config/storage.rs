//! What a config asks of the disks: an install, and volumes.

use serde_json::{Map, Value};

use super::{NodeConfig, items, text};
use crate::drive::Selector;

/// Folders in EPHEMERAL, unless the config gives them partitions.
pub const DEDICATED: [&str; 4] = ["CRI", "ETCD", "KUBELET", "LOG"];

/// Encryption keys, by the number of their slot. A volume with none is not encrypted.
pub type Keys = Map<String, Value>;

pub struct Install {
    /// Without one, the machine installs what it has booted.
    pub image: Option<String>,
    pub disk: Selector,
    /// A controller does it, where earlier releases have a sequence.
    pub unattended: bool,
    /// Only an unattended install may go on without a reboot.
    pub reboots: bool,
}

/// A volume that has a partition or a disk of its own.
pub struct VolumeConfig {
    /// A system volume's is in capitals. A user's has a prefix for its kind, as in `u-data`.
    pub id: String,
    /// Without one it goes on the system disk.
    pub disk: Option<Selector>,
    pub whole_disk: bool,
    pub filesystem: String,
    pub keys: Keys,
}

impl VolumeConfig {
    fn new(id: String, document: &Value, encryption: &Value, filesystem: &str) -> Self {
        let slot = |key: &Value| key["slot"].as_u64().unwrap_or(0).to_string();
        Self {
            id,
            disk: text(&document["provisioning"]["diskSelector"]["match"]).map(Selector::Expression),
            whole_disk: document["volumeType"] == "disk",
            filesystem: text(&document["filesystem"]["type"]).unwrap_or_else(|| filesystem.to_owned()),
            keys: items(&encryption["keys"]).iter().map(|key| (slot(key), key.clone())).collect(),
        }
    }
}

impl NodeConfig {
    pub fn install(&self) -> Option<Install> {
        if let Some(document) = self.of_kind("UnattendedInstallConfig").next() {
            let image = text(&document["installer"]["image"]);
            let disk =
                Selector::Expression(text(&document["provisioning"]["diskSelector"]["match"]).unwrap_or_default());
            let reboots = document["reboot"].as_bool().unwrap_or(image.is_some());
            return Some(Install { image, disk, unattended: true, reboots });
        }
        let install = self.at("/machine/install");
        let disk = match &install["diskSelector"] {
            Value::Object(properties) => Selector::Properties(properties.clone()),
            _ => Selector::Path(text(&install["disk"]).unwrap_or_default()),
        };
        install.is_object().then(|| Install { image: text(&install["image"]), disk, unattended: false, reboots: true })
    }

    /// In the order in which Talos opens them.
    pub fn volumes(&self) -> Vec<VolumeConfig> {
        let mut volumes = Vec::new();
        for id in ["STATE", "EPHEMERAL"].into_iter().chain(DEDICATED) {
            let document = self.volume_document(id).unwrap_or(&Value::Null);
            if DEDICATED.contains(&id) && self.dedicates(id) != Some(true) {
                continue;
            }
            let legacy = &self.at("/machine/systemDiskEncryption")[id.to_lowercase()];
            let encryption = if legacy.is_null() { &document["encryption"] } else { legacy };
            volumes.push(VolumeConfig::new(id.to_owned(), document, encryption, "xfs"));
        }
        for (kind, prefix, filesystem) in
            [("UserVolumeConfig", "u", "xfs"), ("RawVolumeConfig", "r", "none"), ("SwapVolumeConfig", "s", "swap")]
        {
            for document in self.of_kind(kind).filter(|document| document["volumeType"] != "directory") {
                let id = format!("{prefix}-{}", text(&document["name"]).unwrap_or_default());
                volumes.push(VolumeConfig::new(id, document, &document["encryption"], filesystem));
            }
        }
        volumes
    }

    /// Whether it gives this system volume a partition. Nothing if it has no document for it.
    pub fn dedicates(&self, id: &str) -> Option<bool> {
        let provisioning = &self.volume_document(id)?["provisioning"];
        Some(provisioning.as_object().is_some_and(|settings| !settings.is_empty()))
    }

    fn volume_document(&self, id: &str) -> Option<&Value> {
        self.of_kind("VolumeConfig").find(|document| document["name"] == id)
    }
}
