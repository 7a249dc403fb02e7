//! The Kubernetes objects that a machine stands for.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::image::name_and_tag;
use crate::node::Node;

pub const MIRROR: &str = "kubernetes.io/config.mirror";

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn node_labels(node: &Node) -> Value {
    let mut labels: Map<_, _> = node.boot.config.iter().flat_map(|config| config.node_labels()).collect();
    labels.insert("kubernetes.io/hostname".into(), node.nodename().into());
    labels.insert("kubernetes.io/arch".into(), node.machine.arch.as_str().into());
    labels.insert("kubernetes.io/os".into(), "linux".into());
    if node.is_control_plane() {
        labels.insert("node-role.kubernetes.io/control-plane".into(), "".into());
    }
    labels.into()
}

pub fn node_status(node: &Node, kubelet_image: &str, ready: bool) -> Value {
    let (_, tag) = name_and_tag(kubelet_image).unwrap_or_default();
    json!({
        "addresses": [
            {"type": "InternalIP", "address": node.machine.address.ip().to_string()},
            {"type": "Hostname", "address": node.hostname()},
        ],
        "conditions": ready_condition(ready),
        "nodeInfo": {
            "architecture": node.machine.arch,
            "bootID": node.boot_id(),
            "containerRuntimeVersion": "simulated",
            "kernelVersion": "simulated",
            "kubeProxyVersion": "",
            "kubeletVersion": tag.trim_end_matches("-slim").trim_end_matches("-fat"),
            "machineID": node.machine.uuid.replace('-', ""),
            "operatingSystem": "linux",
            "osImage": format!("Talos ({})", node.boot.image.release),
            "systemUUID": node.machine.uuid,
        },
    })
}

/// The conditions of a Node or a pod, of which only `Ready` is simulated.
pub fn ready_condition(ready: bool) -> Value {
    json!([{"type": "Ready", "status": if ready { "True" } else { "False" }}])
}

/// To the second, as Kubernetes writes a time.
pub fn timestamp(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

pub fn has_ended(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}

pub fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

pub fn pod_status(ready: bool) -> Value {
    json!({"phase": "Running", "conditions": ready_condition(ready)})
}

pub fn guarded_name(nodename: &str) -> String {
    format!("guarded-{nodename}")
}

/// A pod that its budget allows nobody to evict.
pub fn guarded_pod(nodename: &str) -> Value {
    let name = guarded_name(nodename);
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true});
    json!({
        "metadata": {"name": name, "namespace": "default", "labels": {"app": name}, "ownerReferences": [owner]},
        "spec": {"nodeName": nodename, "containers": [{"name": "app", "image": "simulated"}]},
        "status": pod_status(true),
    })
}

pub fn guarding_budget(nodename: &str) -> Value {
    let name = guarded_name(nodename);
    json!({"metadata": {"name": name}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": name}}}})
}
