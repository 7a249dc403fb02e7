//! Drives real Talos, in QEMU, with the talforge binary. `docs/real-talos.md` says how to run it.
//!
//! Talos sets clocks, wipes disks and dials public hosts, so the suite runs as two processes. The outer one only
//! relays image requests. The inner one has network and PID namespaces of its own, and does everything else.

mod checks;
mod clock;
mod disk;
pub mod kubernetes;
mod lab;
mod machine;
mod network;
mod project;
mod qemu;
mod relay;
mod scenarios;
mod state;
mod suite;
mod talforge;
mod time_server;
mod trustd;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;
use talforge_config::{KubernetesVersion, Version};
use tokio::runtime::Runtime;

use crate::workspace;

/// These tell the inner process that it is one, and what the outer one has prepared.
const RELAY_VARIABLE: &str = "XTASK_E2E_RELAY";
const BINARY_VARIABLE: &str = "XTASK_E2E_BINARY";

#[derive(Args)]
pub struct Options {
    /// The scenarios to run [default: all]
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<String>,
    /// List the scenarios
    #[arg(long)]
    list: bool,
    /// The Talos release, v1.12 or later
    #[arg(long, value_name = "VERSION", default_value = "v1.13.9")]
    talos: Version,
    /// The release to upgrade to [default: the same one, with another schematic]
    #[arg(long, value_name = "VERSION")]
    upgrade_talos: Option<Version>,
    /// The Kubernetes release
    #[arg(long, value_name = "VERSION", default_value = "v1.33.4")]
    kubernetes: KubernetesVersion,
    /// The Kubernetes release to upgrade to
    #[arg(long, value_name = "VERSION", default_value = "v1.34.3")]
    upgrade_kubernetes: KubernetesVersion,
    /// The machines' schematic [default: one that only adds a serial console]
    #[arg(long, value_name = "FILE")]
    schematic: Option<PathBuf>,
    /// A root of fragments that every project gets before the suite's own
    #[arg(long, value_name = "DIR")]
    fragments: Option<PathBuf>,
    /// The talforge to test [default: a new build]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Where to keep transcripts, consoles and saved states [default: target/e2e]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Forget the release's ISO and saved states first
    #[arg(long)]
    fresh: bool,
    /// Write what the nodes answer to xtask/recordings
    #[arg(long)]
    record: bool,
    /// How long any one wait may take
    #[arg(long, value_name = "MINUTES", default_value_t = 25, value_parser = clap::value_parser!(u64).range(1..=1440))]
    timeout: u64,
    #[command(flatten)]
    upstreams: relay::Upstreams,
    #[command(flatten)]
    hardware: qemu::Hardware,
}

pub fn run(options: &Options) -> Result<()> {
    if options.list {
        for scenario in scenarios::ALL {
            println!("{:<22} {}", scenario.name, scenario.summary);
        }
        return Ok(());
    }
    let chosen = scenarios::choose(&options.scenarios)?;
    match (std::env::var_os(RELAY_VARIABLE), std::env::var_os(BINARY_VARIABLE)) {
        (Some(relay), Some(binary)) => suite::run(options, &chosen, relay.into(), binary.into()),
        _ => run_in_namespaces(options),
    }
}

fn run_in_namespaces(options: &Options) -> Result<()> {
    let binary = match &options.binary {
        Some(binary) => fs_err::canonicalize(binary)?,
        None => workspace::build("dev")?,
    };
    let runtime = Runtime::new()?;
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("relay");
    runtime.block_on(relay::start(&socket, options.upstreams.clone()))?;

    // However this process ends, the signal ends `unshare`, which ends process 1 and with it every guest.
    let status = Command::new("setpriv")
        .args(["--pdeathsig", "KILL"])
        .args(["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"])
        .arg(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .env(RELAY_VARIABLE, &socket)
        .env(BINARY_VARIABLE, binary)
        .status()
        .context("cannot run setpriv, which comes with util-linux")?;
    ensure!(status.success(), "the suite did not pass");
    Ok(())
}
