//! What a machine is and what it runs.

use std::io::Write;

use talforge_config::{Role, Version};

use super::call::{Call, joined};
use super::{Client, Effect, LONG_TIMEOUT};
use crate::error::printable;
use crate::proto::specs::{self, Spec};
use crate::proto::{machine, methods};
use crate::{Code, Disk, Identity, MachineStatus, Result};

const CONTAINER: &str = "container";
const BOOT_MARK: &str = "boot of ";

/// Whether a Node would report the same id. Before v1.14 only an admin may read the kernel's. Other roles get the
/// instant at which Talos made the machine's status, which it does once in each boot.
pub fn is_kernel_boot_id(id: &str) -> bool {
    !id.starts_with(BOOT_MARK)
}

/// The Talos that a machine has booted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Running {
    /// The booted one, which after an upgrade is not the one on its disk until it reboots.
    pub release: Version,
    /// As Go names it: `amd64` or `arm64`.
    pub arch: String,
    /// Such as `metal`, `aws` or `container`.
    pub platform: String,
}

impl Running {
    /// Talos in a container has no disks, and cannot reboot or be upgraded.
    pub fn is_container(&self) -> bool {
        self.platform == CONTAINER
    }
}

/// A program that Talos supervises.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Service {
    /// Such as `etcd` or `kubelet`.
    pub id: String,
    /// In Talos's words: `Preparing`, `Running`, `Failed` and others.
    pub state: String,
    /// Its last check passed, which may be some seconds ago. False until there has been one.
    pub healthy: bool,
    /// What last happened to it.
    pub message: String,
    /// When its process was last started, in a form that is only good for comparing.
    pub started: Option<String>,
    /// How often its process has failed since it was last healthy, as far back as Talos remembers.
    pub crashes: usize,
}

impl Service {
    /// Whether its process has failed, and Talos is about to start it again.
    pub(crate) fn has_just_crashed(&self) -> bool {
        self.state == "Waiting" && is_crash(&self.message)
    }
}

impl From<machine::ServiceInfo> for Service {
    fn from(info: machine::ServiceInfo) -> Self {
        let events = info.events.unwrap_or_default().events;
        let newest_first = || events.iter().rev();
        let start = newest_first().find(|event| event.state == "Running" && !event.msg.starts_with("Health check"));
        let since_healthy = newest_first().take_while(|event| event.msg != "Health check successful");
        Self {
            id: printable(&info.id),
            state: printable(&info.state),
            healthy: info.health.is_some_and(|health| health.healthy && !health.unknown),
            message: events.last().map(|event| printable(&event.msg)).unwrap_or_default(),
            started: start.map(|event| format!("{} {}", event.ts.unwrap_or_default(), printable(&event.msg))),
            crashes: since_healthy.filter(|event| is_crash(&event.msg)).count(),
        }
    }
}

fn is_crash(event: &str) -> bool {
    event.starts_with("Error running") && event.contains("going to restart")
}

/// A network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    /// The kernel's, such as `eth0`.
    pub name: String,
    /// An Ethernet device, not a bond, bridge, VLAN or tunnel.
    pub physical: bool,
    /// The one in use, in lower case with colons.
    pub mac: Option<String>,
    /// The device's own address, which a bond hides.
    pub permanent_mac: Option<String>,
    /// It has a carrier.
    pub up: bool,
    /// In bytes.
    pub mtu: u32,
    /// Such as `virtio_net`.
    pub driver: String,
    /// Such as `0000:00:03.0`.
    pub bus_path: String,
}

impl Client {
    /// Ends when the machine next has something to report, or goes down. It never ends if the machine cannot be watched,
    /// so it can only cut a pause short.
    pub async fn next_event(&self) {
        let (sender, mut messages) = tokio::sync::watch::channel(0);
        let (call, request) = (Call::new(methods::EVENTS.0, Effect::Reads), machine::EventsRequest::default());
        let count = || sender.send_modify(|count| *count += 1);
        // Talos opens with a message that says nothing.
        tokio::select! {
            _ = messages.wait_for(|count| *count > 1) => return,
            _ = self.collect::<machine::Event>(call, &request, &count) => {}
        }
        if *sender.borrow() == 0 {
            std::future::pending().await
        }
    }

    /// `Unimplemented` in maintenance mode before v1.13: see [`Self::release`].
    pub async fn version(&self) -> Result<Running> {
        let reply = self.ask(methods::VERSION, (), Effect::Reads).await?;
        let version = reply.version.unwrap_or_default();
        Ok(Running {
            release: self.parse_release(&version.tag)?,
            arch: printable(&version.arch),
            platform: printable(&reply.platform.unwrap_or_default().name),
        })
    }

