//! The namespace's only way out. It passes on requests for images, and no others.
//!
//! It follows redirects and fetches tokens itself, since machines cannot reach the hosts that those name.

use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use http::header::{self, HeaderMap};
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use regex::Regex;
use reqwest::Body;
use tokio::net::UnixListener;
use url::Url;

/// Where Talos's default config takes its images from.
const PUBLIC_REGISTRIES: [&str; 3] = ["ghcr.io", "gcr.io", "registry.k8s.io"];
/// No other header is passed on, so no credentials leave the namespace.
const REQUEST_HEADERS: [&str; 3] = ["accept", "content-type", "range"];
const RESPONSE_HEADERS: [&str; 4] = ["content-length", "content-range", "content-type", "docker-content-digest"];
const LARGEST_SCHEMATIC: usize = 1 << 20;

/// No part starts with a dot, so that a path cannot climb out of its folder.
static IMAGE_PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^/v2(/\w[\w.-]*)+/(manifests|blobs)/\w[\w.:-]*$").expect("it is valid"));
static ASSET_PATH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^/image(/\w[\w.-]*){3}$").expect("it is valid"));

#[derive(Args, Clone)]
#[command(next_help_heading = "Images")]
pub struct Upstreams {
    /// The Image Factory, for the ISO and the installers
    #[arg(long, value_name = "URL", default_value = "https://factory.talos.dev")]
    factory: Url,
    /// One registry for all container images, the installers too [default: each image's own]
    #[arg(long, value_name = "URL")]
    registry: Option<Url>,
}

impl Upstreams {
    /// Where a request goes, if it may go anywhere.
    fn route(&self, method: &Method, uri: &Uri) -> Option<String> {
        let path = uri.path();
        let at = |base: &Url| format!("{}{path}", base.as_str().trim_end_matches('/'));
        let reads = matches!(*method, Method::GET | Method::HEAD);
        if (reads && ASSET_PATH.is_match(path)) || (method == Method::POST && path == "/schematics") {
            return Some(at(&self.factory));
        }
        if !reads || !IMAGE_PATH.is_match(path) {
            return None;
        }
        // containerd tells a mirror the image's own registry, unless that is the mirror itself, as for installers.
        let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let origin = query.into_iter().find(|(key, _)| key == "ns").map(|(_, host)| host);
        match (&self.registry, origin) {
            (Some(registry), _) => Some(at(registry)),
            (None, None) => Some(at(&self.factory)),
            (None, Some(host)) if PUBLIC_REGISTRIES.contains(&&*host) => Some(format!("https://{host}{path}")),
            (None, Some(_)) => None,
        }
    }
}

struct Relay {
    upstreams: Upstreams,
    client: reqwest::Client,
}

/// Serves on a new Unix socket, for as long as the runtime lives.
pub async fn start(socket: &Path, upstreams: Upstreams) -> Result<()> {
    let listener = UnixListener::bind(socket)?;
    let client = reqwest::Client::builder().connect_timeout(Duration::from_secs(30)).build()?;
    let relay = Arc::new(Relay { upstreams, client });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let relay = relay.clone();
            let service = service_fn(move |request| relay.clone().answer(request));
            // A connection serves one request, so that the gateway can hold back every later one.
            tokio::spawn(http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service));
        }
    });
    Ok(())
}

impl Relay {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let Some(url) = self.upstreams.route(request.method(), request.uri()) else {
            return Ok(response(StatusCode::FORBIDDEN, "the relay passes only requests for images"));
        };
        let answer = self.forward(&url, request).await;
        Ok(answer.unwrap_or_else(|error| response(StatusCode::BAD_GATEWAY, format!("{error:#}"))))
    }

    async fn forward(&self, url: &str, request: Request<Incoming>) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = Limited::new(body, LARGEST_SCHEMATIC).collect().await.map_err(|error| anyhow!(error))?.to_bytes();
        let request = |url: &str| {
            let headers = only(&REQUEST_HEADERS, &head.headers);
            self.client.request(head.method.clone(), url).headers(headers).body(body.clone())
        };
        let mut upstream = request(url).send().await?;
        if let Some(service) = token_service(&upstream) {
            let grant: serde_json::Value = self.client.get(service).send().await?.error_for_status()?.json().await?;
            let token = grant["token"].as_str().or(grant["access_token"].as_str());
            let token = token.context("the registry's token service gave no token")?;
            upstream = request(upstream.url().as_str()).bearer_auth(token).send().await?;
        }
        let headers = only(&RESPONSE_HEADERS, upstream.headers());
        let mut answer = response(upstream.status(), upstream);
        *answer.headers_mut() = headers;
        Ok(answer)
    }
}

