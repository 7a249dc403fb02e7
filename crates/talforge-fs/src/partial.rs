//! A large file in the making, which one run at a time may write.

use std::io;
use std::path::{Path, PathBuf};

use fs_err::File;

use crate::hidden::Hidden;
use crate::write::folder_of;

/// A file in a hidden folder, locked against other runs.
///
/// The folder's name is fixed, so the next run takes over what a killed one leaves. It vanishes unless it is finished.
pub struct Partial {
    /// Empty at first, and open for reading too.
    pub file: File,
    _hidden: Hidden,
}

impl Partial {
    /// Claims the hidden file from which `target` will be made.
    pub fn beside(target: &Path) -> io::Result<Self> {
        crate::windows::check_name(target)?;
        // The rename would put a file in the place of a device, or fail only when the work is done.
        if target.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other(format!("cannot write {}: it is not a regular file", target.display())));
        }
        Self::claim(target.to_owned(), || {})
    }

    /// Blocks while another run has claimed `path`, and calls `waiting` if it has to. Nothing is put at `path` itself.
    pub fn claim(path: PathBuf, waiting: impl Fn()) -> io::Result<Self> {
        let (folder, name) = (folder_of(&path), path.file_name().unwrap_or_default().to_string_lossy());
        fs_err::create_dir_all(folder)?;
        let hidden = Hidden::named(folder, &name, waiting)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display())))?;
        let content = hidden.path().join("content");
        // If this fails, so does the next step.
        let _ = fs_err::remove_file(&content);
        let file = fs_err::OpenOptions::new().read(true).write(true).create_new(true).open(content)?;
        Ok(Self { file, _hidden: hidden })
    }

    /// The hidden name, under which the content can be checked before it is finished.
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Syncs the content and renames it to `target`, which must be on the same file system.
    pub fn finish(self, target: &Path) -> io::Result<()> {
        target.parent().map_or(Ok(()), fs_err::create_dir_all)?;
        self.file.sync_all()?;
        fs_err::rename(self.path(), target)
    }
}
