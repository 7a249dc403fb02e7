//! Pruning on a real API server. The inventory holds the objects of earlier checks too, so these have a prefix.

use serde_json::{Value, json};

use super::manifests::{CONFIG_MAPS, INVENTORY, OWNER, config_map, job, live, object, sync};
use super::{merge, post};
use crate::kubernetes::request::Request;
use crate::kubernetes::{Doomed, Kept, Kubernetes, Leftovers, ObjectId};

const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";

pub(super) async fn check_all(kubernetes: &Kubernetes) {
    only_what_is_talos_s_alone_may_go(kubernetes).await;
    each_object_is_judged_again_before_it_goes(kubernetes).await;
    a_namespace_in_a_manifest_is_read_as_the_server_reads_it(kubernetes).await;
}

async fn leftovers(kubernetes: &Kubernetes, prefix: &str, wanted: &[ObjectId]) -> Leftovers {
    let mut all = kubernetes.leftovers(wanted, &[]).await.unwrap();
    all.doomed.retain(|doomed| doomed.object.name.starts_with(prefix));
    all.kept.retain(|kept| kept.object.name.starts_with(prefix));
    all
}

fn names(doomed: &[Doomed]) -> Vec<String> {
    doomed.iter().map(|doomed| doomed.object.to_string()).collect()
}

fn reasons(kept: &[Kept]) -> String {
    kept.iter().map(|kept| format!("{}: {}\n", kept.object.name, kept.reason)).collect()
}

async fn list(kubernetes: &Kubernetes, key: &str) {
    merge(kubernetes, CONFIG_MAPS, INVENTORY, json!({"data": {key: ""}})).await;
}

async fn only_what_is_talos_s_alone_may_go(kubernetes: &Kubernetes) {
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "1"});
    for (name, metadata) in [
        ("a-argo", json!({"annotations": {"argocd.argoproj.io/tracking-id": "app"}})),
        ("a-edited", json!({"labels": {"app.kubernetes.io/managed-by": "Helm"}})),
        ("a-finalizer", json!({"finalizers": ["example.com/clean-up"]})),
        ("a-flux", json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}})),
        ("a-helm", json!({"annotations": {"meta.helm.sh/release-name": "app"}})),
        ("a-inventory", json!({"annotations": {OWNER: "another"}})),
        ("a-owned", json!({"ownerReferences": [owner]})),
        ("a-shared", json!({})),
    ] {
        sync(kubernetes, &[&config_map(name, json!({}))]).await;
        merge(kubernetes, CONFIG_MAPS, name, json!({"metadata": metadata})).await;
    }
    let apply = Request::apply(CONFIG_MAPS, "a-shared", &config_map("a-shared", json!({"a": "1"})));
    kubernetes.send(apply.with("fieldManager", "pulumi")).await.unwrap();
    // Talos lists these two without marking them.
    kubernetes.send(Request::create(CONFIG_MAPS, &config_map("a-found", json!({"a": "1"})))).await.unwrap();
    post(kubernetes, CONFIG_MAPS, &config_map("a-old", json!({"a": "1"}))).await.unwrap();
    list(kubernetes, "kube-system_a-found__ConfigMap").await;
    list(kubernetes, "kube-system_a-old__ConfigMap").await;
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let kind = json!({"kind": "Thing", "plural": "a-things"});
    let spec = json!({"group": "example.com", "scope": "Cluster", "names": kind, "versions": [version]});
    let definition =
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "a-things.example.com", "spec", spec);
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a-space"}});
    sync(kubernetes, &[&definition, &namespace, &job("a-job", json!([]))]).await;

    let found = leftovers(kubernetes, "a-", &[]).await;
    let doomed = ["ConfigMap kube-system/a-edited", "ConfigMap kube-system/a-old", "Job kube-system/a-job"];
    assert_eq!(names(&found.doomed), doomed);
    assert_eq!(
        reasons(&found.kept),
        "a-argo: Argo CD manages it\n\
         a-finalizer: it has a finalizer, so more may go with it\n\
         a-flux: Flux manages it\n\
         a-found: nothing shows that Talos created it\n\
         a-helm: Helm manages it\n\
         a-inventory: another inventory has it\n\
         a-owned: another object owns it\n\
         a-shared: pulumi manages it too\n\
         a-things.example.com: every object of its kind would go with it\n\
         a-space: all that is in it would go with it\n"
    );
    assert_eq!(reasons(&kubernetes.prune_manifests(&[], &found.doomed).await.unwrap()), "");
    let after = leftovers(kubernetes, "a-", &[]).await;
    assert_eq!((after.doomed, after.lists_deleted, reasons(&after.kept)), (vec![], false, reasons(&found.kept)));
    // Without a policy for its pods, a Job would wait for the garbage collector to orphan them.
    assert_eq!(kubernetes.get("/apis/batch/v1/namespaces/kube-system/jobs", "a-job").await.unwrap(), None);
}

