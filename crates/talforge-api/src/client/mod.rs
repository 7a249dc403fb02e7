//! The client: how a call reaches a machine, and how its failure is read.

mod block;
mod config;
mod containers;
mod etcd;
mod facts;
#[cfg(test)]
mod interop;
mod lifecycle;
mod logs;
mod pods;
mod pull;
mod resources;

use std::error::Error as _;
use std::fmt::{self, Debug};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use http::uri::PathAndQuery;
use prost::Message;
use tonic::body::Body;
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

pub use self::block::{BlockDevice, Volume};
pub use self::config::{Applied, ApplyMode};
pub(crate) use self::containers::{Container, reconcile};
pub use self::etcd::EtcdData;
pub(crate) use self::etcd::restore_failed;
pub use self::facts::{Link, Running, Service};
pub use self::lifecycle::{Reset, Wipe};
pub(crate) use self::pods::{Exit, StaticPodStatus};
pub use self::pods::{PodState, WantedPod};
pub use self::pull::ImageStore;
pub use self::resources::{Component, ComponentConfig, KubeletState, Resource};
use crate::connection::{Channel, Connection};
use crate::error::printable;
use crate::proto::common::Data;
use crate::proto::{Download, Replies, Unary, Upload};
use crate::tls::Trust;
use crate::{Address, Credentials, Error, Fingerprint, Result};

/// What Talos's own client accepts.
const LARGEST_MESSAGE: usize = 32 << 20;
/// Twice etcd's largest advised database, so that only a stream without end is cut off.
const LARGEST_DOWNLOAD: u64 = 16 << 30;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
/// For calls that pull an image, write a disk or move a database.
const LONG_TIMEOUT: Duration = Duration::from_secs(20 * 60);

/// Talks to one machine. It connects on first use and again after a reboot; clones share the connection.
#[derive(Clone)]
pub struct Client {
    address: Address,
    proxied: bool,
    connection: Arc<Connection>,
    timeout: Duration,
}

/// Whether a call may be sent twice, and how long it may take.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Reads,
    Changes,
    Takes(Duration),
}

impl Client {
    /// Mutual TLS, straight to the machine.
    pub fn authenticated(address: &Address, credentials: &Credentials) -> Self {
        Self::via(&[], address, credentials)
    }

    /// Mutual TLS, through whichever of the control planes `proxies` answers first. With none, straight.
    pub fn via(proxies: &[Address], address: &Address, credentials: &Credentials) -> Self {
        let endpoints = if proxies.is_empty() { vec![address.clone()] } else { proxies.to_vec() };
        let connection = Connection::new(endpoints, Trust::Cluster(credentials.clone())).into();
        Self { address: address.clone(), proxied: !proxies.is_empty(), connection, timeout: DEFAULT_TIMEOUT }
    }

    /// For a machine in maintenance mode; any other is refused before a request is sent. Without a fingerprint the
    /// client trusts the first key that it sees and only that one, so it is of no use once the machine has rebooted.
    pub fn maintenance(address: &Address, fingerprint: Option<Fingerprint>) -> Self {
        let pin = fingerprint.map_or_else(OnceLock::new, OnceLock::from);
        let connection = Connection::new(vec![address.clone()], Trust::Maintenance(pin.into())).into();
        Self { address: address.clone(), proxied: false, connection, timeout: DEFAULT_TIMEOUT }
    }

    /// Limits the wait for a connection, and then that for an answer. Pulls, upgrades and snapshots get 20 minutes.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// A unary call whose answer is in Talos's envelope.
    async fn ask<Q, R>(&self, method: Unary<Q, Replies<R>>, request: Q, effect: Effect) -> Result<R>
    where
        Q: Message + Clone + 'static,
        R: Message + Default + Debug + 'static,
    {
        let replies = self.unary(method, request, effect).await?;
        replies.messages.into_iter().next().ok_or_else(|| self.malformed("it is empty"))
    }

    async fn unary<Q, R>(&self, method: Unary<Q, R>, request: Q, effect: Effect) -> Result<R>
    where
        Q: Message + Clone + 'static,
        R: Message + Default + 'static,
    {
        let path = method.0;
        self.call(path, effect, move |mut grpc| {
            let request = Request::new(request.clone());
            Box::pin(async move {
                Ok(grpc.unary(request, PathAndQuery::from_static(path), ProstCodec::default()).await?.into_inner())
            })
        })
        .await
    }

    async fn download<Q, R>(&self, method: Download<Q, R>, request: Q, effect: Effect) -> Result<Vec<R>>
    where
        Q: Message + Clone + 'static,
        R: Message + Default + 'static,
    {
        self.download_counting(method, request, effect, Arc::default()).await
    }

    /// Counts the messages in `received` as they arrive.
    async fn download_counting<Q, R>(
        &self,
        method: Download<Q, R>,
        request: Q,
        effect: Effect,
        received: Arc<AtomicUsize>,
    ) -> Result<Vec<R>>
    where
        Q: Message + Clone + 'static,
        R: Message + Default + 'static,
    {
        let path = method.0;
        self.call(path, effect, move |mut grpc| {
            let (request, received) = (Request::new(request.clone()), received.clone());
            Box::pin(async move {
                let response =
                    grpc.server_streaming(request, PathAndQuery::from_static(path), ProstCodec::<Q, R>::default());
                let mut stream = response.await?.into_inner();
                let (mut messages, mut size) = (Vec::new(), 0);
                while let Some(message) = stream.message().await? {
                    size += (message.encoded_len() + size_of::<R>()) as u64;
                    if size > LARGEST_DOWNLOAD {
                        return Err(Status::out_of_range("the answer is larger than 16 GiB"));
                    }
                    messages.push(message);
                    received.fetch_add(1, Ordering::Relaxed);
                }
                Ok(messages)
            })
        })
        .await
    }

