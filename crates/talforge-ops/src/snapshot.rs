//! Saving a snapshot of etcd.

use std::fs::File;
use std::io::{self, Seek};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use talforge_config::Diagnostic;
use talforge_fs::PrivateFile;
use talforge_project::Project;
use talforge_rollout::snapshot::{self, Recipient, Source, Summary, Taken};
use talforge_secrets::sops::Audience;

use crate::session::{Session, UnknownNames};
use crate::{Error, Ops, Result, Scope};

/// In the project's folder.
pub(crate) const SNAPSHOT_FOLDER: &str = "snapshots";

/// Where a snapshot goes.
pub enum SnapshotDestination {
    /// A new file in the project's own folder for them, which is kept out of git.
    Project,
    /// A new file in this folder, or else this file, device or pipe.
    Path(PathBuf),
}

/// Whom a snapshot is encrypted for.
pub enum SnapshotEncryption {
    /// Those who can open the project's bundle, if that is encrypted. What goes into a pipe stays clear, since its
    /// reader expects a database.
    LikeBundle,
    /// These keys. With none, it stays clear.
    For(Vec<Recipient>),
}

/// Whom a snapshot is encrypted for, and what to tell of that.
pub(crate) struct Protection {
    pub recipients: Vec<Recipient>,
    pub note: String,
}

impl SnapshotEncryption {
    pub(crate) fn for_file(&self, project: &Project) -> Result<Protection> {
        if !matches!(self, Self::LikeBundle) {
            return Ok(self.for_pipe());
        }
        // Only a bundle that is not encrypted is kept out of a checkout.
        let path = project.bundle_source.path().map(|path| project.dir.join(path));
        let Some(path) = path.filter(|path| !matches!(path.try_exists(), Ok(false))) else {
            let note =
                "The snapshot is not encrypted, since there is no bundle to name keys. `--age RECIPIENT` encrypts it.";
            return Ok(Protection { recipients: Vec::new(), note: note.to_owned() });
        };
        let bundle = talforge_fs::read(&path)?;
        let Some(Audience { recipients, names, left_out }) = Audience::of(&bundle)? else {
            let note = "The snapshot is not encrypted, since the bundle is not. `--age RECIPIENT` encrypts it.";
            return Ok(Protection { recipients: Vec::new(), note: note.to_owned() });
        };
        let mut note = format!("The snapshot is encrypted like the bundle, for {}", names.join(", "));
        if !left_out.is_empty() {
            note += &format!(", but not for {}", left_out.join(", "));
        }
        Ok(Protection { recipients, note: note + ". `--no-encrypt` leaves it clear." })
    }

    fn for_pipe(&self) -> Protection {
        let (recipients, note) = match self {
            Self::LikeBundle => (Vec::new(), "The snapshot is not encrypted. For a pipe, only `--age` does that."),
            Self::For(recipients) if recipients.is_empty() => (Vec::new(), "The snapshot is not encrypted."),
            Self::For(recipients) => (recipients.clone(), "The snapshot is encrypted for the given keys."),
        };
        Protection { recipients, note: note.to_owned() }
    }
}

/// A snapshot that was checked and kept.
pub struct SavedSnapshot {
    /// The control plane that gave it.
    pub node: String,
    /// Its file.
    pub path: PathBuf,
    /// Its size and hash.
    pub summary: Summary,
    /// Whether the file is an age file.
    pub is_encrypted: bool,
    /// The older ones that it has taken the place of.
    pub removed: Vec<PathBuf>,
}

