//! An etcd snapshot: the database, followed by its SHA-256. The simulated API's objects in it are JSON.

use prost::Message;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::bolt;

const HASH: usize = 32;
const SECTOR: usize = 512;
/// A revision with a mark after it is a deletion.
const REVISION: usize = 17;

/// etcd's record of one change to one key.
#[derive(Message)]
struct KeyValue {
    #[prost(bytes = "vec", tag = 1)]
    key: Vec<u8>,
    #[prost(int64, tag = 2)]
    create_revision: i64,
    #[prost(int64, tag = 3)]
    mod_revision: i64,
    #[prost(int64, tag = 4)]
    version: i64,
    #[prost(bytes = "vec", tag = 5)]
    value: Vec<u8>,
}

/// The entry by which a snapshot shows whose it is: the ConfigMap that Kubernetes makes with its CA, in protobuf.
pub fn root_ca(pem: &str) -> (String, Vec<u8>) {
    let message = |fields: [&[u8]; 2], second_tag| {
        let mut encoded = Vec::new();
        for (tag, field) in [1, second_tag].into_iter().zip(fields) {
            prost::encoding::bytes::encode(tag, &field.to_vec(), &mut encoded);
        }
        encoded
    };
    let (metadata, data) = (message([b"kube-root-ca.crt", b"kube-system"], 3), message([b"ca.crt", pem.as_bytes()], 2));
    let envelope = message([&message([b"v1", b"ConfigMap"], 2), &message([&metadata, &data], 2)], 2);
    ("/registry/configmaps/kube-system/kube-root-ca.crt".to_owned(), [b"k8s\0".as_slice(), &envelope].concat())
}

/// Takes each key with its value, and the revision of the first. Gives nothing if there are more than one bucket holds.
pub fn write(entries: impl Iterator<Item = (String, Vec<u8>)>, first: u64) -> Option<Vec<u8>> {
    let changes = entries.zip(first.cast_signed()..).map(|((key, value), revision)| {
        let key = key.into_bytes();
        let change = KeyValue { key, create_revision: revision, mod_revision: revision, version: 1, value };
        ([&revision.to_be_bytes()[..], b"_", &[0; 8]].concat(), change.encode_to_vec())
    });
    let empty = |name| (name, Vec::new());
    let mut file = bolt::write(&[
        empty("alarm"),
        empty("auth"),
        empty("authRoles"),
        empty("authUsers"),
        empty("cluster"),
        ("key", changes.collect()),
        empty("lease"),
        empty("members"),
        empty("members_removed"),
        ("meta", vec![(b"consistent_index".to_vec(), 1u64.to_be_bytes().to_vec())]),
    ])?;
    let hash = Sha256::digest(&file);
    file.extend(hash);
    Some(file)
}

/// The database alone, as it lies on a member's disk.
pub fn without_hash(snapshot: &[u8]) -> &[u8] {
    &snapshot[..snapshot.len() - HASH]
}

/// What a snapshot holds.
#[derive(Debug, PartialEq)]
pub struct Content {
    /// Those that are JSON. A real cluster's are mostly protobuf, and are left out.
    pub objects: Vec<Value>,
    /// How Talos describes it in its log.
    pub status: String,
}

pub fn read(snapshot: &[u8], skip_hash_check: bool) -> Result<Content, &'static str> {
    let has_hash = snapshot.len() % SECTOR == HASH;
    let (database, hash) = snapshot.split_at(snapshot.len() - if has_hash { HASH } else { 0 });
    if !skip_hash_check && Sha256::digest(database).as_slice() != hash {
        return Err("error recovering from the snapshot: its hash is missing or wrong");
    }
    let broken = "error verifying snapshot: it is not an etcd database";
    let (mut last, mut keys) = (0, 0);
    let mut latest = std::collections::BTreeMap::new();
    for (revision, change) in bolt::read(database, "key").ok_or(broken)? {
        let change = KeyValue::decode(change).map_err(|_| broken)?;
        (last, keys) = (change.mod_revision.max(last), keys + 1);
        latest.insert(change.key, (revision.len() == REVISION).then_some(change.value));
    }
    let objects = latest.into_values().filter_map(|value| serde_json::from_slice(&value?).ok()).collect();
    let status = format!("hash 00000000, revision {last}, total keys {keys}, total size {}", database.len());
    Ok(Content { objects, status })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_checked_unless_that_is_waived() {
        let object = serde_json::json!({"kind": "Node"});
        let snapshot =
            write([("/registry/nodes/a".to_owned(), object.to_string().into_bytes()), root_ca("PEM")].into_iter(), 2)
                .unwrap();
        let copied = without_hash(&snapshot);
        assert_eq!(read(&snapshot, false).unwrap().objects, [object]);
        assert_eq!(read(copied, true), read(&snapshot, false));
        assert!(read(copied, false).unwrap_err().contains("hash"));
        assert!(read(&[0; 4096], true).unwrap_err().contains("not an etcd database"));
    }
}
