//! From maintenance mode to Ready.

use std::time::Duration;

use talforge_api::{ApplyMode, Code, EtcdData, Stage, machine};
use talforge_config::Pack;
use talforge_sim::Fault;

use crate::support::{Cluster, SCHEMATIC, code, eventually, machines, secrets, version};

#[tokio::test]
async fn every_release_goes_from_maintenance_mode_to_ready_and_a_second_run_changes_nothing() {
    let runs = Pack::all().map(|pack| async move {
        let cluster = Cluster::unconfigured(&pack.release().to_string(), &["cp", "worker"]).await;
        let (control_plane, worker) = (cluster.machine("cp"), cluster.machine("worker"));
        for first in [true, false] {
            control_plane.apply(&cluster.config("cp", "")).await.unwrap();
            worker.apply(&cluster.config("worker", "")).await.unwrap();
            assert_eq!(control_plane.bootstrap(&[]).await.unwrap(), first);
            control_plane.wait_ready().await.unwrap();
            worker.wait_ready().await.unwrap();
        }
        assert_eq!(cluster.changes(), ["ApplyConfiguration", "ApplyConfiguration", "Bootstrap"]);
        let client = cluster.client("worker");
        assert_eq!(&client.version().await.unwrap().release, pack.release());
        assert_eq!(client.schematic().await.unwrap().as_deref(), Some(SCHEMATIC));
        assert_eq!(client.system_disk().await.unwrap().as_deref(), Some("/dev/sda"));
        assert_eq!(client.nodename().await.unwrap().as_deref(), Some("worker"));
        assert_eq!(client.persistent_config().await.unwrap(), None);
    });
    futures::future::join_all(runs).await;
}

#[tokio::test]
async fn the_wrong_machine_gets_no_config() {
    let cluster = Cluster::unconfigured("v1.14.1", &["cp"]).await;
    let machine = machine::Driver { mac: Some("52:54:00:00:00:01".into()), ..cluster.machine("cp") };
    assert!(matches!(machine.apply(&cluster.config("cp", "")).await, Err(machine::Error::WrongMachine { .. })));
    assert_eq!(cluster.changes(), [""; 0]);
}

#[tokio::test]
async fn an_installed_machine_at_another_address_neither_installs_nor_reboots() {
    let mut options = machines("v1.12.6", &["cp"]);
    options.machines[0].installed = true;
    options.machines[0].maintenance_address = Some("127.0.0.1:0".parse().unwrap());
    let cluster = Cluster::start(options, secrets()).await;
    let node = cluster.sim.node("cp");
    assert!(cluster.client("cp").version().await.unwrap_err().is_silent());

    let maintenance_address = node.machine().maintenance_address.map(Into::into);
    let config = cluster.config("cp", "machine: {install: {image: 'registry.invalid/installer:v1.13.9'}}");
    machine::Driver { maintenance_address, ..cluster.machine("cp") }.apply(&config).await.unwrap();
    cluster.machine("cp").bootstrap(&[]).await.unwrap();
    cluster.until_ready("cp", 1).await;
    assert_eq!((node.state().boots, node.state().release), (1, version("v1.12.6")));
}

#[tokio::test]
async fn a_worker_stays_silent_until_a_control_plane_signs_for_it() {
    let cluster = Cluster::unconfigured("v1.14.1", &["cp", "worker"]).await;
    cluster.maintenance("worker").apply(&cluster.config("worker", ""), ApplyMode::Auto).await.unwrap();
    cluster.until(|| cluster.sim.node("worker").state().status.stage == Stage::Running).await;
    assert!(cluster.client("worker").version().await.unwrap_err().is_silent());

    cluster.machine("cp").apply(&cluster.config("cp", "")).await.unwrap();
    eventually(async || cluster.client("worker").version().await.is_ok()).await;
    assert_eq!(code(cluster.client("worker").bootstrap().await), Some(Code::Unimplemented));
    assert!(matches!(cluster.machine("worker").bootstrap(&[]).await, Err(machine::Error::NotControlPlane { .. })));
}

#[tokio::test]
async fn a_bootstrap_waits_until_every_control_plane_can_tell_that_it_has_no_data() {
    let cluster = Cluster::unconfigured("v1.13.9", &["cp-1", "cp-2"]).await;
    cluster.sim.node("cp-2").inject(Fault::Stall);
    for name in ["cp-1", "cp-2"] {
        cluster.machine(name).apply(&cluster.config(name, "")).await.unwrap();
        cluster.until(|| cluster.sim.node(name).state().boots == 2).await;
    }
    assert!(matches!(cluster.client("cp-2").etcd_data().await.unwrap(), EtcdData::Unknown(_)));
    assert_eq!(code(cluster.client("cp-2").bootstrap().await), Some(Code::FailedPrecondition));
    let hasty = machine::Driver { timeout: Duration::from_millis(300), ..cluster.machine("cp-1") };
    let others = [cluster.sim.node("cp-2").address()];
    assert!(matches!(hasty.bootstrap(&others).await, Err(machine::Error::Timeout { .. })));
    assert_eq!(cluster.sim.etcd().bootstraps, 0);

    cluster.sim.node("cp-2").heal();
    cluster.sim.node("cp-1").inject(Fault::LoseReply);
    cluster.machine("cp-1").bootstrap(&others).await.unwrap();
    cluster.until_ready("cp-2", 2).await;
    assert_eq!(code(cluster.client("cp-2").bootstrap().await), Some(Code::AlreadyExists));
    assert_eq!((cluster.sim.etcd().bootstraps, cluster.sim.etcd().members.len()), (1, 2));
}

#[tokio::test]
async fn without_a_cni_a_node_registers_and_is_never_ready() {
    let cluster = Cluster::unconfigured("v1.12.6", &["cp"]).await;
    let machine = cluster.machine("cp");
    machine.apply(&cluster.config("cp", "cluster: {network: {cni: {name: none}}}")).await.unwrap();
    machine.bootstrap(&[]).await.unwrap();
    machine.wait_registered().await.unwrap();
    let error = machine::Driver { timeout: Duration::from_secs(1), ..machine.clone() }.wait_ready().await.unwrap_err();
    insta::assert_snapshot!(error.to_string().replace(&machine.address.to_string(), "ADDRESS"),
        @"gave up on ADDRESS after 1 s: waiting for its Node: node \"cp\" is not ready");
}

#[tokio::test]
async fn an_interrupted_call_has_acted_but_never_answers() {
    let cluster = Cluster::unconfigured("v1.14.1", &["cp"]).await;
    let machine = cluster.machine("cp");
    let run = async {
        machine.apply(&cluster.config("cp", "")).await.unwrap();
        machine.bootstrap(&[]).await.unwrap();
    };
    tokio::select! {
        () = cluster.sim.interrupt_after(2) => {}
        () = run => panic!("the bootstrap was answered"),
    }
    assert_eq!(cluster.sim.etcd().bootstraps, 1);
}

#[tokio::test]
async fn two_hundred_machines_come_up_and_answer() {
    let names: Vec<_> =
        (0..200).map(|number| format!("{}-{number}", if number < 3 { "cp" } else { "worker" })).collect();
    let cluster = Cluster::ready("v1.14.1", &names.iter().map(String::as_str).collect::<Vec<_>>()).await;
    for name in names.iter().step_by(40) {
        assert!(cluster.client(name).machine_status().await.unwrap().is_ready());
    }
    assert_eq!(cluster.sim.request("GET", "/api/v1/nodes", ().into()).await.1["items"].as_array().unwrap().len(), 200);
}
