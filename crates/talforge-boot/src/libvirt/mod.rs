//! Virtual machines for nodes with a `libvirt` setting, through `virsh`.
//!
//! Only what carries this project's mark is ever changed or removed.

mod address;
mod domain;
mod lifecycle;
mod mark;
mod network;
mod plan;
mod seed;
mod spec;
mod virsh;
mod xml;

use std::net::Ipv4Addr;

pub use self::address::{find_address, leased_addresses};
pub use self::domain::preview;
pub use self::plan::Step;
pub use self::seed::eject_seed;
pub use self::spec::Spec;

/// Why a machine cannot be planned, made or removed. A message does not repeat its source.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no `virsh` on the `PATH`.
    #[error("virsh is not installed: it comes with libvirt's client package (libvirt-clients or libvirt-client)")]
    NoVirsh,
    /// virsh ran and failed, which includes not reaching the host.
    #[error("virsh {command} failed on {uri}: {message}")]
    Virsh {
        /// Without its flags.
        command: &'static str,
        /// The node's `libvirt.uri`.
        uri: String,
        /// Its standard error, on one line.
        message: String,
    },
    /// A domain whose mark cannot be read does not give this: it counts as somebody else's.
    #[error("cannot read the XML that virsh printed")]
    Xml(#[from] roxmltree::Error),
    /// A name that the machine needs is taken by something without this node's mark.
    #[error(
        "the {kind} {name} exists, but talforge did not make it for {node}, and leaves it alone: rename one of them"
    )]
    NotOurs {
        /// `domain` or `volume`.
        kind: &'static str,
        /// In libvirt.
        name: String,
        /// In the project.
        node: String,
    },
    /// Another run was quicker. Nothing of its domain has been touched.
    #[error("the domain {name} has appeared since the plan was made: run the command again")]
    Appeared {
        /// See [`Spec::domain`].
        name: String,
    },
    /// talforge makes and starts no pool, since the host's other machines share it.
    #[error(
        "{uri} has no active storage pool {name}. Name another in libvirt.pool, or make and start it:\n  \
         virsh -c {uri} pool-define-as {name} dir --target /var/lib/libvirt/images\n  \
         virsh -c {uri} pool-start {name} --build"
    )]
    NoPool {
        /// The node's `libvirt.pool`.
        name: String,
        /// The node's `libvirt.uri`.
        uri: String,
    },
    /// talforge makes and starts no network either.
    #[error(
        "{uri} has no active network {name}. Name another in libvirt.network, or start it:\n  \
         virsh -c {uri} net-start {name}"
    )]
    NoNetwork {
        /// The node's `libvirt.network`.
        name: String,
        /// The node's `libvirt.uri`.
        uri: String,
    },
    /// The node's address is in the network's subnet, and cannot be reserved for its MAC.
    #[error("{node} cannot have the address {ip} in the network {network}: {reason}. Give the node another address")]
    AddressTaken {
        /// Its name in the project.
        node: String,
        /// The node's `address`.
        ip: Ipv4Addr,
        /// The node's `libvirt.network`.
        network: String,
        /// What stands in the way, such as another machine's lease.
        reason: String,
    },
    /// This shows only once the image is unpacked, but before the domain is defined.
    #[error("the disk image of {node} takes {needed}: raise libvirt.diskSize")]
    DiskTooSmall {
        /// Its name in the project.
        node: String,
        /// With its unit, such as `11 GiB`.
        needed: String,
    },
    /// A step failed after the domain was defined, and talforge has tried to remove it again.
    #[error("cannot create {name} ({outcome})")]
    NotCreated {
        /// See [`Spec::domain`].
        name: String,
        /// Whether the removal worked, in words.
        outcome: &'static str,
        /// The failure of the step, and not that of the removal.
        #[source]
        cause: Box<Error>,
    },
    /// The image cannot be fetched, or the seed cannot be made.
    #[error(transparent)]
    Media(#[from] crate::Error),
    /// Trouble with a local file, or with starting virsh.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
