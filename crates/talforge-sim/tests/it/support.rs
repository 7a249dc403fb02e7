//! Simulated clusters with fresh secrets.

use std::time::Duration;

use talforge_api::{ApplyMode, Client, Code, Credentials, Outlook, Readiness, RebootMode, Service, Watch, machine};
use talforge_config::{Base, Config, KubernetesVersion, Patch, Role, Secrets, Source, Version, compatibility};
use talforge_secrets::pki::Identity;
use talforge_sim::{Machine, Options, Simulator};

pub const SCHEMATIC: &str = "1111111111111111111111111111111111111111111111111111111111111111";
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Cluster {
    pub sim: Simulator,
    pub secrets: Secrets,
    pub credentials: Credentials,
}

pub fn version(text: &str) -> Version {
    text.parse().unwrap()
}

pub fn installer(release: &str) -> String {
    format!("factory.invalid/metal-installer/{SCHEMATIC}:{release}")
}

pub fn secrets() -> Secrets {
    talforge_secrets::bundle::quick()
}

pub fn kubernetes_ca(secrets: &Secrets) -> Identity {
    Identity { certificate: secrets.kubernetes.crt.clone(), key: secrets.kubernetes.key.clone() }
}

pub fn machines(release: &str, names: &[&str]) -> Options {
    Options { machines: names.iter().map(|name| Machine::new(*name, version(release))).collect(), ..Options::default() }
}

pub fn code<T>(result: talforge_api::Result<T>) -> Option<Code> {
    result.err().map(|error| error.code().unwrap_or_else(|| panic!("not a refusal: {error}")))
}

/// Machines whose names start with `cp` are control planes.
impl Cluster {
    pub async fn start(options: Options, secrets: Secrets) -> Self {
        let credentials = Credentials::admin(&secrets).unwrap();
        Self { sim: Simulator::start(options).await.unwrap(), secrets, credentials }
    }

    pub async fn unconfigured(release: &str, names: &[&str]) -> Self {
        Self::start(machines(release, names), secrets()).await
    }

    pub async fn ready(release: &str, names: &[&str]) -> Self {
        Self::unconfigured(release, names).await.provisioned().await
    }

    /// With a clock that moves only by [`Self::pass`].
    pub async fn stopped(options: Options) -> Self {
        let cluster = Self::start(options, secrets()).await;
        cluster.sim.stop_clock();
        cluster
    }

    pub async fn pass(&self, seconds: u64) {
        self.sim.advance(Duration::from_secs(seconds)).await;
    }

    /// Lets time pass until `condition` holds, and gives the seconds that this took.
    pub async fn pass_until(&self, mut condition: impl AsyncFnMut() -> bool) -> u64 {
        for seconds in 0..600 {
            if condition().await {
                return seconds;
            }
            self.pass(1).await;
        }
        panic!("still waiting after {:#?}", self.sim.take_notes());
    }

    /// Sends a machine in maintenance mode its config.
    pub async fn install(&self, name: &str, patch: &str) {
        self.maintenance(name).apply(&self.config(name, patch), ApplyMode::Auto).await.unwrap();
    }

    pub async fn change(&self, name: &str, patch: &str) {
        self.client(name).apply(&self.config(name, patch), ApplyMode::Auto).await.unwrap();
    }

    /// Reboots a machine, and lets the time pass that it takes to be Ready again.
    pub async fn reboot(&self, name: &str) {
        self.client(name).reboot(RebootMode::Default).await.unwrap();
        self.pass(180).await;
    }

    pub fn is_ready(&self, name: &str) -> bool {
        self.sim.node(name).state().status.is_ready()
    }

    pub async fn etcd_service(&self, name: &str) -> Service {
        self.client(name).services().await.unwrap().into_iter().find(|service| service.id == "etcd").unwrap()
    }

    /// The reason for which the client gives up waiting for a machine, as time passes.
    pub async fn verdict(&self, name: &str) -> String {
        let (mut watch, client) = (Watch::new(Readiness::Ready, Duration::ZERO), self.client(name));
        let mut outlook = Outlook::Reached;
        for _ in 0..20 {
            outlook = watch.look(&client).await.unwrap();
            if let Outlook::Hopeless(reason) = outlook {
                return reason;
            }
            self.pass(31).await;
        }
        panic!("the client still says {outlook:?}");
    }

    pub async fn provisioned(self) -> Self {
        self.provisioned_with("").await
    }

    pub async fn provisioned_with(self, patch: &str) -> Self {
        let configs: Vec<_> = self.sim.nodes().map(|node| (node.name(), self.config(&node.name(), patch))).collect();
        self.sim.provision(&configs).await.unwrap();
        self
    }

    /// For the release that the machine first booted, with a Kubernetes that the next release runs too.
    pub fn config(&self, name: &str, patch: &str) -> String {
        let release = self.sim.node(name).machine().release;
        let role = if name.starts_with("cp") { Role::ControlPlane } else { Role::Worker };
        let kubernetes = KubernetesVersion::new(1, *compatibility::of(&release).unwrap().kubernetes.end(), 0);
        let (endpoint, image) = (self.sim.endpoint(), installer(&release.to_string()));
        let base = Base::new(role, release.contract(), "test", &endpoint, &kubernetes, &self.secrets);
        let mut config =
            Config::generate(&Base { install_disk: "/dev/sda", install_image: &image, ..base }, &release).unwrap();
        let hostname = match config.find("HostnameConfig", "") {
            Some(_) => format!("{{apiVersion: v1alpha1, kind: HostnameConfig, hostname: {name}, auto: 'off'}}"),
            None => format!("machine: {{network: {{hostname: {name}}}}}"),
        };
        for text in [hostname.as_str(), patch] {
            config.apply(&Patch::parse(&Source::new("patch", text), &release).unwrap()).unwrap();
        }
        config.to_yaml()
    }

    pub fn client(&self, name: &str) -> Client {
        Client::authenticated(&self.sim.node(name).address(), &self.credentials).with_timeout(PATIENCE)
    }

    pub fn maintenance(&self, name: &str) -> Client {
        Client::maintenance(&self.sim.node(name).address(), None).with_timeout(PATIENCE)
    }

    pub fn machine(&self, name: &str) -> machine::Driver {
        let machine = machine::Driver::new(self.sim.node(name).address(), self.credentials.clone());
        machine::Driver { timeout: PATIENCE, ..machine }
    }

    pub async fn until(&self, condition: impl FnMut() -> bool) {
        if tokio::time::timeout(PATIENCE, self.sim.until(condition)).await.is_err() {
            panic!("still waiting after {:#?}", self.sim.take_notes());
        }
    }

    pub async fn until_ready(&self, name: &str, boots: u32) {
        let node = self.sim.node(name);
        self.until(|| node.state().boots >= boots && node.state().status.is_ready()).await;
    }

    /// The methods of the calls that asked for a change.
    pub fn changes(&self) -> Vec<String> {
        self.sim.calls().into_iter().filter(|call| call.changes).map(|call| call.method).collect()
    }
}

pub async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let started = std::time::Instant::now();
    while !condition().await {
        assert!(started.elapsed() < PATIENCE, "the condition never held");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
