//! Wiping machines on purpose, and coming back from a loss.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::e2e::disk::Disk;
use crate::e2e::lab::Lab;
use crate::e2e::machine::{CP_1, Machine, WORKER};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

pub fn reset(lab: &mut Lab) -> Result<()> {
    let boots = [lab.boot_id(CP_1)?, lab.boot_id(WORKER)?];
    let reset_worker = format!("reset -n {WORKER} --allow remove,wipe");
    lab.project.set_nodes_at(&[(CP_1, WORKER.address()), (WORKER, CP_1.address())])?;
    lab.change(&reset_worker)?.exits(1)?.complains_of(WORKER.name)?.complains_of(CP_1.name)?;
    ensure!([lab.boot_id(CP_1)?, lab.boot_id(WORKER)?] == boots, "a machine was reset in another's place");
    lab.check_in_service(&[CP_1, WORKER])?;

    lab.project.set_nodes(&[CP_1, WORKER])?;
    ensure!(!data_on(lab, WORKER)?.is_empty(), "the worker's disk shows no data before the reset");
    lab.record(WORKER, "reset-worker")?;
    lab.change(&reset_worker)?.exits(0)?;
    check_wiped(lab, WORKER)?;
    ensure!(!lab.kubernetes(CP_1.address())?.has(&format!("/api/v1/nodes/{WORKER}"))?, "the worker's Node is left");
    lab.finish_recordings(true);
    lab.power_off(WORKER);

    lab.project.set_nodes(&[CP_1])?;
    lab.record(CP_1, "reset")?;
    lab.change("reset --all --allow remove,wipe")?.exits(0)?;
    check_wiped(lab, CP_1)
}

pub fn roll_back(lab: &mut Lab) -> Result<()> {
    let kubernetes = lab.kubernetes(CP_1.address())?;
    let roll_back = "etcd recover etcd.db --roll-back --allow wipe,bootstrap";
    kubernetes.create(CONFIG_MAPS, &json!({"metadata": {"name": "before"}}))?;
    lab.look("etcd snapshot etcd.db")?.exits(0)?;
    kubernetes.create(CONFIG_MAPS, &json!({"metadata": {"name": "written-later"}}))?;

    lab.change(roll_back)?.exits(0)?;
    ensure!(kubernetes.has(&format!("{CONFIG_MAPS}/before"))?, "what the snapshot held is gone");
    ensure!(!kubernetes.has(&format!("{CONFIG_MAPS}/written-later"))?, "the data is not the snapshot's");
    let holds_it = |file: fs_err::DirEntry| {
        fs_err::read(file.path()).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains("written-later"))
    };
    ensure!(fs_err::read_dir(lab.project.folder.join("snapshots"))?.flatten().any(holds_it), "what was wiped is lost");

    let boot = lab.boot_id(CP_1)?;
    lab.change(roll_back)?.exits(0)?.says("last restored from this very snapshot")?;
    ensure!(lab.boot_id(CP_1)? == boot, "it was wiped twice");
    lab.check_settled(&[CP_1])
}

pub fn etcd_recover(lab: &mut Lab) -> Result<()> {
    let kubernetes = lab.kubernetes(CP_1.address())?;
    let recover = "etcd recover etcd.db --allow wipe,bootstrap";
    lab.record(CP_1, "recover")?;
    kubernetes.create(CONFIG_MAPS, &json!({"metadata": {"name": "before"}}))?;
    lab.look("etcd snapshot etcd.db")?.exits(0)?;
    kubernetes.create(CONFIG_MAPS, &json!({"metadata": {"name": "after"}}))?;
    lab.change(recover)?.exits(1)?.complains_of("quorum")?;
    ensure!(kubernetes.has(&format!("{CONFIG_MAPS}/after"))?, "a healthy cluster was rolled back");

    lab.power_off(CP_1);
    let has_own_partition = data_on(lab, CP_1)?.iter().any(|label| label == "ETCD");
    lab.disk(CP_1, Disk::System).damage(if has_own_partition { "ETCD" } else { "EPHEMERAL" })?;
    lab.power_on(CP_1)?;
    // It has to refuse, however early in the boot it first sees the machine.
    lab.change("up")?.exits(1)?.complains_of("etcd recover")?.never_says("bootstrapped on")?;
    lab.wait("etcd to find its data gone", || {
        ensure!(lab.etcd_service(CP_1)?.state == "Preparing", "etcd does not wait for a bootstrap");
        Ok(())
    })?;

    lab.change(recover)?.exits(0)?;
    ensure!(kubernetes.has(&format!("{CONFIG_MAPS}/before"))?, "what the snapshot held is gone");
    ensure!(!kubernetes.has(&format!("{CONFIG_MAPS}/after"))?, "the data is not the snapshot's");
    lab.check_members(&[CP_1])?;
    lab.check_settled(&[CP_1, WORKER])
}

pub fn check_wiped(lab: &Lab, machine: Machine) -> Result<()> {
    lab.check_maintenance(machine)?;
    let left = data_on(lab, machine)?;
    ensure!(left.is_empty(), "{machine} still has {left:?} on its disk");
    Ok(())
}

/// The file systems on the system disk, but for the one with Talos itself.
fn data_on(lab: &Lab, machine: Machine) -> Result<Vec<String>> {
    let mut labels = lab.disk(machine, Disk::System).file_systems()?;
    labels.retain(|label| label != "BOOT");
    Ok(labels)
}
