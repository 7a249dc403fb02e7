//! `talforge machineconfig`.

use std::path::PathBuf;

use talforge_config::Config;

use crate::context::{Context, Exit, Outcome};
use crate::flags::talosctl;

#[derive(clap::Subcommand)]
pub enum Command {
    Patch(Arguments),
    #[command(hide = true)]
    Gen(Box<super::generate::config::Arguments>),
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Patch(arguments) => arguments.run(context),
            Self::Gen(arguments) => arguments.run(context),
        }
    }
}

/// Patch a finished config, as `talosctl machineconfig patch` does
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  talforge machineconfig patch worker.yaml -p @gpu.yaml -o gpu-worker.yaml --release v1.12.6"
)]
pub struct Arguments {
    /// The config to patch
    file: PathBuf,
    /// A patch, or @FILE; may be repeated
    #[arg(short, long, allow_hyphen_values = true)]
    patch: Vec<String>,
    /// Write to this file [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    release: talosctl::Release,
}

impl Arguments {
    pub fn run(self, context: &Context) -> Outcome {
        let release = self.release.version();
        let source = talforge_fs::read(&self.file)?.to_secret();
        let patches = talosctl::patches("--patch", &self.patch, &release)?;
        let (mut config, loading) = Config::load_with_warnings(&source, &release)?;
        let mut warnings = talosctl::apply(&mut config, &patches)?;
        warnings.splice(..0, loading);
        context.out.report(&warnings);

        // With nothing to apply, talosctl passes the file through.
        let text = if patches.is_empty() { source.text().to_owned() } else { config.to_yaml() };
        match &self.output {
            Some(path) => talforge_fs::write_private(path, text)?,
            None => context.out.reveal(text + "\n")?,
        }
        Ok(Exit::Done)
    }
}
