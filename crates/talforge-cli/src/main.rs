//! The `talforge` binary: arguments and output, no logic.

mod cli;
mod commands;
mod context;
mod report;
mod selection;
mod signal;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    let context = context::Context::new(cli.global);
    let outcome = cli.command.run(&context);
    context.finish(outcome)
}
