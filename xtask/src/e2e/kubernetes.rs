//! Asks one API server, with none of talforge's Kubernetes code.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::{Certificate, Client, Identity, Method, StatusCode};
use serde_json::Value;
use talforge_config::Secrets;
use talforge_secrets::Kubeconfig;
use tokio::runtime::Runtime;

pub struct Kubernetes<'a> {
    runtime: &'a Runtime,
    client: Client,
    server: String,
}

impl<'a> Kubernetes<'a> {
    pub fn new(runtime: &'a Runtime, address: Ipv4Addr, secrets: &Secrets) -> Result<Self> {
        Self::trusting(runtime, address, secrets, &secrets.kubernetes.crt)
    }

    /// For a server whose certificate is of another CA than ours.
    pub fn trusting(runtime: &'a Runtime, address: Ipv4Addr, secrets: &Secrets, ca: &str) -> Result<Self> {
        let server = format!("https://{address}:6443");
        let admin = Kubeconfig::issue("e2e", &server, secrets, Duration::from_secs(24 * 3600))?;
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([Certificate::from_pem(ca.as_bytes())?])
            .identity(Identity::from_pem((admin.identity.certificate + &admin.identity.key).as_bytes())?)
            .timeout(Duration::from_secs(60))
            .build()?;
        Ok(Self { runtime, client, server })
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.call(Method::GET, path, None)?)?)
    }

    pub fn has(&self, path: &str) -> Result<bool> {
        let (status, text) = self.send(Method::GET, path, None)?;
        ensure!(status.is_success() || status == StatusCode::NOT_FOUND, "Kubernetes answers {status}: {text}");
        Ok(status.is_success())
    }

    pub fn create(&self, collection: &str, object: &Value) -> Result<()> {
        self.post(collection, object).map(drop)
    }

    pub fn post(&self, path: &str, object: &Value) -> Result<Value> {
        Ok(serde_json::from_str(&self.call(Method::POST, path, Some(object))?)?)
    }

    pub fn replace(&self, path: &str, object: &Value) -> Result<()> {
        self.call(Method::PUT, path, Some(object)).map(drop)
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.call(Method::DELETE, path, None).map(drop)
    }

    /// The API server is up. Its `/readyz` says no more than this, and fails whenever an emulated etcd is slow.
    pub fn check_serving(&self) -> Result<()> {
        self.get("/api/v1/namespaces/kube-system").map(drop)
    }

    /// The Node is Ready and not cordoned.
    pub fn check_in_service(&self, name: &str) -> Result<()> {
        let node = self.get(&format!("/api/v1/nodes/{name}"))?;
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        let ready = conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        ensure!(ready, "the Node {name} is not Ready");
        ensure!(node["spec"]["unschedulable"] != true, "the Node {name} is cordoned");
        Ok(())
    }

    fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<String> {
        let (status, text) = self.send(method, path, body)?;
        ensure!(status.is_success(), "Kubernetes answers {status} for {path}: {}", text.trim());
        Ok(text)
    }

    fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<(StatusCode, String)> {
        let mut request = self.client.request(method, format!("{}{path}", self.server));
        if let Some(body) = body {
            request = request.json(body);
        }
        self.runtime.block_on(async {
            let response = request.send().await?;
            Ok((response.status(), response.text().await?))
        })
    }
}
