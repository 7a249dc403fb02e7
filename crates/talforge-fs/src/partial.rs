//! A large file in the making, which one run at a time may write.

use std::fs::TryLockError;
use std::io;
use std::path::{Path, PathBuf};

use fs_err::File;

/// A file under a hidden name, locked against other runs.
///
/// Its name is fixed, so the next run takes over what a killed one leaves. It vanishes unless it is finished.
pub struct Partial {
    /// Empty at first, and open for reading too.
    pub file: File,
    finished: bool,
}

impl Partial {
    /// Claims the hidden file from which `target` will be made.
    pub fn beside(target: &Path) -> io::Result<Self> {
        // The rename would put a file in the place of a device, or fail only when the work is done.
        if target.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other(format!("cannot write {}: it is not a regular file", target.display())));
        }
        let name = target.file_name().unwrap_or_default().to_string_lossy();
        Self::claim(target.with_file_name(format!(".{name}.part")), || {})
    }

    /// Blocks while another run holds `path`, and calls `waiting` if it has to.
    pub fn claim(path: PathBuf, waiting: impl Fn()) -> io::Result<Self> {
        path.parent().map_or(Ok(()), fs_err::create_dir_all)?;
        loop {
            let file = fs_err::OpenOptions::new().read(true).write(true).create(true).truncate(false).open(&path)?;
            match file.file().try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => {
                    waiting();
                    file.file().lock()?;
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
            // The run before may have renamed or removed the file that it held. Each round thus follows the end of
            // another run's claim, which is why the loop ends.
            if is_at(&file, &path)? {
                file.set_len(0)?;
                return Ok(Self { file, finished: false });
            }
        }
    }

    /// The hidden name, under which the content can be checked before it is finished.
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Syncs the content and renames it to `target`, which must be on the same file system.
    pub fn finish(mut self, target: &Path) -> io::Result<()> {
        target.parent().map_or(Ok(()), fs_err::create_dir_all)?;
        self.file.sync_all()?;
        fs_err::rename(self.path(), target)?;
        self.finished = true;
        Ok(())
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        if !self.finished {
            // If this fails, the next run reuses the file.
            let _ = fs_err::remove_file(self.path());
        }
    }
}

#[cfg(unix)]
fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    use std::os::unix::fs::MetadataExt;
    let held = file.metadata()?;
    Ok(fs_err::metadata(path).is_ok_and(|named| (named.dev(), named.ino()) == (held.dev(), held.ino())))
}

#[cfg(not(unix))]
fn is_at(_: &File, path: &Path) -> io::Result<bool> {
    path.try_exists()
}
