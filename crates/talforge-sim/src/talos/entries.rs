//! The resources of each type, made from a machine's state when they are asked for.

use std::net::IpAddr;

use serde_json::{Value, json};
use talforge_api::proto::common::{NetIp, NetIpPrefix};
use talforge_api::proto::specs::{self, Spec};

use super::messages;
use crate::Fault;
use crate::node::{Mode, Node};
use crate::release::Feature;
use crate::world::World;

/// One resource in both of its encodings. talosctl prints the second.
pub struct Entry {
    pub id: String,
    pub version: u64,
    pub proto: Vec<u8>,
    pub shown: Value,
}

pub fn entry(id: impl Into<String>, spec: &impl Spec, shown: Value) -> Entry {
    Entry { id: id.into(), version: 1, proto: spec.encode_to_vec(), shown }
}

pub fn machine_configs(_: &World, node: &Node) -> Vec<Entry> {
    let saved = if node.has(Feature::PersistentConfig) { node.boot.saved.as_ref() } else { None };
    let configs = [("persistent", saved), ("v1alpha1", node.boot.config.as_ref())];
    let configs = configs.into_iter().filter_map(|(id, config)| {
        let text = &config?.text;
        let spec = specs::MachineConfig { yaml_marshalled: text.clone().into() };
        Some(Entry { version: node.boot.config_version.max(1), ..entry(id, &spec, json!(text)) })
    });
    configs.collect()
}

pub fn machine_type(_: &World, node: &Node) -> Vec<Entry> {
    let name = node.boot.config.as_ref().map_or("unknown", |config| config.machine_type());
    let machine_type = match name {
        "unknown" => specs::ConfigType::Unknown,
        "init" => specs::ConfigType::Init,
        "controlplane" => specs::ConfigType::ControlPlane,
        _ => specs::ConfigType::Worker,
    };
    vec![entry("machine-type", &specs::MachineType { machine_type: machine_type.into() }, json!({"type": name}))]
}

pub fn machine_status(_: &World, node: &Node) -> Vec<Entry> {
    let status = node.boot.status.clone();
    let unmet: Vec<_> = status.unmet.iter().map(|unmet| json!({"name": unmet.name, "reason": unmet.reason})).collect();
    let shown = json!({"stage": status.stage.to_string(), "status": {"ready": status.ready, "unmetConditions": unmet}});
    let readiness = specs::Readiness { ready: status.ready, unmet_conditions: status.unmet };
    vec![entry("machine", &specs::MachineStatus { stage: status.stage.into(), status: Some(readiness) }, shown)]
}

pub fn version(_: &World, node: &Node) -> Vec<Entry> {
    let spec = specs::Version { version: node.boot.image.release.to_string() };
    vec![entry("version", &spec, json!({"name": "Talos", "version": spec.version}))]
}

pub fn boot_id(_: &World, node: &Node) -> Vec<Entry> {
    vec![entry("boot-id", &specs::BootId { boot_id: node.boot_id().to_owned() }, json!({"bootID": node.boot_id()}))]
}

pub fn extensions(_: &World, node: &Node) -> Vec<Entry> {
    let schematic = node.boot.image.schematic.iter().map(|id| {
        let metadata = Some(specs::ExtensionMetadata { name: "schematic".to_owned(), version: id.clone() });
        let spec = specs::ExtensionStatus { image: "0.sqsh".to_owned(), metadata };
        entry("0", &spec, json!({"image": spec.image, "metadata": {"name": "schematic", "version": id}}))
    });
    schematic.collect()
}

/// After the reboot, the controller finds Talos on the disk and says `installed`.
pub fn install_status(_: &World, node: &Node) -> Vec<Entry> {
    use specs::InstallPhase::{Installed, WaitingForReboot};
    let install = node.boot.config.as_ref().and_then(|config| config.install());
    let Some(install) = install.filter(|install| install.unattended && !node.machine.is_container()) else {
        return Vec::new();
    };
    let (image, phase, error) = match &node.boot.install {
        Some(status) => (status.image.clone(), status.phase, status.error.clone()),
        None => (install.image.unwrap_or_default(), Installed, String::new()),
    };
    let name =
        if phase == WaitingForReboot { "waiting-for-reboot".to_owned() } else { format!("{phase:?}").to_lowercase() };
    let shown = json!({"image": image, "phase": name, "error": error});
    vec![entry("unattended-install", &specs::UnattendedInstallStatus { image, phase: phase.into(), error }, shown)]
}

pub fn time_status(_: &World, node: &Node) -> Vec<Entry> {
    let sync_disabled = node.boot.config.as_ref().is_some_and(|config| config.time_servers().is_empty());
    let unhindered = node.boot.config.is_none() && !node.suffers(Fault::BlockTime);
    let spec = messages::TimeStatus { synced: node.boot.time_synced || unhindered, sync_disabled };
    vec![entry("node", &spec, json!({"synced": spec.synced, "syncDisabled": sync_disabled}))]
}

pub fn platform(_: &World, node: &Node) -> Vec<Entry> {
    let spec = specs::PlatformMetadata { platform: node.machine.platform.clone() };
    vec![entry("platformmetadata", &spec, json!({"platform": spec.platform}))]
}

