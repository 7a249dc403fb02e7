//! The flags that say where assets come from.

use std::path::PathBuf;

use clap::Args;
use talforge_boot::{Options, Store};

use crate::context::Context;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Factory and cache")]
pub struct StoreArgs {
    /// Use only the cache [env: TALFORGE_OFFLINE]
    #[arg(long)]
    pub offline: bool,
    /// The cache's folder [env: TALFORGE_CACHE_DIR] [default: ~/.cache/talforge]
    #[arg(long, value_name = "DIR")]
    pub cache: Option<PathBuf>,
    /// Also trust the certificate authorities in this PEM file [env: TALFORGE_CA_FILE]
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
}

impl StoreArgs {
    /// The flags over the environment, with no lock file.
    pub fn options(&self) -> Options {
        let defaults = Options::from_env();
        let (cache, ca_file) = (self.cache.clone().or(defaults.cache), self.ca_file.clone().or(defaults.ca_file));
        Options { cache, ca_file, offline: self.offline || defaults.offline, ..defaults }
    }

    /// A store that pins to `lock`. With `update` it downloads again, and pins anew.
    pub fn open(&self, context: &Context, lock: Option<PathBuf>, update: bool) -> anyhow::Result<Store> {
        let options = Options { lock, update, ..self.options() };
        anyhow::ensure!(!(options.offline && update), "--update needs the factory: unset TALFORGE_OFFLINE");
        Ok(context.ops().open_store(options)?)
    }
}
