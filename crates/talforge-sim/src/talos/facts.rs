//! The calls that only read: version, events and the kubeconfig.

use std::io::Write;

use futures::{StreamExt, stream};
use prost::Message;
use talforge_api::proto::common::Data;
use talforge_api::proto::machine;
use talforge_config::{KeyPair, Secrets};
use talforge_secrets::Kubeconfig;
use talforge_secrets::pki::YEAR;
use tokio::sync::mpsc;
use tonic::Status;

use super::dispatch::{Answer, Context};
use super::wire::Reply;
use crate::config::NodeConfig;

pub fn version(context: &mut Context, (): ()) -> Answer<machine::Version> {
    let features = (!context.in_maintenance()).then_some(machine::FeaturesInfo { rbac: true });
    let node = context.node();
    let (tag, arch, name) =
        (node.boot.image.release.to_string(), node.machine.arch.clone(), node.machine.platform.clone());
    let mode = if matches!(name.as_str(), "metal" | "container") { &name } else { "cloud" }.to_owned();
    Ok(machine::Version {
        version: Some(machine::VersionInfo { tag, sha: "simulated".to_owned(), os: "linux".to_owned(), arch }),
        platform: Some(machine::PlatformInfo { name, mode }),
        features,
    })
}

pub fn now() -> prost_types::Timestamp {
    std::time::SystemTime::now().into()
}

/// The last `count` items. A negative count asks for all.
pub fn tail<T>(items: &[T], count: i32) -> &[T] {
    &items[usize::try_from(count).map_or(0, |count| items.len().saturating_sub(count))..]
}

/// Opens with an empty marker, and then the history that was asked for.
pub fn events(context: &mut Context, request: machine::EventsRequest) -> Reply {
    let boot = &mut context.node().boot;
    let history = tail(&boot.events, request.tail_events).to_vec();
    let (sender, mut receiver) = mpsc::unbounded_channel();
    boot.watchers.push(sender);
    let actor = request.with_actor_id;
    let wanted = move |event: &machine::Event| std::future::ready(actor.is_empty() || event.actor_id == actor);
    let later = stream::poll_fn(move |task| receiver.poll_recv(task));
    let events = stream::iter(history).chain(later).filter(wanted);
    Reply::Endless(stream::iter([Vec::new()]).chain(events.map(|event| event.encode_to_vec())).boxed())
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
