//! Nodes, the notes that a rollout leaves on them, and the control plane's pods.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use talforge_api::{WantedPod, is_kernel_boot_id};

use super::{Kubernetes, Result, items, text};
use crate::kubernetes::request::Request;

const NODES: &str = "/api/v1/nodes";
const NOTE: &str = "talforge.dev/step";
const MANIFESTS_DUE: &str = "talforge.dev/manifests-due";
const ROTATION: &str = "talforge.dev/rotation";

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KubeNode {
    pub name: String,
    pub ready: bool,
    pub cordoned: bool,
    pub kubelet: String,
    /// Such as `Talos (v1.14.1)`.
    pub os_image: String,
    pub labels: BTreeMap<String, String>,
    /// The boot in which the kubelet last reported.
    pub boot_id: String,
    pub addresses: Vec<String>,
    pub note: Option<Note>,
    /// It has a note that this release cannot read, so some step may be half done. `note` is then `None`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unreadable_note: bool,
    /// A run changed what the bootstrap manifests are made from, and has not synced them yet.
    pub manifests_due: bool,
    #[serde(skip)]
    pub marks: Vec<Mark>,
    /// Names the rotation that is under way: see [`crate::Rotation`].
    #[serde(skip)]
    pub rotation: Option<String>,
}

/// What a later run has to know of hooks and soaks. Each is an annotation of its own, which outlasts the note.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// The afterReboot hooks have yet to succeed for it.
    HooksDue,
    /// It has yet to stay well before another node is disrupted.
    SoakDue,
    /// The cluster's afterBootstrap hooks have succeeded.
    BootstrapHooksDone,
}

impl Mark {
    const ALL: [Self; 3] = [Self::HooksDue, Self::SoakDue, Self::BootstrapHooksDone];

    fn annotation(self) -> &'static str {
        match self {
            Self::HooksDue => "talforge.dev/hooks-due",
            Self::SoakDue => "talforge.dev/soak-due",
            Self::BootstrapHooksDone => "talforge.dev/bootstrap-hooks-done",
        }
    }
}

/// A step that has begun. It is kept on the Node, so that any later run can finish it. Those of every release of
/// talforge have to stay readable, so a field may only be added, with a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Note {
    pub step: Pending,
    /// The boot in which the step began: another one proves that the node has rebooted.
    pub boot_id: String,
    /// Whether the cordon is ours to lift. Somebody else's stays.
    pub cordoned: bool,
    /// Whether the Node was Ready, and so has to be Ready again.
    pub ready: bool,
    /// Seconds since 1970.
    pub since: i64,
    /// The installer that was written to disk in that boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installed: Option<String>,
    /// What the machine called that boot, if the run could not read the kernel's id and took `boot_id` from the Node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot_mark: Option<String>,
}

/// What a note's step is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pending {
    /// A config was sent that the node takes back unless it is sent again.
    Try,
    /// A config is staged, or about to be, for a reboot.
    Config,
    #[default]
    Reboot,
    Upgrade,
    Reset,
}

impl KubeNode {
    /// Whether it has a note from the boot that its machine reports. The two runs may have had different roles: see
    /// [`is_kernel_boot_id`].
    pub(crate) fn is_noted_in(&self, boot: &str) -> bool {
        self.note.as_ref().is_some_and(|note| match &note.boot_mark {
            _ if is_kernel_boot_id(boot) => note.boot_id == boot,
            Some(mark) => mark == boot,
            None => note.boot_id == self.boot_id,
        })
    }

    /// Whether the kubelet has reported in this boot, which has followed that of the note.
    pub(crate) fn has_reported_in(&self, boot: &str) -> bool {
        match &self.note {
            _ if self.boot_id.is_empty() => true,
            Some(note) if !is_kernel_boot_id(boot) => note.boot_id != self.boot_id,
            _ => self.boot_id == boot,
        }
    }
}

impl Note {
    pub(crate) fn age(&self) -> std::time::Duration {
        std::time::Duration::from_secs(Timestamp::now().as_second().saturating_sub(self.since).try_into().unwrap_or(0))
    }
}

/// A control plane component, as its mirror pod shows it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StaticPod {
    pub node: String,
    pub app: String,
    pub image: String,
    pub ready: bool,
    /// Every `talos.dev/*-version` annotation, by its whole name. A change to any of them restarts the pod.
    pub versions: BTreeMap<String, String>,
    /// The id of its container, with the runtime's prefix. Empty until there is one.
    pub container: String,
    pub restarts: u32,
}

/// The mirror pod that shows a node to run what Talos asks of it, and to be ready.
pub(crate) fn mirror_of<'a>(wanted: &WantedPod, node: &str, pods: &'a [StaticPod]) -> Option<&'a StaticPod> {
    let pod = pods.iter().find(|pod| pod.node == node && pod.app == wanted.component.name())?;
    (pod.ready && pod.image == wanted.image && pod.versions == wanted.versions).then_some(pod)
}

impl Kubernetes {
    pub(crate) async fn nodes(&self) -> Result<Vec<KubeNode>> {
        Ok(self.list(Request::read(NODES)).await?.iter().map(read_node).collect())
    }

    pub(crate) async fn has_a_node(&self) -> Result<bool> {
        Ok(!self.list(Request::read(NODES).with("limit", "1")).await?.is_empty())
    }

    pub(crate) async fn node(&self, name: &str) -> Result<Option<KubeNode>> {
        Ok(self.get(NODES, name).await?.as_ref().map(read_node))
    }

    /// Writes the note and the cordon that it owns in one request, so that neither exists without the other.
    pub(crate) async fn begin_step(&self, name: &str, note: &Note) -> Result<()> {
        let metadata = json!({"annotations": {NOTE: json!(note).to_string()}});
        let spec = if note.cordoned { json!({"unschedulable": true}) } else { json!({}) };
        self.patch_node(name, json!({"metadata": metadata, "spec": spec})).await
    }

