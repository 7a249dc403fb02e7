//! Files that are not on disk yet.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use super::Entry;

/// Sorted by path, so the files of a folder stand together. A folder exists only while a file is in it.
pub(crate) struct Memory(BTreeMap<PathBuf, Vec<u8>>);

impl Memory {
    pub fn new(files: impl IntoIterator<Item = (PathBuf, Vec<u8>)>) -> Self {
        let mut memory = Self(BTreeMap::new());
        for (path, bytes) in files {
            memory.0.insert(plain(&path), bytes);
        }
        memory
    }

    /// The rest of the path of each file at or under `path`.
    fn under(&self, path: PathBuf) -> impl Iterator<Item = &Path> {
        self.0.range(path.clone()..).map_while(move |(file, _)| file.strip_prefix(&path).ok())
    }

    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        self.under(plain(path)).next().map(|_| plain(path)).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.0.get(&self.resolve(path)?).cloned().ok_or_else(|| io::ErrorKind::IsADirectory.into())
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        let mut entries: Vec<Entry> = Vec::new();
        for rest in self.under(self.resolve(path)?) {
            let mut steps = rest.iter();
            let Some(name) = steps.next() else { continue };
            // All the files of a subfolder give one entry.
            entries.pop_if(|last| last.name == name);
            entries.push(Entry { name: name.to_owned(), is_folder: Ok(steps.next().is_some()) });
        }
        Ok(entries)
    }
}

fn plain(path: &Path) -> PathBuf {
    path.components().filter(|component| *component != Component::CurDir).collect()
}
