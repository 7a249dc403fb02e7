//! Planning the way from maintenance mode to Ready.

use talforge_api::install::{self, Choice};
use talforge_api::{BlockDevice, Readiness};
use talforge_config::{Config, diff, hazard};

use super::{Action, Method, Pace, Payload, Permission, Plan, Step, policy};
use crate::observe::{Observed, Running, State, Unconfigured};
use crate::target::{NodeTarget, Rules};
use crate::{Observation, Targets};

/// Why such a machine is neither rebooted nor reset.
pub(super) const NO_STATE_KEY: &str = "it cannot make the key of its volume STATE, and Talos does not go down before it has; \
    mend the key and run `talforge apply`, or switch the machine off and on";

/// One stage in which every step runs at once: workers cannot come up before a control plane has, and the bootstrap
/// waits for the control planes, so nothing is gained by an order.
pub(super) fn up(plan: &mut Plan, targets: &Targets, wait: Option<Readiness>, seen: &Observation) {
    if let Some(evidence) = seen.lost_etcd() {
        return plan.refuse(None, lost_etcd(evidence));
    }
    let mut until = wait.unwrap_or_else(|| targets.readiness());
    let mut bootstrap = None;
    if !seen.is_founded() {
        let left_out =
            |node: &&Observed| !node.selected && matches!(node.state, State::Maintenance(_) | State::Untrusted(_));
        let left_out: Vec<_> = seen.control_planes().filter(left_out).map(|node| node.name.as_str()).collect();
        if left_out.is_empty() {
            bootstrap = bootstrap_step(targets, seen);
        } else {
            until = Readiness::Configured;
            plan.skip(None, format_args!(
                "etcd is not bootstrapped until every control plane reports that it has no data, and {} cannot yet; run the command again without picking nodes",
                left_out.join(", ")
            ));
        }
    }

    check_joins(plan, targets, seen);
    // The hooks may install the CNI, so no Node is waited for to be Ready before they have run.
    let runs_hooks = seen.owes_bootstrap_hooks() && until > Readiness::Configured;
    let (in_the_end, until) = (until, if runs_hooks { until.min(Readiness::Registered) } else { until });
    let mut steps = Vec::new();
    for (node, target) in targets.pair(seen.selected()) {
        match &node.state {
            State::Configured(running) if has_reached(running, node, until) => {}
            State::Configured(running) => {
                let is_sent = plan.steps().any(|step| step.node == node.name);
                if !is_sent && running.config.as_ref().is_ok_and(|config| !diff::is_same(config, &target.config)) {
                    plan.notice(&node.name, "its config is not the project's; `talforge apply` sends that");
                }
                steps.push(wait_step(node, until));
            }
            State::Untrusted(reason) => plan.refuse(&node.name, reason),
            _ => steps.push(install_step(plan, node, target, until, false)),
        }
    }
    steps.extend(bootstrap);
    plan.add("Bring up", Pace::Together, steps);
    if runs_hooks {
        policy::after_bootstrap(plan, in_the_end, seen);
    }
}

/// Refuses a new control plane whose etcd would crash as soon as it had joined, and so leave a learner behind.
pub(super) fn check_joins(plan: &mut Plan, targets: &Targets, seen: &Observation) {
    let with_data = seen.control_planes().filter_map(Observed::running).filter(|running| running.has_etcd_data());
    let mut members: Vec<_> =
        with_data.filter_map(|running| Some((running.config.as_ref().ok()?, &running.release))).collect();
    if !seen.is_founded() {
        members.extend(targets.pair(seen.control_planes().take(1)).map(|(_, first)| (&first.config, &first.talos)));
    }
    for (node, target) in targets.pair(seen.control_planes().filter(|node| node.selected)) {
        let State::Maintenance(machine) = &node.state else { continue };
        let release = if machine.installed { machine.release.as_ref() } else { None };
        if let Some(hazard) = hazard::of_join(&target.config, release.unwrap_or(&target.talos), &members) {
            plan.refuse(&node.name, hazard.message);
        }
    }
}

/// Why no cluster is founded although no control plane has etcd data. An empty one would come up Ready, and the
/// workers would then stop every pod that it does not know.
pub(crate) fn lost_etcd(evidence: &str) -> String {
    format!(
        "no control plane has etcd data, but the cluster has run before ({evidence}); restore it with `talforge etcd recover`, or start anew after `talforge reset --all`"
    )
}

