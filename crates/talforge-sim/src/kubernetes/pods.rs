//! What a kubelet, and Talos beside it, do with the pods of one Node.

use serde_json::{Value, json};

use super::Link;
use super::objects::{self, MIRROR, is_terminating, text};
use super::patch::contains;
use crate::config::items;

const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

/// Keeps the machine's `own` pods in the API, runs those that others put on it, and ends those that were deleted.
pub async fn sync(link: &Link, nodename: &str, own: &[Value], present: &[&Value]) {
    let guarded = objects::guarded_name(nodename);
    let is_guarded = |pod: &Value| pod["metadata"]["name"] == guarded.as_str();
    for pod in present {
        match own.iter().find(|wanted| is_copy(pod, wanted)) {
            Some(wanted) => set_status(link, pod, &wanted["status"]).await,
            None if is_guarded(pod) => {
                link.send("DELETE", &format!("{BUDGETS}/{guarded}"), Value::Null).await;
                remove(link, pod).await;
            }
            None if is_mirror(pod) || is_terminating(pod) => remove(link, pod).await,
            None if pod["status"]["phase"] == "Pending" || pod["status"]["conditions"][0]["status"] == "Unknown" => {
                set_status(link, pod, &objects::pod_status(true)).await;
            }
            None => {}
        }
    }
    for wanted in own.iter().filter(|wanted| !present.iter().any(|pod| is_copy(pod, wanted))) {
        if is_guarded(wanted) {
            link.send("POST", BUDGETS, objects::guarding_budget(nodename)).await;
        }
        if let Some(pod) = link.send("POST", &collection_path(wanted), wanted.clone()).await {
            set_status(link, &pod, &wanted["status"]).await;
        }
    }
}

/// Talos's own drain, which skips mirror pods, those of DaemonSets and those without an owner. True once it is done.
pub async fn drain(link: &Link, pods: &[&Value]) -> bool {
    let mut empty = true;
    for pod in pods {
        let owners = items(&pod["metadata"]["ownerReferences"]);
        if !is_mirror(pod) && !owners.is_empty() && owners.iter().all(|owner| owner["kind"] != "DaemonSet") {
            let metadata = json!({"name": pod["metadata"]["name"]});
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata});
            link.send("POST", &format!("{}/eviction", path(pod)), eviction).await;
            empty = false;
        }
    }
    empty
}

pub async fn set_status(link: &Link, pod: &Value, status: &Value) {
    link.ensure(&format!("{}/status", path(pod)), pod, json!({"status": status})).await;
}

pub async fn remove(link: &Link, pod: &Value) {
    link.send("DELETE", &path(pod), json!({"gracePeriodSeconds": 0})).await;
}

/// Whether the API's pod is still the wanted one. A mirror pod carries the id of its boot, so a reboot replaces it.
fn is_copy(pod: &Value, wanted: &Value) -> bool {
    !is_terminating(pod) && ["metadata", "spec"].iter().all(|part| contains(&pod[part], &wanted[part]))
}

fn is_mirror(pod: &Value) -> bool {
    pod["metadata"]["annotations"][MIRROR].is_string()
}

fn collection_path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods", text(&pod["metadata"]["namespace"]))
}

fn path(pod: &Value) -> String {
    format!("{}/{}", collection_path(pod), text(&pod["metadata"]["name"]))
}
