//! Snapshots of etcd: taking, checking, saving and reading them.
//!
//! A database can have many gigabytes, so it is never held in memory. It holds all of Kubernetes's Secrets, so one that
//! is to be encrypted never touches a disk in clear text, neither on its way out nor on its way back.

mod bolt;
mod check;
mod names;
mod origin;
mod read;
mod take;
#[cfg(test)]
mod tests;

use talforge_config::Diagnostic;

pub use self::check::Summary;
pub(crate) use self::names::{has_wiped_within, keep_wiped, tag};
pub use self::names::{name_and_keep, new_file_in};
pub(crate) use self::origin::Origin;
pub use self::read::Snapshot;
pub(crate) use self::take::download;
pub use self::take::{Source, Taken};
pub use talforge_secrets::sops::Recipient;

/// Why a snapshot could not be taken, or is not fit to restore.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant is")]
pub enum Error {
    #[error("this is not a snapshot of etcd")]
    NotEtcd,
    #[error("the snapshot is damaged: it does not match its own hash")]
    Damaged,
    #[error(
        "the snapshot has no hash: it was cut short, or is a copy of the database; for a copy, pass --skip-hash-check"
    )]
    NoHash,
    #[error("no control plane gave a snapshot: {0}")]
    Unavailable(String),
    #[error("cannot encrypt the snapshot (`--age` names other keys, and `--no-encrypt` leaves it clear)")]
    Encrypt(#[from] age::EncryptError),
    #[error("cannot decrypt the snapshot: {0}")]
    Decrypt(String),
    #[error(transparent)]
    Talos(#[from] talforge_api::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Write(#[from] Diagnostic),
}

impl Error {
    /// Whether the fault is on this computer, such as a full disk, so that no other source would fare better.
    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::Talos(talforge_api::Error::Local { .. }) | Self::Io(_) | Self::Encrypt(_) | Self::Write(_))
    }
}
