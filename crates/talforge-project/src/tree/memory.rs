//! Files that are not on disk yet.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use super::Entry;

pub(crate) struct Memory(BTreeMap<PathBuf, Vec<u8>>);

impl Memory {
    pub fn new(files: BTreeMap<PathBuf, Vec<u8>>) -> Self {
        Self(files.into_iter().map(|(path, bytes)| (plain(&path), bytes)).collect())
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
        let first_step = |rest: &Path| Some((rest.iter().next()?.to_owned(), rest.iter().count() > 1));
        let names: BTreeMap<_, _> = self.under(self.resolve(path)?).filter_map(first_step).collect();
        Ok(names.into_iter().map(|(name, is_folder)| Entry { name, is_folder: Ok(is_folder) }).collect())
    }
}

fn plain(path: &Path) -> PathBuf {
    path.components().filter(|component| *component != Component::CurDir).collect()
}
