//! First configs that Talos accepts and cannot carry out.

use talforge_api::proto::specs::InstallPhase;
use talforge_api::{ApplyMode, Code, Reset, Stage, Wipe};
use talforge_sim::Fault;

use crate::support::{Cluster, code, machines};

const VDA: &str = "{apiVersion: v1alpha1, kind: UnattendedInstallConfig, provisioning: {diskSelector: {match: disk.transport == 'virtio'}}}";

/// Its configs name `/dev/sda`.
async fn with_only_vda(release: &str) -> Cluster {
    let mut options = machines(release, &["cp"]);
    options.machines[0].disks = vec!["/dev/vda".to_owned()];
    Cluster::stopped(options).await
}

#[tokio::test]
async fn maintenance_mode_has_loop_devices_and_no_hostname() {
    let cluster = with_only_vda("v1.13.9").await;
    let client = cluster.maintenance("cp");
    let devices = client.block_devices().await.unwrap();
    let devices = Vec::from_iter(devices.iter().map(|device| (device.path.as_str(), device.read_only)));
    assert_eq!(devices, [("/dev/loop0", true), ("/dev/loop1", true), ("/dev/vda", false)]);
    assert_eq!((client.hostname().await, client.volumes().await), (Ok(None), Ok(Vec::new())));
}

#[tokio::test]
async fn v1_14_waits_for_a_disk_and_erases_it_as_soon_as_a_config_names_it() {
    let cluster = with_only_vda("v1.14.1").await;
    let (client, node) = (cluster.client("cp"), cluster.sim.node("cp"));
    cluster.install("cp", "").await;
    cluster.pass(2 * 3600).await;
    let status = client.install_status().await.unwrap().unwrap();
    assert_eq!((status.phase(), status.error.as_str()), (InstallPhase::Pending, "no disk matched the selector"));
    assert_eq!((node.state().boots, node.state().status.stage), (1, Stage::Booting));
    let reset = Reset { graceful: false, reboot: true, wipe: Wipe::StateAndEphemeral };
    assert!(client.reset(reset).await.unwrap_err().to_string().ends_with("is not located"));
    assert_eq!(code(client.read("/nope").await), Some(Code::NotFound));

    cluster.change("cp", VDA).await;
    cluster.pass(60).await;
    assert_eq!((node.state().boots, node.state().installed_on.as_deref()), (2, Some("/dev/vda")));
}

#[tokio::test]
async fn earlier_releases_refuse_a_wrong_disk_or_come_back_in_maintenance_mode() {
    let selector = "machine: {install: {diskSelector: {size: '> 1TB'}}}";
    for (release, patch) in [("v1.8.4", ""), ("v1.12.6", selector), ("v1.13.9", selector)] {
        let cluster = with_only_vda(release).await;
        let refusal = cluster.maintenance("cp").dry_run(&cluster.config("cp", patch), ApplyMode::Auto).await;
        assert_eq!(code(refusal), Some(Code::InvalidArgument), "{release}");
    }

    let cluster = with_only_vda("v1.13.9").await;
    cluster.install("cp", "").await;
    let node = cluster.sim.node("cp");
    cluster.pass(3).await;
    for _ in 0..15 {
        assert!(cluster.client("cp").version().await.unwrap_err().is_silent());
        cluster.pass(1).await;
    }
    cluster.pass(10).await;
    assert_eq!((node.state().status.stage, node.state().installed_on), (Stage::Maintenance, None));
}

#[tokio::test]
async fn v1_14_asks_for_a_missing_installer_for_ever_and_shows_a_failure_for_an_instant() {
    let cluster = Cluster::stopped(machines("v1.14.1", &["cp"])).await;
    let (client, node) = (cluster.client("cp"), cluster.sim.node("cp"));
    node.inject(Fault::MissingInstaller);
    cluster.install("cp", "").await;
    cluster.pass(4).await;
    let phase = async || client.install_status().await.unwrap().unwrap().phase();
    assert_eq!(cluster.pass_until(async || phase().await == InstallPhase::Failed).await, 120);
    assert_eq!(cluster.pass_until(async || phase().await == InstallPhase::Installing).await, 1);
    assert!(cluster.verdict("cp").await.contains("not found"));
    assert_eq!(node.state().boots, 1);

    let other = "{apiVersion: v1alpha1, kind: UnattendedInstallConfig, installer: {image: 'r.invalid/installer:v1.14.1'},\
                 provisioning: {diskSelector: {match: disk.transport == 'sata'}}}";
    cluster.change("cp", other).await;
    cluster.pass(180).await;
    assert_eq!((node.state().boots, node.state().installed_on.as_deref()), (2, Some("/dev/sda")));
}

#[tokio::test]
async fn v1_13_asks_for_a_missing_installer_for_minutes_and_then_reboots() {
    let cluster = Cluster::stopped(machines("v1.13.9", &["cp"])).await;
    let node = cluster.sim.node("cp");
    cluster.install("cp", "machine: {install: {image: 'r.invalid/missing:v1.13.9'}}").await;
    cluster.pass(100).await;
    assert_eq!(node.state().status.stage, Stage::Installing);
    assert!(cluster.verdict("cp").await.contains("r.invalid/missing:v1.13.9: not found"));
    cluster.pass(60).await;
    assert_eq!((node.state().boots, node.state().status.stage), (2, Stage::Maintenance));
}

#[tokio::test]
async fn an_installer_that_fails_once_is_run_again_only_from_v1_14() {
    for (release, stage) in [("v1.12.6", Stage::Maintenance), ("v1.14.1", Stage::Booting)] {
        let cluster = Cluster::stopped(machines(release, &["cp"])).await;
        let node = cluster.sim.node("cp");
        node.inject(Fault::FailInstall);
        cluster.install("cp", "").await;
        cluster.pass(120).await;
        assert_eq!((node.state().boots, node.state().status.stage), (2, stage));
    }
}

#[tokio::test]
async fn a_blocked_time_server_or_registry_holds_etcd_back_until_the_config_names_another() {
    for (fault, reason, mended) in [
        (Fault::BlockTime, "time.cloudflare.com", "machine: {time: {servers: [ntp.example.org]}}"),
        (
            Fault::BlockRegistry,
            "i/o timeout",
            "machine: {registries: {mirrors: {'*': {endpoints: ['http://m.invalid']}}}}",
        ),
    ] {
        let mut options = machines("v1.11.6", &["cp"]);
        options.machines[0].installed = true;
        let cluster = Cluster::stopped(options).await;
        cluster.sim.node("cp").inject(fault);
        cluster.install("cp", "").await;
        cluster.pass(21 * 60).await;
        let verdict = cluster.verdict("cp").await;
        assert!(verdict.contains(reason), "{verdict}");

        cluster.change("cp", mended).await;
        cluster.client("cp").bootstrap().await.unwrap();
        cluster.pass(120).await;
        assert!(cluster.is_ready("cp"), "{fault}");
    }
}
