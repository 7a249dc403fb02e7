//! A cluster's keys and tokens: the contents of talosctl's secrets bundle.

use std::fmt;
use std::sync::Arc;

use crate::yaml::{self, Node};
use crate::{Code, Diagnostic, Location, Role, Source, go};

/// Whatever the bundle lacks is empty.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secrets {
    /// Names the cluster to the discovery service.
    pub cluster_id: String,
    /// Encrypts what nodes tell each other through the discovery service.
    pub cluster_secret: String,
    /// With it, a kubelet asks for its first certificate.
    pub bootstrap_token: String,
    /// The key with which older clusters encrypt Secrets in etcd.
    pub aescbc_secret: String,
    /// The key with which Secrets are encrypted in etcd.
    pub secretbox_secret: String,
    /// With it, a worker asks a control plane for the certificate of its Talos API.
    pub trustd_token: String,
    /// The authority of etcd's members and clients.
    pub etcd: KeyPair,
    /// The authority of the Kubernetes API and its clients.
    pub kubernetes: KeyPair,
    /// The authority by which extension API servers know the API server.
    pub aggregator: KeyPair,
    /// Has no certificate.
    pub service_account: KeyPair,
    /// The authority of the Talos API. Whoever has its key can make an administrator's talosconfig.
    pub os: KeyPair,
}

/// Both halves are PEM text.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct KeyPair {
    /// Empty for a key that has no certificate.
    pub crt: String,
    /// Empty where only the certificate is known, as in a worker's config.
    pub key: String,
}

/// One value of a bundle.
pub struct Part<Text> {
    /// Its keys in the file, joined by dots.
    pub path: &'static str,
    /// Decoded, and empty if the bundle lacks it.
    pub text: Text,
    /// Whether the file holds it in base64.
    pub is_pem: bool,
    /// The least role that cannot do without it.
    pub(crate) needed_by: Option<Role>,
}

/// The one list of a bundle's values, in the file's order, borrowed with `&` or `&mut`.
macro_rules! parts {
    ($($borrow:tt)+) => {{
        let (worker, control_plane) = (Some(Role::Worker), Some(Role::ControlPlane));
        [
            ("cluster.id", $($borrow)+.cluster_id, worker),
            ("cluster.secret", $($borrow)+.cluster_secret, worker),
            ("secrets.bootstraptoken", $($borrow)+.bootstrap_token, worker),
            ("secrets.aescbcencryptionsecret", $($borrow)+.aescbc_secret, None),
            ("secrets.secretboxencryptionsecret", $($borrow)+.secretbox_secret, None),
            ("trustdinfo.token", $($borrow)+.trustd_token, worker),
            ("certs.etcd.crt", $($borrow)+.etcd.crt, control_plane),
            ("certs.etcd.key", $($borrow)+.etcd.key, control_plane),
            ("certs.k8s.crt", $($borrow)+.kubernetes.crt, worker),
            ("certs.k8s.key", $($borrow)+.kubernetes.key, control_plane),
            ("certs.k8saggregator.crt", $($borrow)+.aggregator.crt, control_plane),
            ("certs.k8saggregator.key", $($borrow)+.aggregator.key, control_plane),
            ("certs.k8sserviceaccount.key", $($borrow)+.service_account.key, control_plane),
            ("certs.os.crt", $($borrow)+.os.crt, worker),
            ("certs.os.key", $($borrow)+.os.key, control_plane),
        ]
        .map(|(path, text, needed_by)| Part { path, text, is_pem: path.starts_with("certs."), needed_by })
    }};
}

impl Secrets {
    /// Reads a bundle in clear text. The source is taken as secret, so that no error quotes it.
    ///
    /// Later documents are passed over, as talosctl does, unless one has a bundle's keys: then nothing tells which is
    /// the cluster's.
    pub fn parse(source: &Arc<Source>) -> Result<Self, Diagnostic> {
        Self::from_documents(&yaml::parse(&source.to_secret())?, source)
    }

    /// As [`Self::parse`], for the documents of `source`.
    pub fn from_documents(documents: &[Node], source: &Arc<Source>) -> Result<Self, Diagnostic> {
        let mut documents = documents.iter().filter(|document| !document.is_null());
        let secrets = Self::from_node(documents.next().unwrap_or(&Node::null().at(&Location::whole(source))))?;
        let sections = secrets.parts().map(|part| part.path.split('.').next().unwrap_or_default());
        match documents.find(|document| sections.iter().any(|section| document.get(section).is_some())) {
            Some(second) => Err(Diagnostic::error(Code::DOCUMENTS, "a second secrets bundle starts here")
                .at(&second.location)
                .help("keep only the cluster's own; talosctl would take the first")),
            None => Ok(secrets),
        }
    }

    /// Reads whatever is there and checks no key; see [`Self::missing_for`].
    pub fn from_node(bundle: &Node) -> Result<Self, Diagnostic> {
        let fault = |message: String, at: &Node| Diagnostic::error(Code::SECRETS, message).at(&at.location);
        if !bundle.get("certs").is_some_and(Node::is_map) {
            let error = fault("this is not a Talos secrets bundle: it has no `certs`".into(), bundle);
            return Err(error.help("`talforge gen secrets` makes one"));
        }
        let mut secrets = Self::default();
        for part in parts!(&mut secrets) {
            let Some(node) = find(bundle, part.path)? else { continue };
            let pem = |text: &str| String::from_utf8(go::base64::decode(text)?).ok();
            let text = node.text().and_then(|text| if part.is_pem { pem(text) } else { Some(text.to_owned()) });
            let expected = if part.is_pem { "PEM in base64" } else { "text" };
            *part.text = text.ok_or_else(|| fault(format!("`{}` must be {expected}", part.path), node))?;
        }
        Ok(secrets)
    }

    /// Every value, in the file's order.
    pub fn parts(&self) -> [Part<&String>; 15] {
        parts!(&self)
    }

    /// The paths of the values that a machine of this role needs and the bundle lacks.
    pub fn missing_for(&self, role: Role) -> Vec<&'static str> {
        let is_needed =
            |part: &Part<&String>| part.needed_by.is_some_and(|least| least == Role::Worker || least == role);
        self.parts().iter().filter(|part| is_needed(part) && part.text.is_empty()).map(|part| part.path).collect()
    }
}

/// The value at a dotted path, unless it is null. Like talosctl, it refuses a repeated key in any map on the way.
fn find<'a>(bundle: &'a Node, path: &str) -> Result<Option<&'a Node>, Diagnostic> {
    let mut node = bundle;
    for key in path.split('.') {
        check_keys(node).map_err(|error| error.help("if two bundles were joined, keep only the cluster's own"))?;
        let Some(child) = node.get(key) else { return Ok(None) };
        node = child;
    }
    Ok(Some(node).filter(|node| !node.is_null()))
}

/// Checks a map, and those that it merges in.
fn check_keys(map: &Node) -> Result<(), Diagnostic> {
    map.check_unique_keys()?;
    let merges = map.entries().iter().filter(|(key, _)| key.is_merge_key());
    merges.flat_map(|(_, value)| std::iter::once(value).chain(value.items())).try_for_each(check_keys)
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secrets(..)")
    }
}

impl fmt::Debug for KeyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyPair(..)")
    }
}
