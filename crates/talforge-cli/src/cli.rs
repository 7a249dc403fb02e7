//! The top level of the command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::commands;
use crate::context::{Context, Outcome};

/// Takes Talos Linux machines from a folder of config fragments to a running Kubernetes cluster.
#[derive(Parser)]
#[command(name = "talforge", bin_name = "talforge", version)]
#[command(
    after_help = "Examples:\n  talforge demo           see it work, on simulated machines\n  talforge init homelab   start a project"
)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The project's folder
    #[arg(short = 'C', global = true, value_name = "DIR", default_value = ".")]
    pub directory: PathBuf,
    /// Print stable JSON for programs
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Secrets(commands::secrets::Command),
    Validate(commands::validate::Command),
    #[command(flatten)]
    Review(commands::review::Command),
    #[command(flatten)]
    Import(commands::import::Command),
    Migrate(commands::migrate::Arguments),
    #[command(flatten)]
    Image(commands::image::Command),
    #[command(flatten)]
    Machines(commands::machines::Command),
    #[command(flatten)]
    Live(commands::live::Command),
    Sim(commands::sim::Command),
    #[command(flatten)]
    Offline(commands::offline::Command),
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Offline(command) => command.run(context),
            Self::Secrets(command) => command.run(context),
            Self::Validate(command) => command.run(context),
            Self::Review(command) => command.run(context),
            Self::Import(command) => command.run(context),
            Self::Migrate(arguments) => arguments.run(context),
            Self::Image(command) => command.run(context),
            Self::Machines(command) => command.run(context),
            Self::Live(command) => command.run(context),
            Self::Sim(command) => command.run(context),
        }
    }
}
