//! The answer to each DHCP and HTTP request, apart from how it travels.

use std::net::{IpAddr, SocketAddrV4};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::StreamExt;
use futures::future::BoxFuture;
use hyper::StatusCode;

use super::dhcp::{self, Agent, Firmware, Step};
use super::event::{Event, Log};
use super::identity::ClientIdentity;
use super::loaders::Loaders;
use super::roster::{Boot, BootDevice, Delivery, Entry, Roster, Sighting};
use super::script;

/// A machine waits for this before it gets its script.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const PROBES_AT_ONCE: usize = 64;
const UKI_NEEDS_UEFI: &str = "it boots by BIOS, and its SecureBoot image needs UEFI";

/// Asks the Talos API of the node with this name.
pub(super) type Probe = Arc<dyn Fn(&str) -> BoxFuture<'static, Sighting> + Send + Sync>;

pub(super) struct Site {
    pub roster: Roster,
    pub loaders: Loaders,
    pub probe: Probe,
    pub log: Log,
}

pub(super) struct HttpRequest<'a> {
    pub peer: IpAddr,
    /// The host and port under which the client reached us.
    pub authority: &'a str,
    pub path: &'a str,
    pub query: &'a str,
    /// A HEAD request, which must use up nothing.
    pub is_head: bool,
}

pub(super) enum Content {
    Text(Bytes),
    Program(Bytes),
    File(PathBuf),
}