pub(super) fn wait_step(node: &Observed, until: Readiness) -> Step {
    let mut step = Step::new(&node.name, Action::Wait { until });
    if node.running().is_some_and(|running| running.etcd_gave_up) {
        step.reboots = true;
        step.allow.insert(Permission::Bootstrap);
        step = step.remark("its etcd has given up joining, and tries again after a reboot");
    }
    step
}

/// None if a control plane founds etcd by itself: a bootstrap beside it would make a second cluster.
fn bootstrap_step(targets: &Targets, seen: &Observation) -> Option<Step> {
    let founds_itself = |(_, target): (_, &NodeTarget)| target.config.founds_etcd_by_itself();
    if targets.pair(seen.control_planes()).any(founds_itself) {
        return None;
    }
    Some(Step::new(&seen.control_planes().next()?.name, Action::Bootstrap))
}

/// For a machine that does not answer, the disk and the checks are left to the step.
pub(super) fn install_step(
    plan: &mut Plan,
    node: &Observed,
    target: &NodeTarget,
    until: Readiness,
    joins_etcd: bool,
) -> Step {
    let found = if let State::Maintenance(machine) = &node.state { Some(machine) } else { None };
    let (disk, device) = match found.map(|machine| admit(&target.config, &target.rules, machine)) {
        Some(Ok(device)) => (device.as_ref().map(|disk| disk.path.clone()), device.map(|disk| disk.to_string())),
        Some(Err(reason)) => {
            plan.refuse(&node.name, reason);
            (install::wanted(&target.config), None)
        }
        None => (install::wanted(&target.config), None),
    };
    let (config, rules, talos) = (Payload(target.config.clone()), target.rules.clone(), target.talos.clone());
    let step = Step::new(&node.name, Action::Install { config, rules, talos, disk, device, until, joins_etcd });
    if found.is_some() {
        step
    } else {
        step.remark("it does not answer yet, and gets its config only if it turns up in maintenance mode")
    }
}

/// Whether a machine in maintenance mode may be sent this config, and which disk that erases.
pub(crate) fn admit(config: &Config, rules: &Rules, machine: &Unconfigured) -> Result<Option<BlockDevice>, String> {
    if let Some(reason) = &machine.impostor {
        return Err(reason.clone());
    }
    if let Some(release) = &machine.release {
        rules.check_on(config, release)?;
    }
    if machine.installed || !rules.needs_disk() {
        return Ok(None);
    }
    erased_by(config, &machine.disks).map(Some)
}

fn erased_by(config: &Config, disks: &[BlockDevice]) -> Result<BlockDevice, String> {
    match install::disk(config, disks) {
        Choice::Disk(disk) => Ok(disk),
        Choice::Missing(reason) => Err(reason),
        Choice::InstallsNothing => {
            Err("Talos is not installed on it and its config installs nothing; set `disk`".to_owned())
        }
    }
}

/// A machine whose install has not succeeded tries again with every config that it gets, so any change to it is an
/// install. It has nowhere to stage a config, and reboots by itself afterwards.
pub(super) fn mark_reinstalls(plan: &mut Plan, seen: &Observation) {
    for node in seen.selected() {
        let Some(running) = node.running().filter(|running| !running.installed) else { continue };
        let mut refusal = None;
        for step in plan.steps_mut().filter(|step| step.node == node.name) {
            let Action::Configure { config, method, .. } = &mut step.action else { continue };
            (*method, step.reboots, step.disrupts) = (Method::Live, false, false);
            step.allow.remove(&Permission::Reboot);
            step.allow.insert(Permission::Install);
            if running.lacks_state_key {
                step.remarks.push("it has yet to make its volume STATE, and goes on with this config".to_owned());
                continue;
            }
            match erased_by(&config.0, &running.disks) {
                Ok(disk) => {
                    step.remarks.push(format!("Talos is not installed yet: this erases {disk} and installs it"))
                }
                Err(reason) => refusal = Some(reason),
            }
        }
        if let Some(reason) = refusal {
            plan.refuse(&node.name, reason);
        }
    }
}

pub(super) fn has_reached(running: &Running, node: &Observed, until: Readiness) -> bool {
    match until {
        Readiness::Configured => true,
        Readiness::Running => running.status.is_ready_but_for_node(),
        Readiness::Registered => {
            running.status.is_ready() || running.status.is_ready_but_for_node() && node.kube.is_some()
        }
        Readiness::Ready => running.status.is_ready(),
    }
}