    /// The booted release. Only maintenance mode before v1.10 has no way to tell.
    pub async fn release(&self) -> Result<Option<Version>> {
        match self.version().await {
            Err(error) if error.code() == Some(Code::Unimplemented) => {
                let version = self.get::<specs::Version>("version").await?;
                version.map(|version| self.parse_release(&version.spec.version)).transpose()
            }
            running => Ok(Some(running?.release)),
        }
    }

    fn parse_release(&self, tag: &str) -> Result<Version> {
        tag.parse().map_err(|_| self.malformed(format_args!("{tag:?} is not a Talos release")))
    }

    /// Its stage is `Unknown` in the first moments of a boot, before Talos has made the resource.
    pub async fn machine_status(&self) -> Result<MachineStatus> {
        let status = self.get::<specs::MachineStatus>("machine").await?;
        Ok(status.map(|status| status.spec).unwrap_or_default().into())
    }

    /// Changes at every boot. It need not be the kernel's: see [`is_kernel_boot_id`].
    pub async fn boot_id(&self) -> Result<String> {
        let id = match self.read("/proc/sys/kernel/random/boot_id").await {
            Err(error) if error.is_denied() => self.boot_id_for_readers().await?,
            id => id?,
        };
        match printable(&id) {
            id if id.is_empty() => Err(self.malformed("the boot id is empty")),
            id => Ok(id),
        }
    }

    async fn boot_id_for_readers(&self) -> Result<String> {
        let (id, status) =
            futures::try_join!(self.get::<specs::BootId>("boot-id"), self.get::<specs::MachineStatus>("machine"))?;
        if let Some(id) = id {
            return Ok(id.spec.boot_id);
        }
        // One boot must not have two names, so a release that is about to make the resource gets no stand-in.
        let types = self.get::<specs::ResourceDefinition>(&specs::BootId::TYPE.to_lowercase()).await?;
        let created = status.and_then(|status| status.created).filter(|_| types.is_none());
        Ok(created.map(|time| format!("{BOOT_MARK}{time}")).unwrap_or_default())
    }

    /// A text file on the machine.
    pub async fn read(&self, path: &str) -> Result<String> {
        let request = machine::ReadRequest { path: path.to_owned() };
        self.text(joined(self.download(methods::READ, request, Effect::Reads).await?))
    }

    /// Copies a file that may be as large as a database. After an error, `out` may hold a part of it.
    pub async fn copy_file(&self, path: &str, out: &mut (dyn Write + Send)) -> Result<()> {
        let request = machine::ReadRequest { path: path.to_owned() };
        self.download_to(methods::READ, request, Effect::Takes(LONG_TIMEOUT), out).await
    }

    /// The names in a folder, or nothing if there is no such folder.
    pub(super) async fn folder(&self, path: &str) -> Result<Option<Vec<String>>> {
        let request = machine::ListRequest { root: path.to_owned() };
        let entries = match self.download(methods::LIST, request, Effect::Reads).await {
            Err(error) if error.is_missing_file() => return Ok(None),
            entries => entries?,
        };
        let (own, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.relative_name == ".");
        // The folder lists itself, so an answer without it was cut short.
        if own.is_empty() || own.iter().any(|entry| !entry.error.is_empty()) {
            return Err(self.malformed(format_args!("the listing of {path} is incomplete")));
        }
        Ok(Some(others.into_iter().map(|entry| entry.relative_name).collect()))
    }

    /// The role that its config gives it. Nothing in maintenance mode.
    pub async fn role(&self) -> Result<Option<Role>> {
        let resource = self.get::<specs::MachineType>("machine-type").await?;
        Ok(match resource.map(|resource| resource.spec.machine_type()) {
            Some(specs::ConfigType::Init | specs::ConfigType::ControlPlane) => Some(Role::ControlPlane),
            Some(specs::ConfigType::Worker) => Some(Role::Worker),
            Some(specs::ConfigType::Unknown) | None => None,
        })
    }

    /// Like [`Running::is_container`], but also in maintenance mode before v1.13.
    pub async fn is_container(&self) -> Result<bool> {
        match self.version().await {
            Err(error) if error.code() == Some(Code::Unimplemented) => {
                let metadata = self.get::<specs::PlatformMetadata>("platformmetadata").await?;
                Ok(metadata.is_some_and(|metadata| metadata.spec.platform == CONTAINER))
            }
            running => Ok(running?.is_container()),
        }
    }

    /// Whether it was booted with SecureBoot. Nothing if it does not say, as before v1.5.
    pub async fn secure_boot(&self) -> Result<Option<bool>> {
        Ok(self.get::<specs::SecurityState>("securitystate").await?.map(|state| state.spec.secure_boot))
    }

    /// Without the domain. Nothing until the machine has a name.
    pub async fn hostname(&self) -> Result<Option<String>> {
        Ok(self.get::<specs::HostnameStatus>("hostname").await?.map(|status| printable(&status.spec.hostname)))
    }

