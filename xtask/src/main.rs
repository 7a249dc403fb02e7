//! Development tasks: `cargo xtask --help`.

// A tool for developers, whose output is its product.
#![allow(clippy::print_stdout, clippy::print_stderr)]
// Elsewhere, what only `bench` and `e2e` call is left over.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

// Both need Linux, for its namespaces and /proc.
#[cfg(target_os = "linux")]
mod bench;
mod compare;
mod dist;
mod docs;
#[cfg(target_os = "linux")]
mod e2e;
mod flags;
mod outages;
mod pack;
mod recording;
mod workspace;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Extracts a Talos release's pack from its source
    Pack(pack::Options),
    /// Extracts the flags and feature gates of a release of Kubernetes or etcd from its source
    Flags(flags::Options),
    /// Measures talforge beside a peer
    #[cfg(target_os = "linux")]
    Bench(bench::Options),
    /// Compares rendering and validation with Talos's Go module, on random patches
    Compare(compare::Options),
    /// Records what Talos's Go module makes of the cases that `cargo test` compares
    Answers(compare::answers::Options),
    /// Generates the command reference, and checks the links between pages
    Docs(docs::Options),
    /// Drives real Talos, in QEMU, with the talforge binary
    #[cfg(target_os = "linux")]
    E2e(Box<e2e::Options>),
    /// Builds a release archive, and runs the demo from it
    Dist(dist::Options),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Pack(options) => pack::run(&options),
        Task::Flags(options) => flags::run(&options),
        #[cfg(target_os = "linux")]
        Task::Bench(options) => bench::run(&options),
        Task::Compare(options) => compare::run(&options),
        Task::Answers(options) => compare::answers::run(&options),
        Task::Docs(options) => docs::run(&options),
        #[cfg(target_os = "linux")]
        Task::E2e(options) => e2e::run(&options),
        Task::Dist(options) => dist::run(&options),
    }
}
