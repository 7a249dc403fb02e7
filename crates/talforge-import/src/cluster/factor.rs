//! Gathers the nodes' changes to their bases into patches, one for each area and each set of nodes that shares it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use talforge_config::redact::is_named_as_secret;
use talforge_config::yaml::{self, Node, Typed};

use crate::delta::{self, Edit};
use crate::draft::{Content, DraftNode, Scope, Step};
use crate::footprint::{ORDERED_KINDS, topic};
use crate::vault::{Secret, Vault};

/// Legacy changes are told apart down to `machine.kubelet.extraArgs`. Deeper ones may only merge right together.
const DEPTH: usize = 3;

/// The smallest change that nodes can share.
struct Atom {
    edits: Vec<Edit>,
    is_secret: bool,
    nodes: Vec<usize>,
}

/// Gives each node the steps for its edits. `edits` has a list for each of `machines`.
pub fn into_steps(machines: &mut [DraftNode], edits: &[Vec<Edit>], vault: &mut Vault) {
    let (mut atoms, mut positions): (Vec<Atom>, HashMap<String, usize>) = Default::default();
    for (node, (machine, edits)) in machines.iter().zip(edits).enumerate() {
        let (removals, rest): (Vec<_>, Vec<_>) = edits.iter().flat_map(spread).partition(|edit| edit.value.is_none());
        let mut sorted = [removals, rest];
        for edits in &mut sorted {
            edits.sort_by_key(|edit| (!edit.is_legacy()).then(|| edit.kind.clone()));
        }
        for edits in sorted.iter().flat_map(|edits| edits.chunk_by(belong_together)) {
            let text = yaml::print(&delta::patch(&edits.iter().collect::<Vec<_>>(), &machine.talos), 2);
            let position = *positions.entry(text).or_insert_with(|| {
                // `any` would stop at the first secret, and the vault must learn all of them.
                let is_secret = edits.iter().fold(false, |any, edit| remember_secrets(edit, machine, vault) | any);
                atoms.push(Atom { edits: edits.to_vec(), is_secret, nodes: Vec::new() });
                atoms.len() - 1
            });
            atoms[position].nodes.push(node);
        }
    }
    let mut patches: BTreeMap<_, Vec<&Edit>> = BTreeMap::new();
    for (atom, first) in atoms.iter().filter_map(|atom| Some((atom, atom.edits.first()?))) {
        // The key is the order of the patches: removals first, since the rest may set the same keys anew, then the most
        // widely shared. Secrets get patches of their own, so that the rest stays readable.
        let key = (first.value.is_some(), Reverse(atom.nodes.len()), area(first), atom.is_secret, &atom.nodes);
        patches.entry(key).or_default().extend(&atom.edits);
    }
    for ((sets, _, area, is_secret, nodes), mut edits) in patches {
        edits.sort_by_key(|edit| if edit.is_legacy() { (false, edit.path.first()) } else { (true, None) });
        let is_one_topic = edits.iter().all(|edit| subject(edit) == subject(edits[0]));
        let subject = if is_one_topic { subject(edits[0]) } else { area.to_owned() };
        let scope = if edits.iter().all(|edit| is_about_the_cluster(edit)) { Scope::Role } else { Scope::Node };
        for &node in nodes {
            let text = yaml::print(&delta::patch(&edits, &machines[node].talos), 2);
            let content = Content { text, template: None, secret: is_secret.then(Secret::default) };
            let name = if sets { subject.clone() } else { format!("without-{subject}") };
            machines[node].steps.push(Step::new(u8::from(sets), name, scope, content));
        }
    }
}

fn subject(edit: &Edit) -> String {
    if edit.is_legacy() { topic(&edit.path) } else { topic(std::slice::from_ref(&edit.kind)) }
}

/// What a patch of several subjects is named after.
fn area(edit: &Edit) -> &'static str {
    const AREAS: [(&str, &[&str]); 3] = [
        ("kubelet", &["kubelet", "node-", "kube-node"]),
        ("storage", &["volume", "disk", "install", "filesystem", "swap"]),
        (
            "network",
            &[
                "network", "link", "bond", "bridge", "vlan", "dhcp", "vip", "resolver", "host", "route", "ethernet",
                "time",
            ],
        ),
    ];
    let subject = subject(edit);
    let area = AREAS.iter().find(|(_, words)| words.iter().any(|word| subject.contains(word)));
    if is_about_the_cluster(edit) { "cluster" } else { area.map_or("machine", |(area, _)| area) }
}

/// What the only control plane says of the cluster is meant for the next one too.
fn is_about_the_cluster(edit: &Edit) -> bool {
    let is_own = ["KubeNodeConfig", "KubeletConfig", "KubeStaticPodConfig"].contains(&edit.kind.as_str());
    if edit.is_legacy() {
        edit.path.first().is_some_and(|key| key == "cluster")
    } else {
        edit.kind.starts_with("Kube") && !is_own
    }
}

/// A new section as its keys, so that nodes can share some of them.
fn spread(edit: &Edit) -> Vec<Edit> {
    // A certificate stays with its key.
    let is_divisible = |value: &&Node| {
        edit.is_legacy() && edit.path.len() < DEPTH && !value.entries().is_empty() && value.get("crt").is_none()
    };
    match edit.value.as_ref().filter(is_divisible) {
        None => vec![edit.clone()],
        Some(map) => map
            .entries()
            .iter()
            .flat_map(|(key, value)| spread(&edit.child(key.text().unwrap_or_default()).setting(value)))
            .collect(),
    }
}

/// Edits to one value, to one document or to documents whose order matters cannot be shared apart.
fn belong_together(left: &Edit, right: &Edit) -> bool {
    let is_one_value = || left.path.iter().take(DEPTH).eq(right.path.iter().take(DEPTH));
    left.kind == right.kind
        && if left.is_legacy() {
            is_one_value()
        } else {
            left.name == right.name || ORDERED_KINDS.contains(&left.kind.as_str())
        }
}

/// Whether an edit writes a secret: by Talos's schema, or by the look of it.
fn remember_secrets(edit: &Edit, machine: &DraftNode, vault: &mut Vault) -> bool {
    let key = edit.path.last().map_or("", String::as_str);
    edit.value.as_ref().is_some_and(|value| suspects(key, value, vault)) || edit.is_secret_in(&machine.expected)
}

/// Whether any text in `node` looks like a secret. The vault remembers each that does.
fn suspects(key: &str, node: &Node, vault: &mut Vault) -> bool {
    if let Some(text) = node.text().filter(|text| !text.is_empty() && node.typed() == Some(Typed::Str)) {
        let is_assignment = |line: &str| {
            line.split_once(['=', ':']).is_some_and(|(name, value)| {
                name.trim() != "key"
                    && !name.trim().contains(' ')
                    && is_named_as_secret(name, value)
                    && !value.trim().is_empty()
            })
        };
        let is_secret = is_named_as_secret(key, text)
            || vault.holds_secret(text)
            || text.contains("PRIVATE KEY")
            || text.contains("kind: Secret")
            || text.lines().any(is_assignment);
        if is_secret {
            vault.remember(text);
        }
        return is_secret;
    }
    let items = node.items().iter().map(|item| (key, item));
    let children = items.chain(node.entries().iter().map(|(key, value)| (key.text().unwrap_or_default(), value)));
    children.fold(false, |any, (key, child)| suspects(key, child, vault) | any)
}
