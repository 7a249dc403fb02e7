//! Seeing what a project comes to: `render`, `explain`, `diff` and `schema`.

mod diff;
mod explain;
mod render;

use clap::Subcommand;

use crate::context::{Context, Exit, Outcome};

#[derive(Subcommand)]
pub enum Command {
    Render(render::Arguments),
    Explain(explain::Arguments),
    Diff(diff::Arguments),
    /// Print the JSON schema of talforge.yaml, for editors
    #[command(after_help = "Example:\n  talforge schema > talforge.schema.json")]
    Schema,
}

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        match self {
            Self::Render(arguments) => render::run(&arguments, context),
            Self::Explain(arguments) => explain::run(&arguments, context),
            Self::Diff(arguments) => diff::run(&arguments, context),
            Self::Schema => context.write_json(&talforge_project::schema()).map(|()| Exit::Done),
        }
    }
}
