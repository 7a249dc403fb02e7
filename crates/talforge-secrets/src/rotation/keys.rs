//! A key that signs, and the list of others that a node accepts beside it: the two CAs and the service account key.

use talforge_config::go::{self, base64};
use talforge_config::yaml::Node;
use talforge_config::{Config, Diagnostic, KeyPair, Role, Secrets, View};

use super::{Phase, Secret, set};
use crate::{bundle, pki};

pub(super) const SERVICE_ACCOUNT: &str = "KubeServiceAccountConfig";
const API_CA: &str = "KubeAPIServerCAConfig";

/// Where one layout has them. The legacy document has PEM in base64, and the others have it as it is.
struct Form {
    kind: Option<&'static str>,
    certificate: Option<&'static str>,
    key: Option<&'static str>,
    /// Of certificates, or for the service account of public keys.
    accepted: Option<&'static str>,
}

impl Form {
    fn of(secret: Secret, config: &Config) -> Self {
        let has = |kind| config.find(kind, "").is_some();
        let is_worker = config.role() != Some(Role::ControlPlane);
        #[rustfmt::skip]
        let (kind, certificate, key, accepted) = match secret {
            Secret::ServiceAccount if has(SERVICE_ACCOUNT) =>
                (Some(SERVICE_ACCOUNT), None, Some("issuer.privateKey"), Some("accepted.publicKeys")),
            Secret::ServiceAccount => (None, None, Some("cluster.serviceAccount.key"), None),
            // A worker has only the list, whose first entry counts as its own.
            Secret::KubernetesCa if has(API_CA) && !config.view(API_CA, "").get("issuingCA").is_set() =>
                (Some(API_CA), None, None, Some("acceptedCAs")),
            Secret::KubernetesCa if has(API_CA) =>
                (Some(API_CA), Some("issuingCA.cert"), Some("issuingCA.key"), Some("acceptedCAs")),
            Secret::KubernetesCa => (None, Some("cluster.ca.crt"), Some("cluster.ca.key"), Some("cluster.acceptedCAs")),
            _ => (None, Some("machine.ca.crt"), Some("machine.ca.key"), Some("machine.acceptedCAs")),
        };
        Self { kind, certificate, key: key.filter(|_| !is_worker), accepted }
    }

    fn has_only_the_list(&self) -> bool {
        self.certificate.is_none() && self.key.is_none()
    }
}

/// Those of one config.
pub(super) struct Keys<'a> {
    secret: Secret,
    form: Form,
    own: KeyPair,
    /// The field that says which is its own.
    pub own_field: View<'a>,
    /// As PEM.
    others: Vec<String>,
}

impl<'a> Keys<'a> {
    pub fn of(secret: Secret, config: &'a Config) -> Self {
        let form = Form::of(secret, config);
        let document = form.kind.map_or(config.legacy(), |kind| config.view(kind, ""));
        let mut listed: Vec<View> = form.accepted.into_iter().flat_map(|path| document.get(path).items()).collect();
        let own_field = match form.certificate.or(form.key) {
            Some(path) => document.get(path),
            None if listed.is_empty() => document,
            None => listed.remove(0),
        };
        let pem = |item: View| if form.kind.is_some() { item.str().to_owned() } else { bundle::pem(item.get("crt")) };
        let others = listed.into_iter().map(pem).collect();
        Self { secret, own: pair(secret, &bundle::from_config(config)).clone(), own_field, others, form }
    }

    pub fn accepts(&self, secrets: &Secrets) -> bool {
        self.public(pair(self.secret, secrets)).is_ok_and(|wanted| has(&self.others, &wanted))
    }

    pub fn has_more_than(&self, project: &Self) -> bool {
        self.others.iter().any(|other| !has(&project.others, other))
    }

    pub fn write(&self, documents: &mut [Node], phase: Phase, project: &Self, new: &Secrets) -> Result<(), Diagnostic> {
        let new = pair(self.secret, new);
        let (old_public, new_public) = (self.public(&self.own)?, self.public(new)?);
        let rest = self.others.iter().filter(|other| contents(other) != contents(&new_public)).cloned();
        let (own, mut others): (_, Vec<String>) = match phase {
            Phase::Accept => (&self.own, rest.chain([new_public.clone()]).collect()),
            Phase::Use => (new, rest.chain([old_public]).collect()),
            Phase::Drop => (new, project.others.clone()),
        };
        if self.form.has_only_the_list() {
            others.insert(0, own.crt.clone());
        }
        let Form { kind, certificate, key, accepted } = self.form;
        let text = |pem: &str| Node::string(if kind.is_some() { pem.to_owned() } else { base64::encode(pem) });
        let item = |pem: &String| if kind.is_some() { text(pem) } else { Node::map([("crt", text(pem))]) };
        let list = (!others.is_empty()).then(|| Node::seq(others.iter().map(item)));
        for (path, value) in [(certificate, Some(text(&own.crt))), (key, Some(text(&own.key))), (accepted, list)] {
            if let Some(path) = path {
                set(documents, kind, path, value);
            }
        }
        Ok(())
    }

    /// What stands for a key in the list.
    fn public(&self, pair: &KeyPair) -> Result<String, Diagnostic> {
        Ok(if self.secret == Secret::ServiceAccount { pki::public_key(&pair.key)? } else { pair.crt.clone() })
    }
}

fn pair(secret: Secret, secrets: &Secrets) -> &KeyPair {
    match secret {
        Secret::ServiceAccount => &secrets.service_account,
        Secret::KubernetesCa => &secrets.kubernetes,
        _ => &secrets.os,
    }
}

fn has(list: &[String], pem: &str) -> bool {
    list.iter().any(|entry| contents(entry) == contents(pem))
}

/// The bytes of PEM, which tools wrap and label in different ways.
pub(super) fn contents(pem: &str) -> Vec<u8> {
    go::pem::blocks(pem).into_iter().flat_map(|block| block.bytes).collect()
}
