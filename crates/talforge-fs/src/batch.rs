//! Changes to several files that happen together or not at all.

use std::path::{Path, PathBuf};
use std::{fs, io};

use talforge_config::Diagnostic;
use tempfile::TempPath;

use crate::write::{Access, folder_of, make_hidden, stage, through_links, write_error};

/// Files to write and remove. Nothing is touched before [`Batch::commit`].
#[derive(Default)]
pub struct Batch {
    changes: Vec<Change>,
}

/// A path with its new content, or with none if it is to be removed.
type Change = (PathBuf, Option<(Vec<u8>, Access)>);

/// A change whose new content is on disk, beside its target.
struct Staged {
    target: PathBuf,
    content: Option<TempPath>,
}

/// A change that was made, with the file that it displaced.
struct Applied {
    target: PathBuf,
    previous: Option<TempPath>,
}

impl Batch {
    /// Plans a [`write_atomic`](crate::write_atomic). Changes are made in the order in which they were planned.
    pub fn write(&mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) {
        self.changes.push((path.into(), Some((content.into(), Access::Ordinary))));
    }

    /// Plans a [`write_private`](crate::write_private).
    pub fn write_private(&mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) {
        self.changes.push((path.into(), Some((content.into(), Access::Private))));
    }

    /// Plans to remove a file, which need not exist.
    pub fn remove(&mut self, path: impl Into<PathBuf>) {
        self.changes.push((path.into(), None));
    }

    /// Writes every new file out in full, and only then renames them into place. A failure undoes the renames.
    pub fn commit(self) -> Result<(), Diagnostic> {
        let mut new_folders: Vec<PathBuf> = self.changes.iter().flat_map(|(path, _)| missing_folders(path)).collect();
        let outcome = self.stage_all().and_then(apply_all);
        if outcome.is_err() {
            new_folders.sort();
            for folder in new_folders.iter().rev() {
                let _ = fs::remove_dir(folder);
            }
        }
        outcome
    }

    fn stage_all(self) -> Result<Vec<Staged>, Diagnostic> {
        let stage_one = |(path, content): Change| {
            let Some((bytes, access)) = content else { return Ok(Staged { target: path, content: None }) };
            let target = through_links(&path);
            let file = stage(&target, &bytes, access).map_err(|error| write_error(&path, &error))?;
            Ok(Staged { target, content: Some(file) })
        };
        self.changes.into_iter().map(stage_one).collect()
    }
}

fn missing_folders(path: &Path) -> impl Iterator<Item = PathBuf> {
    folder_of(path).ancestors().take_while(|folder| !folder.exists()).map(Path::to_owned)
}

fn apply_all(staged: Vec<Staged>) -> Result<(), Diagnostic> {
    let mut applied = Vec::new();
    for change in staged {
        let target = change.target.clone();
        match apply(change) {
            Ok(done) => applied.push(done),
            Err(error) => {
                for change in applied.into_iter().rev() {
                    undo(change);
                }
                return Err(write_error(&target, &error));
            }
        }
    }
    Ok(())
}

fn apply(Staged { target, content }: Staged) -> io::Result<Applied> {
    if target.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let previous = target.exists().then(|| set_aside(&target)).transpose()?;
    match content {
        Some(content) => content.persist(&target).map_err(|failure| failure.error)?,
        None if previous.is_some() => fs::remove_file(&target)?,
        None => {}
    }
    Ok(Applied { target, previous })
}

/// A second name for the file, so that its path is never empty while it is being replaced.
fn set_aside(path: &Path) -> io::Result<TempPath> {
    let link = |aside: &Path| fs::hard_link(path, aside).or_else(|_| fs::copy(path, aside).map(drop));
    Ok(make_hidden(folder_of(path), link)?.into_temp_path())
}

fn undo(Applied { target, previous }: Applied) {
    // The first failure is the one to report.
    let _ = match previous {
        Some(previous) => previous.persist(&target).map_err(|failure| failure.error),
        None => fs::remove_file(&target),
    };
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
