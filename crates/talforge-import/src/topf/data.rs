//! What topf's templates see, and what it is called in talforge's.

use std::collections::BTreeMap;

use talforge_config::yaml::{Kind, Node};
use talforge_config::{Diagnostics, Version};

use super::text;
use crate::draft::Vars;
use crate::gotemplate::{Value, member};
use crate::numbers;
use crate::vault::Secret;

/// The field of a node with what it reports while topf applies its config.
pub const RUNTIME: &str = "RuntimeData";

pub struct Data {
    /// topf keeps a node's data apart from the cluster's, and talforge merges them. Where both have a key, a node's
    /// go under this one.
    node_key: Option<String>,
    /// Whether each version is written with its `v`.
    has_v: [bool; 2],
    pub secret: Secret,
}

fn entries_of(owner: &Node) -> Vec<&(Node, Node)> {
    owner.get("data").map(Node::merged_entries).unwrap_or_default()
}

/// The `data` of the top level or a node, as topf reads it.
fn data_of(owner: &Node, findings: &mut Diagnostics) -> Node {
    let mut data = Node::new(Kind::Map(entries_of(owner).into_iter().cloned().collect()));
    let mut respelled = Vec::new();
    numbers::respell(&mut data, "topf", &mut respelled);
    findings.extend(respelled.into_iter().map(|(_, warning)| warning));
    data
}

/// Has a node report that it runs what the source asks for, as it does once topf is done with it.
pub fn set_runtime(context: &mut BTreeMap<String, Value>, talos: &Version, schematic: &str) {
    let version = talos.to_string();
    let fields = [("TalosVersion", version.trim_start_matches('v')), ("SchematicID", schematic), ("Stage", "running")];
    if let Some(Value::Map(node)) = context.get_mut("Node") {
        node.insert(RUNTIME.into(), Value::map(fields.map(|(name, text)| (name, text.into()))));
    }
}

fn holds_secret(node: &Node) -> bool {
    let node = node.target();
    node.location.source.is_secret()
        || node.items().iter().any(holds_secret)
        || node.entries().iter().any(|(_, value)| holds_secret(value))
}

/// Divides a map into what was clear and what was encrypted. Merged by key, the two give it again.
fn divide(map: &Node) -> [Vec<(Node, Node)>; 2] {
    let [mut clear, mut hidden] = [Vec::new(), Vec::new()];
    for (key, value) in map.merged_entries() {
        if !holds_secret(value) {
            clear.push((key.clone(), value.clone()));
        } else if value.is_map() {
            for (part, side) in
                divide(value).into_iter().zip([&mut clear, &mut hidden]).filter(|(part, _)| !part.is_empty())
            {
                side.push((key.clone(), Node::new(Kind::Map(part))));
            }
        } else {
            hidden.push((key.clone(), value.clone()));
        }
    }
    [clear, hidden]
}

impl Data {
    pub fn new(root: &Node, secret: Secret, findings: &mut Diagnostics) -> Self {
        let nodes = root.get("nodes").map_or(&[][..], Node::items);
        // The findings are gathered here, once. Later readings of the same data drop theirs.
        for owner in nodes.iter().chain([root]) {
            data_of(owner, findings);
        }
        let is_shared = |name: &str| root.get("data").is_some_and(|data| data.get(name).is_some());
        let collides = nodes.iter().flat_map(entries_of).filter_map(|(key, _)| key.text()).any(is_shared);
        let node_key = collides.then(|| {
            ["node", "own", "node_data"].into_iter().find(|name| !is_shared(name)).unwrap_or("_node").to_owned()
        });
        let has_v = ["talosVersion", "kubernetesVersion"]
            .map(|key| text(root, key).is_some_and(|version| version.starts_with('v')));
        Self { node_key, has_v, secret }
    }

