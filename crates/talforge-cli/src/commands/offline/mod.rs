//! Commands that need no project.

mod gen_config;
mod patch;
pub mod talosctl;
mod versions;

use std::path::PathBuf;

use anyhow::Context as _;
use clap::{CommandFactory, Subcommand};

use crate::cli::Cli;
use crate::context::{Context, Exit, Outcome};

#[derive(Subcommand)]
pub enum Command {
    /// List the Talos releases and contract capabilities that this build knows
    #[command(after_help = "Example:\n  talforge versions --json")]
    Versions,
    /// Generate configs or secrets with talosctl's arguments, for scripts
    #[command(subcommand)]
    Gen(Gen),
    /// Patch a finished config with talosctl's arguments, for scripts
    #[command(subcommand, alias = "mc")]
    Machineconfig(Machineconfig),
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  talforge completions bash > ~/.local/share/bash-completion/completions/talforge"
    )]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(after_help = "Example:\n  talforge man ~/.local/share/man/man1")]
    Man { folder: PathBuf },
}

#[derive(Subcommand)]
pub enum Gen {
    Config(Box<gen_config::Arguments>),
    Secrets(super::secrets::gen_secrets::Arguments),
}

#[derive(Subcommand)]
pub enum Machineconfig {
    Patch(patch::Arguments),
    #[command(hide = true)]
    Gen(Box<gen_config::Arguments>),
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Versions => versions::run(context),
            Self::Gen(Gen::Config(arguments)) | Self::Machineconfig(Machineconfig::Gen(arguments)) => {
                arguments.run(context)
            }
            Self::Gen(Gen::Secrets(arguments)) => arguments.run(context),
            Self::Machineconfig(Machineconfig::Patch(arguments)) => arguments.run(context),
            Self::Man { folder } => {
                fs_err::create_dir_all(&folder)?;
                clap_mangen::generate_to(Cli::command(), &folder)
                    .with_context(|| format!("cannot write to {}", folder.display()))?;
                Ok(Exit::Done)
            }
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "talforge", &mut script);
                context.write(script).map(|()| Exit::Done)
            }
        }
    }
}
