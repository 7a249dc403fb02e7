//! Planning the way from maintenance mode to Ready.

use talforge_config::Config;

use super::{Action, Pace, Payload, Plan, Readiness, Step};
use crate::observe::{Observed, Running, State, Unconfigured};
use crate::target::Target;
use crate::{Observation, Targets};

/// One stage in which every step runs at once: workers cannot come up before a control plane has, and the bootstrap
/// waits for the control planes, so nothing is gained by an order.
pub(super) fn up(plan: &mut Plan, targets: &Targets, wait: Option<Readiness>, seen: &Observation) {
    let mut until = wait.unwrap_or_else(|| targets.readiness());
    let mut bootstrap = None;
    if !seen.exists() {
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

    let mut steps = Vec::new();
    for (node, target) in targets.pair(seen.selected()) {
        match &node.state {
            State::Configured(running) if has_reached(running, node, until) => {}
            State::Configured(_) => steps.push(Step::new(&node.name, Action::Wait { until })),
            State::Untrusted(reason) => plan.refuse(&node.name, untrusted(reason)),
            _ => steps.push(install_step(plan, node, target, until, false)),
        }
    }
    steps.extend(bootstrap);
    plan.add("Bring up", Pace::Together, steps);
}

fn bootstrap_step(targets: &Targets, seen: &Observation) -> Option<Step> {
    let founds_itself = |(_, target): (_, &Target)| target.config.legacy().get("machine.type").str() == "init";
    let first = seen.control_planes().next().filter(|_| !targets.pair(seen.control_planes()).any(founds_itself))?;
    Some(Step::new(&first.name, Action::Bootstrap))
}

pub(super) fn install_step(
    plan: &mut Plan,
    node: &Observed,
    target: &Target,
    until: Readiness,
    joins_etcd: bool,
) -> Step {
    let found = if let State::Maintenance(machine) = &node.state { Some(machine) } else { None };
    if let Some(Err(reason)) = found.map(|machine| admit(target, machine)) {
        plan.refuse(&node.name, reason);
    }
    let disk = install_disk(&target.config).filter(|_| found.is_none_or(|machine| !machine.installed));
    let (config, talos) = (Payload(target.config.clone()), target.talos.clone());
    let step = Step::new(&node.name, Action::Install { config, talos, disk, until, joins_etcd });
    if found.is_some() {
        step
    } else {
        step.remark("it does not answer yet, and gets its config only if it turns up in maintenance mode")
    }
}

/// Whether a machine in maintenance mode may be sent this config.
pub(crate) fn admit(target: &Target, machine: &Unconfigured) -> Result<(), String> {
    if let Some(reason) = &machine.impostor {
        return Err(reason.clone());
    }
    if !machine.installed && target.needs_disk() && install_disk(&target.config).is_none() {
        return Err("Talos is not installed on it and its config installs nothing; set `disk`".to_owned());
    }
    machine.release.iter().try_for_each(|release| target.check_on(&target.config, release))
}

/// The disk that a config installs to, in words.
fn install_disk(config: &Config) -> Option<String> {
    if let Some(document) = config.of_kind("UnattendedInstallConfig").next() {
        let selector = document.view().get("provisioning.diskSelector.match").str();
        let path = selector.strip_prefix("disk.dev_path == \"").and_then(|rest| rest.strip_suffix('"'));
        let path = path.filter(|path| !path.contains('"')).map(str::to_owned);
        return Some(path.unwrap_or_else(|| format!("the first disk for which {selector}")));
    }
    let install = config.legacy().get("machine.install");
    if install.get("diskSelector").is_set() {
        return Some("the first disk that matches its diskSelector".to_owned());
    }
    Some(install.get("disk").str().to_owned()).filter(|disk| !disk.is_empty())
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

pub(super) fn untrusted(reason: &str) -> String {
    format!(
        "{reason}; it belongs to another cluster, a clock is wrong, or its address is missing from machine.certSANs"
    )
}
