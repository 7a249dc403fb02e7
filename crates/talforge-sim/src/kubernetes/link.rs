//! How kubelets reach the Kubernetes API: the same requests go to the simulated one or to a real one.

use std::net::SocketAddr;

use serde_json::Value;

use super::patch::contains;
use super::request::{APPLY_PATCH, MERGE_PATCH, Request};
use crate::world::Shared;

#[derive(Clone)]
pub struct Link {
    shared: Shared,
    external: Option<SocketAddr>,
    /// Made at the first request that finds a CA, which comes with a control plane's config.
    #[cfg(feature = "real-kubernetes")]
    client: std::sync::Arc<std::sync::OnceLock<super::real::AdminClient>>,
}

impl Link {
    pub fn new(shared: Shared, external: Option<SocketAddr>) -> Self {
        Self {
            shared,
            external,
            #[cfg(feature = "real-kubernetes")]
            client: Default::default(),
        }
    }

    /// Nothing tells the simulator when others change an external API.
    pub fn is_external(&self) -> bool {
        self.external.is_some()
    }

    /// A patch that names a field manager is a server-side apply. The status is 503 if there was no answer.
    pub async fn request(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let content_type = match method {
            "PATCH" if path.contains("fieldManager=") => APPLY_PATCH,
            "PATCH" => MERGE_PATCH,
            _ => "application/json",
        };
        #[cfg(feature = "real-kubernetes")]
        if let Some(address) = self.external {
            let answer = async { self.client(address)?.request(method, path, content_type, &body).await };
            return answer.await.unwrap_or((503, Value::Null));
        }
        let mut world = self.shared.lock();
        let before = world.store.revision;
        let answer = Request::new(method, path, content_type, body).answer(&mut world);
        if world.store.revision != before {
            self.shared.announce();
        }
        answer
    }

    #[cfg(feature = "real-kubernetes")]
    fn client(&self, address: SocketAddr) -> Option<&super::real::AdminClient> {
        if self.client.get().is_none() {
            let ca = self.shared.lock().api.borrow().clone()?;
            let _ = self.client.set(super::real::AdminClient::new(address, &ca).ok()?);
        }
        self.client.get()
    }

    /// The body of an answer that is a success.
    pub async fn send(&self, method: &str, path: &str, body: Value) -> Option<Value> {
        let (status, body) = self.request(method, path, body).await;
        (status < 300).then_some(body)
    }

    /// Patches an object unless it already agrees.
    pub async fn ensure(&self, path: &str, current: &Value, wanted: Value) -> Option<()> {
        if contains(current, &wanted) { Some(()) } else { self.send("PATCH", path, wanted).await.map(drop) }
    }

    pub async fn list(&self, path: &str) -> Option<Vec<Value>> {
        match self.send("GET", path, Value::Null).await?.get_mut("items")?.take() {
            Value::Array(items) => Some(items),
            _ => None,
        }
    }
}
