//! Causes in a machine's services and disks.

use talforge_config::blame::Suspect;
use talforge_config::{Code, go};

use super::evidence::Evidence;
use super::{Finding, help};
use crate::error::printable;
use crate::proto::specs::VolumePhase;
use crate::watch::trouble::{SERVICE_CRASHES, suspect_of_service};
use crate::{Client, LogSource, Result};

/// One crash may be the end of the program that a new config replaces.
const CRASHES: usize = 2;
/// Below this share of free space, a kubelet evicts pods unless it is told otherwise.
const LOW_PERCENT: u64 = 10;
const FULL_PERCENT: u64 = 1;

/// Those that crash or have given up. etcd and the kubelet are among a wait's troubles once that is certain.
pub(super) async fn services(evidence: &Evidence, client: &Client) -> Result<Vec<Finding>> {
    let mut found = Vec::new();
    for service in evidence.sight.services.iter().filter(|service| !service.healthy) {
        let has_failed = service.state == "Failed";
        let is_a_trouble =
            ["etcd", "kubelet"].contains(&service.id.as_str()) && (has_failed || service.crashes >= SERVICE_CRASHES);
        // An extension's service has no health check, so its count of crashes never starts again.
        let may_crash_again = service.state == "Running" && !service.id.starts_with("ext-");
        let is_crashing = service.crashes >= CRASHES && (service.has_just_crashed() || may_crash_again);
        if is_a_trouble || !has_failed && !is_crashing {
            continue;
        }
        let verdict = if has_failed { "cannot start" } else { "keeps crashing" };
        let message = format!("{} {verdict}: {}", service.id, service.message);
        let log = client.last_lines(LogSource::Service(service.id.clone()), LogSource::LAST_LINES).await?;
        let finding = Finding::error(Code::SERVICE_FAILED, message, help(Code::SERVICE_FAILED));
        found.push(finding.suspecting(suspect_of_service(&service.id)).ending_with(&log));
    }
    Ok(found)
}

pub(super) fn volumes(evidence: &Evidence) -> Vec<Finding> {
    let mut found = Vec::new();
    for volume in evidence.volumes.iter().filter(|volume| volume.spec.phase() == VolumePhase::Failed) {
        let reason = printable(&volume.spec.error_message);
        let (code, help) = if reason.contains("no disks matched selector") {
            (Code::NO_DISK, "mend the volume's `diskSelector`; `talosctl get disks` shows what it is tried on")
        } else if reason.contains("no disks matched") {
            let help = "it needs free, unpartitioned space; EPHEMERAL takes all of its disk unless it has a `maxSize` at the install";
            (Code::VOLUME_FAILED, help)
        } else {
            (Code::VOLUME_FAILED, help(Code::VOLUME_FAILED))
        };
        let finding = Finding::error(code, format!("the volume {} failed: {reason}", volume.id), help);
        found.push(finding.suspecting([Suspect::Volume(volume.id.clone())]));
    }
    // Overlays and pods' mounts repeat the figures of the device below them, whose own mount comes first.
    let mut devices = Vec::new();
    for mount in &evidence.mounts {
        let is_writable = mount.mounted_on.starts_with("/var") || mount.mounted_on == "/system/state";
        let is_talos = mount.filesystem.starts_with("/dev/") && !mount.mounted_on.starts_with("/var/lib/kubelet/");
        if !is_writable || !is_talos || devices.contains(&&mount.filesystem) {
            continue;
        }
        devices.push(&mount.filesystem);
        if mount.available >= mount.size / 100 * LOW_PERCENT {
            continue;
        }
        let (free, size) = (go::bytes::format(mount.available), go::bytes::format(mount.size));
        let message = format!("{} has {free} free of {size}", printable(&mount.mounted_on));
        let finding = Finding::error(Code::DISK_FULL, message, "`talosctl usage` shows what takes the space");
        found.push(if mount.available < mount.size / 100 * FULL_PERCENT { finding } else { finding.warning() });
    }
    found
}

/// What Talos has found out by itself.
pub(super) fn diagnostics(evidence: &Evidence) -> impl Iterator<Item = Finding> {
    evidence.diagnostics.iter().map(|found| {
        let message = printable(&found.spec.message);
        let mut finding = match found.id.as_str() {
            "address-overlap" => {
                Finding::error(Code::NODE_ADDRESS, message, "move the pod or service subnet away from the nodes' own")
                    .suspecting([Suspect::Subnets])
            }
            id => Finding::error(Code::TALOS_DIAGNOSTIC, message, &format!("see https://talos.dev/diagnostic/{id}")),
        };
        finding.diagnostic.evidence = found.spec.details.iter().map(|line| printable(line)).collect();
        finding.warning()
    })
}

/// For a machine that is not ready, with no cause found.
pub(super) fn unready(evidence: &Evidence) -> Option<Finding> {
    if evidence.sight.has_reached(crate::Readiness::Ready) {
        return None;
    }
    let help = "it may only need more time; `talforge logs` shows what it is doing";
    Some(Finding::error(Code::NODE_NOT_READY, format!("it is not ready: {}", evidence.sight.describe()), help))
}
