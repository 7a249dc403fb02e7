//! Reads and updates `talforge.lock` on disk.

use std::path::PathBuf;

use talforge_config::{Lock, Pin};

use crate::Error;

/// Without a path, nothing is pinned.
#[derive(Clone)]
pub(crate) struct LockFile(pub Option<PathBuf>);

impl LockFile {
    pub fn read(&self) -> Result<Lock, Error> {
        match &self.0 {
            Some(path) if path.exists() => Ok(Lock::parse(&talforge_fs::read(path)?)?),
            _ => Ok(Lock::default()),
        }
    }

    /// Changes the file as it is now, so that two runs keep each other's pins. Says whether it changed.
    pub fn update(&self, change: impl FnOnce(&mut Lock) -> Result<(), Error>) -> Result<bool, Error> {
        let Some(path) = &self.0 else { return Ok(false) };
        // The file is replaced, so its folder is what runs can queue on, where the system allows it.
        let folder = std::path::absolute(path)?.parent().and_then(|folder| fs_err::File::open(folder).ok());
        if let Some(folder) = &folder {
            // The lock is held until `folder` is closed, at the end of this function.
            let _ = folder.lock();
        }
        // Windows does not, so there they queue on a hidden file.
        #[cfg(windows)]
        let _turn = talforge_fs::Partial::claim(path.clone(), || {});
        let mut lock = self.read()?;
        let before = lock.to_yaml();
        change(&mut lock)?;
        let after = lock.to_yaml();
        if after != before {
            talforge_fs::write_atomic(path, &after)?;
        }
        Ok(after != before)
    }

    /// Fails if `lock` pins other content for the asset.
    pub fn verify(&self, lock: &Lock, key: &str, found: &Pin) -> Result<(), Error> {
        match (lock.asset(key), &self.0) {
            (Some(pinned), Some(path)) if pinned.digest != found.digest => Err(Error::Changed {
                name: key.into(),
                lock: path.clone(),
                pinned: pinned.digest.clone(),
                found: found.digest.clone(),
            }),
            _ => Ok(()),
        }
    }
}
