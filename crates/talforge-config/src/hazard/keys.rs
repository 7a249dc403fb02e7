//! The keys and tokens that a cluster cannot do without.

use super::{Hazard, MachineState, Topic, Verdict};
use crate::diff::Pair;
use crate::{Config, Place, View, go};

struct Key {
    what: &'static str,
    /// Its path in a secrets bundle.
    part: &'static str,
    place: Place,
    /// The path, in each layout that has one, of a list of others that count as much.
    accepted: &'static [&'static str],
    loss: Loss,
}

/// What follows if a key is dropped or replaced.
#[derive(Clone, Copy)]
enum Loss {
    /// Of the Talos API, which is there before any cluster is.
    Access,
    Trust,
    Discovery,
    Joining,
}

/// A key that has no list of others beside it.
const fn key(what: &'static str, part: &'static str, place: Place, loss: Loss) -> Key {
    Key { what, part, place, accepted: &[], loss }
}

impl Key {
    const fn or_among(self, accepted: &'static [&'static str]) -> Self {
        Self { accepted, ..self }
    }

    /// Whether its text stays and the old config accepted no others, as in nearly every change. It spares the decoding.
    fn is_untouched(&self, configs: Pair<'_>) -> bool {
        let old = self.place.read(configs.old);
        old.str() == self.place.read(configs.new).str()
            && self.accepted.iter().all(|list| old.document().view().get(list).items().len() == 0)
    }

    /// The key and those that are accepted beside it.
    ///
    /// Only the list in the key's own document counts. Talos takes `cluster.acceptedCAs` beside a
    /// KubeAPIServerCAConfig and ignores it, so a CA that is left there is dropped.
    fn values(&self, config: &Config) -> Vec<Vec<u8>> {
        let own = self.place.read(config);
        let mut values = contents(own);
        for item in self.accepted.iter().flat_map(|list| own.document().view().get(list).items()) {
            // The legacy document lists maps, and the others list PEM.
            values.extend(contents(if item.str().is_empty() { item.get("crt") } else { item }));
        }
        values
    }
}

const ETCD_KEY: Place = Place::legacy("cluster.etcd.ca.key");
const ETCD_KEY_PART: &str = "certs.etcd.key";
const API_CA: &str = "KubeAPIServerCAConfig";
const AGGREGATOR_CA: &str = "KubeAggregatorCAConfig";
const SERVICE_ACCOUNT: &str = "KubeServiceAccountConfig";
const IDENTITY: &str = "DiscoveryIdentityConfig";

#[rustfmt::skip]
const KEYS: &[Key] = &[
    key("a Talos CA", "certs.os.crt", Place::legacy("machine.ca.crt"), Loss::Access)
        .or_among(&["machine.acceptedCAs"]),
    key("the key of the Talos CA", "certs.os.key", Place::legacy("machine.ca.key"), Loss::Access),
    key("the etcd CA", "certs.etcd.crt", Place::legacy("cluster.etcd.ca.crt"), Loss::Trust),
    key("the key of the etcd CA", ETCD_KEY_PART, ETCD_KEY, Loss::Trust),
    key("a Kubernetes CA", "certs.k8s.crt", Place::new("cluster.ca.crt", API_CA, "issuingCA.cert"), Loss::Trust)
        .or_among(&["cluster.acceptedCAs", "acceptedCAs"]),
    key("the key of the Kubernetes CA", "certs.k8s.key",
        Place::new("cluster.ca.key", API_CA, "issuingCA.key"), Loss::Trust),
    key("an aggregator CA", "certs.k8saggregator.crt",
        Place::new("cluster.aggregatorCA.crt", AGGREGATOR_CA, "issuingCA.cert"), Loss::Trust)
        .or_among(&["acceptedCAs"]),
    key("the key of the aggregator CA", "certs.k8saggregator.key",
        Place::new("cluster.aggregatorCA.key", AGGREGATOR_CA, "issuingCA.key"), Loss::Trust),
    key("the service account key", "certs.k8sserviceaccount.key",
        Place::new("cluster.serviceAccount.key", SERVICE_ACCOUNT, "issuer.privateKey"), Loss::Trust),
    key("the cluster's id", "cluster.id", Place::new("cluster.id", IDENTITY, "clusterID"), Loss::Discovery),
    key("the cluster's secret", "cluster.secret",
        Place::new("cluster.secret", IDENTITY, "clusterSecret"), Loss::Discovery),
    key("the bootstrap token", "secrets.bootstraptoken", Place::legacy("cluster.token"), Loss::Joining),
    key("the Talos token", "trustdinfo.token", Place::legacy("machine.token"), Loss::Joining),
];

/// The providers of the legacy document: each with the name that Talos gives its key, its place, and its bundle's part.
const LEGACY_ENCRYPTION: [(&str, &str, &str, &str); 2] = [
    ("secretbox", "key2", "cluster.secretboxEncryptionSecret", "secrets.secretboxencryptionsecret"),
    ("aescbc", "key1", "cluster.aescbcEncryptionSecret", "secrets.aescbcencryptionsecret"),
];

