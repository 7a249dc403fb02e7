//! Going back to a snapshot, and saving what a recovery wipes.

use std::time::Duration;

use serde_json::json;
use talforge_secrets::sops::Keys;
use talforge_sim::Fault;

use super::lab::Command::{GoBack, Reboot, Recover};
use super::lab::{Draft, Lab, assert_says, transcript};
use crate::RollBack::{Again, Once};
use crate::snapshot::{Snapshot, Source};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

async fn write(lab: &Lab, name: &str) {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    assert_eq!(lab.sim.request("POST", CONFIG_MAPS, object).await.0, 201);
}

async fn has(lab: &Lab, name: &str) -> bool {
    lab.get(&format!("{CONFIG_MAPS}/{name}")).await["kind"] == "ConfigMap"
}

/// A cluster that has `later`, and a snapshot that has not.
async fn cluster(nodes: &str) -> (Lab, Snapshot) {
    let lab = Lab::running(Draft::new(nodes, "v1.13.9", "v1.35.2")).await;
    let snapshot = lab.operator.snapshot().await;
    write(&lab, "later").await;
    (lab, snapshot)
}

fn saved(lab: &Lab) -> Vec<Snapshot> {
    let paths = fs_err::read_dir(&lab.operator.folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "db"));
    paths.map(|path| Snapshot::read(&path, true, &Keys::none()).unwrap()).collect()
}

fn restores(lab: &Lab) -> usize {
    lab.changes().iter().filter(|call| call.ends_with("Bootstrap recover")).count()
}

#[tokio::test]
async fn a_healthy_cluster_goes_back_once_and_what_it_had_is_saved() {
    let (lab, snapshot) = cluster("cp-1 cp-2 cp-3 w-1").await;
    lab.run(GoBack(snapshot.clone(), Once)).await;
    assert!(!has(&lab, "later").await && lab.sim.etcd().members.len() == 3);
    let [before] = saved(&lab).try_into().ok().unwrap();

    write(&lab, "since").await;
    // The reboot takes Talos's log of the restore with it.
    lab.operator.picking("cp-1").succeed(Reboot).await;
    assert_says(&transcript(&lab.run(GoBack(snapshot.clone(), Once)).await), "last restored from this very snapshot");
    assert!(has(&lab, "since").await);
    lab.run(GoBack(snapshot, Again)).await;
    assert!(!has(&lab, "since").await);

    lab.run(GoBack(before, Once)).await;
    assert!(has(&lab, "later").await);
}

#[tokio::test]
async fn a_rollback_that_is_killed_at_any_step_is_finished_by_the_next() {
    for step in 1.. {
        let (mut lab, snapshot) = cluster("cp-1 cp-2 cp-3").await;
        lab.operator.timing.lease = Duration::from_secs(1);
        let command = GoBack(snapshot, Once);
        tokio::select! {
            () = lab.sim.interrupt_after(step) => {}
            _ = lab.run(command.clone()) => return assert!(step > 6),
        }
        lab.run(command).await;
        assert_eq!((restores(&lab), has(&lab, "later").await), (1, false), "step {step}");
        assert!(lab.sim.etcd().members.len() == 3 && !saved(&lab).is_empty(), "step {step}");
    }
}

#[tokio::test]
async fn a_recovery_wipes_nothing_that_it_cannot_save() {
    let (mut lab, snapshot) = cluster("cp-1 cp-2").await;
    lab.sim.node("cp-2").inject(Fault::PowerOff);
    lab.edit().drop_node("cp-2");
    lab.sim.until(|| !lab.sim.node("cp-1").state().status.is_ready()).await;
    fs_err::write(&lab.operator.folder, "in the way").unwrap();
    assert_says(&lab.operator.fail(Recover(snapshot.clone())).await, "cp-1: cannot save etcd's present data");
    assert_eq!(lab.changes(), [""; 0]);

    fs_err::remove_file(&lab.operator.folder).unwrap();
    let cluster = lab.operator.open(Reboot).0;
    assert!(!cluster.snapshot(Source::Remains, &[], || Ok(Vec::new())).await.unwrap().summary.has_hash);
    lab.run(Recover(snapshot.clone())).await;
    assert!(saved(&lab)[0].revision() > snapshot.revision());
    lab.run(Recover(snapshot)).await;
    assert_eq!(restores(&lab), 1);
}

#[tokio::test]
async fn a_member_that_would_keep_the_old_data_stops_a_rollback() {
    let (mut lab, snapshot) = cluster("cp-1 cp-2 cp-3").await;
    lab.edit().drop_node("cp-3");
    assert_says(&lab.operator.fail(GoBack(snapshot, Once)).await, "a member that the project does not list");
}
