//! `talforge image`: what a machine boots from.

mod bundle;
mod id;
mod pull;
mod target;
mod url;

use clap::Subcommand;

use crate::context::{Context, Outcome};

#[derive(Subcommand)]
pub enum Command {
    Id(id::Id),
    Url(url::Url),
    Pull(pull::Pull),
    Bundle(bundle::Bundle),
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Id(command) => command.run(context),
            Self::Url(command) => command.run(context),
            Self::Pull(command) => command.run(context),
            Self::Bundle(command) => command.run(context),
        }
    }
}
