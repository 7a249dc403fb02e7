//! A control plane's static pods: what Talos wants, what the kubelet runs, and what Talos last heard of that.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Map, Value};
use talforge_api::Component;

use super::process::Versioned;
use crate::clock::{Clock, Hold};
use crate::config::{NodeConfig, Workload};
use crate::image::is_missing;

/// The kubelet fetches static pods this often, and Talos asks it for their state this often. Each is always as late
/// as it can be.
const KUBELET_FETCH: u16 = 20;
const TALOS_POLL: u16 = 15;
const CREATING: u16 = 2;
const STARTING: u16 = 5;
/// A doomed container lasts long enough the first time for Talos to see it run.
const FIRST_RUN: u16 = 15;
const LATER_RUN: u16 = 2;
const LONGEST_BACK_OFF: u16 = 300;

#[derive(PartialEq)]
pub struct PodSpec {
    pub component: Component,
    pub image: String,
    pub annotations: Map<String, Value>,
    /// Without a probe it is ready as soon as it runs.
    probed: bool,
    /// Why its container exits, if its config dooms it.
    flaw: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PodPhase {
    Creating,
    NoImage,
    Starting,
    Serving,
    BackOff,
}

#[derive(Clone, PartialEq)]
pub struct Pod {
    pub spec: Arc<PodSpec>,
    pub phase: PodPhase,
    pub restarts: u32,
    /// The id of its latest container, and of the one before.
    pub container: String,
    pub previous: Option<String>,
    pub started: Timestamp,
    /// What its container writes before it exits, if it is going to.
    pub last_words: Option<String>,
}

#[derive(Default)]
pub struct StaticPods {
    /// In the order of [`Component::ALL`].
    pub configs: [Versioned<Option<Workload>>; 3],
    files: Vec<Versioned<Value>>,
    pub secrets: Versioned<Value>,
    specs: Vec<Arc<PodSpec>>,
    published: bool,
    running: Vec<(Pod, Hold)>,
    /// What Talos last heard from the kubelet, which is all that its resources and its readiness show.
    pub reported: Vec<Pod>,
    was_ready: bool,
    fetch: Hold,
    poll: Hold,
}

/// What the pods depend on.
#[derive(Clone, Copy)]
pub struct Surroundings {
    pub etcd_healthy: bool,
    pub kubelet_runs: bool,
    pub kubelet_fetches: bool,
    pub crashes_api_server: bool,
    /// Some API server of the cluster answers.
    pub has_api_server: bool,
}

impl StaticPods {
    pub fn configure(&mut self, control_plane: Option<&NodeConfig>) {
        self.specs.clear();
        let Some(config) = control_plane else { return };
        let files = config.api_server_files();
        self.files.resize_with(files.len(), Versioned::default);
        for (file, content) in self.files.iter_mut().zip(files) {
            file.set(content);
        }
        self.secrets.set(config.kubernetes_secrets());
        let file_version = self.file_version();
        for (component, own) in Component::ALL.into_iter().zip(&mut self.configs) {
            own.set(config.component(component));
            let Some(image) = own.image().map(str::to_owned) else { continue };
            let mut spec = PodSpec { component, image, annotations: Map::new(), probed: true, flaw: None };
            // The annotations are added in the order of their names, which is how they are shown.
            if component == Component::ApiServer {
                spec.annotations.insert("talos.dev/config-file-version".into(), file_version.clone().into());
                (spec.probed, spec.flaw) = (config.probes_api_server(), config.api_server_flaw());
            }
            spec.annotations.insert("talos.dev/config-version".into(), own.version.to_string().into());
            spec.annotations.insert("talos.dev/secrets-version".into(), self.secrets.version.to_string().into());
            self.specs.push(spec.into());
        }
    }

    /// The versions of the API server's files, one after the other.
    pub fn file_version(&self) -> String {
        self.files.iter().map(|file| file.version.to_string()).collect()
    }

    /// Talos makes them only while etcd is healthy.
    pub fn wanted(&self) -> &[Arc<PodSpec>] {
        if self.published { &self.specs } else { &[] }
    }

    pub fn running(&self) -> impl Iterator<Item = &Pod> {
        self.running.iter().map(|(pod, _)| pod)
    }

    /// The API server, if it answers.
    pub fn api_server(&self) -> Option<&Pod> {
        self.running().find(|pod| pod.spec.component == Component::ApiServer && pod.phase == PodPhase::Serving)
    }

