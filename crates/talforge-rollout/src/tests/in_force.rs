//! A step is done only when its change is in force, and one that breaks a control plane reaches no second one.

use std::net::SocketAddr;

use serde_json::json;
use talforge_sim::{Fault, Machine};

use super::lab::Command::{Apply, Reboot};
use super::lab::{Draft, Lab, assert_says, transcript};

fn audit(level: &str) -> String {
    format!(
        "cluster: {{apiServer: {{auditPolicy: {{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{{level: {level}}}]}}}}}}"
    )
}

/// With the layout that has `cluster.apiServer`, and without the lint that would stop a bad audit policy.
fn draft(nodes: &str, talos: &str) -> Draft {
    let mut draft = Draft::new(nodes, talos, "v1.34.1");
    draft.set("contract", "v1.11").set("ignore", "[component-config]");
    draft
}

fn changed_nodes(lab: &Lab) -> Vec<String> {
    let calls = lab.sim.calls().into_iter().filter(|call| call.changes && call.node != "kubernetes");
    let mut nodes: Vec<_> = calls.map(|call| call.node).collect();
    nodes.dedup();
    nodes
}

#[tokio::test]
async fn a_change_that_breaks_the_api_server_stops_at_one_control_plane_in_every_run() {
    for talos in ["v1.11.6", "v1.14.1"] {
        let mut lab = Lab::running(draft("cp-1 cp-2 cp-3", talos)).await;
        lab.edit().fragment("controlplane/audit", &audit("Bogus"));
        for _ in 0..2 {
            let message = lab.operator.brisk().fail(Apply).await;
            assert_says(&message, "kube-apiserver");
            assert!(!message.contains("still stuck"), "{message}");
            assert_eq!(changed_nodes(&lab).len(), 1, "{message}");
        }
        lab.edit().fragment("controlplane/audit", &audit("Request"));
        lab.run(Apply).await;
        assert_eq!(lab.sim.api_outages(), 0);
        lab.assert_converged(talos).await;
    }
}

#[tokio::test]
async fn the_only_api_server_is_not_called_done_while_it_is_broken_and_is_mended_without_the_lock() {
    let mut lab = Lab::running(draft("cp-1", "v1.13.9")).await;
    lab.edit().fragment("controlplane/audit", &audit("Bogus"));
    assert_says(&lab.operator.brisk().fail(Apply).await, "kube-apiserver");
    // The node has the project's config now, and still there is something left to do.
    lab.operator.lock = false;
    assert_says(&lab.operator.brisk().fail(Apply).await, "cp-1: cannot wait until it is running");

    lab.edit().fragment("controlplane/audit", &audit("Request"));
    lab.run(Apply).await;
    lab.sim.until(|| lab.sim.node("cp-1").state().serves_kubernetes).await;
}

#[tokio::test]
async fn the_old_pod_does_not_pass_for_the_new_one() {
    let certificate = "cluster: {apiServer: {certSANs: [api.example.com]}}";
    for fragment in [&audit("Request"), certificate] {
        let mut lab = Lab::running(draft("cp-1 cp-2 cp-3", "v1.13.9")).await;
        lab.sim.nodes().for_each(|node| node.inject(Fault::SlowPods));
        lab.edit().fragment("controlplane/change", fragment);
        assert_says(&lab.operator.impatient().fail(Apply).await, "it has not started with the new settings");
        assert_eq!(changed_nodes(&lab).len(), 1);
    }
}

#[tokio::test]
async fn a_rebooted_control_plane_is_not_well_before_it_has_its_pods() {
    let lab = Lab::running(draft("cp-1 cp-2 cp-3", "v1.13.9")).await;
    lab.sim.nodes().for_each(|node| node.inject(Fault::SlowPods));
    assert_says(&lab.operator.impatient().fail(Reboot).await, "kube-apiserver");
    assert_eq!((changed_nodes(&lab).len(), lab.sim.api_outages()), (1, 0));
}

