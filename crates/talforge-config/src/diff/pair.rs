//! Asking whether one part of a config changes.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{child_shape, is_filler};
use crate::pack::Shape;
use crate::yaml::Node;
use crate::{Config, Document, View};

/// A config and the one that is to follow it.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    /// What the machine has.
    pub old: &'a Config,
    /// What it is to get. Another release may have decoded it.
    pub new: &'a Config,
}

impl<'a> Pair<'a> {
    /// Whether `read` gives another value for each.
    pub(crate) fn disagree<T: PartialEq>(self, read: impl Fn(&'a Config) -> T) -> bool {
        read(self.old) != read(self.new)
    }

    /// Whether the legacy documents differ at this path.
    pub(crate) fn differ_at(self, path: &str) -> bool {
        differ(self.old.legacy().get(path), self.new.legacy().get(path))
    }

    /// The paths of the legacy keys under `parent` that differ, but for those in `except`. An empty parent is the top.
    pub(crate) fn changed_keys(self, parent: &str, except: &[&str]) -> Vec<String> {
        let [old, new] = [self.old, self.new]
            .map(|config| if parent.is_empty() { config.legacy() } else { config.legacy().get(parent) });
        let keys: BTreeSet<&str> = old.children().into_iter().chain(new.children()).map(|(key, _)| key).collect();
        let changed = keys.into_iter().filter(|key| !except.contains(key) && differ(old.key(key), new.key(key)));
        changed.map(|key| if parent.is_empty() { key.to_owned() } else { format!("{parent}.{key}") }).collect()
    }

    /// The kinds of the documents that come, go or change. The legacy document is not among them.
    pub(crate) fn changed_kinds(self) -> BTreeSet<&'a str> {
        let changes = |document: &&Document| {
            let [old, new] = [self.old, self.new].map(|config| config.view(document.kind(), document.name()));
            !document.is_legacy() && differ(old, new)
        };
        self.old.documents().iter().chain(self.new.documents()).filter(changes).map(Document::kind).collect()
    }
}

/// Whether two values differ, by the rules of [`super::between`].
pub(crate) fn differ(old: View<'_>, new: View<'_>) -> bool {
    if old.is_alike(new) {
        return false;
    }
    let [old, new] = [old, new].map(|view| (!view.is_zero()).then(|| meaning(&view.to_node(), view.shape())));
    old != new
}

/// The value without the fillers that one release prints and another does not.
fn meaning(node: &Node, shape: &'static Shape) -> Value {
    if node.is_seq() {
        return node.items().iter().map(|item| meaning(item, child_shape(shape, ""))).collect();
    }
    if !node.is_map() {
        return node.to_json();
    }
    let entries = super::entries(node).map(|(key, value)| (key, value, child_shape(shape, key)));
    let entries = entries.filter(|(_, value, shape)| !is_filler(value, shape));
    entries.map(|(key, value, shape)| (key, meaning(value, shape))).collect()
}
