//! What holds for every plan, whichever command made it.

use std::collections::{HashMap, HashSet};

use talforge_config::identity::is_same_host;

use super::{Action, Permission, Plan, Request, Step};
use crate::Observation;
use crate::observe::{Identity, Observed, State};

/// Runs on the finished plan, so that a planner which forgets one of these cannot get a step past it.
pub(super) fn check(plan: &mut Plan, request: &Request, seen: &Observation) {
    let mut steps: HashMap<String, Vec<Step>> = HashMap::new();
    for step in plan.steps() {
        steps.entry(step.node.clone()).or_default().push(step.clone());
    }
    for node in &seen.nodes {
        let steps = steps.get(&node.name).map_or(&[][..], Vec::as_slice);
        if !node.selected && steps.is_empty() {
            continue;
        }
        let reasons =
            [wrong_machine(node, steps, seen), stuck_in_container(node, steps), unreadable_note(node, request)];
        for reason in reasons.into_iter().flatten() {
            plan.refuse(&node.name, reason);
        }
    }
    mark_skipped_drains(plan, seen);
    refuse_during_rotation(plan, request, seen);
}

/// The project's configs have one value, and would take from a node the other one that it needs just now.
fn refuse_during_rotation(plan: &mut Plan, request: &Request, seen: &Observation) {
    let (Request::Up { targets, .. } | Request::Apply { targets, .. }) = request else { return };
    let reason = match (seen.rotation_mark(), &targets.next_bundle) {
        (Some(mark), _) => {
            let secret = mark.split(':').next().unwrap_or_default();
            format!("a rotation is under way; finish it with `talforge secrets rotate {}`", secret.escape_debug())
        }
        (None, Some(file)) => {
            format!("{file} is of a rotation that has not ended; finish it with `talforge secrets rotate`")
        }
        (None, None) => return,
    };
    // The steps, and what speaks against them, follow only from the rotation.
    plan.stages.clear();
    plan.refusals.clear();
    plan.refuse(None, reason);
}

/// Why the machine at this node's address may not be the node. A step on the wrong one could wipe it.
fn wrong_machine(node: &Observed, steps: &[Step], seen: &Observation) -> Option<String> {
    let actual = match &node.state {
        State::Maintenance(machine) => return machine.impostor.clone(),
        State::Configured(running) => match &running.identity {
            Identity::Matches => return None,
            Identity::Impostor(reason) => return Some(reason.clone()),
            Identity::Misnamed(actual) => actual,
        },
        _ => return None,
    };
    let (wanted, address) = (node.hostname.as_ref()?, &node.address);
    let mut strangers = seen.kubernetes.iter().flat_map(|view| &view.strangers);
    if strangers.any(|other| other.ready && is_same_host(&other.name, wanted)) {
        return Some(format!(
            "the machine at {address} is another one: its hostname is {actual}, and the Node {wanted} is Ready elsewhere; correct the `address`"
        ));
    }
    // Whoever consents to the rename has read the machine's present name.
    let renames = steps.iter().any(|step| step.allow.contains(&Permission::Rename));
    let only_waits = steps.iter().all(|step| matches!(step.action, Action::Wait { .. }));
    (!renames && !only_waits).then(|| {
        format!(
            "the machine at {address} has the hostname {actual}, not {wanted}; correct the `address`, or if it is the right machine, give its `mac` or rename it with `talforge apply`"
        )
    })
}

/// Talos refuses these in a container, but only after the node has been drained for them.
fn stuck_in_container(node: &Observed, steps: &[Step]) -> Option<String> {
    let goes_down = |step: &Step| step.reboots || matches!(step.action, Action::Remove { wipe: Some(_), .. });
    (node.running()?.container && steps.iter().any(goes_down)).then(|| {
        "it runs in a container, where Talos cannot reboot, upgrade or reset; replace the container".to_owned()
    })
}

/// A later talforge may have left the note, and the node may be in the middle of anything.
fn unreadable_note(node: &Observed, request: &Request) -> Option<String> {
    let reads_notes = matches!(request, Request::Apply { .. } | Request::Reboot { .. } | Request::Rotate { .. });
    (reads_notes && node.kube.as_ref()?.unreadable_note).then(|| {
        "the annotation talforge.dev/step on its Node cannot be read; finish the step with the talforge that began it, or remove the annotation".to_owned()
    })
}

/// Says in the plan, and so in its digest, which nodes go down with their pods on them.
fn mark_skipped_drains(plan: &mut Plan, seen: &Observation) {
    let undrained: HashSet<&String> = seen.nodes.iter().filter(|node| !node.drains).map(|node| &node.name).collect();
    for step in plan.steps_mut().filter(|step| undrained.contains(&step.node)) {
        step.no_drain = match &mut step.action {
            Action::Remove { drain, .. } => std::mem::take(drain),
            Action::Reboot { .. } | Action::Upgrade { .. } | Action::Configure { .. } | Action::Rotate { .. } => {
                step.reboots
            }
            _ => false,
        };
        if step.no_drain {
            step.remarks.push("it is not drained: its pods stop, whatever their disruption budgets say".to_owned());
        }
    }
}
