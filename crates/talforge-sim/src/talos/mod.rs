//! A machine's Talos API.

mod apply;
mod control_plane;
mod dispatch;
mod entries;
mod etcd;
mod exchange;
mod facts;
mod files;
mod lifecycle;
mod logs;
mod messages;
mod resources;
mod services;
mod storage;
mod wire;

use std::time::Duration;

use futures::FutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use tokio::net::{TcpListener, TcpStream};

use self::exchange::{Exchange, Fate};
use crate::listener::{self, Body, NoAnswer, Task};
use crate::node::{Face, Mode};
use crate::world::Shared;

pub fn serve(shared: Shared, index: usize, listener: TcpListener) -> Task {
    listener::accept(listener, Box::new(move |socket| connection(shared.clone(), index, socket).boxed())).boxed()
}

/// Serves one connection for as long as the machine keeps the face that it has now. Returning closes the socket.
async fn connection(shared: Shared, index: usize, mut socket: TcpStream) {
    let (mut faces, face, server, latency) = {
        let mut world = shared.lock();
        let latency = world.latency_of(index);
        let node = &mut world.nodes[index];
        let face = *node.face.borrow();
        let is_at_its_address = socket.local_addr().is_ok_and(|local| local == node.current_address());
        if face.mode == Mode::Closed || face.firewalled || !is_at_its_address {
            return;
        }
        let server = if face.mode == Mode::Mute { None } else { node.tls_server() };
        (node.face.subscribe(), face, server, latency)
    };
    let ends = async move { drop(faces.changed().await) }.boxed();
    if let Some(server) = server {
        let answer = move |roles, request| answer(shared.clone(), index, face, roles, request).boxed();
        listener::serve(socket, server, latency, ends, &answer).await;
    } else {
        // Reading on is how a mute machine learns that the client has given up.
        let mut sink = tokio::io::sink();
        tokio::select! { () = ends => {}, _ = tokio::io::copy(&mut socket, &mut sink) => {} }
    }
}

async fn answer(
    shared: Shared,
    dialled: usize,
    face: Face,
    roles: Option<Vec<String>>,
    request: Request<Incoming>,
) -> Result<Response<Body>, NoAnswer> {
    let (head, body) = request.into_parts();
    let messages = match wire::read(body).await {
        Ok(messages) => messages,
        Err(status) => return Ok(wire::respond(Err(status))),
    };
    let latency = shared.lock().latency_of(dialled);
    listener::delay(latency).await;

    let mut exchange =
        Exchange { dialled, roles, path: head.uri.path(), messages, fate: Fate::Answered(Duration::ZERO) };
    let reply = {
        let mut world = shared.lock();
        // A machine that went down during the delay never got the request.
        if *world.nodes[dialled].face.borrow() != face {
            return Err(NoAnswer);
        }
        let before = world.journal.calls.len();
        let reply = exchange.route(&mut world, &head.headers);
        if world.journal.calls.iter().skip(before).any(|call| call.changes) {
            shared.settle(&mut world);
        }
        reply
    };
    match exchange.fate {
        Fate::Answered(after) => listener::delay(after).await,
        Fate::Lost => return Err(NoAnswer),
        Fate::Withheld => std::future::pending().await,
    }
    Ok(wire::respond(reply))
}