pub(super) fn judge(configs: Pair<'_>, machine: &MachineState<'_>) -> Vec<Hazard> {
    let mut hazards = Vec::new();
    for key in KEYS {
        if key.is_untouched(configs) {
            continue;
        }
        let kept = key.values(configs.new);
        let matters = machine.in_cluster || matches!(key.loss, Loss::Access);
        if !matters || key.values(configs.old).iter().all(|value| kept.contains(value)) {
            continue;
        }
        let what = key.what;
        let (verdict, message) = match key.loss {
            Loss::Access | Loss::Trust => {
                (Verdict::DropKey, format!("drops {what}: what it signed is no longer trusted"))
            }
            Loss::Discovery => (
                Verdict::Disrupt,
                format!("{what} changes: nodes that differ in it do not discover each other, which parts KubeSpan"),
            ),
            Loss::Joining => (Verdict::Remark, format!("{what} changes: a machine with the old one cannot join")),
        };
        hazards.push(Hazard::new(verdict, Topic::Key(Some(key.part)), message));
    }
    if machine.in_cluster && machine.is_control_plane() {
        hazards.extend(etcd_authority(configs, machine));
        hazards.extend(etcd_encryption(configs));
    }
    hazards
}

/// What a value holds, whether it is PEM, PEM in base64 as in the legacy document, or a token.
///
/// The bytes are compared and not the text, since a key that moves to the other layout is encoded differently there.
pub(crate) fn contents(value: View<'_>) -> Vec<Vec<u8>> {
    let text = value.str();
    let decoded = go::base64::decode(text).and_then(|bytes| String::from_utf8(bytes).ok());
    let blocks = go::pem::blocks(decoded.as_deref().unwrap_or(text));
    if blocks.is_empty() && !text.is_empty() {
        return vec![text.into()];
    }
    blocks.into_iter().map(|block| block.bytes).collect()
}

/// etcd trusts one CA, so a member with a new one cannot rejoin, and a rollout could not get past it.
///
/// A key that another member already has is the way back from such a mistake, and passes.
fn etcd_authority(configs: Pair<'_>, machine: &MachineState<'_>) -> Option<Hazard> {
    let key_in = |config: &Config| contents(ETCD_KEY.read(config));
    let is_shared = machine.peers.iter().any(|(peer, _)| key_in(peer) == key_in(configs.new));
    if machine.peers.is_empty() || is_shared || !configs.disagree(key_in) {
        return None;
    }
    let reason = "with a new etcd CA it could not rejoin the other members; \
        keep the CA, or reset all control planes but one, change it there, and add them again";
    Some(Hazard::new(Verdict::Refuse, Topic::Key(Some(ETCD_KEY_PART)), reason))
}

/// A key that is lost needs consent. A key that is added or moved in the list draws only a remark.
fn etcd_encryption(configs: Pair<'_>) -> Vec<Hazard> {
    let (old, new) = (encryption_keys(configs.old), encryption_keys(configs.new));
    let mut hazards = Vec::new();
    for (provider, name, _) in old.iter().filter(|key| !new.contains(key)) {
        let part = LEGACY_ENCRYPTION.iter().find(|(_, usual, ..)| usual == name).map(|&(.., part)| part);
        let message = format!("drops the {provider} key `{name}`: Secrets that were written with it become unreadable");
        hazards.push(Hazard::new(Verdict::DropKey, Topic::Key(part), message));
    }
    if hazards.is_empty() && old != new {
        let message = "etcd's encryption keys change: Secrets keep their old key until they are written again";
        hazards.push(Hazard::new(Verdict::Remark, Topic::Key(None), message));
    }
    hazards
}

/// Each with its provider and name. The API server finds the key for a value by these, so a renamed key is a lost one.
pub(crate) fn encryption_keys(config: &Config) -> Vec<(&str, &str, &str)> {
    let mut keys = Vec::new();
    for (provider, name, path, _) in LEGACY_ENCRYPTION {
        let secret = config.legacy().get(path).str();
        if !secret.is_empty() {
            keys.push((provider, name, secret));
        }
    }
    let resources = config.view("KubeEtcdEncryptionConfig", "").get("config.resources").items();
    let providers = resources.flat_map(|resource| resource.get("providers").items()).flat_map(View::entries);
    for (provider, settings) in providers {
        // A KMS provider has a name and no keys.
        for key in settings.get("keys").items().chain([settings]).filter(|key| key.get("name").is_set()) {
            keys.push((provider, key.get("name").str(), key.get("secret").str()));
        }
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::literals::has_path;
    use crate::{LEGACY, Secrets};

    #[test]
    fn every_key_is_in_a_pack_and_in_a_bundle() {
        let is_part = |path| Secrets::default().parts().iter().any(|part| part.path == path);
        for Key { what, part, place, accepted, .. } in KEYS {
            assert!(is_part(*part) && has_path(LEGACY, place.legacy), "{what}");
            assert!(place.moved.is_none_or(|(kind, path)| has_path(kind, path)), "{what}");
            for list in *accepted {
                assert!(has_path(LEGACY, list) || place.moved.is_some_and(|(kind, _)| has_path(kind, list)), "{list}");
            }
        }
        for (provider, _, path, part) in LEGACY_ENCRYPTION {
            assert!(is_part(part) && has_path(LEGACY, path), "{provider}");
        }
    }
}