/// Only `eth0` is a network card. The others are there for a client to tell from one.
pub fn links(_: &World, node: &Node) -> Vec<Entry> {
    use specs::LinkType::{Ether, Loopbck};
    let links = [
        ("bond0", Ether, "bond", "02:00:00:00:00:01"),
        ("eth0", Ether, "", node.machine.mac.as_str()),
        ("lo", Loopbck, "", "00:00:00:00:00:00"),
    ];
    let links = links.into_iter().map(|(name, link_type, kind, mac)| {
        let bytes: Vec<_> = mac.split(':').filter_map(|byte| u8::from_str_radix(byte, 16).ok()).collect();
        let device = |text: &str| if name == "eth0" { text.to_owned() } else { String::new() };
        let spec = specs::LinkStatus {
            r#type: link_type.into(),
            permanent_addr: if name == "eth0" { bytes.clone() } else { Vec::new() },
            hardware_addr: bytes,
            mtu: 1500,
            kind: kind.to_owned(),
            bus_path: device("0000:00:03.0"),
            driver: device("virtio_net"),
            link_state: kind.is_empty(),
        };
        entry(name, &spec, json!({"hardwareAddr": mac, "mtu": spec.mtu, "kind": kind, "linkState": spec.link_state}))
    });
    links.collect()
}

fn octets(node: &Node) -> Vec<u8> {
    match node.machine.address.ip() {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

pub fn addresses(_: &World, node: &Node) -> Vec<Entry> {
    let prefix = NetIpPrefix { prefix_length: 8 * octets(node).len() as i32, ip: octets(node) };
    let shown = json!({"addresses": [format!("{}/{}", node.machine.address.ip(), prefix.prefix_length)]});
    let spec = specs::NodeAddress { addresses: vec![prefix] };
    ["current", "default", "routed"].map(|id| entry(id, &spec, shown.clone())).into()
}

/// Without a config, only a cloud provider names a machine.
pub fn hostname(_: &World, node: &Node) -> Vec<Entry> {
    if node.boot.config.is_none() && node.machine.platform == "metal" {
        return Vec::new();
    }
    let domainname = node.fqdn().split_once('.').map(|(_, domain)| domain.to_owned()).unwrap_or_default();
    let spec = specs::HostnameStatus { hostname: node.hostname(), domainname };
    vec![entry("hostname", &spec, json!({"hostname": spec.hostname, "domainname": spec.domainname}))]
}

pub fn system_information(_: &World, node: &Node) -> Vec<Entry> {
    let spec = specs::SystemInformation {
        manufacturer: "talforge".to_owned(),
        product_name: "Simulated machine".to_owned(),
        serial_number: node.name().to_owned(),
        uuid: node.machine.uuid.clone(),
    };
    vec![entry("systeminformation", &spec, json!({"productName": spec.product_name, "uuid": spec.uuid}))]
}

pub fn nodename(_: &World, node: &Node) -> Vec<Entry> {
    let names = node.boot.config.iter().map(|config| {
        let spec = specs::Nodename { nodename: node.nodename(), skip_node_registration: config.skips_registration };
        entry("nodename", &spec, json!({"nodename": spec.nodename}))
    });
    names.collect()
}

pub fn node_status(_: &World, node: &Node) -> Vec<Entry> {
    let statuses = node.boot.registration.seen.iter().map(|seen| {
        let spec =
            specs::NodeStatus { nodename: node.nodename(), node_ready: seen.ready, unschedulable: seen.cordoned };
        entry(
            &spec.nodename,
            &spec,
            json!({"nodename": spec.nodename, "nodeReady": seen.ready, "unschedulable": seen.cordoned}),
        )
    });
    statuses.collect()
}

pub fn kubelet(_: &World, node: &Node) -> Vec<Entry> {
    let kubelet = &node.boot.kubelet.wanted;
    let specs = kubelet.image().into_iter().map(|image| {
        let entry = entry("kubelet", &specs::KubeletSpec { image: image.to_owned() }, json!({"image": image}));
        Entry { version: kubelet.version, ..entry }
    });
    specs.collect()
}

pub fn cluster_info(_: &World, node: &Node) -> Vec<Entry> {
    let infos = node.boot.config.iter().map(|config| {
        let spec = specs::ClusterInfo { cluster_id: config.cluster_id(), cluster_name: config.cluster_name() };
        entry("current", &spec, json!({"clusterId": spec.cluster_id, "clusterName": spec.cluster_name}))
    });
    infos.collect()
}

/// Those that answer with a certificate of the same CA.
pub fn cluster_members(world: &World, asked: &Node) -> Vec<Entry> {
    let peers = world
        .nodes
        .iter()
        .filter(|node| node.face.borrow().mode == Mode::Cluster && node.boot.issuer == asked.boot.issuer);
    let members = peers.map(|node| {
        let machine_type =
            if node.is_control_plane() { specs::MemberType::ControlPlane } else { specs::MemberType::Worker };
        let spec = specs::ClusterMember {
            node_id: node.machine.uuid.clone(),
            addresses: vec![NetIp { ip: octets(node) }],
            hostname: node.fqdn(),
            machine_type: machine_type.into(),
            operating_system: format!("Talos ({})", node.boot.image.release),
        };
        entry(node.nodename(), &spec, json!({"hostname": spec.hostname, "operatingSystem": spec.operating_system}))
    });
    members.collect()
}
