//! The `talforge` binary: it parses arguments, calls the crate that does the work, and prints.

mod cli;
mod commands;
mod context;
mod flags;
mod fleet;
mod help;
mod printer;
mod signal;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

/// Rendering makes many small values. With glibc's allocator, they take about a tenth of its time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let matches = help::grouped(cli::Cli::command()).get_matches();
    let cli = cli::Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let context = context::Context::new(cli.global);
    let outcome = cli.command.run(&context);
    let status = context.finish(outcome);
    // The system frees a large project at once, and its destructors value by value.
    std::mem::forget(context);
    status
}
