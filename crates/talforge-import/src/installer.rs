//! Installer references, and the settings that give them.

use talforge_config::yaml::Node;
use talforge_config::{Config, Factory, Platform, Schematic, SchematicId, SemVer, Version};

use crate::draft::Setting;

pub fn of(config: &Config) -> Option<&str> {
    config.installer().map(|image| image.str())
}

/// The reference without its tag, and the tag.
pub fn split_tag(reference: &str) -> (&str, Option<&str>) {
    let named = reference.split_once('@').map_or(reference, |(named, _)| named);
    let tag = talforge_config::ImageRef::parse(reference).tag;
    (&named[..named.len() - tag.map_or(0, |tag| tag.len() + 1)], tag)
}

pub fn release<Of>(reference: &str) -> Option<SemVer<Of>> {
    split_tag(reference).1?.parse().ok()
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
        let (repository, schematic) = split_tag(reference).0.rsplit_once('/')?;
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
        let follows_talos = installer.strip_suffix(&format!(":{talos}")).filter(|name| split_tag(name).1.is_none());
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
