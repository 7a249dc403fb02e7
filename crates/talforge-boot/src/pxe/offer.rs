//! What a project puts on offer: each node's boot files and, on request, its config.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use aws_lc_rs::hmac;
use futures::FutureExt;
use talforge_api::{Address, Client, Error as Call};
use talforge_config::{Artifact, Config, Platform, Secrets};
use talforge_project::{Node, Project};

use super::roster::{Boot, Delivery, ListedMachine, Sighting};
use super::script::Arguments;
use super::site::Probe;
use super::{Error, Loaders, Server, Sockets};
use crate::userdata::{self, UserData};
use crate::{Asset, Image, Store, seed};

/// Holds every machine of the project, so that one which is not to boot is not taken for a stranger.
pub struct Offer {
    machines: Vec<ListedMachine>,
    addresses: HashMap<String, Address>,
}

impl Offer {
    /// Whether a request can be told to be this node's.
    pub fn recognises(node: &Node) -> bool {
        !node.pool && (node.mac.is_some() || node.uuid.is_some())
    }

    /// Fetches the boot files of `nodes` into the cache.
    pub async fn prepare(project: &Project, nodes: &[&Node], store: &Store) -> Result<Self, Error> {
        let wanted: HashSet<&str> = nodes.iter().map(|node| node.name.as_str()).collect();
        let mut fetched: Vec<(Image, Boot)> = Vec::new();
        let mut machines = Vec::new();
        for node in project.nodes.iter().filter(|node| !node.pool) {
            let (mac, uuid, arch) = (node.mac.clone(), node.uuid.clone(), node.settings.arch);
            let boots = wanted.contains(node.name.as_str()) && Self::recognises(node);
            let boot = if boots { Some(boot_of(node, store, &mut fetched).await?) } else { None };
            machines.push(ListedMachine {
                node: node.name.clone(),
                mac,
                uuid,
                arch,
                boot,
                delivery: None,
                is_awaited: false,
            });
        }
        let address = |node: &&Node| Some((node.name.clone(), Address::try_from(node.address.as_ref()?).ok()?));
        Ok(Self { machines, addresses: nodes.iter().filter_map(address).collect() })
    }

    /// Says that each machine will be sent its config once it is in maintenance mode, so that it boots here only once.
    pub fn await_installs(&mut self) {
        for machine in &mut self.machines {
            machine.is_awaited = true;
        }
    }

    /// Why a node cannot fetch its config from the server, if it cannot.
    pub fn obstacle_to_config(node: &Node) -> Option<&'static str> {
        match node.settings.platform {
            _ if node.pool => Some("it is a pool"),
            Platform::Nocloud => None,
            Platform::Metal if node.settings.secureboot => Some("a SecureBoot image takes no kernel arguments"),
            Platform::Metal => (!Self::recognises(node)).then_some("it has no mac or uuid"),
            _ => Some("Talos takes a config URL only on metal and nocloud"),
        }
    }

    /// Serves a node's config. For nocloud it gives the SMBIOS serial that sends the machine to `origin` for it.
    pub fn add_config(
        &mut self,
        node: &Node,
        config: &Config,
        secrets: &Secrets,
        origin: &str,
    ) -> Result<Option<String>, crate::Error> {
        let machine = self.machines.iter_mut().find(|machine| machine.node == node.name);
        let (Some(machine), None) = (machine, Self::obstacle_to_config(node)) else { return Ok(None) };
        if node.settings.platform == Platform::Metal {
            let text = config.to_yaml();
            machine.delivery = Some(if config.grub_builds_command_line() {
                let address = node.maintenance_address.as_ref().or(node.address.as_ref());
                let address = address.and_then(|address| Address::try_from(address).ok());
                Delivery::Api { config: text, address }
            } else {
                Delivery::KernelArgument { config: text }
            });
            return Ok(None);
        }
        let token = nocloud_token(secrets, &node.name);
        let url = format!("{origin}/nocloud/{token}/");
        machine.delivery = Some(Delivery::Nocloud { token, files: UserData::of_config(node, config).volume()? });
        Ok(Some(userdata::pointer(Platform::Nocloud, None, &seed::Identity::of(node), &url)?))
    }

    /// Call this inside a tokio runtime.
    pub fn serve(self, sockets: Sockets, loaders: Loaders) -> Result<Server, Error> {
        let addresses = self.addresses;
        let probe: Probe = Arc::new(move |node| sight(addresses.get(node).cloned()).boxed());
        Server::start(sockets, self.machines, loaders, probe)
    }
}

async fn boot_of(node: &Node, store: &Store, fetched: &mut Vec<(Image, Boot)>) -> Result<Boot, Error> {
    let image = Image::of(node);
    if let Some((_, boot)) = fetched.iter().find(|(known, _)| *known == image) {
        return Ok(boot.clone());
    }
    let unavailable = |source| Error::Assets { node: node.name.clone(), source };
    let fetch = async |asset| store.fetch(&image, asset).await.map_err(unavailable);
    let boot = if image.assets(Artifact::Pxe).map_err(unavailable)? == [Asset::Uki] {
        Boot::Uki(fetch(Asset::Uki).await?)
    } else {
        let line = fs_err::read_to_string(fetch(Asset::Cmdline).await?).map_err(|error| unavailable(error.into()))?;
        let arguments =
            Arguments::parse(&line).map_err(|source| Error::Arguments { node: node.name.clone(), source })?;
        Boot::Kernel { kernel: fetch(Asset::Kernel).await?, initramfs: fetch(Asset::Initramfs).await?, arguments }
    };
    fetched.push((image, boot.clone()));
    Ok(boot)
}

/// The same at every run, and no node can work out another's: only control planes have the key.
fn nocloud_token(secrets: &Secrets, node: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, [&*secrets.os.key, &*secrets.cluster_secret].concat().as_bytes());
    hex::encode(&hmac::sign(&key, format!("talforge nocloud {node}").as_bytes()).as_ref()[..16])
}

/// The handshake tells, so this needs no credentials.
async fn sight(address: Option<Address>) -> Sighting {
    let Some(address) = address else { return Sighting::Silent };
    match Client::maintenance(&address, None).version().await {
        Err(Call::Configured { .. }) => Sighting::Configured,
        // Up to v1.12 the maintenance API refuses to give its version.
        Ok(_) | Err(Call::Refused { .. }) => Sighting::Maintenance,
        Err(_) => Sighting::Silent,
    }
}
