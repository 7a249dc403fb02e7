//! Reading a snapshot's file, to restore it.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;
use talforge_config::Secrets;
use talforge_secrets::sops::Keys;

use super::Error;
use super::check::{Checker, Summary};
use super::origin::{Authorities, Origin};

const AGE_HEADERS: [&[u8]; 2] = [b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED FILE-----"];

/// A snapshot in clear text, wherever it comes from.
pub(super) trait Content: Read + Seek + Send {}

impl<T: Read + Seek + Send> Content for T {}

/// An etcd database that has been checked, with all that a plan needs to know of it.
///
/// It keeps the file open, so what is restored is what was checked even if the name is given to another file meanwhile.
#[derive(Clone)]
pub struct Snapshot {
    content: Arc<Mutex<Box<dyn Content>>>,
    summary: Summary,
    authorities: Authorities,
}

/// One pass over a snapshot.
struct Pass {
    content: Arc<Mutex<Box<dyn Content>>>,
    position: u64,
}

impl Snapshot {
    /// Opens a file, age-encrypted or not. A hash that it has is always checked; `may_lack_hash` admits a copy.
    pub fn read(path: &Path, may_lack_hash: bool, keys: &Keys) -> Result<Self, Error> {
        let mut file = fs_err::File::open(path)?;
        if file.metadata()?.is_file() {
            return Self::open(Box::new(file), may_lack_hash, keys);
        }
        // A pipe can be read only once. Its copy has no name, so not even a kill leaves it behind.
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut file, &mut copy)?;
        copy.rewind()?;
        Self::open(Box::new(copy), may_lack_hash, keys)
    }

    pub(super) fn open(file: Box<dyn Content>, may_lack_hash: bool, keys: &Keys) -> Result<Self, Error> {
        let mut file = BufReader::new(file);
        let head = file.fill_buf()?;
        if !AGE_HEADERS.iter().any(|header| head.starts_with(header)) {
            return Self::check(Box::new(file), may_lack_hash);
        }
        match Self::check(Box::new(keys.decrypt_file(file).map_err(Error::Decrypt)?), may_lack_hash) {
            Err(Error::Io(error)) => Err(Error::Decrypt(error.to_string())),
            checked => checked,
        }
    }

    fn check(mut content: Box<dyn Content>, may_lack_hash: bool) -> Result<Self, Error> {
        let mut checker = Checker::new(io::sink());
        io::copy(&mut content, &mut checker)?;
        let (_, summary) = checker.finish(may_lack_hash)?;
        let authorities = Authorities::read(&mut *content, summary.size);
        Ok(Self { content: Arc::new(Mutex::new(content)), summary, authorities })
    }

    /// Its size and hash.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    pub(crate) fn origin(&self, secrets: &Secrets) -> Origin {
        self.authorities.origin(secrets)
    }

    /// That of its last change, as Talos logs it in a restore.
    pub(crate) fn revision(&self) -> Option<u64> {
        self.authorities.revision
    }

    /// Reads it from its start.
    pub(crate) fn reader(&self) -> impl Read + Send + 'static {
        // Each read seeks, which in an encrypted file costs a block.
        BufReader::with_capacity(1 << 20, Pass { content: self.content.clone(), position: 0 })
    }
}

impl Serialize for Snapshot {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.summary.sha256)
    }
}

impl Read for Pass {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut content = self.content.lock().unwrap_or_else(PoisonError::into_inner);
        // The upload that an attempt gave up on may still be reading when the next begins.
        content.seek(SeekFrom::Start(self.position))?;
        let length = content.read(buffer)?;
        self.position += length as u64;
        Ok(length)
    }
}
