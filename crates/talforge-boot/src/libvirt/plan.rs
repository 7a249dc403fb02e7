//! What to do about one machine, from what its host reports. Nothing here changes the host.

use std::fmt;
use std::net::Ipv4Addr;

use talforge_project::{Accelerator, BootMedium};

use super::mark::Mark;
use super::spec::Spec;
use super::virsh::Virsh;
use super::{Error, domain};

/// What is to happen to one machine. It prints as its part of the plan.
#[derive(Clone, Debug)]
pub struct Step {
    /// The machine as the project wants it. An existing one is never changed to match.
    pub spec: Spec,
    pub(super) action: Action,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    /// `half_made` is the mark of a domain that an interrupted run left, which is removed first.
    Create {
        accelerator: Accelerator,
        reserve: Option<Ipv4Addr>,
        half_made: Option<Mark>,
    },
    Start,
    Destroy(Mark),
    Nothing,
}

impl Step {
    /// The steps after which the machines run.
    pub async fn all_to_run(specs: Vec<Spec>) -> Result<Vec<Self>, Error> {
        let mut steps = Vec::new();
        for spec in specs {
            steps.push(Self::running(spec).await?);
        }
        Ok(steps)
    }

    /// The steps after which the machines and their disks are gone.
    pub async fn all_to_destroy(specs: Vec<Spec>) -> Result<Vec<Self>, Error> {
        let mut steps = Vec::new();
        for spec in specs {
            let mark = own_mark(Virsh { uri: &spec.uri }, &spec).await?;
            steps.push(Self { spec, action: mark.map_or(Action::Nothing, Action::Destroy) });
        }
        Ok(steps)
    }

    async fn running(mut spec: Spec) -> Result<Self, Error> {
        let virsh = Virsh { uri: &spec.uri };
        let action = match own_mark(virsh, &spec).await? {
            Some(_) if virsh.lists("list --name", &spec.domain).await? => Action::Nothing,
            Some(Mark { complete: true, .. }) => Action::Start,
            half_made => {
                check_room(virsh, &spec, half_made.as_ref()).await?;
                let reserve = address_to_reserve(virsh, &spec, half_made.as_ref()).await?;
                let accelerator = accelerator(virsh, &spec).await;
                spec.tpm = spec.tpm && emulates_tpm(virsh, &spec).await?;
                Action::Create { accelerator, reserve, half_made }
            }
        };
        Ok(Self { spec, action })
    }

    /// `create`, `start`, `destroy` or `none`.
    pub fn verb(&self) -> &'static str {
        match self.action {
            Action::Create { .. } => "create",
            Action::Start => "start",
            Action::Destroy(_) => "destroy",
            Action::Nothing => "none",
        }
    }

    /// Whether the machine gets a new disk, and so has never been a node.
    pub fn creates(&self) -> bool {
        matches!(self.action, Action::Create { .. })
    }

    /// Whether the node's config must be rendered for [`Step::start`].
    pub fn needs_seed(&self) -> bool {
        self.creates() && self.spec.has_seed
    }

    /// False for a machine that is already as it should be.
    pub fn changes_something(&self) -> bool {
        !matches!(self.action, Action::Nothing)
    }
}

/// `None` if there is no such domain. One that is not this node's is an error, so that no step is ever planned for it.
pub(super) async fn own_mark(virsh: Virsh<'_>, spec: &Spec) -> Result<Option<Mark>, Error> {
    if !virsh.lists("list --all --name", &spec.domain).await? {
        return Ok(None);
    }
    let xml = virsh.read("dumpxml --inactive", &[("--domain", &spec.domain)]).await?;
    match Mark::read(&xml).filter(|mark| mark.is_of(spec)) {
        Some(mark) => Ok(Some(mark)),
        None => Err(Error::NotOurs { kind: "domain", name: spec.domain.clone(), node: spec.node.clone() }),
    }
}

