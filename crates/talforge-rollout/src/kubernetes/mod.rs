//! The few Kubernetes calls that a rollout makes.
//!
//! Objects stay JSON: the fields read here have been stable since Kubernetes 1.0, and no API version has to be chosen.

mod deprecated;
mod drain;
mod failover;
mod lease;
mod manifests;
mod nodes;
mod objects;
mod request;
mod restored;
mod secrets;
mod server;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use talforge_config::Secrets;
use talforge_secrets::KubeLogin;

pub(crate) use self::deprecated::DeprecatedApi;
use self::failover::Failover;
pub use self::lease::Lease;
pub use self::manifests::{Doomed, Kept, ObjectChange};
pub(crate) use self::manifests::{Leftovers, ObjectId, Outcome};
pub(crate) use self::nodes::mirror_of;
pub use self::nodes::{KubeNode, Mark, Note, Pending, StaticPod};
use self::request::Request;
pub(crate) use self::secrets::Rewriting;
use self::server::Access;

/// Why a call to Kubernetes, or something made of such calls, failed.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant is")]
pub enum KubeError {
    #[error("Kubernetes does not answer at {endpoint}: {reason}")]
    Silent { endpoint: String, reason: String },
    #[error("Kubernetes refused a request ({code}): {message}")]
    Refused { code: u16, message: String },
    #[error("cannot talk to Kubernetes")]
    Credentials(#[source] Arc<dyn std::error::Error + Send + Sync>),
    #[error("Kubernetes was not asked, since --talosconfig came without --kubeconfig")]
    NoLogin,
    #[error("the kubeconfig may be another cluster's: {0}")]
    OtherCluster(String),
    #[error("it has no name")]
    Unnamed,
    /// The node stays as it is: a budget is never overridden.
    #[error("pod {pod} did not leave: {reason}")]
    DrainBlocked { pod: String, reason: String },
    #[error("another rollout is running: {holder} holds the Lease kube-system/{}", lease::NAME)]
    Busy { holder: String },
    #[error("this run lost the Lease kube-system/{} to another rollout", lease::NAME)]
    LeaseLost,
    #[error("cannot apply {object}: {reason}")]
    Manifest { object: String, reason: String },
}

impl KubeError {
    fn has_code(&self, wanted: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == wanted)
    }

    /// Whether asking again may help: the API server restarts during a rollout.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Silent { .. } | Self::Refused { code: 409 | 429 | 500.., .. })
    }
}

type Result<T> = std::result::Result<T, KubeError>;

/// A client for a cluster's API servers. It connects on first use, and trusts only the cluster's CA.
#[derive(Clone)]
pub struct Kubernetes {
    servers: Arc<Failover>,
}

impl Kubernetes {
    /// An administrator's client that knows one endpoint, trusts `cas`, and waits `timeout` for an answer.
    pub fn new(endpoint: &str, secrets: &Secrets, cas: &str, timeout: Duration) -> Result<Self> {
        Ok(Self { servers: Arc::new(Failover::new(admin(secrets, cas, timeout)?, endpoint)) })
    }

    /// Has every clone sign in with this bundle's CA from now on, and trust only that.
    pub(crate) fn sign_in_with(&self, secrets: &Secrets) -> Result<()> {
        self.servers.set_access(admin(secrets, &secrets.kubernetes.crt, self.servers.access().timeout)?);
        Ok(())
    }

    /// As [`Self::new`], for the user of a kubeconfig. Without one, every call fails and nothing is dialled.
    pub(crate) fn with_login(endpoint: &str, login: Option<&KubeLogin>, timeout: Duration) -> Result<Self> {
        let access = Access::new(login, timeout).map_err(|error| KubeError::Credentials(error.into()))?;
        Ok(Self { servers: Arc::new(Failover::new(access, endpoint)) })
    }

    /// Takes an endpoint off the list.
    pub(crate) fn avoid(&self, endpoint: &str) {
        let others = self.servers.candidates().into_iter().filter(|server| server.endpoint != endpoint);
        self.set_endpoints(others.map(|server| server.endpoint.clone()).collect());
    }

    /// Whether one of the endpoints has shown a certificate of another CA.
    pub(crate) fn has_met_other_ca(&self) -> bool {
        self.servers.candidates().iter().any(|server| server.has_other_ca())
    }

    /// Replaces the endpoints, in order of preference, for every clone. Calls go to the first that answers, and stay
    /// with it for as long as it does and is listed. An empty list changes nothing.
    pub(crate) fn set_endpoints(&self, endpoints: Vec<String>) {
        self.servers.set_endpoints(endpoints);
    }

    /// The endpoint in use.
    pub(crate) fn endpoint(&self) -> String {
        self.servers.endpoint()
    }

    /// Whether the server at exactly this endpoint passes its own checks, asked over a new connection.
    pub(crate) async fn is_ready_at(&self, endpoint: &str) -> Result<bool> {
        let answer = self.servers.access().server(endpoint).is_ready().await;
        answer.map_err(|reason| KubeError::Silent { endpoint: endpoint.to_owned(), reason })
    }

    async fn send(&self, request: Request) -> Result<Value> {
        if request.lacks_name {
            return Err(KubeError::Unnamed);
        }
        let body = self.servers.send(&request).await?;
        let garbled =
            |error: serde_json::Error| KubeError::Silent { endpoint: self.endpoint(), reason: error.to_string() };
        serde_json::from_slice(&body).map_err(garbled)
    }

    /// As `send`, with `None` for an object that does not exist.
    async fn send_if_present(&self, request: Request) -> Result<Option<Value>> {
        match self.send(request).await {
            Err(error) if error.has_code(404) => Ok(None),
            other => other.map(Some),
        }
    }

    async fn get(&self, collection: &str, name: &str) -> Result<Option<Value>> {
        self.send_if_present(Request::get(collection, name)).await
    }

    async fn list(&self, request: Request) -> Result<Vec<Value>> {
        match self.send(request).await?.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => Ok(items),
            _ => Ok(Vec::new()),
        }
    }
}

fn admin(secrets: &Secrets, cas: &str, timeout: Duration) -> Result<Access> {
    Access::admin(&secrets.kubernetes, cas, timeout).map_err(|error| KubeError::Credentials(error.into()))
}

/// The string at a JSON pointer; empty if there is none.
fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

#[cfg(test)]
pub(crate) mod tests;
