//! An etcd snapshot: the database, followed by its SHA-256. The Kubernetes objects in it are JSON.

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

/// Takes each object with its key. Gives nothing if there are more than one bucket holds.
pub fn write<'a>(objects: impl Iterator<Item = (String, &'a Value)>) -> Option<Vec<u8>> {
    let changes = objects.zip(2i64..).map(|((key, object), revision)| {
        let (key, value) = (key.into_bytes(), object.to_string().into_bytes());
        let change = KeyValue { key, create_revision: revision, mod_revision: revision, version: 1, value };
        ([&revision.to_be_bytes()[..], b"_", &[0; 8]].concat(), change.encode_to_vec())
    });
    let empty = ["alarm", "auth", "authRoles", "authUsers", "cluster", "lease", "members", "members_removed"];
    let mut buckets = Vec::from(empty.map(|name| (name, Vec::new())));
    buckets.push(("key", changes.collect()));
    buckets.push(("meta", vec![(b"consistent_index".to_vec(), 1u64.to_be_bytes().to_vec())]));
    buckets.sort_by_key(|(name, _)| *name);
    let mut file = bolt::write(&buckets)?;
    let hash = Sha256::digest(&file);
    file.extend(hash);
    Some(file)
}

/// The objects that are JSON. A real cluster's are mostly protobuf, and are left out.
pub fn read(snapshot: &[u8], skip_hash_check: bool) -> Result<Vec<Value>, &'static str> {
    let has_hash = snapshot.len() % SECTOR == HASH;
    let (database, hash) = snapshot.split_at(snapshot.len() - if has_hash { HASH } else { 0 });
    if !skip_hash_check && Sha256::digest(database).as_slice() != hash {
        return Err("cannot restore the snapshot: its hash is missing or wrong");
    }
    let broken = "cannot restore the snapshot: it is not an etcd database";
    let mut latest = std::collections::BTreeMap::new();
    for (revision, change) in bolt::read(database, "key").ok_or(broken)? {
        let change = KeyValue::decode(change).map_err(|_| broken)?;
        latest.insert(change.key, (revision.len() == REVISION).then_some(change.value));
    }
    Ok(latest.into_values().filter_map(|value| serde_json::from_slice(&value?).ok()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_checked_unless_that_is_waived() {
        let object = serde_json::json!({"kind": "Node"});
        let snapshot = write([("/registry/nodes/a".to_owned(), &object)].into_iter()).unwrap();
        let copied = &snapshot[..snapshot.len() - HASH];
        assert_eq!(read(&snapshot, false), Ok(vec![object.clone()]));
        assert_eq!(read(copied, true), Ok(vec![object]));
        assert!(read(copied, false).unwrap_err().contains("hash"));
        assert!(read(&[0; 4096], true).unwrap_err().contains("not an etcd database"));
    }
}
