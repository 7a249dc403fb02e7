//! What one machine reports.

use talforge_api::{BlockDevice, Client, EtcdData, MachineStatus, Stage, Volume, WantedPod};
use talforge_config::{Config, Platform, Role, Source, Version, diff};

use super::identity::{Identity, wrong_hardware};
use crate::Cluster;
use crate::cluster::{Contact, Machine, distrust};

/// How much a configured machine is asked.
#[derive(Clone, Copy)]
pub(crate) enum Depth {
    /// What `status` shows, in one round trip and with a reader's rights. No plan may be built on it.
    Glance,
    Whole,
}

/// What answers at a machine's address.
#[derive(Clone)]
pub(crate) enum State {
    /// A worker that is not selected.
    NotAsked,
    /// Nothing follows from silence: the machine may be off, rebooting or cut off.
    Silent(String),
    /// Something answers, and fails the certificate check.
    Untrusted(String),
    Maintenance(Unconfigured),
    Configured(Box<Running>),
}

/// A machine in maintenance mode.
#[derive(Clone, Default)]
pub(crate) struct Unconfigured {
    /// Old releases do not tell.
    pub release: Option<Version>,
    pub schematic: Option<String>,
    pub installed: bool,
    /// What an install could erase. None are listed once Talos is installed.
    pub disks: Vec<BlockDevice>,
    /// Why this is not the machine that the project means.
    pub impostor: Option<String>,
}

/// A machine that has a config of this cluster.
#[derive(Clone)]
pub(crate) struct Running {
    pub release: Version,
    /// Of the booted image, if a factory made it.
    pub schematic: Option<String>,
    /// Changes at every boot, and so is the only proof of a reboot.
    pub boot_id: String,
    pub status: MachineStatus,
    pub hostname: Option<String>,
    pub nodename: Option<String>,
    /// The config in force, or why it cannot be read.
    pub config: Result<Config, NoConfig>,
    /// The next boot would have another config: one is staged, or the active one is being tried. False also
    /// where `config` is denied.
    pub unsaved: bool,
    pub identity: Identity,
    /// `None` if talforge does not know it.
    pub platform: Option<Platform>,
    /// The value of `talos.config` on its kernel's command line, from which a metal machine with no config gets one.
    pub config_source: Option<String>,
    /// It runs in a container, and so cannot reboot.
    pub container: bool,
    /// False while it has a config and has yet to install itself, which from v1.14 can last for ever.
    pub installed: bool,
    /// It is not installed, because it cannot make the key of STATE. It stays at its stage until it gets another key.
    pub lacks_state_key: bool,
    /// What an install could erase; once Talos is installed, what a wipe of the system disk erases.
    pub disks: Vec<BlockDevice>,
    pub volumes: Vec<Volume>,
    pub secure_boot: Option<bool>,
    /// `None` on a worker.
    pub etcd_data: Option<EtcdData>,
    /// Its etcd has stopped trying to join, and tries again only after a reboot.
    pub etcd_gave_up: bool,
    /// The control plane pods that Talos asks of its kubelet.
    pub wanted_pods: Vec<WantedPod>,
}

/// Why a machine's config is not known.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NoConfig {
    /// The run's roles are too weak, which is no fault of the machine.
    #[error("only the role os:admin may read its config")]
    Denied,
    /// The machine has none, or one that does not load.
    #[error("{0}")]
    Unreadable(String),
}

/// The little that a step needs to know of a configured machine before it acts.
pub(crate) struct NodeProbe {
    pub boot_id: String,
    pub status: MachineStatus,
    /// The name of its Node.
    pub name: String,
    pub impostor: Option<String>,
    /// It is neither on its way down nor being installed, or else will never get any further.
    pub is_steady: bool,
}

/// Neither on its way down nor being installed.
fn is_at_rest(status: &MachineStatus) -> bool {
    matches!(status.stage, Stage::Booting | Stage::Running)
}

async fn lacks_state_key(client: &Client, status: &MachineStatus) -> talforge_api::Result<bool> {
    Ok(status.stage != Stage::Running && client.state_key_error().await?.is_some())
}

impl Cluster {
    /// A failure half way gives silence, not a part of the truth that a plan might be built on.
    pub(crate) async fn look_at(&self, machine: &Machine, depth: Depth) -> State {
        let state = match self.contact(machine).await {
            Contact::Silent(reason) => Ok(State::Silent(reason)),
            Contact::Untrusted(reason) => Ok(State::Untrusted(reason)),
            Contact::Maintenance(client) => Unconfigured::read(machine, &client).await.map(State::Maintenance),
            Contact::Ours(booted) => match depth {
                Depth::Glance => self.glance(machine, &booted).await.map(State::Configured),
                Depth::Whole => self.read_running(machine, booted).await.map(Box::new).map(State::Configured),
            },
        };
        state.unwrap_or_else(|error| match error {
            talforge_api::Error::Certificate { .. } => State::Untrusted(distrust(&error)),
            _ => State::Silent(error.to_string()),
        })
    }

    pub(crate) async fn probe(&self, machine: &Machine) -> talforge_api::Result<NodeProbe> {
        let client = machine.client();
        let (boot_id, status, nodename, (identity, _)) =
            tokio::try_join!(client.boot_id(), client.machine_status(), client.nodename(), self.identify(machine))?;
        let name = nodename.unwrap_or_else(|| machine.hostname.clone());
        let is_steady = is_at_rest(&status) || lacks_state_key(client, &status).await?;
        Ok(NodeProbe { boot_id, status, name, impostor: identity.impostor().cloned(), is_steady })
    }

