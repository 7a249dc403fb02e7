//! The legacy document of a base config.

use serde_json::{Map, Value, json};

use super::{Base, audit_policy, cluster_network, host_dns, pod_security, when};
use crate::Capability::*;
use crate::defaults::{KUBE_PRISM_PORT, LOAD_BALANCER_EXCLUSION};
use crate::{KeyPair, Version, go};

/// Every contract has one, although the latest keep little in it.
pub(super) fn document(base: &Base<'_>, release: &Version) -> Value {
    json!({"version": "v1alpha1", "debug": false, "persist": true, "machine": machine(base, release), "cluster": cluster(base)})
}

/// Workers get no key.
fn authority(base: &Base<'_>, pair: &KeyPair) -> Value {
    json!({"crt": go::base64::encode(&pair.crt), "key": when(base.is_control_plane(), go::base64::encode(&pair.key))})
}

fn machine(base: &Base<'_>, release: &Version) -> Value {
    let has_kubernetes = !base.has(MultidocKubernetes);
    let explicit = when(!base.has(ImplicitFeatures), true);
    let mirrors = base.registry_mirrors.iter().map(|(host, endpoints)| (host.clone(), json!({"endpoints": endpoints})));
    json!({
        "type": base.role.as_str(),
        "token": base.secrets.trustd_token,
        "ca": authority(base, &base.secrets.os),
        "certSANs": base.additional_sans,
        "kubelet": when(has_kubernetes, json!({
            "image": base.image("kubelet"),
            "defaultRuntimeSeccompProfileEnabled": true,
            "disableManifestsDirectory": true,
        })),
        "network": when(!base.has(NoEmptyNetwork), json!({"kubespan": when(base.kubespan, json!({"enabled": true}))})),
        "install": when(!base.has(UnattendedInstall), json!({
            "disk": base.install_disk,
            "image": base.install_image,
            "bootloader": when(!release.has(ImplicitBootloader), true),
            "wipe": false,
            "grubUseUKICmdline": when(base.has(UkiCmdline), true),
        })),
        "registries": when(!base.has(MultidocNetwork), json!({"mirrors": mirrors.collect::<Map<_, _>>()})),
        "features": {
            "rbac": explicit,
            "apidCheckExtKeyUsage": explicit,
            "stableHostname": when(!base.has(MultidocNetwork), true),
            "diskQuotaSupport": when(base.has(DiskQuota), true),
            "kubePrism": when(has_kubernetes && base.has(KubePrism), json!({"enabled": true, "port": KUBE_PRISM_PORT})),
            "hostDNS": when(has_kubernetes && base.has(HostDns), host_dns(base)),
        },
        "nodeLabels": when(
            has_kubernetes && base.is_control_plane() && base.has(LoadBalancerExclusion),
            json!({LOAD_BALANCER_EXCLUSION: ""}),
        ),
    })
}

fn cluster(base: &Base<'_>) -> Value {
    let secrets = base.secrets;
    let etcd = when(base.is_control_plane(), json!({"ca": authority(base, &secrets.etcd)}));
    if base.has(MultidocKubernetes) {
        return json!({"token": secrets.bootstrap_token, "etcd": etcd});
    }
    let on_control_plane = |value: Value| when(base.is_control_plane(), value);
    let component = |name| on_control_plane(json!({"image": base.image(name)}));
    json!({
        "id": secrets.cluster_id,
        "secret": secrets.cluster_secret,
        "controlPlane": {"endpoint": base.endpoint},
        "clusterName": when(base.is_control_plane() || base.has(WorkerClusterName), base.cluster_name),
        "network": cluster_network(base),
        "token": secrets.bootstrap_token,
        "secretboxEncryptionSecret": on_control_plane(json!(secrets.secretbox_secret)),
        "ca": authority(base, &secrets.kubernetes),
        "aggregatorCA": on_control_plane(authority(base, &secrets.aggregator)),
        "serviceAccount": on_control_plane(json!({"key": go::base64::encode(&secrets.service_account.key)})),
        "apiServer": on_control_plane(api_server(base)),
        "controllerManager": component("kube-controller-manager"),
        "proxy": component("kube-proxy"),
        "scheduler": component("kube-scheduler"),
        "discovery": {"enabled": base.discovery, "registries": {"kubernetes": {"disabled": true}}},
        "etcd": etcd,
    })
}

fn api_server(base: &Base<'_>) -> Value {
    let is_explicit = !base.has(ImplicitFeatures);
    // Only older contracts name the endpoint's host among the certificate's names.
    let endpoint_host =
        if is_explicit { go::url::parse(base.endpoint).map(|url| url.hostname().to_owned()) } else { None };
    json!({
        "image": base.image("kube-apiserver"),
        "certSANs": endpoint_host.iter().chain(&base.additional_sans).collect::<Vec<_>>(),
        "disablePodSecurityPolicy": when(is_explicit, true),
        "admissionControl": [pod_security()],
        "auditPolicy": audit_policy(),
    })
}
