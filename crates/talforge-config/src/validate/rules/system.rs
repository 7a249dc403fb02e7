//! The installer, the kernel, files, logs, the watchdog and extension services.

use crate::validate::prelude::*;

pub(super) const RULES: &[Subject] = &[
    kinds(&["UnattendedInstallConfig"], INSTALL),
    kinds(
        &["EnvironmentConfig"],
        &[keys(
            "environment-name",
            "variables",
            &text("letters, digits and `_`, not starting with a digit", is_variable),
        )],
    ),
    kinds(&["EtcFileConfig"], ETC_FILE),
    kinds(&["EventSinkConfig"], &[format("event-sink-endpoint", "endpoint", HOST_AND_PORT).required()]),
    kinds(&["KernelModuleConfig"], &[NAME]),
    kinds(&["KmsgLogConfig"], KERNEL_LOG),
    kinds(&["OOMConfig"], OUT_OF_MEMORY),
    kinds(&["SysctlConfig", "SysfsConfig"], &[keys("kernel-parameter-name", "params", NOT_EMPTY)]),
    kinds(
        &["WatchdogTimerConfig"],
        &[required("watchdog-device", "device"), format("watchdog-timeout", "timeout", TEN_SECONDS_OR_MORE)],
    ),
    kinds(&["ExtensionServiceConfig"], EXTENSION_SERVICE),
];

const INSTALL: &[Rule] = &[
    cel("disk-selector", "provisioning.diskSelector.match", Environment::Disk).required().help(
        "set the node's `disk`; or write a selector, and repeat it in every later fragment that patches this document",
    ),
    refuse(
        "installer-missing",
        "installer.image",
        |install| install.get("installer.image").is_zero(),
        "is not set, so only an Image Factory boot asset can install",
    )
    .warning(),
];

const ETC_FILE: &[Rule] = &[
    format(
        "etc-file-path",
        "name",
        &text("a path inside /etc, written from there and not starting with a dot", stays_inside),
    )
    .required(),
    format("etc-file-managed", "name", &text("a file that Talos does not manage itself", |path| !is_managed(path))),
];

const KERNEL_LOG: &[Rule] = &[
    NAME,
    format("log-endpoint", "url", SOCKET_URL).required(),
    format("log-endpoint", "url", URL_WITHOUT_PATH),
    format("log-endpoint", "url", &text("a URL with a port", |text| url_is(text, |url| !url.port().is_empty()))),
];

const OUT_OF_MEMORY: &[Rule] = &[
    cel("oom-trigger", "triggerExpression", Environment::OomTrigger),
    cel("oom-ranking", "cgroupRankingExpression", Environment::OomRanking),
    format("oom-interval", "sampleInterval", NOT_NEGATIVE),
];

const EXTENSION_SERVICE: &[Rule] = &[
    NAME,
    either("extension-service-empty", "configFiles", "environment"),
    required("extension-service-file", "configFiles.*.content"),
    required("extension-service-file", "configFiles.*.mountPath"),
];

fn is_variable(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit()) && is_made_of(name, "_")
}

/// Whether no `..` in the path climbs above the folder that it starts in.
fn stays_inside(path: &str) -> bool {
    let descend = |depth: usize, part: &str| match part {
        ".." => depth.checked_sub(1),
        "." | "" => Some(depth),
        _ => Some(depth + 1),
    };
    !path.starts_with(['/', '.']) && path.split('/').try_fold(0, descend).is_some()
}

fn is_managed(path: &str) -> bool {
    const FILES: [&str; 7] =
        ["extensions.yaml", "hosts", "localtime", "machine-id", "os-release", "resolv.conf", "xattr.conf"];
    const FOLDERS: &str = "apparmor apparmor.d ca-certificates cni cri iscsi kubernetes lvm nvme pki selinux ssl";
    FILES.contains(&path) || FOLDERS.split(' ').any(|folder| path.split('/').next() == Some(folder))
}
