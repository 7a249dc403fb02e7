//! The legacy `machine` section: its type, authorities, installation, disks, logging and features.

use crate::validate::prelude::*;

pub(super) const RULES: &[Subject] = &[legacy(&[
    required("machine-required", "machine"),
    refuse(
        "persist-disabled",
        "persist",
        |config| config.get("persist").is_set() && !config.get("persist").bool(),
        "cannot be false",
    )
    .since(Change::PersistIsMandatory),
    within("machine", MACHINE),
])];

const MACHINE: &[Rule] = &[
    custom("machine-type", type_names_a_role),
    refuse(
        "machine-type-alias",
        "type",
        |machine| matches!(machine.get("type").str(), "" | "join"),
        "should be `worker`",
    )
    .warning(),
    within("", AUTHORITY).since(Change::MachineCaRequired),
    forbid("worker-ca-key", "ca.key", "must not be given to a worker")
        .only(Machines::Workers)
        .since(Change::NoCaKeysOnWorkers),
    required("install-required", "install").only(Machines::Installed).until(Change::LegacySectionsOptional),
    within("install", INSTALL_TARGET).only(Machines::Installed),
    unique("install-extension-repeated", "install.extensions", "image"),
    forbid("install-extensions-deprecated", "install.extensions", "is deprecated")
        .warning()
        .since(Change::InstallExtensionsDeprecated)
        .help("list the extensions in the node's `schematic`"),
    forbid("files-deprecated", "files", "is deprecated")
        .warning()
        .since(Change::LegacyFilesDeprecated)
        .help("use an EtcFileConfig or CRICustomizationConfig document where one fits"),
    within("disks.*", &[custom("partition-fills-disk", partitions_leave_room)]),
    custom("null-entry", no_null_entries).since(Change::NullEntriesRefused),
    within("systemDiskEncryption.state", super::volumes::ENCRYPTION_KEYS),
    within("systemDiskEncryption.ephemeral", super::volumes::ENCRYPTION_KEYS),
    within("logging.destinations.*", LOG_DESTINATION),
    one_of("address-sort-algorithm", "features.nodeAddressSortAlgorithm", &["v1", "v2", "V1", "V2"]),
    within("features", API_ACCESS).when(|machine| machine.get("features.kubernetesTalosAPIAccess.enabled").bool()),
];

const AUTHORITY: &[Rule] = &[
    required("machine-ca-key", "ca.key").only(Machines::ControlPlanes),
    either("machine-ca", "ca.crt", "acceptedCAs").only(Machines::Workers),
];

const INSTALL_TARGET: &[Rule] = &[
    either("install-disk", "disk", "diskSelector").help("set the node's `disk`, or a selector in a fragment"),
    within("diskSelector", DISK_SELECTOR).since(Change::DiskSelectorBecomesCel),
    forbid("install-kernel-args", "extraKernelArgs", "cannot be used while `grubUseUKICmdline` is true")
        .when(|install| install.get("grubUseUKICmdline").bool())
        .help("move the arguments to the node's `schematic`, or set `grubUseUKICmdline: false`"),
];

const DISK_SELECTOR: &[Rule] = &[
    forbid("install-selector-name", "name", "is no longer supported")
        .help("select by `model`, `serial`, `wwid` or `busPath`"),
    one_of("install-selector-type", "type", &["ssd", "hdd", "nvme", "sd"]),
];

const LOG_DESTINATION: &[Rule] = &[
    format("log-endpoint", "endpoint", SOCKET_URL).required(),
    format("log-endpoint", "endpoint", &text("a URL with a host", |text| url_is(text, |url| !url.host.is_empty()))),
    one_of("log-format", "format", &["json_lines"]).required(),
];

const API_ACCESS: &[Rule] = &[
    forbid("api-access-on-worker", "kubernetesTalosAPIAccess.enabled", "may be true on control planes only")
        .only(Machines::AllButControlPlanes),
    refuse(
        "api-access-needs-rbac",
        "kubernetesTalosAPIAccess.enabled",
        |features| !features.get("rbac").bool(),
        "needs `machine.features.rbac: true`",
    )
    .until(Change::RbacAlwaysOn),
    within("kubernetesTalosAPIAccess", API_ROLES),
];

pub(super) const API_ROLES: &[Rule] = &[
    one_of("api-access-role", "allowedRoles.*", ROLES.split_at(5).0).until(Change::ImageAndMetaRoles),
    one_of("api-access-role", "allowedRoles.*", ROLES).since(Change::ImageAndMetaRoles),
];

/// The last two came with [`Change::ImageAndMetaRoles`].
const ROLES: &[&str] = &[
    "os:admin",
    "os:operator",
    "os:reader",
    "os:etcd:backup",
    "os:impersonator",
    "os:image:verifier",
    "os:meta:writer",
];

/// An empty type means `worker`, and only draws a warning.
fn type_names_a_role(check: &mut Check<'_>, machine: View<'_>) {
    let written = machine.get("type");
    if check.config().role().is_none() && !written.is_zero() {
        check.fail(written, "must be `controlplane` or `worker`");
    }
}

fn partitions_leave_room(check: &mut Check<'_>, disk: View<'_>) {
    let partitions: Vec<View<'_>> = disk.get("partitions").items().collect();
    for partition in partitions.iter().rev().skip(1).filter(|partition| partition.get("size").is_zero()) {
        check.fail(*partition, "has no `size`, so it fills the disk, but it is not the last partition");
    }
}

/// Talos refuses some of these and crashes on the others.
fn no_null_entries(check: &mut Check<'_>, machine: View<'_>) {
    let maps = ["registries.mirrors", "registries.config"]
        .into_iter()
        .flat_map(|map| machine.get(map).entries().map(|(_, entry)| entry));
    let lists = ["disks", "network.interfaces"].into_iter().flat_map(|list| machine.get(list).items());
    for entry in maps.chain(lists).filter(|entry| !entry.is_set()) {
        check.fail(entry, "is null; give it a value or remove it");
    }
}
