//! A control plane's bootstrap manifests: the config's inline ones, and small stand-ins for all others.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use talforge_config::{Source, yaml};

use super::kinds::Kind;
use crate::config::NodeConfig;

const FLANNEL: &str = "ghcr.io/siderolabs/flannel:simulated";
const CORE_DNS: &str = "registry.k8s.io/coredns/coredns:simulated";
const KUBECONFIG: &str = "kubeconfig-in-cluster";

#[derive(PartialEq)]
pub struct Manifests {
    /// Each resource's id and objects.
    pub groups: Vec<(String, Vec<Value>)>,
    /// Anything that could be a CNI counts as one: a manifest by URL, or an inline DaemonSet or Job.
    pub has_cni: bool,
    /// One by URL has not arrived.
    pub incomplete: bool,
}

impl Manifests {
    /// `downloaded` has the URLs that have arrived.
    pub fn of(config: &NodeConfig, downloaded: &[String]) -> Self {
        let server = config.local_endpoint();
        let mut groups = Vec::new();
        if config.has_flannel() {
            let env = json!([{"name": "KUBERNETES_SERVER", "value": server}]);
            let pod = json!({"containers": [{"name": "kube-flannel", "image": FLANNEL, "env": env}]});
            groups.push(("05-flannel".to_owned(), workload("DaemonSet", "kube-flannel", pod)));
        }
        if let Some(image) = config.proxy_image() {
            let volume = json!({"name": "kubeconfig", "configMap": {"name": KUBECONFIG}});
            let pod = json!({"containers": [{"name": "kube-proxy", "image": image}], "volumes": [volume]});
            groups.push(("10-kube-proxy".to_owned(), workload("DaemonSet", "kube-proxy", pod)));
        }
        if config.has_core_dns() {
            let pod = json!({"containers": [{"name": "coredns", "image": CORE_DNS}]});
            groups.push(("11-core-dns".to_owned(), workload("Deployment", "coredns", pod)));
        }
        let kubeconfig = config_map(KUBECONFIG, json!({"kubeconfig": format!("server: {server}")}));
        groups.push(("11-kube-config-in-cluster".to_owned(), vec![kubeconfig]));

        let (arrived, awaited): (Vec<_>, Vec<_>) =
            config.remote_manifests().into_iter().partition(|remote| downloaded.contains(&remote.url));
        for remote in &arrived {
            let name: String = Sha256::digest(&remote.url).iter().take(4).map(|byte| format!("{byte:02x}")).collect();
            let stand_in = config_map(&format!("simulated-{name}"), json!({"url": remote.url}));
            groups.push((format!("{}-{}", remote.priority, remote.name), vec![stand_in]));
        }

        let inline = config.inline_manifests().map(|(name, text)| {
            let documents = yaml::parse(&Source::secret(&name, text)).unwrap_or_default();
            let unwrapped = |document: Value| document["items"].as_array().cloned().unwrap_or_else(|| vec![document]);
            let objects = documents.iter().map(yaml::Node::to_json).flat_map(unwrapped);
            (format!("99-{name}"), objects.filter(Value::is_object).collect::<Vec<_>>())
        });
        let inline: Vec<_> = inline.collect();
        let runs_on_nodes = |object: &Value| object["kind"] == "DaemonSet" || object["kind"] == "Job";
        let inline_cni = inline.iter().any(|(_, objects)| objects.iter().any(runs_on_nodes));
        Self {
            has_cni: config.has_flannel() || !arrived.is_empty() || inline_cni,
            incomplete: !awaited.is_empty(),
            groups: groups.into_iter().chain(inline).collect(),
        }
    }

    /// Each object with the path of its collection: namespaces and definitions first.
    pub fn in_order(&self) -> Vec<(String, &Value)> {
        let goes_first =
            |object: &&Value| object["kind"] == "Namespace" || object["kind"] == "CustomResourceDefinition";
        let (mut objects, rest): (Vec<_>, Vec<_>) =
            self.groups.iter().flat_map(|(_, group)| group).partition(goes_first);
        objects.extend(rest);
        let mut kinds = Kind::built_in();
        kinds.extend(objects.iter().flat_map(|object| Kind::defined_by(object)));
        let placed = objects.into_iter().filter_map(|object| {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
            Some((kinds.iter().find(|kind| kind.describes(object))?.collection_path(namespace), object))
        });
        placed.collect()
    }
}

fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "kube-system"}, "data": data})
}

fn workload(kind: &str, name: &str, mut pod: Value) -> Vec<Value> {
    let labels = json!({"k8s-app": name});
    let metadata = json!({"name": name, "namespace": "kube-system", "labels": labels});
    pod["serviceAccountName"] = name.into();
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    vec![
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}),
    ]
}
