//! Settings that are each valid, and together give no image that works.
//!
//! A factory takes all of these when a schematic is registered. They fail when a node pulls its installer, or boots.

use super::Schematic;
use crate::{Arch, Capability, Code, Diagnostic, Location, Platform, Version};

/// What a factory is asked to build.
#[derive(Clone, Copy)]
pub struct Build<'a> {
    /// One that is given only by its id has no content to check.
    pub schematic: &'a Schematic,
    /// The release that boots.
    pub talos: &'a Version,
    /// Where it boots.
    pub platform: Platform,
    /// Of boot images. An installer's reference is the same for both.
    pub arch: Arch,
    /// Whether it is signed.
    pub secureboot: bool,
}

/// A reason why a [`Build`] gives nothing that works.
pub struct Flaw {
    /// Which nodes it breaks.
    pub reach: Reach,
    /// The key of `talforge.yaml` to blame.
    pub key: &'static str,
    /// The line of the schematic to blame instead.
    pub location: Option<Location>,
    /// What is wrong.
    pub message: String,
    /// What to do about it.
    pub help: String,
}

/// How much a [`Flaw`] spoils. Each includes the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// A node that got its boot image elsewhere may work.
    BootImages,
    /// A node that also has an installer of its own may work.
    Installer,
    /// Talos does not run like this, whoever builds the image.
    Talos,
}

impl Build<'_> {
    /// All of them, so that they can be mended at once.
    pub fn flaws(self) -> Vec<Flaw> {
        let Self { schematic, talos, platform, arch, secureboot } = self;
        let (facts, overlay) = (platform.facts(), schematic.overlay().map(|overlay| &overlay.location));
        let mut flaws = Vec::new();

        let arm64_needs = facts.arm64_needs.filter(|_| arch == Arch::Arm64);
        let embedded = schematic.embedded_config();
        for (needs, reach, key, location, fault) in [
            (facts.needs, Reach::Talos, "platform", None, &*format!("does not run on {platform}")),
            (arm64_needs, Reach::Talos, "arch", None, &format!("does not run on {platform} with arm64")),
            (secureboot.then_some(Capability::Uki), Reach::Installer, "secureboot", None, "has no SecureBoot"),
            (overlay.and(Some(Capability::Overlays)), Reach::Installer, "schematic", overlay, "takes no overlay"),
            (
                embedded.and(Some(Capability::EmbeddedConfig)),
                Reach::Installer,
                "schematic",
                embedded,
                "cannot embed a config",
            ),
        ] {
            if let Some(needs) = needs.filter(|needs| !talos.has(*needs)) {
                let first = needs.first_release().map_or_else(|| needs.since().to_string(), |first| first.to_string());
                let (message, help) = (format!("Talos {talos} {fault}"), format!("use Talos {first} or later"));
                flaws.push(Flaw { reach, key, location: location.cloned(), message, help });
            }
        }

        let mut no_boot_image = |key, location: Option<&Location>, message: String, help: &str| {
            flaws.push(Flaw { reach: Reach::BootImages, key, location: location.cloned(), message, help: help.into() });
        };
        if !facts.arches.contains(&arch) {
            no_boot_image("arch", None, format!("{platform} has no images for {arch}"), "use amd64");
        }
        if secureboot && !facts.secureboot {
            no_boot_image("secureboot", None, format!("{platform} has no SecureBoot images"), "leave SecureBoot off");
        }
        if overlay.is_some() && arch != Arch::Arm64 {
            let message = format!("an overlay is for an arm64 board, and this image is for {arch}");
            no_boot_image("arch", overlay, message, "set `arch: arm64`, or pass --arch arm64");
        }
        flaws
    }
}

impl Flaw {
    /// An error at the schematic's line if there is one, and else at `setting`, the place of [`Self::key`].
    pub fn diagnostic(&self, code: Code, setting: Option<&Location>) -> Diagnostic {
        let mut error = Diagnostic::error(code, &self.message).help(&self.help);
        error.location = self.location.as_ref().or(setting).cloned();
        error
    }
}
