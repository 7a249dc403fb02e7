//! Settings that the machine's platform or way of booting defeats.

use std::collections::HashSet;

use crate::defaults::KEPT_KERNEL_ARGS;
use crate::validate::claims::links;
use crate::validate::prelude::*;
use crate::{Code, Location, Platform};

pub(super) const LINTS: &[Subject] = &[
    legacy(&[within("machine.install", INSTALL)]),
    whole(&[
        custom(Code::INSTALL_DISK_MISSING.name(), something_is_installed)
            .warning()
            .only(Machines::Installed)
            .since(Change::LegacySectionsOptional),
        custom(Code::KERNEL_ARGS_LOST.name(), kernel_args_outlast_the_install).warning().help(
            "list them under `machine.install.extraKernelArgs` too, or ignore this lint if the machine boots by UEFI \
             and has Talos v1.10 or later",
        ),
        custom(Code::MTU_ABOVE_PLATFORM.name(), links_fit_the_network).warning(),
        custom(Code::HOSTNAME_ON_CLOUD.name(), provider_names_the_machine).warning(),
    ]),
];

const INSTALL: &[Rule] = &[
    custom(Code::KERNEL_ARGS_IGNORED.name(), kernel_args_reach_the_kernel).warning().help(
        "list them under `customization.extraKernelArgs` in the node's `schematic` too, and upgrade; a machine that \
         boots with GRUB still needs them here",
    ),
    forbid(Code::DISK_BESIDE_SELECTOR.name(), "disk", "has no effect, since `diskSelector` wins")
        .when(|install| install.get("diskSelector").is_set())
        .warning(),
];

/// A unified kernel image (UKI) carries its own command line.
fn kernel_args_reach_the_kernel(check: &mut Check<'_>, install: View<'_>) {
    let machine = check.machine();
    let mut arguments = install.get("extraKernelArgs").items();
    let Some(lost) = arguments.find(|argument| !machine.kernel_args.iter().any(|built| built == argument.str())) else {
        return;
    };
    // Where a machine that installs has `grubUseUKICmdline: true`, Talos's own rule refuses the arguments, so this
    // lint keeps quiet.
    let grub_cmdline = install.get("grubUseUKICmdline");
    let expects_grub = install.get("legacyBIOSSupport").bool() || (grub_cmdline.is_set() && !grub_cmdline.bool());
    if machine.secureboot || install.get("image").str().contains("installer-secureboot/") {
        check.fail(lost, "is ignored: a SecureBoot image carries its own kernel command line");
    } else if check.has(Change::UkiOnUefi) && !expects_grub && !(grub_cmdline.bool() && check.is(Machines::Installed)) {
        check.fail(lost, "is ignored on UEFI machines, which boot an image that carries its own kernel command line");
    }
}

/// The boot image has the schematic's arguments, but a command line that GRUB builds does not.
fn kernel_args_outlast_the_install(check: &mut Check<'_>, config: View<'_>) {
    let machine = check.machine();
    if machine.secureboot || !check.config().grub_builds_command_line() {
        return;
    }
    let installed: HashSet<&str> = config.get("machine.install.extraKernelArgs").strings().collect();
    let keeps_serial_console = machine.platform == Some(Platform::Metal) && check.has(Change::SerialConsoleKept);
    let mut lost = Vec::new();
    for argument in machine.kernel_args.iter().filter(|argument| !installed.contains(argument.as_str())) {
        // Only the name is shown: a value may be a token.
        let name = argument.split('=').next().unwrap_or_default();
        let is_kept = KEPT_KERNEL_ARGS.contains(&name) || keeps_serial_console && argument == "console=ttyS0";
        if !is_kept {
            lost.push(format!("`{name}`"));
        }
    }
    if !lost.is_empty() {
        let whom = if check.has(Change::UkiOnUefi) { "a machine that boots with GRUB" } else { "the machine" };
        let message = format!("when it is installed or upgraded, {whom} loses the schematic's {}", lost.join(", "));
        check.report_at(&Location::generated(), message);
    }
}

fn something_is_installed(check: &mut Check<'_>, config: View<'_>) {
    let installs = config.get("machine.install").is_set() || check.first("UnattendedInstallConfig").is_some();
    if !installs && check.machine().platform.is_some() {
        check.report(
            config,
            "no install disk is set, so this config suits only a machine that already has Talos on its disk",
        );
    }
}

fn links_fit_the_network(check: &mut Check<'_>, _: View<'_>) {
    let Some((platform, limit)) = check.machine().platform.and_then(|platform| Some((platform, platform.facts().mtu?)))
    else {
        return;
    };
    for link in links(check.config()).iter().filter(|link| !link.is_private) {
        let mtu = link.view.get("mtu");
        if mtu.int() > limit.into() {
            check.fail(mtu, format!("is above the {limit} that the network of {platform} is known to carry"));
        }
    }
}

fn provider_names_the_machine(check: &mut Check<'_>, _: View<'_>) {
    if let Some(platform) = check.machine().platform.filter(|platform| platform.facts().names_machines)
        && let Some(name) = check.config().hostname()
    {
        check.report(
            name,
            format!("a fixed hostname hides the one from {platform}, by which a cloud controller finds the node"),
        );
    }
}
