//! Planning `apply`: Talos, config and Kubernetes, interleaved so that every state on the way is supported.
//!
//! A run may stop after any step, and the cluster then stays as it is for as long as it takes somebody to notice. So it
//! is not enough that the end is sound. After every step, each node's Talos supports the Kubernetes components that it
//! runs and can read its config, and all components are within Kubernetes's skew policy.
//!
//! The planner keeps a model of each node and moves it along with the steps that it adds. Each move is allowed only if
//! the models say that this still holds after it.

use std::collections::BTreeMap;

use talforge_api::{Awaited, EtcdData, Readiness};
use talforge_config::hazard::{self, Hazard, Verdict};
use talforge_config::{Component, Config, KubernetesVersion, ReleaseImage, Role, Version};

use super::reset::INTERRUPTED_RESET;
use super::{Action, Pace, Permission, Plan, Step, install, policy};
use crate::kubernetes::{Pending, mirror_of};
use crate::observe::{Observed, Running, State, Unconfigured};
use crate::target::NodeTarget;
use crate::{Extent, Observation, Targets};

/// The plan so far, and the cluster as that leaves it.
pub(super) struct Planner<'a> {
    pub plan: &'a mut Plan,
    pub seen: &'a Observation,
    pub targets: &'a Targets,
    /// The nodes that this plan may change.
    pub models: Vec<Model<'a>>,
    /// The components of all other nodes, which limit how far the rest may move.
    pub fixed: Vec<(String, Component, KubernetesVersion)>,
    /// One snapshot precedes the first Talos upgrade. Later ones would only save a half-upgraded cluster.
    pub snapshot_taken: bool,
    /// A step, or an earlier run, has changed what the bootstrap manifests are made from.
    pub manifests_due: bool,
}

/// A node as the steps so far leave it.
pub(super) struct Model<'a> {
    pub node: &'a Observed,
    pub target: &'a NodeTarget,
    pub talos: Version,
    pub schematic: Option<String>,
    pub config: Config,
    /// Of the components that it runs, which a killed run may have left behind those that its config names.
    pub versions: BTreeMap<Component, KubernetesVersion>,
    /// It has the project's config, but for its components' images.
    pub configured: bool,
    /// What is saved for the next boot may not be the config in force.
    pub unsaved: bool,
}

pub(super) fn apply(plan: &mut Plan, targets: &Targets, outage: bool, seen: &Observation) {
    if !seen.exists() && seen.control_planes().next().is_some() && seen.control_planes().all(answers) {
        if targets.extent != Extent::All {
            return plan.refuse(None, "the cluster is not bootstrapped yet, so there is no part to do alone");
        }
        return before_the_bootstrap(plan, targets, seen);
    }
    report_leftovers(plan, seen);
    plan.pools = seen.pools();
    install::check_joins(plan, targets, seen);
    let mut planner = Planner::new(plan, targets, seen);
    planner.finish_earlier_steps();
    if targets.extent == Extent::All {
        apply_all(&mut planner);
    } else {
        planner.apply_part();
    }
    install::mark_reinstalls(plan, seen);
    check_etcd(plan, outage, seen);
    await_unsettled(plan, targets, seen);
    plan.report_removed_apis(seen);
}

fn apply_all(planner: &mut Planner) {
    let seen = planner.seen;
    // A run may have been killed after its bootstrap. Where a Node is Ready, the hooks may as well be newer than the
    // cluster, and could then undo what others have installed since.
    if seen.owes_bootstrap_hooks() && seen.kubernetes.is_ok() {
        if seen.kube_nodes().any(|node| node.ready) {
            planner.plan.notice(None, "no Node says that the afterBootstrap hooks have run; `talforge up` runs them");
        } else {
            policy::after_bootstrap(planner.plan, Readiness::Ready, seen);
        }
    }
    // New machines come first: a new control plane may be what makes etcd large enough to reboot. One whose Kubernetes
    // is ahead of the cluster's has to wait until that has caught up.
    let late = planner.add_nodes(seen.selected().filter(|node| matches!(node.state, State::Maintenance(_))).collect());
    // Talos goes as far as the Kubernetes that runs allows, then each node that has arrived gets its config, then
    // Kubernetes takes one step, which may let Talos go further.
    //
    // This ends because nothing ever moves away from its target. A Talos or Kubernetes hop brings a model strictly
    // nearer to the project's release, of which there are finitely many, and `configure` succeeds once for each model.
    // A round in which none of the three happens is the last. Whatever has not arrived by then is blocked, and is
    // explained below.
    loop {
        while planner.upgrade_talos() {}
        let configured = planner.configure();
        // A downgrade waits for its config, so Talos has another turn before Kubernetes moves.
        if !(configured || planner.upgrade_kubernetes()) {
            break;
        }
    }
    planner.finish_manifests();
    for node in planner.add_nodes(late) {
        planner.plan.refuse(&node.name, "it cannot join: its Kubernetes is too far from that of the control planes");
    }
    // For those of the late machines that booted from a disk with another release on it.
    while planner.upgrade_talos() {}
    // Only now is it known that what blocks a node will not go away.
    planner.explain_talos_left_behind();
    planner.explain_kubernetes_left_behind();
    planner.explain_configs_left_behind();
}

