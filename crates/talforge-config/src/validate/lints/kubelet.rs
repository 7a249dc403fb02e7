//! What a kubelet may not say of its Node, and mounts that keep it from starting.

use crate::validate::prelude::*;
use crate::{Capability, Code, Component};

pub(super) const LINTS: &[Subject] = &[
    legacy(&[
        within("machine.nodeLabels", LABELS).only(Machines::Workers),
        within("machine.nodeTaints", TAINTS).only(Machines::Workers).until(Change::WorkersRegisterWithTaints),
        within("machine.kubelet.extraMounts.*", MOUNT),
    ]),
    kinds(&["KubeNodeConfig"], &[within("labels", LABELS).only(Machines::Workers)]),
];

const LABELS: &[Rule] = &[custom(Code::RESTRICTED_LABEL.name(), labels_are_allowed).warning().help(
    "until the Node has it, none of its labels and annotations are applied; \
    use a prefix of your own, or set it with `kubectl label`",
)];

const TAINTS: &[Rule] = &[custom(Code::WORKER_TAINT.name(), taints_are_registered).warning().help(
    "until the Node has it, none of its labels and annotations are applied; \
    list it under `registerWithTaints` in the kubelet's `extraConfig`, and use `kubectl taint` on a Node that exists",
)];

const BAD_MOUNT: &str = Code::KUBELET_MOUNT.name();
const NO_KUBELET: &str = "the kubelet does not start with this mount";

const MOUNT: &[Rule] = &[
    required(BAD_MOUNT, "source").help(NO_KUBELET),
    required(BAD_MOUNT, "destination").help(NO_KUBELET),
    BINDS,
    custom(BAD_MOUNT, source_is_no_file).help("mount the folder that holds the file"),
    format(BAD_MOUNT, "source", &text("under /var, since Talos cannot make a folder here", may_exist))
        .warning()
        .help(NO_KUBELET),
    custom(BAD_MOUNT, mounts_do_not_pile_up)
        .warning()
        .help("the kubelet sees /var/mnt without it, so remove it, or upgrade to Talos v1.13.3"),
];

const BINDS: Rule = refuse(
    BAD_MOUNT,
    "options",
    |mount| mount.get("type").str() == "bind" && !mount.get("options").strings().any(|it| it.ends_with("bind")),
    "has neither `bind` nor `rbind`, and `type: bind` alone makes no bind mount",
)
.warning()
.help("add `bind`: the kubelet does not start if one of its mounts fails");

/// Whether the admission plugin NodeRestriction keeps a kubelet from setting this label.
pub(super) fn is_restricted(label: &str) -> bool {
    const WELL_KNOWN: [&str; 10] = [
        "kubernetes.io/hostname",
        "kubernetes.io/os",
        "kubernetes.io/arch",
        "beta.kubernetes.io/os",
        "beta.kubernetes.io/arch",
        "beta.kubernetes.io/instance-type",
        "topology.kubernetes.io/zone",
        "topology.kubernetes.io/region",
        "failure-domain.beta.kubernetes.io/zone",
        "failure-domain.beta.kubernetes.io/region",
    ];
    let Some((prefix, _)) = label.split_once('/') else { return false };
    let is_under = |domain: &str| prefix.ends_with(domain) || prefix == &domain[1..];
    (is_under(".kubernetes.io") || is_under(".k8s.io"))
        && !(is_under(".node.kubernetes.io") || is_under(".kubelet.kubernetes.io") || WELL_KNOWN.contains(&label))
}

fn labels_are_allowed(check: &mut Check<'_>, labels: View<'_>) {
    for (_, label) in labels.entries().filter(|(key, _)| is_restricted(key)) {
        check.fail(label, "is a label that Kubernetes does not let a worker give itself");
    }
}

/// Talos takes over a taint that the Node was registered with, and then has nothing to change.
fn taints_are_registered(check: &mut Check<'_>, taints: View<'_>) {
    let configured = check.legacy("machine.kubelet.extraConfig").key("registerWithTaints");
    let flag = Component::Kubelet.arguments(check.config()).key("register-with-taints");
    let flagged = flag.strings().chain([flag.str()]).flat_map(|list| list.split(','));
    let registered: std::collections::HashSet<&str> = flagged
        .filter_map(|taint| taint.split(['=', ':']).next())
        .chain(configured.items().map(|taint| taint.key("key").str()))
        .collect();
    for (_, taint) in taints.entries().filter(|(key, _)| !registered.contains(key)) {
        check.fail(taint, "is a taint, which Kubernetes does not let a worker give itself");
    }
}

fn source_is_no_file(check: &mut Check<'_>, mount: View<'_>) {
    let source = mount.get("source");
    if let Some(file) = check.legacy("machine.files").items().find(|file| file.get("path").str() == source.str()) {
        check.fail_beside(source, "is a file, and the kubelet does not start unless it is a folder", file.get("path"));
    }
}

/// Talos makes the source if it is missing, which the read-only root does not allow.
fn may_exist(source: &str) -> bool {
    const FOLDERS: [&str; 15] = [
        "bin", "boot", "dev", "etc", "lib", "lib64", "opt", "proc", "root", "run", "sbin", "sys", "system", "tmp",
        "usr",
    ];
    let path = source.trim_matches('/');
    let top = path.split('/').next().unwrap_or(path);
    matches!(path, "" | "mnt") || top == "var" || FOLDERS.contains(&top)
}

/// A mount inside the kubelet's shared /var/mnt spreads back to the host, where it stays when the kubelet stops.
fn mounts_do_not_pile_up(check: &mut Check<'_>, mount: View<'_>) {
    let release = check.config().release();
    if release.has(Capability::KubeletSeesUserVolumes)
        && !release.has(Capability::KubeletKeepsItsMounts)
        && mount.get("destination").str().starts_with("/var/mnt/")
        && mount.get("source").str() == mount.get("destination").str()
    {
        check.fail(
            mount.get("destination"),
            "is under /var/mnt, where mounts double with each restart of the kubelet until it cannot start",
        );
    }
}