    async fn download_bytes<Q>(&self, method: Download<Q, Data>, request: Q, effect: Effect) -> Result<Vec<u8>>
    where
        Q: Message + Clone + 'static,
    {
        let mut bytes = Vec::new();
        for chunk in self.download(method, request, effect).await? {
            bytes.extend_from_slice(&chunk.bytes);
        }
        Ok(bytes)
    }

    async fn upload<R>(&self, method: Upload<Data, R>, chunks: Vec<Data>) -> Result<R>
    where
        R: Message + Default + 'static,
    {
        let path = method.0;
        self.call(path, Effect::Takes(LONG_TIMEOUT), move |mut grpc| {
            let request = Request::new(futures::stream::iter(chunks.clone()));
            Box::pin(async move {
                let response = grpc.client_streaming(request, PathAndQuery::from_static(path), ProstCodec::default());
                Ok(response.await?.into_inner())
            })
        })
        .await
    }

    async fn call<T>(
        &self,
        path: &'static str,
        effect: Effect,
        send: impl Fn(Grpc) -> BoxFuture<'static, std::result::Result<T, Status>>,
    ) -> Result<T> {
        let timeout = if let Effect::Takes(long) = effect { long.max(self.timeout) } else { self.timeout };
        // A change cannot be sent again, so it must not be lost on a connection that died unnoticed.
        if effect != Effect::Reads {
            self.connection.discard();
        }
        let mut may_repeat = effect == Effect::Reads;
        loop {
            let channel = self.connection.channel(self.timeout).await.map_err(|error| self.not_connected(error))?;
            let Ok(answer) = tokio::time::timeout(timeout, send(self.grpc(&channel)?)).await else {
                self.connection.discard();
                return Err(self.silent(format!("{} timed out", method_name(path))));
            };
            match answer {
                Ok(answer) => return Ok(answer),
                // Only the transport's own failures have a source.
                Err(status) if status.source().is_some() => self.connection.discard(),
                Err(status) => return Err(self.refusal(path, &status)),
            }
            if !(channel.reused && std::mem::take(&mut may_repeat)) {
                return Err(self.silent(format!("the connection broke during {}", method_name(path))));
            }
        }
    }

    fn grpc(&self, channel: &Channel) -> Result<Grpc> {
        let origin = format!("https://{}", channel.dialled.authority()).parse().map_err(|e| self.malformed(e))?;
        // `node`, unlike `nodes`, works for resources too, and reports a failure as one.
        let node = self.proxied.then(|| self.address.to_string().parse()).transpose().map_err(|e| self.malformed(e))?;
        let route = Route { channel: channel.clone(), node };
        Ok(tonic::client::Grpc::with_origin(route, origin).max_decoding_message_size(LARGEST_MESSAGE))
    }

    /// What is true of a proxy says nothing about the machine behind it.
    fn not_connected(&self, error: Error) -> Error {
        match error {
            Error::Silent { .. } | Error::Maintenance { .. } if self.proxied => {
                Error::Silent { address: self.address.clone(), reason: format!("on the way, {error}"), sent: false }
            }
            error => error,
        }
    }

    fn refusal(&self, path: &'static str, status: &Status) -> Error {
        let (address, message) = (self.address.clone(), printable(status.message()));
        match status.code() {
            Code::Unavailable if self.proxied && message.contains("x509:") => {
                Error::Certificate { address, reason: format!("the proxy does not trust it ({message})") }
            }
            // etcd's own errors pass through with this code, and come from a machine that does answer.
            Code::Unavailable if !message.contains("etcdserver:") => self.silent(message),
            code => Error::Refused { address, method: method_name(path), code, message },
        }
    }

    fn silent(&self, reason: String) -> Error {
        Error::Silent { address: self.address.clone(), reason, sent: true }
    }

    fn malformed(&self, reason: impl fmt::Display) -> Error {
        Error::Malformed { address: self.address.clone(), reason: printable(&reason.to_string()) }
    }
}

impl Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Client").field("address", &self.address.to_string()).finish_non_exhaustive()
    }
}

fn method_name(path: &'static str) -> &'static str {
    path.rsplit('/').next().unwrap_or(path)
}

type Grpc = tonic::client::Grpc<Route>;

/// A channel, and the machine behind it that requests are for.
struct Route {
    channel: Channel,
    node: Option<http::HeaderValue>,
}

impl tower::Service<http::Request<Body>> for Route {
    type Response = http::Response<hyper::body::Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut std::task::Context) -> std::task::Poll<hyper::Result<()>> {
        self.channel.sender.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        if let Some(node) = &self.node {
            request.headers_mut().insert("node", node.clone());
        }
        Box::pin(self.channel.sender.send_request(request))
    }
}
