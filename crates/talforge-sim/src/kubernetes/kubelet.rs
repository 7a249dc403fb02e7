//! The machines as kubelets: one task keeps their Nodes and pods in step with them, and reports back what it saw.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::objects::{self, MIRROR};
use super::patch::contains;
use super::{Link, Manifests};
use crate::Fault;
use crate::clock::{Clock, Hold};
use crate::config::items;
use crate::node::Node;
use crate::world::Shared;

const NETWORK_START: u16 = 5;
const EXTERNAL_POLL: Duration = Duration::from_millis(100);
/// Talos marks a cordon of its own, and lifts no other.
const CORDONED: &str = "talos.dev/cordoned";

/// A machine's standing with Kubernetes in this boot.
#[derive(Default)]
pub struct Registration {
    pub seen: Option<Seen>,
    /// Talos itself cordons and drains, for an upgrade or a reset.
    pub draining: bool,
    pub drained: bool,
    /// The name and the start of the kubelet that registered. It does so once, so a deleted Node stays deleted.
    registered: Option<(String, u64)>,
    network: bool,
    network_wait: Hold,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Seen {
    pub ready: bool,
    pub cordoned: bool,
}

impl Registration {
    /// Returns whether the CNI came up on this machine just now.
    pub fn follow_network(&mut self, clock: &mut Clock, has_cni: bool) -> bool {
        let started =
            clock.held(&mut self.network_wait, !self.network && has_cni && self.seen.is_some(), NETWORK_START);
        self.network |= started;
        started
    }
}

/// What one machine wants of the API, copied out so that no lock is held across requests.
struct Kubelet {
    index: usize,
    boot_id: String,
    name: String,
    start: u64,
    may_register: bool,
    labels: Value,
    /// Nothing while the kubelet is down or cut off.
    status: Option<Value>,
    ready: bool,
    /// Until Talos says that it is running, it leaves its cordon on.
    cordon: Option<bool>,
    pods: Vec<Value>,
    blocks_drain: bool,
}

impl Kubelet {
    fn of(index: usize, node: &Node) -> Option<Self> {
        let registration = &node.boot.registration;
        let skips = node.boot.config.as_ref().is_some_and(|config| config.skips_registration);
        let running = node.boot.kubelet.running.as_ref().filter(|_| node.is_reachable() && !skips);
        let running = running.filter(|_| node.boot.kubelet.ready || registration.seen.is_some());
        let name = running.map(|_| node.nodename()).or_else(|| node.known_as.clone())?;
        let start = running.map_or(0, |(_, start)| *start);
        let ready = registration.network && node.boot.kubelet.ready;
        Some(Self {
            index,
            boot_id: node.boot.id.clone(),
            may_register: registration.registered.as_ref().is_none_or(|known| (&known.0, known.1) != (&name, start)),
            start,
            labels: objects::node_labels(node),
            status: running.map(|(image, _)| objects::node_status(node, image, ready)),
            ready,
            cordon: registration
                .draining
                .then_some(true)
                .or((node.boot.stage == talforge_api::Stage::Running).then_some(false)),
            pods: objects::mirror_pods(node),
            blocks_drain: node.suffers(Fault::BlockDrain),
            name,
        })
    }

