//! The patches that turn one config into another.
//!
//! How a value merges depends on its field and on the release, so nothing here knows: each way to write a change is
//! tried on the config, the plainest first.

use talforge_config::yaml::{Kind, Node, edit};
use talforge_config::{Capability, Config, Document, KeyPath, Patch, Redactor, Version};

use crate::footprint::ORDERED_KINDS;

/// One change to one document.
#[derive(Clone)]
pub struct Edit {
    /// The document's `apiVersion`, `kind` and `name`. Empty for the legacy document.
    header: Vec<(Node, Node)>,
    pub kind: String,
    pub name: String,
    /// Empty for the whole document.
    pub path: KeyPath,
    /// None removes what is there.
    pub value: Option<Node>,
}

impl Edit {
    /// The removal of a document, from which [`Self::child`] and [`Self::setting`] make any other edit.
    pub fn whole(document: &Document) -> Self {
        let is_header = |(key, _): &&(Node, Node)| matches!(key.text(), Some("apiVersion" | "kind" | "name"));
        let header = document.to_node().entries().iter().filter(is_header).cloned().collect();
        Self {
            header,
            kind: document.kind().into(),
            name: document.name().into(),
            path: KeyPath::default(),
            value: None,
        }
    }

    /// Whether it is about the v1alpha1 document.
    pub fn is_legacy(&self) -> bool {
        self.header.is_empty()
    }

    pub fn child(&self, key: &str) -> Self {
        Self { path: self.path.child(key), value: None, ..self.clone() }
    }

    pub fn setting(&self, value: &Node) -> Self {
        Self { value: Some(value.clone()), ..self.clone() }
    }

    /// Whether the value that `config` has at this edit's path holds a secret.
    pub fn is_secret_in(&self, config: &Config) -> bool {
        self.value.is_some()
            && config.find(&self.kind, &self.name).is_some_and(|document| {
                let [clear, masked] = [document.to_node(), Redactor::default().view(document.view())];
                edit::get_under(&clear, &self.path).map(Node::to_json)
                    != edit::get_under(&masked, &self.path).map(Node::to_json)
            })
    }
}

/// Apply the removals first, then the rest. Where Talos has no patch for a change, it is missing.
pub fn between(from: &Config, to: &Config) -> Vec<Edit> {
    let is_kept = |document: &Document| {
        to.find(document.kind(), document.name()).is_some() && keeps_order(from, to, document.kind())
    };
    let mut edits: Vec<Edit> = from.documents().iter().filter(|document| !is_kept(document)).map(Edit::whole).collect();
    for document in to.documents() {
        let (at, new) = (Edit::whole(document), document.to_node());
        let old = from.find(document.kind(), document.name()).filter(|old| is_kept(old)).map(Document::to_node);
        edits.extend(match &old {
            Some(old) if at.is_legacy() => children(from, &at, old, &new).flatten().flatten().collect(),
            old => settle(from, &at, old.as_ref(), Some(&new)).unwrap_or_default(),
        });
    }
    edits
}

/// Whether appending the new documents of a kind puts them in the order that they must have.
fn keeps_order(from: &Config, to: &Config, kind: &str) -> bool {
    let kept = || from.of_kind(kind).filter(|old| to.find(kind, old.name()).is_some());
    !ORDERED_KINDS.contains(&kind) || kept().zip(to.of_kind(kind)).all(|(old, new)| old.name() == new.name())
}

/// The edits for each key of either map. None for a key whose change has no patch.
fn children<'a>(
    from: &'a Config,
    at: &'a Edit,
    old: &'a Node,
    new: &'a Node,
) -> impl Iterator<Item = Option<Vec<Edit>>> {
    let keys = |node: &'a Node| node.entries().iter().filter_map(|(key, _)| key.text());
    let keys = keys(new).chain(keys(old).filter(|key| new.get(key).is_none()));
    keys.map(|key| settle(from, &at.child(key), old.get(key), new.get(key)))
}