/// Whether it is known what the machine has.
fn answers(node: &Observed) -> bool {
    matches!(node.state, State::Maintenance(_) | State::Configured(_))
}

/// As `up`, but machines that have a config get the project's first: what holds up a bootstrap, such as a blocked time
/// server or a wrong installer, is mended by a change.
fn before_the_bootstrap(plan: &mut Plan, targets: &Targets, seen: &Observation) {
    let mut reachable = seen.clone();
    for node in reachable.nodes.iter_mut().filter(|node| node.selected && !answers(node)) {
        skip_unreachable(plan, node);
        node.selected = false;
    }
    let mut models = Vec::new();
    for (node, target) in targets.pair(reachable.selected()) {
        let release = match &node.state {
            State::Maintenance(machine) if machine.installed => machine.release.as_ref(),
            State::Configured(running) if running.installed => Some(&running.release),
            _ => None,
        };
        if let Some(release) = release.filter(|release| **release != target.talos) {
            plan.skip(&node.name, format_args!("it keeps Talos {release} until the next `talforge apply`"));
        }
        let Some(running) = node.running() else { continue };
        match &running.config {
            Ok(config) => models.push(Model::new(node, running, target, config, seen).at_its_versions()),
            Err(reason) => plan.skip(&node.name, reason),
        }
    }
    let fixed = Vec::new();
    Planner { plan, seen: &reachable, targets, models, fixed, snapshot_taken: false, manifests_due: false }.configure();
    install::mark_reinstalls(plan, &reachable);
    install::up(plan, targets, None, &reachable);
}

/// What the cluster has and the project does not, or the other way round, and `apply` cannot mend.
fn report_leftovers(plan: &mut Plan, seen: &Observation) {
    if let Some(evidence) = seen.lost_etcd() {
        plan.skip(None, install::lost_etcd(evidence));
    }
    // It counts towards the quorum, and nobody can tell whether it is alive.
    let concerns_etcd = seen.control_planes().any(|node| node.selected);
    for name in seen.strangers() {
        match seen.unlisted(name) {
            (Some(member), _) if concerns_etcd => plan.skip(None, member.as_unlisted()),
            _ => plan.notice(None, format_args!("{name} is in the cluster but not in the project; it is left alone")),
        }
    }
}

/// Having the right config is not the end of a change. An install has yet to follow it; or the run that sent it was
/// killed or failed, and the control plane has not joined etcd or does not run it well.
fn await_unsettled(plan: &mut Plan, targets: &Targets, seen: &Observation) {
    let mut steps = Vec::new();
    for node in seen.selected() {
        let Some(running) = node.running() else { continue };
        let own_steps = || plan.steps().filter(|step| step.node == node.name);
        let is_unsettled = running.etcd_data == Some(EtcdData::Empty) || has_unsettled_pods(node, running, seen);
        if !running.installed && own_steps().any(|step| step.allow.contains(&Permission::Install)) {
            let until = if seen.etcd.is_some() { targets.readiness() } else { Readiness::Configured };
            steps.push(install::wait_step(node, until));
        } else if seen.etcd.is_some() && is_unsettled && own_steps().next().is_none() {
            steps.push(install::wait_step(node, Readiness::Running));
        }
    }
    plan.add("Wait", Pace::Together, steps);
}

fn has_unsettled_pods(node: &Observed, running: &Running, seen: &Observation) -> bool {
    if running.status.unmet.iter().any(|condition| condition.name == "staticPods") && node.is_control_plane() {
        return true;
    }
    // Without an API server Talos hears nothing new of its pods, so its word that they are ready counts for nothing.
    let Ok(view) = &seen.kubernetes else { return !running.wanted_pods.is_empty() };
    let Some(kube) = &node.kube else { return false };
    running.wanted_pods.iter().any(|wanted| mirror_of(wanted, &kube.name, &view.pods).is_none())
}

pub(super) fn skip_unreachable(plan: &mut Plan, node: &Observed) {
    match &node.state {
        State::Silent(reason) | State::Untrusted(reason) => plan.skip(&node.name, reason),
        _ => {}
    }
}

