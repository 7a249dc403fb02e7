//! `reset`, and recovery from a lost quorum.

use std::time::Duration;

use serde_json::json;
use talforge_sim::Fault;

use super::lab::Command::{Apply, Recover, Reset, ResetAll, ResetUnlisted, Up};
use super::lab::{Draft, Lab, assert_says, transcript};
use crate::Request;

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
        operator.timing.lease = Duration::from_secs(1);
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
    let snapshot = lab.operator.snapshot().await;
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

#[tokio::test]
async fn a_dead_member_that_the_project_has_dropped_fails_the_plan_and_goes_by_name() {
    let mut lab = cluster().await;
    lab.sim.node("cp-3").inject(Fault::PowerOff);
    lab.edit().drop_node("cp-3");
    assert_says(
        &transcript(&lab.operator.plan(Apply).await),
        "skipped: etcd has a member that the project does not list: cp-3",
    );

    let message = lab.operator.fail(ResetUnlisted("cp-4")).await;
    assert!(message.contains("no node `cp-4`") && !message.contains("cp-1"), "{message}");
    lab.run(ResetUnlisted("CP-3.example.com")).await;
    assert_eq!(lab.sim.etcd().members, ["cp-1", "cp-2"]);
    assert!(!has_node(&lab, "cp-3").await);
    lab.assert_converged("without it").await;
}

#[tokio::test]
async fn the_node_of_a_live_machine_is_not_deleted_by_name() {
    let mut lab = cluster().await;
    lab.edit().drop_node("w-1");
    assert_says(&lab.operator.fail(ResetUnlisted("w-1")).await, "its Node is Ready");
}

#[tokio::test]
async fn a_change_of_leader_does_not_end_a_reset() {
    let lab = cluster().await;
    lab.sim.nodes().for_each(|node| node.inject(Fault::LeaderChange));
    lab.operator.picking("cp-2").succeed(Reset).await;
    assert_eq!(lab.sim.etcd().members, ["cp-1", "cp-3"]);
}

#[tokio::test]
async fn a_partition_of_etcds_own_goes_with_a_reset() {
    let mut draft = Draft::new("cp-1", "v1.14.1", "v1.35.2");
    draft.fragment("all/etcd", "{apiVersion: v1alpha1, kind: VolumeConfig, name: ETCD, provisioning: {maxSize: 2GiB}}");
    let lab = Lab::running(draft).await;
    assert!(lab.sim.node("cp-1").state().volumes.iter().any(|id| id == "ETCD"));
    lab.run(ResetAll).await;
    assert!(!lab.sim.node("cp-1").state().has_etcd_data);
}

#[tokio::test]
async fn a_wipe_of_the_system_disk_names_every_disk_that_goes() {
    let mut draft = Draft::new("cp-1", "v1.13.9", "v1.35.2");
    let elsewhere = r#"{apiVersion: v1alpha1, kind: VolumeConfig, name: EPHEMERAL, provisioning: {diskSelector: {match: 'disk.dev_path == "/dev/sdb"'}}}"#;
    draft.fragment("all/ephemeral", elsewhere);
    let disks = ["/dev/sda", "/dev/sdb", "/dev/sdc"].map(str::to_owned);
    let lab = Lab::with(draft, Default::default(), |machine| machine.disks = disks.to_vec()).await;
    lab.provision(|_| true).await;
    let request = Request::Reset { whole_disk: true, everything: true, unlisted: Vec::new() };
    let plan = transcript(&crate::plan(&request, &lab.operator.open(ResetAll).0.observe().await));
    assert_eq!(disks.map(|disk| plan.contains(&format!("erases all of {disk}"))), [true, true, false], "{plan}");
}

#[tokio::test]
async fn a_cluster_on_the_oldest_release_has_a_quorum_and_is_not_recovered() {
    let lab = Lab::running(Draft::new("cp-1 cp-2 cp-3", "v1.3.7", "v1.26.3")).await;
    let (cluster, _) = lab.operator.open(Apply);
    assert_eq!(cluster.observe().await.status().etcd.map(|etcd| etcd.healthy), Some(3));
    let snapshot = lab.operator.snapshot().await;
    assert_says(&lab.operator.fail(Recover(snapshot)).await, "etcd has a quorum");
}

#[tokio::test]
async fn nothing_is_recovered_while_kubernetes_answers_though_no_member_can_be_asked() {
    let mut lab = Lab::running(Draft::new("cp-1 cp-2", "v1.13.9", "v1.35.2")).await;
    let snapshot = lab.operator.snapshot().await;
    // The project leads to a spare machine, and has lost sight of the control planes that run.
    let spare = Lab::bare(Draft::new("cp-1", "v1.13.9", "v1.35.2")).await;
    lab.edit().unset("mac").set_on("cp-1", "address", spare.sim.node("cp-1").address()).drop_node("cp-2");
    assert_says(&lab.operator.fail(Recover(snapshot)).await, "etcd may still have a quorum: Kubernetes answers");
}

#[tokio::test]
async fn a_restore_that_fails_says_so_at_once() {
    let mut lab = Lab::running(Draft::new("cp-1 cp-2", "v1.13.9", "v1.35.2")).await;
    let snapshot = lab.operator.snapshot().await;
    lab.sim.node("cp-2").inject(Fault::PowerOff);
    lab.edit().drop_node("cp-2");
    lab.sim.node("cp-1").inject(Fault::FailRestore);
    lab.sim.until(|| !lab.sim.node("cp-1").state().status.is_ready()).await;
    let message = lab.operator.brisk().fail(Recover(snapshot)).await;
    assert!(message.contains("snapshot") && !message.contains("still stuck"), "{message}");
}
