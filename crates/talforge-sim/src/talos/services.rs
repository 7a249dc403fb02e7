//! The list of services. Only etcd's has a history.

use talforge_api::proto::machine::{
    ServiceEvent, ServiceEvents, ServiceHealth, ServiceInfo, ServiceList, ServiceRestart, ServiceRestartRequest,
};
use tonic::Status;

use super::dispatch::{Answer, Context};
use super::facts::now;
use crate::node::Node;
use crate::release::Feature;

/// Sorted, as Talos lists them.
pub fn service_ids(node: &Node) -> Vec<&'static str> {
    let (boot, on_hardware) = (&node.boot, !node.machine.is_container());
    let services = [
        ("apid", true),
        ("containerd", true),
        ("cri", boot.mounted || node.has(Feature::Sandboxd)),
        ("etcd", !boot.etcd.events.is_empty()),
        ("kubelet", boot.mounted),
        ("machined", true),
        ("sandboxd", boot.mounted && node.has(Feature::Sandboxd)),
        ("syslogd", on_hardware && node.has(Feature::Syslogd)),
        ("trustd", boot.mounted && node.is_control_plane()),
        ("udevd", on_hardware),
    ];
    services.into_iter().filter(|(_, loaded)| *loaded).map(|(id, _)| id).collect()
}

/// Only the kubelet's is simulated.
pub fn restart(context: &mut Context, request: ServiceRestartRequest) -> Answer<ServiceRestart> {
    (context.changes, context.detail) = (true, request.id);
    if context.detail != "kubelet" {
        return Err(Status::unimplemented("a simulated machine restarts only its kubelet"));
    }
    context.node().boot.kubelet.running = None;
    Ok(ServiceRestart {})
}

pub fn list(context: &mut Context, (): ()) -> Answer<ServiceList> {
    let node = context.node();
    Ok(ServiceList { services: service_ids(node).into_iter().map(|id| service(node, id)).collect() })
}

fn service(node: &Node, id: &str) -> ServiceInfo {
    let boot = &node.boot;
    let (running, healthy) = match id {
        "cri" => (boot.cri, boot.cri),
        "etcd" => (boot.etcd.is_running(), boot.etcd.healthy),
        "kubelet" => (boot.kubelet.running.is_some(), boot.kubelet.ready),
        "trustd" => (boot.services, boot.services),
        _ => (true, true),
    };
    let event =
        |state: &str, message: &str, ts| ServiceEvent { msg: message.into(), state: state.into(), ts: Some(ts) };
    let booted = std::time::SystemTime::from(boot.time).into();
    let events: Vec<_> = match id {
        "etcd" => boot.etcd.events.iter().map(|past| event(past.state, &past.message, past.time.into())).collect(),
        _ if running => {
            let since = if id == "kubelet" { boot.kubelet.started } else { None }.unwrap_or(boot.time.into()).into();
            let started = event("Running", &format!("Started task {id} (PID 63) for container {id}"), since);
            [started].into_iter().chain(healthy.then(|| event("Running", "Health check successful", since))).collect()
        }
        _ if boot.mounted && !boot.cri => vec![event("Finished", "Service finished successfully", booted)],
        "kubelet" if boot.services => vec![event("Preparing", "Running pre state", booted)],
        "kubelet" | "trustd" if !boot.time_synced => vec![event("Waiting", "Waiting for time sync", booted)],
        _ => vec![event("Waiting", "Waiting for volumes to be mounted", booted)],
    };
    ServiceInfo {
        id: id.to_owned(),
        state: events.last().map(|last| last.state.clone()).unwrap_or_default(),
        events: Some(ServiceEvents { events }),
        health: Some(ServiceHealth {
            unknown: !running,
            healthy,
            last_message: String::new(),
            last_change: Some(now()),
        }),
    }
}
