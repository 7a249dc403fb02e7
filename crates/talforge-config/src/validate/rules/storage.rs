//! LVM and software RAID.

use crate::validate::prelude::*;

pub(super) const RULES: &[Subject] = &[
    kinds(&["LVMVolumeGroupConfig", "LVMLogicalVolumeConfig"], &[format("lvm-name", "name", LVM_NAME).required()]),
    kinds(&["RAIDArrayConfig"], &[format("raid-name", "name", RAID_NAME).required()]),
    kinds(&["LVMVolumeGroupConfig", "RAIDArrayConfig"], &[MEMBERS]),
    kinds(&["LVMLogicalVolumeConfig"], LOGICAL_VOLUME),
];

const LVM_NAME: &Format =
    &text("at most 63 letters, digits, `-` and `_`", |name| name.len() <= 63 && is_made_of(name, "-_"));
const RAID_NAME: &Format =
    &text("at most 32 letters, digits, `-` and `_`", |name| name.len() <= 32 && is_made_of(name, "-_"));

const MEMBERS: Rule = cel("volume-selector", "provisioning.volumeSelector.match", Environment::Member).required();

const LOGICAL_VOLUME: &[Rule] = &[
    forbid("lvm-mirrors", "mirrors", "needs the type raid1 or raid10")
        .when(|volume| !matches!(volume.get("type").str(), "raid1" | "raid10")),
    at_least("lvm-mirrors", "mirrors", 1),
    forbid("lvm-stripes", "stripes", "needs the type raid0 or raid10")
        .when(|volume| !matches!(volume.get("type").str(), "raid0" | "raid10")),
    at_least("lvm-stripes", "stripes", 2),
    required("lvm-volume-group", "provisioning.volumeGroup"),
    format("lvm-size", "provisioning.maxSize", NOT_NEGATIVE).required(),
    within("provisioning", &[super::volumes::SIZES_IN_ORDER]),
];
