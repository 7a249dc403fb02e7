//! A cluster of three control planes.

use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::e2e::lab::Lab;
use crate::e2e::machine::{CP_1, CP_2, CP_3, CP_4, Machine};

const THREE: [Machine; 3] = [CP_1, CP_2, CP_3];
const ETCD_PORT: u16 = 2379;
const API_SERVER_PORT: u16 = 6443;

pub fn join(lab: &mut Lab) -> Result<()> {
    lab.record(CP_2, "join")?;
    add(lab, &[CP_2, CP_3], &THREE)
}

pub fn rolling_reboot(lab: &mut Lab) -> Result<()> {
    let boots = THREE.iter().map(|machine| lab.boot_id(*machine)).collect::<Result<Vec<_>>>()?;
    let mut reboot = lab.start_change("reboot --allow reboot")?;
    while !reboot.has_ended()? {
        let down: Vec<_> = THREE.into_iter().filter(|machine| !serves(*machine)).collect();
        ensure!(down.len() <= 1, "{} and {} were down at once", down[0], down[1]);
        std::thread::sleep(Duration::from_secs(2));
    }
    reboot.finish()?.exits(0)?;

    for (machine, boot) in THREE.into_iter().zip(boots) {
        lab.kubernetes(machine.address())?.check_serving()?;
        ensure!(lab.boot_id(machine)? != boot, "{machine} did not reboot");
    }
    lab.check_members(&THREE)?;
    lab.check_settled(&THREE)
}

pub fn replacement(lab: &mut Lab) -> Result<()> {
    lab.power_off(CP_3);
    lab.project.set_nodes(&[CP_1, CP_2])?;
    lab.wait("the other two to have a leader", || lab.check_members(&THREE))?;
    lab.look("plan --exit-code")?.fails()?.says(&format!("reset -n {CP_3}"))?;
    lab.look("doctor")?.exits(1)?.says("error[etcd-voter]: etcd has 2 of 3 votes")?;

    lab.change(&format!("reset -n {CP_3} --allow remove"))?.exits(0)?;
    lab.check_members(&[CP_1, CP_2])?;
    ensure!(!lab.kubernetes(CP_1.address())?.has(&format!("/api/v1/nodes/{CP_3}"))?, "its Node is left");
    add(lab, &[CP_4], &[CP_1, CP_2, CP_4])
}

/// Installs new machines, after which the cluster consists of `all`.
fn add(lab: &mut Lab, new: &[Machine], all: &[Machine]) -> Result<()> {
    lab.boot_to_maintenance(new)?;
    lab.project.set_nodes(all)?;
    lab.change("apply --allow install")?.exits(0)?.never_says("bootstrapped on")?;
    lab.check_members(all)?;
    lab.check_settled(all)
}

/// Whether its etcd and its API server listen. The kernel answers this, however busy they are.
fn serves(machine: Machine) -> bool {
    let listens = |port| TcpStream::connect_timeout(&(machine.address(), port).into(), Duration::from_secs(5)).is_ok();
    listens(ETCD_PORT) && listens(API_SERVER_PORT)
}
