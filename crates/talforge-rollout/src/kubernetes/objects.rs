//! Reading objects of any kind, for a gate.

use serde_json::Value;
use talforge_project::policy::Objects;

use super::request::Request;
use super::{Kubernetes, Result, items, text};

impl Kubernetes {
    /// `None` if the cluster has no such kind.
    pub(crate) async fn objects(&self, wanted: &Objects) -> Result<Option<Vec<Value>>> {
        let group = group_path(&wanted.api_version);
        let served = self.send_if_present(Request::read(&group)).await?.unwrap_or_default();
        let Some(resource) = resource_of(&served, &wanted.kind) else { return Ok(None) };
        let scope = match &wanted.namespace {
            Some(namespace) if resource["namespaced"] == true => format!("{group}/namespaces/{namespace}"),
            _ => group,
        };
        let mut request = Request::read(&format!("{scope}/{}", text(resource, "/name")));
        if let Some(selector) = &wanted.label_selector {
            request = request.with("labelSelector", selector);
        }
        if let Some(name) = &wanted.name {
            request = request.with("fieldSelector", &format!("metadata.name={name}"));
        }
        let mut objects = self.list(request).await?;
        // An aggregated API may pass over a selector, and a list of a built-in kind leaves these two out.
        objects.retain(|object| wanted.name.as_ref().is_none_or(|name| text(object, "/metadata/name") == name));
        for object in objects.iter_mut().filter_map(Value::as_object_mut) {
            object.insert("apiVersion".into(), wanted.api_version.as_str().into());
            object.insert("kind".into(), wanted.kind.as_str().into());
        }
        Ok(Some(objects))
    }
}

/// Where the kinds of an `apiVersion` are listed and served.
pub(super) fn group_path(api_version: &str) -> String {
    format!("{}/{api_version}", if api_version.contains('/') { "/apis" } else { "/api" })
}

/// The entry of a kind in such a list, and not that of one of its subresources.
pub(super) fn resource_of<'a>(served: &'a Value, kind: &str) -> Option<&'a Value> {
    items(served, "/resources")
        .iter()
        .find(|resource| resource["kind"] == kind && !text(resource, "/name").contains('/'))
}
