//! What `apply` would do about a change, if the cluster runs exactly what the project was before.
//!
//! The planner needs a cluster to look at, so it cannot be asked. Its decisions about one node can, and they are all
//! in `talforge-config`: the hazards table, [`Upgrade`], [`Component::next_release`] and the effects of a [`Pair`].

use std::collections::BTreeSet;
use std::fmt::Display;

use indexmap::IndexMap;
use serde::Serialize;
use talforge_config::diff::Pair;
use talforge_config::hazard::{self, Hazard, MachineState, Verdict};
use talforge_config::{Component, Config, ImageRef, Mode, Permission, Redactor, Role, Upgrade, Version};

use super::notices::Side;
use crate::{Node, Rendered};

/// No two releases of Kubernetes that a node could run lie further apart. A version is any number that a user wrote.
const MOST_MINORS: usize = 32;

/// What a plan would have, as far as that is known without asking a node.
#[derive(Default, Serialize)]
pub struct Forecast {
    /// The consent words of all steps, also of those that have a condition.
    pub allow: BTreeSet<Permission>,
    /// The nodes that go down and come back, in the project's order.
    pub reboots: Vec<String>,
    /// Whether a step is refused, so that none would run.
    pub refused: bool,
    /// Each stands once, with all of its nodes. Refusals come first, and then what needs consent.
    pub steps: Vec<ForecastStep>,
}

/// One thing that `apply` does to some nodes, or says of them.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize)]
pub struct ForecastStep {
    /// In the project's order.
    pub nodes: Vec<String>,
    /// Redacted.
    pub message: String,
    /// Words to follow "if", where only the machine or the cluster can tell.
    #[serde(rename = "if")]
    pub condition: Option<&'static str>,
    /// The consent word that it needs.
    pub allow: Option<Permission>,
    /// Whether its nodes go down for it.
    pub reboots: bool,
    /// The message is why nothing would run.
    pub refused: bool,
}

/// What a node's steps depend on, beside the node.
pub(super) struct Cluster<'a> {
    /// The control planes of before. One that has left the project is a member until it is reset.
    pub voters: usize,
    /// The control planes that are new.
    pub joining: usize,
    /// The configs and releases of the voters that were rendered.
    pub members: Vec<(&'a Config, &'a Version)>,
    /// The project has `apply` delete what has left the manifests.
    pub prunes: bool,
}

/// What is found for a node that is on both sides.
#[derive(Default)]
pub(super) struct Judgement {
    pub hazards: Vec<Hazard>,
    pub steps: Vec<ForecastStep>,
}

impl Forecast {
    pub(super) fn of<'a>(nodes: impl Iterator<Item = (&'a Node, Vec<ForecastStep>)>) -> Self {
        let (mut forecast, mut folded) = (Self::default(), IndexMap::<_, Vec<String>>::new());
        for (node, steps) in nodes {
            if steps.iter().any(|step| step.reboots) {
                forecast.reboots.push(node.name.clone());
            }
            for step in steps {
                forecast.allow.extend(step.allow);
                forecast.refused |= step.refused;
                let names = folded.entry(step).or_default();
                if names.last() != Some(&node.name) {
                    names.push(node.name.clone());
                }
            }
        }
        forecast.steps = folded.into_iter().map(|(step, nodes)| ForecastStep { nodes, ..step }).collect();
        forecast.steps.sort_by_key(|step| (!step.refused, step.allow.is_none()));
        forecast
    }
}

impl ForecastStep {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    fn needing(permission: Permission, message: impl Into<String>) -> Self {
        Self { allow: Some(permission), ..Self::new(message) }
    }

    fn refusal(reason: impl Into<String>) -> Self {
        Self { refused: true, ..Self::new(reason) }
    }

    fn only_if(self, condition: &'static str) -> Self {
        Self { condition: Some(condition), ..self }
    }

    /// What breaks is told by the notices, so that nodes fold here although each has a new name of its own.
    fn of_hazard(hazard: &Hazard) -> Option<Self> {
        let message = match hazard.verdict {
            Verdict::Refuse => return Some(Self::refusal(&hazard.message)),
            Verdict::Remark => return None,
            Verdict::Disrupt => "make a change that breaks running workloads".to_owned(),
            Verdict::DropKey => "drop a key".to_owned(),
            Verdict::Rename => "rename it, so that Kubernetes takes it for a new Node".to_owned(),
            Verdict::Reboot => format!("reboot for {}", hazard.message),
        };
        let (allow, reboots) = (hazard.verdict.permission(), hazard.verdict == Verdict::Reboot);
        Some(Self { allow, reboots, condition: hazard.condition, ..Self::new(message) })
    }
}

