//! Planning: a pure function of what is wanted and what the cluster reports.

mod apply;
mod config;
mod data;
mod folded;
mod guards;
mod hazards;
mod install;
mod kubernetes;
mod manifests;
mod partial;
mod policy;
mod reboot;
mod recover;
mod reset;
mod rotate;
mod summary;
mod talos;
mod text;

use talforge_api::Readiness;

pub(crate) use self::data::Situation;
pub use self::data::{Action, KeyChange, Method, Notice, Pace, Payload, Plan, Stage, Step, Wipe};
pub(crate) use self::install::{admit, lost_etcd};
pub use self::recover::RollBack;
pub use self::rotate::Rotation;
pub(crate) use self::rotate::Underway;
use crate::observe::Observed;
use crate::snapshot::Snapshot;
use crate::{Observation, Permission, Targets};

/// What a command wants of the cluster.
#[allow(missing_docs, reason = "`targets` is the same in each")]
pub enum Request {
    /// From nothing to Ready. It leaves configured machines as they are.
    Up {
        targets: Targets,
        /// By default as far as the config can get.
        wait: Option<Readiness>,
    },
    /// Brings the cluster to the project.
    Apply {
        targets: Targets,
        /// Live changes may go to control planes whatever etcd's health, since they may be its cure.
        outage: bool,
    },
    /// Drains and reboots the selected machines in turn.
    Reboot { power_cycle: bool },
    /// Takes the selected machines out of the cluster.
    Reset {
        /// Talos too, and powers off. Otherwise a machine comes back in maintenance mode.
        whole_disk: bool,
        /// Every machine is selected and the cluster ends, so there is no quorum to keep.
        everything: bool,
        /// Names or ids of etcd members, and names of Nodes, that the project does not list.
        unlisted: Vec<String>,
    },
    /// From a lost quorum back to Ready, or back to an earlier state.
    Recover { targets: Targets, snapshot: Snapshot, roll_back: RollBack },
    /// Replaces one secret on every machine.
    Rotate { targets: Targets, rotation: Box<Rotation> },
}

/// What it takes to meet the request, or why that cannot be done. It reads no clock and dials nothing, so the same
/// project and observation give the same digest: that is what lets a plan be reviewed now and run later.
pub fn plan(request: &Request, seen: &Observation) -> Plan {
    let mut plan = Plan::default();
    match request {
        Request::Up { targets, wait } => install::up(&mut plan, targets, *wait, seen),
        Request::Apply { targets, outage } => apply::apply(&mut plan, targets, *outage, seen),
        Request::Reboot { power_cycle } => reboot::reboot(&mut plan, *power_cycle, seen),
        Request::Reset { whole_disk, everything: true, .. } => reset::everything(&mut plan, *whole_disk, seen),
        Request::Reset { whole_disk, unlisted, .. } => reset::reset(&mut plan, *whole_disk, unlisted, seen),
        Request::Recover { targets, snapshot, roll_back } => {
            recover::recover(&mut plan, targets, snapshot, *roll_back, seen)
        }
        Request::Rotate { targets, rotation } => rotate::rotate(&mut plan, targets, rotation, seen),
    }
    policy::heed(&mut plan, request, seen);
    guards::check(&mut plan, request, seen);
    plan.situation = Situation {
        has_cluster: seen.exists(),
        has_quorum: seen.etcd.is_some(),
        // A recovery takes down the one that answers now.
        has_kubernetes: seen.kubernetes.is_ok() && !matches!(request, Request::Recover { .. }),
        has_ready_node: seen.kube_nodes().any(|node| node.ready),
    };
    plan.seal();
    plan
}

impl Plan {
    /// Adds steps that disturb their nodes: control planes one at a time, then workers in batches, group by group.
    ///
    /// One at a time, since etcd bears the loss of only one in three. An unwell control plane goes first, because the
    /// others wait for it to be well; the leader goes last, so that leadership moves only once. Control planes come
    /// before workers since no kubelet may be newer than an API server.
    fn roll(&mut self, title: &str, steps: Vec<(&Observed, Step)>, seen: &Observation) {
        let (mut control_planes, mut workers): (Vec<_>, Vec<_>) =
            steps.into_iter().partition(|(node, _)| node.is_control_plane());
        control_planes.sort_by_key(|(node, _)| {
            let sound = node.running().is_some_and(|running| running.status.is_ready_but_for_node());
            (sound, seen.etcd.as_ref().is_some_and(|etcd| etcd.leads(&node.name)))
        });
        self.add(title, Pace::ControlPlanes, control_planes.into_iter().map(|(_, step)| step).collect());

        let place = |(node, _): &(&Observed, Step)| (node.turn, node.max_unavailable);
        workers.sort_by_key(place);
        for alike in workers.chunk_by(|a, b| place(a) == place(b)) {
            let (turn, at_once) = place(&alike[0]);
            let title =
                seen.policy.order.get(turn).map_or_else(|| title.to_owned(), |group| format!("{title} ({group})"));
            self.add(&title, Pace::Workers { at_once }, alike.iter().map(|(_, step)| step.clone()).collect());
        }
    }
}

#[cfg(test)]
mod tests;
