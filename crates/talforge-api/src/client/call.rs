//! Making one gRPC call, and reading its failure.
//!
//! Only the thin functions that encode and decode are generic. All else works on bytes, so that gRPC's machinery is
//! compiled once and not for each of Talos's methods.

use std::error::Error as _;
use std::fmt::Debug;
use std::io::{self, Read, Write};
use std::sync::{Arc, OnceLock};

use bytes::{Buf, BufMut, Bytes};
use futures::future::BoxFuture;
use http::uri::PathAndQuery;
use prost::Message;
use tokio::time::Instant;
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::{Code, Request, Status};

use super::{Client, Effect, LONG_TIMEOUT};
use crate::connection::Channel;
use crate::error::printable;
use crate::proto::common::Data;
use crate::proto::{Download, Replies, Unary, Upload};
use crate::{CertificateFault, Error, Result};

/// What Talos's own client accepts.
const LARGEST_MESSAGE: usize = 32 << 20;
/// Far above any log or list, so that only an answer without end is cut off.
const LARGEST_ANSWER: u64 = 1 << 30;
/// Twice etcd's largest advised database.
const LARGEST_FILE: u64 = 16 << 30;
const UPLOAD_CHUNK: u64 = 1 << 20;

/// A method of Talos, and how it is to be called.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub path: &'static str,
    pub effect: Effect,
    /// What the log adds to the method's name, such as a resource's type. Never anything of a config.
    pub about: &'a str,
}

/// The messages of a request.
enum Outgoing {
    One(Option<Bytes>),
    Stream(Box<dyn Iterator<Item = Bytes> + Send>),
}

/// Takes each message of an answer as it arrives. An error ends the call.
type Receiver<'a> = &'a mut (dyn FnMut(Bytes) -> Result<()> + Send);

impl Call<'_> {
    pub(super) fn new(path: &'static str, effect: Effect) -> Self {
        Self { path, effect, about: "" }
    }

    fn method(self) -> &'static str {
        self.path.rsplit('/').next().unwrap_or(self.path)
    }
}

impl Client {
    /// A unary call whose answer is in Talos's envelope.
    pub(super) async fn ask<Q, R>(&self, method: Unary<Q, Replies<R>>, request: Q, effect: Effect) -> Result<R>
    where
        Q: Message,
        R: Message + Default + Debug,
    {
        let replies: Vec<Replies<R>> = self.collect(Call::new(method.0, effect), &request, &|| ()).await?;
        replies.into_iter().flat_map(|replies| replies.messages).next().ok_or_else(|| self.malformed("it is empty"))
    }

    pub(super) async fn download<Q, R>(&self, method: Download<Q, R>, request: Q, effect: Effect) -> Result<Vec<R>>
    where
        Q: Message,
        R: Message + Default,
    {
        self.collect(Call::new(method.0, effect), &request, &|| ()).await
    }

    /// Gives every message of the answer, and calls `on_message` as each arrives.
    pub(super) async fn collect<R: Message + Default>(
        &self,
        call: Call<'_>,
        request: &impl Message,
        on_message: &(dyn Fn() + Sync),
    ) -> Result<Vec<R>> {
        let (mut messages, mut size) = (Vec::new(), 0);
        let mut receive = |bytes: Bytes| {
            // An empty message still takes its place in the list.
            size += (bytes.len() + size_of::<R>()) as u64;
            self.check_size(call, size, LARGEST_ANSWER)?;
            messages.push(R::decode(bytes).map_err(|error| self.undecodable(call, &error))?);
            on_message();
            Ok(())
        };
        self.call(call, Outgoing::One(Some(request.encode_to_vec().into())), &mut receive).await?;
        Ok(messages)
    }

    /// Writes an answer that is a file to `out`, piece by piece. After an error, `out` may hold a part of it.
    pub(super) async fn download_to<Q: Message>(
        &self,
        method: Download<Q, Data>,
        request: Q,
        effect: Effect,
        out: &mut (dyn Write + Send),
    ) -> Result<()> {
        let (call, mut size) = (Call::new(method.0, effect), 0);
        let mut receive = |bytes: Bytes| {
            size += bytes.len() as u64;
            self.check_size(call, size, LARGEST_FILE)?;
            let piece = Data::decode(bytes).map_err(|error| self.undecodable(call, &error))?;
            out.write_all(&piece.bytes).map_err(|error| Error::local("write what was downloaded", &error))
        };
        self.call(call, Outgoing::One(Some(request.encode_to_vec().into())), &mut receive).await
    }

    /// Sends a file, piece by piece.
    pub(super) async fn upload<R>(&self, method: Upload<Data, R>, mut file: Box<dyn Read + Send>) -> Result<()> {
        // gRPC cannot tell the other side that a request failed half way: to Talos the file just ends there.
        let failure: Arc<OnceLock<io::Error>> = Arc::default();
        let noted = failure.clone();
        let pieces = std::iter::from_fn(move || {
            let mut piece = Vec::new();
            let length = file.by_ref().take(UPLOAD_CHUNK).read_to_end(&mut piece).map_err(|error| noted.set(error));
            (length.ok()? > 0).then(|| Data { bytes: piece.into() }.encode_to_vec().into())
        });
        let call = Call::new(method.0, Effect::Takes(LONG_TIMEOUT));
        let answer = self.call(call, Outgoing::Stream(Box::new(pieces)), &mut |_| Ok(())).await;
        match failure.get() {
            Some(error) => Err(Error::local("read what was to be uploaded", error)),
            None => answer,
        }
    }

