//! The list that Talos keeps of its objects from v1.13 on. talosctl updates and prunes by it.

use serde_json::{Map, Value, json};

use super::fill;
use crate::kubernetes::nodes::annotation;
use crate::kubernetes::request::Request;
use crate::kubernetes::{Kubernetes, Result, text};

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const NAME: &str = "talos-bootstrap-manifests-inventory";
/// On each object, the name of the inventory that it belongs to.
const OWNER: &str = "config.k8s.io/owning-inventory";

pub(super) struct Inventory {
    /// The ConfigMap. `None` in a cluster whose Talos keeps none.
    stored: Option<Value>,
    added: Map<String, Value>,
}

impl Inventory {
    pub(super) async fn read(kubernetes: &Kubernetes) -> Result<Self> {
        Ok(Self { stored: kubernetes.get(CONFIG_MAPS, NAME).await?, added: Map::new() })
    }

    /// Marks an object as Talos's, unless another inventory has it. An apply without the mark would remove it.
    pub(super) fn claim(&self, wanted: &mut Value, live: Option<&Value>) {
        let is_ours = match live.and_then(|live| annotation(live, OWNER)) {
            Some(owner) => owner == NAME,
            None => self.stored.is_some(),
        };
        if is_ours {
            fill(wanted, &["metadata", "annotations", OWNER], &NAME.into());
        }
    }

    /// Only for an object that exists: Talos never creates one that is listed.
    pub(super) fn add(&mut self, object: &Value, namespace: &str) {
        let Some(stored) = &self.stored else { return };
        let (group, _) = text(object, "/apiVersion").split_once('/').unwrap_or_default();
        // The names of roles and their bindings may hold a colon, which a ConfigMap's key may not.
        let name = text(object, "/metadata/name").replace(':', "__");
        let key = format!("{namespace}_{name}_{group}_{}", text(object, "/kind"));
        let is_valid = key.len() <= 253 && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if is_valid && annotation(object, OWNER) == Some(NAME) && stored["data"].get(&key).is_none() {
            self.added.insert(key, "".into());
        }
    }

    pub(super) async fn write(&self, kubernetes: &Kubernetes) -> Result<()> {
        if self.added.is_empty() {
            return Ok(());
        }
        kubernetes.send(Request::merge(CONFIG_MAPS, NAME, &json!({"data": self.added}))).await.map(drop)
    }
}