impl Cluster<'_> {
    pub fn added(&self, node: &Node, rendered: &Rendered) -> Vec<ForecastStep> {
        if node.pool {
            return Vec::new();
        }
        let install = ForecastStep::needing(Permission::Install, "install it, which may erase its disk");
        let mut steps = vec![install.only_if("it is in maintenance mode")];
        if node.role == Role::ControlPlane {
            let hazard = hazard::of_join(&rendered.config, &node.settings.talos, &self.members);
            steps.extend(hazard.as_ref().and_then(ForecastStep::of_hazard));
            if self.voters == 0 {
                steps.push(
                    ForecastStep::needing(Permission::Bootstrap, "bootstrap etcd").only_if("there is no cluster yet"),
                );
            }
        }
        steps
    }

    pub fn removed(node: &Node) -> Vec<ForecastStep> {
        let message = match node.role {
            _ if node.pool => return Vec::new(),
            Role::Worker => "leave it in the cluster; `talforge reset` takes it out",
            Role::ControlPlane => "leave it in etcd, and fail until `talforge reset` has taken it out",
        };
        vec![ForecastStep::new(message)]
    }

    pub fn changed(&self, before: &Side, after: &Side, config_changes: bool, redactor: &Redactor) -> Judgement {
        let mut found = Judgement::default();
        // After the reset, nothing of the old config is left to break.
        if before.node.role != after.node.role {
            found.steps.push(ForecastStep::refusal("its role changes; reset it while the project has the old one"));
        } else {
            self.talos(before, after, &mut found);
            if config_changes {
                self.config(before, after, &mut found);
            }
            found.steps.extend(self.cost_of_reboot(after.node).filter(|_| found.steps.iter().any(|step| step.reboots)));
        }
        if after.node.pool && (config_changes || !found.steps.is_empty()) {
            found.steps = vec![ForecastStep::new("nothing: only a machine that is made from new user data gets this")];
        }
        for step in &mut found.steps {
            step.message = redactor.text(&step.message).into_owned();
        }
        found
    }

    /// A node that runs `before` on this release, as do the other control planes.
    fn machine<'a>(&self, before: &Side<'a>, release: &'a Version) -> MachineState<'a> {
        MachineState {
            secure_boot: before.rendered.installer.as_deref().and_then(hazard::is_for_secure_boot),
            peers: if self.voters > 1 { vec![(&before.rendered.config, release)] } else { Vec::new() },
            ..MachineState::new(before.node.role, release)
        }
    }

    fn talos(&self, before: &Side, after: &Side, found: &mut Judgement) {
        let (from, to) = (&before.node.settings.talos, &after.node.settings.talos);
        if from == to && before.rendered.installer == after.rendered.installer {
            return;
        }
        if is_container(after.node) {
            let message = format!("keep Talos {from}, since it runs in a container; replace that with one of {to}");
            return found.steps.extend((from != to).then(|| ForecastStep::new(message)));
        }
        // An upgrade comes before the new config, and a downgrade after it.
        let config = if to < from { &after.rendered.config } else { &before.rendered.config };
        let old_schematic = before.rendered.installer.as_deref().and_then(|image| ImageRef::parse(image).schematic());
        let (mut way, mut schematic) = (Vec::new(), old_schematic.clone());
        loop {
            let talos = way.last().unwrap_or(from);
            let upgrade = Upgrade {
                talos,
                schematic: schematic.as_ref().map(|id| id.as_str()),
                target: to,
                installer: after.rendered.installer.as_deref(),
                is_default_installer: after.rendered.has_default_installer(after.node),
            };
            let image = match upgrade.next_installer() {
                Ok(Some(image)) => image,
                Ok(None) if way.is_empty() => {
                    let message = "install nothing: the new installer waits for the next upgrade";
                    return found.steps.push(ForecastStep::new(upgrade.unnamed_schematic().unwrap_or(message.into())));
                }
                Ok(None) => break,
                Err(reason) => return found.steps.push(ForecastStep::refusal(reason)),
            };
            found.hazards = hazard::of_upgrade(config, &image.reference, &image.version, &self.machine(before, talos));
            if !found.hazards.is_empty() {
                return found.steps.extend(found.hazards.iter().filter_map(ForecastStep::of_hazard));
            }
            schematic = image.schematic();
            way.push(image.version);
        }
        let mut step = ForecastStep { reboots: true, ..release_step("Talos", from, to, &way) };
        if from == to {
            step.message = format!("reinstall Talos {to} for its new schematic");
            // An installer of one's own may have been copied from a factory.
            step.condition = old_schematic.is_none().then_some("it does not run that schematic already");
        }
        found.steps.push(step);
    }

    fn config(&self, before: &Side, after: &Side, found: &mut Judgement) {
        let (role, configs) = (after.node.role, Pair { old: &before.rendered.config, new: &after.rendered.config });
        let release = (&before.node.settings.talos).max(&after.node.settings.talos);
        let mut hazards = hazard::of_config(configs.old, configs.new, &self.machine(before, release));
        hazards.retain(|hazard| !found.hazards.contains(hazard));
        let Judgement { steps, .. } = found;
        steps.extend(hazards.iter().filter_map(ForecastStep::of_hazard));
        let (moves, moves_control_plane) = kubernetes(role, configs);
        if !hazards.iter().any(|hazard| hazard.verdict == Verdict::Reboot) {
            if configs.may_cut_off() {
                steps.push(ForecastStep::new("change the config in try mode, since it may cut the node off"));
            }
            if moves.is_empty() && configs.restarts_kubernetes(role) {
                steps.push(ForecastStep::new("change what Kubernetes's components start with, so they may restart"));
            }
        }
        steps.extend(moves);
        if role == Role::ControlPlane && (moves_control_plane || configs.touches_manifests(release)) {
            steps.push(ForecastStep::new("sync the bootstrap manifests"));
            let prune = ForecastStep::needing(Permission::Remove, "delete objects");
            steps.extend(self.prunes.then(|| prune.only_if("any have left the manifests")));
        }
        steps.extend(configs.deferred_install_settings().into_iter().map(ForecastStep::new));
        found.hazards.extend(hazards);
    }

    fn cost_of_reboot(&self, node: &Node) -> Option<ForecastStep> {
        if is_container(node) {
            return Some(ForecastStep::refusal("it runs in a container, where Talos cannot reboot"));
        }
        let hazard = hazard::of_reboot(self.voters, self.joining).filter(|_| node.role == Role::ControlPlane)?;
        Some(ForecastStep { refused: hazard.verdict == Verdict::Refuse, ..ForecastStep::new(hazard.message) })
    }
}

