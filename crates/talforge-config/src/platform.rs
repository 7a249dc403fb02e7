//! The platforms that Talos runs on, and what talforge must know about each.

mod table;

use std::fmt;
use std::str::FromStr;

use crate::{Capability, nearest};

/// A value of Talos's `talos.platform` kernel argument.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Platform {
    /// Bare metal, and any virtual machine that is treated as such.
    #[default]
    Metal,
    /// Amazon EC2.
    Aws,
    /// Microsoft Azure.
    Azure,
    /// Google Compute Engine.
    Gcp,
    /// DigitalOcean, spelled `digital-ocean`.
    DigitalOcean,
    /// OpenStack, by config drive or metadata service.
    Openstack,
    /// VMware vSphere, by guestinfo.
    Vmware,
    /// cloud-init's NoCloud source, as on Proxmox and libvirt.
    Nocloud,
    /// Hetzner Cloud.
    Hcloud,
    /// Oracle Cloud Infrastructure.
    Oracle,
    /// Scaleway Instances.
    Scaleway,
    /// Vultr, which boots an ISO or by PXE.
    Vultr,
    /// UpCloud servers.
    Upcloud,
    /// Akamai, formerly Linode.
    Akamai,
    /// Equinix Metal, formerly Packet. Talos validates it as metal.
    EquinixMetal,
    /// Exoscale Compute.
    Exoscale,
    /// OpenNebula, by its context volume.
    Opennebula,
    /// Apache CloudStack.
    Cloudstack,
    /// Alibaba Cloud.
    Alibabacloud,
}

/// One row of the platform table.
#[derive(Debug)]
pub struct Facts {
    /// As Talos and `talforge.yaml` spell it.
    pub name: &'static str,
    /// Another name that Talos accepts, for image references, which cannot hold capitals.
    pub lower_case_name: Option<&'static str>,
    /// The mode in which Talos validates a config here.
    pub mode: Mode,
    /// The provider gives every machine a hostname.
    pub names_machines: bool,
    /// The largest MTU that the provider's network is known to carry.
    pub mtu: Option<u32>,
    /// Those that the Image Factory has images for.
    pub arches: &'static [Arch],
    /// What a release must have to run here on arm64, unless all of them do.
    pub arm64_needs: Option<Capability>,
    /// Talos has a SecureBoot image for it.
    pub secureboot: bool,
    /// What a release must have to run here, unless all of them do.
    pub needs: Option<Capability>,
    /// How a machine here gets its config.
    pub user_data: UserData,
    /// The user data is still there after a reset, so the machine comes back with its first-boot config. Talos asks
    /// for it at every boot with no saved config. On metal it does so only with `talos.config` on the command line.
    pub rereads_user_data: bool,
    /// What machines boot from here. The first is the default.
    pub artifacts: &'static [Artifact],
    /// The file ending under which the Image Factory usually serves the raw disk.
    pub raw_download: &'static str,
}

/// How a config is handed to a provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserData {
    /// The provider's command line tool takes base64, and does not encode for its user.
    pub base64: bool,
    /// That tool cannot read gzip and changes all text but ASCII, though the provider's API carries any bytes.
    pub ascii_only: bool,
    /// Whether a config may be made smaller for it.
    pub compression: Compression,
    /// None if no limit is known.
    pub limit: Option<Limit>,
    /// The volume that Talos looks for, if it reads its config from one.
    pub seed: Option<Seed>,
}

/// Talos unpacks gzip everywhere, but not every provider carries binary data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// The config goes as plain text.
    Never,
    /// The provider carries binary data.
    Gzip,
    /// The provider carries only text, which releases with this capability decode from base64.
    GzipInBase64(Capability),
}

/// The most user data that a provider takes, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The provider counts the bytes that it is given.
    BeforeBase64(usize),
    /// The provider counts them once they are encoded, which makes them a third more.
    AfterBase64(usize),
}

/// A kind of volume that holds a config.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seed {
    /// Labelled `metal-iso`. Talos reads it only with the kernel argument `talos.config=metal-iso`.
    MetalIso,
    /// OpenStack's, labelled `config-2`.
    ConfigDrive,
    /// NoCloud's, labelled `cidata`.
    Cidata,
}

/// Something to boot or install from, in the form that its user needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Artifact {
    /// A CD image. Talos runs from it until it is installed on a disk.
    Iso,
    /// A disk image, unpacked. Like all disk images, it boots as already installed.
    Raw,
    /// A disk image in gzip.
    RawGz,
    /// A disk image in QEMU's format.
    Qcow2,
    /// A disk image as Azure imports it.
    Vhd,
    /// A disk image in an archive, as Google Compute Engine imports it.
    TarGz,
    /// A VMware appliance.
    Ova,
    /// Kernel, initramfs and command line.
    Pxe,
    /// A unified kernel image: kernel, initramfs and command line in one EFI program.
    Uki,
    /// The installer's container image, as a tar file.
    Installer,
}

