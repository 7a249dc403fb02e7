//! Volumes, and the keys that open them.

use talforge_api::{ApplyMode, Code, Reset, Stage, Wipe};

use crate::support::{Cluster, code, machines};

const A: &str = "{slot: 0, static: {passphrase: first}}";
const B: &str = "{slot: 1, static: {passphrase: second}}";
const DEDICATED_ETCD: &str = "{apiVersion: v1alpha1, kind: VolumeConfig, name: ETCD, provisioning: {maxSize: 2GB}}";

fn encrypted(keys: &[&str]) -> String {
    let keys = keys.join(", ");
    format!(
        "{{apiVersion: v1alpha1, kind: VolumeConfig, name: EPHEMERAL, encryption: {{provider: luks2, keys: [{keys}]}}}}"
    )
}

async fn ready(release: &str, patch: &str) -> Cluster {
    let mut options = machines(release, &["cp"]);
    options.machines[0].disks.push("/dev/sdb".to_owned());
    Cluster::stopped(options).await.provisioned_with(patch).await
}

#[tokio::test]
async fn a_key_is_enrolled_only_when_its_volume_is_opened() {
    for (reboots_between, locked) in [(true, None), (false, Some("EPHEMERAL"))] {
        let cluster = ready("v1.13.9", &encrypted(&[A])).await;
        let node = cluster.sim.node("cp");
        cluster.change("cp", &encrypted(&[A, B])).await;
        assert!(node.state().reboot_pending);
        if reboots_between {
            cluster.reboot("cp").await;
        }
        cluster.change("cp", &encrypted(&[B])).await;
        cluster.reboot("cp").await;
        assert_eq!((node.state().locked_volume.as_deref(), cluster.is_ready("cp")), (locked, locked.is_none()));

        cluster.change("cp", &encrypted(&[A, B])).await;
        cluster.pass(120).await;
        assert!(cluster.is_ready("cp"), "a key that it has opens it without another reboot");
    }
}

#[tokio::test]
async fn encryption_that_a_volume_was_not_made_with_hangs_the_boot_until_it_is_wiped() {
    let cluster = ready("v1.13.9", "").await;
    let client = cluster.client("cp");
    let is_encrypted = async || client.volumes().await.unwrap().iter().any(|volume| volume.encrypted);
    cluster.change("cp", &encrypted(&[A])).await;
    assert!(!is_encrypted().await);
    cluster.reboot("cp").await;
    assert_eq!(cluster.verdict("cp").await, "the volume EPHEMERAL failed: block dev type mismatch: xfs != luks");

    client.reset(Reset { graceful: false, reboot: true, wipe: Wipe::Ephemeral }).await.unwrap();
    cluster.pass(60).await;
    assert!(is_encrypted().await);
}

#[tokio::test]
async fn etcd_gets_a_partition_only_when_the_machine_is_new() {
    let cluster = ready("v1.14.1", "").await;
    let refusal = cluster.client("cp").dry_run(&cluster.config("cp", DEDICATED_ETCD), ApplyMode::Auto).await;
    assert_eq!(code(refusal), Some(Code::InvalidArgument));

    let cluster = ready("v1.14.1", DEDICATED_ETCD).await;
    let (client, node) = (cluster.client("cp"), cluster.sim.node("cp"));
    let ids = Vec::from_iter(client.volumes().await.unwrap().into_iter().map(|volume| volume.id));
    assert_eq!(ids, ["EPHEMERAL", "ETCD", "META", "STATE"]);
    client.reset(Reset { graceful: false, reboot: true, wipe: Wipe::StateAndEphemeral }).await.unwrap();
    cluster.pass(60).await;
    assert_eq!((node.state().status.stage, node.state().has_etcd_data), (Stage::Maintenance, false));
}

#[tokio::test]
async fn a_reset_of_the_system_disk_takes_the_disk_that_ephemeral_is_on() {
    let volume = |kind: &str, name: &str| {
        let provisioning = "{diskSelector: {match: '!system_disk'}, maxSize: 10GB}";
        format!("---\n{{apiVersion: v1alpha1, kind: {kind}, name: {name}, provisioning: {provisioning}}}\n")
    };
    let data = volume("UserVolumeConfig", "data");
    for (patch, left) in [(data.clone(), &["u-data"][..]), (data + &volume("VolumeConfig", "EPHEMERAL"), &[])] {
        let cluster = ready("v1.13.9", &patch).await;
        let client = cluster.client("cp");
        assert!(
            client.volumes().await.unwrap().iter().any(|volume| volume.id == "u-data" && volume.disk == "/dev/sdb")
        );
        client.reset(Reset { graceful: false, reboot: true, wipe: Wipe::SystemDisk }).await.unwrap();
        cluster.pass(60).await;
        assert_eq!(cluster.sim.node("cp").state().volumes, left);
    }
}
