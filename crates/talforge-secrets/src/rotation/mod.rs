//! Replacing one secret of a running cluster: the new bundle, and a node's config in each phase.
//!
//! Every node accepts the new value before any uses it, and every node uses it before any drops the old one. A phase is
//! read from a node's own config, and the next config is that one with only this secret changed.

mod encryption;
mod keys;
#[cfg(test)]
mod tests;

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use talforge_config::yaml::{Node, edit};
use talforge_config::{Capability, Config, Diagnostic, Diagnostics, Role, Secrets};

use self::keys::Keys;
use crate::bundle;
use crate::pki::{self, Authority, KeyKind};

/// What can be rotated in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secret {
    /// The authority of the Talos API.
    TalosCa,
    /// The authority of the Kubernetes API.
    KubernetesCa,
    /// The key that signs the tokens of pods.
    ServiceAccount,
    /// The key with which Secrets are encrypted in etcd.
    EtcdKey,
    /// Those with which a machine joins: the kubelet's bootstrap token, and the one for trustd.
    Tokens,
}

/// How far a node has come. One that has not begun has no phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// It uses the old value, and takes the new one too.
    Accept,
    /// It uses the new value, and still takes the old one.
    Use,
    /// It has only the new value.
    Drop,
}

impl Secret {
    /// In the order in which they are listed to users.
    pub const ALL: [Self; 5] = [Self::TalosCa, Self::KubernetesCa, Self::ServiceAccount, Self::EtcdKey, Self::Tokens];

