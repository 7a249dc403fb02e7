//! Planning the removal of machines from their cluster.

use super::apply::skip_unreachable;
use super::data::Wipe;
use super::{Action, Pace, Plan, Step, install};
use crate::Observation;
use crate::observe::{Observed, State};

pub(super) fn reset(plan: &mut Plan, whole_disk: bool, seen: &Observation) {
    let (mut control_planes, workers): (Vec<_>, Vec<_>) = seen.selected().partition(|node| node.is_control_plane());
    // Workers first, since they may be reached through the control planes.
    let steps =
        workers.into_iter().filter_map(|node| Some((node, removal(plan, node, whole_disk, false, seen)?))).collect();
    plan.roll("Reset", steps, seen);

    let mut etcd = seen.etcd.clone();
    // Removing a dead member makes the quorum safer, so those go first.
    control_planes.sort_by_key(|node| {
        etcd.as_ref().and_then(|etcd| etcd.member(&node.name)).map(|member| (member.healthy, member.leader))
    });
    let mut steps = Vec::new();
    for node in control_planes {
        let obstacle = match &etcd {
            Some(etcd) => etcd.cannot_lose(&node.name),
            None if node.running().is_some_and(|running| running.etcd_data == Some(talforge_api::EtcdData::Empty)) => {
                None
            }
            None if matches!(node.state, State::Maintenance(_)) => None,
            None => Some("etcd has no quorum, so it cannot leave; see `talforge etcd recover`".to_owned()),
        };
        if let Some(reason) = obstacle {
            plan.refuse(&node.name, reason);
        } else if node.is_endpoint && seen.kubernetes.is_ok() {
            plan.refuse(&node.name, "the cluster's endpoint is its address; move the endpoint first");
        }
        let is_member = etcd.as_ref().is_some_and(|etcd| etcd.member(&node.name).is_some());
        steps.extend(removal(plan, node, whole_disk, is_member, seen));
        etcd = etcd.map(|etcd| etcd.without(&node.name));
    }
    if !steps.is_empty() && etcd.is_some_and(|etcd| etcd.voters() == 2) {
        plan.notice(None, "etcd is left with two members, and loses its quorum when either is down");
    }
    plan.add("Reset", Pace::ControlPlanes, steps);
}

fn removal(plan: &mut Plan, node: &Observed, whole_disk: bool, leave_etcd: bool, seen: &Observation) -> Option<Step> {
    let delete_node = node.kube.as_ref().map(|kube| kube.name.clone());
    let wipe = node.running().map(|_| wipe(whole_disk));
    if let State::Untrusted(reason) = &node.state {
        plan.refuse(&node.name, install::untrusted(reason));
    }
    if seen.kubernetes.is_err() && seen.exists() {
        plan.notice(&node.name, "Kubernetes does not answer, so its Node stays; run this again when it does");
    }
    if wipe.is_none() && !leave_etcd && delete_node.is_none() {
        plan.notice(&node.name, "it is not part of the cluster");
        return None;
    }
    // Pods cannot leave a node whose kubelet is gone.
    let drain = wipe.is_some() && node.kube.as_ref().is_some_and(|kube| kube.ready);
    let step = Step::new(&node.name, Action::Remove { drain, leave_etcd, wipe, delete_node });
    Some(match &node.state {
        State::Silent(_) => step.remark("it does not answer, so it is not wiped and keeps the cluster's secrets"),
        _ => step,
    })
}

pub(super) fn everything(plan: &mut Plan, whole_disk: bool, seen: &Observation) {
    seen.selected().for_each(|node| skip_unreachable(plan, node));
    for (title, control_planes) in [("Reset the workers", false), ("Reset the control planes", true)] {
        let nodes =
            seen.selected().filter(|node| node.is_control_plane() == control_planes && node.running().is_some());
        let action =
            Action::Remove { drain: false, leave_etcd: false, wipe: Some(wipe(whole_disk)), delete_node: None };
        plan.add(title, Pace::Together, nodes.map(|node| Step::new(&node.name, action.clone())).collect());
    }
    if plan.changes_anything() {
        plan.notice(None, "this ends the cluster: etcd and everything in it is lost");
    }
}

fn wipe(whole_disk: bool) -> Wipe {
    if whole_disk { Wipe::SystemDisk } else { Wipe::ConfigAndData }
}
