//! Disks and volumes, as the storage service and as resources.

use serde_json::json;
use talforge_api::Stage;
use talforge_api::proto::specs;
use talforge_api::proto::storage::{self, DiskType};

use super::dispatch::{Answer, Context};
use super::entries::{Entry, entry};
use super::messages;
use crate::config::DEDICATED;
use crate::drive::Drive;
use crate::node::Node;
use crate::world::World;

// The names of enums' values, each at its number.
const PHASES: [&str; 7] = ["waiting", "failed", "missing", "located", "provisioned", "prepared", "ready"];
const TYPES: [&str; 4] = ["partition", "disk", "tmpfs", "directory"];
const FILESYSTEMS: [&str; 8] = ["none", "xfs", "vfat", "ext4", "iso9660", "swap", "virtiofs", "btrfs"];

pub fn list_disks(context: &mut Context, (): ()) -> Answer<storage::Disks> {
    let node = context.node();
    let disks = node.drives.iter().map(|drive| storage::Disk {
        size: drive.size,
        model: drive.model.clone(),
        device_name: drive.path.clone(),
        serial: drive.serial.clone(),
        wwid: drive.wwid.clone(),
        r#type: disk_type(drive).into(),
        bus_path: drive.bus_path.clone(),
        system_disk: node.disk.device.as_ref() == Some(&drive.path),
        readonly: drive.readonly,
        ..storage::Disk::default()
    });
    Ok(storage::Disks { disks: disks.collect() })
}

fn disk_type(drive: &Drive) -> DiskType {
    match drive.transport.as_str() {
        "" => DiskType::Unknown,
        "nvme" => DiskType::Nvme,
        "mmc" => DiskType::Sd,
        _ if drive.rotational => DiskType::Hdd,
        _ => DiskType::Ssd,
    }
}

pub fn disks(_: &World, node: &Node) -> Vec<Entry> {
    let disks = node.drives.iter().map(|drive| {
        let spec = specs::Disk {
            size: drive.size,
            io_size: 512,
            sector_size: 512,
            readonly: drive.readonly,
            model: drive.model.clone(),
            serial: drive.serial.clone(),
            wwid: drive.wwid.clone(),
            bus_path: drive.bus_path.clone(),
            sub_system: "/sys/class/block".to_owned(),
            transport: drive.transport.clone(),
            rotational: drive.rotational,
            dev_path: drive.path.clone(),
            pretty_size: drive.pretty_size(),
            symlinks: drive.symlinks.clone(),
            ..specs::Disk::default()
        };
        entry(drive.name(), &spec, drive.to_json())
    });
    disks.collect()
}

pub fn system_disk(_: &World, node: &Node) -> Vec<Entry> {
    let drives = node.drives.iter().filter(|drive| node.disk.device.as_ref() == Some(&drive.path));
    let specs =
        drives.map(|drive| specs::SystemDisk { disk_id: drive.name().to_owned(), dev_path: drive.path.clone() });
    specs.map(|spec| entry("system-disk", &spec, json!({"diskID": spec.disk_id, "devPath": spec.dev_path}))).collect()
}

pub fn security_state(_: &World, node: &Node) -> Vec<Entry> {
    let spec = messages::SecurityState { secure_boot: node.has_secure_boot(), booted_with_uki: node.has_secure_boot() };
    vec![entry("securitystate", &spec, json!({"secureBoot": spec.secure_boot, "bootedWithUKI": spec.booted_with_uki}))]
}

/// META and STATE always have a status, and the others once there is a config.
pub fn volumes(_: &World, node: &Node) -> Vec<Entry> {
    let mut ids = vec!["META", "STATE"];
    if node.boot.config.is_some() {
        ids.push("EPHEMERAL");
        ids.extend(node.dedicated_volumes());
    }
    ids.extend(node.boot.volumes.keys().map(String::as_str));
    ids.sort_unstable();
    ids.dedup();
    ids.into_iter().map(|id| volume(node, id)).collect()
}

fn volume(node: &Node, id: &str) -> Entry {
    // Until the installer has made a system disk, Talos cannot even look for STATE, and calls that a failure.
    // The recording `control-plane` shows it in a healthy install, so a client must not give up on it.
    let is_installing = node.boot.stage == Stage::Installing || node.boot.install.is_some();
    let unlocated = (id == "STATE" && is_installing && node.disk.device.is_none())
        .then(|| Err("error evaluating disk locator: no such attribute(s): system_disk".to_owned()));
    let (made, opened) = (node.disk.volume(id), node.boot.volumes.get(id).or(unlocated.as_ref()));
    let dedicated = node.boot.config.as_ref().and_then(|config| config.dedicates(id)) == Some(true);
    let in_ephemeral = DEDICATED.contains(&id) && made.is_none() && !dedicated;
    let kind = match made {
        _ if in_ephemeral || node.machine.is_container() => "directory",
        Some(volume) if volume.partition.is_none() => "disk",
        _ => "partition",
    };
    let phase = match (opened, made) {
        (Some(Err(_)), _) => "failed",
        (Some(Ok(())), _) => "ready",
        (None, Some(_)) if id == "META" => "ready",
        (None, Some(_)) => "located",
        (None, None) if kind == "directory" && node.boot.cri => "ready",
        (None, None) if matches!(id, "META" | "STATE") => "missing",
        (None, None) => "waiting",
    };
    // Talos learns what is in a volume by opening it.
    let open = if phase == "ready" { made } else { None };
    let encrypted = open.is_some_and(|volume| !volume.keys.is_empty());
    let filesystem = open.map_or("none", |volume| &volume.filesystem);
    let number = |names: &[&str], name| names.iter().position(|known| *known == name).unwrap_or(0) as i32;
    let partition = made.filter(|volume| volume.partition.is_some());
    let spec = messages::VolumeStatus {
        phase: number(&PHASES, phase),
        location: made.map(|volume| volume.location()).unwrap_or_default(),
        error_message: opened.and_then(|outcome| outcome.clone().err()).unwrap_or_default(),
        parent_location: partition.map(|volume| volume.device.clone()).unwrap_or_default(),
        partition_index: made.and_then(|volume| volume.partition).unwrap_or(0).into(),
        filesystem: number(&FILESYSTEMS, filesystem),
        mount_location: match open {
            Some(_) if encrypted => format!("/dev/mapper/luks2-{id}"),
            open => open.map(|volume| volume.location()).unwrap_or_default(),
        },
        encryption_provider: encrypted.into(),
        r#type: number(&TYPES, kind),
        parent_id: if in_ephemeral { "EPHEMERAL" } else { "" }.to_owned(),
    };
    let shown = json!({
        "phase": phase, "type": kind, "location": spec.location, "mountLocation": spec.mount_location,
        "parentLocation": spec.parent_location, "filesystem": filesystem,
        "encryptionProvider": if encrypted { "luks2" } else { "none" }, "errorMessage": spec.error_message,
    });
    entry(id, &spec, shown)
}
