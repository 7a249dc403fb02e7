//! A node's settings, after the top level, its groups and its own entry have had their say.

use std::sync::Arc;

use talforge_config::{Arch, Contract, Factory, ImageRef, KubernetesVersion, Platform, Schematic, Version};

use crate::template::Vars;
use talforge_config::identity::Address;

#[derive(Clone)]
pub struct Settings {
    pub talos: Version,
    pub contract: Contract,
    pub kubernetes: KubernetesVersion,
    pub platform: Platform,
    pub arch: Arch,
    /// With the id that `talforge.lock` pins for it, if any.
    pub schematic: Arc<Schematic>,
    pub secureboot: bool,
    pub factory: Factory,
    pub image: BuiltIn,
    pub disk: BuiltIn,
    pub hostname: BuiltIn,
    /// Control planes to reach the node through. Empty: dial it directly.
    pub via: Vec<Address>,
    /// At least 1.
    pub max_unavailable: usize,
    /// Set for a machine that talforge creates.
    pub libvirt: Option<Libvirt>,
    /// Codes of rules and lints that are switched off.
    pub ignore: Vec<String>,
    pub(crate) vars: Vars,
}

/// A setting that talforge writes into the config.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum BuiltIn {
    /// The default applies, and yields to a fragment.
    #[default]
    Unset,
    Set(String),
    /// `false`: talforge writes nothing.
    Off,
}

impl BuiltIn {
    pub fn value(&self) -> Option<&str> {
        match self {
            Self::Set(value) => Some(value),
            Self::Unset | Self::Off => None,
        }
    }
}

impl Settings {
    /// The installer that the settings ask for. A fragment may set another: see [`crate::Rendered::installer`].
    pub fn installer(&self) -> Option<String> {
        match &self.image {
            BuiltIn::Off => None,
            BuiltIn::Unset => Some(self.factory_installer()),
            BuiltIn::Set(image) => Some(ImageRef::parse(image).with_default_tag(&self.talos)),
        }
    }

    /// The factory's installer for the schematic, whatever `image` says.
    pub fn factory_installer(&self) -> String {
        self.factory.installer(self.platform, self.secureboot, self.schematic.id(), &self.talos)
    }
}

/// What the project says of a virtual machine. What it leaves out is for the machine's maker to choose.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Libvirt {
    pub uri: Option<String>,
    pub pool: Option<String>,
    pub network: Option<String>,
    pub cpus: Option<u32>,
    /// In bytes.
    pub memory: Option<u64>,
    /// In bytes.
    pub disk_size: Option<u64>,
    pub firmware: Option<Firmware>,
    pub boot: Option<BootMedium>,
    pub accelerator: Option<Accelerator>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Firmware {
    Bios,
    Uefi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootMedium {
    Iso,
    Image,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accelerator {
    Kvm,
    Qemu,
}

impl Libvirt {
    /// These settings, and those of `wider` where these are silent.
    pub(crate) fn over(self, wider: Self) -> Self {
        Self {
            uri: self.uri.or(wider.uri),
            pool: self.pool.or(wider.pool),
            network: self.network.or(wider.network),
            cpus: self.cpus.or(wider.cpus),
            memory: self.memory.or(wider.memory),
            disk_size: self.disk_size.or(wider.disk_size),
            firmware: self.firmware.or(wider.firmware),
            boot: self.boot.or(wider.boot),
            accelerator: self.accelerator.or(wider.accelerator),
        }
    }
}
