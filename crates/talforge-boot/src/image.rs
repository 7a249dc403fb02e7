//! What identifies a Talos image, and the files that a factory builds from it.

use talforge_config::schematic::{Build, Flaw};
use talforge_config::{Arch, Artifact, Capability, Factory, Platform, Schematic, Version};
use talforge_project::Node;

use crate::Error;

/// Everything that decides the bytes of a boot asset. Kubernetes is no part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// Two factories may build different bytes from one schematic.
    pub factory: Factory,
    /// It carries the id that goes into URLs, which registration may change.
    pub schematic: Schematic,
    /// The release that boots, which need not be the config's contract.
    pub talos: Version,
    /// It decides where Talos looks for its config, and which artifacts there are.
    pub platform: Platform,
    /// Not every platform has both; [`Image::assets`] checks.
    pub arch: Arch,
    /// Signed with the factory's key. Such an image boots over PXE as one UKI.
    pub secureboot: bool,
}

/// One file that a factory serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Asset {
    /// Booted over PXE with [`Asset::Initramfs`] and [`Asset::Cmdline`].
    Kernel,
    /// It holds the root file system and the schematic's extensions.
    Initramfs,
    /// The kernel's arguments as text, with the schematic's own.
    Cmdline,
    /// A unified kernel image: the three above in one UEFI program.
    Uki,
    /// A bootable CD, which can also be written to a USB stick.
    Iso,
    /// A disk image, which is downloaded compressed and pulled unpacked.
    Raw,
    /// A disk image that stays in gzip, for providers that unpack it themselves.
    RawGz,
    /// A disk image in QEMU's format.
    Qcow2,
    /// Azure's fixed VHD, which is downloaded in xz and pulled unpacked.
    Vhd,
    /// Google's form: `disk.raw` in a gzipped tar.
    TarGz,
    /// VMware's appliance: a tar of a descriptor, a manifest and a disk.
    Ova,
    /// The installer's container image, saved as a tar.
    Installer,
}

impl Image {
    /// The image that default settings give.
    pub fn new(talos: Version) -> Self {
        let (factory, schematic, platform, arch) = Default::default();
        Self { factory, schematic, talos, platform, arch, secureboot: false }
    }

    /// The image of a node's settings. A node's own `image` names only its installer, and plays no part.
    pub fn of(node: &Node) -> Self {
        let settings = &node.settings;
        Self {
            factory: settings.factory.clone(),
            schematic: Schematic::clone(&settings.schematic),
            talos: settings.talos.clone(),
            platform: settings.platform,
            arch: settings.arch,
            secureboot: settings.secureboot,
        }
    }

    /// What machines usually boot from. A board's firmware is in its disk image.
    pub fn default_artifact(&self) -> Artifact {
        let artifacts = self.platform.facts().artifacts;
        let board = self.schematic.overlay().is_some() && artifacts.contains(&Artifact::Raw);
        if board { Artifact::Raw } else { artifacts[0] }
    }

