//! Where a project's files come from: its folder, a git revision of it, or memory.

mod changed;
mod disk;
mod memory;
mod revision;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use talforge_config::{Code, Diagnostic, Source};
use talforge_fs::with_slashes;

pub(crate) use changed::Changed;
pub(crate) use memory::Memory;
pub(crate) use revision::{Revision, git};

/// Every path that is passed to a tree starts from the project's folder, unless it is absolute.
pub(crate) enum Tree {
    Disk(PathBuf),
    Revision(Revision),
    Memory(Memory),
    Changed(Changed),
}

pub(crate) struct Entry {
    pub name: OsString,
    /// Symbolic links are followed, and one that leads nowhere is an error.
    pub is_folder: io::Result<bool>,
}

impl Tree {
    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        match self {
            Self::Disk(folder) => disk::read(&folder.join(path)),
            Self::Revision(revision) => revision.read(path),
            Self::Memory(memory) => memory.read(path),
            Self::Changed(changed) => changed.read(path),
        }
    }

    /// The entries of a folder by name, without hidden ones.
    pub fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        let mut entries = match self {
            Self::Disk(folder) => disk::list(&folder.join(path))?,
            Self::Revision(revision) => revision.list(path)?,
            Self::Memory(memory) => memory.list(path)?,
            Self::Changed(changed) => changed.list(path)?,
        };
        entries.retain(|entry| !entry.name.as_encoded_bytes().starts_with(b"."));
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// The one absolute path of something that exists.
    pub fn canonical(&self, path: &Path) -> io::Result<PathBuf> {
        match self {
            Self::Disk(folder) => folder.join(path).canonicalize(),
            Self::Revision(revision) => revision.resolve(path),
            Self::Memory(memory) => memory.resolve(path),
            Self::Changed(changed) => changed.resolve(path),
        }
    }

    pub fn lacks(&self, path: &Path) -> bool {
        self.canonical(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    pub fn source(&self, path: &Path) -> Result<Arc<Source>, Diagnostic> {
        let bytes = self.read(path).map_err(|error| unreadable(path, &error))?;
        Source::from_bytes(with_slashes(path), &bytes)
    }
}

pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Diagnostic {
    Diagnostic::error(Code::UNREADABLE_FILE, format!("cannot read {}: {error}", with_slashes(path)))
}

fn too_large() -> io::Error {
    io::Error::other(format!("it is larger than the limit of {} MiB", crate::limits::FILE_BYTES >> 20))
}
