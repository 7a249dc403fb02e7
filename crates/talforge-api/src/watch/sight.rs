//! What a machine shows at one look, and how far that says it has come.

use talforge_config::{Config, Source};

use crate::client::StaticPodStatus;
use crate::proto::specs::{self, InstallPhase};
use crate::{Awaited, Client, Component, MachineStatus, Readiness, Result, Service, Stage};

/// What is of no use at the machine's stage is not asked for, and stays empty.
#[derive(Default)]
pub(crate) struct Sight {
    pub status: MachineStatus,
    pub has_node: bool,
    pub enabled: Vec<Component>,
    pub pods: Vec<StaticPodStatus>,
    /// Talos cannot ask the kubelet about pods, since nobody has approved the kubelet's serving certificate.
    pub pods_are_hidden: bool,
    pub install: Option<specs::UnattendedInstallStatus>,
    pub services: Vec<Service>,
    pub etcd_image: Option<String>,
    pub kubelet_image: Option<String>,
    /// Each with Talos's reason.
    pub failed_volumes: Vec<(String, String)>,
    /// See [`Client::state_key_error`].
    pub state_key_error: Option<String>,
    /// See [`Client::lacks_node_address`].
    pub lacks_node_address: Option<String>,
    /// The config lets the boot go on without a time server after a while.
    pub time_is_optional: bool,
}

impl Sight {
    /// Reads what tells whether the machine has arrived.
    pub async fn read(client: &Client, status: MachineStatus, until: Readiness) -> Result<Self> {
        let mut sight = Self { status, ..Self::default() };
        if sight.status.stage == Stage::Running {
            sight.pods = client.static_pod_statuses().await?;
        }
        if sight.status.is_ready_but_for_node() {
            sight.enabled = client.enabled_components().await?;
            if sight.pods.is_empty() && !sight.enabled.is_empty() {
                sight.pods_are_hidden = client.get::<specs::Diagnostic>("kubelet-csr").await?.is_some();
            }
            if until == Readiness::Registered {
                sight.has_node = client.node_status().await?.is_some();
            }
        }
        Ok(sight)
    }

    pub fn has_control_plane(&self) -> bool {
        !self.enabled.is_empty() || !self.pods.is_empty()
    }

    /// Reads what may explain why it has not.
    pub async fn read_causes(&mut self, client: &Client) -> Result<()> {
        if matches!(self.status.stage, Stage::Installing | Stage::Rebooting) {
            self.state_key_error = client.state_key_error().await?;
        }
        if !matches!(self.status.stage, Stage::Booting | Stage::Running) || self.status.is_ready_but_for_node() {
            return Ok(());
        }
        self.install = client.install_status().await?;
        if self.is_installing() {
            return Ok(());
        }
        self.services = client.services().await?;
        if self.is_preparing("etcd") {
            self.etcd_image = client.get::<specs::EtcdSpec>("etcd").await?.map(|etcd| etcd.spec.image);
        }
        if self.is_preparing("kubelet") {
            self.kubelet_image = client.kubelet_image().await?;
        }
        if self.status.stage == Stage::Booting || self.services.iter().any(|service| service.state == "Waiting") {
            self.failed_volumes = client.failed_boot_volumes().await?;
        }
        if self.lacks("time").is_some() {
            let (running, text) = match futures::try_join!(client.version(), client.active_config()) {
                // A role that cannot know gives no wait up early.
                Err(error) if error.is_denied() => {
                    self.time_is_optional = true;
                    return Ok(());
                }
                answers => answers?,
            };
            let config = Config::load(&Source::secret("config", text.unwrap_or_default()), &running.release);
            self.time_is_optional = config.is_ok_and(|config| config.boots_without_time());
        }
        Ok(())
    }

    pub fn needs_log(&self) -> bool {
        matches!(self.status.stage, Stage::Booting | Stage::Installing)
            || self.is_installing()
            || self.is_preparing("etcd")
            || self.is_preparing("kubelet")
            || self.lacks("time").is_some()
    }

    pub fn has_reached(&self, until: Readiness) -> bool {
        // Talos's own check of the static pods passes while it knows of none.
        let runs = self.status.is_ready_but_for_node() && self.awaited_component().is_none();
        match until {
            Readiness::Configured => true,
            Readiness::Running => runs,
            Readiness::Registered => runs && (self.status.is_ready() || self.has_node),
            Readiness::Ready => runs && self.status.is_ready(),
        }
    }

    pub fn awaited_component(&self) -> Option<Component> {
        if self.pods_are_hidden {
            return None;
        }
        self.enabled.iter().copied().find(|component| !self.is_ready(*component))
    }

    pub fn is_ready(&self, component: Component) -> bool {
        self.pods.iter().any(|pod| pod.state.component == component && pod.state.ready)
    }

    pub fn service(&self, id: &str) -> Option<&Service> {
        self.services.iter().find(|service| service.id == id)
    }

    /// A service pulls its image while it prepares.
    pub fn is_preparing(&self, id: &str) -> bool {
        self.service(id).is_some_and(|service| service.state == "Preparing")
    }

    /// Talos's reason, if the condition of this name is not met.
    pub fn lacks(&self, name: &str) -> Option<&str> {
        self.status.unmet.iter().find(|unmet| unmet.name == name).map(|unmet| unmet.reason.as_str())
    }

    pub fn install_phase(&self) -> Option<InstallPhase> {
        self.install.as_ref().map(|install| install.phase())
    }

    pub fn is_installing(&self) -> bool {
        self.status.stage == Stage::Installing
            || self.install_phase().is_some_and(|phase| phase != InstallPhase::Installed)
    }

    pub fn is_going_down(&self) -> bool {
        matches!(self.status.stage, Stage::Rebooting | Stage::ShuttingDown)
    }

    /// What a machine with no trouble is busy with.
    pub fn describe(&self) -> Awaited {
        if self.install_phase() == Some(InstallPhase::WaitingForReboot) {
            return Awaited::new("installed", "it waits for a reboot");
        }
        if self.is_installing() {
            return Awaited::plain("installing");
        }
        if let Some(etcd) = self.service("etcd")
            && etcd.state == "Preparing"
            && self.status.stage == Stage::Booting
        {
            return Awaited::new("waiting to join etcd", &etcd.message);
        }
        if let Some(component) = self.awaited_component() {
            return Awaited::new("waiting for its static pods", format_args!("{} is not ready", component.name()));
        }
        let (Stage::Running, Some(unmet)) = (self.status.stage, self.status.unmet.first()) else {
            return Awaited::new(self.status.stage.to_string(), self.status.reasons());
        };
        let awaited = match unmet.name.as_str() {
            "staticPods" => "its static pods",
            "nodeReady" => "its Node",
            "time" => "its clock",
            "network" => "its network",
            _ => "its services",
        };
        Awaited::new(format!("waiting for {awaited}"), &unmet.reason)
    }
}
