//! Membership, quorum, snapshots and recovery.

use std::path::Path;

use serde_json::json;
use talforge_api::{AlarmType, Code, EtcdData, Reset, Wipe};
use talforge_sim::Fault;
use tokio::process::Command;

use crate::support::{Cluster, code, eventually};

const THREE: [&str; 3] = ["cp-1", "cp-2", "cp-3"];
const MAPS: &str = "/api/v1/namespaces/default/configmaps";

async fn wipe_etcd(cluster: &Cluster, names: &[&str]) {
    for name in names {
        cluster.client(name).reset(Reset { graceful: false, reboot: true, wipe: Wipe::Ephemeral }).await.unwrap();
    }
    for name in names {
        eventually(async || cluster.client(name).etcd_data().await == Ok(EtcdData::Empty)).await;
    }
}

#[tokio::test]
async fn leadership_alarms_and_quorum_follow_the_members() {
    let cluster = Cluster::ready("v1.12.6", &["cp-1", "cp-2", "cp-3", "worker"]).await;
    let first = cluster.client("cp-1");
    assert_eq!(code(cluster.client("worker").etcd_members().await), Some(Code::Unimplemented));
    assert_eq!(first.etcd_forfeit_leadership().await.unwrap().as_deref(), Some("cp-2"));
    assert_eq!(first.etcd_forfeit_leadership().await.unwrap(), None);
    let members = first.etcd_members().await.unwrap();
    assert_eq!(first.etcd_status().await.unwrap().leader, members[1].id);
    assert_eq!(first.etcd_alarms().await.unwrap(), []);
    cluster.sim.node("cp-3").inject(Fault::Alarm);
    assert_eq!(first.etcd_alarms().await.unwrap()[0].alarm(), AlarmType::Nospace);

    cluster.sim.node("cp-2").inject(Fault::PowerOff);
    assert_eq!(cluster.sim.etcd().quorum_losses, 0);
    assert!(first.etcd_leave().await.is_err(), "the last two that work must both stay");
    cluster.sim.node("cp-3").inject(Fault::DropOff);
    assert_eq!((cluster.sim.etcd().quorum_losses, first.etcd_status().await.unwrap().leader), (1, 0));
    assert_eq!(code(first.etcd_members().await), Some(Code::Unknown));
    assert!(first.services().await.unwrap().iter().any(|service| service.id == "etcd" && !service.healthy));

    cluster.sim.node("cp-3").heal();
    assert_eq!(code(first.etcd_remove_member(1).await), Some(Code::NotFound));
    first.etcd_remove_member(members[1].id).await.unwrap();
    first.etcd_leave().await.unwrap();
    assert_eq!(cluster.sim.etcd().members, ["cp-3"]);
    assert!(cluster.client("cp-3").etcd_leave().await.is_err(), "the last member cannot leave");
}

#[tokio::test]
async fn nothing_but_the_caller_stops_a_second_cluster() {
    let cluster = Cluster::ready("v1.14.1", &["cp-1", "cp-2"]).await;
    wipe_etcd(&cluster, &["cp-2"]).await;
    assert!(!cluster.machine("cp-2").bootstrap(&[cluster.sim.node("cp-1").address()]).await.unwrap());
    cluster.client("cp-2").bootstrap().await.unwrap();
    assert_eq!(cluster.sim.etcd().bootstraps, 2);
}

#[tokio::test]
async fn a_snapshot_brings_back_the_objects_of_its_time() {
    let cluster = Cluster::ready("v1.14.1", &THREE).await;
    let client = cluster.client("cp-2");
    cluster.sim.request("POST", MAPS, json!({"metadata": {"name": "before"}})).await;
    let snapshot = client.etcd_snapshot(Vec::new()).await.unwrap();
    cluster.sim.request("POST", MAPS, json!({"metadata": {"name": "after"}})).await;
    for name in THREE {
        cluster.sim.node(name).inject(Fault::Hang);
        cluster.client(name).reset(Reset { graceful: false, reboot: true, wipe: Wipe::Ephemeral }).await.unwrap();
    }
    cluster.until(|| cluster.sim.nodes().all(|node| !node.state().powered)).await;
    cluster.sim.nodes().for_each(|node| node.heal());
    eventually(async || client.etcd_data().await == Ok(EtcdData::Empty)).await;

    let mut damaged = snapshot.clone();
    damaged[5000] ^= 1;
    client.etcd_recover(std::io::Cursor::new(damaged), false).await.unwrap();
    let has_failed = |etcd: &talforge_api::Service| etcd.state == "Failed" && etcd.message.contains("hash");
    eventually(async || client.services().await.unwrap().iter().any(has_failed)).await;
    client.etcd_recover(std::io::Cursor::new(snapshot), false).await.unwrap();
    for name in THREE {
        cluster.until_ready(name, 3).await;
    }
    let maps = cluster.sim.request("GET", MAPS, ().into()).await.1;
    assert_eq!(
        maps["items"].as_array().unwrap().iter().map(|map| &map["metadata"]["name"]).collect::<Vec<_>>(),
        ["before"]
    );
}

async fn etcdctl(folder: &Path, arguments: &str) -> Option<String> {
    let output = Command::new("etcdctl").args(arguments.split(' ')).current_dir(folder).output().await.unwrap();
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn real_etcd_restores_our_snapshot_and_we_restore_its_own() {
    let cluster = Cluster::ready("v1.14.1", &["cp"]).await;
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    std::fs::write(folder.join("ours.db"), cluster.client("cp").etcd_snapshot(Vec::new()).await.unwrap()).unwrap();
    // etcd 3.6 moved the offline commands to etcdutl.
    let restore = ["snapshot", "restore", "ours.db", "--data-dir=data"];
    let restore = |program| std::process::Command::new(program).args(restore).current_dir(folder).output();
    let restored = restore("etcdutl").or_else(|_| restore("etcdctl")).unwrap();
    assert!(restored.status.success(), "{}", String::from_utf8_lossy(&restored.stderr));

    let ports = [0; 2].map(|_| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [clients, peers] = ports.map(|port| format!("http://{}", port.local_addr().unwrap()));
    let flags = format!(
        "--data-dir=data --listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers}"
    );
    let mut etcd = Command::new("etcd");
    let _etcd = etcd
        .args(flags.split(' '))
        .current_dir(folder)
        .stderr(std::process::Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let ask = async |arguments: &str| etcdctl(folder, &format!("--endpoints={clients} {arguments}")).await;
    eventually(async || ask("get /registry/nodes/cp").await.is_some_and(|node| node.contains("kubeletVersion"))).await;

    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "real", "namespace": "default"}});
    ask(&format!("put /registry/configmaps/default/real {map}")).await.unwrap();
    ask("snapshot save theirs.db").await.unwrap();
    wipe_etcd(&cluster, &["cp"]).await;
    cluster
        .client("cp")
        .etcd_recover(std::io::Cursor::new(std::fs::read(folder.join("theirs.db")).unwrap()), false)
        .await
        .unwrap();
    cluster.until_ready("cp", 3).await;
    assert_eq!(cluster.sim.request("GET", &format!("{MAPS}/real"), ().into()).await.0, 200);
}
