//! Kernel arguments, sysctls and sysfs keys.

use crate::validate::prelude::*;
use crate::{Code, Component, Location};

pub(super) const LINTS: &[Subject] = &[
    legacy(&[within("machine.sysctls", SYSCTLS), within("machine.sysfs", SYSFS)]),
    kinds(&["SysctlConfig"], &[within("params", SYSCTLS)]),
    kinds(&["SysfsConfig"], &[within("params", SYSFS)]),
    whole(&[
        custom(Code::KERNEL_ARG_REQUIRED.name(), image_keeps_required_args).help(KEEP),
        custom(Code::KERNEL_ARG_REQUIRED.name(), install_keeps_required_args).warning().help(KEEP),
    ]),
];

const KEEP: &str = "take that entry out of `extraKernelArgs`";
const NAMING: &str =
    "a key is the path of a file, with dots for slashes and a slash for a dot: `net.ipv4.conf.eth0/7.rp_filter`";

const SYSCTLS: &[Rule] = &[
    keys(Code::SYSCTL_UNKNOWN.name(), "", &text("one that Linux has under /proc/sys", may_be_sysctl))
        .warning()
        .help(NAMING),
    custom(Code::SYSCTL_BREAKS_KUBERNETES.name(), kubelet_accepts_the_kernel).help("remove it; the default is right"),
    custom(Code::SYSCTL_BREAKS_KUBERNETES.name(), packets_are_forwarded).warning().help("remove it"),
];

const SYSFS: &[Rule] = &[keys(Code::SYSCTL_UNKNOWN.name(), "", &text("one that Linux has under /sys", may_be_sysfs))
    .warning()
    .help(NAMING)];

/// Talos tells the kubelet to protect the kernel's defaults, so it exits where it would otherwise set these.
const KUBELET_EXPECTS: &[(&str, i64)] = &[
    ("kernel/keys/root_maxbytes", 25_000_000),
    ("kernel/keys/root_maxkeys", 1_000_000),
    ("kernel/panic", 10),
    ("kernel/panic_on_oops", 1),
    ("vm/overcommit_memory", 1),
    ("vm/panic_on_oom", 0),
];

/// Talos stops booting without these. They are on its own command line, from which `-NAME` removes one.
const REQUIRED_ARGS: [&str; 3] = ["pti", "slab_nomerge", "talos.platform"];

/// The steps of a key's path. Its first separator, a dot or a slash, is the one that it uses throughout.
fn steps(key: &str) -> impl Iterator<Item = &str> + Clone {
    let separator = key.chars().find(|it| matches!(it, '.' | '/')).unwrap_or('.');
    key.split(separator).filter(|step| !step.is_empty())
}

fn is_key(key: &str, path: &str) -> bool {
    // Most keys differ from the path at their end, which is quicker to see.
    key.trim_end_matches(['.', '/']).bytes().next_back() == path.bytes().next_back() && steps(key).eq(path.split('/'))
}

fn starts_in(key: &str, folders: &[&str]) -> bool {
    steps(key).next().is_some_and(|top| folders.contains(&top)) && !key.contains(['*', '='])
}

fn may_be_sysctl(key: &str) -> bool {
    // Removed from Linux, or only ever in a distribution's kernel.
    let absent = ["net/ipv4/tcp_tw_recycle", "kernel/unprivileged_userns_clone", "fs/may_detach_mounts"];
    // A link's name is one step, also where it holds a dot.
    let is_of_a_link = key.starts_with("net") && matches!(steps(key).nth(2), Some("conf" | "neigh"));
    starts_in(key, &["abi", "crypto", "debug", "dev", "fs", "kernel", "net", "sunrpc", "user", "vm", "xen"])
        && !absent.iter().any(|path| is_key(key, path))
        && (!is_of_a_link || steps(key).count() == 5)
}

fn may_be_sysfs(key: &str) -> bool {
    starts_in(
        key,
        &["block", "bus", "class", "dev", "devices", "firmware", "fs", "hypervisor", "kernel", "module", "power"],
    )
}

fn kubelet_accepts_the_kernel(check: &mut Check<'_>, sysctls: View<'_>) {
    for (key, value) in sysctls.entries() {
        if let Some(&(_, expected)) = KUBELET_EXPECTS.iter().find(|(path, _)| is_key(key, path))
            && value.str().trim().parse().is_ok_and(|number: i64| number != expected)
            && kubelet_protects_defaults(check)
        {
            check.fail(value, format_args!("must be {expected}, or the kubelet does not start"));
        }
    }
}

fn kubelet_protects_defaults(check: &Check<'_>) -> bool {
    let flag = Component::Kubelet.arguments(check.config()).key("protect-kernel-defaults");
    !check.is(Machines::Containers) && !flag.is_set()
}

fn packets_are_forwarded(check: &mut Check<'_>, sysctls: View<'_>) {
    for (key, value) in sysctls.entries() {
        if value.str().trim() == "0" && is_key(key, "net/ipv4/ip_forward") {
            check.fail(value, "stops the node from routing its pods' packets");
        }
    }
}

/// The first required argument that the entries remove and do not put back, and the place of the entry that does.
fn removed<'a>(entries: impl Iterator<Item = &'a str> + Clone) -> Option<(usize, &'static str)> {
    let is_named = |word: &str, name| word.split('=').next() == Some(name);
    REQUIRED_ARGS.into_iter().find_map(|name| {
        let removes = |word: &str| word.strip_prefix('-').is_some_and(|word| is_named(word, name));
        let restores = |word: &str| is_named(word, name) && (name != "pti" || word == "pti=on");
        let place = entries.clone().position(|entry| entry.split(' ').any(removes))?;
        (!entries.clone().skip(place).flat_map(|entry| entry.split(' ')).any(restores)).then_some((place, name))
    })
}

/// An error where the installed system takes the image's command line too.
fn image_keeps_required_args(check: &mut Check<'_>, _: View<'_>) {
    let machine = check.machine();
    if let Some((_, name)) = removed(machine.kernel_args.iter().map(String::as_str))
        && check.has(Change::KernelArgsRemovable)
    {
        let is_certain =
            machine.extensions.is_some() && (machine.secureboot || !check.config().grub_builds_command_line());
        let message = format!("the schematic removes `{name}`, and Talos does not boot without it");
        check.report_if_certain(is_certain, &Location::generated(), message);
    }
}

fn install_keeps_required_args(check: &mut Check<'_>, config: View<'_>) {
    let arguments = config.get("machine.install.extraKernelArgs");
    if let Some((place, name)) = removed(arguments.strings())
        && let Some(entry) = arguments.items().nth(place)
        && check.has(Change::KernelArgsRemovable)
    {
        check.fail(entry, format_args!("removes `{name}`, and Talos does not boot without it"));
    }
}
