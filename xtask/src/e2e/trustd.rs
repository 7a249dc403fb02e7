//! Asks a control plane's trustd, as a worker does for its certificate.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::{Certificate, Client};
use talforge_config::defaults::TRUSTD_PORT;
use tokio::runtime::Runtime;
use tonic::{Code, Status};

/// A gRPC frame with an empty message.
const NO_REQUEST: [u8; 5] = [0; 5];

/// trustd checks the token before it reads the request, so an empty one shows its verdict and gets nothing signed.
pub fn takes_token(runtime: &Runtime, address: Ipv4Addr, ca: &str, token: &str) -> Result<bool> {
    let client = Client::builder()
        .no_proxy()
        .tls_certs_only([Certificate::from_pem(ca.as_bytes())?])
        .http2_prior_knowledge()
        .timeout(Duration::from_secs(60))
        .build()?;
    let request = client
        .post(format!("https://{address}:{TRUSTD_PORT}/securityapi.SecurityService/Certificate"))
        .header("content-type", "application/grpc")
        .header("token", token)
        .body(NO_REQUEST.to_vec());
    let answer = runtime.block_on(async { request.send().await })?;
    let status = Status::from_header_map(answer.headers()).context("trustd gave no status")?;
    match status.code() {
        Code::InvalidArgument => Ok(true),
        Code::Unauthenticated => Ok(false),
        _ => bail!("trustd answers {status}"),
    }
}
