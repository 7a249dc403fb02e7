//! The virtual machine that a node's `libvirt` setting asks for, with every default filled in.

use sha2::{Digest, Sha256};
use talforge_config::{Arch, Code, Diagnostic, Diagnostics, Platform, Role};
use talforge_project::{Accelerator, Address, BootMedium, Firmware, Libvirt, Node, Project, normal_mac, normal_uuid};

use crate::wanted::flaws_of;

const GIB: u64 = 1 << 30;

/// The prefix of QEMU's own MAC addresses.
const MAC_PREFIX: &str = "525400";

/// It follows from the project alone, so every run arrives at the same names and finds what an earlier one made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub(super) cluster: String,
    /// The node's name in the project.
    pub node: String,
    /// libvirt's name for the machine: `<cluster>-<node>`, so that clusters can share a host.
    pub domain: String,
    /// For `virsh --connect`, such as `qemu:///system`.
    pub uri: String,
    pub(super) pool: String,
    /// The name of a libvirt network, which must exist and be active.
    pub network: String,
    pub(super) cpus: u32,
    /// In bytes, as is `disk_size`.
    pub(super) memory: u64,
    pub(super) disk_size: u64,
    pub(super) arch: Arch,
    pub(super) firmware: Firmware,
    pub(super) secureboot: bool,
    /// A SecureBoot machine gets one for disk encryption, unless its host turns out to have no swtpm.
    pub(super) tpm: bool,
    /// `None` takes KVM where the host has it.
    pub(super) accelerator: Option<Accelerator>,
    pub(super) boot: BootMedium,
    /// Whether the config comes on a `cidata` volume. Otherwise the machine boots into maintenance mode.
    pub(super) has_seed: bool,
    /// The node's `mac`, or one that follows from the cluster's and the node's names.
    pub mac: String,
    pub(super) uuid: String,
    /// The node's `address`. It is reserved in the network's DHCP if it is in that subnet.
    pub address: Option<Address>,
}

impl Spec {
    /// Like [`Self::all`], but refuses machines whose image cannot work. Those must still be possible to destroy.
    pub fn all_bootable(project: &Project, nodes: &[&Node]) -> Result<Vec<Self>, Diagnostics> {
        let specs = Self::all(project, nodes)?;
        let machines = nodes.iter().filter(|node| node.settings.libvirt.is_some() && !node.pool);
        let problems: Diagnostics = machines.flat_map(|node| flaws_of(node)).collect();
        if problems.is_empty() { Ok(specs) } else { Err(problems.grouped()) }
    }

    /// One for each of `nodes` that is a libvirt machine.
    pub fn all(project: &Project, nodes: &[&Node]) -> Result<Vec<Self>, Diagnostics> {
        let (mut specs, mut problems) = (Vec::new(), Vec::new());
        for node in nodes {
            match Self::of(&project.name, node) {
                Ok(spec) => specs.extend(spec),
                Err(problem) => problems.push(problem),
            }
        }
        if problems.is_empty() { Ok(specs) } else { Err(Diagnostics::from(problems).grouped()) }
    }

    /// `None` for a node without a `libvirt` setting, and for a pool, which is no single machine.
    pub(super) fn of(cluster: &str, node: &Node) -> Result<Option<Self>, Diagnostic> {
        let settings = &node.settings;
        let Some((wanted, (boot, firmware))) = settings.libvirt.as_ref().zip(settings.libvirt_boot()) else {
            return Ok(None);
        };
        if node.pool {
            return Ok(None);
        }
        check(cluster, node, wanted)?;

        let or = |value: &Option<String>, default: &str| value.clone().unwrap_or_else(|| default.to_owned());
        let (mac, uuid) = derived_identity(cluster, &node.name);
        Ok(Some(Self {
            cluster: cluster.to_owned(),
            node: node.name.clone(),
            domain: format!("{}-{}", cluster.replace(|c: char| !c.is_ascii_alphanumeric(), "-"), node.name),
            uri: or(&wanted.uri, "qemu:///system"),
            pool: or(&wanted.pool, "default"),
            network: or(&wanted.network, "default"),
            cpus: wanted.cpus.unwrap_or(2),
            memory: wanted.memory.unwrap_or(if node.role == Role::ControlPlane { 4 * GIB } else { 2 * GIB }),
            disk_size: wanted.disk_size.unwrap_or(20 * GIB),
            arch: settings.arch,
            firmware,
            secureboot: settings.secureboot,
            tpm: settings.secureboot,
            accelerator: wanted.accelerator,
            boot,
            has_seed: settings.platform == Platform::Nocloud && boot == BootMedium::Image,
            mac: or(&node.mac, &mac),
            uuid: or(&node.uuid, &uuid),
            address: node.address.clone(),
        }))
    }

