//! Changes to several files that happen together or not at all.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use talforge_config::Diagnostic;

use crate::folder::nearest_existing;
use crate::hidden::{Hidden, random_name};
use crate::journal::{Action, Entry, Journal, Record, Step, is_there};
use crate::write::{Access, create_new, folder_of, keep_mode, make_folder, through_links, write_error, write_new};

/// Files to write and remove. Nothing is touched before [`Batch::commit`].
#[derive(Default)]
pub struct Batch {
    changes: Vec<Change>,
}

struct Change {
    path: PathBuf,
    /// None removes the file.
    content: Option<(Vec<u8>, Access)>,
    must_be_new: bool,
}

impl Batch {
    /// Plans a [`write_atomic`](crate::write_atomic). Changes are made in the order in which they were planned.
    pub fn write(&mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) {
        let content = Some((content.into(), Access::Ordinary));
        self.changes.push(Change { path: path.into(), content, must_be_new: false });
    }

    /// Plans a [`write_private`](crate::write_private).
    pub fn write_private(&mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) {
        let content = Some((content.into(), Access::Private));
        self.changes.push(Change { path: path.into(), content, must_be_new: false });
    }

    /// Plans a [`create_private`](crate::create_private).
    pub fn create_private(&mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) {
        let content = Some((content.into(), Access::Private));
        self.changes.push(Change { path: path.into(), content, must_be_new: true });
    }

    /// Plans to remove a file, which need not exist.
    pub fn remove(&mut self, path: impl Into<PathBuf>) {
        self.changes.push(Change { path: path.into(), content: None, must_be_new: false });
    }

    /// [`Self::commit_in`] with a journal beside the first file, for files that no later command has to ask about.
    pub fn commit(self) -> Result<(), Diagnostic> {
        let Some(first) = self.changes.first() else { return Ok(()) };
        let journal = Journal::new(folder_of(&first.path), "write");
        self.commit_in(&journal)
    }

    /// Writes every new file out in full, and only then renames them into place.
    ///
    /// A failure undoes the renames. After a kill, [`Journal::undo`] does, and so does the journal's next batch.
    pub fn commit_in(self, journal: &Journal) -> Result<(), Diagnostic> {
        let folders = self.changes.iter().map(|change| folder_of(&change.path)).chain([&*journal.folder]);
        let mut new_folders: Vec<&Path> =
            folders.flat_map(|folder| folder.ancestors().take_while(|folder| !folder.exists())).collect();
        let outcome = self.run(journal);
        if outcome.is_err() {
            new_folders.sort();
            for folder in new_folders.iter().rev() {
                let _ = fs::remove_dir(folder);
            }
        }
        outcome
    }

    fn run(&self, journal: &Journal) -> Result<(), Diagnostic> {
        let Some(first) = self.changes.first() else { return Ok(()) };
        make_folder(&journal.folder).map_err(|error| write_error(&first.path, &error))?;
        let (held, _) = journal.open()?;
        let outcome = self.apply(journal, &held);
        journal.close(held)?;
        outcome
    }

    fn apply(&self, journal: &Journal, held: &Hidden) -> Result<(), Diagnostic> {
        let marker = journal.marker();
        let failed = |error: io::Error| write_error(&journal.folder, &error);
        let home = journal.folder.canonicalize().map_err(failed)?;
        let entry = |change: &Change| change.entry(&home).map_err(|error| write_error(&change.path, &error));
        let entries = self.changes.iter().map(entry).collect::<Result<_, _>>()?;
        let steps = journal.begin(held, &Record { id: random_name(), entries }).map_err(failed)?;
        let mut stages = HashSet::new();
        for (change, step) in self.changes.iter().zip(&steps) {
            change.stage(step, stages.insert(&step.stage)).map_err(|error| write_error(&change.path, &error))?;
        }
        write_new(&marker, b"", Access::Ordinary).map_err(failed)?;
        for (change, step) in self.changes.iter().zip(&steps) {
            let made = match step.action {
                Action::Remove if !is_there(&step.target) => Ok(()),
                Action::Remove => fs::rename(&step.target, &step.old),
                Action::Add | Action::Replace => fs::rename(&step.new, &step.target),
            };
            made.map_err(|error| write_error(&change.path, &error))?;
        }
        fs::remove_file(marker).map_err(failed)
    }
}

