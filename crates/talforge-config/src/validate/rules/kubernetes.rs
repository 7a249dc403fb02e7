//! The kubelet and its node in either layout, and the documents of the Kubernetes control plane.

use crate::defaults::CONTROL_PLANE_ROLE;
use crate::validate::prelude::*;

pub(super) const RULES: &[Subject] = &[
    legacy(&[within("machine", LEGACY_NODE)]),
    kinds(&["KubeNodeConfig"], NODE),
    kinds(&["KubeletConfig"], &[IMAGE, keys("kubelet-protected-field", "config", KUBELET_FIELD)]),
    kinds(&["KubePrismConfig"], &[range("kubeprism-port", "port", 1, 65535).required()]),
    kinds(
        &["KubeClusterConfig"],
        &[required("cluster-name", "clusterName"), format("cluster-endpoint", "endpoint", ENDPOINT).required()],
    ),
    kinds(
        &["KubeAPIServerConfig"],
        &[within("", COMPONENT), custom("api-server-flag", no_flags_that_documents_replace)],
    ),
    kinds(
        &["KubeControllerManagerConfig", "KubeSchedulerConfig", "KubeProxyConfig"],
        &[within("", COMPONENT).when(is_enabled)],
    ),
    kinds(&["KubeProxyConfig"], &[within("", PROXY).when(is_enabled)]),
    kinds(&["KubeFlannelCNIConfig"], &[required("flannel-backend", "backendType"), within("", RESOURCES)]),
    kinds(&["KubeAdmissionControlConfig"], &[NAME]),
    kinds(&["KubeAuthorizerConfig"], AUTHORIZER),
    kinds(&["KubeAPIServerCAConfig", "KubeAggregatorCAConfig"], AUTHORITY),
    kinds(&["KubeAggregatorCAConfig"], &[required("issuing-ca", "issuingCA")]),
    kinds(&["KubeServiceAccountConfig"], SERVICE_ACCOUNT),
    kinds(&["KubeEtcdEncryptionConfig"], &[required("etcd-encryption", "config")]),
    kinds(
        &["KubeInlineManifestConfig", "KubeExternalManifestConfig", "KubeStaticPodConfig"],
        &[format("manifest-name", "name", SUBDOMAIN).required()],
    ),
    kinds(&["KubeExternalManifestConfig"], &[format("manifest-url", "url", WEB_URL).required()]),
    kinds(&["KubeStaticPodConfig"], &[required("static-pod", "pod")]),
    kinds(&["KubeTalosAPIAccessConfig"], API_ACCESS),
    kinds(CONTROL_PLANE_KINDS, &[CONTROL_PLANES_ONLY]),
    whole(&[within("", WITH_KUBERNETES).since(Change::LegacySectionsOptional)]),
];

const CONTROL_PLANE_KINDS: &[&str] = &[
    "KubeAPIServerConfig",
    "KubeAdmissionControlConfig",
    "KubeAggregatorCAConfig",
    "KubeAuditPolicyConfig",
    "KubeAuthenticationConfig",
    "KubeAuthorizerConfig",
    "KubeControllerManagerConfig",
    "KubeCoreDNSConfig",
    "KubeEtcdEncryptionConfig",
    "KubeFlannelCNIConfig",
    "KubeProxyConfig",
    "KubeSchedulerConfig",
    "KubeServiceAccountConfig",
    "KubeTalosAPIAccessConfig",
];

const CONTROL_PLANES_ONLY: Rule = refuse("control-plane-only", "", |_| true, "is for control planes only")
    .only(Machines::AllButControlPlanes)
    .help("move it to `fragments/controlplane/`");

const WITH_KUBERNETES: &[Rule] = &[
    custom("cluster-endpoint", cluster_has_endpoint),
    custom("etcd-encryption", secrets_are_encrypted).only(Machines::ControlPlanes),
];

