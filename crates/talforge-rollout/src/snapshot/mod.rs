//! Snapshots of etcd: taking, checking, saving and reading them.

mod bolt;
mod origin;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use talforge_api::Code;
use talforge_config::Diagnostic;
use talforge_secrets::sops::Keys;

pub use self::origin::Origin;
use crate::Cluster;

const HASH_LENGTH: usize = 32;
const PAGE_MULTIPLE: usize = 512;
/// The mark of a bbolt database, after the header of its first page.
const MAGIC: (usize, [u8; 4]) = (16, 0xED0C_DAED_u32.to_le_bytes());
const AGE_HEADERS: [&[u8]; 2] = [b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED FILE-----"];
const DATABASE: &str = "/var/lib/etcd/member/snap/db";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this is not a snapshot of etcd")]
    NotEtcd,
    #[error("the snapshot is damaged: it does not match its own hash")]
    Damaged,
    #[error(
        "the snapshot has no hash: it was cut short, or is a copy of the database; for a copy, pass --skip-hash-check"
    )]
    NoHash,
    #[error("no control plane gave a snapshot: {0}")]
    Unavailable(String),
    #[error("cannot encrypt the snapshot: {0}")]
    Encrypt(String),
    #[error("cannot decrypt the snapshot: {0}")]
    Decrypt(String),
    #[error("cannot read {}: {reason}", path.display())]
    Read { path: PathBuf, reason: std::io::Error },
    #[error(transparent)]
    Write(#[from] Diagnostic),
}

/// An etcd database, followed by its SHA-256 unless it was copied from a disk. It holds all of Kubernetes's Secrets.
#[derive(Clone)]
pub struct Snapshot(Bytes);

/// An age public key.
#[derive(Clone)]
pub struct Recipient(Arc<dyn age::Recipient + Send + Sync>);

impl FromStr for Recipient {
    type Err = &'static str;

    #[allow(deprecated, reason = "X25519 is the kind of key that most people have")]
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let classic = text.trim().parse::<age::x25519::Recipient>().map(|key| Self(Arc::new(key)));
        let hybrid = || text.trim().parse::<age::pq::Recipient>().map(|key| Self(Arc::new(key)));
        classic.or_else(|_| hybrid()).map_err(|_| "expected an age public key, which starts with age1")
    }
}

impl Snapshot {
    pub(crate) fn verified(bytes: Vec<u8>) -> Result<Self, Error> {
        let snapshot = Self::unverified(bytes)?;
        let (database, hash) =
            snapshot.0.split_last_chunk::<HASH_LENGTH>().filter(|_| snapshot.has_hash()).ok_or(Error::NoHash)?;
        if Sha256::digest(database)[..] == hash[..] { Ok(snapshot) } else { Err(Error::Damaged) }
    }

    fn unverified(bytes: Vec<u8>) -> Result<Self, Error> {
        let (at, magic) = MAGIC;
        if bytes.get(at..at + magic.len()) == Some(&magic) { Ok(Self(bytes.into())) } else { Err(Error::NotEtcd) }
    }

    /// Reads a file, age-encrypted or not. A hash that it has is always checked; `may_lack_hash` admits a copy.
    pub fn read(path: &Path, may_lack_hash: bool, keys: &Keys) -> Result<Self, Error> {
        let mut bytes = std::fs::read(path).map_err(|reason| Error::Read { path: path.to_owned(), reason })?;
        if AGE_HEADERS.iter().any(|header| bytes.starts_with(header)) {
            bytes = keys.decrypt_file(&bytes).map_err(Error::Decrypt)?;
        }
        if may_lack_hash && bytes.len().is_multiple_of(PAGE_MULTIPLE) {
            Self::unverified(bytes)
        } else {
            Self::verified(bytes)
        }
    }

