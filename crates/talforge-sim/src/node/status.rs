//! What a machine says about itself: its stage, its unmet conditions and its events.

use prost::Message;
use talforge_api::proto::machine::{self, Event};
use talforge_api::{Condition, MachineStatus, Stage};

use super::Node;
use crate::journal::Journal;
use crate::release::Feature;

impl Node {
    /// Ends the boot stage when the services are up, and announces a status that has changed.
    pub fn report(&mut self, journal: &mut Journal) {
        // Bootstrap marks etcd as finished, and the boot waits for no more than that.
        let (etcd, kubelet) = (&self.boot.etcd, &self.boot.kubelet);
        let services_up = kubelet.ready && (etcd.healthy || etcd.was_bootstrapped || !self.is_control_plane());
        let cut_short = etcd.was_bootstrapped && self.has(Feature::BootstrapEndsBoot);
        let boot = &mut self.boot;
        if boot.stage == Stage::Booting && boot.services && (services_up || cut_short) {
            boot.stage = Stage::Running;
            // An upgrade that is written, but not booted, still needs its way back.
            if self.disk.system.as_ref() == Some(&boot.image) {
                self.disk.fallback = None;
            }
        }
        // A machine calls itself ready before it has any static pod.
        if self.boot.pods.has_become_ready() {
            journal.note(self.name(), "runs its control plane");
        }
        // Talos checks nothing in the other stages, and so calls itself ready in them.
        let checked = matches!(self.boot.stage, Stage::Booting | Stage::Running);
        let unmet = if checked { self.unmet_conditions() } else { Vec::new() };
        let status = MachineStatus { stage: self.boot.stage, ready: unmet.is_empty(), unmet };
        if status == self.boot.status || !self.boot.powered {
            return;
        }
        if status.stage != self.boot.status.stage {
            journal.note(self.name(), format!("{} ({})", status.stage, self.boot.image.release));
        }
        if status.is_ready() {
            journal.note(self.name(), "ready");
        }
        self.boot.status = status.clone();
        let unmet = status.unmet.into_iter().map(|unmet| machine::Condition { name: unmet.name, reason: unmet.reason });
        let readiness = machine::Readiness { ready: status.ready, unmet_conditions: unmet.collect() };
        let event = machine::MachineStatusEvent { stage: status.stage.into(), status: Some(readiness) };
        self.publish("MachineStatusEvent", &event, "");
    }

    fn unmet_conditions(&self) -> Vec<Condition> {
        let time = if self.boot.time_synced { Vec::new() } else { vec!["time is not synced".to_owned()] };
        let checks = [
            ("time", time),
            ("services", self.service_problems()),
            ("staticPods", self.pod_problems()),
            ("nodeReady", Vec::from_iter(self.node_problem())),
        ];
        let unmet = checks.into_iter().filter(|(_, problems)| !problems.is_empty());
        unmet.map(|(name, problems)| Condition { name: name.to_owned(), reason: problems.join(", ") }).collect()
    }

    fn service_problems(&self) -> Vec<String> {
        let (boot, control_plane) = (&self.boot, self.is_control_plane());
        let kubelet_runs = boot.kubelet.running.is_some();
        let problems = [
            (boot.etcd.is_running() && !boot.etcd.healthy, "etcd not healthy"),
            (kubelet_runs && !boot.kubelet.ready, "kubelet not healthy"),
            (!kubelet_runs, "kubelet not running"),
            (control_plane && !boot.etcd.is_running(), "etcd not running"),
            (control_plane && !boot.services, "trustd not running"),
        ];
        problems.into_iter().filter(|(holds, _)| *holds).map(|(_, problem)| problem.to_owned()).collect()
    }

    /// Only the pods that Talos has heard of count, so a control plane without any passes.
    fn pod_problems(&self) -> Vec<String> {
        let unready = self.boot.pods.reported.iter().filter(|pod| !pod.is_ready());
        let problems = unready.map(|pod| {
            let state = if pod.is_pending() { "pending" } else { "not ready" };
            format!("kube-system/{} {state}", pod.name(&self.nodename()))
        });
        problems.collect()
    }

    fn node_problem(&self) -> Option<String> {
        if self.boot.config.as_ref()?.skips_registration {
            return None;
        }
        match self.boot.registration.seen {
            None => Some(format!("node {:?} status is not available yet", self.nodename())),
            Some(seen) if !seen.ready => Some(format!("node {:?} is not ready", self.nodename())),
            Some(_) => None,
        }
    }

    /// `name` is the payload's type, and `actor` the id of the sequence that caused it, if one did.
    pub fn publish(&mut self, name: &str, payload: &impl Message, actor: &str) {
        let data =
            prost_types::Any { type_url: format!("talos/runtime/machine.{name}"), value: payload.encode_to_vec() };
        let id = format!("{:020}", self.boot.events.len());
        let event = Event { data: Some(data), id, actor_id: actor.to_owned() };
        self.boot.watchers.retain(|watcher| watcher.send(event.clone()).is_ok());
        self.boot.events.push(event);
    }
}