const LEGACY_NODE: &[Rule] = &[
    format("node-ip-subnet", "kubelet.nodeIP.validSubnets.*", SUBNET_FILTER),
    keys("kubelet-protected-field", "kubelet.extraConfig", KUBELET_FIELD),
    within("nodeLabels", LABELS),
    within("nodeAnnotations", ANNOTATIONS),
    within("nodeTaints", TAINTS),
];

const NODE: &[Rule] = &[
    format("node-ip-subnet", "nodeIP.validSubnets.*", SUBNET_FILTER),
    within("labels", LABELS),
    within("annotations", ANNOTATIONS),
    within("taints", TAINTS),
    refuse(
        "control-plane-label",
        "labels",
        lacks_control_plane_label,
        "should have `node-role.kubernetes.io/control-plane`",
    )
    .only(Machines::ControlPlanes)
    .warning(),
];

const KUBELET_FIELD: &Format = &text("left to Talos", |field| !PROTECTED_KUBELET_FIELDS.contains(&field));

const PROTECTED_KUBELET_FIELDS: &[&str] = &[
    "apiVersion",
    "authentication",
    "authorization",
    "cgroupRoot",
    "kind",
    "kubeletCgroups",
    "port",
    "protectKernelDefaults",
    "resolvConf",
    "rotateCertificates",
    "seccompDefault",
    "staticPodPath",
    "systemCgroups",
];

const LABELS: &[Rule] = &[
    keys("label-key", "", QUALIFIED_NAME),
    values(
        "label-value",
        "",
        &text("at most 63 letters, digits, `-`, `_` and `.` that start and end with a letter or digit", is_label_value),
    ),
];

const ANNOTATIONS: &[Rule] = &[
    keys("annotation-key", "", QUALIFIED_NAME),
    keys(
        "annotation-reserved",
        "",
        &text("left to Talos", |key| {
            !matches!(key.strip_prefix("talos.dev/owned-"), Some("labels" | "annotations" | "taints"))
        }),
    ),
    refuse(
        "annotations-size",
        "",
        |all| all.entries().map(|(key, value)| key.len() + value.str().len()).sum::<usize>() > 256 << 10,
        "hold more than 256 KiB",
    ),
];

const TAINTS: &[Rule] = &[
    keys("taint-key", "", QUALIFIED_NAME),
    values("taint-value", "", &text("NoSchedule, PreferNoSchedule or NoExecute, after an optional `value:`", is_taint)),
];

const IMAGE: Rule = required("component-image", "image");
const COMPONENT: &[Rule] = &[IMAGE, within("", RESOURCES)];

const RESOURCE: &Format = &text("`cpu` or `memory`", |name| name == "cpu" || name == "memory");
pub(super) const RESOURCES: &[Rule] =
    &[keys("pod-resource", "resources.requests", RESOURCE), keys("pod-resource", "resources.limits", RESOURCE)];

const PROXY: &[Rule] = &[
    one_of("proxy-mode", "mode", &["nftables", "iptables", "ipvs"]),
    refuse(
        "proxy-mode-outdated",
        "mode",
        |proxy| matches!(proxy.get("mode").str(), "iptables" | "ipvs"),
        "should be `nftables`",
    )
    .warning(),
    forbid("proxy-extra-args", "extraArgs", "may be overridden by kube-proxy's config file")
        .warning()
        .help("use `config`"),
];

pub(super) const AUTHORIZER_TYPES: &[&str] = &["Node", "RBAC", "Webhook"];

const AUTHORIZER: &[Rule] = &[
    NAME,
    one_of("authorizer-type", "type", AUTHORIZER_TYPES).required(),
    required("authorizer-webhook", "webhook").when(|authorizer| authorizer.get("type").str() == "Webhook"),
    forbid("authorizer-webhook-unused", "webhook", "needs `type: Webhook`")
        .when(|authorizer| authorizer.get("type").str() != "Webhook")
        .warning(),
];

