//! Upgrades, reboots and resets, and the faults that meet them.

use talforge_api::proto::specs::ClusterMember;
use talforge_api::{Code, ImageStore, RebootMode, Reset, Stage, Wipe};
use talforge_sim::{Fault, Options};

use crate::support::{Cluster, code, installer, machines, secrets, version};

#[tokio::test]
async fn a_legacy_upgrade_drains_reboots_and_lifts_its_own_cordon() {
    // Slow enough that the five minutes for a drain outlast a busy host.
    let options = Options { speed: 30.0, ..machines("v1.12.6", &["cp", "worker"]) };
    let cluster = Cluster::start(options, secrets()).await.provisioned().await;
    let (client, node) = (cluster.client("worker"), cluster.sim.node("worker"));
    assert_eq!(code(client.upgrade_lifecycle(&installer("v1.13.9")).await), Some(Code::Unimplemented));
    let boot = client.boot_id().await.unwrap();
    let cordoned =
        async || cluster.sim.request("GET", "/api/v1/nodes/worker", ().into()).await.1["spec"]["unschedulable"] == true;

    node.inject(Fault::Hang);
    client.upgrade_legacy("registry.invalid/installer:v1.13.9").await.unwrap();
    cluster.until(|| !node.state().powered).await;
    assert!(cordoned().await);
    node.heal();
    cluster.until_ready("worker", 3).await;
    assert!(!cordoned().await);
    assert_ne!(client.boot_id().await.unwrap(), boot);
    assert_eq!((client.release().await, client.schematic().await), (Ok(Some(version("v1.13.9"))), Ok(None)));
}

#[tokio::test]
async fn a_legacy_upgrade_refuses_to_risk_the_quorum() {
    let cluster = Cluster::ready("v1.13.9", &["cp-1", "cp-2", "cp-3"]).await;
    cluster.sim.node("cp-3").inject(Fault::PowerOff);
    let error = cluster.client("cp-1").upgrade_legacy(&installer("v1.14.1")).await.unwrap_err();
    assert!(error.to_string().ends_with("member cp-3 is not healthy"), "{error}");
}

#[tokio::test]
async fn a_lifecycle_upgrade_only_writes_the_disk_and_can_roll_back() {
    let cluster = Cluster::ready("v1.13.9", &["cp"]).await;
    let (client, node) = (cluster.client("cp"), cluster.sim.node("cp"));
    node.inject(Fault::FailInstall);
    node.inject(Fault::RollBack);
    let error = client.upgrade_lifecycle(&installer("v1.14.1")).await.unwrap_err();
    assert!(error.to_string().contains("the installer failed with status 1"), "{error}");
    let error = client.upgrade_lifecycle(&installer("v1.11.6")).await.unwrap_err();
    assert!(error.to_string().ends_with("Talos v1.11.6 cannot be installed from v1.13.9"), "{error}");
    assert!(!node.state().reboot_pending);

    for (boots, booted) in [(3, "v1.13.9"), (4, "v1.14.1")] {
        client.upgrade_lifecycle(&installer("v1.14.1")).await.unwrap();
        assert!(node.state().reboot_pending && !node.state().busy);
        client.reboot(RebootMode::Default).await.unwrap();
        cluster.until_ready("cp", boots).await;
        assert_eq!((node.state().release, node.state().reboot_pending), (version(booted), false));
    }
}

#[tokio::test]
async fn images_are_pulled_by_the_call_that_the_release_has() {
    for (release, method) in [("v1.12.6", "ImagePull"), ("v1.13.9", "ImageService/Pull")] {
        let cluster = Cluster::ready(release, &["cp"]).await;
        cluster.client("cp").pull_image(ImageStore::Cri, "registry.invalid/a:1").await.unwrap();
        assert_eq!(cluster.changes(), [method]);
        cluster.sim.node("cp").inject(Fault::FailPull);
        assert!(cluster.client("cp").pull_image(ImageStore::Cri, "registry.invalid/b:1").await.is_err());
        assert_eq!(cluster.sim.node("cp").state().pulled_images, ["registry.invalid/a:1"]);
    }
}

#[tokio::test]
async fn a_reset_keeps_what_it_does_not_wipe() {
    let cluster = Cluster::ready("v1.14.1", &["cp-1", "cp-2", "cp-3", "cp-4", "worker"]).await;
    for (name, graceful, wipe) in [
        ("cp-4", true, Wipe::StateAndEphemeral),
        ("cp-3", false, Wipe::StateAndEphemeral),
        ("worker", false, Wipe::SystemDisk),
    ] {
        cluster.client(name).reset(Reset { graceful, reboot: true, wipe }).await.unwrap();
        let node = cluster.sim.node(name);
        cluster.until(|| node.state().status.stage == Stage::Maintenance).await;
        assert_eq!(node.state().installed_on.is_some(), wipe != Wipe::SystemDisk);
    }
    assert_eq!(cluster.sim.etcd().members, ["cp-1", "cp-2", "cp-3"]);
    assert_eq!(cluster.client("cp-1").list::<ClusterMember>().await.unwrap().len(), 2);
    assert_eq!(cluster.sim.request("GET", "/api/v1/nodes/cp-4", ().into()).await.0, 200);

    cluster.machine("cp-3").apply(&cluster.config("cp-3", "")).await.unwrap();
    cluster.until_ready("cp-3", 3).await;
    assert_eq!((cluster.sim.etcd().members.len(), cluster.sim.etcd().quorum_losses), (3, 0));
}
