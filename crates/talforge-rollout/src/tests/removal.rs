//! `reset`, and recovery from a lost quorum.

use serde_json::json;
use talforge_sim::Fault;

use super::lab::Command::{Apply, Recover, Reset, ResetAll, Up};
use super::lab::{Draft, Lab, assert_says, transcript};

async fn cluster() -> Lab {
    Lab::running(Draft::new("cp-1 cp-2 cp-3 w-1", "v1.13.9", "v1.35.2")).await
}

async fn has_node(lab: &Lab, name: &str) -> bool {
    lab.get(&format!("/api/v1/nodes/{name}")).await["kind"] == "Node"
}

#[tokio::test]
async fn a_reset_node_is_gone_from_the_cluster_and_can_be_added_again() {
    let lab = cluster().await;
    lab.operator.picking("cp-1 w-1").succeed(Reset).await;
    for name in ["cp-1", "w-1"] {
        let state = lab.sim.node(name).state();
        assert!(!state.configured && state.installed_on.is_some() && !has_node(&lab, name).await, "{name}");
    }
    assert_eq!((lab.sim.etcd().members.len(), lab.sim.etcd().quorum_losses), (2, 0));
    lab.run(Apply).await;
    lab.assert_converged("after adding them again").await;
}

#[tokio::test]
async fn a_reset_that_is_killed_at_any_step_is_finished_by_the_next() {
    for step in 1.. {
        let lab = cluster().await;
        let mut operator = lab.operator.picking("cp-1");
        operator.timing.lease = std::time::Duration::from_secs(1);
        tokio::select! {
            () = lab.sim.interrupt_after(step) => {}
            _ = operator.succeed(Reset) => return assert!(step > 5),
        }
        operator.succeed(Reset).await;
        assert!(!lab.sim.node("cp-1").state().configured && !has_node(&lab, "cp-1").await, "step {step}");
        assert_eq!((lab.sim.etcd().members.len(), lab.sim.etcd().quorum_losses), (2, 0), "step {step}");
    }
}

#[tokio::test]
async fn a_dead_control_plane_is_removed_but_a_live_one_beside_it_is_not() {
    let lab = cluster().await;
    lab.sim.node("cp-3").inject(Fault::PowerOff);
    assert_says(&lab.operator.picking("cp-2").fail(Reset).await, "etcd would lose its quorum");
    let plan = lab.operator.picking("cp-3").succeed(Reset).await;
    assert_says(&transcript(&plan), "it is not wiped");
    assert_eq!(lab.sim.etcd().members, ["cp-1", "cp-2"]);
    assert!(!has_node(&lab, "cp-3").await);
}

#[tokio::test]
async fn the_last_member_goes_only_with_the_whole_cluster() {
    let lab = cluster().await;
    assert_says(&lab.operator.picking("cp-1 cp-2 cp-3").fail(Reset).await, "it is the last member of etcd");
    assert_eq!(lab.changes(), [""; 0]);
    lab.run(ResetAll).await;
    assert!(lab.sim.nodes().all(|node| !node.state().configured));
    lab.run(Up).await;
}

#[tokio::test]
async fn a_lost_quorum_is_recovered_from_a_snapshot() {
    let mut lab = cluster().await;
    let marker = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "marker"}});
    lab.sim.request("POST", "/api/v1/namespaces/default/configmaps", marker).await;
    let (_, snapshot) = lab.operator.open(Apply).0.snapshot(false).await.unwrap();
    assert_says(&lab.operator.fail(Recover(snapshot.clone())).await, "etcd has a quorum");
    lab.sim.request("DELETE", "/api/v1/namespaces/default/configmaps/marker", json!({})).await;

    ["cp-1", "cp-3"].iter().for_each(|name| lab.sim.node(name).inject(Fault::PowerOff));
    assert_says(&lab.operator.fail(Recover(snapshot.clone())).await, "cp-1: it does not answer");
    assert_eq!(lab.changes().iter().filter(|call| call.contains("Reset")).count(), 0);

    lab.edit().drop_node("cp-1");
    lab.edit().drop_node("cp-3");
    lab.run(Recover(snapshot)).await;
    assert_eq!(lab.sim.etcd().members, ["cp-2"]);
    assert!(["cp-2", "w-1"].iter().all(|name| lab.sim.node(name).state().status.is_ready()));
    assert_eq!(lab.get("/api/v1/namespaces/default/configmaps/marker").await["kind"], "ConfigMap");
}