const AUTHORITY: &[Rule] = &[within("issuingCA", ISSUER), format("accepted-ca", "acceptedCAs.*", PEM_CERTIFICATES)];

const ISSUER: &[Rule] = &[
    format(
        "issuing-ca",
        "cert",
        &text("an X.509 certificate in PEM", |pem| (PEM_CERTIFICATES.accepts)(pem) && (CERTIFICATE.accepts)(pem)),
    )
    .required(),
    format("issuing-ca", "key", PRIVATE_KEY).required(),
];

const SERVICE_ACCOUNT: &[Rule] = &[
    format("service-account-key", "issuer.privateKey", PRIVATE_KEY).required(),
    required("service-account-issuer", "issuer.issuerURL"),
];

const API_ACCESS: &[Rule] = &[
    within("", super::machine::API_ROLES),
    refuse(
        "api-access-no-roles",
        "allowedRoles",
        |access| access.get("allowedRoles").is_zero(),
        "is empty, so no pod gets access",
    )
    .warning(),
];

/// Talos validates each of these documents by itself, so only the document's own switch counts. Unset means on.
fn is_enabled(component: View<'_>) -> bool {
    component.get("enabled").bool() || !component.get("enabled").is_set()
}

fn is_label_value(value: &str) -> bool {
    value.is_empty() || is_label_word(value)
}

fn is_taint(taint: &str) -> bool {
    let (value, effect) = taint.split_once(':').unwrap_or(("", taint));
    is_label_value(value) && matches!(effect, "NoSchedule" | "PreferNoSchedule" | "NoExecute")
}

fn lacks_control_plane_label(node: View<'_>) -> bool {
    !node.get("skipNodeRegistration").bool() && !node.get("labels").entries().any(|(key, _)| key == CONTROL_PLANE_ROLE)
}

fn no_flags_that_documents_replace(check: &mut Check<'_>, server: View<'_>) {
    const REPLACED: [(&[&str], &str); 2] = [
        (&["anonymous-auth", "oidc-", "authentication-config"], "KubeAuthenticationConfig"),
        (&["authorization-config", "authorization-mode", "authorization-webhook-"], "KubeAuthorizerConfig"),
    ];
    for (flag, value) in server.get("extraArgs").entries() {
        if let Some((_, kind)) = REPLACED.iter().find(|(starts, _)| starts.iter().any(|start| flag.starts_with(start)))
        {
            check.fail(value, format!("is not allowed; a {kind} document takes its place"));
        }
    }
}

/// Where the config names the Kubernetes authority. Without one, the machine runs no Kubernetes.
fn authority<'a>(check: &Check<'a>) -> Option<View<'a>> {
    let old =
        || ["cluster.ca", "cluster.acceptedCAs"].map(|path| check.legacy(path)).into_iter().find(|ca| ca.is_set());
    check.first("KubeAPIServerCAConfig").or_else(old)
}

fn cluster_has_endpoint(check: &mut Check<'_>, config: View<'_>) {
    if let Some(authority) = authority(check)
        && check.first("KubeClusterConfig").is_none()
        && !config.get("cluster.controlPlane").is_set()
    {
        check.report_lack(
            "KubeClusterConfig",
            authority,
            "Kubernetes needs a KubeClusterConfig document, or `cluster.controlPlane.endpoint`",
        );
    }
}

fn secrets_are_encrypted(check: &mut Check<'_>, config: View<'_>) {
    let has_legacy_key = ["cluster.secretboxEncryptionSecret", "cluster.aescbcEncryptionSecret"]
        .iter()
        .any(|key| !config.get(key).is_zero());
    if let Some(authority) = authority(check)
        && !has_legacy_key
        && check.first("KubeEtcdEncryptionConfig").is_none()
    {
        check.report_lack(
            "KubeEtcdEncryptionConfig",
            authority,
            "a control plane needs a KubeEtcdEncryptionConfig document, or `cluster.secretboxEncryptionSecret`",
        );
    }
}
