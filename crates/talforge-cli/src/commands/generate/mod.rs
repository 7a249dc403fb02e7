//! `talforge gen`, whose own name is a keyword of Rust.

pub mod config;
mod secrets;

use clap::Subcommand;

use crate::context::{Context, Outcome};

#[derive(Subcommand)]
pub enum Command {
    Config(Box<config::Arguments>),
    Secrets(secrets::Arguments),
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Config(arguments) => arguments.run(context),
            Self::Secrets(arguments) => arguments.run(context),
        }
    }
}
