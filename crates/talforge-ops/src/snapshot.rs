//! Saving a snapshot of etcd.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use talforge_fs::PrivateFile;
use talforge_rollout::snapshot::{self, Recipient, Source, Summary, Taken};

use crate::session::UnknownNames;
use crate::{Ops, Result, Scope};

/// In the project's folder.
pub(crate) const SNAPSHOT_FOLDER: &str = "snapshots";

/// Where a snapshot goes.
pub enum SnapshotDestination {
    /// A new file in the project's own folder for them, which is kept out of git.
    Project,
    /// A new file in this folder, or else this file, device or pipe.
    Path(PathBuf),
}

/// A snapshot that was checked and kept.
pub struct SavedSnapshot {
    /// The control plane that gave it.
    pub node: String,
    /// Its file.
    pub path: PathBuf,
    /// Its size and hash.
    pub summary: Summary,
}

impl Ops {
    /// Saves a snapshot from one of the picked control planes, whole or not at all, encrypted if there is a recipient.
    pub async fn save_snapshot(
        &self,
        scope: &Scope,
        source: Source,
        recipients: &[Recipient],
        destination: SnapshotDestination,
    ) -> Result<SavedSnapshot> {
        let path = match &destination {
            SnapshotDestination::Project => self.dir.join(SNAPSHOT_FOLDER),
            SnapshotDestination::Path(path) if is_stream(path) => {
                let Taken { node, mut file, summary } = self.spool_snapshot(scope, source, recipients).await?;
                let mut stream = PrivateFile::create(path)?;
                io::copy(&mut file, &mut stream).map_err(|error| talforge_fs::cannot_write(path, &error))?;
                return Ok(SavedSnapshot { node, path: path.clone(), summary });
            }
            SnapshotDestination::Path(path) => path.clone(),
        };
        let cluster = self.open(scope, UnknownNames::AreMistakes).await?.cluster;
        let is_in_project = matches!(destination, SnapshotDestination::Project);
        let is_folder = is_in_project || path.is_dir();
        let open = || {
            // Before the first byte, since a kill leaves the unfinished file behind.
            if is_in_project {
                talforge_fs::keep_out_of_git(&path)?;
            }
            if is_folder { snapshot::new_file_in(&path) } else { Ok(PrivateFile::create(&path)?) }
        };
        let Taken { node, file, summary } = cluster.snapshot(source, recipients, open).await?;
        if is_folder {
            return Ok(SavedSnapshot { node, path: snapshot::name_and_keep(file, &summary, recipients)?, summary });
        }
        file.persist()?;
        Ok(SavedSnapshot { node, path, summary })
    }

    /// Takes a snapshot into a temporary file without a name, and gives that, to be read from its start.
    ///
    /// This is for a pipe, whose reader must get nothing of a snapshot that turns out to be damaged.
    pub async fn spool_snapshot(&self, scope: &Scope, source: Source, recipients: &[Recipient]) -> Result<Taken<File>> {
        let cluster = self.open(scope, UnknownNames::AreMistakes).await?.cluster;
        let mut taken = cluster.snapshot(source, recipients, || Ok(tempfile::tempfile()?)).await?;
        taken.file.rewind().map_err(snapshot::Error::Io)?;
        Ok(taken)
    }
}

fn is_stream(path: &Path) -> bool {
    path.exists() && !path.is_file() && !path.is_dir()
}