/// The steps for the components that get another release, and whether any but the kubelet is among those.
fn kubernetes(role: Role, configs: Pair<'_>) -> (Vec<ForecastStep>, bool) {
    let mut moves = IndexMap::<_, Vec<Component>>::new();
    for &component in Component::of(role) {
        let release = |config| Some(component.image(config).filter(|_| component.is_enabled(config))?.version);
        if let (Some(from), Some(to)) = (release(configs.old), release(configs.new)) {
            moves.entry((from, to)).or_default().push(component);
        }
    }
    let is_whole = moves.len() == 1;
    moves.retain(|(from, to), _| from != to);
    let mut steps = Vec::new();
    for ((from, to), components) in &moves {
        let names: Vec<_> = components.iter().map(|component| component.name()).collect();
        let what = if is_whole { "Kubernetes".to_owned() } else { names.join(", ") };
        // The kubelet, which alone can go back, is the last of them.
        let next = |current: &_| components[0].next_release(current, to);
        steps.push(match next(from) {
            Err(reason) => ForecastStep::refusal(format!("{what} cannot go from {from} to {to}: {reason}")),
            Ok(first) => {
                let way = std::iter::successors(Some(first), |last| next(last).ok().filter(|_| last != to));
                release_step(&what, from, to, &way.take(MOST_MINORS).collect::<Vec<_>>())
            }
        });
    }
    (steps, moves.values().flatten().any(|component| *component != Component::Kubelet))
}

/// `way` has each release that is installed, since no minor is skipped.
fn release_step<V: Display + PartialOrd>(what: &str, from: &V, to: &V, way: &[V]) -> ForecastStep {
    let permission = Permission::to_go(from, to);
    let between: Vec<String> = way.iter().filter(|release| *release != to).map(V::to_string).collect();
    let stops = if between.is_empty() { String::new() } else { format!(", by way of {}", between.join(", ")) };
    ForecastStep::needing(permission, format!("{} {what} from {from} to {to}{stops}", permission.as_str()))
}

fn is_container(node: &Node) -> bool {
    node.settings.platform.facts().mode == Mode::Container
}
