//! One simulated machine: what is on its disk, what it has booted, and how it looks from the network.

mod process;
mod status;
mod timeline;

use std::sync::Arc;

use talforge_api::proto::machine::Event;
use talforge_api::proto::specs::InstallPhase;
use talforge_api::{Component, Stage};
use talforge_config::Capability;
use talforge_secrets::pki::Identity;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

pub use self::process::Process;
pub use self::status::Health;
pub use self::timeline::{Sequence, Step, Timeline};
use crate::clock::{Clock, Hold};
use crate::config::NodeConfig;
use crate::etcd::{Membership, Service};
use crate::image::Image;
use crate::kubernetes::{Manifests, Registration};
use crate::options::random_uuid;
use crate::{Fault, Machine};

pub struct Node {
    pub machine: Machine,
    pub faults: Vec<Fault>,
    pub disk: Disk,
    pub boot: Boot,
    pub boots: u32,
    pub timeline: Timeline,
    /// Connections end when this changes.
    pub face: watch::Sender<Face>,
    pub tls: Option<crate::tls::Server>,
}

/// What outlives a reboot.
#[derive(Default)]
pub struct Disk {
    pub device: Option<String>,
    pub system: Option<Image>,
    /// The image before an upgrade, until the new one has booted.
    pub fallback: Option<Image>,
    pub config: Option<Arc<NodeConfig>>,
    pub etcd: Option<Membership>,
    pub pulled: Vec<String>,
    pub uploaded_snapshot: Option<Vec<u8>>,
}

/// What a reboot forgets.
pub struct Boot {
    pub id: String,
    pub image: Image,
    pub powered: bool,
    pub listening: bool,
    pub stage: Stage,
    pub health: Option<Health>,
    /// The config that it started with, the one in force, and the one saved since.
    pub first_config: Option<Arc<NodeConfig>>,
    pub config: Option<Arc<NodeConfig>>,
    pub saved: Option<Arc<NodeConfig>>,
    pub config_version: u64,
    pub trial: Option<Trial>,
    /// The CA that signed its certificate. A worker has to get that from a control plane.
    pub issuer: Option<Identity>,
    pub install: Option<InstallPhase>,
    pub installer_busy_until: Option<Instant>,
    pub cri: bool,
    pub time_synced: bool,
    pub services: bool,
    pub etcd: Service,
    pub etcd_wait: Hold,
    pub kubelet: Process,
    pub pods: [(Component, Process); 3],
    pub manifests: Option<Arc<Manifests>>,
    pub registration: Registration,
    pub events: Vec<Event>,
    pub watchers: Vec<mpsc::UnboundedSender<Event>>,
}

/// A config in try mode.
pub struct Trial {
    pub ends: Instant,
    pub previous: Option<Arc<NodeConfig>>,
    pub cuts_network: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Face {
    pub mode: Mode,
    pub firewalled: bool,
    boot: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Closed,
    Mute,
    Maintenance,
    Cluster,
    Foreign,
}

impl Boot {
    fn new(image: Image) -> Self {
        Self {
            id: random_uuid(),
            image,
            powered: false,
            listening: false,
            stage: Stage::Unknown,
            health: None,
            first_config: None,
            config: None,
            saved: None,
            config_version: 0,
            trial: None,
            issuer: None,
            install: None,
            installer_busy_until: None,
            cri: false,
            time_synced: false,
            services: false,
            etcd: Service::Waiting,
            etcd_wait: Hold::default(),
            kubelet: Process::default(),
            pods: Component::ALL.map(|component| (component, Process::default())),
            manifests: None,
            registration: Registration::default(),
            events: Vec::new(),
            watchers: Vec::new(),
        }
    }
}

impl Node {
    pub fn new(machine: Machine) -> Self {
        let media = Image { release: machine.release.clone(), schematic: machine.schematic.clone() };
        let mut node = Self {
            faults: Vec::new(),
            disk: Disk::default(),
            boot: Boot::new(media.clone()),
            boots: 0,
            timeline: Timeline::default(),
            face: watch::Sender::new(Face { mode: Mode::Closed, firewalled: false, boot: 0 }),
            tls: None,
            machine,
        };
        if node.machine.installed {
            node.write_system(media, None);
        }
        node.power_up();
        node
    }

