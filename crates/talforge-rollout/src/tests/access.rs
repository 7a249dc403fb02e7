//! Runs that have client files in place of the bundle.

use std::time::Duration;

use serde_json::{Value, json};
use talforge_config::go::base64;
use talforge_secrets::pki::YEAR;
use talforge_secrets::{Kubeconfig, Talosconfig, bundle};
use talforge_sim::{Fault, RealKubernetes};

use super::lab::Command::Reboot;
use super::lab::{Draft, Lab, Operator, SECRETS, assert_says, kubernetes_ca, transcript};
use crate::observe::NoConfig;
use crate::snapshot::Source;

/// Somebody with a talosconfig of this role, and perhaps a kubeconfig.
fn with_files(lab: &Lab, role: &str, kubeconfig: Option<String>) -> Operator {
    let write = |text: String| {
        let path = lab.operator.folder.with_file_name(fastrand::u64(..).to_string());
        fs_err::write(&path, text).unwrap();
        path
    };
    let mut operator = lab.operator.clone();
    operator.talosconfig = Some(write(Talosconfig::issue("lab", &SECRETS, &[role], YEAR).unwrap().to_yaml()));
    operator.kubeconfig = kubeconfig.map(write);
    operator
}

fn admin(server: &str) -> Option<String> {
    Some(Kubeconfig::issue("lab", server, &SECRETS, YEAR).unwrap().to_yaml())
}

fn reboots(lab: &Lab) -> usize {
    lab.changes().iter().filter(|call| call.contains(" Reboot")).count()
}

#[tokio::test]
async fn the_least_role_suffices_on_every_release() {
    for (talos, kubernetes, etcd) in
        [("v1.8.4", "v1.31.2", "member"), ("v1.13.9", "v1.35.2", "leader"), ("v1.14.1", "v1.35.2", "leader")]
    {
        let lab = Lab::running(Draft::new("cp-1 w-1", talos, kubernetes)).await;
        let seen = with_files(&lab, "os:reader", None).open(Reboot).0.observe().await;
        assert!(matches!(seen.nodes[0].running().unwrap().config, Err(NoConfig::Denied)), "{talos}");
        let status = seen.status();
        assert!(status.nodes.iter().all(|node| node.ready && node.remarks.is_empty()), "{talos}");
        assert_eq!(status.nodes[0].etcd, Some(etcd), "{talos}");

        let cluster = with_files(&lab, "os:etcd:backup", None).open(Reboot).0;
        assert!(cluster.snapshot(Source::Etcd, &[], || Ok(Vec::new())).await.unwrap().summary.has_hash, "{talos}");

        let plan = with_files(&lab, "os:operator", admin(&lab.sim.endpoint())).succeed(Reboot).await;
        assert_says(&transcript(&plan), "only os:admin sees a staged config");
        assert_eq!(reboots(&lab), 2, "{talos}");
        lab.assert_converged(talos).await;
    }
}

#[tokio::test]
async fn an_operator_is_held_to_the_same_checks() {
    let mut lab = Lab::running(Draft::new("cp-1 cp-2 cp-3 w-1", "v1.13.9", "v1.35.2")).await;
    let server = lab.sim.endpoint();
    assert_says(&with_files(&lab, "os:operator", None).fail(Reboot).await, "Kubernetes was not asked");
    lab.sim.node("cp-3").inject(Fault::Alarm);
    assert_says(&with_files(&lab, "os:operator", admin(&server)).fail(Reboot).await, "etcd has an alarm");
    lab.edit().set_on("w-1", "mac", "'52:54:00:00:00:01'");
    let mut operator = with_files(&lab, "os:operator", None).picking("w-1");
    operator.lock = false;
    assert_says(&operator.fail(Reboot).await, "is another one");
    assert_eq!(reboots(&lab), 0);
    operator.draft.unset("mac");
    operator.succeed(Reboot).await;
    assert_eq!(reboots(&lab), 1);
}

#[tokio::test]
async fn a_reboot_that_one_role_began_is_finished_by_the_other() {
    for (first, second, sent) in [(0, 0, 0), (0, 0, 1), (0, 1, 0), (0, 1, 1), (1, 0, 0)] {
        let mut lab = Lab::running(Draft::new("cp-1 w-1", "v1.13.9", "v1.35.2")).await;
        lab.operator.timing.lease = Duration::from_secs(1);
        let people = [with_files(&lab, "os:operator", admin(&lab.sim.endpoint())), lab.operator.clone()];
        let people = people.map(|person| person.picking("w-1"));
        let is_noted = async || lab.get("/api/v1/nodes/w-1").await.to_string().contains("talforge.dev/step");
        let has_written_note = || lab.sim.calls().iter().any(|call| call.method == "PATCH /api/v1/nodes/w-1");
        tokio::select! {
            biased;
            () = lab.sim.until(|| has_written_note() && reboots(&lab) >= sent) => {}
            _ = people[first].succeed(Reboot) => panic!("it left no note"),
        }
        people[second].succeed(Reboot).await;
        assert!(reboots(&lab) == 1 && !is_noted().await, "{first}, {second}, {sent}");
    }
}

