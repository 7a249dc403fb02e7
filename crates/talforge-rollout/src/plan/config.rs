//! Planning config changes.

use talforge_config::Config;

use super::apply::{Model, Planner};
use super::effects::{self, Effects};
use super::{Action, Method, Payload, Step, Word, keys};
use crate::Targets;
use crate::component::Component;

impl Planner<'_> {
    /// Gives the project's config to every node whose Talos is ready for it. False if there is no such node.
    pub(super) fn configure(&mut self) -> bool {
        let everyone: Vec<usize> = (0..self.models.len()).collect();
        self.configure_among(&everyone)
    }

    pub(super) fn configure_among(&mut self, indexes: &[usize]) -> bool {
        let due: Vec<usize> = indexes.iter().copied().filter(|&index| self.models[index].takes_config()).collect();
        let steps =
            due.iter().filter_map(|&index| Some((self.models[index].node, self.send_target(index, false)?))).collect();
        self.plan.roll("Config", steps, self.seen);
        !due.is_empty()
    }

    pub(super) fn resume_config(&mut self, index: usize, reboot: bool) -> Option<Step> {
        if self.models[index].takes_config() {
            return self.send_target(index, reboot);
        }
        let model = &mut self.models[index];
        model.send(model.config.clone(), reboot, self.targets)
    }

    /// Keeps the reboot of an upgrade from activating a config that somebody staged.
    pub(super) fn save_active_configs(&mut self, indexes: impl IntoIterator<Item = usize>) {
        let mut steps = Vec::new();
        for index in indexes {
            let model = &mut self.models[index];
            if model.unsaved {
                steps.extend(model.send(model.config.clone(), false, self.targets).map(|step| (model.node, step)));
            }
        }
        self.plan.roll("Config", steps, self.seen);
    }

    fn send_target(&mut self, index: usize, reboot: bool) -> Option<Step> {
        let model = &mut self.models[index];
        model.configured = true;
        let checked =
            model.held_back_config().and_then(|config| model.target.check_on(&config, &model.talos).map(|()| config));
        let config = checked.map_err(|reason| self.plan.refuse(&model.node.name, reason)).ok()?;
        let step = model.send(config, reboot, self.targets)?;
        self.manifests_due |= matches!(step.action, Action::Configure { changes_manifests: true, .. });
        Some(step)
    }
}

impl Model<'_> {
    fn takes_config(&self) -> bool {
        !self.configured && (self.talos == self.target.talos || self.is_going_back())
    }

    /// The project's config, with every component still at the release that it runs.
    fn held_back_config(&self) -> Result<Config, String> {
        Component::of(self.node.role).iter().try_fold(self.target.config.clone(), |config, component| {
            let (Some(wanted), Some(running)) = (component.image(&config), self.versions.get(component)) else {
                return Ok(config);
            };
            if wanted.version == *running || !component.is_enabled(&config) {
                return Ok(config);
            }
            // A killed run may have sent the next image already, and that is not taken back.
            let on_the_way = component.image(&self.config).filter(|claimed| {
                claimed.version == *running
                    || (running..=&wanted.version).contains(&&claimed.version)
                        && claimed.version.minor <= running.minor + 1
            });
            component.with_image(&config, &on_the_way.unwrap_or_else(|| wanted.at(running)))
        })
    }

    /// The step that makes `config` the node's active and saved one, unless it is.
    fn send(&mut self, config: Config, reboot: bool, targets: &Targets) -> Option<Step> {
        let changes = effects::changes(&self.config, &config, targets);
        if changes.is_empty() && !self.unsaved && !reboot {
            // Later steps build on the project's text, not on the node's spelling of it.
            self.config = config;
            return None;
        }
        let Effects { needs_reboot, touches_network, touches_manifests, deferred } =
            Effects::of(&self.config, &config, self.node.role, &self.talos);
        let method = match () {
            () if reboot || !needs_reboot.is_empty() => Method::Reboot,
            () if touches_network => Method::Try,
            () => Method::Live,
        };
        let only_on_node = changes.iter().any(|change| change.after.is_none());
        let payload = Payload(config.clone());
        let mut step = Step::new(
            &self.node.name,
            Action::Configure { config: payload, method, changes, changes_manifests: touches_manifests },
        );

        let mut remark = |applies: bool, text: String| step.remarks.extend(applies.then_some(text));
        remark(only_on_node, "settings marked - exist only on the node, and are removed".to_owned());
        remark(self.unsaved, "it has a staged or tried config, which this one replaces".to_owned());
        remark(!needs_reboot.is_empty(), format!("needs a reboot: {}", needs_reboot.join(", ")));
        step.remarks.extend(deferred);
        let renamed =
            effects::rename(&self.config, &config, self.node.running().and_then(|running| running.hostname.as_deref()))
                .map(|remark| (Word::Rename, remark));
        let dropped = keys::dropped(&self.config, &config).into_iter().map(|remark| (Word::DropKey, remark));
        for (word, remark) in renamed.into_iter().chain(dropped) {
            step.allow.insert(word);
            step.remarks.push(remark);
        }
        (self.config, self.unsaved) = (config, false);
        Some(step)
    }
}