    /// Gives nothing if the kubelet is down, has no Node, or met a failure that the next round may not.
    async fn sync(&self, link: &Link, node: Option<&Value>, pods: &[&Value]) -> Option<(Seen, bool)> {
        let path = format!("/api/v1/nodes/{}", self.name);
        let Some(status) = &self.status else {
            mark_lost(link, node, pods).await;
            return None;
        };
        let created;
        let node = match node {
            Some(node) => node,
            None if !self.may_register => return None,
            None => {
                let node = json!({"metadata": {"name": self.name, "labels": self.labels}, "status": status});
                created = link.send("POST", "/api/v1/nodes", node).await?;
                &created
            }
        };
        self.sync_pods(link, pods).await;
        let (cordoned, ours) =
            (node["spec"]["unschedulable"] == true, node["metadata"]["annotations"][CORDONED] == "true");
        let mut wanted = json!({"metadata": {"labels": self.labels}});
        match self.cordon {
            Some(true) if !cordoned => {
                (wanted["metadata"]["annotations"], wanted["spec"]) =
                    (json!({CORDONED: "true"}), json!({"unschedulable": true}))
            }
            Some(false) if ours => {
                (wanted["metadata"]["annotations"], wanted["spec"]) =
                    (json!({CORDONED: null}), json!({"unschedulable": null}))
            }
            _ => {}
        }
        let cordoned =
            ensure(link, &path, node, wanted).await?.map_or(cordoned, |node| node["spec"]["unschedulable"] == true);
        ensure(link, &format!("{path}/status"), node, json!({"status": status})).await?;
        let drained = self.cordon == Some(true) && drain(link, pods).await;
        Some((Seen { ready: self.ready, cordoned }, drained))
    }

    async fn sync_pods(&self, link: &Link, present: &[&Value]) {
        let guarded = objects::guarded_name(&self.name);
        let budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
        let mut missing: Vec<_> =
            self.pods.iter().cloned().chain(self.blocks_drain.then(|| objects::guarded_pod(&self.name))).collect();
        for pod in present {
            let same = |wanted: &Value| {
                contains(&pod["metadata"], &wanted["metadata"]) && contains(&pod["spec"], &wanted["spec"])
            };
            let terminating = !pod["metadata"]["deletionTimestamp"].is_null();
            let wanted = missing.iter().position(same).filter(|_| !terminating).map(|found| missing.swap_remove(found));
            let is_guarded = pod["metadata"]["name"] == guarded.as_str();
            if terminating || (wanted.is_none() && (is_mirror(pod) || is_guarded)) {
                link.send("DELETE", &pod_path(pod), json!({"gracePeriodSeconds": 0})).await;
                if is_guarded {
                    link.send("DELETE", &format!("{budgets}/{guarded}"), Value::Null).await;
                }
            } else if let Some(wanted) = wanted {
                set_status(link, pod, &wanted["status"]).await;
            } else if pod["status"]["phase"] == "Pending" || pod["status"]["conditions"][0]["status"] == "Unknown" {
                set_status(link, pod, &objects::pod_status(true)).await;
            }
        }
        for pod in missing {
            if pod["metadata"]["name"] == guarded.as_str() {
                link.send("POST", budgets, objects::guarding_budget(&self.name)).await;
            }
            let collection = format!("/api/v1/namespaces/{}/pods", text(&pod["metadata"]["namespace"]));
            if let Some(created) = link.send("POST", &collection, pod.clone()).await {
                set_status(link, &created, &pod["status"]).await;
            }
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn is_mirror(pod: &Value) -> bool {
    pod["metadata"]["annotations"][MIRROR].is_string()
}

fn pod_path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]))
}

/// Patches an object unless it already agrees, and then gives the new object.
async fn ensure(link: &Link, path: &str, current: &Value, wanted: Value) -> Option<Option<Value>> {
    if contains(current, &wanted) { Some(None) } else { link.send("PATCH", path, wanted).await.map(Some) }
}

async fn set_status(link: &Link, pod: &Value, status: &Value) {
    ensure(link, &format!("{}/status", pod_path(pod)), pod, json!({"status": status})).await;
}

/// What the node controller does when a kubelet stops reporting, without its 40 s of patience.
async fn mark_lost(link: &Link, node: Option<&Value>, pods: &[&Value]) {
    let unknown = json!({"conditions": objects::ready_condition("Unknown")});
    for pod in pods.iter().filter(|pod| pod["status"]["phase"] == "Running") {
        set_status(link, pod, &unknown).await;
    }
    if let Some(node) = node {
        let path = format!("/api/v1/nodes/{}/status", text(&node["metadata"]["name"]));
        ensure(link, &path, node, json!({"status": unknown})).await;
    }
}

