//! Gates over Kubernetes objects.

use serde_json::json;

use super::create;
use crate::tests::lab::Command::Reboot;
use crate::tests::lab::{Lab, assert_says};

const CLUSTERS: &str = "/apis/ceph.example/v1/namespaces/default/cephclusters";
const GATE: &str = "apiVersion: ceph.example/v1, kind: CephCluster, expr: \"status.ceph.health == 'HEALTH_OK'\"";

pub(super) async fn over_a_custom_kind(lab: &Lab) {
    let with = |gate: &str| {
        let mut operator = lab.operator.picking("w-1");
        operator.draft.set("rollout", format!("{{gates: [{{{gate}}}]}}"));
        operator
    };
    let failure = async |more: &str| with(&format!("{GATE}, timeout: 1s, {more}")).fail(Reboot).await;
    let boots = || lab.sim.node("w-1").state().boots;
    let before = boots();
    assert_says(&failure("").await, "the cluster has no kind CephCluster in ceph.example/v1");

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let names = json!({"kind": "CephCluster", "plural": "cephclusters"});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "cephclusters.ceph.example"},
        "spec": {"group": "ceph.example", "scope": "Namespaced", "names": names, "versions": [version]},
    });
    let (code, answer) =
        lab.sim.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition).await;
    assert_eq!(code, 201, "{answer}");
    // A real server takes a moment to serve a new kind.
    while !failure("").await.contains("there is no CephCluster") {}

    for (name, health) in [("fast", "HEALTH_OK"), ("slow", "HEALTH_WARN")] {
        let metadata = json!({"name": name, "labels": {"speed": name}});
        let object = json!({"apiVersion": "ceph.example/v1", "kind": "CephCluster", "metadata": metadata});
        create(lab, CLUSTERS, object, json!({"ceph": {"health": health}})).await;
    }
    assert_says(&failure("").await, "default/slow does not meet the expression");
    assert_says(&failure("name: slow").await, "default/slow does not meet the expression");
    assert_says(&failure("namespace: kube-system").await, "there is no CephCluster in kube-system");
    assert_says(
        &failure("labelSelector: {matchLabels: {speed: none}}").await,
        "there is no CephCluster with speed=none",
    );
    assert_eq!(boots(), before);

    let others =
        "{matchExpressions: [{key: speed, operator: NotIn, values: [slow, none]}, {key: speed, operator: Exists}]}";
    let built_in = "apiVersion: v1, kind: Node, namespace: ignored, expr: \"object.kind == 'Node'\"";
    let gates = format!("{GATE}, name: fast, namespace: default}}, {{{built_in}}}, {{{GATE}, labelSelector: {others}");
    with(&gates).succeed(Reboot).await;
    assert_eq!(boots(), before + 1);
}
