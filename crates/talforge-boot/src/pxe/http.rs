//! The HTTP server: scripts, boot assets and configs.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, TryStreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use talforge_project::Address;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::io::ReaderStream;

use super::site::{Content, HttpRequest, Refusal, Site};

/// Each takes a socket and a file, and a process often may have only 1,024. Further clients wait their turn.
const MOST_CONNECTIONS: usize = 320;
const LONGEST_HEAD: usize = 16 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);
/// Frees the place of a client that stopped reading.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(20 * 60);
const CHUNK: usize = 128 << 10;
const LONGEST_AUTHORITY: usize = 100;

const TEXT: &str = "text/plain; charset=utf-8";

type Body = UnsyncBoxBody<Bytes, io::Error>;

pub(super) async fn serve(listener: TcpListener, site: Arc<Site>) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MOST_CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((stream, peer)) => drop(connections.spawn(converse(stream, peer, site.clone()).boxed())),
            // Out of descriptors, most likely: some will be freed.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn converse(stream: TcpStream, peer: SocketAddr, site: Arc<Site>) {
    let Ok(local) = stream.local_addr() else { return };
    let _ = stream.set_nodelay(true);
    let site = &*site;
    let service = service_fn(|request| async move {
        let response = respond(site, request, peer, local).await.unwrap_or_else(|Refusal(status, reason)| {
            site.log.refused("HTTP", peer.ip(), reason);
            let mut response = in_memory(TEXT, format!("{reason}\n").into());
            *response.status_mut() = status;
            response
        });
        Ok::<_, Infallible>(response)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(LONGEST_HEAD)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    if let Ok(Err(error)) = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await
        && error.is_parse()
    {
        site.log.refused("HTTP", peer.ip(), error);
    }
}

async fn respond(
    site: &Site,
    request: Request<Incoming>,
    peer: SocketAddr,
    local: SocketAddr,
) -> Result<Response<Body>, Refusal> {
    let (request, _) = request.into_parts();
    if !matches!(request.method, Method::GET | Method::HEAD) {
        return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served"));
    }
    let request = HttpRequest {
        peer: peer.ip(),
        authority: &authority(request.headers.get(header::HOST), local)?,
        path: request.uri.path(),
        query: request.uri.query().unwrap_or_default(),
        is_head: request.method == Method::HEAD,
    };
    match site.answer_http(&request).await? {
        Content::Text(text) => Ok(in_memory(TEXT, text)),
        Content::Program(program) => Ok(in_memory("application/efi", program)),
        Content::File(path) => {
            let lost = |_| Refusal(StatusCode::INTERNAL_SERVER_ERROR, "cannot read a boot asset from the cache");
            let file = tokio::fs::File::open(path).await.map_err(lost)?;
            let length = file.metadata().await.map_err(lost)?.len();
            let chunks = StreamBody::new(ReaderStream::with_capacity(file, CHUNK).map_ok(Frame::data));
            Ok(response("application/octet-stream", length, chunks.boxed_unsync()))
        }
    }
}

/// The name by which the client knows us, which works behind a proxy or NAT too. It is written into scripts.
fn authority(host: Option<&HeaderValue>, local: SocketAddr) -> Result<String, Refusal> {
    let Some(host) = host else { return Ok(SocketAddr::new(local.ip().to_canonical(), local.port()).to_string()) };
    let text = host.to_str().ok().filter(|text| text.len() <= LONGEST_AUTHORITY && text.parse::<Address>().is_ok());
    text.map(str::to_owned).ok_or(Refusal(StatusCode::BAD_REQUEST, "the Host header is no host name"))
}

fn in_memory(kind: &'static str, bytes: Bytes) -> Response<Body> {
    response(kind, bytes.len() as u64, Full::new(bytes).map_err(|never| match never {}).boxed_unsync())
}

fn response(kind: &'static str, length: u64, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().extend([
        (header::CONTENT_TYPE, HeaderValue::from_static(kind)),
        (header::CONTENT_LENGTH, length.into()),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}
