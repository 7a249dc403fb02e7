//! Parts of Kubernetes that need each other, and that are easily parted in a move from sections to documents.

use crate::hazard::cluster::argument;
use crate::hazard::keys::encryption_keys;
use crate::validate::prelude::*;
use crate::{Code, Component, Config, Role};

pub(super) const LINTS: &[Subject] = &[
    kinds(&["KubeAPIServerConfig"], API_SERVER),
    kinds(
        &["KubeAuthenticationConfig"],
        &[custom(Code::DOCUMENT_UNUSED.name(), authentication_is_read)
            .warning()
            .help("move `cluster.apiServer` to a KubeAPIServerConfig document")],
    ),
    kinds(
        &["KubeEtcdEncryptionConfig"],
        &[custom(Code::ENCRYPTION_KEY_RENAMED.name(), key_keeps_its_name)
            .warning()
            .help("if the cluster has run with the legacy field, its Secrets name the key `key2`; list it so too")],
    ),
    whole(&[
        within("", WITH_KUBERNETES).when(|config| !config.get("cluster.token").is_zero()),
        custom(Code::SETTING_IN_BOTH_LAYOUTS.name(), authorizers_have_one_layout).warning().help("keep one"),
    ]),
    legacy(&[within("cluster.discovery", DISCOVERY).when(|config| config.get("cluster.discovery.enabled").bool())]),
];

const MISSING: &str = Code::DOCUMENT_MISSING.name();

const API_SERVER: &[Rule] = &[
    custom(MISSING, server_can_authenticate).help(
        "add one whose `configuration` is \
        `{anonymous: {enabled: true, conditions: [{path: /livez}, {path: /readyz}, {path: /healthz}]}}`",
    ),
    custom(MISSING, |check, server| server_has_authorizer(check, server, "RBAC"))
        .help("add one with `name: rbac` and `type: RBAC`; Talos adds it by itself only to `cluster.apiServer`"),
    custom(MISSING, |check, server| server_has_authorizer(check, server, "Node"))
        .help("add one with `name: node` and `type: Node`; Talos adds it by itself only to `cluster.apiServer`"),
];

/// For a config with a bootstrap token. One without is not meant to run Kubernetes.
const WITH_KUBERNETES: &[Rule] = &[
    custom(MISSING, nothing_is_missing).since(Change::LegacySectionsOptional).help("keep one of the two"),
    custom(Code::COMPONENT_DEFAULTED.name(), components_have_images).warning().help(
        "deleting a section or document brings back the defaults; repeat the image, \
        or switch the component off with `enabled: false` in its document or `disabled: true` in its section",
    ),
];

const DISCOVERY: &[Rule] = &[
    custom(Code::DISCOVERY_REGISTRY.name(), nodes_may_list_nodes)
        .only(Machines::ControlPlanes)
        .warning()
        .help("set `registries.kubernetes.disabled: true`, and use a discovery service"),
    custom(Code::DISCOVERY_REGISTRY.name(), kubespan_has_a_service)
        .until(Change::LegacySectionsOptional)
        .warning()
        .help("switch the service registry on; it can be one that you run"),
];

fn server_can_authenticate(check: &mut Check<'_>, server: View<'_>) {
    const KIND: &str = "KubeAuthenticationConfig";
    if check.first(KIND).is_none() {
        let message = "with a KubeAPIServerConfig and no KubeAuthenticationConfig, the API server exits";
        check.report_lack(KIND, server, message);
    }
}

/// A webhook can stand in for either of the usual two.
fn server_has_authorizer(check: &mut Check<'_>, server: View<'_>, wanted: &str) {
    const KIND: &str = "KubeAuthorizerConfig";
    if !check.all(KIND).any(|authorizer| [wanted, "Webhook"].contains(&authorizer.get("type").str())) {
        let message = format!("a KubeAPIServerConfig needs a {KIND} of type {wanted}, or the cluster is locked out");
        check.report_lack(KIND, server, &message);
    }
}

fn authentication_is_read(check: &mut Check<'_>, authentication: View<'_>) {
    let issuers = authentication.get("configuration.jwt");
    if issuers.items().len() > 0 && check.first("KubeAPIServerConfig").is_none() {
        check.fail(issuers, "has no effect without a KubeAPIServerConfig");
    }
}

fn authorizers_have_one_layout(check: &mut Check<'_>, config: View<'_>) {
    let old = config.get("cluster.apiServer.authorizationConfig");
    if !old.is_zero()
        && let Some(document) = check.first("KubeAuthorizerConfig")
    {
        check.fail_beside(old, "has no effect, since Talos uses the KubeAuthorizerConfig documents instead", document);
    }
}

