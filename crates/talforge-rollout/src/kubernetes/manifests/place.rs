//! Finding an object's URL by asking the server which kinds it has.

use std::collections::HashMap;

use serde_json::Value;

use super::ObjectId;
use crate::kubernetes::objects::{group_path, resource_of};
use crate::kubernetes::request::Request;
use crate::kubernetes::{Kubernetes, Result, items, text};

/// Where an object belongs.
pub(super) struct Place {
    pub collection: String,
    /// Empty for a kind that has none.
    pub namespace: String,
    pub name: String,
}

pub(super) struct Kinds<'a> {
    kubernetes: &'a Kubernetes,
    /// The server's answers, by their paths.
    known: HashMap<String, Value>,
}

impl<'a> Kinds<'a> {
    pub(super) fn new(kubernetes: &'a Kubernetes) -> Self {
        Self { kubernetes, known: HashMap::new() }
    }

    /// `None` if the object's API version has no such kind.
    pub(super) async fn place(&mut self, object: &Value) -> Result<Option<Place>> {
        self.place_in(text(object, "/apiVersion"), &ObjectId::of(object)).await
    }

    /// In whichever version of its group has the kind. `None` if none has.
    pub(super) async fn find(&mut self, id: &ObjectId) -> Result<Option<Place>> {
        if id.group.is_empty() {
            return self.place_in("v1", id).await;
        }
        let groups = items(self.read("/apis").await?, "/groups").iter();
        let versions =
            groups.filter(|group| text(group, "/name") == id.group).flat_map(|group| items(group, "/versions"));
        let versions: Vec<String> = versions.map(|version| text(version, "/groupVersion").to_owned()).collect();
        for version in versions {
            if let Some(place) = self.place_in(&version, id).await? {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    async fn place_in(&mut self, version: &str, id: &ObjectId) -> Result<Option<Place>> {
        let group = group_path(version);
        let Some(resource) = resource_of(self.read(&group).await?, &id.kind) else { return Ok(None) };

        let namespace = match (resource.get("namespaced"), id.namespace.as_str()) {
            (Some(Value::Bool(true)), "") => "default",
            (Some(Value::Bool(true)), namespace) => namespace,
            _ => "",
        };
        let scope = if namespace.is_empty() { group } else { format!("{group}/namespaces/{namespace}") };
        let collection = format!("{scope}/{}", text(resource, "/name"));
        Ok(Some(Place { collection, namespace: namespace.to_owned(), name: id.name.clone() }))
    }

    async fn read(&mut self, path: &str) -> Result<&Value> {
        if !self.known.contains_key(path) {
            let answer = self.kubernetes.send_if_present(Request::read(path)).await?;
            self.known.insert(path.to_owned(), answer.unwrap_or_default());
        }
        Ok(&self.known[path])
    }
}
