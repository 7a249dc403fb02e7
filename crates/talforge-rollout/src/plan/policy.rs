//! Where the project's gates, hooks and windows come into a plan.

use std::collections::{HashMap, HashSet};

use talforge_api::Readiness;
use talforge_project::policy::{Hooks, Policy};

use super::{Action, Pace, Plan, Request, Stage, Step};
use crate::Observation;
use crate::kubernetes::{KubeNode, Mark, Pending};
use crate::observe::{Observed, State};

/// Runs on the finished steps, and adds what earlier runs still owe.
pub(super) fn heed(plan: &mut Plan, request: &Request, seen: &Observation) {
    let Policy { soak, windows, gates, hooks, .. } = seen.policy.clone();
    let (is_timed, is_gated) = match request {
        // These make a cluster where there is none that works.
        Request::Up { .. } | Request::Recover { .. } => (false, false),
        // No gate could pass once the cluster has ended.
        Request::Reset { everything: true, .. } => (true, false),
        _ => (seen.exists(), seen.exists()),
    };
    let has_hooks = is_gated && !matches!(request, Request::Reset { .. });
    mark_begun(plan, seen);
    if has_hooks {
        add_owed_hooks(plan, seen);
    }

    let any = |test: fn(&Step) -> bool| plan.steps().any(test);
    let mut policy = Policy::default();
    if is_timed && any(|step| step.disrupts) {
        policy.windows = windows;
    }
    if is_gated && any(|step| step.disrupts) {
        (policy.gates, policy.soak) = (gates, soak);
    }
    if has_hooks && any(|step| step.reboots || matches!(step.action, Action::AfterReboot)) {
        policy.hooks = Hooks { after_bootstrap: Vec::new(), ..hooks.clone() };
    }
    if any(|step| matches!(step.action, Action::AfterBootstrap)) {
        policy.hooks.after_bootstrap = hooks.after_bootstrap;
    }
    // A node that is being removed need not be well first.
    let leaving: HashSet<&String> =
        plan.steps().filter(|step| matches!(step.action, Action::Remove { .. })).map(|step| &step.node).collect();
    let stays = |node: &&Observed| !matches!(node.state, State::Maintenance(_)) && !leaving.contains(&node.name);
    let unsoaked = seen.nodes.iter().filter(|node| node.has_mark(Mark::SoakDue)).filter(stays);
    (plan.unsoaked, plan.policy) = (unsoaked.map(|node| node.name.clone()).collect(), policy);
}

/// No gate or window holds back the steps that put a noted node back in service. A gate may well fail just because that
/// node is drained.
fn mark_begun(plan: &mut Plan, seen: &Observation) {
    let finishing: HashSet<String> =
        plan.steps().filter(|step| matches!(step.action, Action::Finish)).map(|step| step.node.clone()).collect();
    let mut noted: HashMap<_, _> = seen.nodes.iter().filter_map(|node| Some((&node.name, node.note()?.step))).collect();
    for step in plan.steps_mut() {
        let Some(&pending) = noted.get(&step.node) else { continue };
        // Whatever was begun, a wipe was not.
        step.has_begun = pending == Pending::Reset || !matches!(step.action, Action::Remove { .. });
        let ends_it = match step.action {
            Action::Finish => true,
            _ if finishing.contains(&step.node) => false,
            Action::Configure { .. } if pending == Pending::Try => true,
            _ => step.reboots,
        };
        if ends_it {
            noted.remove(&step.node);
        }
    }
}

/// They come as soon as the noted nodes are back. One that has yet to reboot gets its hooks with that reboot.
fn add_owed_hooks(plan: &mut Plan, seen: &Observation) {
    let is_finished =
        |node: &Observed| plan.steps().any(|step| step.node == node.name && matches!(step.action, Action::Finish));
    let owed = seen.nodes.iter().filter(|node| node.has_mark(Mark::HooksDue));
    let back = owed.filter(|node| node.note().is_none() || is_finished(node));
    let steps: Vec<Step> = back.map(|node| Step::new(&node.name, Action::AfterReboot)).collect();
    if !steps.is_empty() {
        let last_begun = plan.stages.iter().rposition(|stage| stage.steps.iter().any(|step| step.has_begun));
        let stage = Stage { title: "Finish earlier hooks".to_owned(), pace: Pace::Together, steps };
        plan.stages.insert(last_begun.map_or(0, |index| index + 1), stage);
    }
}

/// Adds the afterBootstrap hooks, and then the wait for what they install.
pub(super) fn after_bootstrap(plan: &mut Plan, until: Readiness, seen: &Observation) {
    let Some(first) = seen.control_planes().next() else { return };
    let mut step = Step::new(&first.name, Action::AfterBootstrap);
    if seen.kube_nodes().any(|node| node.ready) {
        step = step.remark("the cluster is running already, but no Node says that these hooks have run");
    }
    plan.add("Hooks", Pace::Together, vec![step]);
    if until == Readiness::Ready {
        let installing = plan.installing();
        let has_node = |node: &&Observed| node.running().is_some() || installing.contains(node.name.as_str());
        let steps =
            seen.selected().filter(has_node).map(|node| Step::new(&node.name, Action::Wait { until })).collect();
        plan.add("Wait", Pace::Together, steps);
    }
}

impl Observation {
    /// Listed or not.
    pub(crate) fn kube_nodes(&self) -> impl Iterator<Item = &KubeNode> {
        let listed = self.nodes.iter().filter_map(|node| node.kube.as_ref());
        listed.chain(self.kubernetes.iter().flat_map(|view| &view.strangers))
    }

    /// Whether there are afterBootstrap hooks that are not known to have run.
    pub(super) fn owes_bootstrap_hooks(&self) -> bool {
        !self.policy.hooks.after_bootstrap.is_empty()
            && !self.kube_nodes().any(|node| node.marks.contains(&Mark::BootstrapHooksDone))
    }
}

impl Observed {
    fn has_mark(&self, mark: Mark) -> bool {
        self.kube.as_ref().is_some_and(|kube| kube.marks.contains(&mark))
    }
}
