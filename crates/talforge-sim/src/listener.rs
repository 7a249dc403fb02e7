//! Sockets: the part of serving that the Talos API and the Kubernetes API have in common.
//!
//! A server that is down keeps its port, so that nothing else can take it, and resets each connection.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::{Error, tls};

/// Time for the answers that were under way when a server went down.
const LAST_ANSWERS: Duration = Duration::from_secs(2);
const ROUND_TRIPS_TO_CONNECT: u32 = 3;

// Both APIs use these same boxed types, so that hyper's server and tokio's tasks are compiled only once.
pub type Body = UnsyncBoxBody<Bytes, Infallible>;
pub type Task = BoxFuture<'static, ()>;
/// Answers a request. It also gets the roles in the client's certificate, if that showed one.
pub type Handler = dyn Fn(Option<Vec<String>>, Request<Incoming>) -> Answering + Send + Sync;
type Answering = BoxFuture<'static, Result<Response<Body>, NoAnswer>>;

/// Makes a server drop a request without an answer.
#[derive(Debug, thiserror::Error)]
#[error("no answer")]
pub struct NoAnswer;

/// `owner` is named in the error.
pub fn require_loopback(owner: &str, address: SocketAddr) -> Result<(), Error> {
    if address.ip().is_loopback() { Ok(()) } else { Err(Error::NotLoopback { owner: owner.to_owned(), address }) }
}

/// Replaces a port 0 in `address` with the one that the system gave.
pub async fn bind(owner: &str, address: &mut SocketAddr) -> Result<TcpListener, Error> {
    require_loopback(owner, *address)?;
    let wanted = *address;
    let failed = |source| Error::Listen { owner: owner.to_owned(), address: wanted, source };
    let listener = TcpListener::bind(wanted).await.map_err(failed)?;
    *address = listener.local_addr().map_err(failed)?;
    Ok(listener)
}

/// Dropping this future ends its connections too.
pub async fn accept(listener: TcpListener, serve: Box<dyn Fn(TcpStream) -> Task + Send>) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(connections.spawn(serve(socket))),
            // Out of file descriptors, most likely.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
        // The set keeps each task that has ended until it is joined.
        while connections.try_join_next().is_some() {}
    }
}

/// A zero delay does not wait for the timer's next tick.
pub async fn delay(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}

/// Serves HTTP over TLS until `ends`.
pub async fn serve(socket: TcpStream, server: tls::Server, latency: Duration, mut ends: Task, answer: &Handler) {
    let handshake = async {
        delay(latency * ROUND_TRIPS_TO_CONNECT).await;
        socket.set_nodelay(true)?;
        TlsAcceptor::from(server.config).accept(socket).await
    };
    let stream = tokio::select! {
        biased;
        () = &mut ends => return,
        stream = handshake => if let Ok(stream) = stream { stream } else { return },
    };
    let session = stream.get_ref().1;
    let roles = session.peer_certificates().and_then(<[_]>::first).map(|leaf| tls::roles(leaf));
    let builder = auto::Builder::new(TokioExecutor::new());
    // Told the protocol, the server speaks first, as Go's does.
    let builder = if session.alpn_protocol() == Some(b"h2") { builder.http2_only() } else { builder.http1_only() };
    let service = hyper::service::service_fn(|request| answer(roles.clone(), request));
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = &mut connection => return,
        () = ends => connection.as_mut().graceful_shutdown(),
    }
    let _ = tokio::time::timeout(LAST_ANSWERS + latency, connection).await;
}
