//! The record of which snapshot a cluster was last restored from.

use serde_json::json;

use super::request::Request;
use super::{Kubernetes, Result, text};

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const NAME: &str = "talforge-restored";

impl Kubernetes {
    /// The SHA-256 of that snapshot.
    pub(crate) async fn restored_from(&self) -> Result<Option<String>> {
        Ok(self.get(CONFIG_MAPS, NAME).await?.map(|record| text(&record, "/data/sha256").to_owned()))
    }

    pub(crate) async fn set_restored_from(&self, sha256: &str) -> Result<()> {
        let record =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": {"sha256": sha256}});
        if self.send_if_present(Request::merge(CONFIG_MAPS, NAME, &record)).await?.is_none() {
            self.send(Request::create(CONFIG_MAPS, &record)).await?;
        }
        Ok(())
    }
}