    /// Leaves empty what only a plan needs.
    async fn glance(&self, machine: &Machine, booted: &talforge_api::Running) -> talforge_api::Result<Box<Running>> {
        let client = machine.client();
        let configs = async {
            match tokio::try_join!(client.active_config(), client.persistent_config()) {
                Ok((active, saved)) => Ok(compare_configs(&machine.name, active, saved, &booted.release)),
                Err(error) if error.is_denied() => Ok((Err(NoConfig::Denied), false)),
                Err(error) => Err(error),
            }
        };
        let etcd_data = async {
            if machine.role == Role::Worker {
                return Ok(None);
            }
            Ok(Some(client.etcd_data().await.unwrap_or_else(|error| EtcdData::Unknown(error.to_string()))))
        };
        // Boxed, since so many calls at once make a future that is too large for a stack.
        let (schematic, status, nodename, (config, unsaved), (identity, hostname), etcd_data) = Box::pin(async {
            let (schematic, status, nodename) = (client.schematic(), client.machine_status(), client.nodename());
            tokio::try_join!(schematic, status, nodename, configs, self.identify(machine), etcd_data)
        })
        .await?;
        Ok(Box::new(Running {
            release: booted.release.clone(),
            platform: booted.platform.parse().ok(),
            container: booted.is_container(),
            schematic,
            status,
            hostname,
            nodename,
            config,
            unsaved,
            identity,
            etcd_data,
            boot_id: String::new(),
            config_source: None,
            installed: true,
            lacks_state_key: false,
            disks: Vec::new(),
            volumes: Vec::new(),
            secure_boot: None,
            etcd_gave_up: false,
            wanted_pods: Vec::new(),
        }))
    }

    async fn read_running(&self, machine: &Machine, booted: talforge_api::Running) -> talforge_api::Result<Running> {
        let client = machine.client();
        let (running, boot_id, volumes, secure_boot) = Box::pin(async {
            tokio::try_join!(self.glance(machine, &booted), client.boot_id(), client.volumes(), client.secure_boot())
        })
        .await?;
        let lacks_state_key = lacks_state_key(client, &running.status).await?;
        let control_plane = async {
            let Some(data) = &running.etcd_data else { return Ok((false, Vec::new())) };
            let gave_up = *data == EtcdData::Empty && client.etcd_gave_up().await?;
            Ok((gave_up, client.wanted_pods().await?))
        };
        let storage = async {
            let installed = !lacks_state_key && !client.needs_install().await?;
            let disks = if installed {
                client.disks_wiped_with_system(&booted.release, &volumes).await?
            } else {
                client.block_devices().await?
            };
            Ok((installed, disks))
        };
        // It only adds to a reset's plan, so a machine that does not tell is still one that answers.
        let command_line = async { talforge_api::Result::Ok(client.read("/proc/cmdline").await.unwrap_or_default()) };
        let ((etcd_gave_up, wanted_pods), (installed, disks), command_line) =
            Box::pin(async { tokio::try_join!(control_plane, storage, command_line) }).await?;
        let config_source = command_line.split_whitespace().find_map(|word| word.strip_prefix("talos.config="));
        Ok(Running {
            config_source: config_source.map(str::to_owned),
            boot_id,
            installed,
            lacks_state_key,
            disks,
            volumes,
            secure_boot,
            etcd_gave_up,
            wanted_pods,
            ..*running
        })
    }
}

/// The active config, and whether the next boot would have another.
fn compare_configs(
    node: &str,
    active: Option<String>,
    saved: Option<String>,
    release: &Version,
) -> (Result<Config, NoConfig>, bool) {
    let load = |text: &str| load_config(node, text, release);
    let config =
        active.as_deref().ok_or_else(|| "it reports no config".to_owned()).and_then(load).map_err(NoConfig::Unreadable);
    // The texts differ whenever another tool has printed the config anew, so only their values count.
    let unsaved =
        saved.filter(|saved| Some(saved) != active.as_ref()).is_some_and(|saved| match (&config, load(&saved)) {
            (Ok(active), Ok(saved)) => !diff::is_same(active, &saved),
            _ => true,
        });
    (config, unsaved)
}

impl Unconfigured {
    pub(crate) async fn read(machine: &Machine, client: &Client) -> talforge_api::Result<Self> {
        let (release, schematic, needs_install, impostor) = tokio::try_join!(
            client.release(),
            client.schematic(),
            client.needs_install(),
            wrong_hardware(machine, client)
        )?;
        let disks = if needs_install { client.block_devices().await? } else { Vec::new() };
        Ok(Self { release, schematic, installed: !needs_install, disks, impostor })
    }
}

impl Running {
    pub(crate) fn is_steady(&self) -> bool {
        is_at_rest(&self.status) || self.lacks_state_key
    }

    /// Why its config cannot be read, unless that is only for lack of rights.
    pub(crate) fn config_fault(&self) -> Option<&String> {
        if let Err(NoConfig::Unreadable(reason)) = &self.config { Some(reason) } else { None }
    }

    pub(crate) fn has_etcd_data(&self) -> bool {
        self.etcd_data == Some(EtcdData::Present)
    }
}

/// Reads a config that a machine has, by that machine's release.
pub(crate) fn load_config(node: &str, text: &str, release: &Version) -> Result<Config, String> {
    Config::load(&Source::new(format!("the config on {node}"), text), release).map_err(|problems| {
        // Only where, since the messages may quote values.
        let first = problems.0.iter().find(|problem| problem.is_error());
        let line = first.and_then(|problem| problem.location.as_ref()?.line()).unwrap_or(0);
        format!("line {line} of its config is nothing that talforge knows of Talos {release}")
    })
}
