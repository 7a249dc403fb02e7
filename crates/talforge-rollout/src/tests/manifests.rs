//! What a plan says of the bootstrap manifests, and what it prunes.

use insta::assert_snapshot;
use serde_json::{Value, json};
use talforge_sim::Fault;

use super::fixture::running;
use super::lab::Command::Apply;
use super::lab::{Draft, Lab, assert_says, transcript};
use crate::kubernetes::{ObjectChange, ObjectId, Outcome};
use crate::observe::Survey;
use crate::{Action, Permission, Plan, Request};

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const INVENTORY: &str = "talos-bootstrap-manifests-inventory";
const PRUNE: &str = "{prune: true}";

fn object(kind: &str, name: &str, data: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": "kube-system"}, "data": {"a": data}})
}

fn inline(name: &str, contents: &str) -> String {
    json!({"cluster": {"inlineManifests": [{"name": name, "contents": contents}]}}).to_string()
}

/// A manifest of ConfigMaps with these names.
fn config_maps(manifest: &str, names: &str) -> String {
    let objects: Vec<_> = names.split_whitespace().map(|name| object("ConfigMap", name, "1")).collect();
    inline(manifest, &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())
}

async fn lab(nodes: &str, talos: &str, names: &str) -> Lab {
    let mut draft = Draft::new(nodes, talos, "v1.34.1");
    draft.fragment("controlplane/app", &config_maps("app", names));
    Lab::running(draft).await
}

/// The steps on manifests, and the notices.
fn outline(plan: &Plan) -> String {
    let steps =
        plan.steps().filter(|step| matches!(step.action, Action::SyncManifests | Action::PruneManifests { .. }));
    let lines = steps.flat_map(|step| {
        std::iter::once(step.to_string()).chain(step.remarks.iter().map(|remark| format!("! {remark}")))
    });
    lines.chain(plan.notices.iter().map(|notice| format!("note: {notice}"))).collect::<Vec<_>>().join("\n")
}

async fn exists(lab: &Lab, name: &str) -> bool {
    lab.get(&format!("{CONFIG_MAPS}/{name}")).await["code"] != 404
}

/// Without the look at the manifests.
async fn bare_plan(lab: &Lab) -> Plan {
    let (cluster, request) = lab.operator.open(Apply);
    crate::plan(&request, &cluster.observe().await)
}

#[tokio::test]
async fn a_preview_names_objects_and_fields_and_changes_neither_the_cluster_nor_the_digest() {
    let mut lab = lab("cp-1", "v1.13.9", "dropped edited same").await;
    let secret =
        |value| inline("login", &object("Secret", "login", value).to_string().replace("\"data", "\"stringData"));
    lab.edit().fragment("controlplane/login", &secret("hunter2"));
    lab.run(Apply).await;
    lab.sim.request("PATCH", &format!("{CONFIG_MAPS}/edited"), json!({"data": {"a": "2"}})).await;
    lab.sim.take_calls();
    assert_eq!(transcript(&lab.operator.plan(Apply).await), "");
    assert!(!lab.sim.take_calls().iter().any(|call| format!("{call:?}").contains("configmaps")));

    lab.edit().fragment("controlplane/app", &config_maps("app", "edited same new")).set("kubernetes", "v1.35.2");
    lab.edit().fragment("controlplane/login", &secret("swordfish"));
    let plan = lab.operator.plan(Apply).await;
    assert_snapshot!(outline(&plan), @r"
    sync the bootstrap manifests
    ! changes DaemonSet kube-system/kube-proxy: spec.template.spec.containers
    ! changes ConfigMap kube-system/edited: data.a
    ! changes Secret kube-system/login: data.a
    ! creates ConfigMap kube-system/new
    ! leaves behind ConfigMap kube-system/dropped: the project does not set `manifests: {prune: true}`
    ");
    let calls = lab.sim.take_calls();
    assert!(
        calls.iter().any(|call| format!("{call:?}").contains("configmaps")) && !calls.iter().any(|call| call.changes)
    );
    let preview = json!(plan.steps().find(|step| step.manifests.is_some()))["manifests"].take();
    let login = json!({"kind": "Secret", "group": "", "namespace": "kube-system", "name": "login", "change": "update", "fields": [{"path": "data.a", "editedBy": []}]});
    assert_eq!((&preview["changes"][3], &preview["leftBehind"][0]["name"]), (&login, &json!("dropped")));
    assert_eq!(plan.digest, bare_plan(&lab).await.digest);
    lab.run(Apply).await;
    assert!(exists(&lab, "dropped").await);
    lab.assert_converged("with a leftover").await;
}

#[tokio::test]
async fn pruning_is_in_the_digest_needs_its_word_and_spares_what_has_moved() {
    let mut lab = lab("cp-1", "v1.13.9", "a b moved").await;
    lab.edit().set("manifests", PRUNE).fragment("controlplane/app", &config_maps("app", "a b c moved"));
    assert_eq!(lab.operator.plan(Apply).await.digest, bare_plan(&lab).await.digest);

    lab.edit().fragment("controlplane/app", &config_maps("other", "moved"));
    let both = lab.operator.plan(Apply).await;
    assert_eq!(both.allow, [Permission::Remove].into());
    let release = json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "b"}}});
    lab.sim.request("PATCH", &format!("{CONFIG_MAPS}/b"), release).await;
    let plan = lab.run(Apply).await;
    assert_snapshot!(outline(&plan), @r"
    sync the bootstrap manifests
    ! changes no object
    ! leaves behind ConfigMap kube-system/b: Helm manages it
    delete 1 object that has left the manifests
    ! deletes ConfigMap kube-system/a
    ");
    assert_ne!(plan.digest, both.digest);
    assert_eq!([exists(&lab, "a").await, exists(&lab, "b").await, exists(&lab, "moved").await], [false, true, true]);
    lab.assert_converged("after the pruning").await;
}

