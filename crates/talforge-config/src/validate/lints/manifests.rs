//! The manifests that control planes apply, and the CNI among them.
//!
//! These only warn: Talos applies a manifest once, so a cluster may well run with one that fails.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::documents::deleted;
use crate::validate::manifest::{Manifest, Object};
use crate::validate::prelude::*;
use crate::{Code, Component, Config};

pub(super) const LINTS: &[Subject] = &[
    whole(&[within("", ON_CONTROL_PLANES).only(Machines::ControlPlanes)]),
    legacy(&[within("cluster", LEGACY_URLS).only(Machines::ControlPlanes)]),
    kinds(&["KubeExternalManifestConfig"], &[url("url").only(Machines::ControlPlanes)]),
];

const INLINE: &str = Code::INLINE_MANIFEST.name();

const ON_CONTROL_PLANES: &[Rule] = &[
    custom(INLINE, manifests_are_well_formed)
        .warning()
        .help("Talos does not create such an object as it is written, and may not get to those after it"),
    custom(INLINE, namespaces_are_made)
        .warning()
        .help("Talos applies nothing after this object until the namespace exists; add a Namespace to a manifest"),
    custom(INLINE, nothing_stands_twice).warning().help("Talos uses only one of the two"),
    custom(INLINE, api_access_is_on)
        .warning()
        .help("add a KubeTalosAPIAccessConfig, or before Talos v1.14 `kubernetesTalosAPIAccess`"),
    custom(Code::SECRET_UNRESOLVED.name(), secrets_are_resolved).warning().help(super::placeholders::RESOLVE),
    custom(Code::FLANNEL_LEFT_ON.name(), flannel_is_alone).warning().help(
        "for another CNI, remove KubeFlannelCNIConfig with `$patch: delete`, \
        or in the legacy layout set `cluster.network.cni.name: none`",
    ),
    custom(Code::FLANNEL_DROPPED.name(), flannel_is_kept)
        .warning()
        .help("add a KubeFlannelCNIConfig with `backendType: vxlan` and `backendPort: 4789`"),
];

const LEGACY_URLS: &[Rule] =
    &[url("extraManifests.*"), url("network.cni.urls.*"), url("externalCloudProvider.manifests.*")];

const fn url(field: &'static str) -> Rule {
    format(Code::EXTERNAL_MANIFEST.name(), field, RAW_URL)
        .warning()
        .help("the node downloads it; use the address of the raw file, or an inline manifest")
}

const RAW_URL: &Format = &text("the URL of a YAML file, and not a web page or a file of the project", |url| {
    let is_page =
        url.starts_with("https://github.com/") && url.split('/').nth(5) == Some("blob") && !url.contains("raw=");
    !is_page && !url.starts_with(['.', '@'])
});

struct Inline<'a> {
    name: View<'a>,
    text: View<'a>,
    read: Rc<Manifest>,
}

fn inline(config: &Config) -> Vec<Inline<'_>> {
    config
        .inline_manifest_fields()
        .map(|(name, text)| Inline { name, text, read: Manifest::read(text.str()) })
        .collect()
}

/// Each with the field that holds it.
fn objects<'a, 'c>(manifests: &'a [Inline<'c>]) -> impl Iterator<Item = (View<'c>, &'a Object)> {
    manifests.iter().flat_map(|manifest| manifest.read.objects.iter().map(|object| (manifest.text, object)))
}

fn manifests_are_well_formed(check: &mut Check<'_>, _: View<'_>) {
    for Inline { text, read, .. } in inline(check.config()) {
        if text.str().is_empty() {
            check.fail(text, "is empty");
        }
        for fault in &read.faults {
            check.fail(text, fault);
        }
    }
}

