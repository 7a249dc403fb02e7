//! What identifies a Talos image, and the files that a factory builds from it.

use talforge_config::{Arch, Artifact, Factory, Platform, Schematic, Version};
use talforge_project::Node;

use crate::Error;

/// Everything that decides the bytes of a boot asset. Kubernetes is no part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub factory: Factory,
    pub schematic: Schematic,
    pub talos: Version,
    pub platform: Platform,
    pub arch: Arch,
    pub secureboot: bool,
}

/// One file that a factory serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Asset {
    Kernel,
    Initramfs,
    Cmdline,
    Uki,
    Iso,
    Raw,
    RawGz,
    Qcow2,
    Vhd,
    TarGz,
    Ova,
    Installer,
}

impl Image {
    /// The image that default settings give.
    pub fn new(talos: Version) -> Self {
        let (factory, schematic, platform, arch) = Default::default();
        Self { factory, schematic, talos, platform, arch, secureboot: false }
    }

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
        self.check()?;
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

    fn check(&self) -> Result<(), Error> {
        let (facts, platform) = (self.platform.facts(), self.platform);
        let problem = if !facts.arches.contains(&self.arch) {
            format!("{platform} has no images for {}", self.arch)
        } else if self.secureboot && !facts.secureboot {
            format!("{platform} has no SecureBoot images")
        } else if facts.needs.is_some_and(|capability| !self.talos.has(capability)) {
            format!("Talos {} does not run on {platform}: use a later release", self.talos)
        } else {
            return Ok(());
        };
        Err(Error::Unsupported(problem))
    }

    pub fn installer(&self) -> String {
        self.factory.installer(self.platform, self.secureboot, self.schematic.id(), &self.talos)
    }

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
