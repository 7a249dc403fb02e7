//! The few Kubernetes calls that a rollout makes.
//!
//! Objects stay JSON: the fields read here have been stable since Kubernetes 1.0, and no API version has to be chosen.

mod drain;
mod lease;
mod manifests;
mod nodes;

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use kube::core::Request;
use kube::core::params::{GetParams, ListParams};
use serde_json::Value;
use talforge_config::Secrets;
use talforge_secrets::pki::{self, Authority, Leaf};

pub use lease::Lease;
pub use nodes::{KubeNode, Note, Pending, StaticPod};

/// Long enough for any rollout, and never written anywhere.
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Debug, thiserror::Error)]
pub enum KubeError {
    #[error("Kubernetes does not answer at {endpoint}: {reason}")]
    Silent { endpoint: String, reason: String },
    #[error("Kubernetes refused a request ({code}): {message}")]
    Refused { code: u16, message: String },
    #[error("cannot talk to Kubernetes: {0}")]
    Client(String),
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
type Built = std::result::Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// An administrator's client for one API server. It connects on first use.
#[derive(Clone)]
pub struct Kubernetes {
    client: kube::Client,
    endpoint: String,
    timeout: Duration,
}

impl Kubernetes {
    pub fn new(endpoint: &str, secrets: &Secrets, timeout: Duration) -> Result<Self> {
        let ca = &secrets.kubernetes;
        let leaf = Leaf::client("talforge", &["system:masters"]).lifetime(CERTIFICATE_LIFETIME);
        let admin = Authority::new(&ca.crt, &ca.key).and_then(|ca| ca.issue(&leaf)).map_err(unusable)?;
        let mut config = kube::Config::new(endpoint.parse().map_err(unusable)?);
        config.root_cert = Some(pki::certificates_der(&ca.crt).map_err(unusable)?);
        config.auth_info.client_certificate_data = Some(STANDARD.encode(&admin.certificate));
        config.auth_info.client_key_data = Some(STANDARD.encode(&admin.key).into());
        // A refused eviction is a 429, and has to reach the drain at once.
        config.default_retry = false;
        Ok(Self { client: config.try_into().map_err(unusable)?, endpoint: endpoint.to_owned(), timeout })
    }

    /// The endpoint's host, without the brackets of an IPv6 address.
    pub(crate) fn host(&self) -> String {
        let uri = self.endpoint.parse::<http::Uri>().unwrap_or_default();
        uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned()
    }

    async fn send(&self, request: Built) -> Result<Value> {
        let silent = |reason| KubeError::Silent { endpoint: self.endpoint.clone(), reason };
        match tokio::time::timeout(self.timeout, self.client.request(request.map_err(unusable)?)).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) => {
                let causes = status.details.iter().flat_map(|details| &details.causes).map(|cause| &cause.message);
                let causes = causes.filter(|cause| !status.message.contains(*cause));
                let message = causes.fold(status.message.clone(), |message, cause| format!("{message} {cause}"));
                Err(KubeError::Refused { code: status.code, message })
            }
            Ok(Err(error)) => Err(silent(root_cause(&error))),
            Err(_) => Err(silent("timed out".to_owned())),
        }
    }

    /// As `send`, with `None` for an object that does not exist.
    async fn send_if_present(&self, request: Built) -> Result<Option<Value>> {
        match self.send(request).await {
            Err(error) if error.has_code(404) => Ok(None),
            other => other.map(Some),
        }
    }

    async fn get(&self, collection: &str, name: &str) -> Result<Option<Value>> {
        self.send_if_present(Request::new(collection).get(name, &GetParams::default())).await
    }

    async fn list(&self, collection: &str, filter: &ListParams) -> Result<Vec<Value>> {
        match self.send(Request::new(collection).list(filter)).await?.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => Ok(items),
            _ => Ok(Vec::new()),
        }
    }
}

fn unusable(error: impl ToString) -> KubeError {
    KubeError::Client(error.to_string())
}

fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// The string at a JSON pointer; empty if there is none.
fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests;
