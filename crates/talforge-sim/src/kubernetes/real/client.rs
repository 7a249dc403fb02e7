//! Requests to a real API server.

use std::net::SocketAddr;
use std::time::Duration;

use rustls::ClientConfig;
use serde_json::Value;
use talforge_secrets::pki::{Authority, Identity, Leaf};

use crate::{Error, tls};

const TIMEOUT: Duration = Duration::from_secs(30);

/// A client with every right in the cluster.
pub struct AdminClient {
    address: SocketAddr,
    http: reqwest::Client,
}

impl AdminClient {
    pub fn new(address: SocketAddr, ca: &Identity) -> Result<Self, Error> {
        Ok(Self { address, http: http_client(ca).map_err(Error::Tls)? })
    }

    /// The status and the body, which is null unless it is JSON. Nothing if there was no answer.
    pub async fn request(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Option<(u16, Value)> {
        let mut request = self.http.request(method.parse().ok()?, format!("https://{}{path}", self.address));
        if !body.is_null() {
            request = request.header("content-type", content_type).body(body.to_string());
        }
        let response = request.send().await.ok()?;
        Some((response.status().as_u16(), response.json().await.unwrap_or_default()))
    }
}

fn http_client(ca: &Identity) -> Result<reqwest::Client, tls::Failure> {
    let admin = Authority::new(&ca.certificate, &ca.key)?.issue(&Leaf::client("kubelets", &["system:masters"]))?;
    let (chain, key) = tls::der(&admin)?;
    let config = ClientConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(tls::roots(&ca.certificate)?)
        .with_client_auth_cert(chain, key)?;
    Ok(reqwest::Client::builder().tls_backend_preconfigured(config).no_proxy().timeout(TIMEOUT).build()?)
}
