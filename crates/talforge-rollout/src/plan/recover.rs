//! Planning the way back from a lost quorum, or to an earlier snapshot.

use talforge_api::{EtcdData, Readiness};
use talforge_config::Config;

use super::apply::skip_unreachable;
use super::{Action, Pace, Plan, Step, install};
use crate::observe::State;
use crate::snapshot::{Origin, Snapshot};
use crate::{Observation, Targets};

/// Whether a recovery may wipe an etcd that has a quorum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RollBack {
    /// It may not.
    #[default]
    No,
    /// Unless it was last restored from this very snapshot, as it is after a run that was killed late.
    Once,
    /// Even then.
    Again,
}

/// This wipes every control plane, so it refuses on any doubt: a sign of a quorum, another cluster's snapshot, or a
/// control plane that cannot be cleared and would bring the old cluster back.
pub(super) fn recover(
    plan: &mut Plan,
    targets: &Targets,
    snapshot: &Snapshot,
    roll_back: RollBack,
    seen: &Observation,
) {
    let Some(first) = seen.control_planes().next() else {
        return plan.refuse(None, "the project has no control plane");
    };
    let origin = snapshot.origin(&targets.secrets);
    let is_done = seen.is_restored && roll_back != RollBack::Again && origin != Origin::Foreign;
    if is_done && seen.etcd.is_some() {
        plan.notice(None, "etcd was last restored from this very snapshot, so nothing is wiped and what was written since stays; `--roll-back --again` goes back to it once more");
        return see_up(plan, targets, &first.name, snapshot, seen);
    }
    let may_end_quorum = roll_back != RollBack::No && !is_done;
    if seen.etcd.is_some() && !may_end_quorum {
        return plan.refuse(None, "etcd has a quorum, so there is nothing to recover; `talforge reset` removes a broken member, `talforge up` waits for the nodes, and `--roll-back` goes back to the snapshot all the same");
    }
    if origin == Origin::Foreign {
        plan.refuse(None, "the snapshot is another cluster's, or from before a change of CA: its Kubernetes CA is not the one in this project's secrets");
    }
    if let Some(sign) = &seen.sign_of_quorum {
        // What answers may be control planes that the project has lost sight of, which no step here would wipe or save.
        let has_data = seen.control_planes().any(|node| node.running().is_some_and(|running| running.has_etcd_data()));
        if !may_end_quorum || !has_data {
            plan.refuse(
                None,
                format_args!(
                    "etcd may still have a quorum: {sign}; if it was lost a moment ago, try again in a minute"
                ),
            );
        }
    }
    // It would go on with the old data.
    for member in seen.unlisted_members() {
        plan.refuse(None, member.as_unlisted());
    }
    if !plan.refusals.is_empty() {
        return;
    }
    let roll_back = seen.etcd.is_some() || seen.sign_of_quorum.is_some();
    let mut clearing = Vec::new();
    for (node, target) in targets.pair(seen.control_planes()) {
        match &node.state {
            State::Configured(running) if running.config.as_ref().is_ok_and(Config::founds_etcd_by_itself) => {
                plan.refuse(&node.name, "its machine.type is init, so it would found an empty cluster by itself");
            }
            // Beside a quorum, one that is empty now may have joined it by the time of the restore.
            State::Configured(running) if running.etcd_data == Some(EtcdData::Empty) && !roll_back => {}
            State::Configured(_) => clearing.push(Step::new(&node.name, Action::WipeEtcd { roll_back })),
            State::Maintenance(_) => clearing.push(install::install_step(plan, node, target, Readiness::Configured, false)),
            State::Untrusted(reason) => plan.refuse(&node.name, reason),
            State::Silent(_) | State::NotAsked => plan.refuse(
                &node.name,
                "it does not answer, and could come back with the old cluster's data; start it or let it finish its reboot, or take it out of the project if it is gone for good",
            ),
        }
    }
    plan.add("Save what is wiped", Pace::Together, saving(&clearing, seen));
    plan.add("Clear the control planes", Pace::Together, clearing);
    let mut restore = Step::new(&first.name, Action::Restore { snapshot: snapshot.clone() });
    if origin == Origin::Unknown {
        restore = restore.remark("the snapshot names no Kubernetes CA, so nothing shows that it is this cluster's");
    }
    if roll_back {
        restore = restore.remark("the cluster works now, and Kubernetes is down until this is done");
    }
    plan.add(
        "Restore",
        Pace::Together,
        vec![restore.remark("whatever was written to the cluster after the snapshot is lost")],
    );
    see_up(plan, targets, &first.name, snapshot, seen);
}

/// One snapshot stands for all members of a quorum. Without one, each may have writes that the others lack.
fn saving(clearing: &[Step], seen: &Observation) -> Vec<Step> {
    let members = seen.etcd.iter().flat_map(|etcd| &etcd.members);
    let source = members.filter(|member| member.healthy && !member.learner).max_by_key(|member| member.leader);
    let source = source.and_then(|member| member.machine.as_ref());
    let is_covered =
        |name: &str| source.is_some() && seen.etcd.as_ref().is_some_and(|etcd| etcd.member(name).is_some());
    let wiped = clearing.iter().filter(|step| matches!(step.action, Action::WipeEtcd { .. })).map(|step| &step.node);
    let needed = wiped.filter(|name| source == Some(name) || !is_covered(name));
    needed.map(|name| Step::new(name, Action::SaveEtcd { has_quorum: source == Some(name) })).collect()
}

/// What follows the restore on `first`.
fn see_up(plan: &mut Plan, targets: &Targets, first: &str, snapshot: &Snapshot, seen: &Observation) {
    let workers = seen.selected().filter(|node| !node.is_control_plane());
    for node in workers.clone() {
        skip_unreachable(plan, node);
    }
    let wait = |node| install::wait_step(node, targets.readiness());
    plan.add("Wait", Pace::Together, seen.control_planes().map(wait).collect());
    let record = Action::RecordRestore { snapshot: snapshot.summary().sha256.clone() };
    plan.add("Record", Pace::Together, vec![Step::new(first, record)]);
    // Until there is an API server, a worker reports what it last heard of its Node, which is that it is Ready.
    plan.add("Wait", Pace::Together, workers.filter(|node| node.running().is_some()).map(wait).collect());
}
