//! Making and opening volumes. Only then does Talos look at their keys: a volume that is ready is left alone.

use serde_json::{Value, json};

use super::Node;
use super::disk::{Volume, is_system_volume};
use crate::config::{DEDICATED, Keys, VolumeConfig};
use crate::release::Feature;

impl Node {
    /// Opens each volume of the config that is not open yet, and makes those that do not exist.
    pub(super) fn open_volumes(&mut self) {
        let Some(config) = self.boot.config.clone() else { return };
        if self.disk.device.is_none() {
            return;
        }
        let wanted = config.volumes();
        self.boot.volumes.retain(|id, _| is_system_volume(id) || wanted.iter().any(|volume| volume.id == *id));
        for volume in wanted {
            if self.boot.volumes.get(&volume.id) == Some(&Ok(())) {
                continue;
            }
            let outcome = self.open(&volume);
            if let Err(error) = &outcome {
                let fields = json!({"volume": volume.id, "phase": "waiting -> failed", "error": error});
                self.boot.log.controller("block.VolumeManagerController", "volume status", fields);
            }
            self.boot.volumes.insert(volume.id, outcome);
            if self.lacks_state() {
                break;
            }
        }
    }

    /// Those of [`DEDICATED`] that this machine has, as folders or as partitions.
    pub fn dedicated_volumes(&self) -> Vec<&'static str> {
        if !self.has(Feature::DedicatedVolumes) {
            return Vec::new();
        }
        DEDICATED.into_iter().filter(|id| *id != "ETCD" || self.is_control_plane()).collect()
    }

    /// The config cannot be saved, and the other volumes wait.
    pub fn lacks_state(&self) -> bool {
        matches!(self.boot.volumes.get("STATE"), Some(Err(_)))
    }

    /// The system volume that the boot waits for.
    pub fn locked_volume(&self) -> Option<&str> {
        let mut failed = self.boot.volumes.iter().filter(|(_, outcome)| outcome.is_err()).map(|(id, _)| id.as_str());
        failed.find(|id| is_system_volume(id))
    }

    /// Whether the config has other keys than a volume that is open.
    pub fn has_keys_to_enrol(&self) -> bool {
        let mut wanted = self.boot.config.iter().flat_map(|config| config.volumes());
        wanted.any(|wanted| self.disk.volume(&wanted.id).is_some_and(|volume| volume.keys != self.keys_of(&wanted)))
    }

    fn open(&mut self, wanted: &VolumeConfig) -> Result<(), String> {
        let keys = self.keys_of(wanted);
        let Some(volume) = self.disk.volumes.iter_mut().find(|volume| volume.id == wanted.id) else {
            return self.provision(wanted, keys);
        };
        match (volume.keys.is_empty(), keys.is_empty()) {
            (true, true) => Ok(()),
            (true, false) => Err(format!("block dev type mismatch: {} != luks", volume.filesystem)),
            (false, true) => Err(format!("filesystem type mismatch: luks != {}", wanted.filesystem)),
            // One key in common opens it, and its slots then follow the config. So a key is replaced in two boots.
            (false, false) if keys.iter().any(|(slot, key)| volume.keys.get(slot) == Some(key)) => {
                volume.keys = keys;
                Ok(())
            }
            (false, false) => Err("error opening encrypted volume: encryption key rejected".to_owned()),
        }
    }

    fn provision(&mut self, wanted: &VolumeConfig, keys: Keys) -> Result<(), String> {
        // Talos derives a `nodeID` key from the UUID, and refuses one that is mostly zeros: see the recording
        // `bad-disk-key`.
        let uuid = &self.machine.uuid;
        let is_monotonous = uuid.chars().any(|digit| uuid.matches(digit).count() > uuid.len() / 2);
        if is_monotonous && !keys.is_empty() && wanted.keys.values().all(|key| key.get("nodeID").is_some()) {
            return Err(format!("error formatting and encrypting volume: machine UUID {uuid} entropy check failed"));
        }
        let system = self.disk.device.as_ref();
        let mut writable = self.drives.iter().filter(|drive| !drive.readonly);
        let selected = wanted
            .disk
            .as_ref()
            .and_then(|selector| writable.find(|drive| selector.matches(drive, Some(&drive.path) == system)));
        // A project's selectors are meant for its real disks, and a rehearsal should boot without them.
        let fallback = if is_system_volume(&wanted.id) { system } else { None };
        let device = selected.map(|drive| &drive.path).or(fallback).ok_or("no disks matched selector for volume")?;

        let beside = self.disk.volumes.iter().filter(|volume| volume.device == *device);
        let last = beside.filter_map(|volume| volume.partition).max().unwrap_or(0);
        self.disk.volumes.push(Volume {
            id: wanted.id.clone(),
            device: device.clone(),
            partition: (!wanted.whole_disk).then_some(last + 1),
            filesystem: wanted.filesystem.clone(),
            keys,
        });
        Ok(())
    }

    /// A key with `lockToState` gets the salt, so that it differs from its earlier self once STATE is wiped.
    fn keys_of(&self, volume: &VolumeConfig) -> Keys {
        let salted = |key: &Value| json!([key, (key["lockToState"] == true).then_some(self.disk.salt)]);
        volume.keys.iter().map(|(slot, key)| (slot.clone(), salted(key))).collect()
    }
}