    /// The id of the booted image's schematic, if an Image Factory made it.
    pub async fn schematic(&self) -> Result<Option<String>> {
        let extensions = self.list::<specs::ExtensionStatus>().await?;
        let mut metadata = extensions.into_iter().filter_map(|extension| extension.spec.metadata);
        Ok(metadata.find(|extension| extension.name == "schematic").map(|extension| printable(&extension.version)))
    }

    /// Those that have been started in this boot, whatever has become of them.
    pub async fn services(&self) -> Result<Vec<Service>> {
        let services = self.ask(methods::SERVICE_LIST, (), Effect::Reads).await?.services;
        Ok(services.into_iter().map(Service::from).collect())
    }

    pub(super) async fn service(&self, id: &str) -> Result<Option<Service>> {
        Ok(self.services().await?.into_iter().find(|service| service.id == id))
    }

    /// By the old call, which every release answers. See [`Self::block_devices`] for what a selector sees.
    pub async fn disks(&self) -> Result<Vec<Disk>> {
        let mut disks = self.ask(methods::DISKS, (), Effect::Reads).await?.disks;
        for disk in &mut disks {
            for text in [&mut disk.model, &mut disk.device_name, &mut disk.serial, &mut disk.wwid, &mut disk.bus_path] {
                *text = printable(text);
            }
        }
        Ok(disks)
    }

    /// The device that Talos is installed on.
    pub async fn system_disk(&self) -> Result<Option<String>> {
        if let Some(disk) = self.get::<specs::SystemDisk>("system-disk").await? {
            return Ok(Some(printable(&disk.spec.dev_path)));
        }
        Ok(self.disks().await?.into_iter().find(|disk| disk.system_disk).map(|disk| disk.device_name))
    }

    /// Whether Talos is not on a disk yet, so that a config which names one erases it.
    pub async fn needs_install(&self) -> Result<bool> {
        if self.system_disk().await?.is_some() || self.is_container().await? {
            return Ok(false);
        }
        // v1.3 does not mark its system disk, but has a kubelet only once it runs from one.
        match self.service("kubelet").await {
            Err(error) if matches!(error.code(), Some(Code::Unimplemented | Code::PermissionDenied)) => Ok(true),
            kubelet => Ok(kubelet?.is_none()),
        }
    }

    /// Virtual ones too.
    pub async fn links(&self) -> Result<Vec<Link>> {
        let links = self.list::<specs::LinkStatus>().await?.into_iter().map(|link| Link {
            name: link.id,
            physical: link.spec.r#type() == specs::LinkType::Ether && link.spec.kind.is_empty(),
            mac: mac(&link.spec.hardware_addr),
            permanent_mac: mac(&link.spec.permanent_addr),
            up: link.spec.link_state,
            mtu: link.spec.mtu,
            driver: printable(&link.spec.driver),
            bus_path: printable(&link.spec.bus_path),
        });
        Ok(links.collect())
    }

    /// What the machine can be recognised by, also in maintenance mode.
    pub async fn identity(&self) -> Result<Identity> {
        let (links, system) =
            futures::try_join!(self.links(), self.get::<specs::SystemInformation>("systeminformation"))?;
        let physical = links.into_iter().filter(|link| link.physical);
        let mut macs: Vec<_> = physical.flat_map(|link| [link.permanent_mac, link.mac]).flatten().collect();
        macs.sort();
        macs.dedup();
        let uuid = system.map(|system| printable(&system.spec.uuid).to_lowercase()).filter(|uuid| !uuid.is_empty());
        Ok(Identity { uuid, macs })
    }
}

fn mac(bytes: &[u8]) -> Option<String> {
    let parts: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    bytes.iter().any(|byte| *byte != 0).then(|| parts.join(":"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_counts_its_crashes_since_it_was_last_healthy() {
        let crash = ("Waiting", "Error running Containerd(etcd), going to restart forever: exit code 1");
        let events = [
            crash,
            ("Running", "Started task etcd (PID 63) for container etcd"),
            ("Running", "Health check successful"),
            crash,
            ("Running", "Started task etcd (PID 71) for container etcd"),
            ("Running", "Health check failed: context deadline exceeded"),
            crash,
        ];
        let events =
            events.map(|(state, msg)| machine::ServiceEvent { state: state.into(), msg: msg.into(), ts: None });
        let events = Some(machine::ServiceEvents { events: events.into() });
        let service = Service::from(machine::ServiceInfo { state: "Waiting".into(), events, ..Default::default() });
        assert_eq!((service.crashes, service.has_just_crashed()), (2, true));
        assert!(service.started.unwrap().contains("PID 71"));
    }
}