/// Talos's controllers wait for these without a word.
fn nothing_is_missing(check: &mut Check<'_>, config: View<'_>) {
    const NEEDED: [(&str, &str, &str); 4] = [
        ("KubeNetworkConfig", "cluster.network", "the kubelet"),
        ("KubeAPIServerCAConfig", "cluster.ca", "the kubelet"),
        ("KubeAggregatorCAConfig", "cluster.aggregatorCA", "the API server"),
        ("KubeServiceAccountConfig", "cluster.serviceAccount", "the API server"),
    ];
    if check.config().endpoint().is_none() {
        return;
    }
    let is_control_plane = check.is(Machines::ControlPlanes);
    for (kind, section, needs_it) in &NEEDED[..if is_control_plane { 4 } else { 2 }] {
        let is_accepted = *section == "cluster.ca" && !is_control_plane && config.get("cluster.acceptedCAs").is_set();
        if !config.get(section).is_set() && check.first(kind).is_none() && !is_accepted {
            let message = format!("{needs_it} does not start without a {kind} document or `{section}`");
            check.report_lack(kind, config.get(section), &message);
        }
    }
}

fn components_have_images(check: &mut Check<'_>, legacy: View<'_>) {
    let config = check.config();
    for component in Component::of(config.role().unwrap_or(Role::Worker)) {
        let place = component.image_place();
        let kind = place.moved.map_or("", |(kind, _)| kind);
        // Talos itself refuses a document without an image.
        if check.first(kind).is_none() && place.find(config).is_none() && component.is_enabled(config) {
            let message = format!("{component} is on and has no image, so its Kubernetes version moves with Talos's");
            check.report_lack(kind, place.read(config), &message);
        }
    }
    const CORE_DNS: &str = "KubeCoreDNSConfig";
    if config.deletions().any(|deletion| deletion.view().document().kind() == CORE_DNS)
        && check.first(CORE_DNS).is_none()
        && !legacy.get("cluster.coreDNS").is_set()
    {
        check.report_lack(CORE_DNS, legacy, "CoreDNS stays on without its document");
    }
}

/// What the legacy document had at `path` before a fragment deleted it.
pub(super) fn deleted<'a>(config: &'a Config, path: &str) -> Option<View<'a>> {
    let before = config.deletions().map(|deletion| deletion.view().document()).filter(|document| document.is_legacy());
    before.map(|document| document.view().get(path)).filter(|old| old.is_set()).last()
}

fn key_keeps_its_name(check: &mut Check<'_>, encryption: View<'_>) {
    let Some(old) = deleted(check.config(), "cluster.secretboxEncryptionSecret") else { return };
    let keys = encryption_keys(check.config());
    if keys.iter().any(|&(.., secret)| secret == old.str()) && !keys.contains(&("secretbox", "key2", old.str())) {
        check.fail(
            encryption.get("config"),
            "has the key of `cluster.secretboxEncryptionSecret`, but not as the secretbox key `key2`",
        );
    }
}

/// From this minor of Kubernetes, a kubelet may read only its own Node.
const OWN_NODE_ONLY: u32 = 32;

fn nodes_may_list_nodes(check: &mut Check<'_>, discovery: View<'_>) {
    let (config, disabled) = (check.config(), discovery.get("registries.kubernetes.disabled"));
    let is_allowed = || {
        let gates = argument(config, "feature-gates").unwrap_or_default();
        gates.iter().any(|gates| gates.contains("AuthorizeNodeWithSelectors=false"))
            || config.inline_manifests().iter().any(|(_, text)| text.contains("system:nodes"))
    };
    if !disabled.bool()
        && Component::ApiServer.image(config).is_some_and(|image| image.version.minor >= OWN_NODE_ONLY)
        && !is_allowed()
    {
        check.fail(disabled, "leaves on a registry that lists Nodes, which Kubernetes denies a node from v1.32");
    }
}

fn kubespan_has_a_service(check: &mut Check<'_>, discovery: View<'_>) {
    let disabled = discovery.get("registries.service.disabled");
    let kubespan = check.first("KubeSpanConfig").unwrap_or(check.legacy("machine.network.kubespan"));
    if disabled.bool() && kubespan.get("enabled").bool() {
        check.fail(disabled, "leaves KubeSpan no way to find its peers while Kubernetes is out of reach");
    }
}
