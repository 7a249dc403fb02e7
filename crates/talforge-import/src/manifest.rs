//! Writes `talforge.yaml`, with each setting at the widest level at which it holds.

use std::collections::{BTreeMap, HashMap};

use talforge_config::yaml::{Comment, Comments, Kind, Node};

use crate::draft::{Draft, DraftNode, Setting, free_name};
use crate::layers::{BY_TOPIC, Group, name_by_members};

/// Every node needs these, so the commonest value stands at the top.
const VERSIONS: [&str; 3] = ["talos", "contract", "kubernetes"];
/// These move up to a group or the top only if all of its nodes agree, since a node without one would inherit it.
const SHAREABLE: [&str; 9] =
    ["platform", "arch", "secureboot", "factory", "schematic", "image", "disk", "hostname", "ignore"];
/// The keys that are printed first.
const ORDER: [&str; 6] = ["format", "name", "role", "address", "groups", "endpoint"];

/// SOPS encrypts the value under this comment. A rule by key could not tell the cluster's `name` from a node's.
pub const MARKER: &str = "sops:encrypted";

pub struct Manifest {
    pub text: String,
    /// Whether it has a value that was encrypted in the source.
    pub has_encrypted: bool,
}

/// The settings at each level.
struct Levels {
    top: Vec<Setting>,
    groups: Vec<(Group, Vec<Setting>)>,
    nodes: Vec<Vec<Setting>>,
}

impl Levels {
    fn lift_to_top(&mut self) {
        let everyone: Vec<usize> = (0..self.nodes.len()).collect();
        for key in VERSIONS {
            if let Some(setting) = commonest(key, &self.nodes) {
                remove(&mut self.nodes, &setting, &everyone);
                self.top.push(setting);
            }
        }
        // One machine's disk and name say nothing about the next one's.
        for key in SHAREABLE.into_iter().filter(|key| everyone.len() > 1 || !["disk", "hostname"].contains(key)) {
            self.top.extend(hoist(key, &mut self.nodes, &everyone));
        }
    }

    fn add_group(&mut self, group: Group) {
        // Under the name of a fragment's topic, nobody would look for a setting.
        let settings = VERSIONS
            .into_iter()
            .chain(SHAREABLE)
            .filter(|_| !group.name.starts_with(BY_TOPIC))
            .filter_map(|key| hoist(key, &mut self.nodes, &group.members))
            .collect();
        self.groups.push((group, settings));
    }

    /// Nodes that boot the same image become a group, even if they share no fragment.
    fn group_by_image(&mut self, machines: &[DraftNode]) {
        for key in ["schematic", "image"] {
            let mut sharing: BTreeMap<String, Vec<usize>> = BTreeMap::new();
            for (node, value) in
                self.nodes.iter().enumerate().filter_map(|(node, own)| Some((node, find(key, own)?.value.text()?)))
            {
                sharing.entry(value.to_owned()).or_default().push(node);
            }
            for members in sharing.into_values().filter(|members| members.len() > 1) {
                let name = name_by_members(machines, &members)
                    .unwrap_or_else(|| format!("{key}-of-{}", machines[members[0]].name));
                let name = free_name(&name, |name| self.groups.iter().any(|(group, _)| group.name == name));
                self.add_group(Group { name, members });
            }
        }
    }
}

/// `nodes` has the settings of each of the draft's nodes, in their order.
pub fn write(draft: &Draft, top: Vec<Setting>, nodes: Vec<Vec<Setting>>, groups: Vec<Group>) -> Manifest {
    let mut levels = Levels { top, groups: Vec::new(), nodes };
    levels.lift_to_top();
    for group in groups {
        levels.add_group(group);
    }
    levels.group_by_image(&draft.machines);
    let Levels { top, groups, mut nodes } = levels;
    for (node, settings) in nodes.iter_mut().enumerate() {
        let own: Vec<_> = groups
            .iter()
            .filter(|(group, _)| group.members.contains(&node))
            .map(|(group, _)| Node::string(&group.name))
            .collect();
        if !own.is_empty() {
            settings.push(Setting::new("groups", Node::seq(own)));
        }
    }

    let mut printer = Printer { comments: draft.comments.clone(), has_encrypted: false };
    let mut root = printer.map(top).entries().to_vec();
    if !groups.is_empty() {
        root.push((
            Node::string("groups"),
            Node::map(groups.into_iter().map(|(group, settings)| (group.name, printer.map(settings)))),
        ));
    }
    let entry =
        |(settings, machine): (_, &DraftNode)| Node { location: machine.place.clone(), ..printer.map(settings) };
    root.push((
        Node::string("nodes").at(&draft.nodes_place),
        Node::seq(nodes.into_iter().zip(&draft.machines).map(entry)),
    ));
    Manifest { text: printer.comments.print(&[Node::new(Kind::Map(root))]), has_encrypted: printer.has_encrypted }
}

struct Printer {
    comments: Comments,
    has_encrypted: bool,
}

impl Printer {
    fn map(&mut self, mut settings: Vec<Setting>) -> Node {
        let order = || ORDER.into_iter().chain(VERSIONS).chain(["secrets", "references"]).chain(SHAREABLE);
        settings.sort_by_key(|setting| order().position(|key| key == setting.key).unwrap_or(usize::MAX));
        for setting in settings.iter_mut().filter(|setting| setting.is_encrypted) {
            // The marker must be the last comment above the value. It gets a place of its own, because other settings
            // may come from the same line of the source.
            let mut remarks = self.comments.take(&setting.place);
            remarks
                .above
                .extend(remarks.beside.take().into_iter().chain([Comment { line: 0, text: format!("# {MARKER}") }]));
            setting.place = self.comments.new_place();
            *self.comments.at(&setting.place) = remarks;
            self.has_encrypted = true;
        }
        Node::new(Kind::Map(
            settings.into_iter().map(|setting| (Node::string(setting.key).at(&setting.place), setting.value)).collect(),
        ))
    }
}

fn find<'a>(key: &str, settings: &'a [Setting]) -> Option<&'a Setting> {
    settings.iter().find(|setting| setting.key == key)
}

fn is_same(left: &Setting, right: &Setting) -> bool {
    left.key == right.key && left.value.to_json() == right.value.to_json()
}

fn commonest(key: &str, nodes: &[Vec<Setting>]) -> Option<Setting> {
    let settings = || nodes.iter().filter_map(|settings| find(key, settings));
    let mut counts: HashMap<Option<&str>, usize> = HashMap::new();
    for setting in settings() {
        *counts.entry(setting.value.text()).or_default() += 1;
    }
    // Of equals, the last is the maximum.
    settings().rev().max_by_key(|setting| counts.get(&setting.value.text())).cloned()
}

fn remove(nodes: &mut [Vec<Setting>], setting: &Setting, members: &[usize]) {
    for &node in members {
        nodes[node].retain(|own| !is_same(own, setting));
    }
}

/// Takes a setting from the members, if they all have it.
fn hoist(key: &str, nodes: &mut [Vec<Setting>], members: &[usize]) -> Option<Setting> {
    let own = |node: &usize| find(key, nodes.get(*node)?);
    let setting = own(members.first()?)?.clone();
    if !members.iter().all(|node| own(node).is_some_and(|own| is_same(own, &setting))) {
        return None;
    }
    remove(nodes, &setting, members);
    Some(setting)
}
