//! The running server: its tasks end when it is dropped.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::dhcp::Step;
use super::event::{Event, Log};
use super::loaders::Loaders;
use super::roster::{ListedMachine, Roster};
use super::site::{Probe, Site};
use super::sockets::Sockets;
use super::{Error, http, udp};

/// A machine is silent by the time it asks to boot, so it has to have been seen before.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
const SEND_INTERVAL: Duration = Duration::from_secs(2);

/// Made by [`super::Offer::serve`].
pub struct Server {
    events: mpsc::Receiver<Event>,
    site: Arc<Site>,
    _tasks: JoinSet<()>,
}

impl Server {
    pub(super) fn start(
        sockets: Sockets,
        machines: Vec<ListedMachine>,
        loaders: Loaders,
        probe: Probe,
    ) -> Result<Self, Error> {
        let (log, events) = Log::new();
        let site = Arc::new(Site { roster: Roster::new(machines), loaders, probe, log });
        Ok(Self { events, _tasks: spawn(sockets, site.clone()).map_err(Error::Start)?, site })
    }

    /// For a node that does not answer, but that the cluster knows.
    pub fn presume_installed(&self, node: &str) {
        if let Some(entry) = self.site.roster.named(node) {
            entry.presume_installed();
        }
    }

    /// Serving does not wait for this to be called: when too many events are unread, further ones are dropped.
    pub async fn next_event(&mut self) -> Option<Event> {
        self.events.recv().await
    }
}

/// Every task of the server is boxed, so that tokio's generic code for a task is compiled once for them all.
fn spawn(sockets: Sockets, site: Arc<Site>) -> io::Result<JoinSet<()>> {
    let mut tasks = JoinSet::new();
    sockets.http.set_nonblocking(true)?;
    tasks.spawn(http::serve(TcpListener::from_std(sockets.http)?, site.clone()).boxed());
    if let Some(pxe) = sockets.pxe {
        let adopt =
            |socket: std::net::UdpSocket| socket.set_nonblocking(true).and_then(|()| UdpSocket::from_std(socket));
        tasks.spawn(udp::serve_dhcp(adopt(pxe.discover)?, Step::Discover, pxe.http, site.clone()).boxed());
        tasks.spawn(udp::serve_dhcp(adopt(pxe.confirm)?, Step::Confirm, pxe.http, site.clone()).boxed());
        tasks.spawn(udp::serve_tftp(adopt(pxe.tftp)?, *pxe.http.ip(), site.clone()).boxed());
    }
    let sender = site.clone();
    tasks.spawn(
        async move {
            loop {
                sender.send_configs().await;
                tokio::time::sleep(SEND_INTERVAL).await;
            }
        }
        .boxed(),
    );
    tasks.spawn(
        async move {
            loop {
                site.probe_all().await;
                tokio::time::sleep(PROBE_INTERVAL).await;
            }
        }
        .boxed(),
    );
    Ok(tasks)
}
