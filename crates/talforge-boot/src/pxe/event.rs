//! What the server reports while it runs.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};

use serde_json::json;
use tokio::sync::mpsc;

use super::identity::ClientIdentity;

const QUEUE_LENGTH: usize = 1024;
/// How many complaints are remembered, so that each is made once.
const REMEMBERED: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    /// Its firmware has been told to load iPXE.
    Offered {
        node: String,
        firmware: String,
    },
    Booting {
        node: String,
    },
    SentToDisk {
        node: String,
    },
    ConfigServed {
        node: String,
        peer: IpAddr,
    },
    Unknown(ClientIdentity),
    /// A listed machine that gets no answer.
    LeftAlone {
        node: String,
        reason: String,
    },
    Refused {
        protocol: &'static str,
        peer: IpAddr,
        reason: String,
    },
}

impl Event {
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Offered { node, firmware } => json!({"event": "offered", "node": node, "firmware": firmware}),
            Self::Booting { node } => json!({"event": "booting", "node": node}),
            Self::SentToDisk { node } => json!({"event": "disk", "node": node}),
            Self::ConfigServed { node, peer } => json!({"event": "config", "node": node, "peer": peer}),
            Self::Unknown(machine) => {
                json!({"event": "unknown", "mac": machine.mac, "uuid": machine.uuid, "entry": machine.node_entry()})
            }
            Self::LeftAlone { node, reason } => json!({"event": "left-alone", "node": node, "reason": reason}),
            Self::Refused { protocol, peer, reason } => {
                json!({"event": "refused", "protocol": protocol, "peer": peer, "reason": reason})
            }
        }
    }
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
