//! Planning config changes.

use talforge_config::diff::{self, Change, Pair};
use talforge_config::hazard::Verdict;
use talforge_config::{Component, Config};

use super::apply::{Model, Planner};
use super::kubernetes::with_image;
use super::{Action, Method, Pace, Payload, Step};
use crate::Extent;

impl Planner<'_> {
    /// Gives the project's config to every node whose Talos is ready for it. False if there is no such node.
    pub(super) fn configure(&mut self) -> bool {
        let everyone: Vec<usize> = (0..self.models.len()).collect();
        self.configure_among(&everyone)
    }

    pub(super) fn configure_among(&mut self, indexes: &[usize]) -> bool {
        let due: Vec<usize> = indexes.iter().copied().filter(|&index| self.takes_config(index)).collect();
        let steps: Vec<_> =
            due.iter().filter_map(|&index| Some((self.models[index].node, self.send_target(index, false)?))).collect();
        // What follows each upgrade: only the installer's name changes, which no node needs its turn for.
        if steps
            .iter()
            .all(|(_, step)| matches!(step.action, Action::Configure { is_inert: true, method: Method::Live, .. }))
        {
            self.plan.add("Config", Pace::Together, steps.into_iter().map(|(_, step)| step).collect());
        } else {
            self.plan.roll("Config", steps, self.seen);
        }
        !due.is_empty()
    }

    /// Sends again the config of a step that an earlier run began. If the node's Talos is not ready for the project's,
    /// its own is sent, which at least replaces whatever was staged or is being tried.
    pub(super) fn resume_config(&mut self, index: usize, reboot: bool) -> Option<Step> {
        if self.takes_config(index) {
            return self.send_target(index, reboot);
        }
        self.send(index, self.models[index].config.clone(), reboot)
    }

    /// Keeps the reboot of an upgrade from activating a config that somebody staged.
    pub(super) fn save_active_configs(&mut self, indexes: impl IntoIterator<Item = usize>) {
        let mut steps = Vec::new();
        for index in indexes {
            let model = &self.models[index];
            if model.unsaved {
                let (node, config) = (model.node, model.config.clone());
                steps.extend(self.send(index, config, false).map(|step| (node, step)));
            }
        }
        self.plan.roll("Config", steps, self.seen);
    }

    /// The node counts as configured even if that is refused, or the planning loop would offer it for ever.
    fn send_target(&mut self, index: usize, reboot: bool) -> Option<Step> {
        let model = &mut self.models[index];
        model.configured = true;
        let checked = model
            .held_back_config()
            .and_then(|config| model.target.rules.check_on(&config, &model.talos).map(|()| config));
        let config = checked.map_err(|reason| self.plan.refuse(&model.node.name, reason)).ok()?;
        self.send(index, config, reboot)
    }

    /// The step that makes `config` the node's active and saved one, unless it is.
    fn send(&mut self, index: usize, config: Config, reboot: bool) -> Option<Step> {
        let hazards = self.hazards_of_config(index, &config);
        let model = &mut self.models[index];
        // Later steps build on the project's text, not on the node's spelling of it.
        let old = std::mem::replace(&mut model.config, config.clone());
        let unsaved = std::mem::take(&mut model.unsaved);
        let node = model.node;
        let differences = ordered(diff::between(&old, &config, &self.targets.redactor));
        if differences.is_empty() && !unsaved && !reboot {
            // What is left is wrong with the node as it is, and would show at its next boot.
            for hazard in hazards {
                self.plan.notice(&node.name, hazard.message);
            }
            return None;
        }

        let configs = Pair { old: &old, new: &config };
        let is_staged = self.targets.extent == Extent::StagedConfig && !reboot && node.note().is_none();
        let method = if is_staged {
            Method::Stage
        } else if reboot || hazards.iter().any(|hazard| hazard.verdict == Verdict::Reboot) {
            Method::Reboot
        } else if configs.may_cut_off() {
            Method::Try
        } else {
            Method::Live
        };
        let installed = node.running().is_none_or(|running| running.installed);
        let deferred = if installed { configs.deferred_install_settings() } else { Vec::new() };
        let serves_manifests = node.is_control_plane() && installed && self.seen.exists();
        let changes_manifests = serves_manifests && configs.touches_manifests(&model.talos);
        self.manifests_due |= changes_manifests;

        let changes = match &self.targets.clear {
            Some(clear) => ordered(diff::from_machine(&old, &config, &self.targets.redactor, clear)),
            None => differences.clone(),
        };
        let restarts = !is_staged && installed && configs.restarts_kubernetes(node.role);
        let is_untried = is_staged && configs.may_cut_off();
        let is_inert = installed && !unsaved && differences.iter().all(Change::is_of_installer);
        let hides_values = changes != differences;
        let only_on_node = changes.iter().any(|change| change.after.is_none());
        let action =
            Action::Configure { config: Payload(config), method, changes, differences, changes_manifests, is_inert };
        let mut step = Step::new(&node.name, action);
        step.disrupts |= restarts;
        if is_untried {
            step.remarks
                .push("a boot does not try network settings first, so a wrong one cuts the node off".to_owned());
        }
        if hides_values {
            step.remarks
                .push("old values that may have been secrets are masked; --show-old-values shows them".to_owned());
        }
        if only_on_node {
            step.remarks.push("settings marked - exist only on the node, and are removed".to_owned());
        }
        if unsaved {
            step.remarks.push("it has a staged or tried config, which this one replaces".to_owned());
        }
        self.heed(hazards, &mut step);
        step.remarks.extend(deferred);
        Some(step)
    }

    /// Where the upgrade is left out, the node's own release is asked whether it can read the config.
    fn takes_config(&self, index: usize) -> bool {
        let model = &self.models[index];
        let keeps_talos = matches!(self.targets.extent, Extent::Config | Extent::StagedConfig);
        !model.configured && (keeps_talos || model.has_release_for_config()) && model.flag_ahead().is_none()
    }

    /// For the configs that still wait for a Kubernetes release when the plan has gone as far as it can.
    pub(super) fn explain_configs_left_behind(&mut self) {
        let is_partial = self.has_nodes_left_out() && self.targets.extent == Extent::All;
        for model in self.models.iter().filter(|model| !model.configured) {
            let Some(flag) = model.flag_ahead() else { continue };
            let reason =
                format!("its config needs the upgrade of Kubernetes first: {}", self.targets.redactor.text(&flag));
            if is_partial {
                self.plan.skip(&model.node.name, reason)
            } else {
                self.plan.refuse(&model.node.name, reason)
            }
        }
    }
}

impl Model<'_> {
    /// A config is made for one release. It is sent once the node runs that, since an older one would refuse its new
    /// fields. The exceptions are a node that goes back, whose present config the older release may not read, and a
    /// container, which will never run another release.
    fn has_release_for_config(&self) -> bool {
        self.talos == self.target.talos || self.is_going_back() || self.is_container()
    }

    /// A flag or gate of the project's config that the release which a component still runs would exit on. Such a
    /// config follows the upgrade, where others go before it.
    fn flag_ahead(&self) -> Option<String> {
        if !self.lacks_kubernetes() {
            return None;
        }
        self.target.rules.fatal_flag(&self.held_back_config().ok()?, &[&self.target.config])
    }

    /// The project's config, with every component still at the release that it runs. Sent as it is, it would upgrade
    /// all of a node's components at once, by any number of minors, ahead of the other nodes.
    pub(super) fn held_back_config(&self) -> Result<Config, String> {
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
            with_image(*component, &config, &on_the_way.unwrap_or_else(|| wanted.at(running)))
        })
    }
}

/// What is only on the node comes first.
fn ordered(mut changes: Vec<Change>) -> Vec<Change> {
    changes.sort_by_key(|change| change.after.is_some());
    changes
}
