//! Development tasks: `cargo xtask --help`.

// A tool for developers, whose output is its product.
#![allow(clippy::print_stdout, clippy::print_stderr)]

mod bench;
mod compare;
mod pack;
mod workspace;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Extracts a Talos release's pack from its source
    Pack(pack::Options),
    /// Measures talforge beside a peer
    Bench(bench::Options),
    /// Compares rendering and validation with Talos's Go module, on random patches
    Compare(compare::Options),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Pack(options) => pack::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Compare(options) => compare::run(&options),
    }
}
