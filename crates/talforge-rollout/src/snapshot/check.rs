//! Checking a snapshot as it streams past.

use std::io::{self, Write};

use sha2::{Digest, Sha256};

use super::Error;

/// etcd follows the database with its SHA-256. Pages are a multiple of 512 bytes, so the length shows whether it has.
const HASH_LENGTH: usize = 32;
const PAGE_MULTIPLE: u64 = 512;
/// The mark of a bbolt database, after the header of its first page.
pub(super) const MAGIC: [u8; 4] = 0xED0C_DAED_u32.to_le_bytes();
const HEAD_LENGTH: usize = 16 + MAGIC.len();

/// What is known of a snapshot that has passed the checks. All of it is of the bytes before any encryption.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// In bytes.
    pub size: u64,
    /// Of the whole file, in hex.
    pub sha256: String,
    /// False for a copy of the database, whose damage nothing would show.
    pub has_hash: bool,
}

/// Passes a snapshot on to another writer, and keeps what it takes to judge it at its end.
pub(super) struct Checker<W> {
    out: W,
    size: u64,
    head: Vec<u8>,
    /// Has seen all but `tail`, since only the end shows whether the last bytes are the hash of the rest.
    hasher: Sha256,
    tail: Vec<u8>,
}

impl<W> Checker<W> {
    pub(super) fn new(out: W) -> Self {
        Self { out, size: 0, head: Vec::new(), hasher: Sha256::new(), tail: Vec::new() }
    }

    /// A hash that the snapshot has is always checked. `may_lack_hash` admits a copy.
    pub(super) fn finish(self, may_lack_hash: bool) -> Result<(W, Summary), Error> {
        if self.head.len() < HEAD_LENGTH || !self.head.ends_with(&MAGIC) {
            return Err(Error::NotEtcd);
        }
        let has_hash = self.size % PAGE_MULTIPLE == HASH_LENGTH as u64;
        let is_whole_copy = may_lack_hash && self.size.is_multiple_of(PAGE_MULTIPLE);
        if !has_hash && !is_whole_copy {
            return Err(Error::NoHash);
        }
        if has_hash && self.hasher.clone().finalize()[..] != self.tail[..] {
            return Err(Error::Damaged);
        }
        let (out, summary) = self.unjudged();
        Ok((out, Summary { has_hash, ..summary }))
    }

    /// Takes whatever has come.
    pub(super) fn unjudged(self) -> (W, Summary) {
        let sha256 = hex::encode(self.hasher.chain_update(&self.tail).finalize());
        (self.out, Summary { size: self.size, sha256, has_hash: false })
    }
}

impl<W: Write> Write for Checker<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write_all(bytes)?;
        self.size += bytes.len() as u64;
        self.head.extend(bytes.iter().take(HEAD_LENGTH - self.head.len()));
        self.tail.extend_from_slice(bytes);
        let surely_database = self.tail.len().saturating_sub(HASH_LENGTH);
        self.hasher.update(self.tail.drain(..surely_database).as_slice());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
