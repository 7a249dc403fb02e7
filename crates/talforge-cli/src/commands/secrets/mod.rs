//! Commands that make, open and hand out a cluster's secrets.

mod bundle;
mod clients;
pub mod gen_secrets;
mod init;

use clap::Subcommand;

use crate::context::{Context, Outcome};

#[derive(Subcommand)]
pub enum Command {
    Init(init::Arguments),
    /// Generate, encrypt or decrypt secrets, or show when certificates expire
    #[command(subcommand, after_help = "Example:\n  talforge secrets expiry")]
    Secrets(bundle::Command),
    Talosconfig(clients::Talosconfig),
    Kubeconfig(clients::Kubeconfig),
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Init(arguments) => arguments.run(context),
            Self::Secrets(command) => command.run(context),
            Self::Talosconfig(arguments) => arguments.run(context),
            Self::Kubeconfig(arguments) => arguments.run(context),
        }
    }
}
