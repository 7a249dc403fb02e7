//! `status --recursive` over many simulated clusters at 50 ms a round trip, beside talosctl on each cluster in turn.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;

use super::plan::{LATENCY_MS, RUNS, project, start};
use super::{median, wall_time};
use crate::workspace;

/// What talosctl is asked for the same facts. It compares nothing, and asks neither etcd nor Kubernetes.
const PEER_COMMANDS: [&str; 4] = ["version", "get machinestatus", "get extensions", "get machineconfig -o yaml"];

pub fn run(binary: &Path, clusters: usize, nodes: usize) -> Result<()> {
    let root = tempfile::tempdir()?;
    let talforge = |folder: &Path, arguments: &str| {
        let mut command = Command::new(binary);
        command.current_dir(folder).args(arguments.split(' '));
        command
    };
    let folder = |cluster: usize| root.path().join(format!("cluster-{cluster}"));
    let mut simulators = Vec::new();
    for cluster in 1..=clusters {
        let folder = folder(cluster);
        fs_err::create_dir_all(folder.join("fragments/all"))?;
        fs_err::write(folder.join("talforge.yaml"), project(&network(cluster), nodes))?;
        workspace::output(&mut talforge(&folder, "gen secrets -o secrets.yaml"))?;
        workspace::output(&mut talforge(&folder, "talosconfig --out talosconfig"))?;
        simulators
            .push(start(talforge(&folder, &format!("sim --json --ready --latency {LATENCY_MS}")), Stdio::null())?);
    }

    let status = |exit| median(RUNS, |_| wall_time(&mut talforge(root.path(), "status --recursive --exit-code"), exit));
    let current = status(0)?;
    for cluster in 1..=clusters {
        fs_err::write(
            folder(cluster).join("fragments/all/sysctl.yaml"),
            "machine: {sysctls: {vm.swappiness: '10'}}\n",
        )?;
    }
    let behind = status(3)?;
    let calls =
        (1..=clusters).flat_map(|cluster| PEER_COMMANDS.map(|call| ask(&folder(cluster), cluster, nodes, call)));
    let peer = calls.map(|mut command| wall_time(&mut command, 0)).sum::<Result<Duration>>()?;

    println!(
        "{clusters} clusters of {nodes} simulated nodes, {LATENCY_MS} ms a round trip, the simulators on the same cores\n"
    );
    println!("| Command | Seconds | talosctl takes |\n|---|---|---|");
    for (case, time) in [("all current", current), ("every config behind", behind)] {
        let (seconds, ratio) = (time.as_secs_f64(), peer.div_duration_f64(time));
        println!("| `talforge status --recursive`, {case} (median of {RUNS}) | {seconds:.2} | {ratio:.1}x |");
    }
    println!("| `talosctl` {PEER_COMMANDS:?} on all nodes, cluster by cluster (once) | {:.2} | |", peer.as_secs_f64());
    Ok(())
}

fn network(cluster: usize) -> String {
    format!("127.78.{cluster}")
}

/// One call for all nodes of a cluster, which its first control plane passes on.
fn ask(folder: &Path, cluster: usize, nodes: usize, call: &str) -> Command {
    let addresses: Vec<_> = (1..=nodes).map(|number| format!("{}.{number}", network(cluster))).collect();
    let mut command = Command::new("talosctl");
    command.current_dir(folder).args(["--talosconfig", "talosconfig"]).args(call.split(' '));
    command.args(["--endpoints", &addresses[0], "--nodes", &addresses.join(",")]);
    command
}