impl<'a> Planner<'a> {
    fn new(plan: &'a mut Plan, targets: &'a Targets, seen: &'a Observation) -> Self {
        let mut models = Vec::new();
        for (node, target) in targets.pair(seen.selected()) {
            skip_unreachable(plan, node);
            let Some(running) = node.running() else { continue };
            if !running.status.is_ready_but_for_node() {
                plan.notice(&node.name, format_args!("it is {}", running.status));
            }
            match &running.config {
                Err(reason) => plan.skip(&node.name, reason),
                Ok(_) if node.note().is_some_and(|note| note.step == Pending::Reset) => {
                    plan.skip(&node.name, INTERRUPTED_RESET);
                }
                Ok(config) if running.installed => models.push(Model::new(node, running, target, config, seen)),
                Ok(config) => models.push(Model::new(node, running, target, config, seen).at_its_versions()),
            }
        }
        if let Err(reason) = &seen.kubernetes {
            plan.notice(None, format_args!("{reason}; its components are taken to be what the configs say"));
        }

        let is_modelled = |node: &&Observed| models.iter().any(|model| model.node.name == node.name);
        let others = seen
            .nodes
            .iter()
            .filter(|node| !matches!(node.state, State::Maintenance(_)))
            .filter(|node| !is_modelled(node));
        let mut fixed: Vec<_> = others
            .flat_map(|node| {
                running_versions(node, seen)
                    .into_iter()
                    .map(|(component, version)| (node.name.clone(), component, version))
            })
            .collect();
        let strangers = seen.kubernetes.iter().flat_map(|view| &view.strangers);
        fixed.extend(
            strangers.filter_map(|node| Some((node.name.clone(), Component::Kubelet, node.kubelet.parse().ok()?))),
        );

        let manifests_due = seen.control_planes().any(|node| node.kube.as_ref().is_some_and(|kube| kube.manifests_due));
        Self { plan, seen, targets, models, fixed, snapshot_taken: false, manifests_due }
    }

    /// A node with a note may be down or about to reboot, so nothing else is disturbed before it is back.
    fn finish_earlier_steps(&mut self) {
        let rebooted = |model: &&Model| model.node.note().is_some() && model.node.unfinished().is_none();
        // If the step broke the node and the project has been mended since, waiting first would be for ever.
        let is_unwell = |model: &Model| model.node.running().is_some_and(|running| !running.status.is_ready());
        let broken: Vec<usize> = (0..)
            .zip(&self.models)
            .filter(|(_, model)| rebooted(model) && is_unwell(model))
            .map(|(index, _)| index)
            .collect();
        self.repair(&broken);
        let steps = self.models.iter().filter(rebooted).map(|model| Step::new(&model.node.name, Action::Finish));
        self.plan.add("Finish earlier steps", Pace::Together, steps.collect());

        let mut steps = Vec::new();
        for index in 0..self.models.len() {
            let node = self.models[index].node;
            let step = match node.unfinished() {
                Some(Pending::Upgrade) => self.resume_upgrade(index),
                Some(Pending::Config) => self.resume_config(index, true),
                Some(Pending::Try) => self.resume_config(index, false),
                Some(Pending::Reboot) if self.models[index].unsaved => self.resume_config(index, true),
                Some(Pending::Reboot) => Some(Step::new(&node.name, Action::Reboot { power_cycle: false })),
                Some(Pending::Reset) | None => None,
            };
            steps.extend(step.map(|step| (node, step.remark("an earlier run began this"))));
        }
        self.plan.roll("Finish earlier steps", steps, self.seen);
    }

    /// Installs those of the new machines that Kubernetes can take as it now is. Gives back the others.
    ///
    /// Control planes join one at a time, since etcd takes only one learner. Workers disturb nobody, and come all at
    /// once.
    fn add_nodes(&mut self, new: Vec<&'a Observed>) -> Vec<&'a Observed> {
        let (mut control_planes, mut workers, mut late) = (Vec::new(), Vec::new(), Vec::new());
        for (node, target) in self.targets.pair(new) {
            let versions = claimed_versions(node.role, &target.config);
            if versions.iter().any(|(component, version)| self.skew(&node.name, *component, version).is_some()) {
                late.push(node);
                continue;
            }
            match Model::preinstalled(node, target) {
                Some(model) => self.models.push(model),
                None => self
                    .fixed
                    .extend(versions.into_iter().map(|(component, version)| (node.name.clone(), component, version))),
            }
            let step =
                install::install_step(self.plan, node, target, self.targets.readiness(), node.is_control_plane());
            if node.is_control_plane() { control_planes.push(step) } else { workers.push(step) }
        }
        self.plan.add("Add nodes", Pace::ControlPlanes, control_planes);
        self.plan.add("Add nodes", Pace::Together, workers);
        late
    }
}

impl<'a> Model<'a> {
    fn new(node: &'a Observed, running: &Running, target: &'a NodeTarget, config: &Config, seen: &Observation) -> Self {
        Self {
            node,
            target,
            talos: running.release.clone(),
            schematic: running.schematic.clone(),
            config: config.clone(),
            versions: running_versions(node, seen),
            configured: false,
            unsaved: running.unsaved || node.unfinished() == Some(Pending::Try),
        }
    }

