//! Static pods as Kubernetes objects: Talos's manifest, the kubelet's status, and the API's copy of both.

use serde_json::{Value, json};

use super::objects::{MIRROR, ready_condition, timestamp};
use super::patch::merge;
use crate::node::{Node, Pod, PodPhase, PodSpec};

pub fn manifest(spec: &PodSpec) -> Value {
    let name = spec.component.name();
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "kube-system",
            "labels": {"tier": "control-plane", "k8s-app": name, "component": name},
            "annotations": spec.annotations,
        },
        "spec": {"containers": [{"name": name, "image": spec.image}]},
    })
}

pub fn status(pod: &Pod) -> Value {
    let (name, image) = (pod.spec.component.name(), &pod.spec.image);
    let waiting = |reason: &str, message: String| json!({"waiting": {"reason": reason, "message": message}});
    let state = match pod.phase {
        PodPhase::Creating => json!({"waiting": {"reason": "ContainerCreating"}}),
        PodPhase::NoImage => {
            waiting("ImagePullBackOff", format!("Back-off pulling image {image:?}: {image}: not found"))
        }
        PodPhase::BackOff => {
            waiting("CrashLoopBackOff", format!("back-off {}s restarting failed container={name}", pod.back_off()))
        }
        PodPhase::Starting | PodPhase::Serving => {
            json!({"running": {"startedAt": timestamp(pod.started)}})
        }
    };
    let mut container = json!({
        "name": name, "image": image, "imageID": "", "state": state, "ready": pod.is_ready(), "restartCount": pod.restarts,
    });
    if !pod.is_pending() {
        container["containerID"] = format!("containerd://{}", pod.container).into();
    }
    let crashed = if pod.phase == PodPhase::BackOff { Some(&pod.container) } else { pod.previous.as_ref() };
    if let Some(id) = crashed {
        container["lastState"] =
            json!({"terminated": {"exitCode": 1, "reason": "Error", "containerID": format!("containerd://{id}")}});
    }
    json!({
        "phase": if pod.is_pending() { "Pending" } else { "Running" },
        "conditions": ready_condition(pod.is_ready()),
        "containerStatuses": [container],
    })
}

/// The API's copies of the pods that the kubelet runs, each with the status that it should have.
pub fn mirrors(node: &Node) -> impl Iterator<Item = Value> {
    node.boot.pods.running().map(|pod| {
        let (mut mirror, nodename) = (manifest(&pod.spec), node.nodename());
        let metadata = json!({"name": pod.name(&nodename), "annotations": {MIRROR: node.boot.id}});
        merge(&mut mirror, &json!({"metadata": metadata, "spec": {"nodeName": nodename}, "status": status(pod)}));
        mirror
    })
}
