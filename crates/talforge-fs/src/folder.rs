//! Writing many private files into one folder.

use std::fs;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};

use talforge_config::Diagnostic;

use crate::git::keep_names_out_of_git;
use crate::hidden::Hidden;
use crate::write::{Access, cannot_write, folder_of, write_atomic, write_new};

/// Freeing an old file's blocks may wait for the disk, so more threads than cores help.
const THREADS: usize = 8;
/// Fewer files are moved before a thread has started.
const LEAST_SHARE: usize = 64;

/// Files for one folder, for their owner only and out of git. The folder is not touched before [`Self::commit`].
///
/// Unlike a [`Batch`](crate::Batch), it keeps no content in memory, and threads may add to it at once. It syncs no
/// file and undoes no rename, which is the price of writing 10,000 files in seconds: use it for what can be made again.
pub struct PrivateFolder {
    path: PathBuf,
    existed: bool,
    /// Where the files wait: on the same file system as `path`, which may not exist yet.
    stage: Hidden,
}

/// A file that was added to a [`PrivateFolder`], to be handed to its `commit`.
pub struct Added {
    name: String,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    /// The folder has it already.
    Right,
    /// It waits to take the place of a regular file.
    Replacing,
    /// It waits, and its name is free or is that of something else.
    New,
}

impl PrivateFolder {
    /// Makes a hidden folder for the files to wait in, which goes when this is dropped.
    pub fn new(path: &Path) -> Result<Self, Diagnostic> {
        let stage = Hidden::new(nearest_existing(path)).map_err(|error| cannot_write(path, error))?;
        crate::windows::restrict(stage.path()).map_err(|error| cannot_write(path, error))?;
        // A run that was killed after it had made the folder left its files further up.
        path.ancestors().filter(|folder| folder.parent().is_some()).for_each(|folder| stage.sweep(folder_of(folder)));
        Ok(Self { path: path.to_owned(), existed: path.exists(), stage })
    }

    /// Each name may be added once. A file that is already right is left alone, since replacing one is slow.
    pub fn add(&self, name: String, text: &str) -> Result<Added, Diagnostic> {
        let target = self.path.join(&name);
        let old = self.existed.then(|| target.symlink_metadata().ok()).flatten().filter(fs::Metadata::is_file);
        // Windows does not tell cheaply whether a file is still private.
        if cfg!(unix) && old.as_ref().is_some_and(|old| holds(&target, old, text)) {
            return Ok(Added { name, state: State::Right });
        }
        write_new(&self.stage.path().join(&name), text.as_bytes(), Access::PrivateInFolder)
            .map_err(|error| cannot_write(&self.path, error))?;
        Ok(Added { name, state: if old.is_some() { State::Replacing } else { State::New } })
    }

    /// Makes the folder, moves the files into it, and gives their paths in the same order.
    pub fn commit(self, files: &[Added]) -> Result<Vec<PathBuf>, Diagnostic> {
        fs::create_dir_all(&self.path).map_err(|error| cannot_write(&self.path, error))?;
        self.keep_out_of_git(files)?;
        let move_all = |files: &[Added]| files.iter().try_for_each(|file| self.move_in(file));
        let mut shares = files.chunks(files.len().div_ceil(THREADS).max(LEAST_SHARE));
        let own = shares.next().unwrap_or_default();
        std::thread::scope(|scope| {
            let others: Vec<_> = shares.map(|share| scope.spawn(move || move_all(share))).collect();
            move_all(own)?;
            others.into_iter().try_for_each(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })?;
        Ok(files.iter().map(|file| self.path.join(&file.name)).collect())
    }

    fn move_in(&self, Added { name, state }: &Added) -> Result<(), Diagnostic> {
        let (staged, target) = (self.stage.path().join(name), self.path.join(name));
        let moved = match state {
            State::Right => Ok(()),
            State::Replacing if exchange(&staged, &target) => fs::remove_file(&staged),
            State::Replacing | State::New => fs::rename(&staged, &target),
        };
        moved.map_err(|error| cannot_write(&target, error))
    }

    /// A folder of our own is ignored whole. In one that holds other things, only our files are.
    fn keep_out_of_git(&self, files: &[Added]) -> Result<(), Diagnostic> {
        let mut entries = fs::read_dir(&self.path).map_err(|error| cannot_write(&self.path, error))?.flatten();
        if entries.all(|entry| Some(&*entry.file_name()) == self.stage.path().file_name()) {
            return write_atomic(&self.path.join(".gitignore"), "*\n");
        }
        let names: Vec<&str> = files.iter().map(|file| file.name.as_str()).collect();
        keep_names_out_of_git(&self.path, &names)
    }
}

/// The path itself if it exists, or else the deepest folder above it that does.
pub fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."))
}

/// Whether a regular file is private and has this text.
fn holds(path: &Path, file: &fs::Metadata, text: &str) -> bool {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(file) & 0o777 != 0o600 {
        return false;
    }
    file.len() == text.len() as u64 && fs::read(path).is_ok_and(|bytes| bytes == text.as_bytes())
}

/// Swaps two files in one step, if the file system can. A rename over a file would have ext4 write the new one out at once.
#[cfg(target_os = "linux")]
fn exchange(one: &Path, other: &Path) -> bool {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn exchange(_: &Path, _: &Path) -> bool {
    false
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_left_without_a_commit() {
        let dir = tempfile::tempdir().unwrap();
        PrivateFolder::new(&dir.path().join("out")).unwrap().add("a".into(), "text").unwrap();
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    }

    #[test]
    fn many_files_are_replaced_and_a_link_is_not_followed() {
        let dir = tempfile::tempdir().unwrap();
        let (out, outside) = (dir.path().join("out"), dir.path().join("outside"));
        let write = |text: &str| {
            let folder = PrivateFolder::new(&out).unwrap();
            let added: Vec<_> = (0..200).map(|number| folder.add(number.to_string(), text).unwrap()).collect();
            folder.commit(&added).unwrap()
        };
        write("old");
        fs::write(&outside, "theirs").unwrap();
        fs::remove_file(out.join("7")).unwrap();
        std::os::unix::fs::symlink(&outside, out.join("7")).unwrap();
        assert!(write("new").iter().all(|path| fs::read(path).unwrap() == b"new"));
        assert_eq!((fs::read(outside).unwrap(), fs::read_dir(out).unwrap().count()), ("theirs".into(), 201));
    }

    #[test]
    fn an_error_does_not_name_the_hidden_folder() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let error = PrivateFolder::new(file.path()).err().unwrap();
        assert_eq!(error.message, format!("cannot write {}: Not a directory (os error 20)", file.path().display()));
    }
}
