//! Putting what a cluster reports before the hazards table, and its verdicts into the plan.

use talforge_api::Stage;
use talforge_config::hazard::{self, Hazard, MachineState, Verdict, Volume};
use talforge_config::{Config, ReleaseImage, Version};

use super::Step;
use super::apply::Planner;
use crate::observe::{Observed, Running};

impl Planner<'_> {
    /// Judges giving `config` to a node, as the steps so far leave the cluster.
    pub(super) fn hazards_of_config(&self, index: usize, config: &Config) -> Vec<Hazard> {
        let mut hazards = hazard::of_config(&self.models[index].config, config, &self.machine(index));
        for hazard in &mut hazards {
            hazard.message = self.targets.redactor.text(&hazard.message).into_owned();
        }
        hazards
    }

    /// Why a node cannot take an installer, if it cannot.
    pub(super) fn hazard_of_upgrade(&self, index: usize, image: &ReleaseImage<Version>) -> Option<String> {
        let config = &self.models[index].config;
        let refusals = hazard::of_upgrade(config, &image.reference, &image.version, &self.machine(index));
        refusals.into_iter().next().map(|hazard| hazard.message)
    }

    /// Gives a step its permissions and remarks, and the plan its refusals.
    pub(super) fn heed(&mut self, hazards: Vec<Hazard>, step: &mut Step) {
        let (reboots, others): (Vec<_>, Vec<_>) =
            hazards.into_iter().partition(|hazard| hazard.verdict == Verdict::Reboot);
        if !reboots.is_empty() {
            let settings: Vec<_> = reboots.into_iter().map(|hazard| hazard.message).collect();
            step.remarks.push(format!("needs a reboot: {}", settings.join(", ")));
        }
        for Hazard { verdict, message, .. } in others {
            if verdict == Verdict::Refuse {
                self.plan.refuse(&step.node, message);
            } else {
                step.allow.extend(verdict.permission());
                step.remarks.push(message);
            }
        }
    }

    fn machine(&self, index: usize) -> MachineState<'_> {
        let model = &self.models[index];
        let mut machine = MachineState::new(model.node.role, &model.talos);
        if model.node.is_control_plane() {
            let others = self.seen.control_planes().filter(|other| other.name != model.node.name);
            machine.peers = others.filter_map(|other| self.state_of(other)).collect();
        }
        let Some(running) = model.node.running() else { return machine };
        machine.in_cluster = self.seen.exists() && running.installed;
        if !machine.in_cluster {
            // Such a node is modelled at the project's release, which it need not run.
            machine.release = &running.release;
        }
        MachineState {
            awaits_install: !running.installed,
            volumes: volumes(running, machine.in_cluster),
            secure_boot: running.secure_boot,
            hostname: running.hostname.as_deref(),
            nodename: running.nodename.as_deref(),
            ..machine
        }
    }

    /// A node's config and release as the steps so far leave them, if they are known.
    fn state_of<'s>(&'s self, node: &'s Observed) -> Option<(&'s Config, &'s Version)> {
        if let Some(model) = self.models.iter().find(|model| model.node.name == node.name) {
            return Some((&model.config, &model.talos));
        }
        let running = node.running()?;
        Some((running.config.as_ref().ok()?, &running.release))
    }
}

/// None if only the node's config tells.
fn volumes(running: &Running, in_cluster: bool) -> Option<Vec<Volume>> {
    if running.container || !running.installed || !running.volumes.is_empty() {
        let known = running.volumes.iter().map(|volume| Volume {
            id: volume.id.clone(),
            is_open: volume.ready,
            encrypted: volume.encrypted,
            filesystem: volume.filesystem.clone(),
        });
        return Some(known.collect());
    }
    // Old releases list no volumes. A member that does not finish booting may hang on one, and must be able to go back.
    let unopened = |id: &str| Volume { id: id.to_owned(), ..Volume::default() };
    (in_cluster && running.status.stage == Stage::Booting).then(|| ["STATE", "EPHEMERAL"].map(unopened).into())
}
