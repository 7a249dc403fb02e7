//! Planning the way back from a lost quorum.

use talforge_api::{EtcdData, Readiness};
use talforge_config::Config;

use super::apply::skip_unreachable;
use super::{Action, Pace, Plan, Step, install};
use crate::observe::State;
use crate::snapshot::{Origin, Snapshot};
use crate::{Observation, Targets};

/// This wipes every control plane, so it refuses on any doubt: a sign of a quorum, another cluster's snapshot, or a
/// control plane that cannot be cleared and would bring the old cluster back.
pub(super) fn recover(plan: &mut Plan, targets: &Targets, snapshot: &Snapshot, seen: &Observation) {
    let Some(first) = seen.control_planes().next() else {
        return plan.refuse(None, "the project has no control plane");
    };
    if seen.etcd.is_some() {
        return plan.refuse(None, "etcd has a quorum, so there is nothing to recover; `talforge reset` removes a broken member, and `talforge up` waits for the nodes");
    }
    let origin = snapshot.origin(&targets.secrets);
    if origin == Origin::Foreign {
        plan.refuse(None, "the snapshot is another cluster's, or from before a change of CA: its Kubernetes CA is not the one in this project's secrets");
    }
    if let Some(sign) = &seen.sign_of_quorum {
        plan.refuse(
            None,
            format_args!("etcd may still have a quorum: {sign}; if it was lost a moment ago, try again in a minute"),
        );
    }
    if !plan.refusals.is_empty() {
        return;
    }
    let mut clearing = Vec::new();
    for (node, target) in targets.pair(seen.control_planes()) {
        match &node.state {
            State::Configured(running) if running.config.as_ref().is_ok_and(Config::founds_etcd_by_itself) => {
                plan.refuse(&node.name, "its machine.type is init, so it would found an empty cluster by itself");
            }
            State::Configured(running) if running.etcd_data == Some(EtcdData::Empty) => {}
            State::Configured(_) => clearing.push(Step::new(&node.name, Action::WipeEtcd)),
            State::Maintenance(_) => clearing.push(install::install_step(plan, node, target, Readiness::Configured, false)),
            State::Untrusted(reason) => plan.refuse(&node.name, reason),
            State::Silent(_) | State::NotAsked => plan.refuse(
                &node.name,
                "it does not answer, and could come back with the old cluster's data; start it, or take it out of the project if it is gone for good",
            ),
        }
    }
    plan.add("Clear the control planes", Pace::Together, clearing);
    let mut restore = Step::new(&first.name, Action::Restore { snapshot: snapshot.clone() });
    if origin == Origin::Unknown {
        restore = restore.remark("the snapshot names no Kubernetes CA, so nothing shows that it is this cluster's");
    }
    plan.add(
        "Restore",
        Pace::Together,
        vec![restore.remark("whatever was written to the cluster after the snapshot is lost")],
    );

    let workers = seen.selected().filter(|node| !node.is_control_plane());
    for node in workers.clone() {
        skip_unreachable(plan, node);
    }
    let wait = |node| install::wait_step(node, targets.readiness());
    plan.add("Wait", Pace::Together, seen.control_planes().map(wait).collect());
    // Until there is an API server, a worker reports what it last heard of its Node, which is that it is Ready.
    plan.add("Wait", Pace::Together, workers.filter(|node| node.running().is_some()).map(wait).collect());
}