#[tokio::test]
async fn the_endpoint_moves_to_one_that_is_not_up_yet() {
    let own_server = |machine: &mut Machine| machine.api_server_address = Some(SocketAddr::from(([127, 0, 0, 1], 0)));
    let mut lab = Lab::with(draft("cp-1 cp-2 cp-3 w-1", "v1.13.9"), Default::default(), own_server).await;
    lab.provision(|_| true).await;
    let endpoint = format!("https://{}", lab.sim.node("cp-3").machine().api_server_address.unwrap());
    lab.edit().set("endpoint", &endpoint);
    assert_says(&transcript(&lab.run(Apply).await), "needs disrupt");
    assert!(lab.sim.nodes().all(|node| node.config().unwrap().contains(&endpoint)));
    lab.assert_converged("at the new endpoint").await;
}

#[tokio::test]
async fn kubernetes_is_reached_where_the_cluster_has_it_when_the_projects_endpoint_is_dead() {
    let mut lab = Lab::running(draft("cp-1 w-1", "v1.13.9")).await;
    lab.edit().set("endpoint", "https://127.0.0.1:1");
    assert_eq!(lab.operator.open(Apply).0.observe().await.status().kubernetes_error, None);
    lab.operator.picking("w-1").succeed(Reboot).await;
}

#[tokio::test]
async fn a_manifest_that_comes_late_is_waited_for() {
    let mut lab = Lab::running(draft("cp-1", "v1.13.9")).await;
    lab.sim.node("cp-1").inject(Fault::SlowManifests);
    lab.edit().fragment("controlplane/extra", "cluster: {extraManifests: ['https://example.com/late.yaml']}");
    assert_says(&lab.operator.impatient().fail(Apply).await, "Talos has not fetched https://example.com/late.yaml");
    lab.sim.node("cp-1").heal();
    assert_says(&transcript(&lab.run(Apply).await), "sync the bootstrap manifests");
}

#[tokio::test]
async fn a_reboot_without_a_drain_gets_past_a_budget_and_is_another_plan() {
    let lab = Lab::running(draft("cp-1", "v1.13.9")).await;
    lab.sim.node("cp-1").inject(Fault::BlockDrain);
    let mut operator = lab.operator.clone();
    operator.drains = false;
    let drained = lab.operator.plan(Reboot).await;
    let plan = operator.succeed(Reboot).await;
    assert_says(&transcript(&plan), "cp-1  reboot (reboots)\n          ! it is not drained");
    assert_ne!(plan.digest, drained.digest);
    assert!(lab.sim.calls().iter().all(|call| !call.method.contains("eviction")));
    lab.assert_converged("after the reboot").await;
}

#[tokio::test]
async fn an_upgrade_that_is_resumed_keeps_the_release_to_fall_back_on() {
    let mut lab = Lab::running(draft("cp-1 w-1", "v1.13.9")).await;
    lab.edit().set_on("w-1", "talos", "v1.14.1");
    let mut operator = lab.operator.picking("w-1");
    operator.timing.lease = std::time::Duration::from_secs(1);
    let upgrades = || lab.sim.calls().iter().filter(|call| call.method.ends_with("Upgrade")).count();
    let killed_after_the_note = async {
        lab.sim.until(|| upgrades() == 1).await;
        lab.sim.interrupt_after(1).await;
    };
    tokio::select! {
        () = killed_after_the_note => {}
        _ = operator.succeed(Apply) => panic!("it ended before the kill"),
    }
    operator.succeed(Apply).await;
    assert_eq!(upgrades(), 1);
    lab.assert_converged("after the upgrade").await;
}

#[tokio::test]
async fn a_note_that_cannot_be_read_stops_the_run() {
    let lab = Lab::running(draft("cp-1 w-1", "v1.13.9")).await;
    let note = json!({"metadata": {"annotations": {"talforge.dev/step": "{\"step\": \"from-the-future\"}"}}});
    lab.sim.request("PATCH", "/api/v1/nodes/w-1", note).await;
    assert_says(&lab.operator.picking("w-1").fail(Reboot).await, "cannot be read");
    assert_eq!(lab.changes(), [""; 0]);
    let status = lab.operator.picking("w-1").open(Reboot).0.observe().await.status();
    assert_says(&status.nodes[0].remarks.join("; "), "cannot read");
}
