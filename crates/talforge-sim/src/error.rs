//! Why the simulator cannot do what it was asked.

use std::net::SocketAddr;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{owner} is at {address}, but the simulator only uses loopback addresses")]
    NotLoopback { owner: String, address: SocketAddr },
    #[error("cannot listen on {address} for {owner}")]
    Listen { owner: String, address: SocketAddr, source: std::io::Error },
    #[error("the speed must be a number from 0.01 to 1000000")]
    Speed,
    #[error("`{0}` describes no disk: write a path, as in /dev/sdb or /dev/sdb,size:500GB,serial:S1")]
    Disk(String),
    #[error("there is no simulated machine named `{0}`")]
    UnknownMachine(String),
    #[error("{machine} refuses its config: {reason}")]
    Config { machine: String, reason: String },
    #[error("the simulated cluster did not come up: {0}")]
    Stuck(String),
    #[cfg(feature = "real-kubernetes")]
    #[error("cannot run {program}: {reason}")]
    Program { program: &'static str, reason: String },
    #[cfg(feature = "real-kubernetes")]
    #[error("cannot set up TLS")]
    Tls(#[source] Box<dyn std::error::Error + Send + Sync>),
}