pub(super) struct Refusal(pub StatusCode, pub &'static str);

const NOT_FOUND: Refusal = Refusal(StatusCode::NOT_FOUND, "no such file");

impl Site {
    pub async fn probe_all(&self) {
        let entries = futures::stream::iter(self.roster.entries());
        entries.for_each_concurrent(PROBES_AT_ONCE, |entry| self.probe(entry)).await;
    }

    async fn probe(&self, entry: &Entry) {
        let sighting = tokio::time::timeout(PROBE_TIMEOUT, (self.probe)(&entry.machine.node)).await;
        entry.record(sighting.unwrap_or(Sighting::Silent));
    }

    /// The reply to a packet that is at the `expected` step. DHCP has no way to refuse but silence.
    pub fn answer_dhcp(&self, packet: &[u8], peer: IpAddr, expected: Step, http: SocketAddrV4) -> Option<Vec<u8>> {
        let parsed = dhcp::Request::parse(packet).inspect_err(|why| self.log.refused("DHCP", peer, why));
        let request = parsed.ok()?.filter(|request| request.step == expected)?;
        let file = self.boot_file(&request, http).map_err(|event| self.log.say_once(event)).ok()?;
        request.reply(*http.ip(), &file)
    }

    fn boot_file(&self, request: &dhcp::Request, http: SocketAddrV4) -> Result<String, Event> {
        let identity = request.identity();
        let (entry, boot) = self.roster.recognise(&identity)?;
        let left_alone = |reason| Event::LeftAlone { node: entry.machine.node.clone(), reason };
        let firmware =
            request.firmware.map_err(|code| left_alone(format!("Talos does not run on architecture type {code}")))?;
        if firmware == Firmware::Bios && matches!(boot, Boot::Uki(_)) {
            return Err(left_alone(UKI_NEEDS_UEFI.to_owned()));
        }
        let loader = self.loaders.name_for(firmware).ok_or_else(|| {
            left_alone(format!("there is no iPXE program for {firmware}: install the ipxe package, or give --ipxe DIR"))
        });
        if request.agent != Agent::Ipxe && loader.is_ok() {
            self.log.say_once(Event::Offered { node: entry.machine.node.clone(), firmware: firmware.to_string() });
        }
        Ok(match request.agent {
            Agent::PxeRom => loader?.to_owned(),
            Agent::HttpRom => format!("http://{http}/loaders/{}", loader?),
            Agent::Ipxe => {
                let (mac, uuid) = (identity.mac.unwrap_or_default(), identity.uuid.unwrap_or_default());
                format!("http://{http}/ipxe?mac={}&uuid={uuid}", mac.replace(':', "-"))
            }
        })
    }

    /// Paths are compared with names that we made. No part of one reaches the file system.
    pub async fn answer_http(&self, request: &HttpRequest<'_>) -> Result<Content, Refusal> {
        let text = |bytes: &[u8]| Content::Text(Bytes::copy_from_slice(bytes));
        let config_served = |node: &str| self.log.say(Event::ConfigServed { node: node.into(), peer: request.peer });
        match request.path.split('/').collect::<Vec<_>>()[..] {
            ["", "boot.ipxe"] => Ok(text(script::ENTRY.as_bytes())),
            ["", "ipxe"] => Ok(text(self.script(request).await?.as_bytes())),
            ["", "loaders", name] => self.loaders.get(name).map(Content::Program).ok_or(NOT_FOUND),
            ["", "assets", node, name] => self.asset(node, name).map(Content::File).ok_or(NOT_FOUND),
            ["", "config", token] if !request.is_head => {
                let (node, config) = self.roster.take_config(token).ok_or(NOT_FOUND)?;
                config_served(node);
                Ok(text(config.as_bytes()))
            }
            ["", "nocloud", token, name] if !request.is_head => {
                let (node, file) = self.roster.nocloud_file(token, name).ok_or(NOT_FOUND)?;
                if name == "user-data" {
                    config_served(node);
                }
                Ok(text(file))
            }
            _ => Err(NOT_FOUND),
        }
    }

    fn asset(&self, node: &str, name: &str) -> Option<PathBuf> {
        match (self.roster.named(node)?.machine.boot.as_ref()?, name) {
            (Boot::Kernel { kernel: path, .. }, script::KERNEL)
            | (Boot::Kernel { initramfs: path, .. }, script::INITRAMFS)
            | (Boot::Uki(path), script::UKI) => Some(path.clone()),
            _ => None,
        }
    }

    async fn script(&self, request: &HttpRequest<'_>) -> Result<String, Refusal> {
        let identity =
            ClientIdentity::from_query(request.query).map_err(|why| Refusal(StatusCode::BAD_REQUEST, why))?;
        let (entry, boot) = self.roster.recognise(&identity).map_err(|event| {
            self.log.say_once(event);
            Refusal(StatusCode::NOT_FOUND, "this machine is not one to boot")
        })?;
        // With the site's own DHCP server, this is where the firmware first shows.
        if matches!(boot, Boot::Uki(_)) && request.query.split('&').any(|pair| pair == "platform=pcbios") {
            self.log.say_once(Event::LeftAlone { node: entry.machine.node.clone(), reason: UKI_NEEDS_UEFI.to_owned() });
            return Err(Refusal(StatusCode::NOT_FOUND, "this machine is not one to boot"));
        }
        // UEFI HTTP boot and proxies ask with HEAD first, which is no boot.
        if request.is_head {
            return Ok(String::new());
        }
        let node = entry.machine.node.clone();
        self.probe(entry).await;
        if entry.choose_device(Instant::now()) == BootDevice::Disk {
            self.log.say(Event::SentToDisk { node });
            return Ok(script::BOOT_FROM_DISK.to_owned());
        }
        let folder = format!("http://{}/assets/{node}", request.authority);
        self.log.say(Event::Booting { node });
        entry.expect_at(request.peer);
        Ok(match boot {
            Boot::Uki(_) => script::boot_uki(&folder),
            Boot::Kernel { arguments, .. } => {
                script::boot_kernel(&folder, arguments, config_url(entry, request.authority)?.as_deref())
            }
        })
    }
}

/// A new token for each boot, so that a URL which was overheard or has been used opens nothing later.
fn config_url(entry: &Entry, authority: &str) -> Result<Option<String>, Refusal> {
    if !matches!(entry.machine.delivery, Some(Delivery::KernelArgument { .. })) {
        return Ok(None);
    }
    let mut random = [0; 16];
    aws_lc_rs::rand::fill(&mut random).map_err(|_| Refusal(StatusCode::INTERNAL_SERVER_ERROR, "no random numbers"))?;
    let token = hex::encode(random);
    let url = format!("http://{authority}/config/{token}");
    entry.open_config(token);
    Ok(Some(url))
}
