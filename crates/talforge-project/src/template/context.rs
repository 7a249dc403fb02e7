//! The names that a template sees: `cluster`, `node`, `nodes`, `vars` and `caps`.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr};
use talforge_config::{Capability, Contract, Diagnostic};

use super::attributes::{ATTRIBUTES, attribute, is_secret};
use super::trace::{self, Masking};
use crate::Node;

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
    /// The number of nodes.
    pub size: usize,
    /// The encrypted values of `talforge.yaml` are placeholders.
    pub locked: bool,
}

pub(super) struct Context {
    cluster: Arc<Cluster>,
    stage: Stage,
    /// What `nodes` lists. MiniJinja's objects cannot borrow, so this is a copy, which is made only once a template
    /// asks for it: rendering one node of a large fleet would otherwise pay for them all.
    fleet: OnceLock<Arc<[Node]>>,
}

impl Context {
    pub fn new(cluster: Cluster, stage: Stage) -> Self {
        Self { cluster: Arc::new(cluster), stage, fleet: OnceLock::new() }
    }

    /// Calls `render` with the names that a template sees for `node`. Every call must pass the same `fleet`.
    ///
    /// A running template cannot reach `fleet`, which is borrowed. So the first one to look `nodes` up is stopped
    /// there, and is run again once the copy is made. What it had read by then, it reads again.
    pub fn render<T>(&self, node: &Node, fleet: &[Node], render: impl Fn(Value) -> T) -> T {
        let root = self.root(node);
        let outcome = render(Value::from_dyn_object(Arc::clone(&root)));
        if !root.missed_nodes.load(Ordering::Relaxed) {
            return outcome;
        }
        self.fleet.get_or_init(|| fleet.into());
        render(Value::from_dyn_object(self.root(node)))
    }

    fn root(&self, node: &Node) -> Arc<Root> {
        let (cluster, fleet) = (Arc::clone(&self.cluster), self.fleet.get().cloned());
        let scene = Arc::new(Scene { cluster, node: node.clone(), fleet, stage: self.stage });
        let values = [
            ("cluster", Value::from_object(ClusterView(Arc::clone(&scene)))),
            ("node", Value::from_object(NodeView { scene: Arc::clone(&scene), position: None })),
            ("vars", node.settings.vars.value(true)),
            ("caps", Value::from_object(Capabilities(node.settings.contract))),
        ];
        let nodes = scene.fleet.is_some().then(|| Value::from_object(FleetView(Arc::clone(&scene))));
        Arc::new(Root { values, nodes, missed_nodes: AtomicBool::new(false) })
    }

    #[cfg(test)]
    pub fn has_copied_fleet(&self) -> bool {
        self.fleet.get().is_some()
    }
}

pub(super) fn is_node(value: &Value) -> bool {
    value.downcast_object_ref::<NodeView>().is_some()
}

/// Whether the value shows a part of the project. Walking through one would count as reading all of it.
pub(super) fn is_view(value: &Value) -> bool {
    is_node(value)
        || super::vars::is_view(value)
        || value.downcast_object_ref::<FleetView>().is_some()
        || value.downcast_object_ref::<ClusterView>().is_some()
}

/// Whether these are what the names `nodes` and `cluster` mean unless a template sets them.
pub(super) fn are_the_projects(nodes: &Value, cluster: &Value) -> bool {
    nodes.downcast_object_ref::<FleetView>().is_some() && cluster.downcast_object_ref::<ClusterView>().is_some()
}

/// Text to stand for a secret in the second run. It differs from `text` in its first character, and is no letter or
/// digit, so that the two stay apart under a change of case, an encoding or a slice.
pub(super) fn mask(text: &str) -> Value {
    if text.starts_with('~') { "^" } else { "~" }.into()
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
            let vars = node.settings.vars.value(false);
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

/// What the objects of one run share.
struct Scene {
    cluster: Arc<Cluster>,
    /// The one that is being rendered.
    node: Node,
    fleet: Option<Arc<[Node]>>,
    stage: Stage,
}

impl Scene {
    fn fleet(&self) -> &[Node] {
        self.fleet.as_deref().unwrap_or_default()
    }

    /// An encrypted value of `talforge.yaml`, as this run is to see it.
    fn secret(&self, value: Value) -> Value {
        trace::note_secret(self.cluster.locked);
        if trace::masking() == Masking::Masked { mask(&value.to_string()) } else { value }
    }
}

// Any value may have been encrypted.
impl fmt::Debug for Scene {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scene").finish_non_exhaustive()
    }
}

#[derive(Debug)]
struct Root {
    values: [(&'static str, Value); 4],
    /// None until the fleet has been copied.
    nodes: Option<Value>,
    missed_nodes: AtomicBool,
}

impl Object for Root {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        match key {
            "nodes" if self.nodes.is_none() => {
                self.missed_nodes.store(true, Ordering::Relaxed);
                // An error as a value ends the run at once. After an undefined one it could take another branch, and
                // leave reads in the trace that the real run never makes.
                Some(super::failure("the nodes are not at hand yet").into())
            }
            "nodes" => self.nodes.clone(),
            _ => self.values.iter().find(|(name, _)| *name == key).map(|(_, value)| value.clone()),
        }
    }
}

#[derive(Debug)]
struct FleetView(Arc<Scene>);

impl Object for FleetView {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let position = key.as_usize().filter(|&position| position < self.0.fleet().len())?;
        Some(Value::from_object(NodeView { scene: Arc::clone(&self.0), position: Some(position) }))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.fleet().len())
    }
}

#[derive(Debug)]
struct NodeView {
    scene: Arc<Scene>,
    /// In `nodes`. None for `node`, whose reads alone are noted: `nodes` is the same whichever node is rendered.
    position: Option<usize>,
}

impl Object for NodeView {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let key = key.as_str()?;
        let &(key, origins) = ATTRIBUTES.iter().find(|(name, _)| *name == key)?;
        let (scene, is_own) = (&self.scene, self.position.is_none());
        let node = self.position.map_or(&scene.node, |position| &scene.fleet()[position]);
        if key == "vars" {
            return Some(node.settings.vars.value(is_own));
        }
        if scene.stage == Stage::Schematics && (origins.contains(&"schematic") || key == "image") {
            return None;
        }
        if is_own {
            trace::with(|trace| {
                if !trace.reads.node.contains(&key) {
                    trace.reads.node.push(key);
                }
            });
        }
        let value = attribute(node, key)?;
        Some(if is_secret(node, key) { scene.secret(value) } else { value })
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

#[derive(Debug)]
struct ClusterView(Arc<Scene>);

impl Object for ClusterView {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let (_, text, secret) = self.0.cluster.values.iter().find(|(name, ..)| Some(*name) == key.as_str())?;
        Some(if *secret { self.0.secret(text.into()) } else { text.into() })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.cluster.values.iter().map(|&(name, ..)| name.into()).collect())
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
