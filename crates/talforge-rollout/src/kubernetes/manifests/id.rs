//! What names an object in every version of its API, and its key in Talos's inventory.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::kubernetes::text;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ObjectId {
    pub kind: String,
    /// Empty for the core API.
    pub group: String,
    /// Empty for a kind that has none, and where a manifest leaves it out.
    pub namespace: String,
    pub name: String,
}

impl ObjectId {
    pub(crate) fn of(object: &Value) -> Self {
        let (group, _) = text(object, "/apiVersion").split_once('/').unwrap_or_default();
        Self {
            kind: text(object, "/kind").to_owned(),
            group: group.to_owned(),
            namespace: text(object, "/metadata/namespace").to_owned(),
            name: text(object, "/metadata/name").to_owned(),
        }
    }

    /// In the namespace that the server puts it in, whatever its manifest says.
    pub(super) fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    /// Whether a manifest's object stands for this one of the cluster. A manifest may leave out the namespace
    /// `default`, and may give one to a kind that has none.
    pub(crate) fn is_named_by(&self, written: &Self) -> bool {
        let namespace = if written.namespace.is_empty() { "default" } else { &written.namespace };
        (&self.name, &self.kind, &self.group) == (&written.name, &written.kind, &written.group)
            && (self.namespace.is_empty() || self.namespace == namespace)
    }

    /// The names of roles and their bindings may hold a colon, which a ConfigMap's key may not.
    pub(super) fn key(&self) -> String {
        format!("{}_{}_{}_{}", self.namespace, self.name.replace(':', "__"), self.group, self.kind)
    }

    pub(super) fn from_key(key: &str) -> Option<Self> {
        let (namespace, rest) = key.split_once('_')?;
        let (rest, kind) = rest.rsplit_once('_')?;
        let (name, group) = rest.rsplit_once('_')?;
        let name = name.replace("__", ":");
        (!name.is_empty()).then(|| Self { kind: kind.into(), group: group.into(), namespace: namespace.into(), name })
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}