    /// The files that make up an artifact, if the platform has it.
    pub fn assets(&self, artifact: Artifact) -> Result<&'static [Asset], Error> {
        if let Some(Flaw { message, help, .. }) = self.flaws().first() {
            return Err(Error::Unsupported(format!("{message}: {help}")));
        }
        if artifact == Artifact::Uki && !self.talos.has(Capability::Uki) {
            let (talos, first) = (&self.talos, Capability::Uki.since());
            return Err(Error::Unsupported(format!("Talos {talos} has no uki image: use Talos {first} or later")));
        }
        let offered = self.platform.facts().artifacts;
        if artifact != Artifact::Installer && !offered.contains(&artifact) {
            let names: Vec<_> = offered.iter().map(|artifact| artifact.name()).collect();
            let (platform, names) = (self.platform, names.join(", "));
            return Err(Error::Unsupported(format!(
                "{platform} has no {artifact} image: it has {names} and installer"
            )));
        }
        Ok(match artifact {
            Artifact::Pxe if !self.secureboot => &[Asset::Kernel, Asset::Initramfs, Asset::Cmdline],
            Artifact::Pxe | Artifact::Uki => &[Asset::Uki],
            Artifact::Iso => &[Asset::Iso],
            Artifact::Raw => &[Asset::Raw],
            Artifact::RawGz => &[Asset::RawGz],
            Artifact::Qcow2 => &[Asset::Qcow2],
            Artifact::Vhd => &[Asset::Vhd],
            Artifact::TarGz => &[Asset::TarGz],
            Artifact::Ova => &[Asset::Ova],
            Artifact::Installer => &[Asset::Installer],
        })
    }

    /// Why no artifact of it would work.
    pub(crate) fn flaws(&self) -> Vec<Flaw> {
        let Self { schematic, talos, platform, arch, secureboot, .. } = self;
        Build { schematic, talos, platform: *platform, arch: *arch, secureboot: *secureboot }.flaws()
    }

    /// Whether its disk image lacks a loader for BIOS.
    pub(crate) fn needs_uefi(&self) -> bool {
        self.secureboot || self.arch == Arch::Arm64 || self.schematic.sd_boot().is_some()
    }

    /// The container reference from which a node installs and upgrades.
    pub fn installer(&self) -> String {
        self.factory.installer(self.platform, self.secureboot, self.schematic.id(), &self.talos)
    }

    /// It never holds credentials, so it can be printed.
    pub fn url(&self, asset: Asset) -> String {
        format!("{}/{}", self.factory, self.path(asset))
    }

    /// What the lock file and the cache know an asset by: its URL without the scheme.
    pub(crate) fn key(&self, asset: Asset) -> String {
        format!("{}/{}", self.factory.registry(), self.path(asset))
    }

    fn path(&self, asset: Asset) -> String {
        format!("image/{}/{}/{}", self.schematic.id(), self.talos, self.download_name(asset))
    }

    /// The factory's name for an asset.
    pub fn download_name(&self, asset: Asset) -> String {
        let (platform, arch, target) = (self.platform, self.arch, self.target());
        match asset {
            Asset::Kernel => format!("kernel-{arch}"),
            Asset::Initramfs => format!("initramfs-{arch}.xz"),
            Asset::Cmdline => format!("cmdline-{platform}-{target}"),
            Asset::Installer => format!("{platform}-installer-{target}.tar"),
            Asset::Raw if self.schematic.overlay().is_some() => format!("{platform}-{target}.raw.xz"),
            Asset::Raw => format!("{platform}-{target}.{}", platform.facts().raw_download),
            Asset::Vhd => format!("{platform}-{target}.vhd.xz"),
            _ => format!("{platform}-{target}{}", asset.ending()),
        }
    }

    /// A name for the packaged file that tells a project's images apart.
    pub(crate) fn file_name(&self, asset: Asset) -> String {
        format!("{}{}", self.name(), asset.ending())
    }

    pub(crate) fn name(&self) -> String {
        format!("talos-{}-{:.8}-{}-{}", self.talos, self.schematic.id(), self.platform, self.target())
    }

    fn target(&self) -> String {
        format!("{}{}", self.arch, if self.secureboot { "-secureboot" } else { "" })
    }
}

impl Asset {
    /// The `format` of a manifest and of JSON output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Initramfs => "initramfs",
            Self::Cmdline => "cmdline",
            Self::Uki => "uki",
            Self::Iso => "iso",
            Self::Raw => "raw",
            Self::RawGz => "raw.gz",
            Self::Qcow2 => "qcow2",
            Self::Vhd => "vhd",
            Self::TarGz => "tar.gz",
            Self::Ova => "ova",
            Self::Installer => "installer",
        }
    }

    fn ending(self) -> String {
        match self {
            Self::Kernel | Self::Cmdline => format!("-{}", self.name()),
            Self::Initramfs => "-initramfs.xz".into(),
            Self::Uki => "-uki.efi".into(),
            Self::Installer => "-installer.tar".into(),
            Self::TarGz => ".raw.tar.gz".into(),
            _ => format!(".{}", self.name()),
        }
    }

    /// Whether a cut copy can be told from a whole one by its content.
    pub(crate) fn shows_truncation(self) -> bool {
        !matches!(self, Self::Kernel | Self::Initramfs | Self::Cmdline | Self::Uki | Self::Qcow2)
    }
}
