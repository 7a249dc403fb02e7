//! What runs where, in the form that `status` prints.

mod drift;
mod goals;
mod pools;
#[cfg(test)]
mod tests;

use serde::Serialize;
use talforge_api::EtcdData;
use talforge_config::{Role, Version};

pub use self::drift::{Behind, Drift};
pub(crate) use self::goals::Goals;
pub use self::pools::{PoolStatus, Release};
use crate::Observation;
use crate::kubernetes::{KubeError, Pending};
use crate::observe::{Observed, State};

/// The state of a cluster. Its JSON is what scripts read, so its keys stay.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The picked ones, in the project's order.
    pub nodes: Vec<NodeStatus>,
    /// `None` without a quorum.
    pub etcd: Option<EtcdStatus>,
    /// Why Kubernetes gave no answer.
    pub kubernetes_error: Option<String>,
    /// Nodes and etcd members that the project does not list.
    pub unlisted: Vec<String>,
    /// The picked ones that have a selector.
    pub pools: Vec<PoolStatus>,
    /// Every picked machine is well. If any has a config, etcd is whole too, and Kubernetes answers if it is asked.
    pub well: bool,
    /// A picked machine or pool is known to differ from the project.
    pub behind: bool,
    /// Otherwise only the releases of Talos are compared.
    pub project_renders: bool,
}

/// etcd, by the member that has the latest view of it.
#[derive(Serialize)]
pub struct EtcdStatus {
    /// Learners too.
    pub members: usize,
    /// Those that said so themselves.
    pub healthy: usize,
    /// Such as `NOSPACE on cp-1`. A control plane that runs a cluster of its own counts as one.
    pub alarms: Vec<String>,
}

/// One machine. What could not be asked is `None`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    /// The project's name for it.
    pub name: String,
    /// The project's word, not the machine's. A difference is among the remarks.
    pub role: Role,
    /// Where the project says that it answers.
    pub address: String,
    /// `unknown`, `untrusted`, `maintenance`, or the stage of a configured machine.
    pub state: String,
    /// False for `unknown` and `untrusted`.
    pub answers: bool,
    /// Talos's verdict, which includes that its Node is Ready.
    pub ready: bool,
    /// The booted release.
    pub talos: Option<Version>,
    /// Of the booted image, if a factory made it.
    pub schematic: Option<String>,
    /// The release that its Node reports. A machine that is off still has one.
    pub kubelet: Option<String>,
    /// `leader`, `follower`, `learner`, `unhealthy`, `waiting` or `no-quorum`. It is `member` where Talos tells
    /// neither who leads nor of alarms.
    pub etcd: Option<&'static str>,
    /// By anybody.
    pub cordoned: bool,
    /// Whatever is amiss.
    pub remarks: Vec<String>,
    /// It is the machine that the project means, and is ready or waits for its first config.
    pub well: bool,
    /// How it compares with the project.
    #[serde(flatten)]
    pub drift: Drift,
}

impl Observation {
    /// What was seen, for people and scripts.
    pub fn status(&self) -> Status {
        let nodes: Vec<_> = self.selected().map(|node| self.node_status(node)).collect();
        let pools = self.pools();
        let kubernetes_is_well = matches!(self.kubernetes, Ok(_) | Err(KubeError::NoLogin));
        let is_whole = self.etcd.as_ref().is_some_and(|etcd| etcd.flaw(&[]).is_none()) && kubernetes_is_well;
        let is_new = self.nodes.iter().all(|node| node.running().is_none());
        Status {
            well: nodes.iter().all(|node| node.well) && (is_whole || is_new && !nodes.is_empty()),
            behind: nodes.iter().any(|node| !node.drift.behind.is_empty()) || pools.iter().any(|pool| pool.behind > 0),
            project_renders: self.goals.renders,
            nodes,
            pools,
            etcd: self.etcd.as_ref().map(|etcd| EtcdStatus {
                members: etcd.members.len(),
                healthy: etcd.members.iter().filter(|member| member.healthy).count(),
                alarms: etcd.alarms.clone(),
            }),
            kubernetes_error: self.kubernetes.as_ref().err().map(ToString::to_string),
            unlisted: self.strangers().into_iter().map(str::to_owned).collect(),
        }
    }

    fn node_status(&self, node: &Observed) -> NodeStatus {
        let (state, talos, mut remarks) = match &node.state {
            State::NotAsked => ("unknown".to_owned(), None, Vec::new()),
            State::Silent(reason) => ("unknown".to_owned(), None, vec![reason.clone()]),
            State::Untrusted(reason) => ("untrusted".to_owned(), None, vec![reason.clone()]),
            State::Maintenance(machine) => {
                ("maintenance".to_owned(), machine.release.clone(), machine.impostor.iter().cloned().collect())
            }
            State::Configured(running) => {
                let unmet = running.status.unmet.iter().map(|condition| condition.reason.clone());
                let unsaved = running.unsaved.then(|| "it has a staged or tried config".to_owned());
                let remarks = running.identity.impostor().cloned().into_iter().chain(unmet).chain(unsaved);
                let remarks = remarks.chain(running.config_fault().cloned()).collect();
                (running.status.stage.to_string(), Some(running.release.clone()), remarks)
            }
        };
        remarks.extend(node.note().map(|note| {
            let step = match note.step {
                Pending::Try | Pending::Config => "a config change",
                Pending::Reboot => "a reboot",
                Pending::Upgrade => "an upgrade",
                Pending::Reset => "a reset",
            };
            format!("{step} is under way, or was interrupted")
        }));
        if node.kube.as_ref().is_some_and(|kube| kube.unreadable_note) {
            remarks.push("its Node has the note of an unfinished step, which this talforge cannot read".to_owned());
        }
        NodeStatus {
            name: node.name.clone(),
            role: node.role,
            address: node.address.clone(),
            state,
            answers: matches!(node.state, State::Maintenance(_) | State::Configured(_)),
            ready: node.running().is_some_and(|running| running.status.is_ready()),
            talos,
            schematic: match &node.state {
                State::Maintenance(machine) => machine.schematic.clone(),
                State::Configured(running) => running.schematic.clone(),
                _ => None,
            },
            kubelet: node.kube.as_ref().map(|kube| kube.kubelet.clone()),
            etcd: self.membership(node),
            cordoned: node.kube.as_ref().is_some_and(|kube| kube.cordoned),
            remarks,
            well: is_well(node),
            drift: self.drift(node),
        }
    }

    fn membership(&self, node: &Observed) -> Option<&'static str> {
        match self.etcd.as_ref().and_then(|etcd| etcd.member(&node.name)) {
            Some(member) if member.learner => Some("learner"),
            Some(member) if !member.healthy => Some("unhealthy"),
            Some(_) if self.etcd.iter().flat_map(|etcd| &etcd.members).all(|member| !member.leader) => Some("member"),
            Some(member) => Some(if member.leader { "leader" } else { "follower" }),
            None => match node.running()?.etcd_data.as_ref()? {
                EtcdData::Present => Some("no-quorum"),
                _ => Some("waiting"),
            },
        }
    }
}

fn is_well(node: &Observed) -> bool {
    let is_sound = match &node.state {
        State::Maintenance(machine) => machine.impostor.is_none(),
        State::Configured(running) => {
            running.status.is_ready() && running.identity.impostor().is_none() && running.config_fault().is_none()
        }
        _ => false,
    };
    is_sound && !node.kube.as_ref().is_some_and(|kube| kube.unreadable_note)
}
