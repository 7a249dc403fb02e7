//! What long-running work reports as it goes.

use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// Nothing moves until the factory has built the asset, or another run has fetched it.
    Waiting {
        name: &'a str,
        on: &'static str,
    },
    Downloading {
        name: &'a str,
        received: u64,
        total: Option<u64>,
    },
    Checking {
        name: &'a str,
    },
    /// The asset is in the cache, or has failed.
    Finished {
        name: &'a str,
    },
    Note(String),
    Warning(String),
}

pub type Progress = Arc<dyn Fn(Event) + Send + Sync>;

/// A `Progress` that tells nobody.
pub fn silent() -> Progress {
    Arc::new(|_| {})
}
