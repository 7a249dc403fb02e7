//! The scenarios. Each checks talforge's exit status and words, and then asks a node, Kubernetes or a disk.

mod config;
mod control_planes;
mod install;
mod network_boot;
mod outages;
mod policy;
mod removal;
mod rotation;
mod upgrade;
mod waits;

use anyhow::{Context, Result};

use super::lab::Lab;
use super::machine::{CP_1, CP_2, CP_3, Machine, WORKER};

pub struct Scenario {
    pub name: &'static str,
    pub summary: &'static str,
    /// The scenario whose end it starts from. With none, its machines are blank and in maintenance mode.
    pub after: Option<&'static str>,
    /// Those that run when it starts, and that the project lists.
    pub machines: &'static [Machine],
    pub run: fn(&mut Lab) -> Result<()>,
}

const READY: Option<&str> = Some("bring-up");
/// Saved while etcd waits for its image, and woken with the images still held.
pub const INSTALLED: Option<&str> = Some("missing-installer");
const THREE_READY: Option<&str> = Some("join");

/// Each comes after the one that it starts from.
pub const ALL: &[Scenario] = &[
    Scenario {
        name: "bring-up",
        summary: "a control plane and a worker go from blank disks to Ready",
        after: None,
        machines: &[CP_1, WORKER],
        run: install::bring_up,
    },
    Scenario {
        name: "wrong-disk",
        summary: "a disk that the machine lacks is refused, and the mended project installs",
        after: None,
        machines: &[CP_1],
        run: install::wrong_disk,
    },
    Scenario {
        name: "missing-installer",
        summary: "an installer that the registry lacks ends the wait, and the mended project installs",
        after: None,
        machines: &[CP_1],
        run: install::missing_installer,
    },
    Scenario {
        name: "bad-disk-key",
        summary: "a disk key that the machine cannot make ends the wait, and the mended project installs",
        after: None,
        machines: &[CP_1],
        run: install::bad_disk_key,
    },
    Scenario {
        name: "network-boot",
        summary: "`serve --configs` installs a BIOS machine on an old contract, which a reset then leaves reachable",
        after: None,
        machines: &[],
        run: network_boot::with_own_command_line,
    },
    Scenario {
        name: "blocked-time",
        summary: "a silent time server ends the wait, and the mended project bootstraps",
        after: INSTALLED,
        machines: &[CP_1],
        run: install::blocked_time,
    },
    Scenario {
        name: "killed-up",
        summary: "`up` is killed before and after the bootstrap, which happens once",
        after: INSTALLED,
        machines: &[CP_1],
        run: install::killed_up,
    },
    Scenario {
        name: "cni-hook",
        summary: "a cluster without a CNI says so, and is Ready once a hook has installed one",
        after: INSTALLED,
        machines: &[CP_1],
        run: policy::cni_hook,
    },
    Scenario {
        name: "missing-cni",
        summary: "a CNI's manifest that cannot be fetched ends the wait",
        after: INSTALLED,
        machines: &[CP_1],
        run: waits::missing_cni,
    },
    Scenario {
        name: "least-privilege",
        summary: "with no bundle, `os:reader` gives the status and `os:etcd:backup` a snapshot",
        after: READY,
        machines: &[CP_1],
        run: policy::least_privilege,
    },
    Scenario {
        name: "gated-reboot",
        summary: "an operator's reboot waits for its gates, runs its hooks and brings a staged config",
        after: READY,
        machines: &[CP_1],
        run: policy::gated_reboot,
    },
    Scenario {
        name: "live-change",
        summary: "a sysctl changes without a reboot",
        after: READY,
        machines: &[CP_1],
        run: config::live,
    },
    Scenario {
        name: "manifests",
        summary: "the plan names an edit that a sync undoes, and an object that left the config is pruned",
        after: READY,
        machines: &[CP_1],
        run: config::manifests,
    },
    Scenario {
        name: "tried-change",
        summary: "a network change is tried, and kept",
        after: READY,
        machines: &[CP_1],
        run: config::tried,
    },
    Scenario {
        name: "taken-back-change",
        summary: "a network change cuts the node off, and is taken back",
        after: READY,
        machines: &[CP_1],
        run: config::taken_back,
    },
    Scenario {
        name: "rebooting-change",
        summary: "a change needs `reboot`, and is done when the control plane is back",
        after: READY,
        machines: &[CP_1],
        run: config::rebooting,
    },
    Scenario {
        name: "broken-api-server",
        summary: "a bad audit policy fails the rollout, and the mended project heals it",
        after: READY,
        machines: &[CP_1],
        run: config::broken_api_server,
    },
    Scenario {
        name: "outages-live",
        summary: "a well cluster has no finding, and `doctor` names each cause and line that breaks a running worker",
        after: READY,
        machines: &[CP_1, WORKER],
        run: outages::live,
    },
    Scenario {
        name: "outages-boot",
        summary: "`doctor` names each cause and line that stops a worker's boot",
        after: READY,
        machines: &[CP_1, WORKER],
        run: outages::at_boot,
    },
    Scenario {
        name: "outages-control-plane",
        summary: "`doctor` names each cause and line that breaks a control plane",
        after: READY,
        machines: &[CP_1],
        run: outages::of_control_plane,
    },
    Scenario {
        name: "failed-settings",
        summary: "a setting that Talos cannot bring into force is a warning, or ends `apply` and a reboot's wait",
        after: READY,
        machines: &[CP_1, WORKER],
        run: waits::failed_settings,
    },
    Scenario {
        name: "cut-off",
        summary: "a kubelet that cannot register and a member that cannot join each end the wait",
        after: READY,
        machines: &[CP_1, WORKER],
        run: waits::cut_off,
    },
    Scenario {
        name: "new-endpoint",
        summary: "the endpoint moves to a new VIP, which needs `disrupt`",
        after: READY,
        machines: &[CP_1],
        run: config::new_endpoint,
    },
    Scenario {
        name: "disk-key",
        summary: "a worker's volume gets a new key and loses the old one, each with `reboot`",
        after: READY,
        machines: &[CP_1, WORKER],
        run: config::disk_key,
    },
    Scenario {
        name: "talos-upgrade",
        summary: "Talos is upgraded, and the cluster keeps its data",
        after: READY,
        machines: &[CP_1],
        run: upgrade::talos,
    },
    Scenario {
        name: "soaked-upgrade",
        summary: "a worker pulls its installer ahead, and is upgraded once the control plane has stayed well",
        after: READY,
        machines: &[CP_1, WORKER],
        run: upgrade::soaked,
    },
    Scenario {
        name: "kubernetes-upgrade",
        summary: "every component, the kubelet and the manifests are upgraded",
        after: READY,
        machines: &[CP_1],
        run: upgrade::kubernetes,
    },
    Scenario {
        name: "rotate-talos-ca",
        summary: "a rotation of the Talos CA is killed half way, and a second run finishes it",
        after: READY,
        machines: &[CP_1, WORKER],
        run: rotation::talos_ca,
    },
    Scenario {
        name: "rotate-kubernetes-ca",
        summary: "the Kubernetes CA is rotated",
        after: READY,
        machines: &[CP_1, WORKER],
        run: rotation::kubernetes_ca,
    },
    Scenario {
        name: "rotate-service-account",
        summary: "the key that signs the tokens of pods is rotated",
        after: READY,
        machines: &[CP_1, WORKER],
        run: rotation::service_account,
    },
    Scenario {
        name: "rotate-etcd-key",
        summary: "the key for Secrets is rotated, or before v1.14 that is refused",
        after: READY,
        machines: &[CP_1, WORKER],
        run: rotation::etcd_key,
    },
    Scenario {
        name: "rotate-tokens",
        summary: "the tokens with which machines join are rotated",
        after: READY,
        machines: &[CP_1, WORKER],
        run: rotation::tokens,
    },
    Scenario {
        name: "reset",
        summary: "swapped addresses are refused; a worker and then the cluster are wiped",
        after: READY,
        machines: &[CP_1, WORKER],
        run: removal::reset,
    },
    Scenario {
        name: "etcd-recover",
        summary: "etcd is lost, `up` refuses, and a snapshot brings the cluster back to Ready",
        after: READY,
        machines: &[CP_1, WORKER],
        run: removal::etcd_recover,
    },
    Scenario {
        name: "roll-back",
        summary: "a healthy cluster goes back to a snapshot once, and what it had is saved",
        after: READY,
        machines: &[CP_1],
        run: removal::roll_back,
    },
    Scenario {
        name: "join",
        summary: "two more control planes join",
        after: READY,
        machines: &[CP_1],
        run: control_planes::join,
    },
    Scenario {
        name: "rolling-reboot",
        summary: "three control planes reboot, and never two at once",
        after: THREE_READY,
        machines: &[CP_1, CP_2, CP_3],
        run: control_planes::rolling_reboot,
    },
    Scenario {
        name: "replacement",
        summary: "a dead control plane fails the drift check, is removed by name and is replaced",
        after: THREE_READY,
        machines: &[CP_1, CP_2, CP_3],
        run: control_planes::replacement,
    },
];

pub fn find(name: &str) -> Option<&'static Scenario> {
    ALL.iter().find(|scenario| scenario.name == name)
}

/// The scenarios of these names, or all if there are none.
pub fn choose(names: &[String]) -> Result<Vec<&'static Scenario>> {
    if names.is_empty() {
        return Ok(ALL.iter().collect());
    }
    names.iter().map(|name| find(name).with_context(|| format!("there is no scenario {name}; see --list"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_scenario_starts_from_an_earlier_one() {
        for (index, scenario) in ALL.iter().enumerate() {
            let is_earlier = |name| ALL[..index].iter().any(|earlier| earlier.name == name);
            assert!(!is_earlier(scenario.name), "{} is listed twice", scenario.name);
            assert!(scenario.after.is_none_or(is_earlier), "{} has no start", scenario.name);
        }
    }
}
