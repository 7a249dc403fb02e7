//! Keys that a cluster cannot do without, found in either layout.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use talforge_config::Config;

use super::effects::Tree;

/// What it is, its place in the legacy document, and its document and place there.
const SIGNING_KEYS: &[(&str, &str, &str, &str)] = &[
    ("the Talos CA", "machine.ca.crt", "", ""),
    ("the key of the Talos CA", "machine.ca.key", "", ""),
    ("the etcd CA", "cluster.etcd.ca.crt", "", ""),
    ("the key of the etcd CA", "cluster.etcd.ca.key", "", ""),
    ("the key of the Kubernetes CA", "cluster.ca.key", "KubeAPIServerCAConfig", "/issuingCA/key"),
    ("the key of the aggregator CA", "cluster.aggregatorCA.key", "KubeAggregatorCAConfig", "/issuingCA/key"),
    ("the service account key", "cluster.serviceAccount.key", "KubeServiceAccountConfig", "/issuer/privateKey"),
];

/// The providers of the legacy document, each with the name that Talos gives its key.
const LEGACY_ENCRYPTION: &[(&str, &str, &str)] =
    &[("secretbox", "key2", "cluster.secretboxEncryptionSecret"), ("aescbc", "key1", "cluster.aescbcEncryptionSecret")];

/// A sentence for each key of `old` that `new` lacks.
pub(super) fn dropped(old: &Config, new: &Config) -> Vec<String> {
    let (old, new) = (Tree::of(old), Tree::of(new));
    let mut dropped = Vec::new();
    let mut compare = |find: fn(&Tree) -> Vec<(String, String)>, consequence: &str| {
        let kept = find(&new);
        let lost = find(&old).into_iter().filter(|key| !kept.contains(key));
        dropped.extend(lost.map(|(what, _)| format!("drops {what}: {consequence}")));
    };
    compare(signing_keys, "what it signed is no longer trusted");
    compare(encryption_keys, "Secrets that were written with it become unreadable");
    compare(disk_keys, "the volume may no longer open");
    dropped
}

fn signing_keys(tree: &Tree) -> Vec<(String, String)> {
    let key = |&(what, path, kind, pointer): &(&str, &str, &str, &str)| {
        let in_document =
            tree.of_kind(kind).find_map(|(_, document)| document.pointer(pointer)?.as_str().map(str::to_owned));
        let pem =
            in_document.or_else(|| String::from_utf8(STANDARD.decode(tree.legacy(path)?.as_str()?).ok()?).ok())?;
        (!pem.is_empty()).then(|| (what.to_owned(), pem.split_whitespace().collect()))
    };
    SIGNING_KEYS.iter().filter_map(key).collect()
}

/// etcd finds the key for a value by its provider and name, so a renamed key is a lost one.
fn encryption_keys(tree: &Tree) -> Vec<(String, String)> {
    let key = |provider: &str, name: &str, secret: &Value| (format!("the {provider} key `{name}`"), secret.to_string());
    let legacy =
        LEGACY_ENCRYPTION.iter().filter_map(|(provider, name, path)| Some(key(provider, name, tree.legacy(path)?)));
    let resources =
        tree.of_kind("KubeEtcdEncryptionConfig").flat_map(|(_, document)| list(document, "/config/resources"));
    let providers = resources.flat_map(|resource| list(resource, "/providers")).filter_map(Value::as_object).flatten();
    let listed = providers.flat_map(|(provider, settings)| {
        let keys = list(settings, "/keys").iter();
        let keys =
            keys.filter_map(move |entry| Some(key(provider, entry.get("name")?.as_str()?, entry.get("secret")?)));
        keys.chain(settings.get("name").and_then(Value::as_str).map(|name| key(provider, name, &Value::Null)))
    });
    legacy.chain(listed).collect()
}

fn disk_keys(tree: &Tree) -> Vec<(String, String)> {
    let legacy = ["state", "ephemeral"].into_iter().filter_map(|volume| {
        Some((volume.to_uppercase(), tree.legacy(&format!("machine.systemDiskEncryption.{volume}"))?))
    });
    let documents =
        ["VolumeConfig", "UserVolumeConfig", "RawVolumeConfig"].into_iter().flat_map(|kind| tree.of_kind(kind));
    let documents = documents.filter_map(|(name, document)| Some((name.to_owned(), document.get("encryption")?)));
    let keys = legacy.chain(documents).flat_map(|(volume, encryption)| {
        list(encryption, "/keys").iter().map(move |key| {
            let slot = key.get("slot").and_then(Value::as_u64).unwrap_or(0);
            let kinds = ["static", "nodeID", "kms", "tpm"].map(|kind| key.get(kind).is_some());
            (
                format!("the key in slot {slot} of {volume}"),
                format!("{kinds:?} {:?}", key.pointer("/static/passphrase")),
            )
        })
    });
    keys.collect()
}

fn list<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}
