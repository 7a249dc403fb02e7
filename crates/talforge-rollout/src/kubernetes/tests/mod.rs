//! The same checks against the simulated Kubernetes API and against a real kube-apiserver on a real etcd. Simulated
//! machines are the kubelets of both.

mod deprecated;
mod failover;
mod gates;
mod manifests;
mod preview;
mod prune;

use std::net::SocketAddr;
use std::time::Duration;

use serde_json::{Value, json};
use talforge_sim::RealKubernetes;
use tokio::sync::Notify;

use super::{KubeError, KubeNode, Kubernetes, Lease};
use crate::Timing;
use crate::kubernetes::request::Request;
use crate::tests::lab::Command::{Apply, Reboot, Reset};
use crate::tests::lab::{Draft, Lab, SECRETS, TIMING, assert_says, kubernetes_ca, transcript};

const PODS: &str = "/api/v1/namespaces/default/pods";
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

#[tokio::test]
async fn against_the_simulated_api() {
    check_all(talforge_sim::Options::default()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd and kube-apiserver"]
async fn real_kube_apiserver() {
    let server = RealKubernetes::start(&kubernetes_ca()).await.unwrap();
    let kubernetes = talforge_sim::Kubernetes::External(server.address());
    check_all(talforge_sim::Options { kubernetes, ..Default::default() }).await;
}

#[tokio::test]
async fn failover_with_the_simulated_api() {
    let lab = Lab::running(Draft::new("cp-1", "v1.13.9", "v1.34.1")).await;
    failover::check_all(lab.sim.endpoint().trim_start_matches("https://").parse().unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd and kube-apiserver"]
async fn real_kube_apiserver_without_kubelets() {
    let server = RealKubernetes::start(&kubernetes_ca()).await.unwrap();
    let kubernetes = client(server.address());
    manifests::check_all(&kubernetes).await;
    preview::check_all(&kubernetes).await;
    prune::check_all(&kubernetes).await;
    a_drain_waits_for_a_namespace_that_is_being_deleted(&kubernetes).await;
    failover::check_all(server.address()).await;
}

pub(crate) fn client(server: SocketAddr) -> Kubernetes {
    Kubernetes::new(&format!("https://{server}"), &SECRETS, &SECRETS.kubernetes.crt, TIMING.call).unwrap()
}

/// Creates an object as Talos does up to v1.12.
async fn post(kubernetes: &Kubernetes, collection: &str, object: &Value) -> Result<Value, KubeError> {
    kubernetes.send(Request::create(collection, object).with("fieldManager", "talos")).await
}

/// Changes an object as somebody else would.
async fn merge(kubernetes: &Kubernetes, collection: &str, name: &str, patch: Value) {
    kubernetes.send(Request::merge(collection, name, &patch).with("fieldManager", "somebody")).await.unwrap();
}

/// One cluster for all, since a real API server takes many seconds to start.
async fn check_all(options: talforge_sim::Options) {
    let mut lab = Lab::with(Draft::new("cp-1 w-1 w-2", "v1.13.9", "v1.34.1"), options, |_| {}).await;
    lab.provision(|_| true).await;
    let kubernetes = Kubernetes::new(&lab.sim.endpoint(), &SECRETS, &SECRETS.kubernetes.crt, TIMING.call).unwrap();
    a_lease_has_one_holder(&kubernetes).await;
    an_unreadable_note_is_reported_and_left_alone(&kubernetes).await;
    a_drain_evicts_what_can_move_and_stops_at_a_budget(&lab).await;
    manifests_follow_the_config(&mut lab).await;
    an_edit_is_shown_and_a_leftover_is_pruned(&mut lab).await;
    gates::over_a_custom_kind(&lab).await;
    a_reset_deletes_the_node(&lab).await;
}

async fn create(lab: &Lab, collection: &str, object: Value, status: Value) {
    let path = format!("{collection}/{}/status", object["metadata"]["name"].as_str().unwrap());
    let (code, answer) = lab.sim.request("POST", collection, object).await;
    assert_eq!(code, 201, "{answer}");
    let (code, answer) = lab.sim.request("PATCH", &path, json!({"status": status})).await;
    assert_eq!(code, 200, "{answer}");
}

async fn create_pod(lab: &Lab, name: &str, node: &str, owner: &str) {
    let owner = json!({"apiVersion": "apps/v1", "kind": owner, "name": name, "uid": "1234", "controller": true});
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}, "ownerReferences": [owner]},
        "spec": {"nodeName": node, "containers": [{"name": "main", "image": "example.com/app:1"}]},
    });
    create(lab, PODS, pod, json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})).await;
}

