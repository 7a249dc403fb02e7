//! The keys with which the API server encrypts Secrets. It writes with the first, and reads with whichever fits.
//!
//! A bundle's key is always named `key2`, so the old and the new one both have that name, each in a provider of its own.
//! The API server tries the next provider when one cannot open a value, and secretbox never opens one wrongly. The
//! legacy document has room for one such key, so there the document takes its place until the end.

use talforge_config::yaml::{Node, edit};
use talforge_config::{Code, Config, Diagnostic, Secrets, View};

use super::{Phase, set};
use crate::bundle;

pub(super) const KIND: &str = "KubeEtcdEncryptionConfig";
/// Each with its provider and the name that Talos gives it.
const LEGACY: [(&str, &str, &str); 2] =
    [("cluster.secretboxEncryptionSecret", "secretbox", "key2"), ("cluster.aescbcEncryptionSecret", "aescbc", "key1")];

/// The field of each key, in order.
fn fields(config: &Config) -> Vec<View<'_>> {
    let resources = config.view(KIND, "").get("config.resources").items();
    let providers = resources.flat_map(|resource| resource.get("providers").items()).flat_map(View::entries);
    let listed = providers.flat_map(|(_, provider)| provider.get("keys").items()).map(|key| key.get("secret"));
    let legacy = LEGACY.map(|(path, ..)| config.legacy().get(path));
    listed.chain(legacy).filter(|field| !field.str().is_empty()).collect()
}

pub(super) fn first_key(config: &Config) -> View<'_> {
    fields(config).first().copied().unwrap_or(config.legacy().get(LEGACY[0].0))
}

pub(super) fn secrets(config: &Config) -> Vec<&str> {
    fields(config).into_iter().map(View::str).collect()
}

/// Beside the first of each.
pub(super) fn has_more_than(config: &Config, project: &Config) -> bool {
    let kept = secrets(project);
    secrets(config).iter().skip(1).any(|key| !kept.iter().skip(1).any(|kept| kept == key))
}

pub(super) fn write(
    documents: &mut Vec<Node>,
    config: &Config,
    phase: Phase,
    project: &Config,
    new: &Secrets,
) -> Result<(), Diagnostic> {
    let is_legacy = phase == Phase::Drop && project.find(KIND, "").is_none();
    let mut list = providers(if phase == Phase::Drop { project } else { config })?;
    match phase {
        Phase::Accept => list.insert(1, provider("secretbox", "key2", &new.secretbox_secret)),
        Phase::Use => {
            let fresh = provider("secretbox", "key2", &new.secretbox_secret);
            list.retain(|other| other.to_json() != fresh.to_json());
            list.insert(0, fresh);
        }
        Phase::Drop => list[0] = provider("secretbox", "key2", &new.secretbox_secret),
    }
    for (index, (path, ..)) in LEGACY.into_iter().enumerate() {
        let secret = if index == 0 { &new.secretbox_secret } else { project.legacy().get(path).str() };
        set(documents, None, path, (is_legacy && !secret.is_empty()).then(|| Node::string(secret)));
    }
    let place = documents.iter().position(|document| edit::kind(document) == Some(KIND)).unwrap_or(documents.len());
    documents.retain(|document| edit::kind(document) != Some(KIND));
    if !is_legacy {
        let resource = Node::map([("resources", Node::seq([Node::string("secrets")])), ("providers", Node::seq(list))]);
        documents.insert(place, edit::document(KIND, [("config", edit::nested("resources", Node::seq([resource])))]));
    }
    Ok(())
}

/// As the API server gets them. The first is secretbox with one key, named `key2`; any other list is somebody's own.
fn providers(config: &Config) -> Result<Vec<Node>, Diagnostic> {
    let resources: Vec<View> = config.view(KIND, "").get("config.resources").items().collect();
    let list: Vec<Node> = match resources[..] {
        [] => {
            let set = LEGACY.iter().filter(|(path, ..)| !config.legacy().get(path).str().is_empty());
            let keys = set.map(|(path, cipher, name)| provider(cipher, name, config.legacy().get(path).str()));
            keys.chain([Node::map([("identity", Node::map::<&str>([]))])]).collect()
        }
        [only] if only.get("resources").strings().eq(["secrets"]) => {
            only.get("providers").items().map(View::to_node).collect()
        }
        _ => Vec::new(),
    };
    let usual = provider("secretbox", "key2", &bundle::from_config(config).secretbox_secret);
    if list.first().is_some_and(|first| first.to_json() == usual.to_json()) {
        return Ok(list);
    }
    Err(Diagnostic::error(
        Code::ROTATION,
        "it does not encrypt only Secrets with the bundle's secretbox key; put the new key into your own \
        KubeEtcdEncryptionConfig, second and then first, and write every object again before you take the old one out",
    ))
}

fn provider(cipher: &str, name: &str, secret: &str) -> Node {
    let key = Node::map([("name", Node::string(name)), ("secret", Node::string(secret))]);
    Node::map([(cipher, Node::map([("keys", Node::seq([key]))]))])
}
