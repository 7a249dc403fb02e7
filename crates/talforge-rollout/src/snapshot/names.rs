//! The names of snapshots in a folder, and removing old ones.
//!
//! An encrypted snapshot cannot be looked into, so only its name can say whose it is.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use sha2::{Digest, Sha256};
use talforge_fs::PrivateFile;
use talforge_secrets::pki;

use super::{Error, Recipient, Summary};
use crate::Cluster;

const TIME: &str = "%Y%m%dT%H%M%SZ";
const WIPED: &str = "wiped";

/// Clusters may share a name or a CA, so it is made of both.
pub(crate) fn tag(name: &str, talos_ca: &str) -> String {
    let ca = pki::certificates_der(talos_ca).unwrap_or_default().into_iter().next().unwrap_or_default();
    format!("{:.12}", hex::encode(Sha256::new().chain_update(ca).chain_update(name).finalize()))
}

/// A file that only its owner may read, and that gets its name when it is kept.
pub fn new_file_in(folder: &Path) -> Result<PrivateFile, Error> {
    Ok(PrivateFile::create(&folder.join("etcd-unnamed"))?)
}

/// Keeps a snapshot under a new name that says when it was taken. [`Cluster::prune`] leaves it alone.
pub fn name_and_keep(file: PrivateFile, summary: &Summary, recipients: &[Recipient]) -> Result<PathBuf, Error> {
    Ok(file.persist_as(name("etcd", summary, "", recipients))?)
}

/// As [`name_and_keep`], for what a recovery is about to wipe on a node.
pub(crate) fn keep_wiped(
    file: PrivateFile,
    node: &str,
    summary: &Summary,
    recipients: &[Recipient],
) -> Result<PathBuf, Error> {
    Ok(file.persist_as(name(WIPED, summary, &format!("-{node}"), recipients))?)
}

/// Whether [`keep_wiped`] has put a file into the folder within this time.
pub(crate) fn has_wiped_within(folder: &Path, time: Duration) -> bool {
    let files = fs_err::read_dir(folder).into_iter().flatten().flatten();
    let wiped = files.filter(|file| file.file_name().to_string_lossy().starts_with(WIPED));
    wiped.filter_map(|file| file.metadata().ok()?.modified().ok()?.elapsed().ok()).any(|age| age < time)
}

fn name(kind: &str, summary: &Summary, suffix: &str, recipients: &[Recipient]) -> String {
    let extension = if recipients.is_empty() { "db" } else { "db.age" };
    format!("{kind}-{}-{:.8}{suffix}.{extension}", Timestamp::now().strftime(TIME), summary.sha256)
}

/// When a snapshot was taken, if its name is exactly one of those with this tag.
fn time_in(name: &str, tag: &str) -> Option<DateTime> {
    let stem = name.strip_suffix(".db.age").or_else(|| name.strip_suffix(".db"))?;
    let ["etcd", time, hash, owner] = stem.split('-').collect::<Vec<_>>()[..] else { return None };
    let is_ours = owner == tag && hash.len() == 8 && hex::decode(hash).is_ok();
    DateTime::strptime(TIME, time).ok().filter(|_| is_ours)
}

impl Cluster {
    /// A name that says when a snapshot was taken, and of which cluster. A copy with no hash does not say the latter,
    /// so that it never takes the place of a sound snapshot among those that are kept.
    pub fn snapshot_name(&self, summary: &Summary, recipients: &[Recipient]) -> String {
        name("etcd", summary, &if summary.has_hash { format!("-{}", self.tag) } else { String::new() }, recipients)
    }

    /// Removes the files that have a [`Self::snapshot_name`] and are older than `newest`, but for those that make up
    /// `keep` with it. Gives their paths.
    pub fn prune(&self, folder: &Path, newest: &str, keep: usize) -> Result<Vec<PathBuf>, Error> {
        let Some(limit) = time_in(newest, &self.tag) else { return Ok(Vec::new()) };
        let mut older = Vec::new();
        for entry in fs_err::read_dir(folder)? {
            let entry = entry?;
            let time =
                entry.file_name().to_str().filter(|name| *name != newest).and_then(|name| time_in(name, &self.tag));
            if let Some(time) = time.filter(|time| *time <= limit)
                && entry.file_type()?.is_file()
            {
                // A name has only whole seconds.
                older.push((time, entry.metadata()?.modified()?, entry.path()));
            }
        }
        older.sort();
        older.truncate(older.len().saturating_sub(keep.saturating_sub(1)));
        older.into_iter().map(|(_, _, path)| Ok(fs_err::remove_file(&path).map(|()| path)?)).collect()
    }
}
