//! The etcd service between a boot and a healthy member.

use talforge_api::{Code, EtcdData, Reset, Stage, Wipe};
use talforge_sim::Fault;

use crate::support::{Cluster, code, installer, machines, version};

/// Control planes that are installed and wait to join.
async fn waiting(release: &str, names: &[&str]) -> Cluster {
    let cluster = Cluster::stopped(machines(release, names)).await;
    for name in names {
        cluster.install(name, "").await;
    }
    cluster.pass(90).await;
    cluster
}

#[tokio::test]
async fn after_a_bootstrap_the_stage_is_running_while_the_folder_is_still_empty() {
    let cluster = Cluster::stopped(machines("v1.14.1", &["cp"])).await;
    let (client, node) = (cluster.client("cp"), cluster.sim.node("cp"));
    node.inject(Fault::SlowPull);
    cluster.install("cp", "").await;
    cluster.pass(90).await;
    assert_eq!((node.state().status.stage, client.etcd_data().await), (Stage::Booting, Ok(EtcdData::Empty)));

    client.bootstrap().await.unwrap();
    cluster.pass(300).await;
    assert_eq!((node.state().status.stage, node.state().has_etcd_data), (Stage::Running, false));
    assert_eq!(cluster.etcd_service("cp").await.message, "Running pre state");
    assert_eq!((client.etcd_data().await, client.earlier_life().await), (Ok(EtcdData::Present), Ok(None)));
    assert_eq!(
        node.state().status.to_string(),
        "running: kubelet not running, etcd not running; node \"cp\" status is not available yet"
    );

    node.heal();
    cluster.pass(120).await;
    assert!(cluster.is_ready("cp") && client.earlier_life().await.unwrap().is_some());
}

#[tokio::test]
async fn a_second_bootstrap_leaves_etcd_finished_until_a_reboot() {
    let cluster = waiting("v1.14.1", &["cp"]).await;
    let client = cluster.client("cp");
    client.bootstrap().await.unwrap();
    cluster.pass(5).await;
    assert_eq!(code(client.bootstrap().await), Some(Code::AlreadyExists));
    cluster.pass(2 * 3600).await;
    let etcd = cluster.etcd_service("cp").await;
    assert_eq!((etcd.state.as_str(), etcd.message.as_str()), ("Finished", "Bootstrap requested"));
    assert_eq!(cluster.sim.etcd().bootstraps, 2);

    cluster.reboot("cp").await;
    assert!(cluster.is_ready("cp"));
}

#[tokio::test]
async fn joining_ends_after_half_an_hour_and_starts_again_when_the_boot_times_out() {
    let cluster = waiting("v1.13.9", &["cp-1", "cp-2"]).await;
    cluster.pass(29 * 60).await;
    assert_eq!(cluster.etcd_service("cp-2").await.state, "Preparing");
    cluster.pass(60).await;
    assert_eq!(cluster.etcd_service("cp-2").await.state, "Failed");
    assert_eq!(cluster.client("cp-2").etcd_gave_up().await, Ok(true));

    cluster.client("cp-1").bootstrap().await.unwrap();
    cluster.pass(38 * 60).await;
    assert_eq!(cluster.sim.etcd().members, ["cp-1"]);
    cluster.pass(5 * 60).await;
    assert_eq!((cluster.sim.node("cp-2").state().boots, cluster.is_ready("cp-2")), (3, true));
}

#[tokio::test]
async fn a_failed_restore_shows_only_in_the_service_of_a_machine_that_is_running() {
    let cluster = Cluster::stopped(machines("v1.14.1", &["cp"])).await.provisioned().await;
    let (client, node) = (cluster.client("cp"), cluster.sim.node("cp"));
    let snapshot = client.etcd_snapshot(Vec::new()).await.unwrap();
    let ca = cluster.secrets.kubernetes.crt.as_bytes();
    assert!(snapshot.windows(ca.len()).any(|window| window == ca), "a snapshot holds its cluster's CA");
    client.reset(Reset { graceful: false, reboot: true, wipe: Wipe::Ephemeral }).await.unwrap();
    cluster.pass(90).await;
    assert_eq!(client.earlier_life().await, Ok(None));

    node.inject(Fault::FailRestore);
    client.etcd_recover(std::io::Cursor::new(snapshot.clone()), false).await.unwrap();
    assert!(cluster.verdict("cp").await.contains("error recovering from the snapshot"));
    assert_eq!((node.state().status.stage, cluster.sim.etcd().bootstraps), (Stage::Running, 1));
    client.etcd_recover(std::io::Cursor::new(snapshot), false).await.unwrap();
    cluster.pass(120).await;
    assert!(cluster.is_ready("cp"));
}

#[tokio::test]
async fn a_learner_gives_its_status_and_refuses_the_rest() {
    let cluster = waiting("v1.12.6", &["cp-1", "cp-2"]).await;
    let (first, learner) = (cluster.client("cp-1"), cluster.client("cp-2"));
    cluster.sim.node("cp-2").inject(Fault::StayLearner);
    first.bootstrap().await.unwrap();
    cluster.pass(120).await;
    assert!(learner.etcd_status().await.unwrap().is_learner && !cluster.etcd_service("cp-2").await.healthy);
    assert!(learner.etcd_members().await.unwrap_err().to_string().ends_with("rpc not supported for learner"));

    let id = first.etcd_members().await.unwrap()[1].id;
    cluster.sim.node("cp-1").inject(Fault::LeaderChange);
    let error = first.etcd_remove_member(id).await.unwrap_err();
    assert_eq!((error.code(), error.may_pass()), (Some(Code::Unknown), true));
    first.etcd_remove_member(id).await.unwrap();
}

#[tokio::test]
async fn a_member_has_the_short_hostname_as_it_is_written() {
    let patch = "machine: {network: {hostname: CP-One.example.org}, kubelet: {registerWithFQDN: true}}";
    let cluster = Cluster::stopped(machines("v1.3.7", &["cp"])).await.provisioned_with(patch).await;
    let client = cluster.client("cp");
    let member = client.etcd_members().await.unwrap().remove(0);
    assert_eq!((member.hostname.as_str(), member.peer_urls), ("CP-One", vec!["https://127.0.0.1:2380".to_owned()]));
    assert_eq!(client.nodename().await.unwrap().as_deref(), Some("cp-one.example.org"));
    // Both calls came with v1.4.
    assert_eq!([code(client.etcd_status().await), code(client.etcd_alarms().await)], [Some(Code::Unimplemented); 2]);
}

#[tokio::test]
async fn an_etcd_that_is_older_than_its_data_does_not_start() {
    const KUBELET: &str = "machine: {kubelet: {image: 'r.invalid/kubelet:v1.33.0'}}";
    let cluster = Cluster::stopped(machines("v1.11.6", &["cp"])).await.provisioned_with(KUBELET).await;
    cluster.client("cp").upgrade_legacy_to(&installer("v1.10.9"), &version("v1.10.9")).await.unwrap();
    cluster.pass(180).await;
    assert!(cluster.verdict("cp").await.contains("invalid downgrade"));
    assert_eq!(cluster.sim.node("cp").state().release, version("v1.10.9"));

    cluster.pass(72 * 60).await;
    assert_eq!((cluster.sim.node("cp").state().release, cluster.is_ready("cp")), (version("v1.11.6"), true));
}
