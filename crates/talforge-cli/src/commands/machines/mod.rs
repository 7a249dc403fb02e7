//! The commands that start machines from nothing.

mod network_boot;
mod serve;
mod vm;

use clap::Subcommand;

pub use self::network_boot::{Listening, NetworkBoot};
pub use self::vm::start_first;
use crate::context::{Context, Outcome};

#[derive(Subcommand)]
pub enum Command {
    Serve(serve::Serve),
    /// Create and destroy the libvirt machines of nodes that have a `libvirt` setting
    #[command(subcommand, after_help = "Examples:\n  talforge vm create\n  talforge vm destroy -n worker-1")]
    Vm(vm::Command),
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Serve(command) => context.block_on(command.run(context)),
            Self::Vm(command) => context.block_on(command.run(context)),
        }
    }
}
