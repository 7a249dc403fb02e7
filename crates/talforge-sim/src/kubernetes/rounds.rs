//! The one task that does the work of every kubelet, and the little that the controllers add to it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::kubelet::{Kubelet, node_path};
use super::objects::{self, text};
use super::{Link, Manifests, pods};
use crate::world::Shared;

const EXTERNAL_POLL: Duration = Duration::from_millis(100);

struct Rounds {
    shared: Shared,
    link: Link,
    created: Vec<Arc<Manifests>>,
    /// Every name that a machine has had. Other Nodes are somebody else's.
    names: BTreeSet<String>,
}

pub async fn run_kubelets(shared: Shared, link: Link) {
    let mut changes = shared.changes();
    let mut rounds = Rounds { shared, link, created: Vec::new(), names: BTreeSet::new() };
    loop {
        changes.mark_unchanged();
        let started = tokio::time::Instant::now();
        if rounds.shared.lock().api.borrow().is_some() {
            rounds.create_manifests().await;
            rounds.visit_nodes().await;
        }
        // A round looks at every machine, so with many of them it must leave time for the rest.
        tokio::time::sleep(started.elapsed().min(EXTERNAL_POLL)).await;
        tokio::select! {
            _ = changes.changed() => {}
            () = tokio::time::sleep(EXTERNAL_POLL), if rounds.link.is_external() => {}
        }
    }
}

impl Rounds {
    /// As Talos does after each boot and each change of config: creates what is missing, and updates nothing.
    async fn create_manifests(&mut self) {
        let current: Vec<_> = self.shared.lock().api_servers().filter_map(|node| node.boot.manifests.clone()).collect();
        for manifests in current.iter().filter(|one| !self.created.iter().any(|done| Arc::ptr_eq(done, one))) {
            for (collection, object) in manifests.in_order() {
                self.link.send("POST", &collection, object.clone()).await;
            }
        }
        self.created = current;
    }

    /// Each with the index of its machine. Of two with one name, the first gets the Node.
    fn kubelets(&self) -> BTreeMap<String, (usize, Kubelet)> {
        let world = self.shared.lock();
        let running =
            world.nodes.iter().enumerate().rev().filter_map(|(index, node)| Some((index, Kubelet::of(node)?)));
        running.map(|(index, kubelet)| (kubelet.name().to_owned(), (index, kubelet))).collect()
    }

    async fn visit_nodes(&mut self) -> Option<()> {
        let (kubelets, link) = (self.kubelets(), &self.link);
        self.names.extend(kubelets.keys().cloned());
        let (nodes, all_pods) = (link.list("/api/v1/nodes").await?, link.list("/api/v1/pods").await?);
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
                    reports.extend(own.1.sync(link, node, &present).await.map(|s| (own, Some(s))))
                }
                (Some(node), None) => mark_lost(link, node, &present).await,
                (None, own) => {
                    reports.extend(own.map(|own| (own, None)));
                    for orphan in present {
                        pods::remove(link, orphan).await;
                    }
                }
            }
        }

        let mut world = self.shared.lock();
        let news =
            reports.into_iter().filter(|((index, kubelet), seen)| kubelet.report(&mut world.nodes[*index], *seen));
        (news.count() > 0).then(|| self.shared.settle(&mut world))
    }
}

/// What the node controller does when a kubelet stops reporting, without its 40 s of patience.
async fn mark_lost(link: &Link, node: &Value, present: &[&Value]) {
    let unknown = json!({"conditions": objects::ready_condition("Unknown")});
    for pod in present.iter().filter(|pod| pod["status"]["phase"] == "Running") {
        pods::set_status(link, pod, &unknown).await;
    }
    link.ensure(&format!("{}/status", node_path(node)), node, json!({"status": unknown})).await;
}
