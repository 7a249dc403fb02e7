//! The `talforge` binary: it parses arguments, calls the crate that does the work, and prints.

mod cli;
mod commands;
mod context;
mod flags;
mod fleet;
mod printer;
mod signal;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    let context = context::Context::new(cli.global);
    let outcome = cli.command.run(&context);
    context.finish(outcome)
}