/// Where to get the anonymous token that a refusal asks for.
fn token_service(refusal: &reqwest::Response) -> Option<Url> {
    if refusal.status() != StatusCode::UNAUTHORIZED {
        return None;
    }
    let challenge = refusal.headers().get(header::WWW_AUTHENTICATE)?.to_str().ok()?.strip_prefix("Bearer ")?;
    let parameter = |key: &str| Some(challenge.split_once(&format!("{key}=\""))?.1.split_once('"')?.0);
    let query = ["service", "scope"].into_iter().filter_map(|key| Some((key, parameter(key)?)));
    Url::parse_with_params(parameter("realm")?, query).ok()
}

fn only(names: &[&str], headers: &HeaderMap) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| names.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn response(status: StatusCode, body: impl Into<Body>) -> Response<Body> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    fn route(registry: Option<&str>, request: &str) -> Option<String> {
        let registry = registry.map(|url| url.parse().unwrap());
        let upstreams = Upstreams { factory: "https://factory.test/".parse().unwrap(), registry };
        let (method, uri) = request.split_once(' ').unwrap();
        upstreams.route(&method.parse().unwrap(), &uri.parse().unwrap())
    }

    #[test]
    fn images_come_from_their_own_registry_unless_one_is_named() {
        for (registry, request, url) in [
            (None, "POST /schematics", "https://factory.test/schematics"),
            (None, "GET /image/a1/v1.13.9/metal.iso", "https://factory.test/image/a1/v1.13.9/metal.iso"),
            (None, "HEAD /v2/installer/a1/manifests/v1", "https://factory.test/v2/installer/a1/manifests/v1"),
            (None, "GET /v2/a/b/blobs/sha256:1?ns=ghcr.io", "https://ghcr.io/v2/a/b/blobs/sha256:1"),
            (Some("http://mirror.test"), "GET /v2/a/manifests/1?ns=a.test", "http://mirror.test/v2/a/manifests/1"),
        ] {
            assert_eq!(route(registry, request).as_deref(), Some(url));
        }
    }

    #[test]
    fn nothing_else_gets_out() {
        for request in [
            "GET /",
            "GET /schematics",
            "PUT /v2/a/manifests/1",
            "POST /v2/a/blobs/uploads",
            "GET /v2/../manifests/1",
            "GET /image/../../admin",
            "GET /v2/a/manifests/1?ns=other.test",
            "CONNECT other.test:443",
        ] {
            assert_eq!(route(None, request), None, "{request}");
        }
    }

    /// Serves on loopback, and gives the URL.
    async fn mock(answer: impl Fn(Request<Incoming>) -> Response<Body> + Clone + Send + 'static) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let answer = answer.clone();
                let service = service_fn(move |request| std::future::ready(Ok::<_, Infallible>(answer(request))));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        url
    }

    #[tokio::test]
    async fn it_fetches_a_token_and_follows_a_redirect_without_it() {
        let store = mock(|request| {
            assert!(!request.headers().contains_key(header::AUTHORIZATION));
            assert_eq!(request.headers()[header::RANGE], "bytes=2-");
            response(StatusCode::PARTIAL_CONTENT, "layer")
        })
        .await;
        let tokens = mock(|request| {
            assert_eq!(request.uri().query(), Some("service=mock&scope=repository%3Aa%3Apull"));
            response(StatusCode::OK, r#"{"token": "granted"}"#)
        })
        .await;
        let registry = mock(move |request| {
            let answer = if request.headers().get(header::AUTHORIZATION).is_some_and(|value| value == "Bearer granted")
            {
                Response::builder().status(307).header(header::LOCATION, &store)
            } else {
                let challenge = format!(r#"Bearer realm="{tokens}",service="mock",scope="repository:a:pull""#);
                Response::builder().status(401).header(header::WWW_AUTHENTICATE, challenge)
            };
            answer.body("".into()).unwrap()
        })
        .await;

        let folder = tempfile::tempdir().unwrap();
        let (socket, registry) = (folder.path().join("relay"), Url::parse(&registry).unwrap());
        start(&socket, Upstreams { factory: registry.clone(), registry: Some(registry) }).await.unwrap();
        let client = reqwest::Client::builder().unix_socket(socket).build().unwrap();
        let request = client.get("http://relay.test/v2/a/blobs/sha256:1").header(header::RANGE, "bytes=2-");
        let answer = request.send().await.unwrap();
        assert_eq!(answer.status(), StatusCode::PARTIAL_CONTENT);
        assert_eq!(answer.text().await.unwrap(), "layer");
    }
}
