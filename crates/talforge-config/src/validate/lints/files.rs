//! Files that a config writes.

use std::collections::{HashMap, HashSet};

use super::cri::CUSTOMIZATION;
use crate::validate::prelude::*;
use crate::{Code, Component};

pub(super) const LINTS: &[Subject] = &[
    legacy(&[within("machine.files.*", FILE), within("machine.files", FILES)]),
    kinds(&["EtcFileConfig"], &[within("mode", &[DECIMAL_MODE])]),
];

const DECIMAL_MODE: Rule = custom(Code::DECIMAL_FILE_MODE.name(), mode_is_octal).warning();

const FILE: &[Rule] = &[
    within("permissions", &[DECIMAL_MODE]),
    one_of(Code::FILE_OPERATION.name(), "op", &["create", "overwrite", "append"])
        .required()
        .help("Talos does not finish booting if it cannot write a file"),
    format(Code::FILE_OUTSIDE_VAR.name(), "path", &text("under /var for `op: create`", may_be_created))
        .when(|file| file.get("op").str() == "create")
        .help("Talos does not finish booting if it cannot write a file; a file that exists takes `op: overwrite`"),
];

const FILES: &[Rule] = &[
    custom(Code::FILE_MISSING.name(), files_to_change_exist).warning().help(
        "Talos does not finish booting if it cannot write a file; `op: create` works under /var, and for the CRI's \
         customization",
    ),
    custom(Code::FILE_REPEATED.name(), customization_is_single)
        .until(Change::CriCustomizationFromConfig)
        .help("lists append, so each fragment adds an entry; put all of the settings in one"),
    custom(Code::FILE_REPEATED.name(), no_content_is_lost).warning().help("lists append; keep one entry for each path"),
    custom(Code::FILE_UNREADABLE.name(), pods_can_read_their_files)
        .warning()
        .only(Machines::ControlPlanes)
        .help("set `permissions: 0o444`"),
];

/// How the paths begin at which other distributions keep settings, and Talos has nothing.
const FOREIGN: &str = "/etc/chrony /etc/docker/ /etc/environment /etc/fstab /etc/modules /etc/netplan/ /etc/network/ \
                       /etc/ntp /etc/rc.local /etc/security/ /etc/ssh/ /etc/sysctl /etc/systemd/ /home/ /root/";

fn files_to_change_exist(check: &mut Check<'_>, files: View<'_>) {
    let mut written = HashSet::new();
    for file in files.items() {
        let (path, operation) = (file.get("path").str(), file.get("op"));
        if !written.insert(path) || !matches!(operation.str(), "overwrite" | "append") {
            continue;
        }
        let is_gone = path == CUSTOMIZATION && check.has(Change::CriCustomizationFromConfig);
        if path.starts_with("/var/") || path.starts_with("/etc/kubernetes/") {
            check.fail(operation, "needs a file that exists, and a new or reset machine has none there");
        } else if is_gone || FOREIGN.split(' ').any(|start| path.starts_with(start)) {
            check.fail(operation, "needs a file that exists, and this release of Talos has none there");
        }
    }
}

fn customization_is_single(check: &mut Check<'_>, files: View<'_>) {
    let mut paths = files.items().map(|file| file.get("path")).filter(|path| path.str() == CUSTOMIZATION);
    if let (Some(first), Some(second)) = (paths.next(), paths.next()) {
        check.fail_beside(second, "is a second customization of the CRI, at which Talos stops booting", first);
    }
}

fn no_content_is_lost(check: &mut Check<'_>, files: View<'_>) {
    let mut seen = HashMap::new();
    for file in files.items() {
        let path = file.get("path");
        let Some(earlier) = seen.insert(path.str(), file) else { continue };
        let is_lost = if path.str() == CUSTOMIZATION {
            check.has(Change::CriCustomizationFromConfig)
        } else {
            file.get("op").str() != "append"
        };
        if is_lost && file.get("content").str() != earlier.get("content").str() {
            check.fail_beside(path, "is written twice, and only one of the contents counts", earlier.get("path"));
        }
    }
}

/// Files belong to root, and the control plane's pods run as other users.
fn pods_can_read_their_files(check: &mut Check<'_>, files: View<'_>) {
    let lists = Component::ALL.into_iter().filter_map(|component| component.volumes(check.config()));
    let volumes = lists.flat_map(View::items);
    let mounted: HashSet<&str> = volumes.map(|volume| volume.get("hostPath").str().trim_end_matches('/')).collect();
    for file in files.items() {
        let (path, mode) = (file.get("path").str(), file.get("permissions"));
        let is_mounted =
            mounted.contains(path) || path.rsplit_once('/').is_some_and(|(folder, _)| mounted.contains(folder));
        if is_mounted && mode.int() & 0o004 == 0 {
            check.fail(mode, "lets only root read a file that is mounted into a control plane pod, which is not root");
        }
    }
}

/// Decimal modes that are meant, such as 420 for 0o644, are none of these.
fn mode_is_octal(check: &mut Check<'_>, mode: View<'_>) {
    let value = mode.int();
    let digits = value.to_string();
    if matches!(value, 400 | 440 | 444 | 500 | 550 | 555 | 600..=777) && !digits.contains(['8', '9']) {
        check.fail(mode, format!("is the decimal number {digits}, which is the mode 0o{value:o}; write 0o{digits}"));
    }
}

/// Talos makes two exceptions outside /var: static pods, and the file that customises the CRI.
fn may_be_created(path: &str) -> bool {
    let is_static_pod = path.rsplit_once('/').is_some_and(|(folder, _)| folder == "/etc/kubernetes/manifests");
    path.trim_start_matches('/').starts_with("var/") || is_static_pod || path == CUSTOMIZATION
}
