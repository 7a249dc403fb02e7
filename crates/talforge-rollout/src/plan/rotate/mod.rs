//! Planning a rotation: every node accepts the new value, then uses it, then drops the old one.
//!
//! The bundle is replaced between the last two. Until then every node accepts the old bundle's credentials, and from
//! then on the new one's, so whichever is the project's reaches them all.

mod checks;
mod notices;

use std::sync::Arc;

use talforge_config::{Capability, Config, Secrets};
use talforge_secrets::rotation::{Phase, Secret};

use super::apply::check_etcd;
use super::{Action, KeyChange, Method, Pace, Payload, Permission, Plan, Step};
use crate::observe::Observed;
use crate::{Observation, Targets};

/// Which secret is to be replaced, and by what.
pub struct Rotation {
    /// The one in which the two bundles differ, unless the project's has been replaced already.
    pub secret: Secret,
    /// The project's bundle.
    pub current: Secrets,
    /// The new one.
    pub next: Secrets,
    /// Whether that is on disk, which it is before any node has seen it.
    pub is_saved: bool,
    /// Where it goes, if only the user can replace the project's bundle.
    pub file_for_store: Option<String>,
}

/// A rotation, as the cluster shows it to stand.
pub(crate) struct Underway {
    pub secret: Secret,
    pub new: Secrets,
    /// None once the project's bundle has been replaced.
    pub old: Option<Secrets>,
    /// The annotation of the control planes' Nodes, `SECRET:FINGERPRINT`, which stops `apply` in every checkout. For the
    /// tokens, `:ID` follows, with the id of the old bootstrap token.
    pub mark: String,
}

/// A node as the steps so far leave it.
struct Model<'a> {
    node: &'a Observed,
    project: &'a Config,
    first_config: &'a Config,
    config: Config,
    phase: Option<Phase>,
}

struct Planner<'a> {
    plan: &'a mut Plan,
    seen: &'a Observation,
    underway: &'a Underway,
    models: Vec<Model<'a>>,
    /// The steps that concern no one node go by its name.
    first: &'a str,
}

pub(super) fn rotate(plan: &mut Plan, targets: &Targets, rotation: &Rotation, seen: &Observation) {
    let underway = match checks::underway(rotation, seen) {
        Ok(underway) => Arc::new(underway),
        Err(reason) => return plan.refuse(None, reason),
    };
    let (secret, has_begun) = (underway.secret, rotation.is_saved || underway.old.is_none());
    checks::check(plan, targets, &underway, has_begun, seen);
    let Some(first) = seen.control_planes().next().filter(|_| plan.refusals.is_empty()) else { return };
    let concerned = seen.nodes.iter().filter(|node| secret.concerns(node.role));
    let models = targets.pair(concerned).filter_map(|(node, target)| Model::new(node, target, &underway)).collect();
    let mut planner = Planner { plan, seen, underway: &underway, models, first: &first.name };
    planner.add_steps(rotation.file_for_store.as_ref());
    notices::add(plan, &underway, seen);
    check_etcd(plan, false, seen);
    plan.rotation = Some(underway);
}

impl<'a> Model<'a> {
    fn new(node: &'a Observed, target: &'a crate::target::NodeTarget, underway: &Underway) -> Option<Self> {
        let (config, project) = (node.running()?.config.as_ref().ok()?, &target.config);
        let phase = underway.secret.phase(config, project, &underway.new);
        Some(Self { node, project, first_config: config, config: config.clone(), phase })
    }
}

