//! One simulated machine: what is on its disk, what it has booted, and how it looks from the network.

mod disk;
mod install;
mod log;
mod outside;
mod pods;
mod process;
mod status;
mod timeline;
mod volumes;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use jiff::Timestamp;
use talforge_api::proto::machine::Event;
use talforge_api::{MachineStatus, Stage};
use talforge_secrets::pki::Identity;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use self::disk::Disk;
use self::install::InstallStatus;
use self::log::Log;
pub use self::log::{CONSOLE, CONTROLLERS, MACHINED};
pub use self::outside::PullFailure;
pub use self::pods::{Pod, PodPhase, PodSpec};
use self::pods::{StaticPods, Surroundings};
use self::process::Process;
use self::timeline::Timeline;
pub use self::timeline::{Sequence, Step};
use crate::clock::{Clock, Hold};
use crate::config::NodeConfig;
use crate::drive::Drive;
use crate::etcd::Service;
use crate::image::Image;
use crate::kubernetes::{Manifests, Registration};
use crate::options::random_uuid;
use crate::release::Feature;
use crate::{Error, Fault, Machine, tls};

const DOWNLOADING_MANIFESTS: u16 = 10;

pub struct Node {
    pub machine: Machine,
    pub faults: Vec<Fault>,
    /// What the faults `missing-installer` and `block-time` met first, and so apply to.
    missing_installer: Option<String>,
    blocked_time_servers: Option<Vec<String>>,
    pub drives: Vec<Drive>,
    pub disk: Disk,
    pub boot: Boot,
    pub boots: u32,
    pub timeline: Timeline,
    /// Connections end when this changes.
    pub face: watch::Sender<Face>,
    /// Forgotten whenever the names, the issuer or the mode may have changed. See [`Self::tls_server`].
    pub tls: Option<tls::Server>,
    /// The version of the config that `api` was last made from.
    api_version: u64,
    /// The Kubernetes CA, while its own API server answers.
    pub api: watch::Sender<Option<Identity>>,
}

/// What a reboot forgets.
pub struct Boot {
    pub id: String,
    pub time: Timestamp,
    pub image: Image,
    pub powered: bool,
    /// False while its API is between maintenance mode and mutual TLS, and after a failed install.
    pub listening: bool,
    pub stage: Stage,
    /// What it last announced. [`Node::report`] makes it follow `stage` and the services.
    pub status: MachineStatus,
    /// Runs out on a boot that does not end.
    timeout: Hold,
    /// The config that it started with, the one in force, and the one saved since.
    pub first_config: Option<Arc<NodeConfig>>,
    pub config: Option<Arc<NodeConfig>>,
    pub saved: Option<Arc<NodeConfig>>,
    pub config_version: u64,
    pub trial: Option<Trial>,
    /// The CA that signed its certificate. A worker has to get that from a control plane.
    pub issuer: Option<Identity>,
    /// On a worker: the config version for which trustd last signed, and the CAs that it named, whose clients get in.
    pub signed: Option<(u64, String)>,
    pub install: Option<InstallStatus>,
    pub installer_busy_until: Option<Instant>,
    /// Whether the boot has come to its volumes, how opening each one went, and whether the system's are mounted.
    opens_volumes: bool,
    pub volumes: BTreeMap<String, Result<(), String>>,
    pub mounted: bool,
    /// The container runtime runs. Bootstrap, the list of containers and the files under `/var` need it.
    pub cri: bool,
    pub time_synced: bool,
    /// The failure to reach the time servers was logged for the config in force.
    time_failed: bool,
    /// The boot has started the kubelet, trustd and etcd, and no sequence has stopped them.
    pub services: bool,
    pub etcd: Service,
    pub kubelet: Process,
    pub pods: StaticPods,
    pub manifests: Option<Arc<Manifests>>,
    /// The URLs of the manifests that have arrived.
    downloaded: Vec<String>,
    download: Hold,
    pub registration: Registration,
    pub log: Log,
    pub events: Vec<Event>,
    /// The clients that follow its events.
    pub watchers: Vec<mpsc::UnboundedSender<Event>>,
}