/// The plainest edits that turn `old` into `new` at one place. None if there are none. It calls itself only for the
/// keys of a map, so it ends with the depth of the tree.
fn settle(from: &Config, at: &Edit, old: Option<&Node>, new: Option<&Node>) -> Option<Vec<Edit>> {
    let wanted = new.map(Node::to_json);
    let (old, new) = match (old, new) {
        _ if old.map(Node::to_json) == wanted => return Some(Vec::new()),
        (None, new) => return Some(vec![at.setting(new?)]),
        (Some(old), new) => (old, new),
    };
    let works = |edits: &Vec<Edit>| outcome(from, at, edits).is_some_and(|outcome| outcome == wanted);
    let Some(new) = new else { return Some(vec![at.clone()]).filter(works) };
    let by_parts = || match new.items().split_at_checked(old.items().len()) {
        _ if old.is_map() && new.is_map() => Some(children(from, at, old, new).collect::<Option<Vec<_>>>()?.concat()),
        Some((first, added)) if old.is_seq() && Node::seq(first.to_vec()).to_json() == old.to_json() => {
            Some(vec![at.setting(&Node::seq(added.to_vec()))])
        }
        _ => None,
    };
    // In this order: key by key or by appending, the whole value, a deletion (the default may be what is wanted), and a
    // deletion followed by the whole value.
    let ways =
        by_parts().into_iter().chain([vec![at.setting(new)], vec![at.clone()], vec![at.clone(), at.setting(new)]]);
    ways.into_iter().find(works)
}

/// The value at `at` once the edits are applied. None if Talos refuses them.
fn outcome(from: &Config, at: &Edit, edits: &[Edit]) -> Option<Option<serde_json::Value>> {
    let mut config = from.clone();
    for edits in rounds(edits) {
        config.apply(&Patch::from_nodes(patch(&edits, from.release()), from.release()).ok()?).ok()?;
    }
    let document = config.find(&at.kind, &at.name).map(Document::to_node);
    Some(document.and_then(|document| edit::get_under(&document, &at.path).map(Node::to_json)))
}

/// The removals, then the rest, leaving out an empty round. Each round is one patch, because to replace a value it must
/// first be deleted, and one patch cannot say both of one key.
pub fn rounds(edits: &[Edit]) -> impl Iterator<Item = Vec<&Edit>> {
    let (removals, rest): (Vec<_>, Vec<_>) = edits.iter().partition(|edit| edit.value.is_none());
    [removals, rest].into_iter().filter(|round| !round.is_empty())
}

/// The documents of one patch. The edits are all removals, or none is.
pub fn patch(edits: &[&Edit], release: &Version) -> Vec<Node> {
    if !release.has(Capability::PatchDelete) && edits.iter().all(|edit| edit.value.is_none()) {
        return vec![Node::seq(
            edits
                .iter()
                .map(|edit| Node::map([("op", Node::plain("remove")), ("path", Node::string(edit.path.to_pointer()))])),
        )];
    }
    let documents = edits.chunk_by(|a, b| (&a.kind, &a.name) == (&b.kind, &b.name)).filter_map(|edits| {
        let mut document = Node::new(Kind::Map(edits.first()?.header.clone()));
        for Edit { path, value, .. } in edits {
            edit::fill(&mut document, edit::nested_under(path, value.clone().unwrap_or_else(edit::deletion)));
        }
        Some(document)
    });
    documents.collect()
}

#[cfg(test)]
mod tests {
    use talforge_config::{Base, Role, Source, yaml};
    use talforge_secrets::bundle;

    use super::*;

    /// The removals and the rest that redo what `patches` did to a control plane's base.
    fn redone(release: &str, patches: &[&str]) -> String {
        let (release, kubernetes): (Version, talforge_config::KubernetesVersion) =
            (release.parse().unwrap(), "v1.30.0".parse().unwrap());
        let secrets = bundle::placeholder();
        let base =
            Base::new(Role::ControlPlane, release.contract(), "lab", "https://10.0.0.10:6443", &kubernetes, &secrets);
        let from = Config::generate(&base, &release).unwrap();
        let mut to = from.clone();
        for text in patches {
            to.apply(&Patch::parse(&Source::new("patch", *text), &release).unwrap()).unwrap();
        }
        let edits = between(&from, &to);
        yaml::print(&rounds(&edits).flat_map(|round| patch(&round, &release)).collect::<Vec<_>>(), 2)
    }

    #[test]
    fn each_change_takes_the_plainest_form_that_merges_right() {
        let change = "{cluster: {network: {podSubnets: [10.244.0.0/16, 'fd00::/56']}, proxy: {$patch: delete}, apiServer: {certSANs: [a]}}}";
        insta::assert_snapshot!(redone("v1.11.6", &[change]), @r"
        cluster:
          proxy:
            $patch: delete
        ---
        cluster:
          network:
            podSubnets:
              - 10.244.0.0/16
              - fd00::/56
          apiServer:
            certSANs:
              - a
        ");
    }

    #[test]
    fn a_release_without_deletes_gets_json6902() {
        insta::assert_snapshot!(redone("v1.7.7", &["[{op: replace, path: /cluster/apiServer/certSANs, value: [b]}]"]), @r"
        - op: remove
          path: /cluster/apiServer/certSANs
        ---
        cluster:
          apiServer:
            certSANs:
              - b
        ");
    }
}
