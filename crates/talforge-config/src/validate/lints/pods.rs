//! Static pods that the kubelet refuses: a config's own, and those of the control plane.
//!
//! Talos serves them all in one list, and the kubelet drops the whole list if one pod is invalid.

use std::collections::{HashMap, HashSet};

use crate::validate::prelude::*;
use crate::yaml::Typed;
use crate::{Code, Component, Place};

pub(super) const LINTS: &[Subject] = &[
    legacy(&[
        within("machine.pods.*", POD),
        within("machine.pods", &[custom(INVALID, names_differ).warning().help("Talos keeps only the last of them")]),
    ]),
    kinds(&["KubeStaticPodConfig"], &[within("pod", POD)]),
    whole(&[
        custom(Code::EXTRA_VOLUME.name(), volumes_are_valid).only(Machines::ControlPlanes).help(NO_PODS),
        custom(Code::COMPONENT_RESOURCES.name(), resources_are_valid)
            .only(Machines::ControlPlanes)
            .help("the component does not start with this; write amounts like `500m` of cpu and `2Gi` of memory"),
    ]),
];

const INVALID: &str = Code::STATIC_POD_INVALID.name();
const NO_PODS: &str = "the kubelet then refuses all static pods of the node, and the control plane's are among them";

pub(super) const DNS_LABEL: &Format = &text("at most 63 lower-case letters, digits and inner `-`", is_dns_label);

const POD: &[Rule] = &[
    required(INVALID, "metadata").help(NO_PODS),
    within(
        "metadata",
        &[
            format(INVALID, "name", SUBDOMAIN).required().help(NO_PODS),
            format(INVALID, "namespace", DNS_LABEL).help(NO_PODS),
        ],
    ),
    required(INVALID, "spec").help(NO_PODS),
    within("spec", SPEC),
];

const SPEC: &[Rule] = &[
    refuse(INVALID, "containers", |spec| spec.key("containers").items().len() == 0, "must list a container")
        .help(NO_PODS),
    unique(INVALID, "containers", "name").help(NO_PODS),
    within("containers.*", CONTAINER),
    within("initContainers.*", CONTAINER),
    within("volumes.*", VOLUME),
    custom(INVALID, mounts_have_volumes).help(NO_PODS),
    forbid(INVALID, "serviceAccountName", NEEDS_THE_API).warning().help(FROM_THE_HOST),
];

const CONTAINER: &[Rule] = &[
    format(INVALID, "name", DNS_LABEL).required().help(NO_PODS),
    required(INVALID, "image").help(NO_PODS),
    within("command.*", TEXT),
    within("args.*", TEXT),
    within("env.*", &[within("value", TEXT)]),
];

const TEXT: &[Rule] = &[refuse(INVALID, "", is_no_text, "must be text, so put it in quotes").help(NO_PODS)];

const NEEDS_THE_API: &str = "names an object of the Kubernetes API, which a static pod cannot use";
const FROM_THE_HOST: &str = "write a file with `machine.files`, and mount it with `hostPath`";

const VOLUME: &[Rule] = &[
    format(INVALID, "name", DNS_LABEL).required().help(NO_PODS),
    forbid(INVALID, "configMap", NEEDS_THE_API).warning().help(FROM_THE_HOST),
    forbid(INVALID, "secret", NEEDS_THE_API).warning().help(FROM_THE_HOST),
    forbid(INVALID, "persistentVolumeClaim", NEEDS_THE_API).warning().help(FROM_THE_HOST),
    refuse(
        INVALID,
        "hostPath",
        may_displace_a_secret,
        "becomes a folder if the pod starts before Talos writes the file",
    )
    .warning()
    .help("the control plane then does not start; add `type: File`"),
];

fn is_dns_label(text: &str) -> bool {
    is_label_word(text) && is_lower_case(text) && is_made_of(text, "-")
}

fn is_no_text(value: View<'_>) -> bool {
    !matches!(value.to_node().typed(), Some(Typed::Str | Typed::Null | Typed::Timestamp(_)))
}

fn may_displace_a_secret(volume: View<'_>) -> bool {
    let host = volume.key("hostPath");
    let below = host.key("path").str().strip_prefix("/system/secrets/kubernetes/");
    below.is_some_and(|path| path.trim_end_matches('/').contains('/')) && host.key("type").str().is_empty()
}

