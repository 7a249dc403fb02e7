//! Planning a rolling reboot.

use super::apply::{check_etcd, skip_unreachable};
use super::install::NO_STATE_KEY;
use super::reset::INTERRUPTED_RESET;
use super::{Action, Pace, Plan, Step};
use crate::Observation;
use crate::kubernetes::Pending;
use crate::observe::{NoConfig, Observed, State};

/// Nodes with an unfinished step and ailing members go first, since etcd has to be whole before a sound one goes down.
pub(super) fn reboot(plan: &mut Plan, power_cycle: bool, seen: &Observation) {
    let (mut finished, mut first, mut rest) = (Vec::new(), Vec::new(), Vec::new());
    for node in seen.selected() {
        skip_unreachable(plan, node);
        if matches!(node.state, State::Maintenance(_)) {
            plan.skip(&node.name, "it is in maintenance mode, where Talos takes no reboot");
        }
        let Some(running) = node.running() else { continue };
        if running.lacks_state_key {
            plan.skip(&node.name, NO_STATE_KEY);
            continue;
        }
        if !running.installed {
            plan.skip(
                &node.name,
                "Talos is not installed on it, so a reboot would drop its config; `talforge reset` does that",
            );
            continue;
        }
        let mut step = Step::new(&node.name, Action::Reboot { power_cycle });
        if running.unsaved {
            step = step.remark("it has a staged or tried config, so it comes back with another config");
        }
        if matches!(running.config, Err(NoConfig::Denied)) {
            plan.notice(None, "only os:admin sees a staged config; a node that has one comes back with it");
        }
        match (node.note(), node.unfinished()) {
            (Some(note), None) if note.step == Pending::Reboot => finished.push(Step::new(&node.name, Action::Finish)),
            (Some(note), _) if note.step == Pending::Reset => plan.skip(&node.name, INTERRUPTED_RESET),
            (_, Some(Pending::Upgrade)) => {
                plan.skip(&node.name, "its upgrade was interrupted; `talforge apply` finishes it")
            }
            (Some(_), _) => first.push((node, step)),
            (None, _) if is_ailing_member(node, seen) => first.push((node, step)),
            (None, _) => rest.push((node, step)),
        }
    }
    plan.add("Finish earlier steps", Pace::Together, finished);
    plan.roll("Reboot", first, seen);
    let disturbs_sound_members = rest.iter().any(|(node, _)| node.is_control_plane());
    plan.roll("Reboot", rest, seen);
    // A member that is down already takes nothing from the quorum, and a reboot is often its cure.
    if disturbs_sound_members {
        check_etcd(plan, false, seen);
    }
}

fn is_ailing_member(node: &Observed, seen: &Observation) -> bool {
    node.is_control_plane()
        && seen.etcd.as_ref().and_then(|etcd| etcd.member(&node.name)).is_none_or(|member| !member.healthy)
}
