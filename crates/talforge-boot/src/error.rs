//! What can go wrong with images and seeds.

use std::path::PathBuf;

use talforge_config::{Diagnostic, Diagnostics, Digest};

/// Another library's error, or a sentence of our own where there is none.
type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A message does not repeat its source, so print the whole chain, as [`talforge_api::with_causes`] does.
///
/// No variant holds an error of reqwest's: after a redirect its message has the presigned URL, which is a credential.
/// Where reqwest knows the reason, the text of its innermost cause is copied.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The platform has no such image, or two images would get one file name.
    #[error("{0}")]
    Unsupported(String),
    /// No answer came, or it broke off.
    #[error("the request to {url} failed: {reason}")]
    Unreachable {
        /// What talforge asked for, and never where a redirect led.
        url: String,
        /// Of the last attempt.
        reason: String,
    },
    /// It is never retried: waiting mends no certificate.
    #[error(
        "cannot trust the certificate of {url}: {reason}\nfor a private CA, pass --ca-file or set TALFORGE_CA_FILE"
    )]
    Untrusted {
        /// What talforge asked for. The certificate may be that of a server to which this redirects.
        url: String,
        /// In the TLS library's words.
        reason: String,
    },
    /// The HTTP client cannot be built, as on a system with no root certificates.
    #[error("cannot set up TLS: {0}")]
    TlsSetup(String),
    /// The server answered with a status other than success.
    #[error("{url} answered {status}{detail}")]
    Refused {
        /// What talforge asked for, and never where a redirect led.
        url: String,
        /// Of the last answer, after any redirects.
        status: u16,
        /// A space, the status in words, the server's first line and any advice.
        detail: String,
    },
    /// The answer is malformed or too long, or is a redirect that talforge does not follow.
    #[error("{url} gave an answer that talforge cannot use")]
    Unexpected {
        /// What talforge asked for, and never where a redirect led.
        url: String,
        /// What is wrong with the answer.
        source: Cause,
    },
    /// Content is cut short or is not of its kind.
    #[error("{name} is damaged")]
    Damaged {
        /// Usually the factory's name for the asset, such as `metal-amd64.iso`.
        name: String,
        /// The check that it failed.
        source: Cause,
    },
    /// A download or a bundle has other content for an asset than the lock file pins.
    #[error(
        "{name} has changed: {} pins {pinned}, and this is {found}\nif the factory has rebuilt it and you trust it, run `talforge image pull --update`",
        lock.display()
    )]
    Changed {
        /// The asset's key in the lock file: its URL without the scheme.
        name: String,
        /// Where the pin is.
        lock: PathBuf,
        /// What the project has used so far.
        pinned: Digest,
        /// What has just arrived.
        found: Digest,
    },
    /// An asset may not be downloaded, and the cache has no intact copy.
    #[error("{name} is not in the cache at {}\nrun again without --offline, or load a bundle that has it", cache.display())]
    NotCached {
        /// The asset's URL without the scheme.
        name: String,
        /// The cache's root folder.
        cache: PathBuf,
    },
    /// Only work that needs a file gives this. Registering a schematic does not.
    #[error("there is no home folder for the cache: pass --cache or set TALFORGE_CACHE_DIR")]
    NoCache,
    /// A bundle or a file of certificates is not what it should be.
    #[error("{} is not usable", path.display())]
    Unusable {
        /// As the user gave it.
        path: PathBuf,
        /// What is wrong with its content.
        source: Cause,
    },
    /// The limit is talforge's own, and the same for ISO 9660 and FAT.
    #[error("the files take {size} bytes, and a seed disk holds {limit}")]
    SeedTooLarge {
        /// Of the files' content alone, in bytes.
        size: usize,
        /// In bytes.
        limit: usize,
    },
    /// A mistake in a file of the user's.
    #[error(transparent)]
    Input(#[from] Diagnostics),
    /// Trouble with a local file. Trouble on the network is [`Error::Unreachable`].
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Input(diagnostic.into())
    }
}

impl Error {
    pub(crate) fn unexpected(url: &str, source: impl Into<Cause>) -> Self {
        Self::Unexpected { url: url.into(), source: source.into() }
    }

    pub(crate) fn damaged(name: &str, source: impl Into<Cause>) -> Self {
        Self::Damaged { name: name.into(), source: source.into() }
    }

    pub(crate) fn unusable(path: impl Into<PathBuf>, source: impl Into<Cause>) -> Self {
        Self::Unusable { path: path.into(), source: source.into() }
    }
}
