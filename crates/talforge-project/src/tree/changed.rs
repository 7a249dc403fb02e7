//! A tree as it would be after some files were written and removed.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Entry, Memory, Tree};

pub(crate) struct Changed {
    under: Arc<Tree>,
    written: Memory,
    /// Written or removed.
    replaced: HashSet<PathBuf>,
}

impl Changed {
    pub fn new(under: &Arc<Tree>, changes: BTreeMap<PathBuf, Option<Vec<u8>>>) -> Self {
        let replaced = changes.keys().cloned().collect();
        let written = changes.into_iter().filter_map(|(path, content)| Some((path, content?)));
        Self { under: Arc::clone(under), written: Memory::new(written), replaced }
    }

    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        if self.replaced.contains(path) { self.written.read(path) } else { self.under.read(path) }
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        let Ok(mut entries) = self.written.list(path) else { return self.old_entries(path) };
        let new: HashSet<_> = entries.iter().map(|entry| entry.name.clone()).collect();
        entries.extend(self.old_entries(path).unwrap_or_default().into_iter().filter(|old| !new.contains(&old.name)));
        Ok(entries)
    }

    fn old_entries(&self, path: &Path) -> io::Result<Vec<Entry>> {
        let mut entries = self.under.list(path)?;
        entries.retain(|entry| !self.replaced.contains(&path.join(&entry.name)));
        Ok(entries)
    }

    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        self.under.canonical(path).or_else(|error| self.written.resolve(path).map_err(|_| error))
    }
}
