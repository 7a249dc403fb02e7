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

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot list the network interfaces")]
    Interfaces(#[source] io::Error),
    #[error("{problem}. This machine has: {known}")]
    NoInterface { problem: String, known: String },
    #[error("cannot serve {protocol} on {address}{advice}")]
    Bind { protocol: &'static str, address: SocketAddr, advice: &'static str, source: io::Error },
    #[error("cannot start the boot server")]
    Start(#[source] io::Error),
    #[error("{node} cannot boot from the network")]
    Arguments { node: String, source: script::ArgumentError },
    #[error("cannot get the boot files of {node}")]
    Assets { node: String, source: crate::Error },
}
