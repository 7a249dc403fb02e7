//! One machine as a kubelet: it keeps its Node and its pods in step with itself.

use serde_json::{Value, json};
use talforge_api::Stage;

use super::objects::{self, text};
use super::{Link, pods, static_pods};
use crate::Fault;
use crate::clock::{Clock, Hold};
use crate::node::Node;

const NETWORK_START: u16 = 5;
/// Talos marks a cordon of its own, and lifts no other.
const CORDONED: &str = "talos.dev/cordoned";

/// A machine's standing with Kubernetes in this boot.
#[derive(Default)]
pub struct Registration {
    pub seen: Option<Seen>,
    /// Talos itself cordons and drains, for an upgrade or a reset.
    pub draining: bool,
    /// A kubelet registers once for each start, so a deleted Node stays deleted.
    registered: Option<Start>,
    /// The CNI runs on this machine, without which its Node is not Ready.
    network: bool,
    network_wait: Hold,
}

/// What a machine last saw of its Node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Seen {
    pub ready: bool,
    pub cordoned: bool,
    pub drained: bool,
}

/// One run of the kubelet, which a new config or a new name ends.
#[derive(Clone, PartialEq, Eq)]
struct Start {
    name: String,
    config_version: u64,
}

impl Registration {
    /// Returns whether the CNI came up on this machine just now.
    pub fn follow_network(&mut self, clock: &mut Clock, has_cni: bool) -> bool {
        let starting = !self.network && has_cni && self.seen.is_some();
        let started = clock.held(&mut self.network_wait, starting, NETWORK_START);
        self.network |= started;
        started
    }
}

/// What a running kubelet wants of the API, copied out so that no lock is held across requests.
pub struct Kubelet {
    boot_id: String,
    start: Start,
    may_register: bool,
    labels: Value,
    status: Value,
    ready: bool,
    draining: bool,
    booted: bool,
    pods: Vec<Value>,
}

impl Kubelet {
    /// Nothing while the kubelet is down or cut off.
    pub fn of(node: &Node) -> Option<Self> {
        let (boot, registration) = (&node.boot, &node.boot.registration);
        let (image, config_version) = boot.kubelet.running.as_ref()?;
        let starting = !boot.kubelet.ready && registration.seen.is_none();
        if starting || !node.is_reachable() || boot.config.as_ref()?.skips_registration {
            return None;
        }
        let start = Start { name: node.nodename(), config_version: *config_version };
        // Talos tells the kubelet of a reboot, and the kubelet tells Kubernetes.
        let ready = registration.network && boot.kubelet.ready && boot.stage != Stage::Rebooting;
        let guarded = node.suffers(Fault::BlockDrain).then(|| objects::guarded_pod(&start.name));
        Some(Self {
            boot_id: boot.id.clone(),
            may_register: registration.registered.as_ref() != Some(&start),
            start,
            labels: objects::node_labels(node),
            status: objects::node_status(node, image, ready),
            ready,
            draining: registration.draining,
            booted: boot.stage == Stage::Running,
            pods: static_pods::mirrors(node).chain(guarded).collect(),
        })
    }

    pub fn name(&self) -> &str {
        &self.start.name
    }

    /// Gives the new Node, if it may make one.
    pub async fn register(&self, link: &Link) -> Option<Value> {
        let node = json!({"metadata": {"name": self.name(), "labels": self.labels}, "status": self.status});
        if self.may_register { link.send("POST", "/api/v1/nodes", node).await } else { None }
    }

    /// The pods come first, so that a Node that is Ready has them. Gives nothing if a request failed.
    pub async fn sync(&self, link: &Link, node: &Value, present: &[&Value]) -> Option<Seen> {
        pods::sync(link, self.name(), &self.pods, present).await;
        let path = node_path(node);
        link.ensure(&path, node, json!({"metadata": {"labels": self.labels}})).await?;
        let cordoned = self.sync_cordon(link, node).await?;
        link.ensure(&format!("{path}/status"), node, json!({"status": self.status})).await?;
        Some(Seen { ready: self.ready, cordoned, drained: self.draining && pods::drain(link, present).await })
    }

    async fn sync_cordon(&self, link: &Link, node: &Value) -> Option<bool> {
        let cordoned = node["spec"]["unschedulable"] == true;
        let ours = node["metadata"]["annotations"][CORDONED] == "true";
        // Talos lifts its own cordon once the boot has ended. Anybody else's stays.
        let wanted = self.draining || (cordoned && !(ours && self.booted));
        if wanted != cordoned {
            let annotations = json!({CORDONED: wanted.then_some("true")});
            let patch = json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": wanted}});
            link.send("PATCH", &node_path(node), patch).await?;
        }
        Some(wanted)
    }

    /// Tells the machine what its kubelet saw, unless it has rebooted since. Returns whether that is news.
    pub fn report(&self, node: &mut Node, seen: Option<Seen>) -> bool {
        if node.boot.id != self.boot_id {
            return false;
        }
        let registration = &mut node.boot.registration;
        if seen.is_some() {
            registration.registered = Some(self.start.clone());
            node.disk.kubelet_joined.get_or_insert_with(jiff::Timestamp::now);
        }
        std::mem::replace(&mut registration.seen, seen) != seen
    }
}

pub fn node_path(node: &Value) -> String {
    format!("/api/v1/nodes/{}", text(&node["metadata"]["name"]))
}
