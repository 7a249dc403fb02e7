//! The client: how a call reaches a machine. The calls themselves are in the modules below, by subject.

mod addresses;
mod block;
mod call;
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

use std::fmt::{self, Debug};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use self::block::{BlockDevice, Volume};
pub use self::config::{Applied, ApplyMode};
pub(crate) use self::containers::{Container, reconcile};
pub use self::etcd::EtcdData;
pub(crate) use self::etcd::restore_failed;
pub use self::facts::{Link, Running, Service, is_kernel_boot_id};
pub use self::lifecycle::{Reset, Wipe};
pub use self::logs::LogSource;
pub(crate) use self::pods::{Exit, StaticPodStatus};
pub use self::pods::{PodState, WantedPod};
pub use self::pull::ImageStore;
pub use self::resources::{Component, ComponentConfig, KubeletState, Manifest, ManifestSource, Resource};
use crate::connection::Connection;
use crate::error::printable;
use crate::tls::Trust;
use crate::{Address, Credentials, Error, Fingerprint};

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
    /// Sent again, once, if the connection turns out to have died before the call.
    Reads,
    /// Sent once, on a new connection.
    Changes,
    /// Like `Changes`, with this much time for the answer.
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

    /// Of the machine itself, also when the calls go through others.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Closes the connection, of every clone too. The next call opens another.
    pub fn hang_up(&self) {
        self.connection.discard();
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
