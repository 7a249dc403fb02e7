//! The commands that talk to machines.

mod apply;
mod arguments;
mod consent;
mod demo;
mod discover;
mod etcd;
mod progress;
mod reboot;
mod reset;
mod session;
mod status;
mod table;
mod up;

use clap::Subcommand;

pub use self::arguments::duration;
pub use self::consent::Consent;
pub use self::session::Change;
use crate::context::{Context, Outcome};

#[derive(Subcommand)]
pub enum Command {
    Demo(demo::Demo),
    Up(up::Up),
    Status(status::Status),
    Discover(discover::Discover),
    Plan(apply::Plan),
    Apply(apply::Apply),
    Reboot(reboot::Reboot),
    Reset(reset::Reset),
    /// Save and restore etcd
    #[command(
        subcommand,
        after_help = "Examples:\n  talforge etcd snapshot\n  talforge etcd recover snapshots/etcd.db"
    )]
    Etcd(etcd::Command),
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Demo(command) => command.run(context),
            Self::Up(command) => command.run(context),
            Self::Status(command) => command.run(context),
            Self::Discover(command) => command.run(context),
            Self::Plan(command) => command.run(context),
            Self::Apply(command) => command.run(context),
            Self::Reboot(command) => command.run(context),
            Self::Reset(command) => command.run(context),
            Self::Etcd(command) => command.run(context),
        }
    }
}
