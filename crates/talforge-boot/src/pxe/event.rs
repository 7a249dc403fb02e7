//! What the server reports while it runs.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};

use serde::ser::{SerializeStruct, Serializer};
use tokio::sync::mpsc;

use super::identity::ClientIdentity;

const QUEUE_LENGTH: usize = 1024;
/// How many complaints are remembered, so that each is made once.
const REMEMBERED: usize = 4096;

/// It prints as a line for the user, and serialises as a line of `serve --json`. No event holds a config or a token.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    /// Its firmware has been told to load iPXE.
    Offered {
        /// The node's name in the project.
        node: String,
        /// Such as `BIOS` or `UEFI on arm64`.
        firmware: String,
    },
    /// iPXE has been sent the script that loads Talos.
    Booting {
        /// The node's name in the project.
        node: String,
    },
    /// It counts as installed, so iPXE has been told to give way to the next boot device.
    #[serde(rename = "disk")]
    SentToDisk {
        /// The node's name in the project.
        node: String,
    },
    /// The node's secrets have been handed out, in clear text.
    #[serde(rename = "config")]
    ConfigServed {
        /// The node's name in the project.
        node: String,
        /// Whoever had the token. Nothing proves that it was the node.
        peer: IpAddr,
    },
    /// A machine that the project does not list. It gets no answer.
    #[serde(serialize_with = "serialize_unknown")]
    Unknown(ClientIdentity),
    /// A listed machine that gets no answer.
    LeftAlone {
        /// The node's name in the project.
        node: String,
        /// Such as an architecture that is not the node's.
        reason: String,
    },
    /// A request that is malformed, or is for something that is not served.
    Refused {
        /// `DHCP`, `TFTP` or `HTTP`.
        protocol: &'static str,
        /// `0.0.0.0` for a DHCP client that has no address yet.
        peer: IpAddr,
        /// It quotes no text of the request.
        reason: String,
    },
}

/// With the entry that the project would need for it.
fn serialize_unknown<S: Serializer>(machine: &ClientIdentity, serializer: S) -> Result<S::Ok, S::Error> {
    let mut fields = serializer.serialize_struct("Unknown", 3)?;
    fields.serialize_field("mac", &machine.mac)?;
    fields.serialize_field("uuid", &machine.uuid)?;
    fields.serialize_field("entry", &machine.node_entry())?;
    fields.end()
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Offered { node, firmware } => write!(f, "{node}: offered iPXE for {firmware}"),
            Self::Booting { node } => write!(f, "{node}: booting from the network"),
            Self::SentToDisk { node } => {
                write!(f, "{node}: already installed, booting from disk (if that is empty, restart it in two minutes)")
            }
            Self::ConfigServed { node, peer } => write!(f, "{node}: config sent to {peer}"),
            Self::Unknown(machine) => {
                let entry = machine.node_entry();
                write!(
                    f,
                    "unknown machine {machine}, left alone. To boot it, add to nodes in talforge.yaml:\n  {entry}"
                )
            }
            Self::LeftAlone { node, reason } => write!(f, "{node}: left alone: {reason}"),
            Self::Refused { protocol, peer, reason } => write!(f, "refused {protocol} from {peer}: {reason}"),
        }
    }
}

/// Drops events rather than wait for a slow reader: a full pipe must not stop machines from booting.
pub(super) struct Log {
    sender: mpsc::Sender<Event>,
    said: Mutex<HashSet<Event>>,
}

impl Log {
    pub fn new() -> (Self, mpsc::Receiver<Event>) {
        let (sender, receiver) = mpsc::channel(QUEUE_LENGTH);
        (Self { sender, said: Mutex::default() }, receiver)
    }

    pub fn say(&self, event: Event) {
        let _ = self.sender.try_send(event);
    }

    /// For what firmware repeats every few seconds.
    pub fn say_once(&self, event: Event) {
        let mut said = self.said.lock().unwrap_or_else(PoisonError::into_inner);
        // Anyone on the network can make up new complaints, so the set must not grow without end.
        if said.len() >= REMEMBERED {
            said.clear();
        }
        if said.insert(event.clone()) {
            self.say(event);
        }
    }

    pub fn refused(&self, protocol: &'static str, peer: IpAddr, reason: impl ToString) {
        self.say_once(Event::Refused { protocol, peer, reason: reason.to_string() });
    }
}
