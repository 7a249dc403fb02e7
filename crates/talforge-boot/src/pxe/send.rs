//! Sending configs over the Talos API, to machines that have just booted from here.

use std::net::SocketAddr;

use futures::StreamExt;
use talforge_api::machine::{Error, apply_first};
use talforge_api::{Client, Error as Call};
use talforge_config::identity::TALOS_PORT;

use super::event::Event;
use super::roster::{Delivery, Entry, ListedMachine};
use super::site::{PROBES_AT_ONCE, Site};

impl Site {
    /// Tries once for each machine that waits for its config.
    pub(super) async fn send_configs(&self) {
        let entries = futures::stream::iter(self.roster.entries());
        entries.for_each_concurrent(PROBES_AT_ONCE, |entry| self.send_config(entry)).await;
    }

    async fn send_config(&self, entry: &Entry) {
        let (Some(peer), Some(Delivery::Api { config, address })) = (entry.expected_at(), &entry.machine.delivery)
        else {
            return;
        };
        let ListedMachine { node, mac, uuid, .. } = &entry.machine;
        // Talos mostly gets the lease that the firmware had. The project may know better.
        for address in address.iter().chain([&SocketAddr::from((peer, TALOS_PORT)).into()]) {
            match apply_first(&Client::maintenance(address, None), mac.as_deref(), uuid.as_deref(), config).await {
                Ok(_) => {
                    entry.note_config_sent();
                    let peer = address.host().parse().unwrap_or(peer);
                    return self.log.say(Event::ConfigServed { node: node.clone(), peer });
                }
                // It is still booting, or has booted with a config from its disk.
                Err(Error::Call(Call::Silent { .. } | Call::Configured { .. })) => {}
                Err(error) => {
                    self.log
                        .say_once(Event::LeftAlone { node: node.clone(), reason: talforge_api::with_causes(&error) });
                }
            }
        }
    }
}
