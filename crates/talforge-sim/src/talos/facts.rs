//! The calls that only read: version, disks, services, files, events and the kubeconfig.

use std::io::Write;

use futures::StreamExt;
use prost::Message;
use talforge_api::proto::common::Data;
use talforge_api::proto::{machine, storage};
use talforge_config::{KeyPair, Secrets};
use talforge_secrets::Kubeconfig;
use talforge_secrets::pki::YEAR;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

use super::dispatch::{Answer, Context};
use super::wire::Reply;
use crate::config::NodeConfig;
use crate::etcd::Service;
use crate::node::Node;

const ETCD_DATA: &str = "/var/lib/etcd";

pub fn version(context: &mut Context, (): ()) -> Answer<machine::Version> {
    let features = (!context.in_maintenance()).then_some(machine::FeaturesInfo { rbac: true });
    let node = context.node();
    let (tag, arch, name) =
        (node.boot.image.release.to_string(), node.machine.arch.clone(), node.machine.platform.clone());
    let mode = if name == "metal" { "metal" } else { "cloud" }.to_owned();
    Ok(machine::Version {
        version: Some(machine::VersionInfo { tag, sha: "simulated".to_owned(), os: "linux".to_owned(), arch }),
        platform: Some(machine::PlatformInfo { name, mode }),
        features,
    })
}

pub fn disks(context: &mut Context, (): ()) -> Answer<storage::Disks> {
    Ok(storage::Disks { disks: disks_of(context.node()) })
}

pub fn disks_of(node: &Node) -> Vec<storage::Disk> {
    let unlisted = node.disk.device.iter().filter(|device| !node.machine.disks.contains(device));
    let disks = node.machine.disks.iter().chain(unlisted).enumerate().map(|(position, device)| storage::Disk {
        size: 64 << 30,
        model: "Simulated disk".to_owned(),
        device_name: device.clone(),
        serial: format!("{}-{position}", node.machine.mac.replace(':', "")),
        r#type: storage::DiskType::Ssd.into(),
        bus_path: format!("/pci0000:00/0000:00:{:02x}.0", position + 4),
        system_disk: node.disk.device.as_ref() == Some(device),
        ..storage::Disk::default()
    });
    disks.collect()
}

pub fn services(context: &mut Context, (): ()) -> Answer<machine::ServiceList> {
    let node = context.node();
    let boot = &node.boot;
    let process = |id, running: bool, healthy| (id, if running { "Running" } else { "Waiting" }, healthy, "");
    let mut services = vec![process("apid", true, true), process("machined", true, true)];
    if boot.cri || boot.etcd == Service::Finished {
        services.push(process("cri", boot.cri, boot.cri));
        services.push(process("kubelet", boot.kubelet.running.is_some(), boot.kubelet.ready));
    }
    if node.is_control_plane() && boot.etcd != Service::Waiting {
        let (state, message) = match boot.etcd {
            Service::Running => ("Running", ""),
            Service::Waiting | Service::Preparing => ("Preparing", "Running pre state"),
            Service::Finished => ("Finished", ""),
            Service::Failed(reason) => ("Failed", reason),
        };
        services.push(("etcd", state, boot.health.is_some_and(|health| health.etcd), message));
        services.push(process("trustd", true, true));
    }
    services.sort();
    let services = services.into_iter().map(|(id, state, healthy, message)| {
        let event = machine::ServiceEvent { msg: message.to_owned(), state: state.to_owned(), ts: Some(now()) };
        let health = machine::ServiceHealth {
            unknown: state != "Running",
            healthy,
            last_message: String::new(),
            last_change: Some(now()),
        };
        let events = Some(machine::ServiceEvents { events: vec![event] });
        machine::ServiceInfo { id: id.to_owned(), state: state.to_owned(), events, health: Some(health) }
    });
    Ok(machine::ServiceList { services: services.collect() })
}

pub fn now() -> prost_types::Timestamp {
    std::time::SystemTime::now().into()
}

fn no_such_file(path: &str) -> Status {
    Status::unknown(format!("stat {path}: no such file or directory"))
}

pub fn list(context: &mut Context, request: machine::ListRequest) -> Answer<Vec<machine::FileInfo>> {
    context.detail.clone_from(&request.root);
    let node = context.node();
    if request.root.trim_end_matches('/') != ETCD_DATA || !node.is_control_plane() || node.boot.etcd == Service::Waiting
    {
        return Err(no_such_file(&request.root));
    }
    let entries = [(ETCD_DATA.to_owned(), ".")]
        .into_iter()
        .chain(node.disk.etcd.map(|_| (format!("{ETCD_DATA}/member"), "member")));
    let folder = |(name, relative): (_, &str)| machine::FileInfo {
        name,
        is_dir: true,
        error: String::new(),
        relative_name: relative.into(),
    };
    Ok(entries.map(folder).collect())
}

pub fn read(context: &mut Context, request: machine::ReadRequest) -> Answer<Vec<Data>> {
    context.detail.clone_from(&request.path);
    let node = context.node();
    let text = match request.path.as_str() {
        "/proc/sys/kernel/random/boot_id" => Some(format!("{}\n", node.boot.id)),
        "/system/state/config.yaml" => node.disk.config.as_ref().map(|config| config.text.clone()),
        _ => None,
    };
    Ok(vec![Data { bytes: text.ok_or_else(|| no_such_file(&request.path))?.into() }])
}

/// Opens with an empty marker, and then the history that was asked for.
pub fn events(context: &mut Context, request: machine::EventsRequest) -> Reply {
    let boot = &mut context.node().boot;
    let skipped = usize::try_from(request.tail_events).map_or(0, |tail| boot.events.len().saturating_sub(tail));
    let history: Vec<_> = boot.events.iter().skip(skipped).cloned().collect();
    let (sender, receiver) = mpsc::unbounded_channel();
    boot.watchers.push(sender);
    let actor = request.with_actor_id;
    let wanted = move |event: &machine::Event| std::future::ready(actor.is_empty() || event.actor_id == actor);
    let events = futures::stream::iter(history).chain(UnboundedReceiverStream::new(receiver)).filter(wanted);
    Reply::Endless(futures::stream::iter([Vec::new()]).chain(events.map(|event| event.encode_to_vec())).boxed())
}

pub fn kubeconfig(context: &mut Context, (): ()) -> Answer<Vec<Data>> {
    let config = context.control_plane("kubeconfig")?;
    let archive = kubeconfig_archive(&config).map_err(|error| Status::unknown(error.to_string()))?;
    Ok(vec![Data { bytes: archive.into() }])
}

/// As Talos's: a gzipped tar that is neither padded nor terminated.
fn kubeconfig_archive(config: &NodeConfig) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let ca = config.kubernetes_ca();
    let secrets = Secrets { kubernetes: KeyPair { crt: ca.certificate, key: ca.key }, ..Secrets::default() };
    let text = Kubeconfig::issue(&config.cluster_name(), &config.endpoint(), &secrets, YEAR)?.to_yaml();

    let mut header = tar::Header::new_ustar();
    header.set_path("kubeconfig")?;
    header.set_size(text.len() as u64);
    header.set_mode(0o600);
    header.set_cksum();
    let mut archive = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    archive.write_all(header.as_bytes())?;
    archive.write_all(text.as_bytes())?;
    Ok(archive.finish()?)
}
