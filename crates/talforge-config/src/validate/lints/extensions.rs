//! An installer and its extensions, against what the config needs of them and they of it.

use crate::hazard::is_for_secure_boot;
use crate::schematic::Requested;
use crate::validate::prelude::*;
use crate::{Code, ImageRef, Platform};

pub(super) const LINTS: &[Subject] = &[whole(&[
    custom(Code::INSTALLER_MISMATCH.name(), installer_suits_the_machine)
        .warning()
        .help("leave the installer to talforge, which makes it from `platform`, `secureboot` and `schematic`"),
    custom(Code::INSTALLER_UNPUBLISHED.name(), installer_is_published)
        .warning()
        .since(Change::FactoryInstallersOnly)
        .help("leave the installer to talforge, which takes it from the Image Factory"),
    custom(Code::EXTENSION_WAITS.name(), services_can_start).warning().help(
        "give it that, or take the extension out of this node's schematic: Talos reboots if a service is not up \
         70 minutes into the boot",
    ),
    custom(Code::EXTENSION_MISSING.name(), extensions_are_there)
        .warning()
        .help("add the extension to the node's `schematic`, and upgrade"),
])];

/// The extensions whose service does not start without an ExtensionServiceConfig of the same name.
const CONFIGURED: &[&str] =
    &["bird2", "cloudflared", "lldpd", "nebula", "netbird", "newt", "nut-client", "tailscale", "zerotier"];

/// Modules, by how their names begin, and the extensions that have them, likewise.
const MODULES: &[(&str, &[&str], Option<Change>)] = &[
    ("amdgpu", &["amdgpu"], Some(Change::GpuDriversAreExtensions)),
    ("apex", &["gasket-driver"], None),
    ("binfmt_misc", &["binfmt-misc"], None),
    ("btrfs", &["btrfs"], None),
    ("drbd", &["drbd"], None),
    ("gasket", &["gasket-driver"], None),
    ("i915", &["i915"], Some(Change::GpuDriversAreExtensions)),
    ("nfsd", &["nfsd"], None),
    ("nvidia", &["nvidia-open-gpu-kernel-modules", "nonfree-kmod-nvidia"], None),
    ("thunderbolt", &["thunderbolt"], None),
    ("uinput", &["uinput"], None),
    ("zfs", &["zfs"], None),
];

/// Their machines have no channel to a QEMU guest agent.
const WITHOUT_QEMU: &[Platform] =
    &[Platform::Aws, Platform::Azure, Platform::Gcp, Platform::Vmware, Platform::EquinixMetal];

fn short_name(extension: &Requested) -> &str {
    extension.name.rsplit('/').next().unwrap_or_default()
}

fn modules<'a>(check: &Check<'a>) -> impl Iterator<Item = View<'a>> + use<'a> {
    let entries = check.legacy("machine.kernel.modules").items().chain(check.all("KernelModuleConfig"));
    entries.map(|module| module.get("name"))
}

fn installer_suits_the_machine(check: &mut Check<'_>, _: View<'_>) {
    let machine = check.machine();
    let Some(installer) = check.config().installer() else { return };
    let Some(is_signed) = is_for_secure_boot(installer.str()) else { return };
    if machine.secureboot && !is_signed {
        return check.fail(installer, "is not a SecureBoot installer, but the node has `secureboot: true`");
    }
    // `metal` is also what a node gets that names no platform, so it contradicts nothing.
    let Some(platform) = machine.platform.filter(|&platform| platform != Platform::Metal) else { return };
    let folder = ImageRef::parse(installer.str()).name.rsplit('/').nth(1).unwrap_or_default();
    let built_for = folder.split_once("-installer").map_or(Ok(Platform::Metal), |(name, _)| name.parse());
    // GRUB's own command line keeps the platform that the machine was booted with.
    let takes_image_cmdline = is_signed || check.has(Change::UkiOnUefi);
    if let Some(other) = built_for.ok().filter(|&other| other != platform && takes_image_cmdline) {
        let complaint = format!("is for {other}, so a machine that boots its kernel command line leaves {platform}");
        check.fail(installer, complaint);
    }
}

fn installer_is_published(check: &mut Check<'_>, _: View<'_>) {
    if let Some(installer) =
        check.config().installer().filter(|image| ImageRef::parse(image.str()).is_stock_installer())
    {
        check.fail(installer, "names an image that is not published from Talos v1.14");
    }
}

fn services_can_start(check: &mut Check<'_>, _: View<'_>) {
    let machine = check.machine();
    for extension in machine.extensions.unwrap_or_default() {
        let name = short_name(extension);
        // Each of NVIDIA's other modules loads `nvidia`.
        let unloaded = |module: &str| {
            let is_loaded = modules(check).any(|loaded| loaded.str().starts_with(module));
            (!is_loaded).then(|| format!("the kernel module `{module}` to be loaded"))
        };
        let awaited = if CONFIGURED.contains(&name) {
            let is_unconfigured = check.config().find("ExtensionServiceConfig", name).is_none();
            (is_unconfigured && check.has(Change::ExtensionServiceConfigs))
                .then(|| format!("an ExtensionServiceConfig named `{name}`"))
        } else if name == "zfs" && check.has(Change::ZfsService) {
            unloaded("zfs")
        } else if name.starts_with("nvidia-container-toolkit") {
            unloaded("nvidia")
        } else {
            let platform = machine.platform.filter(|it| name == "qemu-guest-agent" && WITHOUT_QEMU.contains(it));
            platform.map(|platform| format!("a channel to QEMU, which no machine on {platform} has"))
        };
        if let Some(awaited) = awaited {
            check.report_at(&extension.location, format!("the boot never ends: this extension waits for {awaited}"));
        }
    }
}

fn extensions_are_there(check: &mut Check<'_>, config: View<'_>) {
    let is_stock = || check.config().installer().is_some_and(|image| ImageRef::parse(image.str()).is_stock_installer());
    let Some(extensions) = check.machine().extensions.or_else(|| is_stock().then_some(&[])) else { return };
    // Those are images, whose names say nothing certain of what they hold.
    if !config.get("machine.install.extensions").is_zero() && !check.has(Change::InstallExtensionsIgnored) {
        return;
    }
    let mut needs = Vec::new();
    for module in modules(check) {
        let known = MODULES.iter().find(|(start, ..)| module.str().starts_with(start));
        let known = known.filter(|(.., since)| since.is_none_or(|change| check.has(change)));
        needs.extend(known.map(|&(_, providers, _)| (module, providers)));
    }
    for service in check.all("ExtensionServiceConfig").map(|document| document.get("name")) {
        let known = CONFIGURED.iter().find(|&&name| name == service.str());
        needs.extend(known.map(|name| (service, std::slice::from_ref(name))));
    }
    let filesystems = check.all("UserVolumeConfig").map(|volume| volume.get("filesystem.type"));
    needs.extend(filesystems.filter(|kind| kind.str() == "btrfs").map(|kind| (kind, &["btrfs"][..])));
    for (field, providers) in needs {
        if !extensions.iter().any(|it| providers.iter().any(|provider| short_name(it).starts_with(provider))) {
            check.fail(
                field,
                format_args!("needs the extension `{}`, which the installer lacks", providers.join("` or `")),
            );
        }
    }
}