/// A processor architecture, under Go's name for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Arch {
    /// Also known as `x86_64`.
    #[default]
    Amd64,
    /// Also known as `aarch64`.
    Arm64,
}

/// Talos's runtime mode, which decides some of its validation rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Talos installs itself on a disk.
    Metal,
    /// The machine boots a disk image, so a config need not say where to install.
    Cloud,
    /// Talos runs in a container. No [`Platform`] has this mode.
    Container,
}

/// A word that is none of those allowed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown {what} `{word}`: {advice}")]
pub struct UnknownName {
    what: &'static str,
    word: String,
    advice: String,
}

impl Platform {
    /// Names are read by searching this, so a platform that is missing here cannot be named.
    pub const ALL: [Self; 19] = [
        Self::Metal,
        Self::Aws,
        Self::Azure,
        Self::Gcp,
        Self::DigitalOcean,
        Self::Openstack,
        Self::Vmware,
        Self::Nocloud,
        Self::Hcloud,
        Self::Oracle,
        Self::Scaleway,
        Self::Vultr,
        Self::Upcloud,
        Self::Akamai,
        Self::EquinixMetal,
        Self::Exoscale,
        Self::Opennebula,
        Self::Cloudstack,
        Self::Alibabacloud,
    ];

    /// Its row of the platform table.
    pub fn facts(self) -> &'static Facts {
        table::row(self)
    }

    /// See [`Facts::name`].
    pub fn name(self) -> &'static str {
        self.facts().name
    }
}

impl Artifact {
    /// All that can be named.
    pub const ALL: [Self; 10] = [
        Self::Iso,
        Self::Raw,
        Self::RawGz,
        Self::Qcow2,
        Self::Vhd,
        Self::TarGz,
        Self::Ova,
        Self::Pxe,
        Self::Uki,
        Self::Installer,
    ];

    /// As users write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Iso => "iso",
            Self::Raw => "raw",
            Self::RawGz => "raw.gz",
            Self::Qcow2 => "qcow2",
            Self::Vhd => "vhd",
            Self::TarGz => "tar.gz",
            Self::Ova => "ova",
            Self::Pxe => "pxe",
            Self::Uki => "uki",
            Self::Installer => "installer",
        }
    }
}

impl Arch {
    /// All that can be named.
    pub const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];

    /// As users write it, and as the Image Factory names its files.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

impl Mode {
    /// All that can be named.
    pub const ALL: [Self; 3] = [Self::Metal, Self::Cloud, Self::Container];

    /// As `talosctl validate --mode` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Metal => "metal",
            Self::Cloud => "cloud",
            Self::Container => "container",
        }
    }

    /// Whether Talos insists that a config says where to install.
    pub fn requires_install(self) -> bool {
        self == Self::Metal
    }
}

/// Reads and writes a type as its `name()`. `$others` are what people call the same things elsewhere.
macro_rules! named {
    ($type:ty, $what:literal, $others:expr) => {
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl FromStr for $type {
            type Err = UnknownName;

            fn from_str(word: &str) -> Result<Self, UnknownName> {
                let found = Self::ALL.into_iter().find(|value| value.name() == word);
                found.ok_or_else(|| UnknownName::new($what, word, &Self::ALL.map(Self::name), $others))
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }
    };
}

named!(
    Platform,
    "platform",
    &[
        ("packet", "equinixMetal"),
        ("proxmox", "nocloud"),
        ("libvirt", "nocloud"),
        ("hetzner", "hcloud"),
        ("linode", "akamai"),
        ("vsphere", "vmware"),
        ("baremetal", "metal"),
    ]
);
named!(Artifact, "image format", &[]);
named!(Arch, "architecture", &[("x86_64", "amd64"), ("aarch64", "arm64")]);
named!(Mode, "mode", &[]);

impl UnknownName {
    fn new(what: &'static str, word: &str, names: &[&'static str], others: &[(&str, &'static str)]) -> Self {
        let other = others.iter().find(|(other, _)| other.eq_ignore_ascii_case(word)).map(|(_, name)| *name);
        let advice = match other.or_else(|| nearest(word, names.iter().copied())) {
            Some(name) => format!("did you mean `{name}`?"),
            None => format!("use one of {}", names.join(", ")),
        };
        Self { what, word: word.to_owned(), advice }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_platform_reads_back_from_its_name() {
        for platform in Platform::ALL {
            assert_eq!(platform.name().parse(), Ok(platform));
        }
    }

    #[test]
    fn a_wrong_name_gets_the_right_one() {
        let error = |word: &str| word.parse::<Platform>().unwrap_err();
        insta::assert_snapshot!(error("digitalocean"), @"unknown platform `digitalocean`: did you mean `digital-ocean`?");
        insta::assert_snapshot!(error("Proxmox"), @"unknown platform `Proxmox`: did you mean `nocloud`?");
        insta::assert_snapshot!("riscv".parse::<Arch>().unwrap_err(), @"unknown architecture `riscv`: use one of amd64, arm64");
    }
}
