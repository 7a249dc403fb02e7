//! The hidden folders in which files wait until they are whole.
//!
//! A kill gives no chance to tidy up, so each folder has a `.gitignore` for all of it, which comes before any content
//! and goes after it. Its run holds a lock on that file. The system drops the lock when the run dies, which is how a
//! later run tells what it may clear away.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::lock;

const PREFIX: &str = ".talforge-";
const TEMPORARY: &str = "tmp";
const IGNORE: &str = ".gitignore";
const ROUNDS: usize = 1000;

/// A folder that git ignores and that this run alone uses. It goes when this is dropped.
#[derive(Debug)]
pub(crate) struct Hidden {
    path: PathBuf,
    /// None only while this is dropped.
    lock: Option<File>,
    is_kept: bool,
}

/// `.talforge-NAME.ENDING`.
pub(crate) fn hidden_name(name: &str, ending: &str) -> String {
    format!("{PREFIX}{name}.{ending}")
}

/// A name that no other run picks.
pub(crate) fn random_name() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("{:016x}", RandomState::new().hash_one(std::process::id()))
}

impl Hidden {
    /// A new one in `folder`, from which it clears those that killed runs left.
    pub fn new(folder: &Path) -> io::Result<Self> {
        Self::named(folder, &random_name(), || {})
    }

    /// Like [`Self::new`], for runs that take turns by using one name.
    pub fn named(folder: &Path, name: &str, waiting: impl Fn()) -> io::Result<Self> {
        let hidden = Self::claim(folder.join(hidden_name(name, TEMPORARY)), waiting)?;
        hidden.sweep(folder);
        Ok(hidden)
    }

    /// Makes the folder, or takes it over with what a killed run left in it. Calls `waiting` if a live run has it.
    pub fn claim(path: PathBuf, waiting: impl Fn()) -> io::Result<Self> {
        let list = path.join(IGNORE);
        // Each further round follows another run's removal of the folder.
        for _ in 0..ROUNDS {
            match fs::create_dir(&path) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
            // A checkout can hold a link of this name, which may lead anywhere.
            if path.is_symlink() || list.is_symlink() {
                return Err(io::Error::other(format!("the link {} is in the way", path.display())));
            }
            if let Some(mut lock) = lock::take(&list, &waiting)? {
                lock.write_all(b"*\n")?;
                return Ok(Self { path, lock: Some(lock), is_kept: false });
            }
        }
        Err(io::Error::other("its hidden folder keeps being removed"))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives up the lock, and leaves the folder where it is.
    pub fn keep(mut self) {
        self.is_kept = true;
    }

    /// Removes from `folder` the temporary folders of this user's runs that have died.
    pub fn sweep(&self, folder: &Path) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let (name, path) = (entry.file_name(), entry.path());
            let is_temporary = name.as_encoded_bytes().starts_with(PREFIX.as_bytes())
                && path.extension().is_some_and(|ending| ending == TEMPORARY);
            if !is_temporary || !is_folder(&path) || !have_one_owner(&path, &self.path) {
                continue;
            }
            match lock::take_if_free(&path.join(IGNORE)) {
                Ok(lock @ Some(_)) => remove_held(&path, lock),
                Ok(None) => {}
                // This works only if it is empty. A run that has just made it makes it again.
                Err(_) => drop(fs::remove_dir(&path)),
            }
        }
    }
}

impl Drop for Hidden {
    fn drop(&mut self) {
        if !self.is_kept {
            remove_held(&self.path, self.lock.take());
        }
    }
}

/// Some of Windows's file systems remove a file only once it is closed, and until then its folder is not empty.
fn remove_held(path: &Path, lock: Option<File>) {
    remove(path);
    drop(lock);
    if cfg!(windows) {
        let _ = fs::remove_dir(path);
    }
}

/// Removes a hidden folder. While any content is left, so is the `.gitignore`.
pub(crate) fn remove(path: &Path) {
    let clear = || {
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            if entry.file_name() != IGNORE {
                fs::remove_file(entry.path())?;
            }
        }
        let _ = fs::remove_file(path.join(IGNORE));
        fs::remove_dir(path)
    };
    if is_folder(path) {
        let _ = clear();
    }
}

/// A folder, and no link to one.
pub(crate) fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

/// In a folder that users share, another could swap his folder for a link while it is being emptied.
#[cfg(unix)]
fn have_one_owner(a: &Path, b: &Path) -> bool {
    let owner = |path: &Path| path.symlink_metadata().ok().map(|found| std::os::unix::fs::MetadataExt::uid(&found));
    owner(a) == owner(b)
}

#[cfg(not(unix))]
fn have_one_owner(_: &Path, _: &Path) -> bool {
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(unix)] // Links take a privilege on Windows.
    #[test]
    fn a_later_run_clears_what_a_dead_one_left_and_nothing_else() {
        let dir = tempfile::tempdir().unwrap();
        let [alive, dead] = [0; 2].map(|_| Hidden::new(dir.path()).unwrap());
        let (own, left) = (dir.path().join("own"), dead.path().to_owned());
        fs::create_dir(&own).unwrap();
        for folder in [alive.path(), &left, &own] {
            fs::write(folder.join(IGNORE), "*\n").unwrap();
            fs::write(folder.join("content"), "secret").unwrap();
        }
        std::os::unix::fs::symlink(&own, dir.path().join(".talforge-link.tmp")).unwrap();
        // Closing the file would leave its lock to a process that another test is just starting.
        dead.lock.as_ref().unwrap().unlock().unwrap();
        dead.keep();

        crate::write_atomic(&dir.path().join("file"), "text").unwrap();
        assert!(!left.exists() && alive.path().join("content").exists() && own.join("content").exists());
        assert!(Hidden::named(dir.path(), "link", || {}).is_err());
    }

    #[test]
    fn a_second_run_waits_for_the_first_whose_list_git_can_read() {
        let dir = tempfile::tempdir().unwrap();
        let first = Hidden::named(dir.path(), "turn", || {}).unwrap();
        drop(Hidden::new(dir.path()).unwrap());
        assert_eq!(fs::read(first.path().join(IGNORE)).unwrap(), b"*\n");

        let first = std::cell::Cell::new(Some(first));
        drop(Hidden::named(dir.path(), "turn", || drop(first.take())).unwrap());
        assert!(first.take().is_none());
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    }

    #[test]
    fn runs_that_write_to_one_folder_do_not_harm_each_other() {
        let dir = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..200 {
                        let hidden = Hidden::new(dir.path()).unwrap();
                        assert_eq!(fs::read(hidden.path().join(IGNORE)).unwrap(), b"*\n");
                    }
                });
            }
        });
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    }
}