    /// Its word on the command line, in JSON and on a Node.
    pub fn name(self) -> &'static str {
        match self {
            Self::TalosCa => "talos-ca",
            Self::KubernetesCa => "kubernetes-ca",
            Self::ServiceAccount => "service-account",
            Self::EtcdKey => "etcd-key",
            Self::Tokens => "tokens",
        }
    }

    /// For the name of a secret that cannot be rotated in place: why not, and the way that works.
    pub fn way_around(name: &str) -> Option<(&'static str, &'static str)> {
        Some(match name {
            "etcd-ca" => (
                "etcd's CA cannot be rotated in place: a member trusts one CA, so with two they could not talk to each other",
                "reset all control planes but one, replace `certs.etcd` in the bundle with that of `talforge gen secrets`, \
                run `talforge apply --allow reboot,drop-key` for that one, and add the others again",
            ),
            "aggregator-ca" => (
                "the aggregator CA cannot be rotated in steps",
                "replace `certs.k8saggregator` in the bundle with that of `talforge gen secrets`, and run \
                `talforge apply --allow drop-key`; servers such as metrics-server fail until that is done",
            ),
            "discovery" | "cluster-id" | "cluster-secret" => (
                "the id and secret for discovery cannot be rotated in steps: a node has one of each",
                "replace `cluster.id` and `cluster.secret` in the bundle with those of `talforge gen secrets`, and run \
                `talforge apply --allow disrupt`; KubeSpan is parted until that is done",
            ),
            "disk-key" => (
                "a disk key is not in the bundle",
                "add the new key to the volume's fragment and run `talforge apply --allow reboot`; then take the old one out",
            ),
            _ => return None,
        })
    }

    /// The same bundle with a new value for this secret.
    pub fn renewed(self, old: &Secrets) -> Result<Secrets, Diagnostic> {
        let mut new = old.clone();
        let authority = |kind, name| Authority::generate(kind, name).map(|ca| ca.identity().clone().into());
        match self {
            Self::TalosCa => new.os = authority(KeyKind::Ed25519, "talos")?,
            Self::KubernetesCa => new.kubernetes = authority(KeyKind::P256, "kubernetes")?,
            // Whoever checks tokens outside the cluster may know only the algorithm that it has now.
            Self::ServiceAccount => {
                let is_rsa = pki::parse_key(old.service_account.key.as_bytes())?.algorithm() == &rcgen::PKCS_RSA_SHA256;
                new.service_account.key = pki::generate_key(if is_rsa { KeyKind::Rsa4096 } else { KeyKind::P256 })?;
            }
            Self::EtcdKey => new.secretbox_secret = bundle::symmetric_key()?,
            Self::Tokens => (new.bootstrap_token, new.trustd_token) = (bundle::token()?, bundle::token()?),
        }
        Ok(new)
    }

    /// Names its value in a bundle, and gives nothing of it away. Workers' configs have all that goes into it.
    pub fn fingerprint(self, secrets: &Secrets) -> String {
        let value = match self {
            Self::TalosCa => keys::contents(&secrets.os.crt),
            Self::KubernetesCa => keys::contents(&secrets.kubernetes.crt),
            Self::ServiceAccount => keys::contents(&secrets.service_account.key),
            Self::EtcdKey => secrets.secretbox_secret.clone().into(),
            Self::Tokens => format!("{} {}", secrets.bootstrap_token, secrets.trustd_token).into(),
        };
        digest(&SHA256, &value).as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Whether a config uses this bundle's value, as opposed to only accepting it.
    pub fn is_used(self, config: &Config, secrets: &Secrets) -> bool {
        self.fingerprint(&bundle::from_config(config)) == self.fingerprint(secrets)
    }

    /// Whether a node of this role has it.
    pub fn concerns(self, role: Role) -> bool {
        role == Role::ControlPlane || !matches!(self, Self::ServiceAccount | Self::EtcdKey)
    }

    /// Whether this config can have the old value and the new one at once.
    pub fn is_held_twice(self, config: &Config) -> bool {
        match self {
            Self::TalosCa | Self::KubernetesCa => config.release().has(Capability::LiveMachineCa),
            Self::ServiceAccount => config.find(keys::SERVICE_ACCOUNT, "").is_some(),
            Self::EtcdKey => config.pack().has_kind(encryption::KIND),
            Self::Tokens => false,
        }
    }

    /// Whether a fragment has written its value into a rendered config, so that a new bundle would not change it.
    pub fn is_from_a_fragment(self, config: &Config) -> bool {
        let fields = match self {
            Self::EtcdKey => vec![encryption::first_key(config)],
            Self::Tokens => TOKENS.map(|path| config.legacy().get(path)).into(),
            _ => vec![Keys::of(self, config).own_field],
        };
        fields.iter().any(|field| field.is_set() && field.location().is_written())
    }

    /// Whether a config takes this bundle's value beside the one that it uses.
    pub fn is_accepted(self, config: &Config, secrets: &Secrets) -> bool {
        match self {
            Self::EtcdKey => encryption::secrets(config).iter().skip(1).any(|key| *key == secrets.secretbox_secret),
            Self::Tokens => false,
            _ => Keys::of(self, config).accepts(secrets),
        }
    }

    /// How far a node's config has come on the way to `new`. `project` is the project's config for that node, with either
    /// bundle: what that accepts beside its own value stays.
    pub fn phase(self, config: &Config, project: &Config, new: &Secrets) -> Option<Phase> {
        if !self.is_used(config, new) {
            return self.is_accepted(config, new).then_some(Phase::Accept);
        }
        let has_more = match self {
            Self::EtcdKey => encryption::has_more_than(config, project),
            Self::Tokens => false,
            _ => Keys::of(self, config).has_more_than(&Keys::of(self, project)),
        };
        Some(if has_more { Phase::Use } else { Phase::Drop })
    }

    /// A node's config in a phase. It may be in any earlier one for [`Phase::Drop`], and else in the one before.
    pub fn advance(
        self,
        config: &Config,
        phase: Phase,
        project: &Config,
        new: &Secrets,
    ) -> Result<Config, Diagnostics> {
        let mut documents = config.to_nodes();
        match self {
            Self::EtcdKey => encryption::write(&mut documents, config, phase, project, new)?,
            Self::Tokens => {
                for (path, token) in TOKENS.into_iter().zip([&new.bootstrap_token, &new.trustd_token]) {
                    set(&mut documents, None, path, Some(Node::string(token)));
                }
            }
            _ => Keys::of(self, config).write(&mut documents, phase, &Keys::of(self, project), new)?,
        }
        Ok(Config::from_nodes(&documents, config.release())?.0)
    }
}

const TOKENS: [&str; 2] = ["cluster.token", "machine.token"];

/// Replaces or removes a value in the document of a kind, or in the legacy one.
fn set(documents: &mut [Node], kind: Option<&str>, path: &str, value: Option<Node>) {
    for document in documents.iter_mut().filter(|document| edit::kind(document) == kind) {
        edit::remove(document, path);
        if let Some(value) = &value {
            edit::fill(document, edit::nested(path, value.clone()));
        }
    }
}

/// In words, without an article.
impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TalosCa => "Talos CA",
            Self::KubernetesCa => "Kubernetes CA",
            Self::ServiceAccount => "service account key",
            Self::EtcdKey => "etcd key",
            Self::Tokens => "tokens",
        })
    }
}
