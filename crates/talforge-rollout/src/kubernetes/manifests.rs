//! Bringing the bootstrap manifests up to date: Talos itself only creates the objects that are missing.

use std::collections::HashMap;

use kube::core::Request;
use kube::core::params::{Patch, PatchParams};
use serde_json::Value;

use super::{KubeError, Kubernetes, Result, items, text};

/// The name under which Talos and talosctl own these objects' fields. Under it, a field that a manifest no longer
/// has is removed.
const FIELD_MANAGER: &str = "talos";

impl Kubernetes {
    /// Applies every object on the server's side. Nothing is pruned.
    pub(crate) async fn sync_manifests(&self, objects: &[Value]) -> Result<()> {
        let mut objects: Vec<&Value> = objects.iter().collect();
        objects.sort_by_key(|object| !matches!(text(object, "/kind"), "Namespace" | "CustomResourceDefinition"));
        let mut groups = HashMap::new();
        for object in objects {
            self.apply(object, &mut groups).await.map_err(|error| explain(object, error))?;
        }
        Ok(())
    }

    async fn apply(&self, object: &Value, groups: &mut HashMap<String, Value>) -> Result<()> {
        let version = text(object, "/apiVersion");
        let root = if version.contains('/') { "/apis" } else { "/api" };
        let group = format!("{root}/{version}");
        if !groups.contains_key(&group) {
            let request = http::Request::get(&group).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest);
            groups.insert(group.clone(), self.send_if_present(request).await?.unwrap_or_default());
        }
        let mut resources = groups.get(&group).into_iter().flat_map(|group| items(group, "/resources"));
        let resource = resources
            .find(|resource| resource.get("kind") == object.get("kind") && !text(resource, "/name").contains('/'))
            // A definition that was applied a moment ago takes a moment to be served, so this counts as transient.
            .ok_or_else(|| KubeError::Refused { code: 503, message: format!("{version} has no such kind") })?;

        let plural = text(resource, "/name");
        let collection = match (resource.get("namespaced"), text(object, "/metadata/namespace")) {
            (Some(Value::Bool(true)), "") => format!("{group}/namespaces/default/{plural}"),
            (Some(Value::Bool(true)), namespace) => format!("{group}/namespaces/{namespace}/{plural}"),
            _ => format!("{group}/{plural}"),
        };
        let options = PatchParams::apply(FIELD_MANAGER).force();
        let request = Request::new(collection).patch(text(object, "/metadata/name"), &options, &Patch::Apply(object));
        self.send(request).await.map(drop)
    }
}

/// Names the object. The server's own words are left out, since they can quote values and manifests hold secrets.
fn explain(object: &Value, error: KubeError) -> KubeError {
    let name = format!("{} {}", text(object, "/kind"), text(object, "/metadata/name"));
    match error {
        KubeError::Refused { code: 503, message } => {
            KubeError::Refused { code: 503, message: format!("{name}: {message}") }
        }
        KubeError::Refused { code, .. } if !matches!(code, 409 | 429) => {
            KubeError::Manifest { object: name, reason: format!("Kubernetes refused it with status {code}") }
        }
        other => other,
    }
}
