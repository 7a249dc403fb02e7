//! `plan` for 200 simulated nodes at 50 ms a round trip, beside talosctl's dry run on each node in turn.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{median, wall_time};
use crate::workspace;

const NODES: usize = 200;
const CONTROL_PLANES: usize = 3;
pub(super) const LATENCY_MS: u32 = 50;
pub(super) const RUNS: usize = 5;
/// Each machine has a loopback address of its own, as on Linux, so that talosctl finds it on Talos's port.
const NETWORK: &str = "127.77.0";

/// Killed when it is dropped, so that a failed run leaves no ports taken.
pub(super) struct Simulator(pub Child);

impl Drop for Simulator {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn run(binary: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let talforge = |arguments: &str| {
        let mut command = Command::new(binary);
        command.current_dir(folder).args(arguments.split(' '));
        command
    };
    fs_err::write(folder.join("talforge.yaml"), project(NETWORK, NODES))?;
    workspace::output(&mut talforge("gen secrets -o secrets.yaml"))?;
    let _simulator = start(talforge(&format!("sim --json --ready --latency {LATENCY_MS}")), Stdio::null())?;

    let unchanged = median(RUNS, |_| wall_time(&mut talforge("plan --exit-code"), 0))?;
    fs_err::create_dir_all(folder.join("fragments/all"))?;
    fs_err::write(folder.join("fragments/all/sysctl.yaml"), "machine: {sysctls: {vm.swappiness: '10'}}\n")?;
    let changed = median(RUNS, |_| wall_time(&mut talforge("plan --exit-code"), 3))?;

    workspace::output(&mut talforge("render --out configs"))?;
    workspace::output(&mut talforge("talosconfig --out talosconfig"))?;
    let peer = (1..=NODES).map(|number| wall_time(&mut dry_run(folder, number), 0)).sum::<Result<Duration>>()?;

    println!("{NODES} simulated nodes, {LATENCY_MS} ms a round trip, the simulator on the same cores\n");
    println!("| Command | Seconds | talosctl takes |\n|---|---|---|");
    for (name, time) in
        [("`talforge plan`, no changes", unchanged), ("`talforge plan`, a change on every node", changed)]
    {
        println!("| {name} (median of {RUNS}) | {:.2} | {:.0}x |", time.as_secs_f64(), peer.div_duration_f64(time));
    }
    println!("| `talosctl apply-config --dry-run`, node by node (once) | {:.2} | |", peer.as_secs_f64());
    Ok(())
}

pub(super) fn project(network: &str, nodes: usize) -> String {
    let node = |number| {
        let role = if number <= CONTROL_PLANES { "controlplane" } else { "worker" };
        format!(
            "- {{name: node-{number}, role: {role}, address: {network}.{number}, mac: '52:54:00:00:00:{number:02x}'}}\n"
        )
    };
    format!(
        "format: 1\nname: bench\nendpoint: https://{network}.250:6443\ntalos: v1.12.6\ncontract: v1.12\nkubernetes: v1.35.2\n\
         disk: /dev/sda\nnodes:\n{}",
        (1..=nodes).map(node).collect::<String>()
    )
}

/// The simulator prints one line once its cluster is Ready.
pub(super) fn start(mut command: Command, story: Stdio) -> Result<Simulator> {
    let mut simulator = Simulator(command.stdout(Stdio::piped()).stderr(story).spawn()?);
    let mut line = String::new();
    BufReader::new(simulator.0.stdout.as_mut().context("the simulator has no output")?).read_line(&mut line)?;
    ensure!(line.contains("node-1"), "the simulator did not start: {line}");
    Ok(simulator)
}

fn dry_run(folder: &Path, number: usize) -> Command {
    let (address, file) = (format!("{NETWORK}.{number}"), format!("configs/node-{number}.yaml"));
    let mut command = Command::new("talosctl");
    command.current_dir(folder).args(["--talosconfig", "talosconfig", "apply-config", "--dry-run"]);
    command.args(["--endpoints", &address, "--nodes", &address, "--file", &file]);
    command
}
