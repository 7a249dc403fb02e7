//! What a machine says about itself: its stage, its unmet conditions and its events.

use prost::Message;
use talforge_api::proto::machine::{self, Event};
use talforge_api::{Condition, MachineStatus, Stage};

use super::Node;
use crate::journal::Journal;

/// The status in a form that is cheap to compare.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Health {
    stage: Stage,
    time: bool,
    pub etcd: bool,
    kubelet: bool,
    pods: bool,
    /// Nothing while the Node is not registered.
    node: Option<bool>,
}

impl Health {
    pub fn status(self) -> MachineStatus {
        let checks = [
            (self.time, "time", "time is not synced"),
            (self.etcd, "services", "etcd not healthy"),
            (self.kubelet, "services", "kubelet not healthy"),
            (self.pods, "staticPods", "the control plane's pods are not ready"),
            (self.node.is_some(), "nodeReady", "node is not registered"),
            (self.node != Some(false), "nodeReady", "node is not ready"),
        ];
        // Talos checks nothing in the other stages, and so calls itself ready in them.
        let checked = matches!(self.stage, Stage::Booting | Stage::Running);
        let unmet = checks.into_iter().filter(|(met, ..)| checked && !met);
        let unmet: Vec<_> = unmet.map(|(_, name, why)| Condition { name: name.into(), reason: why.into() }).collect();
        MachineStatus { stage: self.stage, ready: unmet.is_empty(), unmet }
    }
}

impl Node {
    pub fn status(&self) -> MachineStatus {
        self.boot
            .health
            .map_or(MachineStatus { stage: Stage::Unknown, ready: false, unmet: Vec::new() }, Health::status)
    }

    /// Ends the boot stage when the services are up, and announces a status that has changed.
    pub fn report(&mut self, etcd_serves: bool, journal: &mut Journal) {
        let etcd = etcd_serves || !self.is_control_plane();
        let boot = &mut self.boot;
        if boot.stage == Stage::Booting && etcd && boot.kubelet.ready {
            boot.stage = Stage::Running;
            self.disk.fallback.take_if(|_| self.disk.system.as_ref() == Some(&boot.image));
        }
        let unregistered = boot.config.as_ref().is_some_and(|config| config.skips_registration);
        let health = Health {
            stage: boot.stage,
            time: boot.time_synced,
            etcd,
            kubelet: boot.kubelet.ready,
            pods: boot.pods.iter().all(|(_, pod)| pod.ready || pod.wanted_image().is_none()),
            node: boot.registration.seen.map(|seen| seen.ready).or(unregistered.then_some(true)),
        };
        let before = boot.health.replace(health);
        if before == Some(health) || !boot.powered {
            return;
        }
        let status = health.status();
        if before.is_none_or(|before| before.stage != health.stage) {
            journal.note(self.name(), format!("{} ({})", status.stage, self.boot.image.release));
        }
        if status.is_ready() {
            journal.note(self.name(), "ready");
        }
        let unmet = status.unmet.into_iter().map(|unmet| machine::Condition { name: unmet.name, reason: unmet.reason });
        let readiness = machine::Readiness { ready: status.ready, unmet_conditions: unmet.collect() };
        self.publish(
            "MachineStatusEvent",
            &machine::MachineStatusEvent { stage: health.stage.into(), status: Some(readiness) },
            "",
        );
    }

    pub fn publish(&mut self, name: &str, payload: &impl Message, actor: &str) {
        let data =
            prost_types::Any { type_url: format!("talos/runtime/machine.{name}"), value: payload.encode_to_vec() };
        let id = format!("{:020}", self.boot.events.len());
        let event = Event { data: Some(data), id, actor_id: actor.to_owned() };
        self.boot.watchers.retain(|watcher| watcher.send(event.clone()).is_ok());
        self.boot.events.push(event);
    }
}
