//! Why the simulator cannot do what it was asked.

use std::net::SocketAddr;

/// A mistake in the options or the configs, or a port that is taken. A simulated failure is never one of these: it
/// reaches a client through the protocol.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A simulated machine must never take the place of a real one on a network.
    #[error("{owner} is at {address}, but the simulator only uses loopback addresses")]
    NotLoopback {
        /// The name of a machine, or the Kubernetes API.
        owner: String,
        /// Where it was to answer.
        address: SocketAddr,
    },
    /// An address could not be bound.
    #[error("cannot listen on {address} for {owner}{}", lacking(source))]
    Listen {
        /// The name of a machine, or the Kubernetes API.
        owner: String,
        /// As it was asked for, so its port may be 0.
        address: SocketAddr,
        /// What the system said.
        source: std::io::Error,
    },
    /// The speed is outside [`crate::Options::SPEEDS`].
    #[error("the speed must be a number from 0.01 to 1000000")]
    Speed,
    /// This one of [`crate::Machine::disks`] makes no sense.
    #[error("`{0}` describes no disk: write a path, as in /dev/sdb or /dev/sdb,size:500GB,serial:S1")]
    Disk(String),
    /// No machine has this name.
    #[error("there is no simulated machine named `{0}`")]
    UnknownMachine(String),
    /// A config for [`crate::Simulator::provision`] is not valid on the release that its machine runs.
    #[error("{machine} refuses its config: {reason}")]
    Config {
        /// Its name.
        machine: String,
        /// What decoding or validation found.
        reason: String,
    },
    /// Provisioning cannot end, or did not end in time, for this reason.
    #[error("the simulated cluster did not come up: {0}")]
    Stuck(String),
    /// A program of [`crate::RealKubernetes`] did not come up.
    #[cfg(feature = "real-kubernetes")]
    #[error("cannot run {program}: {reason}")]
    Program {
        /// As it is looked up in `PATH`.
        program: &'static str,
        /// Why it did not start, or the last line of its log.
        reason: String,
    },
    /// No client certificate could be made from the Kubernetes CA.
    #[cfg(feature = "real-kubernetes")]
    #[error("cannot set up TLS")]
    Tls(#[source] Box<dyn std::error::Error + Send + Sync>),
}

/// Linux and Windows answer at all of 127.0.0.0/8, and macOS only at its first address.
fn lacking(error: &std::io::Error) -> &'static str {
    match error.kind() {
        std::io::ErrorKind::AddrNotAvailable if cfg!(target_os = "macos") => {
            " (macOS has only 127.0.0.1, so give each machine a port of its own there)"
        }
        _ => "",
    }
}