    pub fn name(&self) -> &str {
        &self.machine.name
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.boot.image.release.has(capability)
    }

    pub fn suffers(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    /// For a fault that happens once.
    pub fn strikes(&mut self, fault: Fault) -> bool {
        let struck = self.suffers(fault);
        self.faults.retain(|other| *other != fault);
        struck
    }

    pub fn is_reachable(&self) -> bool {
        let cut_off = self.suffers(Fault::DropOff) || self.boot.trial.as_ref().is_some_and(|trial| trial.cuts_network);
        self.boot.powered && !cut_off
    }

    pub fn is_control_plane(&self) -> bool {
        self.boot.config.as_ref().is_some_and(|config| config.is_control_plane())
    }

    pub fn must_install(&self) -> bool {
        self.machine.platform == "metal" && self.disk.system.is_none()
    }

    /// With the domain, if it has one. Without a name from the config, Talos makes one up or takes the provider's.
    pub fn fqdn(&self) -> String {
        self.boot.config.as_ref().and_then(|config| config.hostname()).unwrap_or_else(|| {
            let mut digits = self.machine.uuid.chars().filter(char::is_ascii_alphanumeric);
            let mut part = || digits.by_ref().take(3).collect::<String>();
            if self.machine.platform == "metal" { format!("talos-{}-{}", part(), part()) } else { self.name().into() }
        })
    }

    pub fn hostname(&self) -> String {
        self.fqdn().split('.').next().unwrap_or_default().to_owned()
    }

    pub fn nodename(&self) -> String {
        let whole = self.boot.config.as_ref().is_some_and(|config| config.node_flag("registerWithFQDN"));
        if whole { self.fqdn() } else { self.hostname() }.to_lowercase().replace('_', "-")
    }

    /// Puts a config in force, without saving it.
    pub fn activate(&mut self, config: Option<Arc<NodeConfig>>) {
        let boot = &mut self.boot;
        let control_plane = config.as_ref().filter(|config| config.is_control_plane());
        if let Some(config) = control_plane {
            boot.issuer = Some(config.talos_ca.clone());
        }
        boot.manifests = control_plane.map(|config| Manifests::of(config).into());
        boot.kubelet.want(config.as_ref().map(|config| config.kubelet()));
        for (component, pod) in &mut boot.pods {
            pod.want(config.as_ref().and_then(|config| config.component(*component)));
        }
        boot.config_version += 1;
        boot.config = config;
        self.tls = None;
    }

    pub fn save(&mut self, config: &Arc<NodeConfig>) {
        self.boot.saved = Some(config.clone());
        self.disk.config = Some(config.clone());
    }

    pub fn write_system(&mut self, image: Image, device: Option<String>) {
        self.disk.device = self.disk.device.take().or(device).or_else(|| self.machine.disks.first().cloned());
        self.disk.fallback = self.disk.system.replace(image).map(|_| self.boot.image.clone());
    }

    /// Moves its processes and its try timer on. Returns whether anything changed.
    pub fn run(&mut self, clock: &mut Clock, etcd_serves: bool) -> bool {
        let expired = self.boot.trial.take_if(|trial| clock.passed(trial.ends));
        let mut changed = expired.map(|trial| self.activate(trial.previous)).is_some();
        let boot = &mut self.boot;
        changed |= boot.kubelet.follow(clock, boot.services, true);
        let may_run = boot.services && boot.etcd == Service::Running;
        for (_, pod) in &mut boot.pods {
            changed |= pod.follow(clock, may_run, etcd_serves);
        }
        changed
    }

    /// Makes the listener follow the state.
    pub fn show_face(&mut self) {
        let mode = match () {
            () if !self.is_reachable() || !self.boot.listening => Mode::Closed,
            () if self.suffers(Fault::Silent) => Mode::Mute,
            () if self.suffers(Fault::WrongCertificate) => Mode::Foreign,
            () if self.boot.first_config.is_none() => Mode::Maintenance,
            () if self.boot.issuer.is_some() => Mode::Cluster,
            () => Mode::Closed,
        };
        let face =
            Face { mode, firewalled: mode == Mode::Cluster && self.suffers(Fault::Firewalled), boot: self.boots };
        if self.face.send_if_modified(|shown| std::mem::replace(shown, face) != face) {
            self.tls = None;
            self.boot.watchers.clear();
        }
    }
}
