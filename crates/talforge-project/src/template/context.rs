//! The names that a template sees: `cluster`, `node`, `nodes`, `vars` and `caps`.

use std::sync::{Arc, OnceLock};

use minijinja::Value;
use minijinja::value::{Enumerator, Object};
use talforge_config::{Capability, Contract, Diagnostic};

use super::trace;
use crate::settings::BuiltIn;
use crate::{Address, Node};

/// Whether secrets are themselves, or other values of their type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Veil {
    Real,
    Masked,
}

/// Schematics are made first, so their templates cannot see what follows from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Schematics,
    Fragments,
}

/// What the top of `talforge.yaml` says.
#[derive(Clone, Default)]
pub(crate) struct Cluster {
    /// Each with its name, and whether it was encrypted.
    pub values: Vec<(&'static str, String, bool)>,
    pub size: usize,
    /// The encrypted values of `talforge.yaml` are placeholders.
    pub locked: bool,
}

pub(super) struct Context {
    cluster: Arc<Cluster>,
    stage: Stage,
    /// Made once for all templates, for each veil.
    nodes: [OnceLock<Value>; 2],
}

impl Context {
    pub fn new(cluster: Cluster, stage: Stage) -> Self {
        Self { cluster: Arc::new(cluster), stage, nodes: Default::default() }
    }

    pub fn root(&self, node: &Node, fleet: &[Node], veil: Veil, with_nodes: bool) -> Value {
        let view = |node: &Node, traced| {
            Value::from_object(NodeView {
                node: node.clone(),
                veil,
                stage: self.stage,
                locked: self.cluster.locked,
                traced,
            })
        };
        let nodes = || fleet.iter().map(|node| view(node, false)).collect::<Vec<_>>().into();
        let nodes = with_nodes.then(|| ("nodes", self.nodes[veil as usize].get_or_init(nodes).clone()));
        let others = [
            ("cluster", Value::from_object(ClusterView { cluster: Arc::clone(&self.cluster), veil })),
            ("node", view(node, true)),
            ("vars", node.settings.vars.value(veil, true)),
            ("caps", Value::from_object(Capabilities(node.settings.contract))),
        ];
        Value::from_pairs(others.into_iter().chain(nodes))
    }
}

/// Other text than `text`, whatever filters do to the two.
pub(super) fn mask(text: &str) -> Value {
    if text.starts_with('~') { "^" } else { "~" }.into()
}

/// Each name under `node`, with the keys of `talforge.yaml` that it comes from.
const ATTRIBUTES: &[(&str, &[&str])] = &[
    ("name", &["name"]),
    ("role", &[]),
    ("address", &["address"]),
    ("host", &["address"]),
    ("maintenanceAddress", &["maintenanceAddress"]),
    ("groups", &[]),
    ("pool", &[]),
    ("mac", &["mac"]),
    ("uuid", &["uuid"]),
    ("talos", &[]),
    ("contract", &[]),
    ("kubernetes", &[]),
    ("platform", &[]),
    ("arch", &[]),
    ("secureboot", &[]),
    ("factory", &["factory"]),
    ("image", &["image"]),
    ("disk", &["disk"]),
    ("hostname", &["hostname"]),
    ("via", &["via"]),
    ("maxUnavailable", &[]),
    ("ignore", &[]),
    ("installer", &["image", "factory", "schematic"]),
    ("schematic", &["schematic"]),
    ("schematicId", &["schematic"]),
    ("schematic_id", &["schematic"]),
    ("vars", &[]),
];

/// None where the node has no such value, which a template sees as undefined.
pub(super) fn attribute(node: &Node, key: &str) -> Option<Value> {
    let settings = &node.settings;
    let text = |value: &dyn ToString| Some(Value::from(value.to_string()));
    let built_in = |setting: &BuiltIn, value: Option<&str>| match setting {
        BuiltIn::Off => Some(Value::from(false)),
        _ => value.map(Value::from),
    };
    match key {
        "name" => text(&node.name),
        "role" => text(&node.role),
        "address" => text(node.address.as_ref()?),
        "host" => text(&node.address.as_ref()?.host),
        "maintenanceAddress" => text(node.maintenance_address.as_ref()?),
        "groups" => Some(node.groups.clone().into()),
        "pool" => Some(node.pool.into()),
        "mac" => text(node.mac.as_ref()?),
        "uuid" => text(node.uuid.as_ref()?),
        "talos" => text(&settings.talos),
        "contract" => text(&settings.contract),
        "kubernetes" => text(&settings.kubernetes),
        "platform" => text(&settings.platform),
        "arch" => text(&settings.arch),
        "secureboot" => Some(settings.secureboot.into()),
        "factory" => text(&settings.factory.registry()),
        "image" => built_in(&settings.image, settings.installer().as_deref()),
        "disk" => built_in(&settings.disk, settings.disk.value()),
        "hostname" => built_in(&settings.hostname, node.hostname()),
        "via" => Some(settings.via.iter().map(Address::to_string).collect::<Vec<_>>().into()),
        "maxUnavailable" => Some(settings.max_unavailable.into()),
        "ignore" => Some(settings.ignore.clone().into()),
        "installer" => text(&settings.installer().unwrap_or_else(|| settings.factory_installer())),
        "schematic" | "schematicId" | "schematic_id" => text(settings.schematic.id()),
        _ => None,
    }
}

fn origins(key: &str) -> &'static [&'static str] {
    ATTRIBUTES.iter().find(|(name, _)| *name == key).map_or(&[], |(_, origins)| origins)
}