impl Planner<'_> {
    fn add_steps(&mut self, file_for_store: Option<&String>) {
        let (secret, is_replaced) = (self.underway.secret, self.underway.old.is_none());
        let rebooted = self.seen.nodes.iter().filter(|node| node.note().is_some() && node.unfinished().is_none());
        let steps = rebooted.filter(|node| node.running().is_some()).map(|node| Step::new(&node.name, Action::Finish));
        self.plan.add("Finish earlier steps", Pace::Together, steps.collect());

        let is_held_twice = self.models.iter().all(|model| secret.is_held_twice(&model.config));
        if secret == Secret::EtcdKey && self.models.iter().all(|model| model.phase.is_none()) {
            self.once("Back up", Action::Snapshot);
        }
        if is_held_twice {
            self.phase("Accept", Phase::Accept, |_| true);
            // A worker signs nothing with the Kubernetes CA, and would only restart its kubelet once more.
            self.phase("Use", Phase::Use, |node| node.is_control_plane() || secret != Secret::KubernetesCa);
        }
        // Whatever follows gives up the old value, so the new one has to be where it is going to stay.
        if let Some(file) = file_for_store.filter(|_| !is_replaced) {
            return self.once("Store", Action::AwaitStore { file: file.clone() });
        }
        if !is_held_twice {
            self.replace();
        }
        // A worker that is silent has yet to be seen with the new tokens.
        if !self.plan.skipped.is_empty() {
            return;
        }
        if !is_replaced {
            self.once("Bundle", Action::ReplaceBundle);
        }
        if is_held_twice {
            self.drop_old_value();
        }
        self.once("End", Action::EndRotation);
    }

    /// A run may have been killed before it saw a config come into force, so each phase ends with a look at all nodes.
    fn phase(&mut self, title: &str, phase: Phase, is_picked: impl Fn(&Observed) -> bool) {
        let change = match phase {
            Phase::Accept => KeyChange::Accept,
            Phase::Use => KeyChange::Use,
            Phase::Drop => KeyChange::Drop,
        };
        let is_over = self.models.iter().any(|model| model.phase > Some(phase));
        self.send(title, change, phase, is_picked, |_| Method::Live);
        if !is_over {
            self.confirm(title, change);
        }
    }

    fn drop_old_value(&mut self) {
        if self.models.iter().any(|model| model.phase < Some(Phase::Drop)) {
            match self.underway.secret {
                // Also if an earlier run has done so: nothing shows whether that got to the end.
                Secret::EtcdKey => self.once("Secrets", Action::RewriteSecrets),
                Secret::ServiceAccount => {
                    self.restart_kubelets();
                    self.once("Tokens", Action::AwaitTokens);
                }
                // A kubelet gets a new certificate only when its own node drops the CA. Were the control planes first,
                // every worker would be cut off until its turn.
                Secret::KubernetesCa => {
                    self.send("Drop", KeyChange::Drop, Phase::Drop, |node| !node.is_control_plane(), |_| Method::Live);
                }
                Secret::TalosCa | Secret::Tokens => {}
            }
        }
        self.phase("Drop", Phase::Drop, |_| true);
    }

    /// For a secret that a config has room for only once.
    fn replace(&mut self) {
        if self.underway.secret == Secret::Tokens {
            self.replace_tokens();
        } else {
            self.send("Replace", KeyChange::Replace, Phase::Drop, |_| true, |_| Method::Live);
            self.restart_kubelets();
        }
        self.confirm("Replace", KeyChange::Replace);
    }

    /// A worker asks a control plane for the certificate of its Talos API at each boot, and every twelve hours. With a
    /// token that none has any more, it would be locked out for good. With one that none has yet, it only waits. So
    /// workers get the new one first: in force where that takes no reboot, and otherwise for their next boot.
    fn replace_tokens(&mut self) {
        let is_live =
            |node: &Observed| node.running().is_some_and(|running| running.release.has(Capability::ApplyNeverReboots));
        let method = |otherwise| move |node: &Observed| if is_live(node) { Method::Live } else { otherwise };
        let is_unstaged_worker = |node: &Observed| !node.is_control_plane() && !node.has_staged_tokens();
        self.send("Workers", KeyChange::Replace, Phase::Drop, is_unstaged_worker, method(Method::Stage));
        // One that an earlier run has drained is out of service, and goes before any other is disturbed.
        self.send(
            "Replace",
            KeyChange::Replace,
            Phase::Drop,
            |node| node.unfinished().is_some(),
            method(Method::Reboot),
        );
        self.send("Replace", KeyChange::Replace, Phase::Drop, |_| true, method(Method::Reboot));
    }

    /// Takes the picked nodes that are not yet in a phase there, control planes first.
    fn send(
        &mut self,
        title: &str,
        change: KeyChange,
        phase: Phase,
        is_picked: impl Fn(&Observed) -> bool,
        method: impl Fn(&Observed) -> Method,
    ) {
        let (Underway { secret, new, .. }, mut steps) = (self.underway, Vec::new());
        for model in self.models.iter_mut().filter(|model| model.phase < Some(phase) && is_picked(model.node)) {
            let config = match secret.advance(&model.config, phase, model.project, new) {
                Ok(config) => config,
                Err(errors) => {
                    errors.iter().for_each(|error| self.plan.refuse(&model.node.name, &error.message));
                    continue;
                }
            };
            let (method, based_on) = (method(model.node), Payload(model.first_config.clone()));
            if method != Method::Stage {
                (model.config, model.phase) = (config.clone(), Some(phase));
            }
            let action = Action::Rotate { secret: secret.name(), change, based_on, config: Payload(config), method };
            let mut step = Step::new(&model.node.name, action);
            if *secret == Secret::ServiceAccount && change == KeyChange::Replace {
                step.allow.insert(Permission::Disrupt);
                step = step.remark(
                    "before contract v1.14 a config holds one key, so the API server turns pods away until their kubelet has restarted",
                );
            }
            steps.push((model.node, step));
        }
        self.plan.roll(title, steps, self.seen);
    }

    fn confirm(&mut self, title: &str, change: KeyChange) {
        let steps = self.models.iter().map(|model| Step::new(&model.node.name, Action::ConfirmRotation { change }));
        self.plan.add(&format!("{title}: check"), Pace::Together, steps.collect());
    }

    /// A kubelet would otherwise keep its pods' tokens for up to 48 minutes.
    fn restart_kubelets(&mut self) {
        let nodes = self.seen.nodes.iter().filter(|node| node.running().is_some());
        self.plan.roll(
            "Tokens",
            nodes.map(|node| (node, Step::new(&node.name, Action::RestartKubelet))).collect(),
            self.seen,
        );
    }

    fn once(&mut self, title: &str, action: Action) {
        self.plan.add(title, Pace::Together, vec![Step::new(self.first, action)]);
    }
}

impl Observation {
    /// See [`Underway::mark`].
    pub(crate) fn rotation_mark(&self) -> Option<&str> {
        self.kube_nodes().find_map(|node| node.rotation.as_deref())
    }
}

impl Observed {
    /// A worker's Node gets the mark once its next boot has the new tokens.
    fn has_staged_tokens(&self) -> bool {
        !self.is_control_plane() && self.kube.as_ref().is_some_and(|kube| kube.rotation.is_some())
    }
}
