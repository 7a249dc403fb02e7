//! The secrets bundle: making one as talosctl does, writing it, and checking one.

mod recover;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use talforge_config::yaml::edit;
use talforge_config::yaml::{self, Node};
use talforge_config::{
    Capability, Code, Contract, Diagnostic, Diagnostics, KeyPair, Location, Role, Secrets, Source, validate,
};

use crate::pki::{self, Authority, Error, KeyKind, random};

pub(crate) use recover::pem;
pub use recover::{from_config, from_kubernetes_pki, recover};

/// New secrets for a cluster of this contract. From v1.7 that takes an RSA key, and up to a few seconds.
pub fn generate(contract: Contract) -> Result<Secrets, Diagnostic> {
    Ok(complete(Secrets::default(), contract)?)
}

/// New secrets in a millisecond, with a P-256 service account key, which every contract accepts.
///
/// # Panics
/// If the system gives no random numbers.
pub fn quick() -> Secrets {
    complete(Secrets::default(), Contract::OLDEST).expect("the system gives random numbers")
}

/// A well-formed bundle that is always the same and protects nothing, for runs without a decryption key.
pub fn placeholder() -> Secrets {
    let pair = pki::placeholder().map(KeyPair::from).unwrap_or_default();
    let bytes = |name: &str| BASE64_STANDARD.encode(format!("placeholder for the {name:12}"));
    Secrets {
        cluster_id: bytes("cluster id"),
        cluster_secret: bytes("secret"),
        bootstrap_token: "place0.holder0000000000".to_owned(),
        aescbc_secret: String::new(),
        secretbox_secret: bytes("etcd key"),
        trustd_token: "place1.holder1111111111".to_owned(),
        etcd: pair.clone(),
        kubernetes: pair.clone(),
        aggregator: pair.clone(),
        service_account: KeyPair { crt: String::new(), key: pair.key.clone() },
        os: pair,
    }
}

/// A key for etcd or for discovery.
pub(crate) fn symmetric_key() -> Result<String, Error> {
    Ok(BASE64_STANDARD.encode(random::<32>()?))
}

/// Keeps the authorities, service account key and bootstrap token that `secrets` has, and generates all the rest.
fn complete(mut secrets: Secrets, contract: Contract) -> Result<Secrets, Error> {
    let authorities = [
        (&mut secrets.etcd, KeyKind::P256, "etcd"),
        (&mut secrets.kubernetes, KeyKind::P256, "kubernetes"),
        (&mut secrets.aggregator, KeyKind::P256, ""),
        (&mut secrets.os, KeyKind::Ed25519, "talos"),
    ];
    for (pair, kind, organization) in authorities.into_iter().filter(|(pair, ..)| pair.key.is_empty()) {
        *pair = Authority::generate(kind, organization)?.identity().clone().into();
    }
    if secrets.service_account.key.is_empty() {
        let kind = if contract.has(Capability::RsaServiceAccount) { KeyKind::Rsa4096 } else { KeyKind::P256 };
        secrets.service_account.key = pki::generate_key(kind)?;
    }
    if secrets.bootstrap_token.is_empty() {
        secrets.bootstrap_token = token()?;
    }
    // The alphabet is the one that talosctl uses for the contract.
    let id_alphabet = if contract.has(Capability::MultidocKubernetes) { BASE64_STANDARD } else { BASE64_URL_SAFE };
    Ok(Secrets {
        cluster_id: id_alphabet.encode(random::<32>()?),
        cluster_secret: symmetric_key()?,
        secretbox_secret: symmetric_key()?,
        trustd_token: token()?,
        ..secrets
    })
}

/// A token in kubeadm's form, `abcdef.0123456789abcdef`.
pub(crate) fn token() -> Result<String, Error> {
    let mut token = String::new();
    while token.len() < 22 {
        // Six bits at a time, dropping what is no digit of base 36, so that all are equally likely.
        token.extend(random::<32>()?.iter().filter_map(|byte| char::from_digit(u32::from(byte & 63), 36)));
    }
    Ok(format!("{}.{}", &token[..6], &token[6..22]))
}

