//! Whether a node's settings give an image that works.

use talforge_config::schematic::{Build, Flaw, Reach, Requested};
use talforge_config::{Arch, Capability, Code, Diagnostic, ImageRef, Platform, Severity};

use crate::{BootMedium, Firmware, Node, Rendered, Settings};

impl Settings {
    /// Why these settings give no image that works, or none that their libvirt machine can start.
    pub fn image_flaws(&self) -> Vec<Flaw> {
        let Self { schematic, talos, platform, arch, secureboot, .. } = self;
        let mut flaws = Build { schematic, talos, platform: *platform, arch: *arch, secureboot: *secureboot }.flaws();
        if let Some((location, (boot, Firmware::Bios))) = schematic.sd_boot().zip(self.libvirt_boot())
            && (boot == BootMedium::Image || talos.has(Capability::IsoBootloader))
        {
            flaws.push(Flaw {
                reach: Reach::BootImages,
                key: "libvirt",
                location: Some(location.clone()),
                message: "an image with only sd-boot cannot start on a libvirt machine with BIOS".into(),
                help: "set `libvirt: {firmware: uefi}`".into(),
            });
        }
        flaws
    }

    /// What its libvirt machine boots from and with, with the defaults filled in.
    pub fn libvirt_boot(&self) -> Option<(BootMedium, Firmware)> {
        let libvirt = self.libvirt.as_ref()?;
        let boot = if self.platform == Platform::Nocloud { BootMedium::Image } else { BootMedium::Iso };
        let firmware = if self.needs_uefi() { Firmware::Uefi } else { Firmware::Bios };
        Some((libvirt.boot.unwrap_or(boot), libvirt.firmware.unwrap_or(firmware)))
    }

    /// Whether no such machine has a BIOS.
    pub fn needs_uefi(&self) -> bool {
        self.secureboot || self.arch == Arch::Arm64
    }
}

/// The extensions in the node's installer, if that is made from its schematic and the schematic's content is known.
pub(super) fn extensions<'a>(settings: &'a Settings, rendered: &Rendered) -> Option<&'a [Requested]> {
    let (schematic, installer) = (&settings.schematic, ImageRef::parse(rendered.installer.as_deref()?));
    let is_its_own = installer.name.rsplit('/').next() == Some(schematic.id().as_str());
    (is_its_own && (schematic.text().is_some() || schematic.is_empty())).then(|| schematic.extensions())
}

/// A flaw is an error only where the node cannot work, wherever its boot image came from.
pub(super) fn lints(node: &Node, rendered: &Rendered) -> Vec<Diagnostic> {
    let settings = &node.settings;
    let from_factory = rendered.installer == Some(settings.factory_installer());
    let mut lints = Vec::new();
    for flaw in settings.image_flaws() {
        let mut lint = flaw.diagnostic(Code::IMAGE_UNUSABLE, node.origin(flaw.key));
        if flaw.reach == Reach::BootImages || flaw.reach == Reach::Installer && !from_factory {
            lint.severity = Severity::Warning;
        }
        lints.push(lint);
    }
    if from_factory && settings.factory.registry().contains('/') {
        let note = Diagnostic::note(Code::FACTORY_PATH, "a factory does not serve installers under a path")
            .help("nodes need a proxy that maps /v2/PATH/ to the factory's /v2/, or a registry that mirrors it there");
        lints.push(note.at(node.location_of("factory")));
    }
    let is_customised = !settings.schematic.extensions().is_empty() || settings.schematic.overlay().is_some();
    if is_customised && rendered.installer.as_deref().is_some_and(|image| ImageRef::parse(image).is_stock_installer()) {
        let message = "this installer lacks the schematic's extensions and overlay, so an upgrade loses them";
        let written = rendered.config.installer().map(|image| image.location()).filter(|at| at.is_written());
        let lint = Diagnostic::warning(Code::INSTALLER_MISMATCH, message)
            .help("leave the installer to talforge, which makes it from the schematic");
        lints.push(lint.at(written.unwrap_or_else(|| node.location_of("image"))));
    }
    lints
}

#[cfg(test)]
mod tests {
    use crate::fixture;