impl Ops {
    /// Saves a snapshot from one of the picked control planes, whole or not at all, and keeps it out of git.
    ///
    /// With `keep`, it then removes this cluster's older snapshots from the folder until that many are left.
    pub async fn save_snapshot(
        &self,
        scope: &Scope,
        source: Source,
        encryption: &SnapshotEncryption,
        destination: SnapshotDestination,
        keep: Option<NonZeroUsize>,
    ) -> Result<SavedSnapshot> {
        if keep.is_some() && matches!(&destination, SnapshotDestination::Path(path) if !path.is_dir()) {
            return Err(Error::Usage("with --keep, FILE has to be a folder that exists".to_owned()));
        }
        let path = match &destination {
            SnapshotDestination::Project => self.dir.join(SNAPSHOT_FOLDER),
            SnapshotDestination::Path(path) if is_stream(path) => {
                let Taken { node, mut file, summary } = self.spool_snapshot(scope, source, encryption).await?;
                let mut stream = PrivateFile::create(path)?;
                io::copy(&mut file, &mut stream).map_err(|error| talforge_fs::cannot_write(path, &error))?;
                let is_encrypted = !encryption.for_pipe().recipients.is_empty();
                return Ok(SavedSnapshot { node, path: path.clone(), summary, is_encrypted, removed: Vec::new() });
            }
            SnapshotDestination::Path(path) => path.clone(),
        };
        let session = self.open_for_snapshot(scope, source).await?;
        let Protection { recipients, note } = encryption.for_file(&session.project)?;
        let is_in_project = matches!(destination, SnapshotDestination::Project);
        let is_folder = is_in_project || path.is_dir();
        let open = || {
            // Before the first byte, since a kill leaves the unfinished file behind.
            if is_in_project {
                talforge_fs::keep_out_of_git(&path)?;
            }
            if is_folder { snapshot::new_file_in(&path) } else { Ok(PrivateFile::create(&path)?) }
        };
        let Taken { node, file, summary } = session.cluster.snapshot(source, &recipients, open).await?;
        let name = is_folder.then(|| session.cluster.snapshot_name(&summary, &recipients));
        let folder = path.clone();
        let path = name.as_ref().map_or_else(|| path.clone(), |name| path.join(name));
        // An encrypted one too: git would keep it for ever, past any change of keys.
        if !is_in_project && self.could_reach_git(&path) && !talforge_fs::is_ignored(&path) {
            talforge_fs::keep_out_of_git(&path)?;
        }
        match &name {
            Some(name) => drop(file.persist_as(name)?),
            None => file.persist()?,
        }
        self.note(note);
        let pruned = name.zip(keep).map(|(name, keep)| session.cluster.prune(&folder, &name, keep.get()));
        let removed = pruned.transpose().map_err(|error| {
            Diagnostic::error(None, format!("{} is saved, but older snapshots are left: {error}", path.display()))
        })?;
        let removed = removed.unwrap_or_default();
        for old in removed.iter().filter(|old| talforge_fs::is_kept_out_of_git(old)) {
            talforge_fs::let_into_git(old)?;
        }
        Ok(SavedSnapshot { node, path, summary, is_encrypted: !recipients.is_empty(), removed })
    }

    async fn open_for_snapshot(&self, scope: &Scope, source: Source) -> Result<Session> {
        let session = self.open(scope, UnknownNames::AreMistakes).await?;
        match source {
            Source::Etcd => session.logins.require("`etcd snapshot`", &["os:etcd:backup", "os:operator"])?,
            Source::Disk | Source::Remains => session.logins.require("`etcd snapshot --copy`", &[])?,
        }
        Ok(session)
    }

    /// A project that is in no repository yet will be.
    fn could_reach_git(&self, path: &Path) -> bool {
        let Ok(real) = talforge_fs::nearest_existing(path).canonicalize() else { return true };
        talforge_fs::is_in_work_tree(&real.join("file"))
            || self.dir.canonicalize().is_ok_and(|dir| real.starts_with(dir))
    }

    /// Takes a snapshot into a temporary file without a name, and gives that, to be read from its start.
    ///
    /// This is for a pipe, whose reader must get nothing of a snapshot that turns out to be damaged.
    pub async fn spool_snapshot(
        &self,
        scope: &Scope,
        source: Source,
        encryption: &SnapshotEncryption,
    ) -> Result<Taken<File>> {
        let cluster = self.open_for_snapshot(scope, source).await?.cluster;
        let Protection { recipients, note } = encryption.for_pipe();
        let mut taken = cluster.snapshot(source, &recipients, || Ok(tempfile::tempfile()?)).await?;
        taken.file.rewind().map_err(snapshot::Error::Io)?;
        self.note(note);
        Ok(taken)
    }
}

fn is_stream(path: &Path) -> bool {
    path.exists() && !path.is_file() && !path.is_dir()
}
