//! A node's settings, after the top level, its groups and its own entry have had their say.

use std::sync::Arc;

use talforge_config::identity::Address;
use talforge_config::{Arch, Contract, Factory, ImageRef, KubernetesVersion, Platform, Schematic, Version};

use crate::template::Vars;

/// The narrowest scope that has a key gives its whole value. Only `libvirt` and `vars` are merged by key.
#[derive(Clone)]
pub struct Settings {
    /// The release that the node is to run, whose rules render its config.
    pub talos: Version,
    /// The layout of its base config. Never ahead of `talos`.
    pub contract: Contract,
    /// False if its first fragment is its whole config. Then nothing is added that no setting asks for.
    pub base: bool,
    /// The tag of the base config's images. A fragment may set other images.
    pub kubernetes: KubernetesVersion,
    /// Decides the installer, a layer, and which of Talos's rules apply.
    pub platform: Platform,
    /// Of boot images. An installer's reference is the same for both.
    pub arch: Arch,
    /// With the id that `talforge.lock` pins for it, if any.
    pub schematic: Arc<Schematic>,
    /// Picks the SecureBoot installer and boot images.
    pub secureboot: bool,
    /// Where the default installer and boot images come from.
    pub factory: Factory,
    /// As written, perhaps without a tag: see [`Self::installer`].
    pub image: BuiltIn,
    /// The device to install to. Unset, nothing is written: no disk is ever guessed.
    pub disk: BuiltIn,
    /// See [`crate::Node::hostname`] for the default.
    pub hostname: BuiltIn,
    /// Control planes to reach the node through. Empty: dial it directly.
    pub via: Vec<Address>,
    /// At least 1. A share has been worked out.
    pub max_unavailable: usize,
    /// Whether its pods are evicted before it goes down.
    pub drain: bool,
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
    /// A fragment that sets the same thing is an error.
    Set(String),
    /// `false`: talforge writes nothing.
    Off,
}

impl BuiltIn {
    /// Only what a user set, not the default.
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
    /// The connection, such as `qemu:///system`.
    pub uri: Option<String>,
    /// The storage pool for its volumes.
    pub pool: Option<String>,
    /// The name of the libvirt network to join.
    pub network: Option<String>,
    /// At least 1.
    pub cpus: Option<u32>,
    /// In bytes.
    pub memory: Option<u64>,
    /// In bytes.
    pub disk_size: Option<u64>,
    /// BIOS or UEFI.
    pub firmware: Option<Firmware>,
    /// From the ISO, or from a disk image.
    pub boot: Option<BootMedium>,
    /// KVM, or plain emulation.
    pub accelerator: Option<Accelerator>,
}

/// What a virtual machine boots with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Firmware {
    /// Has no SecureBoot.
    Bios,
    /// Needed for SecureBoot.
    Uefi,
}

/// How Talos gets onto a virtual machine's disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootMedium {
    /// It boots the ISO and installs.
    Iso,
    /// Its disk starts as a copy of a disk image.
    Image,
}

/// What runs a virtual machine's instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accelerator {
    /// Hardware virtualisation.
    Kvm,
    /// Emulation, which is far slower but needs no `/dev/kvm`.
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
