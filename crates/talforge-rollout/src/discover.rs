//! The disks and links of a machine in maintenance mode: what a project needs to know before it can list it.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde::Serialize;
use talforge_api::{Address, Client, DiskType, Fingerprint};
use talforge_config::Version;

use crate::observe::MACHINES_AT_ONCE;

/// What a machine in maintenance mode has.
#[derive(Serialize)]
pub struct Hardware {
    /// Releases before v1.10 do not tell.
    pub talos: Option<Version>,
    /// Its SMBIOS UUID, for the node's `uuid`.
    pub uuid: Option<String>,
    /// Without the loop devices of the boot image.
    pub disks: Vec<Disk>,
    /// Only physical ones.
    pub links: Vec<Link>,
}

/// A disk, with what a selector can match.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    /// Such as `/dev/sda`, which may change from one boot to the next.
    pub path: String,
    /// In bytes.
    pub size: u64,
    /// `ssd`, `hdd`, `nvme`, `sd`, `cd` or `unknown`.
    pub kind: &'static str,
    /// Empty if the disk does not tell, like the next three.
    pub model: String,
    /// Its serial number.
    pub serial: String,
    /// Its World Wide Identifier.
    pub wwid: String,
    /// Where it is plugged in.
    pub bus_path: String,
    /// Talos cannot be installed on it.
    pub read_only: bool,
    /// Talos is installed on it.
    pub system: bool,
}

/// A network card's port.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    /// The kernel's, such as `eth0`.
    pub name: String,
    /// The card's own, for the node's `mac`.
    pub mac: Option<String>,
    /// It has a carrier.
    pub up: bool,
    /// In bytes.
    pub mtu: u32,
    /// Such as `virtio_net`.
    pub driver: String,
    /// Where the card is plugged in.
    pub bus_path: String,
}

/// Only reads, and only from a machine that asks for no client certificate.
pub async fn discover(
    addresses: &[Address],
    fingerprint: Option<Fingerprint>,
    timeout: Duration,
) -> Vec<talforge_api::Result<Hardware>> {
    stream::iter(addresses)
        .map(|address| hardware(address, fingerprint, timeout))
        .buffered(MACHINES_AT_ONCE)
        .collect()
        .await
}

async fn hardware(
    address: &Address,
    fingerprint: Option<Fingerprint>,
    timeout: Duration,
) -> talforge_api::Result<Hardware> {
    let client = Client::maintenance(address, fingerprint).with_timeout(timeout);
    let (talos, identity, disks, links) =
        tokio::try_join!(client.release(), client.identity(), client.disks(), client.links())?;
    let disks = disks.into_iter().filter(|disk| !disk.device_name.starts_with("/dev/loop")).map(|disk| Disk {
        kind: match disk.r#type() {
            DiskType::Ssd => "ssd",
            DiskType::Hdd => "hdd",
            DiskType::Nvme => "nvme",
            DiskType::Sd => "sd",
            DiskType::Cd => "cd",
            DiskType::Unknown => "unknown",
        },
        path: disk.device_name,
        size: disk.size,
        model: disk.model,
        serial: disk.serial,
        wwid: disk.wwid,
        bus_path: disk.bus_path,
        read_only: disk.readonly,
        system: disk.system_disk,
    });
    let links = links.into_iter().filter(|link| link.physical).map(|link| Link {
        name: link.name,
        mac: link.permanent_mac.or(link.mac),
        up: link.up,
        mtu: link.mtu,
        driver: link.driver,
        bus_path: link.bus_path,
    });
    Ok(Hardware { talos, uuid: identity.uuid, disks: disks.collect(), links: links.collect() })
}
