//! Upgrades, reboots and resets, and the faults that meet them.

use talforge_api::proto::specs::ClusterMember;
use talforge_api::{Code, EtcdData, ImageStore, RebootMode, Reset, Stage, Wipe};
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
    client.upgrade_legacy_to("registry.invalid/installer:v1.13.9", &version("v1.13.9")).await.unwrap();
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
    let error = cluster.client("cp-1").upgrade_legacy_to(&installer("v1.14.1"), &version("v1.14.1")).await.unwrap_err();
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

#[tokio::test]
async fn the_installer_of_v1_7_erases_ephemeral_unless_it_is_told_to_preserve() {
    const KUBELET: &str = "machine: {kubelet: {image: 'r.invalid/kubelet:v1.30.0'}, nodeLabels: {$patch: delete}}";
    for (told, data) in [("v1.8.4", EtcdData::Empty), ("v1.7.7", EtcdData::Present)] {
        let cluster = Cluster::stopped(machines("v1.8.4", &["cp"])).await.provisioned_with(KUBELET).await;
        let client = cluster.client("cp");
        client.upgrade_legacy_to(&installer("v1.7.7"), &version(told)).await.unwrap();
        cluster.pass(180).await;
        assert_eq!((cluster.sim.node("cp").state().release, client.etcd_data().await), (version("v1.7.7"), Ok(data)));
    }
}

#[tokio::test]
async fn a_repeated_install_overwrites_the_release_to_fall_back_on_unless_secure_boot_is_on() {
    for (secure_boot, fallback) in [(false, "v1.14.1"), (true, "v1.13.9")] {
        let mut options = machines("v1.13.9", &["cp"]);
        options.machines[0].secure_boot = secure_boot;
        let cluster = Cluster::stopped(options).await.provisioned().await;
        let (client, node) = (cluster.client("cp"), cluster.sim.node("cp"));
        assert_eq!(client.secure_boot().await, Ok(Some(secure_boot)));
        for expected in ["v1.13.9", fallback] {
            client.upgrade_lifecycle(&installer("v1.14.1")).await.unwrap();
            cluster.pass(10).await;
            assert_eq!(node.state().fallback, Some(version(expected)));
        }
    }
}

#[tokio::test]
async fn a_container_takes_a_config_and_refuses_all_that_needs_a_disk_or_a_reboot() {
    let mut options = machines("v1.13.9", &["cp"]);
    options.machines[0].platform = "container".to_owned();
    let cluster = Cluster::stopped(options).await;
    let (client, node) = (cluster.client("cp"), cluster.sim.node("cp"));
    cluster.install("cp", "").await;
    cluster.pass(30).await;
    client.bootstrap().await.unwrap();
    cluster.pass(120).await;
    assert!(cluster.is_ready("cp") && node.state().boots == 1 && client.version().await.unwrap().is_container());

    assert_eq!(code(client.reboot(RebootMode::Default).await), Some(Code::FailedPrecondition));
    let upgrade = client.upgrade_legacy_to(&installer("v1.14.1"), &version("v1.14.1")).await;
    assert_eq!(code(upgrade), Some(Code::FailedPrecondition));
    assert_eq!(code(client.upgrade_lifecycle(&installer("v1.14.1")).await), Some(Code::FailedPrecondition));
    let reset = Reset { graceful: false, reboot: true, wipe: Wipe::StateAndEphemeral };
    assert_eq!(code(client.reset(reset).await), Some(Code::Unknown));

    let boot_id = client.boot_id().await;
    node.inject(Fault::PowerOff);
    node.heal();
    cluster.pass(180).await;
    assert_eq!((node.state().boots, client.boot_id().await), (2, boot_id));
}
