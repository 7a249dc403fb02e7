//! What can go wrong with images and seeds.

use std::path::PathBuf;

use talforge_config::{Diagnostic, Diagnostics, Digest};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The platform has no such image.
    #[error("{0}")]
    Unsupported(String),
    #[error("the request to {url} failed: {reason}")]
    Unreachable { url: String, reason: String },
    #[error(
        "cannot trust the certificate of {url}: {reason}\nfor a private CA, pass --ca-file or set TALFORGE_CA_FILE"
    )]
    Untrusted { url: String, reason: String },
    #[error("{url} answered {status}{detail}")]
    Refused { url: String, status: u16, detail: String },
    #[error("{url} gave an answer that talforge cannot use: {reason}")]
    Unexpected { url: String, reason: String },
    #[error("{name} is damaged: {reason}")]
    Damaged { name: String, reason: String },
    #[error(
        "{name} has changed: {} pins {pinned}, and this is {found}\nif the factory has rebuilt it and you trust it, run `talforge image pull --update`",
        lock.display()
    )]
    Changed { name: String, lock: PathBuf, pinned: Digest, found: Digest },
    #[error("{name} is not in the cache at {}\nrun again without --offline, or load a bundle that has it", cache.display())]
    NotCached { name: String, cache: PathBuf },
    #[error("there is no home folder for the cache: pass --cache or set TALFORGE_CACHE_DIR")]
    NoCache,
    #[error("{} is not usable: {reason}", path.display())]
    Unusable { path: PathBuf, reason: String },
    #[error("the files take {size} bytes, and a seed disk holds {limit}")]
    SeedTooLarge { size: usize, limit: usize },
    /// A mistake in a file of the user's.
    #[error(transparent)]
    Input(#[from] Diagnostics),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Input(diagnostic.into())
    }
}

impl Error {
    pub(crate) fn is_status(&self, wanted: u16) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == wanted)
    }
}