    /// What this lint finds for a node with these settings and this schematic.
    fn findings(talos: &str, settings: &str, schematic: &str) -> String {
        let text = format!(
            "talos: {talos}\ncontract: v1.3\nkubernetes: v1.26.1\nschematic: s.yaml\ndisk: /dev/vda\n\
             nodes: [{{name: a, role: controlplane}}]\n{settings}\n"
        );
        let project = fixture::load(&text, &[("s.yaml", schematic)]).unwrap();
        let ours = ["image-unusable", "factory-path", "installer-mismatch", "extension-waits"].map(String::from);
        let findings = project.review(&[&project.nodes[0]]).findings.into_iter();
        let brief = |found: talforge_config::Diagnostic| {
            format!("{} {}: {}\n", found.severity, found.location.as_ref().unwrap(), found.message)
        };
        findings.filter(|found| found.code.is_some_and(|code| code.is_in(&ours))).map(brief).collect()
    }

    const EMPTY: &str = "customization: {}";
    const BOARD: &str = "overlay: {name: rpi_generic, image: siderolabs/sbc-raspberrypi}";
    const EMBEDS: &str = "customization:\n  embeddedMachineConfiguration: 'a: b'";
    const TAILSCALE: &str = "customization:\n  systemExtensions:\n    officialExtensions: [siderolabs/tailscale]";
    const SD_BOOT: &str = "customization:\n  bootloader: sd-boot";

    #[test]
    fn only_a_node_that_cannot_work_is_an_error() {
        let found = [
            ("v1.10.9", "platform: vmware\narch: arm64", EMPTY),
            ("v1.6.8", "platform: akamai", EMPTY),
            ("v1.4.8", "secureboot: true", EMPTY),
            ("v1.6.8", "arch: arm64", BOARD),
            ("v1.11.5", "", EMBEDS),
            ("v1.11.5", "image: example.org/installer", EMBEDS),
            ("v1.12.6", "", BOARD),
            ("v1.12.6", "platform: gcp\nsecureboot: true", EMPTY),
            ("v1.12.6", "platform: vultr\narch: arm64", EMPTY),
            ("v1.12.6", "libvirt: true", SD_BOOT),
            ("v1.11.5", "libvirt: {boot: image}", SD_BOOT),
            ("v1.12.6", "factory: example.org/talos", EMPTY),
        ];
        insta::assert_snapshot!(found.map(|(talos, settings, schematic)| findings(talos, settings, schematic)).concat(), @"
        error talforge.yaml:10: Talos v1.10.9 does not run on vmware with arm64
        error talforge.yaml:9: Talos v1.6.8 does not run on akamai
        error talforge.yaml:9: Talos v1.4.8 has no SecureBoot
        error s.yaml:1: Talos v1.6.8 takes no overlay
        error s.yaml:2: Talos v1.11.5 cannot embed a config
        warning s.yaml:2: Talos v1.11.5 cannot embed a config
        warning s.yaml:1: an overlay is for an arm64 board, and this image is for amd64
        warning talforge.yaml:10: gcp has no SecureBoot images
        warning talforge.yaml:10: vultr has no images for arm64
        warning s.yaml:2: an image with only sd-boot cannot start on a libvirt machine with BIOS
        warning s.yaml:2: an image with only sd-boot cannot start on a libvirt machine with BIOS
        note talforge.yaml:9: a factory does not serve installers under a path
        ");
    }

    #[test]
    fn a_schematic_counts_only_where_the_installer_is_made_from_it() {
        let found = ["", "image: ghcr.io/siderolabs/installer", "image: example.org/installer"];
        insta::assert_snapshot!(found.map(|settings| findings("v1.12.6", settings, TAILSCALE)).concat(), @"
        warning s.yaml:3: the boot never ends: this extension waits for an ExtensionServiceConfig named `tailscale`
        warning talforge.yaml:9: this installer lacks the schematic's extensions and overlay, so an upgrade loses them
        ");
        assert_eq!(findings("v1.12.6", "image: ghcr.io/siderolabs/installer", EMPTY), "");
    }

    #[test]
    fn the_nearest_settings_that_work_pass() {
        for (talos, settings, schematic) in [
            ("v1.11.0", "platform: vmware\narch: arm64\nsecureboot: true", EMPTY),
            ("v1.5.0", "secureboot: true", EMPTY),
            ("v1.7.0", "arch: arm64", BOARD),
            ("v1.12.0", "", EMBEDS),
            ("v1.12.6", "libvirt: {firmware: uefi}", SD_BOOT),
            ("v1.11.5", "libvirt: true", SD_BOOT),
            ("v1.12.6", "ignore: [image-unusable]", BOARD),
        ] {
            assert_eq!(findings(talos, settings, schematic), "", "{talos} {settings}");
        }
    }
}
