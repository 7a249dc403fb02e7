//! Planning the removal of machines from their cluster.

use talforge_config::Platform;

use super::apply::skip_unreachable;
use super::data::Wipe;
use super::install::NO_STATE_KEY;
use super::{Action, Pace, Plan, Step};
use crate::Observation;
use crate::observe::{Etcd, Observed, State, hex_id};

/// Why other commands leave such a machine alone: it may have left etcd already.
pub(super) const INTERRUPTED_RESET: &str = "its reset was interrupted; run `talforge reset` for it again";

/// Each removal is judged against etcd as the removals before it leave it, so that the last of several is as safe as
/// the first.
pub(super) fn reset(plan: &mut Plan, whole_disk: bool, unlisted: &[String], seen: &Observation) {
    refuse_keyless(plan, seen);
    foresee_next_boot(plan, whole_disk, seen);
    let mut etcd = seen.etcd.clone();
    let steps = unlisted.iter().filter_map(|name| remove_unlisted(plan, name, etcd.as_mut(), seen)).collect();
    plan.add("Remove what the project does not list", Pace::ControlPlanes, steps);

    let (mut control_planes, workers): (Vec<_>, Vec<_>) = seen.selected().partition(|node| node.is_control_plane());
    // Workers first, since they may be reached through the control planes.
    let steps =
        workers.into_iter().filter_map(|node| Some((node, removal(plan, node, whole_disk, false, seen)?))).collect();
    plan.roll("Reset", steps, seen);

    // Removing a dead member makes the quorum safer, so those go first.
    control_planes.sort_by_key(|node| {
        etcd.as_ref().and_then(|etcd| etcd.member(&node.name)).map(|member| (member.healthy, member.leader))
    });
    let mut steps = Vec::new();
    for node in control_planes {
        let obstacle = match &etcd {
            Some(etcd) => etcd.cannot_lose(&node.name).map(|reason| reason.to_string()),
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
    if etcd.is_some_and(|etcd| etcd.voters() == 2) && seen.etcd.as_ref().is_some_and(|etcd| etcd.voters() > 2) {
        plan.notice(None, "etcd is left with two members, and loses its quorum when either is down");
    }
    plan.add("Reset", Pace::ControlPlanes, steps);
}

/// Takes the member out of `etcd` too, which is the cluster as the steps so far leave it.
fn remove_unlisted(plan: &mut Plan, name: &String, etcd: Option<&mut Etcd>, seen: &Observation) -> Option<Step> {
    let (member, node) = seen.unlisted(name);
    let is_ready = node.is_some_and(|node| node.ready);
    if let (Some(member), Some(etcd)) = (member, etcd) {
        if let Some(reason) = etcd.cannot_lose_member(member) {
            plan.refuse(name, reason);
        }
        etcd.members.retain(|other| other.id != member.id);
    } else if is_ready {
        plan.refuse(name, "its Node is Ready; list it in the project again, so that it can be drained and wiped");
        return None;
    } else if node.is_none() {
        return None;
    }
    let (member, delete_node) = (member.map(|member| hex_id(member.id)), node.map(|node| node.name.clone()));
    let step = Step::new(name, Action::RemoveUnlisted { member, delete_node })
        .remark("the project does not list it, so it is not wiped and keeps the cluster's secrets");
    Some(if is_ready { step.remark("its Node is still Ready: make sure that the machine is gone") } else { step })
}

/// The disks that go with the system disk. Talos erases every disk that holds one of its own volumes, and so whatever
/// else is on it.
fn erased_disks(plan: &mut Plan, node: &Observed, whole_disk: bool) -> Vec<String> {
    let (true, Some(running)) = (whole_disk, node.running()) else { return Vec::new() };
    if !running.installed {
        plan.refuse(&node.name, "Talos is not installed on it, so it has no system disk to wipe");
        return Vec::new();
    }
    running.disks.iter().map(ToString::to_string).collect()
}

fn removal(plan: &mut Plan, node: &Observed, whole_disk: bool, leave_etcd: bool, seen: &Observation) -> Option<Step> {
    let delete_node = node.kube.as_ref().map(|kube| kube.name.clone());
    let wipe = node.running().map(|_| wipe(whole_disk));
    if let State::Untrusted(reason) = &node.state {
        plan.refuse(&node.name, reason);
    }
    if seen.kubernetes.is_err() && seen.is_founded() {
        plan.notice(&node.name, "Kubernetes does not answer, so its Node stays; run this again when it does");
    }
    if wipe.is_none() && !leave_etcd && delete_node.is_none() {
        plan.notice(&node.name, "it is not part of the cluster");
        return None;
    }
    // Pods cannot leave a node whose kubelet is gone.
    let drain = wipe.is_some() && node.kube.as_ref().is_some_and(|kube| kube.ready);
    let disks = erased_disks(plan, node, whole_disk);
    let step =
        Step::new(&node.name, Action::Remove { drain, leave_etcd, wipe, delete_node, disks, ends_cluster: false });
    Some(match &node.state {
        State::Silent(_) => step.remark("it does not answer, so it is not wiped and keeps the cluster's secrets"),
        _ => step,
    })
}

/// No drains and no leaving: there will be nowhere for pods to go, and no quorum to keep.
pub(super) fn everything(plan: &mut Plan, whole_disk: bool, seen: &Observation) {
    refuse_keyless(plan, seen);
    foresee_next_boot(plan, whole_disk, seen);
    for node in seen.selected() {
        skip_unreachable(plan, node);
    }
    for (title, control_planes) in [("Reset the workers", false), ("Reset the control planes", true)] {
        let nodes =
            seen.selected().filter(|node| node.is_control_plane() == control_planes && node.running().is_some());
        let step = |node: &Observed| {
            let (wipe, disks) = (Some(wipe(whole_disk)), erased_disks(plan, node, whole_disk));
            Step::new(
                &node.name,
                Action::Remove { drain: false, leave_etcd: false, wipe, delete_node: None, disks, ends_cluster: true },
            )
        };
        let steps = nodes.map(step).collect();
        plan.add(title, Pace::Together, steps);
    }
    if plan.changes_anything() {
        plan.notice(None, "this ends the cluster: etcd and everything in it is lost");
    }
}

fn refuse_keyless(plan: &mut Plan, seen: &Observation) {
    for node in seen.selected().filter(|node| node.running().is_some_and(|running| running.lacks_state_key)) {
        plan.refuse(&node.name, NO_STATE_KEY);
    }
}

/// Talos asks its platform for a config at every boot with none saved, and enters maintenance mode only if there is none.
fn foresee_next_boot(plan: &mut Plan, whole_disk: bool, seen: &Observation) {
    for node in seen.selected() {
        let Some(running) = node.running().filter(|running| running.installed && !whole_disk) else { continue };
        match (running.platform, running.config_source.as_deref()) {
            (Some(Platform::Metal), None | Some("none")) | (None, _) => {}
            (Some(Platform::Metal), Some(source)) if is_one_time_url(source) => plan.refuse(
                &node.name,
                "its boot menu has a one-time URL of `serve --configs`, so after a reset it would wait for that and \
                 never answer; reset it with --wipe-system-disk, and boot it from the network again",
            ),
            // The URL is not shown, since it may hold a token.
            (Some(Platform::Metal), Some(_)) => plan.notice(
                &node.name,
                "it boots with `talos.config`, so it will get a config from there again, or wait for one, and not \
                 enter maintenance mode; --wipe-system-disk avoids that",
            ),
            (Some(platform), _) if platform.facts().rereads_user_data => plan.notice(
                &node.name,
                format!(
                    "if {platform} still has user data for it, it will come back with that config and rejoin; remove \
                     the user data first, or use --wipe-system-disk"
                ),
            ),
            (Some(_), _) => {}
        }
    }
}

/// `serve` puts a token of 32 hexadecimal digits under `/config/`.
fn is_one_time_url(url: &str) -> bool {
    url.rsplit_once("/config/").is_some_and(|(_, token)| hex::decode(token).is_ok_and(|bytes| bytes.len() == 16))
}

fn wipe(whole_disk: bool) -> Wipe {
    if whole_disk { Wipe::SystemDisk } else { Wipe::ConfigAndData }
}
