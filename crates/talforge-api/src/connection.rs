//! One HTTP/2 connection to a machine, made on first use and made again after it breaks.

use std::time::Duration;

use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncBufReadExt;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;
use tonic::body::Body;

use crate::tls::{Handshake, Trust};
use crate::{Address, Error, Result};

#[derive(Clone)]
pub(crate) struct Channel {
    pub sender: http2::SendRequest<Body>,
    pub dialled: Address,
    /// It was open before this call, so it may have died unnoticed.
    pub reused: bool,
}

pub(crate) struct Connection {
    /// The machine itself, or the control planes that lead to it.
    endpoints: Vec<Address>,
    trust: Trust,
    open: Mutex<Option<Channel>>,
}

impl Connection {
    pub fn new(endpoints: Vec<Address>, trust: Trust) -> Self {
        Self { endpoints, trust, open: Mutex::new(None) }
    }

    /// The open channel, or a new one to the first endpoint that completes a handshake.
    pub async fn channel(&self, timeout: Duration) -> Result<Channel> {
        let asked = tokio::time::Instant::now();
        let mut open = self.open.lock().await;
        if let Some(channel) = open.clone().filter(|channel| !channel.sender.is_closed()) {
            return Ok(Channel { reused: true, ..channel });
        }
        // Calls that queued behind a dial that failed share its deadline, or their waits would add up.
        let left = timeout.saturating_sub(asked.elapsed());
        let dials = self.endpoints.iter().map(|address| {
            Box::pin(async move {
                let dial = tokio::time::timeout(left, self.dial(address)).await;
                dial.unwrap_or_else(|_| Err(unreached(address, "connecting timed out")))
            })
        });
        let (channel, _) = futures::future::select_ok(dials).await?;
        tracing::debug!("{}: connected ({} ms)", channel.dialled, asked.elapsed().as_millis());
        Ok(open.insert(channel).clone())
    }

    pub fn discard(&self) {
        // If the lock is taken, another call is already replacing the channel.
        if let Ok(mut open) = self.open.try_lock() {
            *open = None;
        }
    }

    async fn dial(&self, address: &Address) -> Result<Channel> {
        let socket = connect(address).await.map_err(|error| unreached(address, &reason(&error)))?;
        let handshake = Handshake::new(self.trust.clone(), address.clone());
        let config = handshake.config().map_err(|error| unreached(address, &error.to_string()))?;
        let secured = async {
            let mut stream = TlsConnector::from(config).connect(address.server_name(), socket).await?;
            // In TLS 1.3 our certificate is judged after our side of the handshake is done. An HTTP/2 server speaks
            // first, so its first bytes are either its settings or the refusal.
            stream.fill_buf().await?;
            Ok(stream)
        };
        let stream = secured.await.map_err(|error| handshake.explain(&error))?;
        let (sender, driver) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream))
            .await
            .map_err(|error| unreached(address, &error.to_string()))?;
        tokio::spawn(driver);
        Ok(Channel { sender, dialled: address.clone(), reused: false })
    }
}

async fn connect(address: &Address) -> std::io::Result<TcpStream> {
    let socket = TcpStream::connect((address.host(), address.port())).await?;
    socket.set_nodelay(true)?;
    // A machine that reboots by kexec closes nothing, and Talos drops clients that send HTTP/2 pings.
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    Ok(socket)
}

fn reason(error: &std::io::Error) -> String {
    let text = error.to_string().to_lowercase();
    text.split(" (os error").next().unwrap_or_default().to_owned()
}

fn unreached(address: &Address, reason: &str) -> Error {
    Error::Silent { address: address.clone(), reason: reason.to_owned(), sent: false }
}