async fn pod_names(lab: &Lab) -> Vec<String> {
    let pods = lab.get(PODS).await;
    let mut names: Vec<_> =
        super::items(&pods, "/items").iter().map(|pod| super::text(pod, "/metadata/name").to_owned()).collect();
    names.sort();
    names
}

async fn a_lease_has_one_holder(kubernetes: &Kubernetes) {
    let acquire = async |holder, seconds| {
        Lease::acquire(kubernetes, holder, &Timing { lease: Duration::from_secs(seconds), ..TIMING }, &|_| {}).await
    };
    let (first, second) = tokio::join!(acquire("first", 10), acquire("second", 10));
    let (winner, loser) = if first.is_ok() { (first, second) } else { (second, first) };
    assert!(matches!(loser, Err(KubeError::Busy { .. })));
    let winner = winner.unwrap();
    winner.confirm().await.unwrap();
    winner.release().await;

    // A run that is killed renews no more. One that was only paused must notice that it was replaced.
    drop(acquire("killed", 1).await.unwrap());
    let heir = acquire("heir", 60).await.unwrap();
    assert!(matches!(winner.confirm().await, Err(KubeError::LeaseLost)));
    winner.release().await;
    heir.confirm().await.unwrap();
    heir.release().await;
}

async fn an_unreadable_note_is_reported_and_left_alone(kubernetes: &Kubernetes) {
    let from_a_later_release = r#"{"step":"rotate","bootId":"1","cordoned":true,"ready":true,"since":0}"#;
    for note in [Some(from_a_later_release), Some(""), None] {
        merge(kubernetes, "/api/v1/nodes", "w-1", json!({"metadata": {"annotations": {"talforge.dev/step": note}}}))
            .await;
        kubernetes.end_step("w-1").await.unwrap();
        let node = kubernetes.node("w-1").await.unwrap().unwrap();
        assert_eq!((&node.note, node.unreadable_note), (&None, note.is_some()));
        assert_eq!(json!(node).get("unreadableNote").is_some(), note.is_some());
    }
}

async fn a_drain_waits_for_a_namespace_that_is_being_deleted(kubernetes: &Kubernetes) {
    let (namespaces, pods) = ("/api/v1/namespaces", "/api/v1/namespaces/doomed/pods");
    let spec = json!({"nodeName": "w-9", "containers": [{"name": "main", "image": "example.com/app:1"}]});
    post(kubernetes, namespaces, &json!({"metadata": {"name": "doomed"}})).await.unwrap();
    post(kubernetes, pods, &json!({"metadata": {"name": "web"}, "spec": spec})).await.unwrap();
    kubernetes.send(Request::delete(namespaces, "doomed")).await.unwrap();
    // Admission learns of the deletion a moment later.
    let config_maps = "/api/v1/namespaces/doomed/configmaps";
    while post(kubernetes, config_maps, &json!({"metadata": {"generateName": "probe"}})).await.is_ok() {}

    let (node, waiting) = (KubeNode { name: "w-9".to_owned(), ready: true, ..KubeNode::default() }, Notify::new());
    let report = |reason: String| {
        if reason == "pod doomed/web did not leave: its namespace is being deleted" {
            waiting.notify_one();
        }
    };
    let controller = async {
        waiting.notified().await;
        kubernetes.send(Request::delete(pods, "web").with("gracePeriodSeconds", "0")).await
    };
    tokio::try_join!(kubernetes.drain(&node, &TIMING, &report), controller).unwrap();
}

