use clap::Subcommand;

use crate::context::{Context, Outcome};

#[derive(Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self, _context: &Context) -> Outcome {
        match self {}
    }
}
