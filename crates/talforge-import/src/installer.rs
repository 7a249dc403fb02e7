//! Installer references, and the settings that give them.

use talforge_config::yaml::Node;
use talforge_config::{Code, Factory, ImageRef, Platform, Schematic, SchematicId, Version};

use crate::draft::Setting;

/// The setting that lets a node's installer be of another release than its `talos`.
pub fn ignore_tag() -> Setting {
    Setting::new("ignore", Node::seq([Node::plain(Code::INSTALLER_TAG.name())]))
}

/// What decides an Image Factory's installer, beside the release.
#[derive(Clone)]
pub struct Build {
    pub factory: Factory,
    pub platform: Platform,
    pub secureboot: bool,
    pub schematic: SchematicId,
}

impl Default for Build {
    fn default() -> Self {
        let schematic = Schematic::default().id().clone();
        Self { factory: Factory::default(), platform: Platform::Metal, secureboot: false, schematic }
    }
}

impl Build {
    /// Also reads the older form, which names no platform.
    pub fn parse(reference: &str) -> Option<Self> {
        let (repository, schematic) = ImageRef::parse(reference).name.rsplit_once('/')?;
        let (factory, flavour) = repository.rsplit_once('/')?;
        let plain = flavour.strip_suffix("-secureboot");
        let platform = match plain.unwrap_or(flavour) {
            "installer" => Platform::Metal,
            flavour => flavour.strip_suffix("-installer")?.parse().ok()?,
        };
        Some(Self {
            factory: factory.parse().ok()?,
            platform,
            secureboot: plain.is_some(),
            schematic: schematic.parse().ok()?,
        })
    }

    pub fn installer(&self, talos: &Version) -> String {
        self.factory.installer(self.platform, self.secureboot, &self.schematic, talos)
    }

    /// The settings that differ from their defaults, with `image` if they do not give `installer` by themselves.
    pub fn settings(&self, installer: &str, talos: &Version) -> Vec<Setting> {
        let usual = Self::default();
        // An `image` without a tag gets the node's `talos`, and so follows upgrades.
        let follows_talos =
            installer.strip_suffix(&format!(":{talos}")).filter(|name| ImageRef::parse(name).tag.is_none());
        let settings = [
            (self.platform != usual.platform).then(|| Setting::text("platform", self.platform)),
            self.secureboot.then(|| Setting::new("secureboot", Node::bool(true))),
            (!self.factory.is_public()).then(|| Setting::text("factory", self.factory.registry())),
            (self.schematic != usual.schematic).then(|| Setting::text("schematic", &self.schematic)),
            (installer != self.installer(talos)).then(|| Setting::text("image", follows_talos.unwrap_or(installer))),
        ];
        settings.into_iter().flatten().collect()
    }
}