    /// Boxed, so that a future which holds many calls at once stays small.
    fn call<'a>(&'a self, call: Call<'a>, request: Outgoing, receive: Receiver<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let started = Instant::now();
            let answer = self.send(call, request, receive).await;
            // Of a refusal only the code is logged: Talos may quote the config in its message.
            let result = || match &answer {
                Ok(()) => "ok".to_owned(),
                Err(Error::Refused { code, .. }) => format!("{code:?}"),
                Err(error) => error.to_string(),
            };
            let name = || format!("{} {}", call.method(), call.about);
            crate::log_call!(self.address, name().trim_end(), result(), started.elapsed());
            answer
        })
    }

    async fn send(&self, call: Call<'_>, mut request: Outgoing, receive: Receiver<'_>) -> Result<()> {
        let timeout = if let Effect::Takes(long) = call.effect { long.max(self.timeout) } else { self.timeout };
        let mut repeat = match (&request, call.effect) {
            (Outgoing::One(message), Effect::Reads) => Some(Outgoing::One(message.clone())),
            _ => None,
        };
        // A change cannot be sent again, so it must not be lost on a connection that died unnoticed.
        if call.effect != Effect::Reads {
            self.connection.discard();
        }
        // It goes round at most twice, since the second round has used up `repeat`.
        loop {
            let channel = self.connection.channel(self.timeout).await.map_err(|error| self.not_connected(error))?;
            let mut grpc = self.grpc(&channel)?;
            let mut has_received = false;
            let exchange = async {
                let (request, path) =
                    (Request::new(futures::stream::iter(request)), PathAndQuery::from_static(call.path));
                let mut messages = grpc.streaming(request, path, Verbatim).await?.into_inner();
                while let Some(message) = messages.message().await? {
                    has_received = true;
                    if let Err(error) = receive(message) {
                        return Ok(Err(error));
                    }
                }
                Ok::<_, Status>(Ok(()))
            };
            match tokio::time::timeout(timeout, exchange).await {
                Ok(Ok(answer)) => return answer,
                // Only the transport's own failures have a source.
                Ok(Err(status)) if status.source().is_none() => return Err(self.refusal(call, &status)),
                Ok(Err(_)) => self.connection.discard(),
                Err(_) => {
                    self.connection.discard();
                    return Err(self.silent(format!("{} timed out", call.method())));
                }
            }
            // Asking again after a part of the answer would give the receiver that part twice.
            match repeat.take() {
                Some(again) if channel.reused && !has_received => request = again,
                _ => return Err(self.silent(format!("the connection broke during {}", call.method()))),
            }
        }
    }

    fn grpc(&self, channel: &Channel) -> Result<tonic::client::Grpc<Route>> {
        let origin = format!("https://{}", channel.dialled.authority()).parse().map_err(|e| self.malformed(e))?;
        // `node`, unlike `nodes`, works for resources too, and reports a failure as one.
        let node = self.proxied.then(|| self.address.to_string().parse()).transpose().map_err(|e| self.malformed(e))?;
        let route = Route { channel: channel.clone(), node };
        Ok(tonic::client::Grpc::with_origin(route, origin).max_decoding_message_size(LARGEST_MESSAGE))
    }

    fn check_size(&self, call: Call<'_>, size: u64, limit: u64) -> Result<()> {
        if size <= limit {
            return Ok(());
        }
        Err(self.refusal(call, &Status::out_of_range(format!("the answer is larger than {} GiB", limit >> 30))))
    }

    /// A whole message that does not decode will be no better next time, unlike an answer that was cut short.
    fn undecodable(&self, call: Call<'_>, error: &prost::DecodeError) -> Error {
        self.refusal(call, &Status::internal(error.to_string()))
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

    fn refusal(&self, call: Call<'_>, status: &Status) -> Error {
        let (address, message) = (self.address.clone(), printable(status.message()));
        match status.code() {
            Code::Unavailable if self.proxied && message.contains("x509:") => {
                let fault = CertificateFault::in_words_of_go(&message);
                Error::Certificate { address, fault, reason: format!("the proxy does not trust it ({message})") }
            }
            // etcd's own errors pass through with this code, and come from a machine that does answer.
            Code::Unavailable if !message.contains("etcdserver:") => self.silent(message),
            code => Error::Refused { address, method: call.method(), code, message },
        }
    }
}

/// A small file, from the pieces in which it came.
pub(super) fn joined(pieces: Vec<Data>) -> Vec<u8> {
    pieces.into_iter().map(|piece| piece.bytes).collect::<Vec<_>>().concat()
}

impl Iterator for Outgoing {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        match self {
            Self::One(message) => message.take(),
            Self::Stream(messages) => messages.next(),
        }
    }
}

/// The codec that leaves messages as they are.
struct Verbatim;

impl Codec for Verbatim {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Verbatim {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> std::result::Result<(), Status> {
        buffer.put(message);
        Ok(())
    }
}

impl Decoder for Verbatim {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> std::result::Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}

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