#[tokio::test]
async fn a_kubeconfig_leads_only_to_this_cluster() {
    let draft = Draft::new("cp-1 w-1", "v1.13.9", "v1.35.2");
    let (mut lab, twin) = (Lab::running(draft.clone()).await, Lab::running(draft).await);
    let foreign = Kubeconfig::issue("lab", &lab.sim.endpoint(), &bundle::quick(), YEAR).unwrap().to_yaml();
    assert_says(&with_files(&lab, "os:operator", Some(foreign)).fail(Reboot).await, "may be another cluster's");

    // Only the file says where Kubernetes is, and the twin has the same CA and the same names.
    lab.edit().set("endpoint", "https://127.0.0.1:1");
    let astray = with_files(&lab, "os:operator", admin(&twin.sim.endpoint()));
    assert_says(&astray.fail(Reboot).await, "shows no pod of these control planes");
    assert!(reboots(&lab) == 0 && !twin.sim.calls().iter().any(|call| call.changes && call.node == "kubernetes"));
    with_files(&lab, "os:operator", admin(&lab.sim.endpoint())).picking("w-1").succeed(Reboot).await;
}

/// The objects that the docs tell people to apply.
fn documented_rules() -> Vec<Value> {
    let page = fs_err::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/access.md")).unwrap();
    let text = page.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let documents = talforge_config::yaml::parse(&talforge_config::Source::new("access.md", text)).unwrap();
    documents.iter().map(|document| document.to_json()).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd and kube-apiserver"]
async fn real_rbac_allows_what_the_docs_grant_and_no_more() {
    let real = RealKubernetes::start(&kubernetes_ca()).await.unwrap();
    let options =
        talforge_sim::Options { kubernetes: talforge_sim::Kubernetes::External(real.address()), ..Default::default() };
    let lab = Lab::with(Draft::new("cp-1 w-1", "v1.13.9", "v1.34.1"), options, |_| {}).await;
    lab.provision(|_| true).await;
    let server = lab.sim.endpoint();
    let user = |groups: &[&str]| {
        let file = Kubeconfig::issue_for("ana", groups, "lab", &server, &SECRETS, YEAR).unwrap().to_yaml();
        with_files(&lab, "os:operator", Some(file)).picking("w-1")
    };
    let create = async |path: &str, object: Value| {
        let (code, answer) = lab.sim.request("POST", path, object).await;
        assert_eq!(code, 201, "{answer}");
        answer
    };
    for object in documented_rules() {
        let scope = object["metadata"]["namespace"].as_str().map(|name| format!("namespaces/{name}/"));
        let kind = object["kind"].as_str().unwrap().to_lowercase();
        create(&format!("/apis/rbac.authorization.k8s.io/v1/{}{kind}s", scope.unwrap_or_default()), object).await;
    }
    let pod =
        json!({"metadata": {"name": "app"}, "spec": {"nodeName": "w-1", "containers": [{"name": "a", "image": "a"}]}});
    create("/api/v1/namespaces/default/pods", pod).await;

    assert_says(&user(&[]).fail(Reboot).await, r#"User "ana" cannot"#);
    let reader = user(&["a", "b", "talforge:readers"]);
    assert!(reader.open(Reboot).0.observe().await.kubernetes.is_ok());
    assert_says(&reader.fail(Reboot).await, r#"resource "leases""#);
    let operator = user(&["talforge:operators"]);
    assert_says(&operator.open(Reboot).0.kubernetes.delete_node("w-1").await.unwrap_err().to_string(), "(403)");
    operator.succeed(Reboot).await;
    assert_eq!((reboots(&lab), &lab.get("/api/v1/namespaces/default/pods/app").await["code"]), (1, &json!(404)));

    let accounts = "/api/v1/namespaces/kube-system/serviceaccounts";
    create(accounts, json!({"metadata": {"name": "job"}})).await;
    let token = create(&format!("{accounts}/job/token"), json!({"spec": {}})).await["status"]["token"].clone();
    let error_with = async |token: &Value| {
        let cluster = json!({"server": server, "certificate-authority-data": base64::encode(&SECRETS.kubernetes.crt)});
        let file = json!({"clusters": [{"cluster": cluster}], "users": [{"user": {"token": token}}], "contexts": [{"context": {}}]});
        with_files(&lab, "os:operator", Some(file.to_string())).fail(Reboot).await
    };
    assert_says(&error_with(&token).await, r#"User "system:serviceaccount:kube-system:job" cannot"#);
    assert_says(&error_with(&json!("wrong")).await, "(401)");
}