    /// True once each time that Talos has heard that all are ready.
    pub fn has_become_ready(&mut self) -> bool {
        let is_ready = !self.reported.is_empty() && self.reported.iter().all(Pod::is_ready);
        !std::mem::replace(&mut self.was_ready, is_ready) && is_ready
    }

    pub fn stop(&mut self) {
        self.running.clear();
    }

    /// Returns whether anything changed.
    pub fn follow(&mut self, clock: &mut Clock, around: Surroundings) -> bool {
        self.published = around.etcd_healthy;
        if !around.kubelet_runs {
            self.reported.clear();
        }
        // The kubelet has an API server authorize Talos's question, and remembers the answer only for a while.
        let is_doomed = |pod: &Pod| pod.spec.component == Component::ApiServer && pod.last_words.is_some();
        let refuses = !around.has_api_server && self.reported.iter().any(is_doomed);
        let unheard = around.kubelet_runs && !refuses && !self.running().eq(&self.reported);
        let mut changed = clock.held(&mut self.poll, unheard, TALOS_POLL);
        if changed {
            self.reported = self.running().cloned().collect();
        }
        let behind = around.kubelet_fetches && !self.running().map(|pod| &pod.spec).eq(self.wanted());
        if clock.held(&mut self.fetch, behind, KUBELET_FETCH) {
            self.replace();
            changed = true;
        }
        for (pod, wait) in &mut self.running {
            changed |= pod.follow(clock, wait, around.crashes_api_server);
        }
        changed
    }

    /// Keeps the pods that are as wanted, and starts the others anew.
    fn replace(&mut self) {
        let mut old = std::mem::take(&mut self.running);
        for spec in self.wanted().to_vec() {
            let kept = old.iter().position(|(pod, _)| pod.spec == spec).map(|index| old.swap_remove(index));
            self.running.push(kept.unwrap_or_else(|| (Pod::new(spec), Hold::default())));
        }
    }
}

impl Pod {
    fn new(spec: Arc<PodSpec>) -> Self {
        let (phase, started) = (PodPhase::Creating, Timestamp::now());
        Self { spec, phase, restarts: 0, container: String::new(), previous: None, started, last_words: None }
    }

    pub fn name(&self, nodename: &str) -> String {
        format!("{}-{nodename}", self.spec.component.name())
    }

    /// Its container, as the calls about containers and logs name it.
    pub fn container_name(&self, nodename: &str) -> String {
        format!("kube-system/{}:{}", self.name(nodename), self.spec.component.name())
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.phase, PodPhase::Creating | PodPhase::NoImage)
    }

    pub fn is_ready(&self) -> bool {
        self.phase == PodPhase::Serving || (self.phase == PodPhase::Starting && !self.spec.probed)
    }

    /// Seconds until the next start. As the kubelet's, it doubles from 10 s.
    pub fn back_off(&self) -> u16 {
        (10 << self.restarts.min(5)).min(LONGEST_BACK_OFF)
    }

    fn follow(&mut self, clock: &mut Clock, wait: &mut Hold, crashes_api_server: bool) -> bool {
        let doomed = self.last_words.is_some();
        let due = match self.phase {
            PodPhase::Creating => clock.held(wait, true, CREATING),
            PodPhase::Starting if doomed => {
                clock.recurs(wait, true, if self.restarts == 0 { FIRST_RUN } else { LATER_RUN })
            }
            PodPhase::Starting => clock.held(wait, true, STARTING),
            PodPhase::BackOff => clock.recurs(wait, true, self.back_off()),
            PodPhase::NoImage | PodPhase::Serving => false,
        };
        if due {
            match self.phase {
                PodPhase::Starting => self.phase = if doomed { PodPhase::BackOff } else { PodPhase::Serving },
                _ if is_missing(&self.spec.image) => self.phase = PodPhase::NoImage,
                _ => self.start_container(crashes_api_server),
            }
        }
        due
    }

    fn start_container(&mut self, crashes_api_server: bool) {
        let before =
            std::mem::replace(&mut self.container, format!("{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..)));
        if self.phase == PodPhase::BackOff {
            (self.restarts, self.previous) = (self.restarts + 1, Some(before));
        }
        let struck = crashes_api_server && self.spec.component == Component::ApiServer;
        self.last_words = self.spec.flaw.clone().or_else(|| struck.then(|| "Error: a simulated crash".to_owned()));
        (self.phase, self.started) = (PodPhase::Starting, Timestamp::now());
    }
}
