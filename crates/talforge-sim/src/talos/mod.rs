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

use http::{Request, Response};
use hyper::body::Incoming;
use tokio::net::{TcpListener, TcpStream};

use self::exchange::{Exchange, Fate};
use crate::listener::{self, NoAnswer};
use crate::node::{Face, Mode};
use crate::tls;
use crate::world::Shared;

pub async fn serve(shared: Shared, index: usize, door: TcpListener) {
    listener::accept(door, |socket| connection(shared.clone(), index, socket)).await
}

async fn connection(shared: Shared, index: usize, socket: TcpStream) {
    let (mut faces, face, server, latency) = {
        let mut world = shared.lock();
        let latency = world.latency_of(index);
        let node = &mut world.nodes[index];
        let face = *node.face.borrow();
        let door = node.machine.maintenance_address.filter(|_| node.boot.first_config.is_none());
        let is_door = socket.local_addr().is_ok_and(|local| local == door.unwrap_or(node.machine.address));
        if face.mode == Mode::Closed || face.firewalled || !is_door {
            return;
        }
        if face.mode != Mode::Mute && node.tls.is_none() {
            node.tls = tls::talos(node).ok();
        }
        (node.face.subscribe(), face, node.tls.clone().filter(|_| face.mode != Mode::Mute), latency)
    };
    let ends = async move { drop(faces.changed().await) };
    match server {
        Some(server) => {
            let answer = |roles, request| answer(shared.clone(), index, face, roles, request);
            listener::serve(socket, server, latency, ends, answer).await;
        }
        None => {
            let (mut socket, mut sink) = (socket, tokio::io::sink());
            tokio::select! { () = ends => {}, _ = tokio::io::copy(&mut socket, &mut sink) => {} }
        }
    }
}

async fn answer(
    shared: Shared,
    dialled: usize,
    face: Face,
    roles: Option<Vec<String>>,
    request: Request<Incoming>,
) -> Result<Response<wire::Body>, NoAnswer> {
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