    pub(super) fn disk_volume(&self) -> String {
        format!("{}.talforge-disk.img", self.domain)
    }

    /// The volume in the CD drive: the boot ISO or the seed.
    pub(super) fn cdrom_volume(&self) -> Option<String> {
        match self.boot {
            BootMedium::Iso => Some(format!("{}.talforge-boot.iso", self.domain)),
            BootMedium::Image => self.has_seed.then(|| self.seed_volume()),
        }
    }

    pub(super) fn seed_volume(&self) -> String {
        format!("{}.talforge-seed.iso", self.domain)
    }

    pub(super) fn volumes(&self) -> Vec<String> {
        std::iter::once(self.disk_volume()).chain(self.cdrom_volume()).collect()
    }
}

fn check(cluster: &str, node: &Node, wanted: &Libvirt) -> Result<(), Diagnostic> {
    let names = [Some(cluster), wanted.pool.as_deref(), wanted.network.as_deref()];
    // The lowest bit of the first byte says so, which makes the second digit odd.
    let is_multicast = |mac: &String| mac.get(1..2).is_some_and(|digit| "13579bdf".contains(digit));
    let (key, problem, help) = if !matches!(node.settings.platform, Platform::Metal | Platform::Nocloud) {
        ("platform", "a libvirt machine runs the platform metal or nocloud", "set `libvirt: false` for this node")
    } else if wanted.firmware == Some(Firmware::Bios) && node.settings.needs_uefi() {
        ("libvirt", "arm64 and SecureBoot machines cannot boot from BIOS", "set `firmware: uefi`")
    } else if names.into_iter().flatten().any(|name| name.contains(char::is_control)) {
        ("libvirt", "the name of the cluster, pool or network holds a control character", "remove it")
    } else if node.mac.as_ref().is_some_and(is_multicast) {
        ("mac", "this is a multicast address, which no network card can have", "start it with 52:54:00")
    } else {
        return Ok(());
    };
    Err(Diagnostic::error(Code::LIBVIRT, problem).at(node.location_of(key)).help(help).node(&node.name))
}

/// A MAC and UUID that follow from the names, so that a machine made again gets its old lease.
fn derived_identity(cluster: &str, node: &str) -> (String, String) {
    let mut digest: [u8; 32] = Sha256::digest(format!("{cluster}\0{node}")).into();
    // Version 8 and the variant of RFC 9562.
    digest[6] = digest[6] & 0x0f | 0x80;
    digest[8] = digest[8] & 0x3f | 0x80;
    let mac = normal_mac(&format!("{MAC_PREFIX}{}", hex::encode(&digest[16..19])));
    (mac.unwrap_or_default(), normal_uuid(&hex::encode(&digest[..16])).unwrap_or_default())
}

#[cfg(test)]
pub(super) fn sample() -> Spec {
    let (mac, uuid) = derived_identity("lab", "cp-1");
    Spec {
        cluster: "lab".into(),
        node: "cp-1".into(),
        domain: "lab-cp-1".into(),
        uri: "qemu:///system".into(),
        pool: "default".into(),
        network: "default".into(),
        cpus: 2,
        memory: 4 * GIB,
        disk_size: 20 * GIB,
        arch: Arch::Amd64,
        firmware: Firmware::Bios,
        secureboot: false,
        tpm: false,
        accelerator: None,
        boot: BootMedium::Iso,
        has_seed: false,
        mac,
        uuid,
        address: None,
    }
}
