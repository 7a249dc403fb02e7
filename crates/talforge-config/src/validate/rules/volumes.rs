//! System, user, raw, swap, existing and external volumes.

use crate::go;
use crate::validate::prelude::*;

pub(super) const RULES: &[Subject] = &[
    kinds(&["VolumeConfig"], SYSTEM),
    kinds(&["UserVolumeConfig", "RawVolumeConfig", "SwapVolumeConfig", "ExternalVolumeConfig"], &[LABEL]),
    kinds(&["UserVolumeConfig"], USER),
    kinds(&["RawVolumeConfig", "SwapVolumeConfig"], PARTITION),
    kinds(&["ExistingVolumeConfig"], EXISTING),
    kinds(&["ExternalVolumeConfig"], EXTERNAL),
    kinds(
        &["VolumeConfig", "UserVolumeConfig", "RawVolumeConfig", "SwapVolumeConfig"],
        &[within("provisioning", PROVISIONING), ENCRYPTION],
    ),
    kinds(
        &["VolumeConfig", "UserVolumeConfig", "ExistingVolumeConfig"],
        &[within("trim", TRIM), within("scrub", SCRUB)],
    ),
    kinds(&["FilesystemTrimConfig"], TRIM),
    kinds(&["FilesystemScrubConfig"], SCRUB),
    kinds(&["ZswapConfig"], &[range("zswap-percent", "maxPoolPercent", 0, 100)]),
];

/// A partition's label holds 36 characters, and Talos puts two before the name.
const LABEL: Rule = format(
    "volume-name",
    "name",
    &text("at most 34 letters, digits and hyphens", |name| name.len() <= 34 && is_made_of(name, "-")),
)
.required();

/// In the order in which releases added them, so that each release knows the first few.
const SYSTEM_NAMES: &[&str] = &["EPHEMERAL", "IMAGECACHE", "STATE", "ETCD", "CRI", "KUBELET", "LOG"];

const fn system_name(known: usize) -> Rule {
    one_of("system-volume-name", "name", SYSTEM_NAMES.split_at(known).0)
        .required()
        .help("other volumes are UserVolumeConfig documents")
}

const SYSTEM: &[Rule] = &[
    system_name(1).until(Change::ImageCacheVolume),
    system_name(2).since(Change::ImageCacheVolume).until(Change::StateVolume),
    system_name(3).since(Change::StateVolume).until(Change::DataVolumes),
    system_name(7).since(Change::DataVolumes),
    within("", STATE).when(|volume| is_named(volume, &["STATE"])),
    forbid("volume-mount", "mount", "cannot be set for this volume")
        .when(|volume| is_named(volume, &["STATE", "IMAGECACHE"]))
        .since(Change::DataVolumes),
    forbid("volume-mount", "mount", "needs `provisioning`, which gives this volume a partition of its own")
        .when(|volume| is_named(volume, &["ETCD", "CRI", "KUBELET", "LOG"]) && volume.get("provisioning").is_zero())
        .since(Change::DataVolumes),
    forbid("image-cache-filesystem", "filesystem", "cannot be set for this volume")
        .when(|volume| is_named(volume, &["IMAGECACHE"])),
];

const STATE: &[Rule] = &[
    forbid("state-provisioning", "provisioning", "cannot be set for this volume"),
    within(
        "encryption.keys.*",
        &[refuse(
            "state-locked-to-itself",
            "lockToState",
            |key| key.get("lockToState").bool(),
            "cannot be true for STATE itself",
        )],
    ),
];

const USER: &[Rule] = &[
    one_of("volume-type", "volumeType", &["partition", "disk", "directory"]),
    within("", PARTITION).when(|volume| matches!(volume.get("volumeType").str(), "" | "partition")),
    within("", WHOLE_DISK).when(|volume| volume.get("volumeType").str() == "disk"),
    within("", DIRECTORY).when(|volume| volume.get("volumeType").str() == "directory"),
    within("filesystem", FILESYSTEM),
];

const DISK_REQUIRED: Rule = required("disk-selector", "provisioning.diskSelector.match")
    .help("a later fragment that patches this volume must repeat its selector");

const PARTITION: &[Rule] =
    &[DISK_REQUIRED, either("volume-size-missing", "provisioning.minSize", "provisioning.maxSize")];

