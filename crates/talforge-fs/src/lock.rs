//! Locking a file that its holder removes before it lets go. The system drops the lock when the holder dies.

pub(crate) use system::{take, take_if_free};

#[cfg(unix)]
mod system {
    use std::fs::{self, File, TryLockError};
    use std::io;
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;

    /// Makes the file if need be, and calls `waiting` if another has it. None if it or its folder went meanwhile.
    pub fn take(path: &Path, waiting: impl Fn()) -> io::Result<Option<File>> {
        let file = match File::options().write(true).create(true).truncate(false).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        // Where the file system has no locks, writing still works, and no run clears another's folder.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            waiting();
            file.lock()?;
        }
        Ok(is_at(&file, path).then_some(file))
    }

    /// None if another has it, and an error if it is not there.
    pub fn take_if_free(path: &Path) -> io::Result<Option<File>> {
        let file = File::options().write(true).open(path)?;
        Ok((file.try_lock().is_ok() && is_at(&file, path)).then_some(file))
    }

    fn is_at(file: &File, path: &Path) -> bool {
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        file.metadata().is_ok_and(|held| path.symlink_metadata().is_ok_and(|named| identity(named) == identity(held)))
    }
}

/// Windows's own locks keep readers out, and git has to read the file. So the lock is to be its only writer.
#[cfg(windows)]
mod system {
    use std::fs::File;
    use std::io;
    use std::os::windows::fs::OpenOptionsExt;
    use std::path::Path;
    use std::thread::sleep;
    use std::time::Duration;

    use crate::windows::{FILE_SHARE_DELETE, FILE_SHARE_READ};

    const ERROR_SHARING_VIOLATION: i32 = 32;
    const PAUSE: Duration = Duration::from_millis(20);
    /// What is being removed refuses access for a moment, with the same error as what is forbidden for good.
    const REFUSALS: usize = 25;

    pub fn take(path: &Path, waiting: impl Fn()) -> io::Result<Option<File>> {
        let (mut waiting, mut refusals) = (Some(waiting), 0);
        loop {
            match open(path, true) {
                Ok(None) => waiting.take().into_iter().for_each(|tell| tell()),
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && refusals < REFUSALS => refusals += 1,
                opened => return opened,
            }
            sleep(PAUSE);
        }
    }

    pub fn take_if_free(path: &Path) -> io::Result<Option<File>> {
        open(path, false)
    }

    fn open(path: &Path, create: bool) -> io::Result<Option<File>> {
        let sharing = FILE_SHARE_READ | FILE_SHARE_DELETE;
        match File::options().write(true).create(create).truncate(false).share_mode(sharing).open(path) {
            Err(error) if error.raw_os_error() == Some(ERROR_SHARING_VIOLATION) => Ok(None),
            opened => opened.map(Some),
        }
    }
}
