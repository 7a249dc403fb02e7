//! The documents that follow the legacy one in a base config, in talosctl's order.

use serde_json::{Value, json};

use super::{Base, audit_policy, cluster_network, disk_selector, host_dns, pod_security, when};
use crate::Capability::*;
use crate::KeyPair;
use crate::defaults::{
    CONTROL_PLANE_ROLE, DISCOVERY_ENDPOINT, FLANNEL_BACKEND, FLANNEL_PORT, KUBE_PRISM_PORT, LOAD_BALANCER_EXCLUSION,
};

/// A kind and its fields; null if this base lacks the document.
type Body = (&'static str, Value);

pub(super) fn all(base: &Base<'_>) -> impl Iterator<Item = Value> {
    let mut bodies = if base.has(MultidocKubernetes) { machine(base) } else { vec![] };
    if base.has(MultidocNetwork) {
        bodies.extend(base.registry_mirrors.iter().map(|(host, endpoints)| {
            let endpoints: Value = endpoints.iter().map(|url| json!({"url": url})).collect();
            ("RegistryMirrorConfig", json!({"name": host, "endpoints": endpoints}))
        }));
        bodies.push(("HostnameConfig", json!({"auto": "stable"})));
        bodies.push(("KubeSpanConfig", when(base.kubespan && base.has(KubeSpanDocument), json!({"enabled": true}))));
    }
    if base.has(MultidocKubernetes) {
        bodies.extend(kubernetes(base));
        if base.is_control_plane() {
            bodies.extend(control_plane(base));
        }
    }
    bodies.into_iter().filter(|(_, fields)| !fields.is_null()).map(|(kind, mut fields)| {
        (fields["apiVersion"], fields["kind"]) = ("v1alpha1".into(), kind.into());
        fields
    })
}

fn machine(base: &Base<'_>) -> Vec<Body> {
    let install = json!({
        "installer": {"image": base.install_image},
        "provisioning": {"diskSelector": {"match": disk_selector(base.install_disk)}, "wipe": false},
    });
    let secrets = base.secrets;
    vec![
        ("DiscoveryServiceConfig", when(base.discovery, json!({"name": "default", "endpoint": DISCOVERY_ENDPOINT}))),
        ("DiscoveryIdentityConfig", json!({"clusterID": secrets.cluster_id, "clusterSecret": secrets.cluster_secret})),
        ("UnattendedInstallConfig", when(!base.install_disk.is_empty(), install)),
        ("ResolverConfig", json!({"hostDNS": host_dns(base)})),
        ("VolumeConfig", json!({"name": "EPHEMERAL", "mount": {"secure": true}})),
        ("FilesystemTrimConfig", json!({"interval": "168h"})),
        ("SecurityProfileConfig", json!({"workloadIsolation": true})),
    ]
}

fn issuing(pair: &KeyPair) -> Value {
    json!({"issuingCA": {"cert": pair.crt, "key": pair.key}})
}

fn kubernetes(base: &Base<'_>) -> Vec<Body> {
    let authority = &base.secrets.kubernetes;
    let (node, authority) = if base.is_control_plane() {
        let labels = json!({CONTROL_PLANE_ROLE: "", LOAD_BALANCER_EXCLUSION: ""});
        (json!({"labels": labels, "taints": {CONTROL_PLANE_ROLE: "NoSchedule"}}), issuing(authority))
    } else {
        (json!({}), json!({"acceptedCAs": [authority.crt]}))
    };
    vec![
        ("KubeClusterConfig", json!({"clusterName": base.cluster_name, "endpoint": base.endpoint})),
        ("KubeNodeConfig", node),
        ("KubeletConfig", json!({"image": base.image("kubelet"), "defaultRuntimeSeccompProfileEnabled": true})),
        ("KubeNetworkConfig", cluster_network(base)),
        ("KubeAPIServerCAConfig", authority),
        ("KubePrismConfig", json!({"port": KUBE_PRISM_PORT})),
    ]
}

fn control_plane(base: &Base<'_>) -> Vec<Body> {
    let secrets = base.secrets;
    let probes = ["/livez", "/readyz", "/healthz"].map(|path| json!({"path": path}));
    // talosctl writes an aescbc secret as a secretbox key too.
    let keys = [("key2", &secrets.secretbox_secret), ("key1", &secrets.aescbc_secret)];
    let providers = keys.iter().filter(|(_, secret)| !secret.is_empty());
    let providers: Value =
        providers.map(|(name, secret)| json!({"secretbox": {"keys": [{"name": name, "secret": secret}]}})).collect();
    vec![
        ("KubeAggregatorCAConfig", issuing(&secrets.aggregator)),
        ("KubeAdmissionControlConfig", pod_security()),
        ("KubeAuditPolicyConfig", json!({"configuration": audit_policy()})),
        (
            "KubeAuthenticationConfig",
            json!({"configuration": {"anonymous": {"enabled": true, "conditions": probes}, "jwt": []}}),
        ),
        ("KubeAuthorizerConfig", json!({"name": "node", "type": "Node"})),
        ("KubeAuthorizerConfig", json!({"name": "rbac", "type": "RBAC"})),
        (
            "KubeEtcdEncryptionConfig",
            json!({"config": {"resources": [{"resources": ["secrets"], "providers": providers}]}}),
        ),
        (
            "KubeServiceAccountConfig",
            json!({"issuer": {"privateKey": secrets.service_account.key, "issuerURL": base.endpoint}}),
        ),
        ("KubeAPIServerConfig", json!({"image": base.image("kube-apiserver"), "certExtraSANs": base.additional_sans})),
        ("KubeControllerManagerConfig", json!({"image": base.image("kube-controller-manager")})),
        ("KubeSchedulerConfig", json!({"image": base.image("kube-scheduler")})),
        ("KubeProxyConfig", json!({"image": base.image("kube-proxy")})),
        ("KubeFlannelCNIConfig", json!({"backendType": FLANNEL_BACKEND, "backendPort": FLANNEL_PORT})),
        ("KubeCoreDNSConfig", json!({"enabled": true})),
    ]
}