#[tokio::test]
async fn what_was_left_behind_earlier_is_pruned_after_a_sync_and_a_killed_run_is_finished() {
    let mut lab = lab("cp-1", "v1.13.9", "a b c").await;
    lab.edit().fragment("controlplane/app", &config_maps("app", "c"));
    lab.run(Apply).await;
    lab.edit().set("manifests", PRUNE);
    assert_says(&outline(&lab.operator.plan(Apply).await), "! changes no object\ndelete 2 objects");

    // As a run leaves it that is killed after its last deletion.
    for name in ["a", "b"] {
        lab.sim.request("DELETE", &format!("{CONFIG_MAPS}/{name}"), Value::Null).await;
    }
    let plan = lab.run(Apply).await;
    assert_eq!((outline(&plan).as_str(), plan.allow.len()), ("take deleted objects off Talos's inventory", 0));
    let listed = lab.get(&format!("{CONFIG_MAPS}/{INVENTORY}")).await["data"].take();
    assert_eq!(
        ["a", "b", "c"].map(|name| listed[format!("kube-system_{name}__ConfigMap")].is_string()),
        [false, false, true]
    );
    lab.assert_converged("after the second run").await;
}

#[tokio::test]
async fn nothing_is_pruned_that_any_control_plane_has_or_may_have() {
    let mut lab = lab("cp-1 cp-2 cp-3", "v1.13.9", "a b").await;
    lab.edit().set("manifests", PRUNE).fragment("controlplane/app", "");
    lab.edit().fragment("node/cp-3/own", &config_maps("own", "b"));
    assert_eq!(lab.operator.picking("cp-1 cp-2").succeed(Apply).await.allow, [].into());
    lab.sim.node("cp-3").inject(Fault::PowerOff);
    let plan = outline(&lab.operator.picking("cp-1").plan(Apply).await);
    assert_eq!(plan, "note: this plan prunes no manifests, since cp-3 does not tell of its manifests");
    lab.sim.node("cp-3").heal();
    lab.sim.until(|| lab.sim.node("cp-3").state().status.is_ready()).await;
    lab.run(Apply).await;
    assert_eq!([exists(&lab, "a").await, exists(&lab, "b").await], [false, true]);
}

