//! The list that Talos keeps of its objects from v1.13 on. talosctl updates and prunes by it.

use serde_json::{Map, Value, json};

use super::{ObjectId, fill};
use crate::kubernetes::nodes::annotation;
use crate::kubernetes::request::Request;
use crate::kubernetes::{Kubernetes, Result};

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
pub(super) const NAME: &str = "talos-bootstrap-manifests-inventory";
/// On each object, the name of the inventory that it belongs to.
pub(super) const OWNER: &str = "config.k8s.io/owning-inventory";

pub(super) struct Inventory {
    /// The ConfigMap. `None` in a cluster whose Talos keeps none.
    stored: Option<Value>,
    /// A merge patch for its keys.
    changes: Map<String, Value>,
}

impl Inventory {
    pub(super) async fn read(kubernetes: &Kubernetes) -> Result<Self> {
        Ok(Self { stored: kubernetes.get(CONFIG_MAPS, NAME).await?, changes: Map::new() })
    }

    /// A key that cannot be read names nothing, and stays.
    pub(super) fn listed(&self) -> Vec<ObjectId> {
        let keys = self.stored.iter().filter_map(|stored| stored["data"].as_object()).flat_map(Map::keys);
        keys.filter_map(|key| ObjectId::from_key(key)).collect()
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
        let key = ObjectId::of(object).within(namespace).key();
        let is_valid = key.len() <= 253 && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if is_valid && annotation(object, OWNER) == Some(NAME) && stored["data"].get(&key).is_none() {
            self.changes.insert(key, "".into());
        }
    }

    pub(super) fn remove(&mut self, listed: &ObjectId) {
        self.changes.insert(listed.key(), Value::Null);
    }

    pub(super) async fn write(&self, kubernetes: &Kubernetes) -> Result<()> {
        if self.changes.is_empty() {
            return Ok(());
        }
        kubernetes.send(Request::merge(CONFIG_MAPS, NAME, &json!({"data": self.changes}))).await.map(drop)
    }
}
