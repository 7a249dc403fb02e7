//! gRPC on HTTP/2: frames, trailers, and the envelopes that Talos's proxy puts around answers.

use bytes::{Buf, BufMut, Bytes};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use http::{HeaderMap, HeaderValue, Response};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use prost::Message;
use talforge_api::proto::{common, methods};
use tonic::Status;

use super::dispatch::Answer;
use crate::listener::Body;

const LARGEST_MESSAGE: usize = 32 << 20;
const LARGEST_UPLOAD: usize = 1 << 30;

/// Encoded messages.
pub enum Reply {
    /// To be sent as one message that lists them.
    Enveloped(Vec<Vec<u8>>),
    Messages(Vec<Vec<u8>>),
    /// Goes on until the machine goes away.
    Endless(BoxStream<'static, Vec<u8>>),
}

pub fn decode<M: Message + Default>(bytes: &[u8]) -> Answer<M> {
    M::decode(bytes).map_err(|error| Status::internal(error.to_string()))
}

/// Splits a whole request into its messages. Each has a flag for compression and a length before it.
pub async fn read(body: Incoming) -> Answer<Vec<Bytes>> {
    let whole = Limited::new(body, LARGEST_UPLOAD).collect().await;
    let mut rest = whole.map_err(|error| Status::resource_exhausted(error.to_string()))?.to_bytes();
    let mut messages = Vec::new();
    while !rest.is_empty() {
        match (rest.try_get_u8(), rest.try_get_u32().map(|length| length as usize)) {
            (Ok(0), Ok(length)) if length > LARGEST_MESSAGE => {
                return Err(Status::resource_exhausted("message too large"));
            }
            (Ok(0), Ok(length)) if length <= rest.len() => messages.push(rest.split_to(length)),
            (Ok(1), _) => return Err(Status::unimplemented("this simulated machine takes no compressed messages")),
            _ => return Err(Status::internal("broken gRPC frame")),
        }
    }
    Ok(messages)
}

/// Joins the answers to a request with the key `nodes`. Each is marked with its target, and a failure is an answer.
pub fn fan_in(path: &str, replies: Vec<(&str, Answer<Reply>)>) -> Reply {
    // Field 1 of every such answer is its metadata, and encoded fields can be joined.
    let mark = |target: &str, error: String| {
        common::Empty { metadata: Some(common::Metadata { hostname: target.to_owned(), error }) }.encode_to_vec()
    };
    let (mut messages, mut streams) = (Vec::new(), Vec::new());
    for (target, reply) in replies {
        let from = mark(target, String::new());
        let marked = move |message: Vec<u8>| [from.clone(), message].concat();
        match reply {
            Ok(Reply::Enveloped(found) | Reply::Messages(found)) => messages.extend(found.into_iter().map(marked)),
            Ok(Reply::Endless(found)) => streams.push(found.map(marked)),
            Err(error) => {
                messages.push(mark(target, format!("rpc error: code = {:?} desc = {}", error.code(), error.message())))
            }
        }
    }
    // The path has to tell the shape of the answer, since every target may have failed.
    let downloads = [
        methods::KUBECONFIG.0,
        methods::READ.0,
        methods::LIST.0,
        methods::EVENTS.0,
        methods::ETCD_SNAPSHOT.0,
        methods::DMESG.0,
        methods::LOGS.0,
    ];
    if !streams.is_empty() {
        Reply::Endless(stream::iter(messages).chain(stream::select_all(streams)).boxed())
    } else if downloads.contains(&path) {
        Reply::Messages(messages)
    } else {
        Reply::Enveloped(messages)
    }
}

pub fn respond(reply: Answer<Reply>) -> Response<Body> {
    let (messages, status) = match reply {
        Ok(Reply::Enveloped(messages)) => (stream::iter([envelope(messages)]).boxed(), Status::ok("")),
        Ok(Reply::Messages(messages)) => (stream::iter(messages).boxed(), Status::ok("")),
        Ok(Reply::Endless(messages)) => (messages, Status::unavailable("the machine went away")),
        Err(status) => (stream::empty().boxed(), status),
    };
    let mut trailers = HeaderMap::new();
    // The message is percent-encoded, and there are no details, so this cannot fail.
    let _ = status.add_header(&mut trailers);
    let frames = messages.map(frame).chain(stream::iter([Frame::trailers(trailers)])).map(Ok);
    let mut response = Response::new(StreamBody::new(frames).boxed_unsync());
    response.headers_mut().insert("content-type", HeaderValue::from_static("application/grpc"));
    response
}

fn envelope(messages: Vec<Vec<u8>>) -> Vec<u8> {
    let mut envelope = Vec::new();
    prost::encoding::bytes::encode_repeated(1, &messages, &mut envelope);
    envelope
}

fn frame(message: Vec<u8>) -> Frame<Bytes> {
    let mut frame = vec![0];
    frame.put_u32(message.len() as u32);
    frame.extend(message);
    Frame::data(frame.into())
}
