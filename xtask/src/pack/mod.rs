//! Extracts the facts of a Talos release's config types into a pack.

mod decisions;
mod enums;
mod hooks;
mod shapes;
pub mod syntax;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use talforge_config::Version;

use crate::workspace;

pub const MODULE: &str = "github.com/siderolabs/talos/pkg/machinery";

#[derive(clap::Args)]
pub struct Options {
    /// Releases, such as v1.14.1
    #[arg(required = true)]
    releases: Vec<Version>,
    /// The release's pkg/machinery folder [default: its Go module, which `go` downloads]
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    /// Fail if the committed pack differs
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(options.source.is_none() || options.releases.len() == 1, "a source folder is that of one release");
    for release in &options.releases {
        let root = options.source.clone().map_or_else(|| workspace::go_module(MODULE, release), Ok)?;
        let pack = shapes::extract(&root, release).with_context(|| format!("cannot extract {release}"))?;
        workspace::generate(&format!("crates/talforge-config/packs/{}.txt", release.contract()), &pack, options.check)?;
    }
    Ok(())
}
