//! The proxyDHCP and TFTP servers.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use tokio::net::UdpSocket;
use tokio::task::JoinSet;

use super::dhcp::{self, Step};
use super::site::Site;
use super::tftp::{Answer, Read, Refusal};

const LARGEST_REQUEST: usize = 4096;
const MOST_TRANSFERS: usize = 256;
const SENDS_PER_BLOCK: usize = 6;

async fn receive<'a>(socket: &UdpSocket, buffer: &'a mut [u8]) -> (&'a [u8], SocketAddr) {
    loop {
        match socket.recv_from(buffer).await {
            Ok((length, peer)) => return (&buffer[..length], peer),
            // The link may be down for a moment.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Answers one `step` of the exchange. Replies that get lost are asked for again, so send errors are ignored.
pub(super) async fn serve_dhcp(socket: UdpSocket, step: Step, http: SocketAddrV4, site: Arc<Site>) {
    let mut buffer = [0; LARGEST_REQUEST];
    loop {
        let (packet, peer) = receive(&socket, &mut buffer).await;
        let Some(reply) = site.answer_dhcp(packet, peer.ip(), step, http) else { continue };
        // A machine that is still discovering has no address to send to.
        let destination = if step == Step::Discover { (Ipv4Addr::BROADCAST, dhcp::CLIENT_PORT).into() } else { peer };
        let _ = socket.send_to(&reply, destination).await;
    }
}

pub(super) async fn serve_tftp(socket: UdpSocket, address: Ipv4Addr, site: Arc<Site>) {
    let mut buffer = [0; LARGEST_REQUEST];
    let mut transfers = JoinSet::new();
    loop {
        let (packet, peer) = receive(&socket, &mut buffer).await;
        while transfers.try_join_next().is_some() {}
        let refusal = match Read::parse(packet) {
            Ok(None) => continue,
            Ok(Some(read)) => match site.loaders.get(&read.file) {
                None => Refusal::NotFound,
                Some(_) if transfers.len() >= MOST_TRANSFERS => Refusal::Busy,
                Some(file) => {
                    // A transfer that fails just ends. Firmware breaks one off on purpose after asking for the size.
                    transfers.spawn(transfer(address, peer, read, file).map(drop).boxed());
                    continue;
                }
            },
            Err(refusal) => refusal,
        };
        site.log.refused("TFTP", peer.ip(), refusal);
        let _ = socket.send_to(&refusal.packet(), peer).await;
    }
}

/// TFTP gives each transfer a port of its own. Connecting it keeps other hosts' packets out.
async fn transfer(address: Ipv4Addr, peer: SocketAddr, read: Read, file: Bytes) -> io::Result<()> {
    let socket = UdpSocket::bind((address, 0)).await?;
    socket.connect(peer).await?;
    for (number, packet) in read.packets(&file) {
        send_until_acknowledged(&socket, number, &packet, read.timeout()).await?;
    }
    Ok(())
}

async fn send_until_acknowledged(socket: &UdpSocket, number: u16, packet: &[u8], wait: Duration) -> io::Result<()> {
    for _ in 0..SENDS_PER_BLOCK {
        socket.send(packet).await?;
        if let Ok(outcome) = tokio::time::timeout(wait, acknowledgement(socket, number)).await {
            return outcome;
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

async fn acknowledgement(socket: &UdpSocket, number: u16) -> io::Result<()> {
    let mut buffer = [0; 4];
    loop {
        let length = socket.recv(&mut buffer).await?;
        match Answer::parse(&buffer[..length]) {
            Answer::Acknowledged(block) if block == number => return Ok(()),
            // Answering a repeated acknowledgement would double every later block (RFC 1123, 4.2.3.1).
            Answer::Acknowledged(_) => {}
            Answer::Stop => return Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }
}
