//! Every key of `talforge.yaml`: one table for the reader and for the JSON schema.

/// The values that a key takes.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    Text,
    /// A text, or a list of them.
    Texts,
    /// A text, or `false`.
    BuiltIn,
    Flag,
    Count,
    /// A count, or a percentage.
    Share,
    /// A program and its arguments.
    Words,
    Map(&'static [Key]),
    /// A list of maps.
    Maps(&'static [Key]),
    /// A path, or a store.
    Source,
    /// One of those, or a list.
    Sources,
    Schemes,
    LabelSelector,
    Version,
    OneOf(&'static [&'static str]),
    Format,
    Platform,
    Schematic,
    Libvirt,
    Vars,
    Labels,
    Groups,
    Nodes,
}

pub(super) struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub about: &'static str,
}

const fn key(name: &'static str, shape: Shape, about: &'static str) -> Key {
    Key { name, shape, about }
}

pub(super) const PROJECT: &[Key] = &[
    key("format", Shape::Format, "The version of this file's format."),
    key("name", Shape::Text, "The cluster's name."),
    key("endpoint", Shape::Text, "The https URL of the Kubernetes API."),
    key(
        "secrets",
        Shape::Source,
        "The secrets bundle: a file, plain or SOPS-encrypted, or a store. Default: secrets.yaml.",
    ),
    key("references", Shape::Schemes, "The programs that resolve values such as op://... and ref+vault://..."),
    key("fragments", Shape::Texts, "Folders of fragments, the widest first. Default: [fragments]."),
    key("manifests", Shape::Map(MANIFESTS), "How the bootstrap manifests are synced."),
    key("rollout", Shape::Map(ROLLOUT), "In which order, when and on which conditions nodes may be disrupted."),
    key("groups", Shape::Groups, "Settings for the nodes that list a group."),
    key("nodes", Shape::Nodes, "The machines and pools of the cluster."),
];

pub(super) const STORE: &[Key] = &[
    key("command", Shape::Words, "A program that prints the secrets, and its arguments. No shell reads them."),
    key("env", Shape::Texts, "The variable of the environment that holds the bundle, or those that become vars."),
];

pub(super) const MANIFESTS: &[Key] =
    &[key("prune", Shape::Flag, "Delete the objects that Talos's inventory lists and the config no longer has.")];

pub(super) const NODE: &[Key] = &[
    key("name", Shape::Text, "The node's name: its folder of fragments, its output file and its default hostname."),
    key("role", Shape::OneOf(&["controlplane", "control-plane", "worker"]), "What the node does."),
    key("address", Shape::Text, "The host or host:port of its Talos API. Offline commands do not need it."),
    key("groups", Shape::Texts, "Its groups. A later one wins over an earlier one."),
    key("pool", Shape::Flag, "One config for many machines, with no address and no hostname."),
    key("selector", Shape::Labels, "The labels of a pool's Nodes, by which `status` and `plan` count them."),
    key("mac", Shape::Text, "A MAC that the machine must have before it gets its config."),
    key("uuid", Shape::Text, "The SMBIOS UUID that the machine must have before it gets its config."),
    key("maintenanceAddress", Shape::Text, "Where the machine answers before it has its config."),
];

pub(super) const SETTINGS: &[Key] = &[
    key("talos", Shape::Version, "The Talos release to run, such as v1.14.1."),
    key("contract", Shape::Version, "The config layout, such as v1.14. Move it with `talforge migrate`."),
    key("base", Shape::Flag, "With false, a node's first fragment is its whole config. Default: true."),
    key("kubernetes", Shape::Version, "The Kubernetes release, such as v1.35.4."),
    key("platform", Shape::Platform, "Where the machine runs. Default: metal."),
    key("arch", Shape::OneOf(&["amd64", "arm64"]), "The processor architecture. Default: amd64."),
    key("schematic", Shape::Schematic, "An Image Factory schematic: its file, its template or its id."),
    key("secureboot", Shape::Flag, "Use SecureBoot images."),
    key("factory", Shape::Text, "The Image Factory's host or URL. Default: factory.talos.dev."),
    key("image", Shape::BuiltIn, "The installer image, or false to write none. Default: the factory's."),
    key("disk", Shape::BuiltIn, "The device to install to, or false to write none. No disk is ever guessed."),
    key("hostname", Shape::BuiltIn, "The hostname, or false to leave it to Talos. Default: the node's name."),
    key("via", Shape::Texts, "Control planes, by name or address, to reach the node through."),
    key("maxUnavailable", Shape::Share, "How many workers a rollout may take down at once, or a share. Default: 1."),
    key("drain", Shape::Flag, "Evict its pods before it goes down. Default: true."),
    key("libvirt", Shape::Libvirt, "Make the node a libvirt machine. Merged by key; false switches it off."),
    key("vars", Shape::Vars, "Values for templates. Merged by key."),
    key("secretVars", Shape::Sources, "Encrypted files and stores whose values are merged into vars, and redacted."),
    key("ignore", Shape::Texts, "Codes of rules and lints to switch off."),
];

