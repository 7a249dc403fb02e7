//! What long-running work reports as it goes.

use std::sync::Arc;

/// The work on an asset always ends with [`Event::Finished`], so a display can take its bar down there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// Nothing moves until the factory has built the asset, or another run has fetched it.
    Waiting {
        /// The factory's name for the asset, such as `metal-amd64.iso`.
        name: &'a str,
        /// Words to follow "waiting for".
        on: &'static str,
    },
    /// Sent for every chunk, so a display has to thin these out.
    Downloading {
        /// As in [`Event::Waiting`].
        name: &'a str,
        /// In bytes. It falls when a download has to start again.
        received: u64,
        /// `None` if the server gave no length.
        total: Option<u64>,
    },
    /// The asset is being read through or unpacked, which reports no progress.
    Checking {
        /// As in [`Event::Waiting`].
        name: &'a str,
    },
    /// The asset is in the cache, or has failed.
    Finished {
        /// As in [`Event::Waiting`].
        name: &'a str,
    },
    /// A line to show as it is.
    Note(String),
    /// Something went wrong and the work goes on. The text has no `warning:` before it.
    Warning(String),
}

/// It is called from async tasks and from blocking threads, and holds up the work while it runs.
pub type Progress = Arc<dyn Fn(Event) + Send + Sync>;

/// A `Progress` that tells nobody.
pub fn silent() -> Progress {
    Arc::new(|_| {})
}
