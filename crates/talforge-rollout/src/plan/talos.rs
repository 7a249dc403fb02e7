//! Planning Talos upgrades, a minor at a time.

use talforge_config::{KubernetesVersion, ReleaseImage, Schematic, Upgrade, Version, compatibility};

use super::apply::{Model, Planner};
use super::{Action, Pace, Step};

impl Planner<'_> {
    /// Takes every node that can go one release further. False if none can.
    pub(super) fn upgrade_talos(&mut self) -> bool {
        let everyone: Vec<usize> = (0..self.models.len()).collect();
        self.upgrade_among(&everyone)
    }

    /// Gives nodes that a step has left unwell whatever the project now says of their config, or of a way back.
    pub(super) fn repair(&mut self, indexes: &[usize]) {
        self.configure_among(indexes);
        let going_back: Vec<usize> =
            indexes.iter().copied().filter(|&index| self.models[index].is_going_back()).collect();
        self.upgrade_among(&going_back);
    }

    /// A minor at a time, as Talos's authors test it: only adjacent minors migrate each other's state for certain.
    fn upgrade_among(&mut self, indexes: &[usize]) -> bool {
        let hops: Vec<_> =
            indexes.iter().filter_map(|&index| Some((index, self.next_installer(index).ok()??))).collect();
        if hops.is_empty() {
            return false;
        }
        self.save_active_configs(hops.iter().map(|(index, _)| *index));
        self.take_snapshot();
        let steps =
            hops.into_iter().map(|(index, image)| (self.models[index].node, self.models[index].install(&image)));
        self.plan.roll("Talos", steps.collect(), self.seen);
        true
    }

    /// The disk may hold the new release already. Whatever the project now wants is written over it.
    pub(super) fn resume_upgrade(&mut self, index: usize) -> Option<Step> {
        let model = &self.models[index];
        let current = || ReleaseImage::parse(model.target.installer.as_deref()?).map(|image| image.at(&model.talos));
        let Some(image) = self.next_installer(index).ok().flatten().or_else(current) else {
            return Some(Step::new(&model.node.name, Action::Reboot { power_cycle: false }));
        };
        self.save_active_configs([index]);
        Some(self.models[index].install(&image))
    }

    fn take_snapshot(&mut self) {
        let Some(node) = self.seen.control_planes().find(|node| node.running().is_some()) else { return };
        if !std::mem::replace(&mut self.snapshot_taken, true) {
            self.plan.add("Back up", Pace::Together, vec![Step::new(&node.name, Action::Snapshot)]);
        }
    }

    /// Refuses the plan for each node that cannot reach its release, so that no upgrade stops half way by design.
    pub(super) fn explain_talos_left_behind(&mut self) {
        for (index, model) in self.models.iter().enumerate() {
            if model.is_container() && model.talos != model.target.talos {
                let (has, wanted) = (&model.talos, &model.target.talos);
                let reason =
                    format!("it keeps Talos {has}, since it runs in a container; replace that with one of {wanted}");
                self.plan.skip(&model.node.name, reason);
            }
            match (self.next_installer(index), model.upgrade().unnamed_schematic()) {
                (Err(reason), _) => self.plan.refuse(&model.node.name, reason),
                (_, Some(warning)) => self.plan.notice(&model.node.name, warning),
                _ => {}
            }
        }
    }

    /// The next image on the way to the project's; `None` at the end of the way; or what stands in it.
    fn next_installer(&self, index: usize) -> Result<Option<ReleaseImage<Version>>, String> {
        let model = &self.models[index];
        let Some(image) = model.next_hop()? else { return Ok(None) };
        match self.hazard_of_upgrade(index, &image) {
            Some(reason) => Err(format!("it cannot install Talos {}: {reason}", image.version)),
            None => Ok(Some(image)),
        }
    }
}

impl Model<'_> {
    /// As [`Planner::next_installer`], before the hazards table has its say.
    fn next_hop(&self) -> Result<Option<ReleaseImage<Version>>, String> {
        if self.is_container() {
            return Ok(None);
        }
        let upgrade = self.upgrade();
        let Some(image) = upgrade.next_installer()? else { return Ok(None) };
        let next = &image.version;
        if self.talos != self.target.talos
            && let Some((component, version)) = self.versions.iter().find(|(_, version)| !runs(next, version))
        {
            return Err(upgrade.blocked(&format!("Talos {next} does not support its {component} {version}")));
        }
        if self.is_going_back() && !self.configured {
            return Err(upgrade.blocked("it needs its new config first"));
        }
        Ok(Some(image))
    }

    fn upgrade(&self) -> Upgrade<'_> {
        Upgrade {
            talos: &self.talos,
            schematic: self.schematic.as_deref(),
            target: &self.target.talos,
            installer: self.target.installer.as_deref(),
            is_default_installer: self.target.default_installer,
        }
    }

    /// It has no disk to install on, and runs the release of its container's image.
    pub(super) fn is_container(&self) -> bool {
        self.node.running().is_some_and(|running| running.container)
    }

    /// An older release may not read the present config, so here the config goes first.
    pub(super) fn is_going_back(&self) -> bool {
        self.target.talos < self.talos
    }

    fn install(&mut self, image: &ReleaseImage<Version>) -> Step {
        let schematic = image.schematic().map(|id| id.to_string());
        let from = std::mem::replace(&mut self.talos, image.version.clone());
        let action = Action::Upgrade {
            from,
            to: image.version.clone(),
            image: image.reference.clone(),
            schematic: schematic.clone(),
        };
        let step = Step::new(&self.node.name, action);
        let old = std::mem::replace(&mut self.schematic, schematic).unwrap_or_else(empty_schematic);
        match &self.schematic {
            Some(new) if *new != old => step.remark(format!("its schematic changes from {old:.12} to {new:.12}")),
            None if old != empty_schematic() => step
                .remark(format!("the extensions of its schematic {old:.12} stay only if {} has them", image.reference)),
            _ => step,
        }
    }
}

/// A release that talforge has no table for is given the benefit of the doubt.
pub(super) fn runs(talos: &Version, kubernetes: &KubernetesVersion) -> bool {
    compatibility::of(talos).is_none_or(|row| row.runs(kubernetes))
}

fn empty_schematic() -> String {
    Schematic::default().id().to_string()
}
