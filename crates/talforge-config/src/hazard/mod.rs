//! What a change that Talos accepts can still do to a running node: the one table by which plans and diffs judge.
//!
//! Every row reads its value from either layout, so a value that only moves is no change. Messages quote no values,
//! but they name volumes and modules, so they go through a [`crate::Redactor`] before they are shown.

mod boot;
pub(crate) mod cluster;
pub(crate) mod etcd;
mod installer;
pub(crate) mod keys;
mod name;
mod volumes;

use serde::Serialize;

pub(crate) use self::boot::acts_at_boot;
pub use self::etcd::{TWO_MEMBERS, of_join, of_reboot};
pub use self::installer::is_for_secure_boot;
use crate::diff::Pair;
use crate::{Config, Permission, Role, Version};

/// One thing that a change does, and what that calls for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hazard {
    /// Whether a plan stops for it, asks consent, or only mentions it.
    pub verdict: Verdict,
    /// Lets a caller group it with its own notices on the same subject.
    pub topic: Topic,
    /// For [`Verdict::Reboot`] the setting that is to blame, and otherwise a sentence.
    pub message: String,
    /// Words to follow "if", where something that is not known of the machine decides whether it holds.
    pub condition: Option<&'static str>,
}

/// What a hazard calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// It cannot work on this node. The message names the way that does.
    Refuse,
    /// It works, and breaks running workloads.
    Disrupt,
    /// What a key signed or encrypted is lost with it.
    DropKey,
    /// The node gets another name, and so another Node.
    Rename,
    /// It acts only at a boot.
    Reboot,
    /// It needs no consent, and the reader should know.
    Remark,
}

/// What a hazard is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// With the key's path in a secrets bundle, if bundles have one like it.
    Key(Option<&'static str>),
    /// The installer or the version of etcd.
    Image,
    /// The hostname or the name of the Node.
    Name,
    /// None of the subjects that callers tell apart.
    Other,
}

/// What is known of the machine that gets a change.
#[derive(Clone)]
pub struct MachineState<'a> {
    /// Rows about etcd and the Kubernetes control plane are skipped for a worker.
    pub role: Role,
    /// The release that it runs when the change reaches it.
    pub release: &'a Version,
    /// False before the bootstrap, when there are no workloads to break and no data in etcd.
    pub in_cluster: bool,
    /// It has a config, and is yet to install Talos and boot from the disk.
    pub awaits_install: bool,
    /// Those on its disks. If it does not tell, they are taken to be as its present config describes them.
    pub volumes: Option<Vec<Volume>>,
    /// Whether it booted with SecureBoot. None if that is not known.
    pub secure_boot: Option<bool>,
    /// The one that it runs with, without a domain. None if that is not known.
    pub hostname: Option<&'a str>,
    /// The name of its Node.
    pub nodename: Option<&'a str>,
    /// On a control plane: the config and release of each of the others.
    pub peers: Vec<(&'a Config, &'a Version)>,
}

/// A volume as it is on the disk.
#[derive(Clone, Debug, Default)]
pub struct Volume {
    /// As Talos names it: `EPHEMERAL`, or `u-data` for a user volume.
    pub id: String,
    /// False if the present config has not opened it. Then neither that config nor the fields below tell what it is.
    pub is_open: bool,
    /// As it is on the disk, which need not be what its config asks for.
    pub encrypted: bool,
    /// Empty if it is not known.
    pub filesystem: String,
}

impl<'a> MachineState<'a> {
    /// A member of a running cluster, of which nothing else is known.
    pub fn new(role: Role, release: &'a Version) -> Self {
        Self {
            role,
            release,
            in_cluster: true,
            awaits_install: false,
            volumes: None,
            secure_boot: None,
            hostname: None,
            nodename: None,
            peers: Vec::new(),
        }
    }

    fn is_control_plane(&self) -> bool {
        self.role == Role::ControlPlane
    }
}

/// Judges giving `new` to a machine that has `old`.
///
/// Disks, the installer and the Talos CA can lock a machine out before there is any cluster, so they are always judged.
pub fn of_config(old: &Config, new: &Config, machine: &MachineState<'_>) -> Vec<Hazard> {
    let configs = Pair { old, new };
    let mut hazards = volumes::judge(configs, machine);
    hazards.extend(installer::judge_config(configs, machine));
    hazards.extend(keys::judge(configs, machine));
    if machine.in_cluster {
        hazards.extend(etcd::judge(old, (new, machine.release), machine));
        hazards.extend(cluster::judge(configs, machine));
        hazards.extend(name::judge(configs, machine));
    }
    hazards.extend(boot::judge(configs, machine));
    hazards
}

/// Judges installing `installer`, of release `to`, on a machine that keeps `config`. All that it finds are refusals.
pub fn of_upgrade(config: &Config, installer: &str, to: &Version, machine: &MachineState<'_>) -> Vec<Hazard> {
    let mut hazards = Vec::from_iter(installer::judge(config, installer, machine));
    if machine.in_cluster {
        hazards.extend(etcd::judge(config, (config, to), machine));
    }
    hazards
}

impl Verdict {
    /// The word that lets the change go ahead. A remark needs none, and none lifts a refusal.
    pub fn permission(self) -> Option<Permission> {
        match self {
            Self::Disrupt => Some(Permission::Disrupt),
            Self::DropKey => Some(Permission::DropKey),
            Self::Rename => Some(Permission::Rename),
            Self::Reboot => Some(Permission::Reboot),
            Self::Refuse | Self::Remark => None,
        }
    }
}

impl Hazard {
    fn new(verdict: Verdict, topic: Topic, message: impl Into<String>) -> Self {
        Self { verdict, topic, message: message.into(), condition: None }
    }
}

#[cfg(test)]
pub(crate) mod tests;
