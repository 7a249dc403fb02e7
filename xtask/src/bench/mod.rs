//! Benchmarks. Each measures talforge beside a peer in one run, and prints a table.

mod plan;
mod render;
mod status;
mod unpack;
mod upgrade;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use crate::workspace;

#[derive(Args)]
pub struct Options {
    #[arg(default_value = "render")]
    name: Name,
    /// The binary to measure, instead of a new release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// How many clusters `status` looks at
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..))]
    clusters: u8,
    /// How many nodes each of those has
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u8).range(3..250))]
    nodes: u8,
}

#[derive(Clone, Copy, ValueEnum)]
enum Name {
    /// One node and whole fleets, beside talosctl
    Render,
    /// A plan for 200 simulated nodes, beside talosctl's dry runs
    Plan,
    /// `status --recursive` over ten simulated clusters, beside talosctl on each
    Status,
    /// A disk image, beside xz and zstd
    Unpack,
    /// A rolling upgrade of 200 simulated nodes at the pace of real ones, beside its critical path
    Upgrade,
}

pub fn run(options: &Options) -> Result<()> {
    let binary = || -> Result<PathBuf> {
        Ok(fs_err::canonicalize(options.binary.clone().map_or_else(|| workspace::build("release"), Ok)?)?)
    };
    match options.name {
        Name::Render => render::run(&binary()?),
        Name::Plan => plan::run(&binary()?),
        Name::Status => status::run(&binary()?, options.clusters.into(), options.nodes.into()),
        Name::Unpack => unpack::run(),
        Name::Upgrade => upgrade::run(&binary()?),
    }
}

fn median(runs: usize, time: impl FnMut(usize) -> Result<Duration>) -> Result<Duration> {
    let mut times = (0..runs).map(time).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[runs / 2])
}

/// Runs a command once. Another exit status is an error, since a run that failed early would look fast.
fn wall_time(command: &mut Command, status: i32) -> Result<Duration> {
    let started = Instant::now();
    let output = command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(output.status.code() == Some(status), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(started.elapsed())
}