fn mounts_have_volumes(check: &mut Check<'_>, spec: View<'_>) {
    let volumes: HashSet<&str> = spec.key("volumes").items().map(|volume| volume.key("name").str()).collect();
    let containers = spec.key("containers").items().chain(spec.key("initContainers").items());
    for mount in containers.flat_map(|container| container.key("volumeMounts").items()) {
        if !volumes.contains(mount.key("name").str()) {
            check.fail(mount.key("name"), "names none of the pod's volumes");
        }
    }
}

fn names_differ(check: &mut Check<'_>, pods: View<'_>) {
    let mut seen = HashMap::new();
    for metadata in pods.items().map(|pod| pod.key("metadata")) {
        let name = metadata.key("name");
        if let Some(earlier) = seen.insert((metadata.key("namespace").str(), name.str()), name) {
            check.fail_beside(name, "is also the name of an earlier pod", earlier);
        }
    }
}

/// Talos names each volume after its mount path.
fn volumes_are_valid(check: &mut Check<'_>, _: View<'_>) {
    let own_volumes: [(Component, &[&str]); 3] = [
        (Component::ApiServer, &["secrets", "config", "audit"]),
        (Component::ControllerManager, &["secrets"]),
        (Component::Scheduler, &["secrets", "config"]),
    ];
    let config = check.config();
    for (component, own) in own_volumes.into_iter().filter(|(component, _)| component.is_enabled(config)) {
        let mut names = HashSet::new();
        for volume in component.volumes(config).into_iter().flat_map(View::items) {
            let (host, mount) = (volume.get("hostPath"), volume.get("mountPath"));
            let name = mount.str().replace(['/', '_', '.'], "-").trim_matches('-').to_owned();
            if host.is_zero() || host.str().split('/').any(|part| part == "..") {
                check.fail(host, "must be a path without `..`");
            }
            if !is_dns_label(&name) {
                check.fail(mount, "names the volume, so it must be at most 63 lower-case letters, digits and `/_.-`");
            } else if own.contains(&name.as_str()) || !names.insert(name) {
                check.fail(mount, "gives the volume a name that another volume of the pod has");
            }
        }
    }
}

/// Each with the cpu and memory that Talos requests for it by default.
#[rustfmt::skip]
const RESOURCES: [(Component, Place, [&str; 2]); 3] = [
    (Component::ApiServer,
        Place::new("cluster.apiServer.resources", "KubeAPIServerConfig", "resources"), ["200m", "512Mi"]),
    (Component::ControllerManager,
        Place::new("cluster.controllerManager.resources", "KubeControllerManagerConfig", "resources"),
        ["50m", "256Mi"]),
    (Component::Scheduler,
        Place::new("cluster.scheduler.resources", "KubeSchedulerConfig", "resources"), ["10m", "64Mi"]),
];

fn resources_are_valid(check: &mut Check<'_>, _: View<'_>) {
    let config = check.config();
    for (_, place, defaults) in RESOURCES.into_iter().filter(|(component, ..)| component.is_enabled(config)) {
        let Some(resources) = place.find(config) else { continue };
        for (name, default) in ["cpu", "memory"].into_iter().zip(defaults) {
            let (request, limit) = (resources.get("requests").key(name), resources.get("limits").key(name));
            let [requested, allowed] = [request, limit].map(|amount| {
                let text = amount.to_node().text().filter(|text| amount.is_set() && !text.is_empty())?.to_owned();
                quantity(&text).or_else(|| {
                    check.fail(amount, "is not an amount that Kubernetes can read");
                    None
                })
            });
            match (requested, allowed) {
                (Some(requested), Some(allowed)) if allowed < requested => {
                    check.fail_beside(limit, "is less than the request", request);
                }
                (None, Some(allowed)) if !request.is_set() && Some(allowed) < quantity(default) => {
                    check.fail(limit, format_args!("is less than the {default} that Talos requests by default"));
                }
                _ => {}
            }
        }
    }
}

/// A Kubernetes quantity in thousandths, rounded so that `0.2` equals `200m`.
fn quantity(text: &str) -> Option<f64> {
    let (number, suffix) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let power = |units: &[&str]| units.iter().zip(0..).find(|(unit, _)| **unit == suffix).map(|(_, power)| power);
    let binary = power(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|power| 1024f64.powi(power));
    let decimal = || power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]).map(|power| 1000f64.powi(power - 3));
    let exponent = || Some(10f64.powi(suffix.strip_prefix(['e', 'E'])?.parse().ok()?));
    Some((number.parse::<f64>().ok()? * binary.or_else(decimal).or_else(exponent)? * 1000.0).round())
}
