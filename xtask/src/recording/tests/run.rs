//! A simulated cluster whose clock is stepped, with one of its nodes recorded as a real one would be.

use std::time::Duration;

use serde_json::json;
use talforge_api::{ApplyMode, Client, Credentials};
use talforge_config::{Base, Capability, Config, KubernetesVersion, Patch, Role, Secrets, Source, Version};
use talforge_sim::{Machine, Options, Simulator};

use crate::recording::probe::Probe;
use crate::recording::questions::Pace;
use crate::recording::timeline::{Moment, Timeline};

pub const CONTROL_PLANE: &str = "cp-1";
pub const SECOND_CONTROL_PLANE: &str = "cp-2";
pub const WORKER: &str = "worker-1";

/// Shorter than the recorder's pause, so that no state of the simulator that a recording could show is missed.
const STEP: u64 = 1;
const PATIENCE: u64 = 900;
const SCHEMATIC: &str = "1111111111111111111111111111111111111111111111111111111111111111";

pub struct Run {
    pub sim: Simulator,
    pub release: Version,
    pub timeline: Timeline,
    secrets: Secrets,
    credentials: Credentials,
    probe: Probe,
    second: u64,
}

impl Run {
    /// Three of the suite's machines, blank and in maintenance mode.
    pub async fn blank(release: &str, recorded: &str) -> Self {
        let release: Version = release.parse().unwrap();
        let machine = |name, number| Machine {
            disks: vec!["/dev/sda".to_owned(), "/dev/vda".to_owned()],
            schematic: Some(SCHEMATIC.to_owned()),
            uuid: format!("7a1f0e2e-0000-4000-8000-0000000000{number}"),
            ..Machine::new(name, release.clone())
        };
        let machines = vec![machine(CONTROL_PLANE, 11), machine(SECOND_CONTROL_PLANE, 12), machine(WORKER, 21)];
        let sim = Simulator::start(Options { machines, speed: 1.0, ..Options::default() }).await.unwrap();
        sim.stop_clock();
        let secrets = talforge_secrets::bundle::quick();
        let probe = Probe::new(&sim.node(recorded).address(), &secrets).unwrap();
        let credentials = Credentials::admin(&secrets).unwrap();
        Self { sim, release, timeline: Timeline::default(), secrets, credentials, probe, second: 0 }
    }

    /// A control plane and a worker that are Ready. The timeline starts only then.
    pub async fn ready(release: &str, recorded: &str) -> Self {
        let mut run = Self::blank(release, recorded).await;
        run.install_and_bootstrap(Self::skip).await;
        run.skip(180).await;
        run.look().await;
        run
    }

    /// What `up` does to the first control plane and the worker. `pass` is [`Self::wait`] to record the time between
    /// its two steps, or [`Self::skip`].
    pub async fn install_and_bootstrap(&mut self, pass: impl AsyncFnOnce(&mut Self, u64)) {
        for name in [CONTROL_PLANE, WORKER] {
            self.install(name, &self.config(name, "")).await;
        }
        pass(self, 60).await;
        self.client(CONTROL_PLANE).bootstrap().await.unwrap();
    }

    pub fn installer(release: &str) -> String {
        format!("factory.invalid/metal-installer/{SCHEMATIC}:{release}")
    }

    /// The suite's config, with a patch.
    pub fn config(&self, name: &str, patch: &str) -> String {
        self.config_with(name, &Self::installer(&self.release.to_string()), patch)
    }

    pub fn config_with(&self, name: &str, install_image: &str, patch: &str) -> String {
        let role = if name == WORKER { Role::Worker } else { Role::ControlPlane };
        let (endpoint, kubernetes) = (self.sim.endpoint(), KubernetesVersion::new(1, 34, 0));
        let base = Base::new(role, self.release.contract(), "e2e", &endpoint, &kubernetes, &self.secrets);
        let base = Base { install_disk: "/dev/sda", install_image, ..base };
        let mut config = Config::generate(&base, &self.release).unwrap();

        let mut patches = vec![document("HostnameConfig", json!({"hostname": name, "auto": "off"})), patch.to_owned()];
        if role == Role::ControlPlane && self.release.has(Capability::BootResources) {
            let provisioning = json!({"minSize": "1GiB", "maxSize": "1GiB"});
            patches.push(document("VolumeConfig", json!({"name": "ETCD", "provisioning": provisioning})));
        }
        for text in patches {
            config.apply(&Patch::parse(&Source::new("patch", text), &self.release).unwrap()).unwrap();
        }
        config.to_yaml()
    }

    pub fn client(&self, name: &str) -> Client {
        Client::authenticated(&self.sim.node(name).address(), &self.credentials)
    }

    /// Sends a config to a machine in maintenance mode.
    pub async fn install(&self, name: &str, config: &str) {
        Client::maintenance(&self.sim.node(name).address(), None).apply(config, ApplyMode::Auto).await.unwrap();
    }

    pub async fn apply(&self, name: &str, patch: &str, mode: ApplyMode) {
        self.client(name).apply(&self.config(name, patch), mode).await.unwrap();
    }

    /// Asks every question.
    pub async fn look(&mut self) {
        let moment = self.probe.look(Pace::Seldom).await.unwrap();
        self.timeline.push(self.second, moment);
    }

    pub async fn until(&mut self, reached: impl Fn(&Moment) -> bool) {
        for _ in 0..PATIENCE / STEP {
            if reached(&self.step().await) {
                return self.look().await;
            }
        }
        panic!("the simulator never got there:\n{}", self.timeline);
    }

    /// Lets time pass without a look.
    pub async fn skip(&mut self, seconds: u64) {
        self.sim.advance(Duration::from_secs(seconds)).await;
    }

    pub async fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds / STEP {
            self.step().await;
        }
        self.look().await;
    }

    async fn step(&mut self) -> Moment {
        self.skip(STEP).await;
        self.second += STEP;
        let pace = if self.second.is_multiple_of(5) { Pace::Often } else { Pace::Always };
        let moment = self.probe.look(pace).await.unwrap();
        self.timeline.push(self.second, moment.clone());
        moment
    }
}

pub fn document(kind: &str, mut fields: serde_json::Value) -> String {
    fields["apiVersion"] = "v1alpha1".into();
    fields["kind"] = kind.into();
    fields.to_string()
}
