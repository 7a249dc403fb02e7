//! `talforge completions` and `talforge man`.

use std::path::Path;

use anyhow::Context as _;
use clap::CommandFactory;

use crate::cli::Cli;
use crate::context::{Context, Exit, Outcome};

pub fn completions(context: &Context, shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "talforge", &mut script);
    context.out.reveal(script)?;
    Ok(Exit::Done)
}

pub fn man(folder: &Path) -> Outcome {
    fs_err::create_dir_all(folder)?;
    clap_mangen::generate_to(Cli::command(), folder)
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(Exit::Done)
}
