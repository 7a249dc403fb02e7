//! From a blank disk to a cluster, and what can go wrong on the way.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use talforge_config::Capability;

use crate::e2e::disk::Disk;
use crate::e2e::lab::Lab;
use crate::e2e::machine::{CP_1, WORKER};
use crate::e2e::network::{SPARE_TIME_SERVER, relay_url};

pub fn bring_up(lab: &mut Lab) -> Result<()> {
    lab.record(CP_1, "control-plane")?;
    lab.record(WORKER, "worker")?;
    lab.change("up")?.exits(0)?;

    for machine in [CP_1, WORKER] {
        let running = lab.ask(machine, async |node| node.version().await)?;
        ensure!(running.release == lab.suite.options.talos, "{machine} runs Talos {}", running.release);
        let disk = lab.ask(machine, async |node| node.system_disk().await)?;
        ensure!(disk.as_deref() == Some(Disk::System.device()), "{machine} is installed on {disk:?}");
        ensure!(lab.disk(machine, Disk::Data).partitions()?.is_empty(), "the other disk of {machine} was written");
    }
    lab.check_members(&[CP_1])?;
    lab.check_settled(&[CP_1, WORKER])
}

pub fn wrong_disk(lab: &mut Lab) -> Result<()> {
    lab.project.set("disk", "/dev/nvme0n1")?;
    lab.change("up")?.exits(1)?.complains_of(Disk::System.device())?.complains_of(Disk::Data.device())?;
    lab.look("doctor")?.exits(1)?.says("error[no-disk]")?.says("talforge.yaml:")?;
    lab.check_maintenance(CP_1)?;
    check_blank(lab)?;

    lab.project.set("disk", Disk::System.device())?;
    let mut up = lab.start_change("up")?;
    up.await_words(&format!("{} ({} GB, {})", Disk::System.device(), Disk::System.gigabytes(), Disk::MODEL))?;
    lab.wait_during(up, "the install", || check_partitioned(lab))
}

/// Leaves a control plane that is installed and waits to be bootstrapped.
pub fn missing_installer(lab: &mut Lab) -> Result<()> {
    lab.record(CP_1, "missing-installer")?;
    lab.project.set("image", relay_url().replace("http://", "") + "/missing/installer")?;
    lab.check_gave_up(lab.change("up")?, "missing/installer")?;
    check_blank(lab)?;

    lab.project.unset("image")?;
    // Older releases give up after two minutes and reboot. Newer ones keep the config, and try again for ever.
    if !lab.suite.options.talos.has(Capability::UnattendedInstall) {
        lab.wait("maintenance mode", || lab.check_maintenance(CP_1))?;
    }
    lab.check_needs("apply --allow bootstrap", "install")?;
    check_blank(lab)?;

    let apply = lab.start_change("apply --allow install,bootstrap")?;
    lab.wait_during(apply, "the install", || check_partitioned(lab))?;
    // talforge is dead now. Without etcd's image, the state that is saved is the same on fast and slow hosts.
    lab.suite.network.hold_images();
    let installing = lab.boot_id(CP_1).ok();
    lab.wait("the installed Talos", || {
        ensure!(Some(lab.boot_id(CP_1)?) != installing, "it has not rebooted");
        ensure!(lab.etcd_service(CP_1)?.state == "Preparing", "etcd does not wait for its bootstrap");
        Ok(())
    })
}

pub fn bad_disk_key(lab: &mut Lab) -> Result<()> {
    let encrypt_state = |lab: &Lab, key: Value| {
        let volume = json!({"name": "STATE", "encryption": {"provider": "luks2", "keys": [key]}});
        lab.project.document("all/state", "VolumeConfig", volume)
    };
    lab.record(CP_1, "bad-disk-key")?;
    // Talos makes no key of a UUID that is mostly zeros, as those of these machines are.
    encrypt_state(lab, json!({"slot": 0, "nodeID": {}}))?;
    lab.check_gave_up(lab.change("up")?, "entropy check failed")?;

    encrypt_state(lab, json!({"slot": 0, "static": {"passphrase": "a key that any machine can make"}}))?;
    let apply = lab.start_change("apply --allow install,bootstrap,reboot,drop-key")?;
    lab.wait_during(apply, "etcd", || lab.check_members(&[CP_1]))?;
    ensure!(lab.disk(CP_1, Disk::System).key_slots("STATE")? == ["0"], "STATE has other keys");
    Ok(())
}

pub fn blocked_time(lab: &mut Lab) -> Result<()> {
    // Talos waits for the time only once in a boot.
    lab.suite.network.time_server.set_lag(None);
    lab.power_off(CP_1);
    // Not earlier: an image that was pulled just before the power went would be on the disk only in part.
    lab.suite.network.release_images();
    lab.power_on(CP_1)?;
    lab.record(CP_1, "blocked-time")?;
    let up = lab.change("up")?.never_says("bootstrapped")?;
    lab.check_gave_up(up, "time is not synced")?;
    let etcd = lab.etcd_service(CP_1)?;
    ensure!(etcd.state == "Waiting", "etcd is {} without the time", etcd.state);

    lab.project.set_time_server(SPARE_TIME_SERVER)?;
    let apply = lab.start_change("apply --allow install,bootstrap")?;
    lab.wait_during(apply, "etcd", || lab.check_members(&[CP_1]))
}

pub fn killed_up(lab: &mut Lab) -> Result<()> {
    // Until etcd has its image, a control plane that was bootstrapped has no data, like one that was not.
    lab.power_off(CP_1);
    lab.power_on(CP_1)?;
    lab.record(CP_1, "bootstrap")?;
    lab.start_change("up")?.await_words("Plan ")?;
    lab.start_change("up")?.await_words("bootstrapped")?;

    lab.talforge("up --yes --timeout 20s")?.exits(1)?.never_says("bootstrapped on")?;
    let etcd = lab.etcd_service(CP_1)?;
    ensure!(etcd.state == "Preparing", "etcd is {}, and no longer waits for its image", etcd.state);

    lab.suite.network.release_images();
    lab.wait_during(lab.start_change("up")?, "etcd", || lab.check_members(&[CP_1]))
}

fn check_blank(lab: &Lab) -> Result<()> {
    for disk in Disk::BOTH {
        ensure!(lab.disk(CP_1, disk).partitions()?.is_empty(), "{} was written", disk.device());
    }
    Ok(())
}

fn check_partitioned(lab: &Lab) -> Result<()> {
    let partitions = lab.disk(CP_1, Disk::System).partitions()?;
    ensure!(partitions.iter().any(|partition| partition.label == "META"), "Talos is not on the disk");
    Ok(())
}