    /// The data of topf's templates for one node, by Go field name.
    pub fn context(&self, root: &Node, entry: &Node) -> BTreeMap<String, Value> {
        let texts = |map: &Node, fields: &[(&'static str, &str)]| -> Vec<(&str, Value)> {
            fields.iter().map(|(field, key)| (*field, text(map, key).unwrap_or_default().into())).collect()
        };
        let data = |owner| Value::from_data(&data_of(owner, &mut Diagnostics::default()));
        let own = [
            ("Host", "host"),
            ("Role", "role"),
            ("TalosVersion", "talosVersion"),
            ("SchematicID", "schematicId"),
            ("Factory", "factory"),
            ("Platform", "platform"),
        ];
        let address =
            text(entry, "ip").map(|ip| ip.parse::<std::net::IpAddr>().map_or(ip.to_owned(), |ip| ip.to_string()));
        let node = texts(entry, &own).into_iter().chain([
            ("Endpoint", address.as_deref().or(text(entry, "host")).unwrap_or_default().into()),
            ("IP", address.map_or(Value::Nil, Value::Text)),
            ("SecureBoot", Value::Bool(entry.get("secureboot").and_then(Node::as_bool) == Some(true))),
            ("Data", data(entry)),
        ]);
        let cluster = [
            ("ClusterName", "clusterName"),
            ("ClusterEndpoint", "clusterEndpoint"),
            ("KubernetesVersion", "kubernetesVersion"),
            ("TalosVersion", "talosVersion"),
        ];
        let all = texts(root, &cluster).into_iter().chain([("Data", data(root)), ("Node", Value::map(node))]);
        Value::fields(all)
    }

    /// What a talforge template writes for a path of Go fields. None if it has nothing like it.
    pub fn expression(&self, path: &[String]) -> Option<String> {
        let path: Vec<&str> = path.iter().map(String::as_str).collect();
        let version = |name: &str, has_v: bool| format!("node.{name}{}", if has_v { "" } else { "[1:]" });
        let within = |base: String, keys: &[&str]| keys.iter().fold(base, |base, key| member(&base, key));
        Some(match path.as_slice() {
            ["ClusterName"] => "cluster.name".into(),
            ["ClusterEndpoint"] => "cluster.endpoint".into(),
            ["TalosVersion"] => version("talos", self.has_v[0]),
            ["KubernetesVersion"] => version("kubernetes", self.has_v[1]),
            ["SchematicID"] | ["Node", RUNTIME, "SchematicID"] => "node.schematic".into(),
            ["Node", RUNTIME, "TalosVersion"] => version("talos", false),
            ["Node", "Host"] => "node.name".into(),
            ["Node", "IP" | "Endpoint"] | ["Node", "IP", "String"] => "node.address".into(),
            ["Node", "Role"] => r#"node.role | replace("controlplane", "control-plane")"#.into(),
            ["Node", "Platform"] => "node.platform".into(),
            ["Node", "SecureBoot"] => "node.secureboot".into(),
            ["Data", keys @ ..] => within("vars".into(), keys),
            ["Node", "Data", keys @ ..] => within(within("vars".into(), self.node_key.as_deref().as_slice()), keys),
            _ => return None,
        })
    }

    fn vars(&self, data: &Node) -> Vars {
        let [clear, hidden] = divide(data);
        Vars { clear, hidden, secret: self.secret.clone() }
    }

    pub fn cluster_vars(&self, root: &Node) -> Vars {
        let mut vars = self.vars(&data_of(root, &mut Diagnostics::default()));
        // A node without data of its own must still find the key.
        vars.clear.extend(self.node_key.iter().map(|key| (Node::string(key), Node::map::<&str>([]))));
        vars
    }

    pub fn node_vars(&self, entry: &Node) -> Vars {
        let data = data_of(entry, &mut Diagnostics::default());
        match &self.node_key {
            Some(key) if !data.entries().is_empty() => self.vars(&Node::map([(key, data)])),
            _ => self.vars(&data),
        }
    }
}