/// How much [`check`] asks of a bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    /// All that `talosctl gen config` asks: every value of a control plane, and exactly one etcd key.
    Complete,
    /// Only that the certificates and keys in it can be read. An imported bundle may come from workers alone, or have
    /// two etcd keys or none, as its cluster does. What a node's role needs is checked when its base is made.
    Usable,
}

/// Reads a bundle, decrypts it if it is encrypted, and refuses it where talosctl would.
pub fn read(path: &Path) -> Result<Secrets, Diagnostics> {
    let source = talforge_fs::read(path)?;
    #[cfg(feature = "sops")]
    let source = crate::sops::open(&source, &crate::sops::Keys::from_environment())?.source;
    // Without the feature `sops`, ciphertext would otherwise pass for a token.
    if source.text().contains("ENC[AES256_GCM,") {
        return Err(
            Diagnostic::error(Code::SECRETS, format!("{} is encrypted: decrypt it first", source.name())).into()
        );
    }
    let source = source.to_secret();
    // talosctl reads the first document, whatever follows it.
    let first = yaml::parse(&source)?.into_iter().find(|document| !document.is_null());
    let secrets = Secrets::from_node(&first.unwrap_or_else(|| Node::null().at(&Location::whole(&source))))?;
    checked(secrets, &source, Demand::Complete)
}

/// Reads a bundle's clear text, and refuses it if [`check`] finds an error.
pub fn parse(source: &Arc<Source>, demand: Demand) -> Result<Secrets, Diagnostics> {
    checked(Secrets::parse(source)?, source, demand)
}

/// As [`parse`], for the documents of `source`.
pub fn from_documents(documents: &[Node], source: &Arc<Source>, demand: Demand) -> Result<Secrets, Diagnostics> {
    checked(Secrets::from_documents(documents, source)?, source, demand)
}

fn checked(secrets: Secrets, source: &Arc<Source>, demand: Demand) -> Result<Secrets, Diagnostics> {
    let errors = check(&secrets, demand).into_iter().filter(Diagnostic::is_error);
    let errors: Diagnostics = errors.map(|error| error.at(&Location::whole(source))).collect();
    if errors.is_empty() { Ok(secrets) } else { Err(errors) }
}

/// Writes a new bundle: wholly encrypted if there is a rule, and else kept out of git. It never replaces a file.
#[cfg(feature = "sops")]
pub fn create(path: &Path, secrets: &Secrets, rule: Option<&crate::sops::Rule>) -> Result<(), Diagnostic> {
    let text = to_file(secrets, rule)?;
    // Git is told first, so that at no moment could `git add` take the file.
    if rule.is_none() {
        talforge_fs::keep_out_of_git(path)?;
    }
    talforge_fs::create_private(path, text)
}

/// What [`create`] writes.
#[cfg(feature = "sops")]
pub fn to_file(secrets: &Secrets, rule: Option<&crate::sops::Rule>) -> Result<String, Diagnostic> {
    let Some(rule) = rule else { return Ok(to_yaml(secrets)) };
    crate::sops::encrypt(&Source::secret("secrets.yaml", to_yaml(secrets)), &rule.everything())
}

/// The file that `talosctl gen secrets` writes.
pub fn to_yaml(secrets: &Secrets) -> String {
    let mut bundle = Node::map::<&str>([]);
    for part in secrets.parts().into_iter().filter(|part| !part.text.is_empty()) {
        let text = if part.is_pem { BASE64_STANDARD.encode(part.text) } else { part.text.clone() };
        edit::fill(&mut bundle, edit::nested(part.path, Node::string(text)));
    }
    yaml::print(&[bundle], 4)
}