#[tokio::test]
async fn nothing_is_pruned_while_a_manifest_is_not_known() {
    let mut lab = lab("cp-1", "v1.13.9", "a").await;
    lab.edit().set("manifests", PRUNE).fragment("controlplane/app", &inline("app", "kind: [ConfigMap"));
    let plan = lab.operator.plan(Apply).await;
    assert_says(&outline(&plan), "prunes no manifests, since cp-1 has the inline manifest app, which cannot be read");
    assert!(plan.allow.is_empty() && plan.refusals.is_empty() && plan.skipped.is_empty());

    lab.sim.node("cp-1").inject(Fault::SlowManifests);
    lab.edit().fragment("controlplane/app", "cluster: {extraManifests: ['https://example.com/late.yaml']}");
    assert_says(&lab.operator.impatient().fail(Apply).await, "Talos has not fetched");
    assert_snapshot!(outline(&lab.operator.plan(Apply).await), @r"
    sync the bootstrap manifests
    ! not previewed: the objects of a manifest by URL that Talos has not fetched
    ! not previewed: what has left the manifests, since cp-1 has a manifest by URL that Talos has not fetched
    note: this plan prunes no manifests, since cp-1 has a manifest by URL that Talos has not fetched
    ");
    lab.sim.node("cp-1").heal();
    lab.run(Apply).await;
    lab.run(Apply).await;
    assert!(!exists(&lab, "a").await);

    lab.edit().fragment("controlplane/app", "");
    assert_says(&outline(&lab.run(Apply).await), "! deletes ConfigMap kube-system/simulated-");
    lab.assert_converged("without the URL").await;
}

#[tokio::test]
async fn what_is_switched_off_is_pruned_in_the_layout_of_documents_too() {
    let document = |text: &str| format!("{{apiVersion: v1alpha1, {text}}}");
    let manifest = json!(object("ConfigMap", "a", "1").to_string());
    let mut draft = Draft::new("cp-1", "v1.14.1", "v1.35.2");
    draft.fragment(
        "controlplane/app",
        &document(&format!("kind: KubeInlineManifestConfig, name: a, manifest: {manifest}")),
    );
    let mut lab = Lab::running(draft).await;
    lab.edit().set("manifests", PRUNE);
    lab.assert_converged("with the manifest").await;
    lab.edit().fragment("controlplane/app", &document("kind: KubeProxyConfig, enabled: false"));
    assert_snapshot!(outline(&lab.run(Apply).await), @r"
    sync the bootstrap manifests
    ! not previewed: Talos's own objects, which it makes anew after this plan's earlier steps
    delete 3 objects that have left the manifests
    ! deletes ConfigMap kube-system/a
    ! deletes DaemonSet kube-system/kube-proxy
    ! deletes ServiceAccount kube-system/kube-proxy
    ");
    lab.assert_converged("without kube-proxy").await;
}

#[tokio::test]
async fn without_an_inventory_nothing_is_pruned() {
    let mut lab = lab("cp-1", "v1.12.6", "a").await;
    lab.edit().set("manifests", PRUNE).fragment("controlplane/app", "");
    assert_says(&outline(&lab.run(Apply).await), "! leaves behind ConfigMap kube-system/a: no inventory lists it");
    assert!(exists(&lab, "a").await);
}

#[test]
fn a_preview_that_fails_is_only_a_remark() {
    let mut draft = Draft::new("cp-1", "v1.13.9", "v1.34.1");
    let mut seen = running(&draft);
    let request = Request::Apply { targets: draft.set("kubernetes", "v1.34.2").targets(), outage: false };
    let digest = crate::plan(&request, &seen).digest;
    let refused = |number| ObjectChange {
        object: ObjectId::of(&json!({"kind": "Role", "metadata": {"name": format!("r{number}")}})),
        outcome: Outcome::Unknown { reason: "it is\nforbidden".to_owned() },
    };
    let (changes, doubt) = ((0..10).map(refused).collect(), Some("cp-1 is silent".to_owned()));
    seen.manifests = Some(Survey { changes, doubt, ..Survey::default() });
    let plan = crate::plan(&request, &seen);
    assert_snapshot!(outline(&plan), @r"
    sync the bootstrap manifests
    ! the dry run of Role r0, Role r1, Role r2, Role r3, Role r4, Role r5, Role r6, Role r7 and 2 more fails: it is forbidden
    ! not previewed: what has left the manifests, since cp-1 is silent
    ");
    assert!(plan.digest == digest && plan.refusals.is_empty() && plan.skipped.is_empty());
}
