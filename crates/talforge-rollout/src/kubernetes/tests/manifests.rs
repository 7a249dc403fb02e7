//! The manifest sync on a real API server, whose records of who owns each field the simulated one does not keep.

use serde_json::{Value, json};

use super::{merge, post};
use crate::kubernetes::nodes::annotation;
use crate::kubernetes::{Kubernetes, items, text};
use crate::tests::lab::assert_says;

pub(super) const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
pub(super) const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
pub(super) const DAEMON_SETS: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets";
const JOBS: &str = "/apis/batch/v1/namespaces/kube-system/jobs";
const SERVICES: &str = "/api/v1/namespaces/kube-system/services";
pub(super) const INVENTORY: &str = "talos-bootstrap-manifests-inventory";
pub(super) const OWNER: &str = "config.k8s.io/owning-inventory";

pub(super) async fn check_all(kubernetes: &Kubernetes) {
    what_an_old_talos_created_is_replaced(kubernetes).await;
    what_only_a_whole_write_accepts_is_synced(kubernetes).await;
    an_immutable_change_is_explained_and_holds_up_nothing_else(kubernetes).await;
    kube_proxy_restarts_once_for_each_change_to_its_config(kubernetes).await;
    objects_stay_in_the_inventory_and_new_ones_join_it(kubernetes).await;
}

pub(super) fn object(version: &str, kind: &str, name: &str, field: &str, value: Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": "kube-system"}, field: value})
}

pub(super) fn config_map(name: &str, data: Value) -> Value {
    object("v1", "ConfigMap", name, "data", data)
}

pub(super) fn pod(env: Value) -> Value {
    json!({"containers": [{"name": "main", "image": "example.com/app:1", "env": env}]})
}

pub(super) fn daemon_set(name: &str, pod: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", "DaemonSet", name, "spec", spec)
}

pub(super) fn job(name: &str, env: Value) -> Value {
    let mut pod = pod(env);
    pod["restartPolicy"] = "Never".into();
    object("batch/v1", "Job", name, "spec", json!({"template": {"metadata": {"labels": {"app": name}}, "spec": pod}}))
}

pub(super) async fn live(kubernetes: &Kubernetes, collection: &str, name: &str) -> Value {
    kubernetes.get(collection, name).await.unwrap().unwrap()
}

pub(super) async fn sync(kubernetes: &Kubernetes, objects: &[&Value]) {
    kubernetes.sync_manifests(&objects.iter().copied().cloned().collect::<Vec<_>>()).await.unwrap();
}

async fn what_an_old_talos_created_is_replaced(kubernetes: &Kubernetes) {
    let mut old = pod(json!([{"name": "KEPT", "value": "1"}, {"name": "DROPPED", "value": "2"}]));
    old["initContainers"] = json!([{"name": "setup", "image": "example.com/setup:1"}]);
    let secret = |data| object("v1", "Secret", "old", "stringData", data);
    let service = object("v1", "Service", "old", "spec", json!({"ports": [{"port": 53}], "selector": {"app": "old"}}));
    post(kubernetes, DAEMON_SETS, &daemon_set("old", old)).await.unwrap();
    post(kubernetes, CONFIG_MAPS, &config_map("old", json!({"kept": "1", "dropped": "2"}))).await.unwrap();
    post(kubernetes, SECRETS, &secret(json!({"a": "1", "b": "2", "c": "3"}))).await.unwrap();
    let address = post(kubernetes, SERVICES, &service).await.unwrap()["spec"]["clusterIP"].take();
    merge(kubernetes, CONFIG_MAPS, "old", json!({"data": {"theirs": "3"}})).await;

    let env = json!([{"name": "KEPT", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "spec.nodeName"}}}]);
    let (agent, config) = (daemon_set("old", pod(env.clone())), config_map("old", json!({"kept": "1"})));
    sync(kubernetes, &[&agent, &config, &service, &secret(json!({"a": "1", "b": "2"}))]).await;
    sync(kubernetes, &[&secret(json!({"a": "1"}))]).await;
    let agent = live(kubernetes, DAEMON_SETS, "old").await;
    assert_eq!(agent["spec"]["template"]["spec"]["containers"][0]["env"], env);
    assert_eq!(agent.pointer("/spec/template/spec/initContainers"), None);
    assert_eq!(annotation(&agent, OWNER), None);
    assert_eq!(live(kubernetes, CONFIG_MAPS, "old").await["data"], json!({"kept": "1", "theirs": "3"}));
    assert_eq!(live(kubernetes, SECRETS, "old").await["data"], json!({"a": "MQ=="}));
    assert_eq!(live(kubernetes, SERVICES, "old").await["spec"]["clusterIP"], address);
}

async fn what_only_a_whole_write_accepts_is_synced(kubernetes: &Kubernetes) {
    let twice = |value| json!([{"name": "A", "value": "1"}, {"name": "A", "value": value}]);
    let mut unknown = config_map("odd", json!({"a": "1"}));
    unknown["misspelt"] = true.into();
    post(kubernetes, DAEMON_SETS, &daemon_set("odd", pod(twice("2")))).await.unwrap();
    post(kubernetes, JOBS, &job("odd", twice("2"))).await.unwrap();
    sync(kubernetes, &[&unknown, &daemon_set("odd", pod(twice("3"))), &job("odd", twice("2"))]).await;
    assert_eq!(live(kubernetes, CONFIG_MAPS, "odd").await["data"], json!({"a": "1"}));
    let env =
        async || live(kubernetes, DAEMON_SETS, "odd").await["spec"]["template"]["spec"]["containers"][0]["env"].take();
    assert_eq!(env().await, twice("3"));

    let mended = json!([{"name": "B", "value": "4"}]);
    sync(kubernetes, &[&daemon_set("odd", pod(mended.clone()))]).await;
    assert_eq!(env().await, mended);
}