/// The errors for which a bundle falls short of `demand`, and a warning for a key that is not its certificate's.
pub fn check(secrets: &Secrets, demand: Demand) -> Vec<Diagnostic> {
    let mut findings = if demand == Demand::Complete { gaps(secrets) } else { Vec::new() };
    // The arithmetic on the keys would add a third to the time of rendering a node, so there a sound structure will do.
    let is_spared = |key: &str| demand == Demand::Usable && validate::is_private_key(key);
    for (name, _, pair) in authorities(secrets) {
        if pair.crt.is_empty() || pair.key.is_empty() || is_spared(&pair.key) && validate::is_certificate(&pair.crt) {
            continue;
        }
        match Authority::new(&pair.crt, &pair.key) {
            Ok(_) => {}
            Err(error @ Error::Mismatch) => {
                findings.push(Diagnostic::warning(Code::SECRETS, &unusable(name, error).message))
            }
            Err(error) => findings.push(unusable(name, error)),
        }
    }
    let key = &secrets.service_account.key;
    if !key.is_empty()
        && !is_spared(key)
        && let Err(error) = pki::parse_key(key.as_bytes())
    {
        findings.push(unusable("k8sserviceaccount", error));
    }
    findings
}

fn gaps(secrets: &Secrets) -> Vec<Diagnostic> {
    let fault = |message: String| Diagnostic::error(Code::SECRETS, message);
    let missing = secrets.missing_for(Role::ControlPlane);
    let mut findings: Vec<_> =
        missing.iter().map(|path| fault(format!("the secrets bundle has no `{path}`"))).collect();
    match (secrets.secretbox_secret.is_empty(), secrets.aescbc_secret.is_empty()) {
        (true, true) => findings.push(fault("the secrets bundle has no `secrets.secretboxencryptionsecret`".into())),
        (false, false) => findings.push(Diagnostic::error(
            Code::SECRETS_BOTH_KEYS,
            "the secrets bundle has both an aescbc and a secretbox key, which talosctl refuses",
        )),
        _ => {}
    }
    findings
}

/// When a certificate ends.
#[derive(Clone, Debug)]
pub struct Expiry {
    /// Its key under `certs`, or its file.
    pub name: &'static str,
    /// In words, such as `etcd CA`.
    pub purpose: &'static str,
    /// The last moment at which it is valid.
    pub not_after: jiff::Timestamp,
}

impl Expiry {
    /// Whole days from now; negative once it has ended.
    pub fn days_left(&self) -> i64 {
        (self.not_after.as_second() - jiff::Timestamp::now().as_second()).div_euclid(86400)
    }
}

/// When each authority ends. One that the bundle lacks is left out.
pub fn expiry(secrets: &Secrets) -> Result<Vec<Expiry>, Diagnostic> {
    let expiry = |(name, purpose, pair): (&'static str, &'static str, &KeyPair)| {
        Ok(Expiry { name, purpose, not_after: pki::not_after(&pair.crt).map_err(|error| unusable(name, error))? })
    };
    authorities(secrets).into_iter().filter(|(.., pair)| !pair.crt.is_empty()).map(expiry).collect()
}

fn authorities(secrets: &Secrets) -> [(&'static str, &'static str, &KeyPair); 4] {
    [
        ("os", "Talos API CA", &secrets.os),
        ("k8s", "Kubernetes CA", &secrets.kubernetes),
        ("k8saggregator", "Kubernetes aggregator CA", &secrets.aggregator),
        ("etcd", "etcd CA", &secrets.etcd),
    ]
}

/// One of the bundle's authorities, ready to sign. `name` is its key under `certs`.
pub(crate) fn authority(pair: &KeyPair, name: &str) -> Result<Authority, Diagnostic> {
    if pair.key.is_empty() {
        return Err(Diagnostic::error(
            Code::SECRETS,
            format!("the secrets bundle has no `certs.{name}.key` to sign with"),
        ));
    }
    Authority::new(&pair.crt, &pair.key).map_err(|error| unusable(name, error))
}

fn unusable(name: &str, error: Error) -> Diagnostic {
    Diagnostic::error(Code::SECRETS, format!("in `certs.{name}` of the secrets bundle, {error}"))
}
