//! The one task that does the work of every kubelet, and the little that the controllers add to it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};
use tokio::sync::Mutex;

use super::kubelet::{Kubelet, node_path};
use super::objects::text;
use super::patch::merge;
use super::{Link, Manifests, pods};
use crate::node::Node;
use crate::release::Feature;
use crate::world::Shared;

const EXTERNAL_POLL: Duration = Duration::from_millis(100);
const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const INVENTORY: &str = "talos-bootstrap-manifests-inventory";

/// The lock keeps the task and [`Self::catch_up`] from making two rounds at once.
#[derive(Clone)]
pub struct Kubelets(Arc<Mutex<Rounds>>);

struct Rounds {
    shared: Shared,
    link: Link,
    /// Compared by address. A machine gets new ones at each boot and each change of config, equal or not.
    created: Vec<Arc<Manifests>>,
    /// Every name that a machine has had. Other Nodes are somebody else's.
    names: BTreeSet<String>,
}

impl Kubelets {
    pub fn new(shared: Shared, link: Link) -> Self {
        Self(Arc::new(Mutex::new(Rounds { shared, link, created: Vec::new(), names: BTreeSet::new() })))
    }

    pub async fn run(self) {
        let (mut changes, external) = {
            let rounds = self.0.lock().await;
            (rounds.shared.changes(), rounds.link.is_external())
        };
        loop {
            changes.mark_unchanged();
            let started = tokio::time::Instant::now();
            self.0.lock().await.make_one().await;
            // A round looks at every machine, so with many of them it must leave time for the rest.
            tokio::time::sleep(started.elapsed().min(EXTERNAL_POLL)).await;
            tokio::select! {
                _ = changes.changed() => {}
                () = tokio::time::sleep(EXTERNAL_POLL), if external => {}
            }
        }
    }

    /// Makes rounds until one changes nothing. That comes, since a round writes only what differs from the machines.
    pub async fn catch_up(&self) {
        let mut rounds = self.0.lock().await;
        let mut changes = rounds.shared.changes();
        loop {
            changes.mark_unchanged();
            rounds.make_one().await;
            if !changes.has_changed().unwrap_or(false) {
                return;
            }
        }
    }
}

impl Rounds {
    async fn make_one(&mut self) {
        if self.shared.lock().api.borrow().is_some() {
            self.create_manifests().await;
            self.visit_nodes().await;
        }
    }

    /// As Talos does after each boot and each change of config: creates what is missing, and updates nothing.
    async fn create_manifests(&mut self) {
        let own = |node: &Node| Some((node.boot.manifests.clone()?, node.has(Feature::ManifestInventory)));
        let current: Vec<_> = self.shared.lock().api_servers().filter_map(own).collect();
        for (manifests, with_inventory) in &current {
            if self.created.iter().any(|done| Arc::ptr_eq(done, manifests)) {
                continue;
            }
            if *with_inventory {
                self.create_unlisted(manifests).await;
                continue;
            }
            for (collection, object) in manifests.in_order() {
                self.link.send("POST", &format!("{collection}?fieldManager=talos"), object.clone()).await;
            }
        }
        self.created = current.into_iter().map(|(manifests, _)| manifests).collect();
    }

    /// An object that the inventory lists is passed over, even if it is gone. One that exists already is only listed.
    async fn create_unlisted(&self, manifests: &Manifests) {
        let inventory = format!("{CONFIG_MAPS}/{INVENTORY}");
        self.link.send("POST", CONFIG_MAPS, json!({"metadata": {"name": INVENTORY}})).await;
        let Some(stored) = self.link.send("GET", &inventory, Value::Null).await else { return };
        let mut added = Map::new();
        for (collection, object) in manifests.in_order() {
            let key = inventory_key(&collection, object);
            if stored["data"].get(&key).is_none() && self.apply_if_missing(&collection, object.clone()).await {
                added.insert(key, "".into());
            }
        }
        if !added.is_empty() {
            self.link.send("PATCH", &inventory, json!({"data": added})).await;
        }
    }

