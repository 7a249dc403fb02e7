//! The machines and the project as a scenario left them, saved for others to start from.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use talforge_api::Stage;

use super::clock;
use super::disk::Disk;
use super::lab::Lab;
use super::machine::Machine;
use super::qemu::memory_file_name;
use crate::workspace::output;

/// Older ones take too many steps to set their clocks, and a day on their certificates have run out.
const LONGEST_LIFE: Duration = Duration::from_secs(12 * 3600);

/// It is never changed once it is saved: the disks of scenarios and of later states are overlays on its own.
pub struct State {
    folder: PathBuf,
}

impl State {
    /// The latest state that a scenario has saved, unless that is too old.
    pub fn find(states: &Path, scenario: &str) -> Option<Self> {
        let folder = fs_err::canonicalize(states.join(scenario)).ok()?;
        let age = fs_err::metadata(&folder).and_then(|metadata| metadata.modified()).ok()?.elapsed().ok()?;
        (age < LONGEST_LIFE).then_some(Self { folder })
    }

    /// Saves the machines that are running, which ends them.
    pub fn save(states: &Path, scenario: &str, lab: &mut Lab) -> Result<()> {
        let folder = tempfile::Builder::new().prefix(&format!("{scenario}.")).tempdir_in(states)?;
        // All stop before any is written, so that the saved machines are of one moment.
        for guest in lab.guests.values_mut() {
            guest.pause()?;
        }
        for (machine, guest) in std::mem::take(&mut lab.guests) {
            guest.hibernate()?;
            for name in [memory_file_name(machine), Disk::System.file_name(machine), Disk::Data.file_name(machine)] {
                fs_err::rename(lab.folder.join(&name), folder.path().join(&name))?;
            }
        }
        copy_project(&lab.folder, folder.path())?;

        // The name moves in one step, since another suite may be looking.
        let link = folder.path().join("link");
        fs_err::os::unix::fs::symlink(folder.keep(), &link)?;
        Ok(fs_err::rename(link, states.join(scenario))?)
    }

    pub fn copy_project(&self, to: &Path) -> Result<()> {
        copy_project(&self.folder, to)
    }

    /// Wakes copies of some of its machines, all at the same moment.
    pub fn wake(&self, lab: &mut Lab, machines: &[Machine]) -> Result<()> {
        lab.suite.network.set_time_lag(None);
        for &machine in machines {
            for disk in Disk::BOTH {
                lab.disk(machine, disk).create_over(&self.folder.join(disk.file_name(machine)))?;
            }
            let memory = memory_file_name(machine);
            fs_err::hard_link(self.folder.join(&memory), lab.folder.join(&memory))?;
            lab.power_on(machine)?;
        }
        for (machine, guest) in &mut lab.guests {
            guest.await_memory().context("the saved state may be another QEMU's; try --fresh")?;
            // The next start is a boot.
            fs_err::remove_file(lab.folder.join(memory_file_name(*machine)))?;
        }
        for guest in lab.guests.values_mut() {
            guest.resume()?;
        }
        clock::catch_up(lab, machines)?;
        // Waking and the jumps of their clocks make them miss health checks, and talforge reboots no unwell cluster.
        lab.wait("the machines to be as well as they were", || {
            for &machine in machines {
                let status = lab.ask(machine, async |node| node.machine_status().await)?;
                ensure!(status.stage != Stage::Running || status.is_ready(), "{machine} is {status}");
            }
            Ok(())
        })
    }
}

fn copy_project(from: &Path, to: &Path) -> Result<()> {
    output(Command::new("cp").arg("-R").arg(from.join("project")).arg(to)).map(drop)
}