impl Change {
    /// `home` is the journal's folder, with no link in it.
    fn entry(&self, home: &Path) -> io::Result<Entry> {
        crate::windows::check_name(&self.path)?;
        let target = if self.content.is_some() { through_links(&self.path) } else { self.path.clone() };
        let action = match self.content {
            _ if self.must_be_new && is_there(&self.path) => return Err(io::ErrorKind::AlreadyExists.into()),
            _ if target.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
            None => Action::Remove,
            Some(_) if is_there(&target) => Action::Replace,
            Some(_) => Action::Add,
        };
        let target = std::path::absolute(target)?;
        let known = nearest_existing(folder_of(&target));
        let target = known.canonicalize()?.join(target.strip_prefix(known).map_err(io::Error::other)?);
        let shared = home.iter().zip(&target).take_while(|(a, b)| a == b).count();
        let up = home.iter().skip(shared).map(|_| "..".as_ref());
        Ok(Entry { path: up.chain(target.iter().skip(shared)).collect(), action })
    }

    fn stage(&self, step: &Step, is_first_in_folder: bool) -> io::Result<()> {
        if is_first_in_folder {
            let folder = folder_of(&step.target);
            make_folder(folder)?;
            let stage = Hidden::claim(step.stage.clone(), || {})?;
            stage.sweep(folder);
            // The journal's lock covers it, and the journal removes it.
            stage.keep();
        }
        let Some((content, access)) = &self.content else { return Ok(()) };
        if step.action == Action::Replace {
            // A second name, so that the file's path is never empty while it is being replaced.
            fs::hard_link(&step.target, &step.old).or_else(|_| fs::copy(&step.target, &step.old).map(drop))?;
        }
        // An ordinary file may be about to get a stricter mode. On Windows it never does, and privacy is slow.
        write_new(&step.copy, content, if cfg!(windows) { *access } else { Access::Private })?;
        let mut file = create_new(&step.new, *access)?;
        keep_mode(&file, &step.target, *access)?;
        file.write_all(content)?;
        file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(dir: &Path) -> Vec<(String, String)> {
        let entries = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap());
        let mut files: Vec<_> = entries
            .map(|entry| {
                (entry.file_name().into_string().unwrap(), fs::read_to_string(entry.path()).unwrap_or_default())
            })
            .collect();
        files.sort();
        files
    }

    fn prepare(dir: &Path) -> Batch {
        fs::write(dir.join("changed"), "old").unwrap();
        fs::write(dir.join("removed"), "old").unwrap();
        let mut batch = Batch::default();
        batch.write(dir.join("changed"), "new");
        batch.remove(dir.join("removed"));
        batch.write_private(dir.join("deep/er/added"), "new");
        batch
    }

    #[test]
    fn makes_every_change() {
        let dir = tempfile::tempdir().unwrap();
        prepare(dir.path()).commit().unwrap();
        assert_eq!(listing(dir.path()), [("changed".into(), "new".into()), ("deep".into(), String::new())]);
        assert_eq!(listing(&dir.path().join("deep/er")), [("added".into(), "new".into())]);
    }

    #[test]
    fn a_late_failure_undoes_everything() {
        let dir = tempfile::tempdir().unwrap();
        let mut batch = prepare(dir.path());
        fs::create_dir(dir.path().join("folder")).unwrap();
        batch.write(dir.path().join("folder"), "new");
        let before = listing(dir.path());
        assert_eq!(batch.commit().unwrap_err().code, Some(talforge_config::Code::FILE_WRITE));
        assert_eq!(listing(dir.path()), before);
    }
}
