//! Virtual machines for nodes with a `libvirt` setting, through `virsh`.
//!
//! Only what carries this project's mark is ever changed or removed.

mod address;
mod domain;
mod lifecycle;
mod mark;
mod network;
mod plan;
mod spec;
mod virsh;
mod xml;

use std::net::Ipv4Addr;

pub use self::address::{find_address, with_leased_addresses};
pub use self::domain::preview;
pub use self::plan::Step;
pub use self::spec::Spec;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("virsh is not installed: it comes with libvirt's client package (libvirt-clients or libvirt-client)")]
    NoVirsh,
    #[error("virsh {command} failed on {uri}: {message}")]
    Virsh { command: &'static str, uri: String, message: String },
    #[error("cannot read the XML that virsh printed")]
    Xml(#[from] roxmltree::Error),
    #[error(
        "the {kind} {name} exists, but talforge did not make it for {node}, and leaves it alone: rename one of them"
    )]
    NotOurs { kind: &'static str, name: String, node: String },
    #[error("the domain {name} has appeared since the plan was made: run the command again")]
    Appeared { name: String },
    #[error(
        "{uri} has no active storage pool {name}. Name another in libvirt.pool, or make and start it:\n  \
         virsh -c {uri} pool-define-as {name} dir --target /var/lib/libvirt/images\n  \
         virsh -c {uri} pool-start {name} --build"
    )]
    NoPool { name: String, uri: String },
    #[error(
        "{uri} has no active network {name}. Name another in libvirt.network, or start it:\n  \
         virsh -c {uri} net-start {name}"
    )]
    NoNetwork { name: String, uri: String },
    #[error("{node} cannot have the address {ip} in the network {network}: {reason}. Give the node another address")]
    AddressTaken { node: String, ip: Ipv4Addr, network: String, reason: String },
    #[error("the disk image of {node} takes {needed}: raise libvirt.diskSize")]
    DiskTooSmall { node: String, needed: String },
    #[error("cannot create {name} ({outcome})")]
    NotCreated {
        name: String,
        outcome: &'static str,
        #[source]
        cause: Box<Error>,
    },
    #[error(transparent)]
    Media(#[from] crate::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