async fn a_drain_evicts_what_can_move_and_stops_at_a_budget(lab: &Lab) {
    for (name, node, owner) in [
        ("web", "w-1", "ReplicaSet"),
        ("db", "w-1", "StatefulSet"),
        ("agent", "w-1", "DaemonSet"),
        ("far", "w-2", "ReplicaSet"),
    ] {
        create_pod(lab, name, node, owner).await;
    }
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "db"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}},
    });
    let status = json!({"observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1});
    create(lab, BUDGETS, budget, status).await;

    let (boots, mut hasty) = (lab.sim.node("w-1").state().boots, lab.operator.picking("w-1"));
    hasty.timing.drain = Duration::from_millis(500);
    let message = hasty.fail(Reboot).await;
    assert_says(&message, "pod default/db did not leave");
    assert_says(&message, "disruption budget db");
    assert_eq!(lab.sim.node("w-1").state().boots, boots);
    lab.assert_converged("after the blocked drain").await;

    lab.sim.request("PATCH", &format!("{BUDGETS}/db"), json!({"spec": {"minAvailable": 0}})).await;
    let room = json!({"status": {"observedGeneration": 2, "disruptionsAllowed": 1, "desiredHealthy": 0}});
    lab.sim.request("PATCH", &format!("{BUDGETS}/db/status"), room).await;
    lab.operator.picking("w-1").succeed(Reboot).await;
    assert_eq!(lab.sim.node("w-1").state().boots, boots + 1);
    assert_eq!(pod_names(lab).await, ["agent", "far"]);
    lab.assert_converged("after the reboot").await;
}

async fn manifests_follow_the_config(lab: &mut Lab) {
    let inline = |data: &str| {
        let manifest = format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: app, namespace: shop}}, data: {data}}}\n---\n\
             {{apiVersion: v1, kind: Namespace, metadata: {{name: shop}}}}"
        );
        json!({"cluster": {"inlineManifests": [{"name": "app", "contents": manifest}]}}).to_string()
    };
    for colour in ["red", "green"] {
        lab.edit().fragment("controlplane/app", &inline(&format!("{{colour: {colour}}}")));
        lab.run(Apply).await;
        assert_eq!(lab.get("/api/v1/namespaces/shop/configmaps/app").await["data"], json!({"colour": colour}));
    }
    lab.edit().set("kubernetes", "v1.35.2");
    lab.run(Apply).await;
    let proxy = lab.get("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy").await;
    assert_eq!(super::text(&proxy, "/spec/template/spec/containers/0/image"), "registry.k8s.io/kube-proxy:v1.35.2");
    lab.assert_converged("after the upgrade").await;
}

async fn an_edit_is_shown_and_a_leftover_is_pruned(lab: &mut Lab) {
    let (app, proxy) = ("/api/v1/namespaces/shop/configmaps/app", "/apis/apps/v1/namespaces/kube-system/daemonsets");
    let kubernetes = Kubernetes::new(&lab.sim.endpoint(), &SECRETS, &SECRETS.kubernetes.crt, TIMING.call).unwrap();
    merge(&kubernetes, proxy, "kube-proxy", json!({"metadata": {"labels": {"k8s-app": "mine"}}})).await;
    lab.edit().fragment("controlplane/app", "").set("manifests", "{prune: true}");
    let plan = transcript(&lab.run(Apply).await);
    // Only a real server records who made an edit.
    let has_managers = lab.get("/api/v1/namespaces/shop").await["metadata"]["managedFields"].is_array();
    let verb = if has_managers { "undoes an edit by somebody to" } else { "changes" };
    assert_says(&plan, &format!("! {verb} DaemonSet kube-system/kube-proxy: metadata.labels.k8s-app\n"));
    assert_says(&plan, "! leaves behind Namespace shop: all that is in it would go with it");
    assert_says(&plan, "! deletes ConfigMap shop/app\nneeds remove");
    assert_eq!(lab.get(app).await["code"], 404);
    lab.assert_converged("after the pruning").await;
}

async fn a_reset_deletes_the_node(lab: &Lab) {
    lab.operator.picking("w-2").succeed(Reset).await;
    assert_eq!(lab.get("/api/v1/nodes/w-2").await["code"], 404);
    assert_eq!(pod_names(lab).await, ["agent"]);
}

#[tokio::test]
async fn a_node_without_a_name_is_not_taken_for_all_nodes() {
    let nowhere = Kubernetes::new("https://127.0.0.1:1", &SECRETS, &SECRETS.kubernetes.crt, TIMING.call).unwrap();
    assert!(matches!(nowhere.delete_node("").await, Err(KubeError::Unnamed)));
}