/// The pool and the network must be active, and the volumes' names free. A volume that we did not make would be listed
/// in our mark, and so be deleted with the machine.
async fn check_room(virsh: Virsh<'_>, spec: &Spec, half_made: Option<&Mark>) -> Result<(), Error> {
    if !virsh.lists("pool-list --name", &spec.pool).await? {
        return Err(Error::NoPool { name: spec.pool.clone(), uri: spec.uri.clone() });
    }
    if !virsh.lists("net-list --name", &spec.network).await? {
        return Err(Error::NoNetwork { name: spec.network.clone(), uri: spec.uri.clone() });
    }
    // A file that was copied into the pool is listed only after this. It fails while another client fills a volume.
    let _ = virsh.read("pool-refresh", &[("--pool", &spec.pool)]).await;
    for name in spec.volumes() {
        let is_ours = half_made.is_some_and(|mark| mark.pool == spec.pool && mark.volumes.contains(&name));
        if !is_ours && virsh.has_volume(&spec.pool, &name).await? {
            return Err(Error::NotOurs { kind: "volume", name, node: spec.node.clone() });
        }
    }
    Ok(())
}

async fn address_to_reserve(
    virsh: Virsh<'_>,
    spec: &Spec,
    half_made: Option<&Mark>,
) -> Result<Option<Ipv4Addr>, Error> {
    let Some(ip) = spec.address.as_ref().and_then(|address| address.host.parse().ok()) else { return Ok(None) };
    let mut network = virsh.network(&spec.network).await?;
    if let Some(reservation) = half_made.and_then(|mark| mark.reservation.as_ref()) {
        network.forget(reservation);
    }
    match network.needs_reservation(&spec.mac, ip) {
        Ok(needed) => Ok(needed.then_some(ip)),
        Err(reason) => Err(Error::AddressTaken { node: spec.node.clone(), ip, network: spec.network.clone(), reason }),
    }
}

async fn accelerator(virsh: Virsh<'_>, spec: &Spec) -> Accelerator {
    let (arch, machine) = domain::architecture(spec.arch);
    let options = [("--virttype", "kvm"), ("--arch", arch), ("--machine", machine)];
    match spec.accelerator {
        Some(wanted) => wanted,
        None if virsh.read("domcapabilities", &options).await.is_ok() => Accelerator::Kvm,
        None => Accelerator::Qemu,
    }
}

/// libvirt lists this backend only where swtpm is installed, and refuses a domain that asks for it elsewhere.
async fn emulates_tpm(virsh: Virsh<'_>, spec: &Spec) -> Result<bool, Error> {
    let (arch, machine) = domain::architecture(spec.arch);
    let capabilities = virsh.read("domcapabilities", &[("--arch", arch), ("--machine", machine)]).await?;
    Ok(capabilities.contains("<value>emulator</value>"))
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Spec { node, domain, uri, cpus, memory, disk_size, .. } = &self.spec;
        match &self.action {
            Action::Create { accelerator, reserve, half_made } => {
                let source = match self.spec.boot {
                    BootMedium::Iso => "the ISO",
                    BootMedium::Image if self.spec.has_seed => "the disk image, with its config on a seed",
                    BootMedium::Image => "the disk image",
                };
                write!(f, "{node}: create {domain} on {uri} from {source}")?;
                write!(f, "\n  {cpus} CPUs, {} of memory, {} of disk", size(*memory), size(*disk_size))?;
                if let Some(ip) = reserve {
                    write!(f, "\n  reserve {ip} in the network {}", self.spec.network)?;
                }
                if half_made.is_some() {
                    f.write_str("\n  first remove what an interrupted run left")?;
                }
                if self.spec.secureboot && !self.spec.tpm {
                    f.write_str("\n  with no TPM, so no disk can be encrypted to one: the host has no swtpm")?;
                }
                if *accelerator == Accelerator::Qemu && self.spec.accelerator.is_none() {
                    f.write_str("\n  emulated, and so very slow: the host has no KVM for this architecture")?;
                }
                Ok(())
            }
            Action::Start => write!(f, "{node}: start {domain} on {uri}"),
            Action::Destroy(mark) => write!(f, "{node}: destroy {domain} on {uri}, and {}", mark.volumes.join(" and ")),
            Action::Nothing => write!(f, "{node}: nothing to do"),
        }
    }
}

pub(super) fn size(bytes: u64) -> String {
    match bytes.div_ceil(1 << 20) {
        mib if mib.is_multiple_of(1024) => format!("{} GiB", mib / 1024),
        mib => format!("{mib} MiB"),
    }
}