async fn each_object_is_judged_again_before_it_goes(kubernetes: &Kubernetes) {
    let objects = ["b-adopted", "b-anew", "b-back", "b-gone", "b-plain"].map(|name| config_map(name, json!({})));
    kubernetes.sync_manifests(&objects).await.unwrap();
    let approved = leftovers(kubernetes, "b-", &[]).await.doomed;
    assert_eq!(approved.len(), 5);

    let release = json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "app"}}});
    let seen = live(kubernetes, CONFIG_MAPS, "b-adopted").await;
    merge(kubernetes, CONFIG_MAPS, "b-adopted", release).await;
    assert!(kubernetes.send(Request::delete_as_seen(CONFIG_MAPS, "b-adopted", &seen)).await.unwrap_err().has_code(409));
    for name in ["b-anew", "b-gone"] {
        kubernetes.send(Request::delete(CONFIG_MAPS, name)).await.unwrap();
    }
    sync(kubernetes, &[&objects[1], &config_map("b-unnamed", json!({}))]).await;
    assert!(leftovers(kubernetes, "b-", &[]).await.lists_deleted);

    let spared = kubernetes.prune_manifests(&[ObjectId::of(&objects[2])], &approved).await.unwrap();
    assert_eq!(
        reasons(&spared),
        "b-back: a manifest has it\nb-adopted: Helm manages it\nb-anew: it has been created anew\n"
    );
    let inventory = live(kubernetes, CONFIG_MAPS, INVENTORY).await;
    for name in ["b-adopted", "b-anew", "b-back", "b-gone", "b-plain", "b-unnamed"] {
        let stays = !["b-gone", "b-plain"].contains(&name);
        assert_eq!(kubernetes.get(CONFIG_MAPS, name).await.unwrap().is_some(), stays, "{name}");
        assert_eq!(inventory["data"][format!("kube-system_{name}__ConfigMap")].is_string(), stays, "{name}");
    }
}

async fn a_namespace_in_a_manifest_is_read_as_the_server_reads_it(kubernetes: &Kubernetes) {
    let mut role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "c-talos:reader", "rules", json!([]));
    let plain = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c-plain"}});
    sync(kubernetes, &[&role, &plain]).await;
    list(kubernetes, "kube-system_c-talos__reader_rbac.authorization.k8s.io_ClusterRole").await;
    role["metadata"]["namespace"] = Value::Null;
    assert_eq!(leftovers(kubernetes, "c-", &[&role, &plain].map(ObjectId::of)).await.doomed, []);

    let doomed = leftovers(kubernetes, "c-", &[]).await.doomed;
    assert_eq!(names(&doomed), ["ClusterRole c-talos:reader", "ConfigMap default/c-plain"]);
    kubernetes.prune_manifests(&[], &doomed).await.unwrap();
    assert_eq!(kubernetes.get(ROLES, "c-talos:reader").await.unwrap(), None);
    assert!(!live(kubernetes, CONFIG_MAPS, INVENTORY).await["data"].to_string().contains("_c-"));
}
