//! The preview of a sync on a real API server, held against the sync itself.

use serde_json::{Value, json};

use super::manifests::{CONFIG_MAPS, DAEMON_SETS, SECRETS, config_map, daemon_set, job, live, object, pod, sync};
use super::{merge, post};
use crate::kubernetes::{Kubernetes, Outcome};
use crate::tests::lab::assert_says;

pub(super) async fn check_all(kubernetes: &Kubernetes) {
    an_edit_is_named_with_its_author_and_without_its_values(kubernetes).await;
    what_an_old_talos_created_loses_only_what_the_manifest_drops(kubernetes).await;
    a_restart_of_kube_proxy_is_foreseen(kubernetes).await;
    a_refusal_is_foreseen_and_hides_nothing_else(kubernetes).await;
}

/// A line for each field, and for each object that has none.
async fn preview(kubernetes: &Kubernetes, objects: &[&Value]) -> Vec<String> {
    let objects: Vec<Value> = objects.iter().copied().cloned().collect();
    let mut lines = Vec::new();
    for change in kubernetes.preview_manifests(&objects).await.unwrap() {
        let name = &change.object.name;
        match &change.outcome {
            Outcome::Create => lines.push(format!("{name} is new")),
            Outcome::Unknown { reason } => lines.push(format!("{name} fails: {reason}")),
            Outcome::Update { fields } => lines.extend(
                fields
                    .iter()
                    .map(|field| format!("{name} {} {}", field.path, field.edited_by.join(",")).trim().to_owned()),
            ),
        }
    }
    lines
}

async fn an_edit_is_named_with_its_author_and_without_its_values(kubernetes: &Kubernetes) {
    let agent = |level| daemon_set("agent", pod(json!([{"name": "LEVEL", "value": level}])));
    let secret = object("v1", "Secret", "login", "stringData", json!({"password": "hunter2", "user": "me"}));
    let config = |fixed| config_map("settings", json!({"removed": "1", "fixed": fixed}));
    sync(kubernetes, &[&agent("info"), &secret, &config("no")]).await;
    assert_eq!(preview(kubernetes, &[&agent("info"), &secret, &config("no")]).await, [""; 0]);

    let mut edited = pod(json!([{"name": "LEVEL", "value": "info"}, {"name": "THEIRS", "value": "1"}]));
    edited["containers"][0]["image"] = "example.com/app:patched".into();
    merge(kubernetes, DAEMON_SETS, "agent", json!({"spec": {"template": {"spec": edited}}})).await;
    merge(kubernetes, SECRETS, "login", json!({"stringData": {"password": "swordfish"}})).await;
    merge(kubernetes, CONFIG_MAPS, "settings", json!({"data": {"removed": null, "fixed": "yes", "theirs": "1"}})).await;
    let before = live(kubernetes, DAEMON_SETS, "agent").await;

    // The edit that the manifest has caught up with is not undone, nor are those to fields that it does not have.
    let objects = [&agent("debug"), &secret, &config("yes"), &config_map("fresh", json!({}))];
    let expected = [
        "agent spec.template.spec.containers[main].image somebody",
        "agent spec.template.spec.containers[main].env[LEVEL].value",
        "login data.password somebody",
        "settings data.removed",
        "fresh is new",
    ];
    assert_eq!(preview(kubernetes, &objects).await, expected);
    assert_eq!(live(kubernetes, DAEMON_SETS, "agent").await, before);
    assert_eq!(kubernetes.get(CONFIG_MAPS, "fresh").await.unwrap(), None);
    sync(kubernetes, &objects).await;
    assert_eq!(preview(kubernetes, &objects).await, [""; 0]);
}

async fn what_an_old_talos_created_loses_only_what_the_manifest_drops(kubernetes: &Kubernetes) {
    let agent = |env| daemon_set("aged", pod(env));
    let (kept, dropped) = (json!({"name": "KEPT", "value": "1"}), json!({"name": "DROPPED", "value": "2"}));
    post(kubernetes, DAEMON_SETS, &agent(json!([kept, dropped]))).await.unwrap();
    let theirs = json!({"metadata": {"labels": {"theirs": "1"}}, "spec": {"revisionHistoryLimit": 3}});
    merge(kubernetes, DAEMON_SETS, "aged", theirs).await;
    assert_eq!(preview(kubernetes, &[&agent(json!([kept, dropped]))]).await, [""; 0]);
    let changes = preview(kubernetes, &[&agent(json!([kept]))]).await;
    assert_eq!(changes, ["aged spec.template.spec.containers[main].env[DROPPED]"]);
}

async fn a_restart_of_kube_proxy_is_foreseen(kubernetes: &Kubernetes) {
    let config = |port: &str| config_map("kubeconfig-in-cluster", json!({"kubeconfig": port}));
    let mut pod = pod(json!([{"name": "A", "value": "1"}]));
    pod["volumes"] = json!([{"name": "kubeconfig", "configMap": {"name": "kubeconfig-in-cluster"}}]);
    let proxy = daemon_set("kube-proxy", pod);
    sync(kubernetes, &[&proxy, &config("1")]).await;
    assert_eq!(preview(kubernetes, &[&proxy, &config("1")]).await, [""; 0]);
    let restart = "kube-proxy spec.template.metadata.annotations.talforge.dev/config-changed";
    assert_eq!(preview(kubernetes, &[&proxy, &config("2")]).await, [restart, "kubeconfig-in-cluster data.kubeconfig"]);
}

async fn a_refusal_is_foreseen_and_hides_nothing_else(kubernetes: &Kubernetes) {
    let setup = |token| job("setup", json!([{"name": "TOKEN", "value": token}]));
    sync(kubernetes, &[&setup("old-hunter2")]).await;
    let undefined = object("example.com/v1", "Gadget", "gadget", "spec", json!({}));
    let changes = preview(kubernetes, &[&setup("new-hunter2"), &undefined]).await;
    assert_says(&changes[0], "field is immutable");
    assert!(!changes[0].contains("hunter2"), "{changes:?}");
    assert_eq!(changes[1..], ["gadget is new"]);
}