    /// For a machine that is in no cluster yet, and so has nothing to upgrade in steps: its config goes as it is.
    fn at_its_versions(self) -> Self {
        let installer = self.target.installer.as_deref().and_then(ReleaseImage::<Version>::parse);
        Self {
            talos: self.target.talos.clone(),
            schematic: installer.as_ref().and_then(ReleaseImage::schematic).map(|id| id.to_string()),
            versions: claimed_versions(self.node.role, &self.target.config),
            ..self
        }
    }

    /// A new machine with Talos on its disk installs nothing, and so runs what it booted until it is upgraded.
    fn preinstalled(node: &'a Observed, target: &'a NodeTarget) -> Option<Self> {
        let State::Maintenance(machine @ Unconfigured { installed: true, .. }) = &node.state else { return None };
        Some(Self {
            node,
            target,
            talos: machine.release.clone()?,
            schematic: machine.schematic.clone(),
            config: target.config.clone(),
            versions: claimed_versions(node.role, &target.config),
            configured: true,
            unsaved: false,
        })
    }
}

/// The releases that a config names for the components that it switches on.
fn claimed_versions(role: Role, config: &Config) -> BTreeMap<Component, KubernetesVersion> {
    let enabled = Component::of(role).iter().filter(|component| component.is_enabled(config));
    enabled.filter_map(|&component| Some((component, component.image(config)?.version))).collect()
}

/// What Kubernetes sees running, and the config's word only for the rest.
fn running_versions(node: &Observed, seen: &Observation) -> BTreeMap<Component, KubernetesVersion> {
    let config = node.running().and_then(|running| running.config.as_ref().ok());
    let mut versions = config.map(|config| claimed_versions(node.role, config)).unwrap_or_default();
    let Some(kube) = &node.kube else { return versions };
    versions.extend(kube.kubelet.parse().ok().map(|version| (Component::Kubelet, version)));
    for pod in seen.kubernetes.iter().flat_map(|view| &view.pods).filter(|pod| pod.node == kube.name) {
        let component = Component::ALL.into_iter().find(|component| component.name() == pod.app);
        versions.extend(component.zip(ReleaseImage::parse(&pod.image).map(|image| image.version)));
    }
    versions
}

/// Refuses now what the executor would refuse at the step, so that no rollout starts that cannot end.
pub(super) fn check_etcd(plan: &mut Plan, outage: bool, seen: &Observation) {
    let on_control_plane = |step: &&Step| seen.control_planes().any(|node| node.name == step.node);
    let joins = |step: &&Step| step.allow.contains(&Permission::Install);
    let joining: Vec<String> =
        plan.steps().filter(on_control_plane).filter(joins).map(|step| step.node.clone()).collect();
    let rebooting: Vec<String> =
        plan.steps().filter(on_control_plane).filter(|step| step.reboots).map(|step| step.node.clone()).collect();
    let configures = |step: &Step| matches!(step.action, Action::Configure { .. } | Action::UpgradeComponent { .. });
    let changes_live = plan.steps().filter(on_control_plane).any(configures);

    // A joining control plane replaces the stale member of its name, and a noted one is ours to bring back.
    let noted = seen.control_planes().filter(|node| node.note().is_some());
    let ours = noted.clone().filter(|node| node.selected && node.running().is_some()).map(|node| node.name.as_str());
    let excused: Vec<&str> = ours.chain(joining.iter().map(String::as_str)).collect();
    let flaw =
        seen.etcd.as_ref().map_or_else(|| Some(Awaited::plain("etcd has no quorum")), |etcd| etcd.flaw(&excused));
    match flaw {
        Some(flaw) if !rebooting.is_empty() || !joining.is_empty() => plan.refuse(None, flaw),
        Some(flaw) if changes_live && !outage => {
            plan.refuse(None, format_args!("{flaw}; if this change is the cure, pass --no-lock"));
        }
        _ => {}
    }
    for name in &rebooting {
        for other in noted.clone().filter(|node| !node.selected) {
            plan.refuse(&other.name, "an earlier run left a step unfinished here; pick this node too");
        }
        // With two voters either reboot costs the quorum, whether the cluster has two now or would after a join.
        let Some(etcd) = seen.etcd.as_ref() else { break };
        let added = joining.iter().filter(|name| etcd.member(name).is_none()).count();
        let Some(Hazard { verdict, message, .. }) = hazard::of_reboot(etcd.voters(), added) else { continue };
        if verdict == Verdict::Remark {
            plan.notice(name, message);
        } else if added > 0 || etcd.too_small_to_reboot(name).is_some() {
            plan.refuse(None, message);
        }
    }
}
