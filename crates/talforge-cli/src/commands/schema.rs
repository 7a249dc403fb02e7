//! `talforge schema`.

use clap::Args;
use talforge_config::pack::fragment_schema;
use talforge_config::{Pack, Version};
use talforge_project::PROJECT_FILE;

use crate::context::{Context, Exit, Outcome};

#[derive(Args)]
#[command(after_help = "Examples:\n  talforge schema > talforge.schema.json\n  \
    talforge schema --fragments > fragments.schema.json")]
pub struct Arguments {
    /// Print the schema of a fragment instead
    #[arg(long)]
    fragments: bool,
    /// The release that the fragments are for [default: the project's, or without one the newest]
    #[arg(long, value_name = "VERSION", requires = "fragments")]
    talos: Option<Version>,
}

pub fn run(arguments: &Arguments, context: &Context) -> Outcome {
    if !arguments.fragments {
        return context.out.print_json(&talforge_project::schema()).map(|()| Exit::Done);
    }
    let schema = match &arguments.talos {
        Some(release) => fragment_schema(&[Pack::for_release(release)?]),
        None if context.directory().join(PROJECT_FILE).exists() => context.keyless_project()?.fragment_schema(),
        None => {
            let newest = Pack::newest();
            context.out.say(format_args!("There is no project here, so this is for Talos {}.", newest.release()));
            fragment_schema(&[newest])
        }
    };
    // It holds nothing of the project, and a secret that is also a field's name must not spoil it.
    context.out.reveal_json(&schema).map(|()| Exit::Done)
}