/// Talos's own drain, which skips mirror pods, those of DaemonSets and those without an owner. True once it is done.
async fn drain(link: &Link, pods: &[&Value]) -> bool {
    let mut empty = true;
    for pod in pods {
        let owners = items(&pod["metadata"]["ownerReferences"]);
        if !is_mirror(pod) && !owners.is_empty() && owners.iter().all(|owner| owner["kind"] != "DaemonSet") {
            let eviction =
                json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}});
            link.send("POST", &format!("{}/eviction", pod_path(pod)), eviction).await;
            empty = false;
        }
    }
    empty
}

pub async fn run_kubelets(shared: Shared, link: Link) {
    let mut changes = shared.changes();
    let mut created: Vec<Arc<Manifests>> = Vec::new();
    loop {
        changes.mark_unchanged();
        let started = tokio::time::Instant::now();
        if shared.lock().api.borrow().is_some() {
            create_manifests(&shared, &link, &mut created).await;
            round(&shared, &link).await;
        }
        // A round looks at every machine, so with many of them it must leave time for the rest.
        tokio::time::sleep(started.elapsed().min(EXTERNAL_POLL)).await;
        tokio::select! {
            _ = changes.changed() => {}
            () = tokio::time::sleep(EXTERNAL_POLL), if link.is_external() => {}
        }
    }
}

/// As Talos does after each boot and each change of config: creates what is missing, and updates nothing.
async fn create_manifests(shared: &Shared, link: &Link, created: &mut Vec<Arc<Manifests>>) {
    let current: Vec<_> = shared.lock().api_servers().filter_map(|node| node.boot.manifests.clone()).collect();
    for manifests in current.iter().filter(|manifests| !created.iter().any(|done| Arc::ptr_eq(done, manifests))) {
        for (collection, object) in manifests.in_order() {
            link.send("POST", &collection, object.clone()).await;
        }
    }
    *created = current;
}

async fn round(shared: &Shared, link: &Link) -> Option<()> {
    let kubelets: Vec<_> =
        shared.lock().nodes.iter().enumerate().filter_map(|(i, node)| Kubelet::of(i, node)).collect();
    let (nodes, pods) = (link.list("/api/v1/nodes").await?, link.list("/api/v1/pods").await?);
    let nodes: HashMap<_, _> = nodes.iter().map(|node| (text(&node["metadata"]["name"]), node)).collect();
    let mut pods_on: HashMap<_, Vec<_>> = HashMap::new();
    for pod in &pods {
        pods_on.entry(text(&pod["spec"]["nodeName"])).or_default().push(pod);
    }

    let mut reports = Vec::new();
    for kubelet in &kubelets {
        let name = kubelet.name.as_str();
        let (node, pods) = (nodes.get(name).copied(), pods_on.get(name).map_or(&[][..], Vec::as_slice));
        // A machine that was replaced must not mark its successor's Node as lost.
        if kubelet.status.is_none() && kubelets.iter().any(|other| other.name == name && other.status.is_some()) {
            continue;
        }
        let report = kubelet.sync(link, node, pods).await;
        if node.is_none() && report.is_none() {
            for pod in pods {
                link.send("DELETE", &pod_path(pod), json!({"gracePeriodSeconds": 0})).await;
            }
        }
        reports.extend((report.is_some() || node.is_none()).then_some((kubelet, report)));
    }

    let mut world = shared.lock();
    let mut changed = false;
    for (kubelet, report) in reports {
        let node = &mut world.nodes[kubelet.index];
        let registration = &mut node.boot.registration;
        if node.boot.id == kubelet.boot_id {
            let (seen, drained) = (report.map(|(seen, _)| seen), report.is_some_and(|(_, drained)| drained));
            changed |= (registration.seen, registration.drained) != (seen, drained);
            (registration.seen, registration.drained) = (seen, drained);
        }
        if report.is_some() {
            node.known_as = Some(kubelet.name.clone());
            registration.registered =
                Some((kubelet.name.clone(), kubelet.start)).filter(|_| node.boot.id == kubelet.boot_id);
        }
    }
    changed.then(|| shared.settle(&mut world))
}
