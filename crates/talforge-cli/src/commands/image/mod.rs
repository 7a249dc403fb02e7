//! `image` and `userdata`: what a machine boots from, and how it gets its config.

mod bundle;
mod id;
mod pull;
mod store;
mod target;
mod url;
mod userdata;

use clap::Subcommand;

pub use self::store::StoreArgs;
use crate::context::{Context, Outcome};

#[derive(Subcommand)]
pub enum Command {
    /// Name, fetch and package boot images from an Image Factory
    #[command(subcommand, after_help = "Example:\n  talforge image pull --platform aws --talos v1.14.1")]
    Image(Box<Image>),
    Userdata(userdata::Userdata),
}

#[derive(Subcommand)]
pub enum Image {
    Id(id::Id),
    Url(url::Url),
    Pull(pull::Pull),
    Bundle(bundle::Bundle),
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Image(command) => match *command {
                Image::Id(command) => command.run(context),
                Image::Url(command) => command.run(context),
                Image::Pull(command) => command.run(context),
                Image::Bundle(command) => command.run(context),
            },
            Self::Userdata(command) => command.run(context),
        }
    }
}