pub(super) const LIBVIRT: &[Key] = &[
    key("uri", Shape::Text, "The libvirt connection, such as qemu:///system."),
    key("pool", Shape::Text, "The storage pool for its volumes."),
    key("network", Shape::Text, "The libvirt network to join."),
    key("cpus", Shape::Count, "The number of virtual CPUs."),
    key("memory", Shape::Text, "Its memory, such as 4GiB."),
    key("diskSize", Shape::Text, "The size of its disk, such as 20GiB."),
    key("firmware", Shape::OneOf(&["bios", "uefi"]), "The firmware to boot with."),
    key("boot", Shape::OneOf(&["iso", "image"]), "Install from the ISO, or start from a disk image."),
    key("accelerator", Shape::OneOf(&["kvm", "qemu"]), "Hardware virtualisation, or plain emulation."),
];

pub(super) const ROLLOUT: &[Key] = &[
    key("order", Shape::Texts, "Groups of workers in turn, after the control planes. The rest go last."),
    key("soak", Shape::Text, "How long a batch must stay well before the next, such as 5m."),
    key("windows", Shape::Maps(WINDOW), "When a disrupting step may start. Default: at any time."),
    key("gates", Shape::Maps(GATE), "What must hold before the first disrupting step and after each batch."),
    key("hooks", Shape::Map(HOOKS), "Programs to run at certain points."),
];

pub(super) const WINDOW: &[Key] = &[
    key("start", Shape::Text, "A cron schedule, such as 0 2 * * SUN."),
    key("duration", Shape::Text, "How long it stays open, such as 4h."),
    key("timezone", Shape::Text, "Such as Europe/Paris. Default: UTC."),
];

pub(super) const GATE: &[Key] = &[
    key("apiVersion", Shape::Text, "Of the objects to look at."),
    key("kind", Shape::Text, "Of the objects to look at."),
    key("namespace", Shape::Text, "Only objects in this namespace."),
    key("name", Shape::Text, "Only the object of this name."),
    key("labelSelector", Shape::LabelSelector, "Only objects with these labels."),
    key("expr", Shape::Text, "CEL over `object` and `status`, which must be true for each."),
    key("run", Shape::Words, "In place of objects: a program that must exit with 0."),
    key("timeout", Shape::Text, "How long it may fail. Default: 10m."),
    key("description", Shape::Text, "Its name in plans and messages."),
];

pub(super) const SELECTOR: &[Key] = &[
    key("matchLabels", Shape::Vars, "Labels with their values."),
    key("matchExpressions", Shape::Maps(REQUIREMENT), "Conditions on labels."),
];

pub(super) const REQUIREMENT: &[Key] = &[
    key("key", Shape::Text, "The label."),
    key("operator", Shape::OneOf(&["In", "NotIn", "Exists", "DoesNotExist"]), "How it is compared."),
    key("values", Shape::Texts, "For In and NotIn."),
];

pub(super) const HOOKS: &[Key] = &[
    key("afterBootstrap", Shape::Maps(BOOTSTRAP_HOOK), "Once, when Kubernetes answers, as for installing a CNI."),
    key("beforeReboot", Shape::Maps(HOOK), "Before a batch is drained."),
    key("afterReboot", Shape::Maps(HOOK), "When a batch is back, before the gates."),
];

const RUN: Key = key("run", Shape::Words, "A program and its arguments. No shell reads them.");
const TIMEOUT: Key = key("timeout", Shape::Text, "After which it is killed. Default: 30m.");

pub(super) const BOOTSTRAP_HOOK: &[Key] = &[RUN, TIMEOUT];
pub(super) const HOOK: &[Key] = &[RUN, TIMEOUT, key("groups", Shape::Texts, "Only for nodes in one of these.")];