fn namespaces_are_made(check: &mut Check<'_>, _: View<'_>) {
    // Other kinds may belong to no namespace, and then the field is ignored.
    #[rustfmt::skip]
    const NAMESPACED: [&str; 13] = [
        "ConfigMap", "CronJob", "DaemonSet", "Deployment", "Job", "PersistentVolumeClaim", "Pod", "Role", "RoleBinding",
        "Secret", "Service", "ServiceAccount", "StatefulSet",
    ];
    let manifests = inline(check.config());
    // What cannot be read here may make any namespace.
    let is_unread = |manifest: &Inline<'_>| manifest.read.objects.is_empty() || !manifest.read.faults.is_empty();
    if manifests.iter().any(is_unread) || !check.config().manifest_urls().is_empty() {
        return;
    }
    let made = objects(&manifests).filter(|(_, object)| object.kind == "Namespace").map(|(_, object)| &*object.name);
    let mut known: HashSet<&str> =
        made.chain(["", "default", "kube-system", "kube-public", "kube-node-lease"]).collect();
    for (text, Object { kind, namespace, line, .. }) in objects(&manifests) {
        if NAMESPACED.contains(&kind.as_str()) && known.insert(namespace) {
            check.fail(text, format_args!("has an object in a namespace that no manifest makes, from its line {line}"));
        }
    }
}

fn nothing_stands_twice(check: &mut Check<'_>, _: View<'_>) {
    let manifests = inline(check.config());
    let mut names = HashMap::new();
    for Inline { name, .. } in &manifests {
        // Talos itself refuses a name that stands twice in one layout.
        if let Some(earlier) = names.insert(name.str(), *name).filter(|_| !name.document().is_legacy()) {
            check.fail_beside(*name, "is also the name of a manifest in `cluster.inlineManifests`", earlier);
        }
    }
    let mut seen = HashMap::new();
    // Manifests that share a namespace often each declare it.
    for (text, object) in objects(&manifests).filter(|(_, object)| object.kind != "Namespace") {
        if let Some(earlier) = seen.insert((&object.group, &object.kind, &object.namespace, &object.name), text) {
            check.fail_beside(text, format_args!("repeats an earlier object, from its line {}", object.line), earlier);
        }
    }
}

fn api_access_is_on(check: &mut Check<'_>, legacy: View<'_>) {
    let manifests = inline(check.config());
    let has_api_access = check.first("KubeTalosAPIAccessConfig").is_some()
        || legacy.get("machine.features.kubernetesTalosAPIAccess.enabled").bool();
    for (text, object) in objects(&manifests) {
        if !has_api_access && object.kind == "ServiceAccount" && object.group.starts_with("talos.") {
            check
                .fail(text, "has a ServiceAccount of Talos, a kind that needs access to the Talos API from Kubernetes");
        }
    }
}

fn secrets_are_resolved(check: &mut Check<'_>, _: View<'_>) {
    for (text, object) in objects(&inline(check.config())).filter(|(_, object)| object.has_reference) {
        check.fail(
            text,
            format_args!("has a Secret that holds a reference or ciphertext, from its line {}", object.line),
        );
    }
}

/// The manifest that runs Cilium or Calico.
fn other_cni(config: &Config) -> Option<View<'_>> {
    let is_agent = |object: &Object| object.kind == "DaemonSet" && matches!(&*object.name, "cilium" | "calico-node");
    objects(&inline(config)).find(|(_, object)| is_agent(object)).map(|(text, _)| text)
}

fn flannel_is_alone(check: &mut Check<'_>, legacy: View<'_>) {
    let config = check.config();
    if !config.has_flannel() {
        return;
    }
    if let Some(manifest) = other_cni(config) {
        check.fail(manifest, "runs a CNI, and Talos deploys Flannel beside it");
    } else if !Component::Proxy.is_enabled(config) {
        let switch =
            check.first("KubeProxyConfig").map_or(legacy.get("cluster.proxy.disabled"), |new| new.get("enabled"));
        check.fail(switch, "switches kube-proxy off while Talos still deploys Flannel, which routes no Services");
    }
}

/// The legacy section means Flannel unless it names another CNI. The document means none.
fn flannel_is_kept(check: &mut Check<'_>, _: View<'_>) {
    let config = check.config();
    if let Some(network) = check.first("KubeNetworkConfig")
        && !config.has_cni()
        && deleted(config, "cluster.network").is_some_and(|old| matches!(old.get("cni.name").str(), "" | "flannel"))
        && Component::Proxy.is_enabled(config)
        && config.manifest_urls().is_empty()
        && other_cni(config).is_none()
    {
        check.fail(network, "deploys no CNI, and takes the place of a `cluster.network` that deployed Flannel");
    }
}
