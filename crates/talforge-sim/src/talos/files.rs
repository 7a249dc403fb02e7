//! The few files that tell a client about a machine's past.

use jiff::Timestamp;
use talforge_api::proto::common::Data;
use talforge_api::proto::machine;
use tonic::Status;

use super::dispatch::{Answer, Context};
use super::messages::{FileInfo, ListRequest};
use crate::node::Node;
use crate::release::Feature;

const KUBELET_PKI: &str = "/var/lib/kubelet/pki";

/// A folder comes before what is in it. There are none before the volumes are mounted, nor once the services have
/// stopped.
fn tree(node: &Node) -> Vec<FileInfo> {
    let mut tree = Vec::new();
    let mut add = |name: &str, is_dir, modified: Timestamp| {
        tree.push(FileInfo { name: name.to_owned(), is_dir, modified: modified.as_second(), ..FileInfo::default() });
    };
    if !node.boot.cri {
        return tree;
    }
    let booted = node.boot.time;
    if node.is_control_plane() {
        add("/var/lib/etcd", true, booted);
    }
    if node.disk.etcd.is_some() {
        for folder in ["member", "member/snap", "member/wal"] {
            add(&format!("/var/lib/etcd/{folder}"), true, booted);
        }
    }
    add("/var/lib/kubelet", true, booted);
    if node.boot.kubelet.running.is_some() || node.disk.kubelet_joined.is_some() {
        add(KUBELET_PKI, true, booted);
        if let Some(joined) = node.disk.kubelet_joined {
            add(&format!("{KUBELET_PKI}/kubelet-client-{}.pem", joined.strftime("%Y-%m-%d-%H-%M-%S")), false, joined);
            add(&format!("{KUBELET_PKI}/kubelet-client-current.pem"), false, joined);
        }
        // The kubelet signs its serving certificate itself, cluster or not.
        add(&format!("{KUBELET_PKI}/kubelet.crt"), false, booted);
        add(&format!("{KUBELET_PKI}/kubelet.key"), false, booted);
    }
    add("/var/log/pods", true, booted);
    for pod in &node.disk.pod_logs {
        add(&format!("/var/log/pods/kube-system_{pod}_{}", node.machine.uuid.replace('-', "")), true, booted);
    }
    tree
}

pub fn list(context: &mut Context, request: ListRequest) -> Answer<Vec<FileInfo>> {
    context.detail.clone_from(&request.root);
    let root = request.root.trim_end_matches('/');
    let tree = tree(context.node());
    if tree.iter().all(|file| file.name != root) {
        return Err(Status::unknown(format!("lstat {root}: no such file or directory")));
    }
    let depth = match usize::try_from(request.recursion_depth) {
        _ if !request.recurse => 1,
        Ok(depth @ 1..) => depth,
        _ => usize::MAX,
    };
    let listed = tree.into_iter().filter_map(|file| {
        let relative_name = match file.name.strip_prefix(root)? {
            "" if file.is_dir => ".",
            "" => root.rsplit('/').next()?,
            below => below.strip_prefix('/').filter(|below| below.split('/').count() <= depth)?,
        };
        Some(FileInfo { relative_name: relative_name.to_owned(), ..file })
    });
    Ok(listed.collect())
}

pub fn read(context: &mut Context, request: machine::ReadRequest) -> Answer<Vec<Data>> {
    context.detail.clone_from(&request.path);
    let (node, path) = (context.node(), request.path.as_str());
    if path == "/var/lib/etcd/member/snap/db" && node.boot.cri && node.disk.etcd.is_some() {
        return super::etcd::database(context);
    }
    let text = match path {
        "/proc/sys/kernel/random/boot_id" => Some(format!("{}\n", node.boot_id())),
        "/system/state/config.yaml" => node.disk.config.as_ref().map(|config| config.text.clone()),
        _ => tree(node).iter().any(|file| file.name == path && !file.is_dir).then(|| "simulated\n".to_owned()),
    };
    let refusal = if node.has(Feature::FileNotFound) { Status::not_found } else { Status::unknown };
    let text = text.ok_or_else(|| refusal(format!("stat {path}: no such file or directory")))?;
    Ok(vec![Data { bytes: text.into() }])
}
