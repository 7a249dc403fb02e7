//! Volumes that get no room on their disk.
//!
//! These only warn: Talos keeps a volume that exists, whatever the config has come to say of its place and size.

use std::collections::HashMap;

use super::disks::VOLUMES;
use crate::validate::cel::{self, Term};
use crate::validate::prelude::*;
use crate::{Code, go};

pub(super) const LINTS: &[Subject] = &[
    kinds(
        VOLUMES,
        &[custom(Code::VOLUME_TOO_SMALL.name(), size_is_meant)
            .warning()
            .help("a size without a unit is in bytes; write one such as `50GiB`")],
    ),
    whole(&[
        custom(Code::VOLUME_NO_ROOM.name(), volumes_find_room).warning().help(
            "give the volume that fills the disk a `maxSize` (for EPHEMERAL, in a VolumeConfig), or pick another \
             disk; a volume that exists does not shrink until it is wiped",
        ),
        custom(Code::DISK_IN_USE.name(), whole_disks_are_free)
            .warning()
            .help("pick another disk, or share this one among volumes that are partitions"),
    ]),
];

const EPHEMERAL: &str = "EPHEMERAL";

/// Which disk something is on, as far as the config tells.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Disk<'a> {
    System,
    /// By a field that no two disks share.
    Named(Term),
    /// Any that this selector matches.
    AnyOf(&'a str),
}

/// The ways in which the config names the disk that Talos is installed on.
struct SystemDisk(Vec<Term>);

impl SystemDisk {
    fn of(check: &Check<'_>) -> Self {
        let install = check.legacy("machine.install");
        let selector = install.get("diskSelector");
        let mut names = vec![("system_disk".to_owned(), "true".to_owned())];
        if selector.is_set() {
            names.extend(["serial", "wwid", "uuid"].map(|key| (key.to_owned(), selector.key(key).str().to_owned())));
        } else {
            names.push(path_term(install.get("disk").str()));
        }
        if let Some(document) = check.first("UnattendedInstallConfig") {
            let terms = cel::terms(selector_of(document).str());
            names.extend(terms.iter().filter(|term| names_one_disk(term)).take(MAX_NAMES).cloned());
        }
        names.retain(|(_, value)| !value.is_empty());
        Self(names)
    }

    fn named(&self, name: &Term) -> Disk<'static> {
        if self.0.contains(name) { Disk::System } else { Disk::Named(name.clone()) }
    }

    /// A system volume without a selector is on the system disk.
    fn disk_of<'a>(&self, volume: View<'a>) -> Disk<'a> {
        let selector = selector_of(volume).str();
        if selector.is_empty() {
            return if is_system(volume) { Disk::System } else { Disk::AnyOf(volume.get("name").str()) };
        }
        let terms = cel::terms(selector);
        let name =
            terms.iter().find(|term| self.0.contains(term)).or_else(|| terms.iter().find(|it| names_one_disk(it)));
        name.map_or(Disk::AnyOf(selector), |name| self.named(name))
    }
}

/// Keeps the comparison of each volume with the install's selector short, however long that is.
const MAX_NAMES: usize = 8;

fn names_one_disk((field, value): &Term) -> bool {
    ["dev_path", "symlinks", "serial", "wwid", "uuid"].contains(&field.as_str()) && !value.is_empty()
}

fn path_term(path: &str) -> Term {
    let field = if path.starts_with("/dev/disk/") { "symlinks" } else { "dev_path" };
    (field.to_owned(), path.to_owned())
}

fn selector_of(volume: View<'_>) -> View<'_> {
    volume.get("provisioning.diskSelector.match")
}

fn is_system(volume: View<'_>) -> bool {
    volume.document().kind() == "VolumeConfig"
}

fn is_ephemeral(volume: View<'_>) -> bool {
    is_system(volume) && volume.get("name").str() == EPHEMERAL
}

/// The documents that make a partition. The image cache is left out, since it has a size of its own by default.
fn partitions<'a>(check: &Check<'a>) -> impl Iterator<Item = View<'a>> + use<'a> {
    let documents = check.config().documents().iter().filter(|document| VOLUMES.contains(&document.kind()));
    documents.map(|document| document.view()).filter(|&volume| {
        let is_provisioned = is_ephemeral(volume) || !volume.get("provisioning").is_zero();
        let is_image_cache = is_system(volume) && volume.get("name").str() == "IMAGECACHE";
        is_provisioned && !is_image_cache && matches!(volume.get("volumeType").str(), "" | "partition")
    })
}