    /// Removes a Node's note, if it has one, and the cordon that came with it.
    pub(crate) async fn end_step(&self, name: &str) -> Result<()> {
        let Some(note) = self.node(name).await?.and_then(|node| node.note) else { return Ok(()) };
        let spec = if note.cordoned { json!({"unschedulable": null}) } else { json!({}) };
        self.patch_node(name, json!({"metadata": {"annotations": {NOTE: null}}, "spec": spec})).await
    }

    pub(crate) async fn set_manifests_due(&self, name: &str, due: bool) -> Result<()> {
        self.patch_node(name, json!({"metadata": {"annotations": {MANIFESTS_DUE: due.then_some("true")}}})).await
    }

    pub(crate) async fn set_mark(&self, name: &str, mark: Mark, is_set: bool) -> Result<()> {
        self.patch_node(name, json!({"metadata": {"annotations": {mark.annotation(): is_set.then_some("true")}}})).await
    }

    pub(crate) async fn set_rotation(&self, name: &str, mark: Option<&str>) -> Result<()> {
        self.patch_node(name, json!({"metadata": {"annotations": {ROTATION: mark}}})).await
    }

    /// When a kubelet last renewed its Lease, which it does every ten seconds. None if it has no Lease.
    pub(crate) async fn heartbeat(&self, name: &str) -> Result<Option<String>> {
        let lease = self.get("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", name).await?;
        Ok(lease.map(|lease| text(&lease, "/spec/renewTime").to_owned()))
    }

    pub(crate) async fn delete_node(&self, name: &str) -> Result<()> {
        self.send_if_present(Request::delete(NODES, name)).await.map(drop)
    }

    pub(crate) async fn static_pods(&self) -> Result<Vec<StaticPod>> {
        let request = Request::read("/api/v1/namespaces/kube-system/pods").with("labelSelector", "tier=control-plane");
        let pods = self.list(request).await?;
        Ok(pods.iter().map(read_static_pod).collect())
    }

    pub(crate) async fn proxy_image(&self) -> Result<Option<String>> {
        let proxy = self.get("/apis/apps/v1/namespaces/kube-system/daemonsets", "kube-proxy").await?;
        Ok(proxy.map(|proxy| text(&proxy, "/spec/template/spec/containers/0/image").to_owned()))
    }

    async fn patch_node(&self, name: &str, patch: Value) -> Result<()> {
        self.send_if_present(Request::merge(NODES, name, &patch)).await.map(drop)
    }
}

fn read_node(node: &Value) -> KubeNode {
    let note = annotation(node, NOTE).map(serde_json::from_str::<Note>);
    KubeNode {
        name: text(node, "/metadata/name").to_owned(),
        ready: is_ready(node),
        cordoned: node.pointer("/spec/unschedulable") == Some(&Value::Bool(true)),
        kubelet: text(node, "/status/nodeInfo/kubeletVersion").to_owned(),
        os_image: text(node, "/status/nodeInfo/osImage").to_owned(),
        labels: BTreeMap::deserialize(&node["metadata"]["labels"]).unwrap_or_default(),
        boot_id: text(node, "/status/nodeInfo/bootID").to_owned(),
        addresses: items(node, "/status/addresses").iter().map(|entry| text(entry, "/address").to_owned()).collect(),
        unreadable_note: matches!(note, Some(Err(_))),
        note: note.and_then(std::result::Result::ok),
        manifests_due: annotation(node, MANIFESTS_DUE).is_some(),
        rotation: annotation(node, ROTATION).map(str::to_owned),
        marks: Mark::ALL.into_iter().filter(|mark| annotation(node, mark.annotation()).is_some()).collect(),
    }
}

fn read_static_pod(pod: &Value) -> StaticPod {
    let annotations = pod.pointer("/metadata/annotations").and_then(Value::as_object).into_iter().flatten();
    let versions = annotations.filter(|(name, _)| name.starts_with("talos.dev/") && name.ends_with("-version"));
    let restarts = pod.pointer("/status/containerStatuses/0/restartCount").and_then(Value::as_u64).unwrap_or(0);
    StaticPod {
        node: text(pod, "/spec/nodeName").to_owned(),
        app: text(pod, "/metadata/labels/k8s-app").to_owned(),
        image: text(pod, "/spec/containers/0/image").to_owned(),
        ready: is_ready(pod),
        versions: versions.filter_map(|(name, version)| Some((name.clone(), version.as_str()?.to_owned()))).collect(),
        container: text(pod, "/status/containerStatuses/0/containerID").to_owned(),
        restarts: restarts.try_into().unwrap_or(u32::MAX),
    }
}

pub(super) fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object.pointer("/metadata/annotations")?.get(key)?.as_str()
}

fn is_ready(object: &Value) -> bool {
    let mut conditions = items(object, "/status/conditions").iter();
    conditions.any(|condition| text(condition, "/type") == "Ready" && text(condition, "/status") == "True")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_static_pod_shows_what_restarts_it_and_whether_it_has_restarted() {
        let annotations = json!({"kubernetes.io/config.hash": "11", "talos.dev/config-file-version": "12", "talos.dev/secrets-version": "3"});
        let status = json!({"containerStatuses": [{"containerID": "containerd://ab", "restartCount": 2}]});
        let pod = read_static_pod(&json!({"metadata": {"annotations": annotations}, "status": status}));
        assert_eq!(
            json!(pod.versions),
            json!({"talos.dev/config-file-version": "12", "talos.dev/secrets-version": "3"})
        );
        assert_eq!((pod.container.as_str(), pod.restarts), ("containerd://ab", 2));
    }
}
