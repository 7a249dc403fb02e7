//! Planning an `apply` that is to do only a part: `--only` and `--stage`.

use talforge_config::{Component, count, diff};

use super::Permission;
use super::apply::{Model, Planner};
use crate::Extent;
use crate::observe::State;

impl Planner<'_> {
    /// The same moves as those of a whole `apply`, under the same conditions, so each state is still a supported one.
    pub(super) fn apply_part(&mut self) {
        match self.targets.extent {
            Extent::All => {}
            Extent::Talos => {
                while self.upgrade_talos() {}
                self.explain_talos_left_behind();
            }
            Extent::Config => {
                self.configure();
                self.explain_configs_left_behind();
                self.finish_manifests();
            }
            Extent::StagedConfig => {
                self.configure();
                self.explain_configs_left_behind();
                self.refuse_reboots();
            }
            Extent::Kubernetes => {
                // A new image is sent within the config in force, which would drop a staged one without a word.
                let behind: Vec<usize> =
                    (0..self.models.len()).filter(|&index| self.models[index].lacks_kubernetes()).collect();
                self.save_active_configs(behind);
                while self.upgrade_kubernetes() {}
                self.finish_manifests();
                self.explain_kubernetes_left_behind();
            }
        }
        self.tell_what_is_left();
    }

    /// What an earlier run began cannot be left as it is, and a machine that is not installed stages nothing.
    fn refuse_reboots(&mut self) {
        let is_installed = |name: &str| {
            !self
                .seen
                .nodes
                .iter()
                .any(|node| node.name == name && node.running().is_some_and(|running| !running.installed))
        };
        let at_once = self
            .plan
            .steps()
            .filter(|step| step.disrupts || step.allow.contains(&Permission::Reboot) || !is_installed(&step.node));
        for node in at_once.map(|step| step.node.clone()).collect::<Vec<_>>() {
            self.plan
                .refuse(&node, "it is in the middle of a step; finish that with `talforge apply`, without --stage");
        }
    }

    fn tell_what_is_left(&mut self) {
        let among = |lacks: fn(&Model) -> bool| self.models.iter().filter(|model| lacks(model)).count();
        let new = self.seen.selected().filter(|node| matches!(node.state, State::Maintenance(_))).count();
        let parts = [
            ("Talos", among(|model| model.talos != model.target.talos)),
            (
                "the config",
                among(|model| model.held_back_config().is_ok_and(|config| !diff::is_same(&config, &model.config))),
            ),
            ("Kubernetes", among(|model| model.lacks_kubernetes())),
            ("the install", new),
        ];
        let left = parts.iter().filter(|(_, nodes)| *nodes > 0);
        let left: Vec<_> = left.map(|(part, nodes)| format!("{part} of {}", count(*nodes, "node"))).collect();
        if !left.is_empty() {
            self.plan.notice(None, format_args!("left for a later `talforge apply`: {}", left.join(", ")));
        }
    }
}

impl Model<'_> {
    pub(super) fn lacks_kubernetes(&self) -> bool {
        let wanted = |component: &Component| component.image(&self.target.config).map(|image| image.version);
        self.versions.iter().any(|(component, version)| wanted(component).is_some_and(|wanted| wanted != *version))
    }
}