/// A config in try mode.
pub struct Trial {
    pub ends: Instant,
    pub previous: Option<Arc<NodeConfig>>,
    pub cuts_network: bool,
}

/// A machine's Talos API as the network sees it. It holds the number of the boot, so that no connection outlives a
/// reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Face {
    pub mode: Mode,
    pub firewalled: bool,
    boot: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Connections are closed at once.
    Closed,
    /// Connections are taken, and nothing is ever sent.
    Mute,
    /// A throwaway certificate, and any client.
    Maintenance,
    /// Mutual TLS with the config's CA.
    Cluster,
    /// Mutual TLS with a CA that no client has.
    Foreign,
}

impl Boot {
    fn new(image: Image) -> Self {
        Self {
            id: random_uuid(),
            time: Timestamp::now(),
            image,
            powered: false,
            listening: false,
            stage: Stage::Unknown,
            status: MachineStatus { stage: Stage::Unknown, ready: false, unmet: Vec::new() },
            timeout: Hold::default(),
            first_config: None,
            config: None,
            saved: None,
            config_version: 0,
            trial: None,
            issuer: None,
            signed: None,
            install: None,
            installer_busy_until: None,
            opens_volumes: false,
            volumes: BTreeMap::new(),
            mounted: false,
            cri: false,
            time_synced: false,
            time_failed: false,
            services: false,
            etcd: Service::default(),
            kubelet: Process::default(),
            pods: StaticPods::default(),
            manifests: None,
            downloaded: Vec::new(),
            download: Hold::default(),
            registration: Registration::default(),
            log: Log::default(),
            events: Vec::new(),
            watchers: Vec::new(),
        }
    }
}

impl Node {
    pub fn new(machine: Machine) -> Result<Self, Error> {
        let media = machine.media();
        let mut node = Self {
            faults: Vec::new(),
            missing_installer: None,
            blocked_time_servers: None,
            drives: Drive::all_of(&machine).map_err(Error::Disk)?,
            disk: Disk::default(),
            boot: Boot::new(media.clone()),
            boots: 0,
            timeline: Timeline::default(),
            face: watch::Sender::new(Face { mode: Mode::Closed, firewalled: false, boot: 0 }),
            tls: None,
            api_version: 0,
            api: watch::Sender::new(None),
            machine,
        };
        if node.machine.installed || node.machine.is_container() {
            node.write_system(media, None);
        }
        node.power_up();
        Ok(node)
    }

    pub fn name(&self) -> &str {
        &self.machine.name
    }

    pub fn has(&self, feature: Feature) -> bool {
        feature.is_in(&self.boot.image.release)
    }

    pub fn has_secure_boot(&self) -> bool {
        self.machine.secure_boot || self.boot.image.secure_boot
    }

    /// A container shows its host's, which no restart changes.
    pub fn boot_id(&self) -> &str {
        if self.machine.is_container() { &self.machine.uuid } else { &self.boot.id }
    }

    /// Where its Talos API answers. It listens at both of its addresses all the time, to keep their ports.
    pub fn current_address(&self) -> SocketAddr {
        match self.machine.maintenance_address {
            Some(address) if self.boot.first_config.is_none() => address,
            _ => self.machine.address,
        }
    }

    /// Made at its first use, so that a machine which nobody dials generates no keys.
    pub fn tls_server(&mut self) -> Option<tls::Server> {
        if self.tls.is_none() {
            self.tls = tls::talos(self).ok();
        }
        self.tls.clone()
    }

    pub fn clear_faults(&mut self) {
        (self.faults, self.missing_installer, self.blocked_time_servers) = (Vec::new(), None, None);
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

    /// Whether a config has to say where to install.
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
        boot.manifests = control_plane.map(|config| Manifests::of(config, &boot.downloaded).into());
        boot.kubelet.wanted.set(config.as_ref().map(|config| config.kubelet()));
        boot.pods.configure(control_plane.map(Arc::as_ref));
        boot.config_version += 1;
        (boot.config, boot.time_failed) = (config, false);
        self.tls = None;
        // A new config may have the key that a failed volume lacked, so it gets another try without a reboot.
        if boot.opens_volumes || self.lacks_state() {
            self.open_volumes();
        }
    }

