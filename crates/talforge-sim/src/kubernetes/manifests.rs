//! A control plane's bootstrap manifests: the config's inline ones, and small stand-ins for those built into Talos.

use serde_json::{Value, json};
use talforge_config::{Source, yaml};

use super::kinds::Kind;
use crate::config::NodeConfig;

#[derive(PartialEq)]
pub struct Manifests {
    /// Each resource's id and objects.
    pub groups: Vec<(String, Vec<Value>)>,
    /// Anything that could be a CNI counts as one: a manifest by URL, or an inline DaemonSet or Job.
    pub has_cni: bool,
}

impl Manifests {
    pub fn of(config: &NodeConfig) -> Self {
        let flannel = config.has_flannel().then(|| "ghcr.io/siderolabs/flannel:simulated".to_owned());
        let core_dns = config.has_core_dns().then(|| "registry.k8s.io/coredns/coredns:simulated".to_owned());
        let built_in = [
            ("05-flannel", "DaemonSet", "kube-flannel", flannel),
            ("10-kube-proxy", "DaemonSet", "kube-proxy", config.proxy_image()),
            ("11-core-dns", "Deployment", "coredns", core_dns),
        ];
        let built_in = built_in
            .into_iter()
            .filter_map(|(id, kind, name, image)| Some((id.to_owned(), workload(kind, name, &image?))));

        let inline = config.inline_manifests().map(|(name, text)| {
            let documents = yaml::parse(&Source::secret(&name, text)).unwrap_or_default();
            (
                format!("99-{name}"),
                documents.iter().map(yaml::Node::to_json).filter(Value::is_object).collect::<Vec<_>>(),
            )
        });
        let inline: Vec<_> = inline.collect();
        let runs_on_nodes = |object: &Value| object["kind"] == "DaemonSet" || object["kind"] == "Job";
        let inline_cni = inline.iter().any(|(_, objects)| objects.iter().any(runs_on_nodes));
        Self {
            has_cni: config.has_flannel() || config.has_remote_manifests() || inline_cni,
            groups: built_in.chain(inline).collect(),
        }
    }

    /// Each object with the path of its collection: namespaces and definitions first.
    pub fn in_order(&self) -> Vec<(String, &Value)> {
        let mut objects: Vec<_> = self.groups.iter().flat_map(|(_, objects)| objects).collect();
        objects.sort_by_key(|object| object["kind"] != "Namespace" && object["kind"] != "CustomResourceDefinition");
        let mut kinds = Kind::built_in();
        kinds.extend(objects.iter().flat_map(|object| Kind::defined_by(object)));
        let placed = objects.into_iter().filter_map(|object| {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
            Some((kinds.iter().find(|kind| kind.describes(object))?.collection_path(namespace), object))
        });
        placed.collect()
    }
}

fn workload(kind: &str, name: &str, image: &str) -> Vec<Value> {
    let labels = json!({"k8s-app": name});
    let metadata = json!({"name": name, "namespace": "kube-system", "labels": labels});
    let pod = json!({"serviceAccountName": name, "containers": [{"name": name, "image": image}]});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    vec![
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}),
    ]
}
