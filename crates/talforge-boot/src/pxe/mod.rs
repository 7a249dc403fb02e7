//! Network boot: proxyDHCP, TFTP and HTTP for the machines that a project lists.
//!
//! Firmware hears of iPXE by DHCP and loads it by TFTP. iPXE asks DHCP again, is sent to `/ipxe`, and runs the script
//! of its node.

mod dhcp;
mod event;
mod http;
mod identity;
mod loaders;
mod offer;
mod roster;
mod script;
mod send;
mod server;
mod site;
mod sockets;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod tftp;
mod udp;

use std::io;
use std::net::SocketAddr;

pub use self::event::Event;
pub use self::loaders::Loaders;
pub use self::offer::Offer;
pub use self::server::Server;
pub use self::sockets::{DEFAULT_PORT, Listen, Sockets};

/// Why the server cannot start. Once it runs, it reports trouble as an [`Event`] and goes on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system did not say which there are.
    #[error("cannot list the network interfaces")]
    Interfaces(#[source] io::Error),
    /// [`Listen`] picks no interface, which is a mistake in the command line.
    #[error("{problem}. This machine has: {known}")]
    NoInterface {
        /// What was asked for and is not there, as a sentence.
        problem: String,
        /// Each interface that has an IPv4 address, with that address.
        known: String,
    },
    /// Usually the port is busy, or needs root.
    #[error("cannot serve {protocol} on {address}{advice}")]
    Bind {
        /// `HTTP`, `proxyDHCP` or `TFTP`.
        protocol: &'static str,
        /// For proxyDHCP this may be the broadcast address.
        address: SocketAddr,
        /// Empty, or a space and a remedy in brackets.
        advice: &'static str,
        /// The system's refusal.
        source: io::Error,
    },
    /// The bound sockets cannot be handed to tokio.
    #[error("cannot start the boot server")]
    Start(#[source] io::Error),
    /// The image's kernel arguments cannot pass through iPXE unchanged.
    #[error("{node} cannot boot from the network")]
    Arguments {
        /// The first node that has this image.
        node: String,
        /// It names the argument and not its value, which may be a token.
        source: script::ArgumentError,
    },
    /// The platform has no PXE files, or they cannot be fetched.
    #[error("cannot get the boot files of {node}")]
    Assets {
        /// The first node that has this image.
        node: String,
        /// From the factory, the cache or the lock file.
        source: crate::Error,
    },
}