    /// Makes it the config of the next boot, without putting it in force.
    pub fn save(&mut self, config: &Arc<NodeConfig>) {
        self.boot.saved = Some(config.clone());
        // A machine that runs from memory has nowhere to keep it.
        if self.disk.system.is_some() && !self.lacks_state() {
            self.disk.config = Some(config.clone());
        }
    }

    /// Moves its processes and its try timer on. Returns whether anything changed.
    pub fn run(&mut self, clock: &mut Clock, has_api_server: bool) -> bool {
        let mut changed = false;
        if let Some(trial) = self.boot.trial.take_if(|trial| clock.passed(trial.ends)) {
            self.activate(trial.previous);
            changed = true;
        }
        let awaits_image = self.suffers(Fault::SlowPull) && self.boot.kubelet.running.is_none();
        changed |= self.boot.kubelet.follow(clock, self.boot.services && !awaits_image);
        let kubelet_runs = self.boot.kubelet.ready;
        let around = Surroundings {
            etcd_healthy: self.boot.etcd.healthy,
            kubelet_runs,
            kubelet_fetches: kubelet_runs && !self.suffers(Fault::SlowPods),
            crashes_api_server: self.suffers(Fault::CrashApiServer),
            has_api_server,
        };
        if self.boot.pods.follow(clock, around) {
            let nodename = self.nodename();
            self.disk.pod_logs.extend(self.boot.pods.running().map(|pod| pod.name(&nodename)));
            changed = true;
        }
        changed | self.download_manifests(clock)
    }

    /// In the background: nothing else waits for them.
    fn download_manifests(&mut self, clock: &mut Clock) -> bool {
        let flows = !self.suffers(Fault::SlowManifests);
        let boot = &mut self.boot;
        let awaited = boot.manifests.as_ref().is_some_and(|manifests| manifests.incomplete);
        let arrived = clock.held(&mut boot.download, awaited && flows, DOWNLOADING_MANIFESTS);
        if arrived && let Some(config) = &boot.config {
            boot.downloaded = config.remote_manifests().into_iter().map(|manifest| manifest.url).collect();
            boot.manifests = Some(Manifests::of(config, &boot.downloaded).into());
        }
        arrived
    }

    pub fn serves_kubernetes(&self) -> bool {
        self.boot.etcd.healthy && self.boot.pods.api_server().is_some()
    }

    /// How its Talos API should answer now.
    fn mode(&self) -> Mode {
        // The config is on STATE, and the API needs it.
        let lacks_config = self.lacks_state() && self.disk.config.is_some();
        if lacks_config || !self.is_reachable() || !self.boot.listening {
            Mode::Closed
        } else if self.suffers(Fault::Silent) {
            Mode::Mute
        } else if self.suffers(Fault::WrongCertificate) {
            Mode::Foreign
        } else if self.boot.first_config.is_none() {
            Mode::Maintenance
        } else if self.boot.issuer.is_some() {
            Mode::Cluster
        } else {
            Mode::Closed
        }
    }

    /// Makes the listeners follow the state.
    pub fn show_face(&mut self) {
        let serves = self.serves_kubernetes();
        if serves != self.api.borrow().is_some() || self.api_version != self.boot.config_version {
            let trust = self.boot.config.as_ref().filter(|_| serves).map(|config| config.kubernetes_trust());
            self.api.send_if_modified(|shown| std::mem::replace(shown, trust.clone()) != trust);
            self.api_version = self.boot.config_version;
        }
        let mode = self.mode();
        let face =
            Face { mode, firewalled: mode == Mode::Cluster && self.suffers(Fault::Firewalled), boot: self.boots };
        if self.face.send_if_modified(|shown| std::mem::replace(shown, face) != face) {
            self.tls = None;
            self.boot.watchers.clear();
        }
    }
}