    pub fn has_hash(&self) -> bool {
        self.0.len() % PAGE_MULTIPLE == HASH_LENGTH
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Of the whole file, before any encryption.
    pub fn sha256(&self) -> String {
        hex::encode(Sha256::digest(&self.0))
    }

    pub(crate) fn bytes(&self) -> Bytes {
        self.0.clone()
    }

    /// The file's content: encrypted if there is any recipient.
    pub fn encode(&self, recipients: &[Recipient]) -> Result<Bytes, Error> {
        if recipients.is_empty() {
            return Ok(self.bytes());
        }
        let keys = recipients.iter().map(|recipient| &*recipient.0 as &dyn age::Recipient);
        let encryptor = age::Encryptor::with_recipients(keys).map_err(|error| Error::Encrypt(error.to_string()))?;
        let encrypt = || {
            let mut writer = encryptor.wrap_output(Vec::new())?;
            writer.write_all(&self.0)?;
            writer.finish()
        };
        encrypt().map(Bytes::from).map_err(|error| Error::Encrypt(error.to_string()))
    }

    /// Writes a file that only its owner may read, whole or not at all.
    pub fn save(&self, path: &Path, recipients: &[Recipient]) -> Result<(), Error> {
        Ok(talforge_fs::write_private(path, self.encode(recipients)?)?)
    }

    /// Saves it under a new name that says when it was taken.
    pub fn save_in(&self, folder: &Path, recipients: &[Recipient]) -> Result<PathBuf, Error> {
        let extension = if recipients.is_empty() { "db" } else { "db.age" };
        let path = folder.join(format!(
            "etcd-{}-{:.8}.{extension}",
            Timestamp::now().strftime("%Y%m%dT%H%M%SZ"),
            self.sha256()
        ));
        self.save(&path, recipients).map(|()| path)
    }
}

impl Cluster {
    /// Takes a snapshot from the first selected control plane that gives a sound one, and names that node.
    /// `copy` reads the database from its disk instead, which needs no quorum and has no hash.
    pub async fn snapshot(&self, copy: bool) -> Result<(String, Snapshot), Error> {
        let mut reasons = Vec::new();
        for machine in self.control_planes().filter(|machine| machine.selected) {
            let client = machine.client();
            let taken = async {
                if copy {
                    return Ok(Snapshot::unverified(client.read_bytes(DATABASE).await?));
                }
                // Without a running member the long call below would hang. Talos v1.3 cannot be asked.
                if let Err(error) = client.etcd_status().await
                    && error.code() != Some(Code::Unimplemented)
                {
                    return Err(error);
                }
                Ok::<_, talforge_api::Error>(Snapshot::verified(client.etcd_snapshot().await?))
            };
            match taken.await {
                Ok(Ok(snapshot)) => return Ok((machine.name.clone(), snapshot)),
                Ok(Err(error)) => reasons.push(format!("{}: {error}", machine.name)),
                Err(error) => reasons.push(format!("{}: {error}", machine.name)),
            }
        }
        Err(Error::Unavailable(if reasons.is_empty() { "none is picked".to_owned() } else { reasons.join("; ") }))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn sample() -> Vec<u8> {
        let mut file = vec![0; 1024];
        file[16..20].copy_from_slice(&MAGIC.1);
        let hash = Sha256::digest(&file);
        file.extend(hash);
        file
    }

    fn read(bytes: &[u8], may_lack_hash: bool, keys: &Keys) -> Result<Snapshot, Error> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Snapshot::read(file.path(), may_lack_hash, keys)
    }

    #[test]
    fn damage_is_found_even_when_a_hash_is_not_demanded() {
        let (sound, keys) = (sample(), Keys::none());
        let mut flipped = sound.clone();
        flipped[600] ^= 1;
        assert!(read(&sound, false, &keys).unwrap().has_hash());
        assert!(matches!(read(&flipped, true, &keys), Err(Error::Damaged)));
        assert!(matches!(read(&sound[..1000], true, &keys), Err(Error::NoHash)));
        assert!(matches!(read(&sound[..1024], false, &keys), Err(Error::NoHash)));
        assert!(!read(&sound[..1024], true, &keys).unwrap().has_hash());
        assert!(matches!(read(b"", true, &keys), Err(Error::NotEtcd)));
    }

    #[test]
    #[allow(deprecated)]
    fn an_encrypted_snapshot_opens_only_with_its_key() {
        use age::secrecy::ExposeSecret;
        let identity = age::x25519::Identity::generate();
        let recipient = identity.to_public().to_string().parse().unwrap();
        let file = Snapshot::verified(sample()).unwrap().encode(&[recipient]).unwrap();
        assert!(matches!(read(&file, false, &Keys::none()), Err(Error::Decrypt(_))));
        assert_eq!(read(&file, false, &Keys::parse(identity.to_string().expose_secret())).unwrap().bytes(), sample());
    }
}