async fn an_immutable_change_is_explained_and_holds_up_nothing_else(kubernetes: &Kubernetes) {
    let install = |token| job("install", json!([{"name": "TOKEN", "value": token}]));
    let created = post(kubernetes, JOBS, &install("old-hunter2")).await.unwrap();
    sync(kubernetes, &[&install("old-hunter2")]).await;

    let mistyped = object("v1", "Secret", "mistyped", "stringData", json!({"pin": 902_107}));
    let mut mislabelled = config_map("mislabelled", json!({}));
    mislabelled["metadata"]["labels"] = json!({"token": "a hunter2!"});
    let objects = [install("new-hunter2"), mistyped, mislabelled, daemon_set("later", pod(json!([])))];
    let error = kubernetes.sync_manifests(&objects).await.unwrap_err();
    let message = error.to_string();
    for part in
        ["Job kube-system/install", "spec.template", "field is immutable", "delete it", "mistyped", "a valid label"]
    {
        assert_says(&message, part);
    }
    assert!(!error.is_transient() && !message.contains("hunter2") && !message.contains("902107"), "{message}");
    assert_eq!(live(kubernetes, JOBS, "install").await["metadata"]["uid"], created["metadata"]["uid"]);
    assert!(kubernetes.get(DAEMON_SETS, "later").await.unwrap().is_some());
}

async fn kube_proxy_restarts_once_for_each_change_to_its_config(kubernetes: &Kubernetes) {
    let config = |port: &str| config_map("kubeconfig-in-cluster", json!({"kubeconfig": format!("server: {port}")}));
    let mut pod = pod(json!([{"name": "A", "value": "1"}]));
    pod["volumes"] = json!([{"name": "kubeconfig", "configMap": {"name": "kubeconfig-in-cluster"}}]);
    let proxy = daemon_set("kube-proxy", pod);
    post(kubernetes, CONFIG_MAPS, &config("7445")).await.unwrap();
    post(kubernetes, DAEMON_SETS, &proxy).await.unwrap();
    merge(kubernetes, CONFIG_MAPS, "kubeconfig-in-cluster", json!({"data": {"theirs": "1"}})).await;
    let generation_after = async |port: &str| {
        sync(kubernetes, &[&proxy, &config(port), &config_map("unrelated", json!({"at": format!("{port}!")}))]).await;
        live(kubernetes, DAEMON_SETS, "kube-proxy").await["metadata"]["generation"].take()
    };
    assert_eq!(generation_after("7445").await, 1);
    assert_eq!(generation_after("7446").await, 2);
    assert_eq!(generation_after("7446").await, 2);

    // A DaemonSet that is refused leaves the cluster as a kill between the two requests does.
    let mut refused = proxy.clone();
    refused["spec"]["minReadySeconds"] = (-1).into();
    kubernetes.sync_manifests(&[refused, config("7445")]).await.unwrap_err();
    assert_eq!(live(kubernetes, CONFIG_MAPS, "kubeconfig-in-cluster").await["data"]["kubeconfig"], "server: 7445");
    assert_eq!(generation_after("7445").await, 3);
    assert_eq!(generation_after("7445").await, 3);
}

async fn objects_stay_in_the_inventory_and_new_ones_join_it(kubernetes: &Kubernetes) {
    let owned = |name: &str, owner: &str| {
        let mut object = config_map(name, json!({"a": "1"}));
        object["metadata"]["annotations"] = json!({OWNER: owner});
        object
    };
    sync(kubernetes, &[&owned("listed", INVENTORY)]).await;
    post(kubernetes, CONFIG_MAPS, &config_map("foreign", json!({}))).await.unwrap();
    merge(kubernetes, CONFIG_MAPS, "foreign", json!({"metadata": {"annotations": {OWNER: "another"}}})).await;
    post(kubernetes, CONFIG_MAPS, &config_map(INVENTORY, json!({"kube-system_listed__ConfigMap": ""}))).await.unwrap();

    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "talos:reader", "rules", json!([]));
    let [listed, foreign, new] = ["listed", "foreign", "new"].map(|name| config_map(name, json!({"a": "2"})));
    sync(kubernetes, &[&listed, &foreign, &new, &role]).await;
    for (name, owner) in [("listed", INVENTORY), ("foreign", "another"), ("new", INVENTORY)] {
        assert_eq!(annotation(&live(kubernetes, CONFIG_MAPS, name).await, OWNER), Some(owner));
    }
    let keys = json!({
        "_talos__reader_rbac.authorization.k8s.io_ClusterRole": "",
        "kube-system_listed__ConfigMap": "",
        "kube-system_new__ConfigMap": "",
    });
    assert_eq!(live(kubernetes, CONFIG_MAPS, INVENTORY).await["data"], keys);
    let new = live(kubernetes, CONFIG_MAPS, "new").await;
    let [entry] = items(&new, "/metadata/managedFields") else { panic!("{new}") };
    assert_eq!((text(entry, "/manager"), text(entry, "/operation")), ("talos", "Apply"));
}
