//! Writing many private files into one folder.

use std::fs;
use std::path::{Path, PathBuf};

use talforge_config::Diagnostic;

use crate::git::keep_names_out_of_git;
use crate::hidden::Hidden;
use crate::write::{Access, cannot_write, folder_of, write_atomic, write_new};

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
    is_staged: bool,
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
        // Windows does not tell cheaply whether a file is still private.
        if cfg!(unix) && self.existed && holds(&self.path.join(&name), text) {
            return Ok(Added { name, is_staged: false });
        }
        write_new(&self.stage.path().join(&name), text.as_bytes(), Access::PrivateInFolder)
            .map_err(|error| cannot_write(&self.path, error))?;
        Ok(Added { name, is_staged: true })
    }

    /// Makes the folder, moves the files into it, and gives their paths in the same order.
    pub fn commit(self, files: &[Added]) -> Result<Vec<PathBuf>, Diagnostic> {
        fs::create_dir_all(&self.path).map_err(|error| cannot_write(&self.path, error))?;
        self.keep_out_of_git(files)?;
        let mut paths = Vec::with_capacity(files.len());
        for Added { name, is_staged } in files {
            let target = self.path.join(name);
            if *is_staged {
                fs::rename(self.stage.path().join(name), &target).map_err(|error| cannot_write(&target, error))?;
            }
            paths.push(target);
        }
        Ok(paths)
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

/// Whether a private file, and no link to one, has this text.
fn holds(path: &Path, text: &str) -> bool {
    let is_alike = |file: fs::Metadata| {
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&file) & 0o777 != 0o600 {
            return false;
        }
        file.is_file() && file.len() == text.len() as u64
    };
    path.symlink_metadata().is_ok_and(is_alike) && fs::read(path).is_ok_and(|bytes| bytes == text.as_bytes())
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
    fn an_error_does_not_name_the_hidden_folder() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let error = PrivateFolder::new(file.path()).err().unwrap();
        assert_eq!(error.message, format!("cannot write {}: Not a directory (os error 20)", file.path().display()));
    }
}