/// Whatever `grow` says, a partition without a limit is made as large as the free space.
fn fills_its_disk(volume: View<'_>) -> bool {
    let limit = volume.get("provisioning.maxSize").str();
    matches!(limit, "" | "100%") || go::bytes::parse(limit) == Some(0)
}

/// Talos makes system volumes first, then those that do not grow, and of these the smaller first.
fn turn(volume: View<'_>) -> (bool, bool, u64) {
    let grow = volume.get("provisioning.grow");
    let limit = go::bytes::parse(volume.get("provisioning.maxSize").str()).filter(|&bytes| bytes > 0);
    (!is_system(volume), if grow.is_set() { grow.bool() } else { is_ephemeral(volume) }, limit.unwrap_or(u64::MAX))
}

fn volumes_find_room(check: &mut Check<'_>, _: View<'_>) {
    let volumes: Vec<View<'_>> = partitions(check).collect();
    if volumes.is_empty() || check.is(Machines::Containers) {
        return;
    }
    let has_default_ephemeral = !volumes.iter().copied().any(is_ephemeral);
    let system = SystemDisk::of(check);
    // A selector that may match several disks fills none for certain.
    let placed = volumes.into_iter().map(|volume| (system.disk_of(volume), volume));
    let mut placed: Vec<_> = placed.filter(|(disk, _)| !matches!(disk, Disk::AnyOf(_))).collect();
    // Of two whose turn is the same, the one with a limit gets the benefit of the doubt.
    placed.sort_by_cached_key(|&(_, volume)| (turn(volume), fills_its_disk(volume)));
    let mut filled: HashMap<Disk<'_>, View<'_>> = HashMap::new();
    for (disk, volume) in placed {
        let selector = selector_of(volume);
        let is_beside_ephemeral = has_default_ephemeral && disk == Disk::System;
        if let Some(&filler) = filled.get(&disk) {
            let complaint = format!("picks a disk that {} fills, so there is no room", filler.document().label());
            check.fail_beside(selector, complaint, filler);
        } else if is_beside_ephemeral && !is_system(volume) {
            check.fail(selector, "picks the system disk, which EPHEMERAL fills, so there is no room");
        } else if is_beside_ephemeral && fills_its_disk(volume) {
            check.fail(volume.get("provisioning"), "fills the system disk, so there is no room for EPHEMERAL");
        } else if fills_its_disk(volume) {
            filled.insert(disk, volume);
        }
    }
}

/// The selector of a whole-disk volume must match exactly one disk, so the same selector elsewhere means that disk.
fn whole_disks_are_free(check: &mut Check<'_>, config: View<'_>) {
    let mut wholes = check.all("UserVolumeConfig").filter(|volume| volume.get("volumeType").str() == "disk").peekable();
    let devices = config.get("machine.disks").items().map(|disk| disk.get("device"));
    if wholes.peek().is_none() && devices.len() == 0 {
        return;
    }
    let system = SystemDisk::of(check);
    let wholes = wholes.map(|volume| (system.disk_of(volume), selector_of(volume)));
    let devices = devices.map(|device| (system.named(&path_term(device.str())), device));
    let mut taken = HashMap::new();
    for (disk, field) in wholes.chain(devices) {
        if disk == Disk::System {
            check.fail(field, "takes the whole of the disk that Talos is installed on");
        } else if let Some(earlier) = taken.insert(disk, field) {
            check.fail_beside(field, "takes a whole disk that is taken already", earlier);
        }
    }
    // `machine.disks` may leave room after its own partitions.
    taken.retain(|_, field| !field.document().is_legacy());
    for volume in partitions(check) {
        if let Some(&whole) = taken.get(&system.disk_of(volume)) {
            let complaint = format!("picks a disk that {} takes as a whole", whole.document().label());
            check.fail_beside(selector_of(volume), complaint, whole);
        }
    }
}

fn size_is_meant(check: &mut Check<'_>, volume: View<'_>) {
    // XFS and the header of LUKS each need 16 MiB. The other figure is Talos's default `minSize` for EPHEMERAL.
    let (least, named) = if is_ephemeral(volume) { (2 << 30, "2GiB") } else { (16 << 20, "16MiB") };
    let is_bare = volume.document().kind() == "RawVolumeConfig";
    let (least, named) = if is_bare { (1 << 20, "1MiB") } else { (least, named) };
    let limit = volume.get("provisioning.maxSize");
    if go::bytes::parse(limit.str()).is_some_and(|bytes| (1..least).contains(&bytes)) {
        check.fail(limit, format_args!("is less than {named}, which is too small for this volume"));
    }
}