    /// Whether the object exists afterwards.
    async fn apply_if_missing(&self, collection: &str, mut object: Value) -> bool {
        let path = format!("{collection}/{}", text(&object["metadata"]["name"]));
        let (status, _) = self.link.request("GET", &path, Value::Null).await;
        if status != 404 {
            return status == 200;
        }
        merge(&mut object, &json!({"metadata": {"annotations": {"config.k8s.io/owning-inventory": INVENTORY}}}));
        self.link.send("PATCH", &format!("{path}?fieldManager=talos"), object).await.is_some()
    }

    /// Each with the index of its machine. Of two with one name, the first gets the Node.
    fn kubelets(&self) -> HashMap<String, (usize, Kubelet)> {
        let mut kubelets = HashMap::new();
        for (index, node) in self.shared.lock().nodes.iter().enumerate() {
            if let Some(kubelet) = Kubelet::of(node) {
                kubelets.entry(kubelet.name().to_owned()).or_insert((index, kubelet));
            }
        }
        kubelets
    }

    /// Does each kubelet's work. The world is not locked meanwhile, so the machines hear the results at the end.
    async fn visit_nodes(&mut self) {
        let (kubelets, link) = (self.kubelets(), &self.link);
        self.names.extend(kubelets.keys().cloned());
        let Some(nodes) = link.list("/api/v1/nodes").await else { return };
        let Some(all_pods) = link.list("/api/v1/pods").await else { return };
        let nodes: HashMap<_, _> = nodes.iter().map(|node| (text(&node["metadata"]["name"]), node)).collect();
        let mut pods_on: HashMap<_, Vec<_>> = HashMap::new();
        for pod in &all_pods {
            pods_on.entry(text(&pod["spec"]["nodeName"])).or_default().push(pod);
        }

        let mut reports = Vec::new();
        for name in &self.names {
            let (kubelet, present) = (kubelets.get(name), pods_on.remove(name.as_str()).unwrap_or_default());
            let registered = match kubelet {
                Some((_, kubelet)) if !nodes.contains_key(name.as_str()) => kubelet.register(link).await,
                _ => None,
            };
            match (nodes.get(name.as_str()).copied().or(registered.as_ref()), kubelet) {
                (Some(node), Some(own)) => {
                    if let Some(seen) = own.1.sync(link, node, &present).await {
                        reports.push((own, Some(seen)));
                    }
                }
                (Some(node), None) => mark_lost(link, node, &present).await,
                // Kubernetes collects the pods of a Node that was deleted.
                (None, own) => {
                    reports.extend(own.map(|own| (own, None)));
                    for orphan in present {
                        pods::remove(link, orphan).await;
                    }
                }
            }
        }

        let mut world = self.shared.lock();
        let mut has_news = false;
        for ((index, kubelet), seen) in reports {
            has_news |= kubelet.report(&mut world.nodes[*index], seen);
        }
        if has_news {
            self.shared.settle(&mut world);
        }
    }
}

/// What the node controller does when a kubelet stops reporting, without its 40 s of patience.
async fn mark_lost(link: &Link, node: &Value, present: &[&Value]) {
    let unknown = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
    for pod in present.iter().filter(|pod| pod["status"]["phase"] == "Running") {
        pods::set_status(link, pod, &unknown).await;
    }
    link.ensure(&format!("{}/status", node_path(node)), node, json!({"status": unknown})).await;
}

fn inventory_key(collection: &str, object: &Value) -> String {
    let namespace = collection.split_once("/namespaces/").and_then(|(_, rest)| rest.split('/').next());
    let (group, _) = text(&object["apiVersion"]).split_once('/').unwrap_or_default();
    let name = text(&object["metadata"]["name"]).replace(':', "__");
    format!("{}_{name}_{group}_{}", namespace.unwrap_or_default(), text(&object["kind"]))
}