const WHOLE_DISK: &[Rule] = &[
    DISK_REQUIRED,
    forbid("disk-volume-size", "provisioning.minSize", "cannot be set for a whole disk"),
    forbid("disk-volume-size", "provisioning.maxSize", "cannot be set for a whole disk"),
    forbid("disk-volume-size", "provisioning.grow", "cannot be set for a whole disk"),
];

const DIRECTORY: &[Rule] = &[
    forbid("directory-volume", "provisioning", "cannot be set for a directory"),
    forbid("directory-volume", "encryption", "cannot be set for a directory").when(is_encrypted),
    forbid("directory-volume", "filesystem", "cannot be set for a directory"),
    forbid("directory-volume", "mount", "cannot be set for a directory").until(Change::DirectoriesMountSecurely),
    forbid("directory-volume", "mount.disableAccessTime", "cannot be set for a directory")
        .since(Change::DirectoriesMountSecurely),
];

const PROVISIONING: &[Rule] = &[
    cel("disk-selector", "diskSelector.match", Environment::Disk),
    format("volume-size-negative", "minSize", NOT_NEGATIVE),
    SIZES_IN_ORDER,
];

pub(super) const SIZES_IN_ORDER: Rule = custom("volume-size-order", minimum_is_not_above_maximum);

const FILESYSTEM: &[Rule] = &[
    one_of("filesystem-type", "type", &["xfs", "ext4"]).until(Change::Btrfs),
    one_of("filesystem-type", "type", &["xfs", "ext4", "btrfs"]).since(Change::Btrfs),
    refuse(
        "filesystem-needs-xfs",
        "projectQuotaSupport",
        |fs| fs.get("projectQuotaSupport").bool() && !is_xfs(fs),
        "needs `type: xfs`",
    ),
    forbid("filesystem-needs-xfs", "xfs", "needs `type: xfs`").when(|filesystem| !is_xfs(filesystem)),
];

const ENCRYPTION: Rule = within(
    "encryption",
    &[
        one_of("encryption-provider", "provider", &["luks2"]).required(),
        within("", ENCRYPTION_KEYS),
        range("tpm-pcr", "keys.*.tpm.options.pcrs.*", 0, 23),
    ],
)
.when(is_encrypted);

pub(super) const ENCRYPTION_KEYS: &[Rule] = &[
    required("encryption-keys", "keys"),
    unique("encryption-slot", "keys", "slot"),
    within(
        "keys.*",
        &[refuse("encryption-key-type", "", has_no_key_type, "must set `static`, `nodeID`, `kms` or `tpm`")],
    ),
];

const EXISTING: &[Rule] = &[
    format("volume-name", "name", &text("letters, digits and hyphens", |name| is_made_of(name, "-"))).required(),
    cel("volume-selector", "discovery.volumeSelector.match", Environment::Volume).required(),
];

const EXTERNAL: &[Rule] = &[
    one_of("filesystem-type", "filesystemType", &["virtiofs"]).required(),
    required("virtiofs-tag", "mount.virtiofs.tag"),
];

const TRIM: &[Rule] = &[format("trim-interval", "interval", NOT_NEGATIVE)];
const SCRUB: &[Rule] = &[format("scrub-interval", "interval", TEN_SECONDS_OR_MORE)];

fn is_named(volume: View<'_>, names: &[&str]) -> bool {
    names.contains(&volume.get("name").str())
}

/// Without a provider or keys, Talos overlooks the rest of `encryption`.
fn is_encrypted(volume: View<'_>) -> bool {
    !volume.get("encryption.provider").is_zero() || !volume.get("encryption.keys").is_zero()
}

fn is_xfs(filesystem: View<'_>) -> bool {
    filesystem.get("type").is_zero() || filesystem.get("type").str() == "xfs"
}

fn has_no_key_type(key: View<'_>) -> bool {
    !["static", "nodeID", "kms", "tpm"].iter().any(|kind| key.get(kind).is_set())
}

/// A maximum that is a percentage, or negative, depends on the disk.
fn minimum_is_not_above_maximum(check: &mut Check<'_>, provisioning: View<'_>) {
    let (least, most) = (provisioning.get("minSize"), provisioning.get("maxSize"));
    if let (Some(low), Some(high)) =
        (go::bytes::parse(least.str().trim_start_matches('-')), go::bytes::parse(most.str()))
        && low > high
    {
        check.fail_beside(least, "is above `maxSize`", most);
    }
}
