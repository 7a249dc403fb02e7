//! The logs of the kernel, of services and of static pods, as they are now: none can be followed.

use talforge_api::proto::common::Data;
use talforge_api::proto::machine::{DmesgRequest, LogsRequest};
use tonic::Status;

use super::dispatch::{Answer, Context};
use super::facts::tail;
use super::services::service_ids;
use crate::node::{CONSOLE, CONTROLLERS, MACHINED, Node, Pod, PodPhase};

/// One message for each line.
pub fn dmesg(context: &mut Context, _: DmesgRequest) -> Answer<Vec<Data>> {
    let lines = context.node().boot.log.lines().filter_map(|line| {
        let prefix = match line.source {
            MACHINED | CONTROLLERS => "[talos] ",
            CONSOLE => "",
            _ => return None,
        };
        Some(data(format!("user: warning: [{}]: {prefix}{}\n", line.time, line.text)))
    });
    Ok(lines.collect())
}

pub fn logs(context: &mut Context, request: LogsRequest) -> Answer<Vec<Data>> {
    context.detail.clone_from(&request.id);
    let (node, id) = (context.node(), request.id.as_str());
    let of_service = request.namespace == "system" || id == "kubelet";
    let lines = if of_service { service_log(node, id)? } else { container_log(node, id)? };
    Ok(tail(&lines, request.tail_lines).iter().cloned().map(data).collect())
}

fn service_log(node: &Node, id: &str) -> Answer<Vec<String>> {
    if id != CONTROLLERS && !service_ids(node).contains(&id) {
        return Err(Status::unknown(format!("log {id:?} was not registered")));
    }
    let lines = node.boot.log.lines().filter(|line| line.source == id).map(|line| match id {
        MACHINED => format!("[talos] {}\n", line.text),
        CONTROLLERS => format!("{} {}\n", line.time, line.text),
        _ => format!("{}\n", line.text),
    });
    Ok(lines.collect())
}

/// `id` is `NAMESPACE/POD:CONTAINER`, and may go on with the start of a container's id.
fn container_log(node: &Node, id: &str) -> Answer<Vec<String>> {
    let is_meant = |pod: &&Pod| {
        let name = pod.container_name(&node.nodename());
        let mut containers = pod.previous.iter().chain([&pod.container]);
        let has = |start| containers.any(|container| container.starts_with(start));
        !pod.is_pending() && (id == name || id.strip_prefix(&format!("{name}:")).is_some_and(has))
    };
    let pod = node.boot.pods.running().find(is_meant);
    let pod = pod.ok_or_else(|| Status::unknown(format!("container {id:?} not found")))?;
    let first = format!("a simulated {} starts", pod.spec.component.name());
    let has_crashed = pod.phase == PodPhase::BackOff || pod.restarts > 0;
    let lines = [Some(&first), if has_crashed { pod.last_words.as_ref() } else { None }];
    Ok(lines.into_iter().flatten().map(|text| format!("{} stderr F {text}\n", pod.started)).collect())
}

fn data(line: String) -> Data {
    Data { bytes: line.into() }
}
