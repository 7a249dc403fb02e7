//! What one machine reports.

use talforge_api::{Client, EtcdData, MachineStatus, Stage};
use talforge_config::{Config, Redactor, Role, Source, Version, diff};

use crate::Cluster;
use crate::cluster::{Contact, Machine};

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

#[derive(Clone, Default)]
pub(crate) struct Unconfigured {
    /// Old releases do not tell.
    pub release: Option<Version>,
    pub schematic: Option<String>,
    pub installed: bool,
    /// Why this is not the machine that the project means.
    pub impostor: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Running {
    pub release: Version,
    /// Of the booted image, if a factory made it.
    pub schematic: Option<String>,
    pub boot_id: String,
    pub status: MachineStatus,
    pub hostname: Option<String>,
    pub nodename: Option<String>,
    /// The config in force, or why it cannot be read.
    pub config: Result<Config, String>,
    /// The next boot would have another config: one is staged, or the active one is being tried.
    pub unsaved: bool,
    pub impostor: Option<String>,
    /// `None` on a worker.
    pub etcd_data: Option<EtcdData>,
}

/// The little that a step needs to know of a configured machine before it acts.
pub(crate) struct Glance {
    pub boot_id: String,
    pub status: MachineStatus,
    /// The name of its Node.
    pub name: String,
    pub impostor: Option<String>,
}

impl Glance {
    pub(crate) async fn read(machine: &Machine) -> talforge_api::Result<Self> {
        let client = machine.client();
        let (boot_id, status, nodename, impostor) =
            tokio::try_join!(client.boot_id(), client.machine_status(), client.nodename(), impostor(machine, client))?;
        Ok(Self { boot_id, status, name: nodename.unwrap_or_else(|| machine.hostname.clone()), impostor })
    }
}

/// Not on its way down, nor being installed.
pub(crate) fn is_steady(status: &MachineStatus) -> bool {
    matches!(status.stage, Stage::Booting | Stage::Running)
}

impl Cluster {
    pub(crate) async fn look_at(&self, machine: &Machine) -> State {
        let state = match self.contact(machine).await {
            Contact::Silent(reason) => Ok(State::Silent(reason)),
            Contact::Untrusted(reason) => Ok(State::Untrusted(reason)),
            Contact::Maintenance(client) => Unconfigured::read(machine, &client).await.map(State::Maintenance),
            Contact::Ours(release) => Running::read(machine, release).await.map(Box::new).map(State::Configured),
        };
        state.unwrap_or_else(|error| match error {
            talforge_api::Error::Certificate { .. } => State::Untrusted(error.to_string()),
            _ => State::Silent(error.to_string()),
        })
    }
}

impl Unconfigured {
    pub(crate) async fn read(machine: &Machine, client: &Client) -> talforge_api::Result<Self> {
        let (release, schematic, disk, impostor) =
            tokio::try_join!(client.release(), client.schematic(), client.system_disk(), impostor(machine, client))?;
        Ok(Self { release, schematic, installed: disk.is_some(), impostor })
    }
}

impl Running {
    pub(crate) async fn read(machine: &Machine, release: Version) -> talforge_api::Result<Self> {
        let client = machine.client();
        let etcd_data = async {
            if machine.role == Role::Worker {
                return Ok(None);
            }
            Ok(Some(client.etcd_data().await.unwrap_or_else(|error| EtcdData::Unknown(error.to_string()))))
        };
        let (schematic, boot_id, status, hostname, nodename, active, saved, impostor, etcd_data) = tokio::try_join!(
            client.schematic(),
            client.boot_id(),
            client.machine_status(),
            client.hostname(),
            client.nodename(),
            client.active_config(),
            client.persistent_config(),
            impostor(machine, client),
            etcd_data,
        )?;
        let load = |text: &str| load_config(&machine.name, text, &release);
        let config = active.as_deref().ok_or_else(|| "it reports no config".to_owned()).and_then(load);
        let unsaved =
            saved.filter(|saved| Some(saved) != active.as_ref()).is_some_and(|saved| match (&config, load(&saved)) {
                (Ok(active), Ok(saved)) => !same_config(active, &saved),
                _ => true,
            });
        Ok(Self { release, schematic, boot_id, status, hostname, nodename, config, unsaved, impostor, etcd_data })
    }

    pub(crate) fn has_etcd_data(&self) -> bool {
        self.etcd_data == Some(EtcdData::Present)
    }
}

/// Compares values, not text: other tools print a config anew when they patch it.
pub(crate) fn same_config(one: &Config, other: &Config) -> bool {
    diff::between(one, other, &Redactor::default()).is_empty()
}

pub(crate) fn load_config(node: &str, text: &str, release: &Version) -> Result<Config, String> {
    Config::load(&Source::new(format!("the config on {node}"), text), release).map_err(|problems| {
        // Only where, since the messages may quote values.
        let first = problems.0.iter().find(|problem| problem.is_error());
        let line = first.and_then(|problem| problem.location.as_ref()).map_or(0, |location| location.line);
        format!("line {line} of its config is nothing that talforge knows of Talos {release}")
    })
}

async fn impostor(machine: &Machine, client: &Client) -> talforge_api::Result<Option<String>> {
    if machine.mac.is_none() && machine.uuid.is_none() {
        return Ok(None);
    }
    let verdict = client.identity().await?.check(machine.mac.as_deref(), machine.uuid.as_deref());
    Ok(verdict.err().map(|mismatch| format!("the machine at {} is another one: {mismatch}", client.address())))
}