pub(super) fn is_secret(node: &Node, key: &str) -> bool {
    origins(key).iter().filter_map(|key| node.origin(key)).any(|location| location.source.is_secret())
}

/// Whether two nodes hardly ever have the same value here.
pub(super) fn tells_nodes_apart(key: &str) -> bool {
    ["name", "address", "host", "maintenanceAddress", "mac", "uuid", "hostname"].contains(&key)
}

/// Adds help to an error whose `detail` quotes an undefined name, such as `vars.gatway`.
pub(super) fn suggest_name(error: Diagnostic, detail: &str, node: &Node) -> Diagnostic {
    let path = detail.split('`').nth(1).unwrap_or_default();
    let (parent, name) = path.rsplit_once('.').unwrap_or(("", path));
    let known: Vec<String> = match parent {
        "" => ["cluster", "node", "nodes", "vars", "caps"].map(String::from).into(),
        "node" => ATTRIBUTES.iter().map(|(name, _)| name.to_string()).collect(),
        "caps" => Capability::names().map(|name| name.replace('-', "_")).collect(),
        _ => {
            let vars = node.settings.vars.value(Veil::Real, false);
            let map = parent.strip_prefix("vars").and_then(|rest| {
                rest.split('.').skip(1).try_fold(vars, |map, key| map.as_object()?.get_value(&key.into()))
            });
            let pairs = map.as_ref().and_then(|map| map.as_object()?.try_iter_pairs());
            pairs.into_iter().flatten().map(|(key, _)| key.to_string()).collect()
        }
    };
    if known.iter().any(|known| known == name) {
        return error.help(format!("set it for this node, or ask `{path} is defined` first"));
    }
    error.suggest(name, known.iter().map(String::as_str))
}

fn unveil(value: Value, veil: Veil, locked: bool) -> Value {
    trace::note_secret(locked);
    if veil == Veil::Masked { mask(&value.to_string()) } else { value }
}

#[derive(Debug)]
struct NodeView {
    node: Node,
    veil: Veil,
    stage: Stage,
    locked: bool,
    /// This is the node that is being rendered, not one of `nodes`.
    traced: bool,
}

impl Object for NodeView {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let key = key.as_str()?;
        let &(key, origins) = ATTRIBUTES.iter().find(|(name, _)| *name == key)?;
        if key == "vars" {
            return Some(self.node.settings.vars.value(self.veil, self.traced));
        }
        if self.stage == Stage::Schematics && (origins.contains(&"schematic") || key == "image") {
            return None;
        }
        if self.traced {
            trace::note(|reads| reads.node.extend((!reads.node.contains(&key)).then_some(key)));
        }
        let value = attribute(&self.node, key)?;
        Some(if is_secret(&self.node, key) { unveil(value, self.veil, self.locked) } else { value })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let names = ATTRIBUTES.iter().map(|&(name, _)| Value::from(name));
        Enumerator::Values(names.filter(|name| self.get_value(name).is_some()).collect())
    }

    // So that `n != node` leaves out the node itself without comparing every value.
    fn custom_cmp(self: &Arc<Self>, other: &minijinja::value::DynObject) -> Option<std::cmp::Ordering> {
        let other = other.downcast::<Self>()?;
        Some(self.get_value(&"name".into()).cmp(&other.get_value(&"name".into())))
    }
}

struct ClusterView {
    cluster: Arc<Cluster>,
    veil: Veil,
}

impl std::fmt::Debug for ClusterView {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("cluster")
    }
}

impl Object for ClusterView {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let (_, text, secret) = self.cluster.values.iter().find(|(name, ..)| Some(*name) == key.as_str())?;
        Some(if *secret { unveil(text.into(), self.veil, self.cluster.locked) } else { text.into() })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.cluster.values.iter().map(|&(name, ..)| name.into()).collect())
    }
}

/// A name may have underscores for its hyphens, so that it can follow a dot.
#[derive(Debug)]
struct Capabilities(Contract);

impl Object for Capabilities {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Capability::named(&key.as_str()?.replace('_', "-")).map(|capability| self.0.has(capability).into())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(Capability::names().map(Value::from).collect())
    }
}
