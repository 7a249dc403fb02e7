//! Writes `talforge.yaml`, with each setting at the widest level at which it holds.

use std::collections::HashMap;

use talforge_config::yaml::{Kind, Node};

use crate::draft::{Draft, Setting};
use crate::layers::Group;

/// Every node needs these, so the commonest value stands at the top.
const VERSIONS: [&str; 3] = ["talos", "contract", "kubernetes"];
const SHAREABLE: [&str; 9] =
    ["platform", "arch", "secureboot", "factory", "schematic", "image", "disk", "hostname", "ignore"];
const ORDER: [&str; 6] = ["format", "name", "role", "address", "groups", "endpoint"];

pub struct Manifest {
    pub text: String,
    /// The keys whose values were encrypted in the source.
    pub encrypted_keys: Vec<&'static str>,
}

pub fn write(draft: &Draft, mut top: Vec<Setting>, mut nodes: Vec<Vec<Setting>>, groups: &[Group]) -> Manifest {
    let mut shared: Vec<Vec<Setting>> = groups.iter().map(|_| Vec::new()).collect();
    for key in VERSIONS {
        top.extend(commonest(key, &nodes).inspect(|setting| remove(&mut nodes, setting, |_| true)));
    }
    let everyone: Vec<usize> = (0..nodes.len()).collect();
    for key in VERSIONS.into_iter().chain(SHAREABLE) {
        // One machine's disk and name say nothing about the next one's.
        if nodes.len() > 1 || !["disk", "hostname"].contains(&key) {
            top.extend(hoist(key, &mut nodes, &everyone));
        }
        for (group, settings) in groups.iter().zip(&mut shared) {
            settings.extend(hoist(key, &mut nodes, &group.members));
        }
    }
    for (node, settings) in nodes.iter_mut().enumerate() {
        let own = groups.iter().filter(|group| group.members.contains(&node)).map(|group| Node::string(&group.name));
        settings
            .extend(Some(Node::seq(own)).filter(|own| !own.items().is_empty()).map(|own| Setting::new("groups", own)));
    }
    let all = top.iter().chain(shared.iter().flatten()).chain(nodes.iter().flatten());
    let mut encrypted_keys: Vec<_> = all.filter(|setting| setting.is_encrypted).map(|setting| setting.key).collect();
    encrypted_keys.sort_unstable();
    encrypted_keys.dedup();

    let mut root = entries(top);
    if !groups.is_empty() {
        let groups =
            groups.iter().zip(shared).map(|(group, settings)| (&group.name, Node::new(Kind::Map(entries(settings)))));
        root.push((Node::string("groups"), Node::map(groups)));
    }
    let entry = |(settings, machine): (_, &crate::draft::Machine)| Node {
        location: machine.place.clone(),
        ..Node::new(Kind::Map(entries(settings)))
    };
    root.push((Node::string("nodes"), Node::seq(nodes.into_iter().zip(&draft.machines).map(entry))));
    Manifest { text: draft.comments.clone().print(&[Node::new(Kind::Map(root))]), encrypted_keys }
}

fn entries(mut settings: Vec<Setting>) -> Vec<(Node, Node)> {
    let order = || ORDER.into_iter().chain(VERSIONS).chain(["secrets"]).chain(SHAREABLE);
    settings.sort_by_key(|setting| order().position(|key| key == setting.key).unwrap_or(usize::MAX));
    settings.into_iter().map(|setting| (Node::string(setting.key).at(&setting.place), setting.value)).collect()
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
    settings().for_each(|setting| *counts.entry(setting.value.text()).or_default() += 1);
    // Of equals, the last is the maximum.
    settings().rev().max_by_key(|setting| counts.get(&setting.value.text())).cloned()
}

fn remove(nodes: &mut [Vec<Setting>], setting: &Setting, is_member: impl Fn(usize) -> bool) {
    for (_, settings) in nodes.iter_mut().enumerate().filter(|(node, _)| is_member(*node)) {
        settings.retain(|own| !is_same(own, setting));
    }
}

/// Takes a setting from the members, if they all have it.
fn hoist(key: &str, nodes: &mut [Vec<Setting>], members: &[usize]) -> Option<Setting> {
    let own = |node: &usize| find(key, nodes.get(*node)?);
    let setting = own(members.first()?)?.clone();
    members.iter().all(|node| own(node).is_some_and(|own| is_same(own, &setting))).then_some(())?;
    remove(nodes, &setting, |node| members.binary_search(&node).is_ok());
    Some(setting)
}
