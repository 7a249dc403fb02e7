//! Telling whose snapshot it is, by the CA that Kubernetes publishes as its own. Talos encrypts only Secrets.

use serde_json::Value;
use talforge_api::Fingerprint;
use talforge_config::Secrets;
use talforge_secrets::pki;

use super::bolt;
use super::read::Content;

/// The controller manager publishes the CA that issues the cluster's certificates.
const ISSUER: Place = Place { key: b"/registry/configmaps/kube-system/kube-root-ca.crt", field: "ca.crt" };
/// The API server publishes every CA whose clients it accepts, or once did.
const ACCEPTED: Place =
    Place { key: b"/registry/configmaps/kube-system/extension-apiserver-authentication", field: "client-ca-file" };
/// etcd keeps each change under its revision. A longer key is marked as a deletion.
const REVISION_LENGTH: usize = 17;

/// Which cluster a snapshot was taken of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The one with these secrets.
    Ours,
    /// One with another Kubernetes CA.
    Foreign,
    /// It does not say: it is damaged, its ConfigMaps are missing or encrypted, or it has our CA beside another.
    Unknown,
}

/// A field of a ConfigMap.
struct Place {
    key: &'static [u8],
    field: &'static str,
}

/// The keys of the CAs that a snapshot names. There are none if it cannot be read.
#[derive(Clone, Default)]
pub(super) struct Authorities {
    issuer: Vec<Fingerprint>,
    accepted: Vec<Fingerprint>,
    /// That of its last change, which the same pass finds.
    pub revision: Option<u64>,
}

impl Authorities {
    /// Those that each place held last.
    pub(super) fn read(file: &mut dyn Content, size: u64) -> Self {
        let mut latest = [ISSUER, ACCEPTED].map(|place| (place, None));
        let mut last = None;
        let scanned = bolt::scan(file, size, b"key", |revision, change| {
            last = revision.first_chunk().map(|main| u64::from_be_bytes(*main));
            // etcd's record of a change has the key in field 1, and the value in field 5.
            let key = field(change, 1);
            if let Some((_, value)) = latest.iter_mut().find(|(place, _)| key == Some(place.key)) {
                *value = if revision.len() == REVISION_LENGTH { field(change, 5).map(Vec::from) } else { None };
            }
        });
        // A later change may lie in the part that was not reached.
        if scanned.is_none() {
            return Self::default();
        }
        let [issuer, accepted] = latest.map(|(place, stored)| {
            let pem = stored.and_then(|stored| config_map_field(&stored, place.field));
            public_keys(&pem.unwrap_or_default())
        });
        Self { issuer, accepted, revision: last }
    }

    /// Compares the cluster's Kubernetes CA with that of `secrets`: by its key, which a renewed certificate keeps.
    pub(super) fn origin(&self, secrets: &Secrets) -> Origin {
        let (ours, Self { issuer, accepted, .. }) = (public_keys(secrets.kubernetes.crt.as_bytes()), self);
        let is_ours = |key: &Fingerprint| ours.contains(key);
        let own = if issuer.is_empty() { accepted } else { issuer };
        if ours.is_empty() || own.is_empty() {
            Origin::Unknown
        } else if own.iter().all(is_ours) {
            Origin::Ours
        } else if issuer.iter().chain(accepted).any(is_ours) {
            // Ours in the middle of a rotation looks like another cluster that lets our administrators in.
            Origin::Unknown
        } else {
            Origin::Foreign
        }
    }
}

fn public_keys(pem: &[u8]) -> Vec<Fingerprint> {
    pki::certificates_der(pem).unwrap_or_default().iter().filter_map(|der| Fingerprint::of_certificate(der)).collect()
}

/// Kubernetes stores a ConfigMap as protobuf, or as JSON if it is told to.
fn config_map_field(stored: &[u8], name: &str) -> Option<Vec<u8>> {
    let Some(envelope) = stored.strip_prefix(b"k8s\0") else {
        let object: Value = serde_json::from_slice(stored).ok()?;
        return Some(object.get("data")?.get(name)?.as_str()?.into());
    };
    // The object is field 2 of the envelope. Its own field 2 is repeated, with a name and a value in each.
    let mut data = fields(field(envelope, 2)?, 2);
    field(data.find(|entry| field(entry, 1) == Some(name.as_bytes()))?, 2).map(Vec::from)
}

fn field(message: &[u8], number: u64) -> Option<&[u8]> {
    fields(message, number).next()
}

/// The bytes of each field of this number in a protobuf message, as far as that is sound.
fn fields(mut message: &[u8], number: u64) -> impl Iterator<Item = &[u8]> {
    const INTEGER: u64 = 0;
    const BYTES: u64 = 2;
    std::iter::from_fn(move || {
        loop {
            let (tag, value) = (varint(&mut message)?, varint(&mut message)?);
            match tag & 7 {
                INTEGER => {}
                BYTES => {
                    let bytes = message.split_off(..usize::try_from(value).ok()?)?;
                    if tag >> 3 == number {
                        return Some(bytes);
                    }
                }
                _ => return None,
            }
        }
    })
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests;
