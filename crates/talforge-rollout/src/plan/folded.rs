//! A plan in few lines: what several nodes share is said once.
//!
//! Folding leaves out only two things: some names of nodes that are merely changed, upgraded or rebooted, and the values
//! of a setting in which many nodes differ. Every remark is printed, with exactly the nodes that it is about.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use indexmap::IndexMap;
use talforge_config::count;
use talforge_config::diff::Change;

use super::text::{changes, title, warnings};
use super::{Plan, Step};
use crate::Permission;

/// So many names, or values of one setting, are always shown.
const FEW: usize = 4;
/// After this many characters a list of names goes on in the next line.
const LIST_WIDTH: usize = 90;

struct Page<'a> {
    text: String,
    /// Of the longest name.
    width: usize,
    /// Each change that a whole group has shown, with that group's first step.
    shown: HashMap<&'a Change, &'a Step>,
}

impl Plan {
    /// The steps, with like ones on one line.
    pub fn folded(&self) -> String {
        let width = self.steps().map(|step| step.node.len()).max().unwrap_or(0);
        let mut page = Page { text: String::new(), width, shown: HashMap::new() };
        for stage in &self.stages {
            page.text += &format!("{}\n", stage.heading());
            for (title, steps) in grouped(stage.steps.iter().map(|step| (title(step), step))) {
                page.group(&title, &steps);
            }
        }
        page.text
    }
}

impl<'a> Page<'a> {
    fn group(&mut self, title: &str, steps: &[&'a Step]) {
        let nodes: Vec<&str> = steps.iter().map(|step| step.node.as_str()).collect();
        let names_all = nodes.len() > FEW && steps.iter().any(|step| is_grave(step));
        let label = if names_all { count(nodes.len(), "node") } else { some_names(&nodes) };
        self.text += &format!("  {label:0$}  {title}\n", self.width);
        if names_all {
            self.detail("", &all_names("on", &nodes));
        }
        let (shared, own): (Vec<_>, Vec<_>) =
            by_item(steps, |step| changes(step).iter().collect()).partition(|(_, with)| with.len() == nodes.len());
        self.shared_changes(steps[0], shared.into_iter().map(|(change, _)| change));
        self.own_changes(own);
        self.warnings(steps, &nodes);
    }

    fn shared_changes(&mut self, first: &'a Step, shared: impl Iterator<Item = &'a Change>) {
        let (old, new): (Vec<_>, Vec<_>) = shared.partition(|change| self.shown.contains_key(change));
        let by_node = grouped(old.into_iter().map(|change| (self.shown[change].node.clone(), change)));
        for (node, same) in by_node {
            if same.len() == changes(self.shown[same[0]]).len() {
                self.detail("", &format!("as on {node}"));
            } else {
                let subjects: Vec<String> = same.iter().map(|change| change.subject()).collect();
                self.detail("", &all_names(&format!("as on {node}:"), &subjects));
            }
        }
        for change in new {
            self.shown.insert(change, first);
            self.detail("", &change.to_string());
        }
    }

    /// The changes that only some nodes of a group get.
    fn own_changes(&mut self, own: Vec<(&Change, Vec<&str>)>) {
        let setting = |change: &Change| (change.subject(), change.before.is_some(), change.after.is_some());
        let settings = grouped(own.into_iter().map(|(change, nodes)| (setting(change), (change, nodes))));
        let (varied, plain): (Vec<_>, Vec<_>) = settings.into_values().partition(|values| values.len() > FEW);
        for (nodes, changes) in grouped(plain.into_iter().flatten().map(|(change, nodes)| (nodes, change))) {
            self.detail("", &format!("on {}:", some_names(&nodes)));
            for change in changes {
                self.detail("  ", &change.to_string());
            }
        }
        for values in varied {
            let nodes: HashSet<_> = values.iter().flat_map(|(_, nodes)| nodes).collect();
            let ((change, first), ways) = (&values[0], values.len());
            let nodes = count(nodes.len(), "node");
            self.detail("", &format!("on {nodes} in {ways} ways, which --verbose lists; on {}:", first[0]));
            self.detail("  ", &change.to_string());
        }
    }

    fn warnings(&mut self, steps: &[&Step], all: &[&str]) {
        let mut sets = grouped(by_item(steps, warnings).map(|(warning, nodes)| (nodes, warning)));
        // First, or they would seem to belong to the nodes that are named above them.
        for warning in sets.shift_remove(all).unwrap_or_default() {
            self.detail("", &warning);
        }
        for (nodes, warnings) in sets {
            let named: HashSet<_> = nodes.iter().collect();
            let others: Vec<&str> = all.iter().copied().filter(|node| !named.contains(node)).collect();
            let is_most = nodes.len() > FEW.max(others.len());
            let names = if is_most { all_names("on all but", &others) } else { all_names("on", &nodes) };
            self.detail("", &format!("{names}:"));
            for warning in warnings {
                self.detail("  ", &warning);
            }
        }
    }

    fn detail(&mut self, indent: &str, text: &str) {
        for line in text.lines() {
            self.text += &format!("  {:1$}    {indent}{line}\n", "", self.width);
        }
    }
}

/// Whether the reader has to see the node's name before saying yes.
fn is_grave(step: &Step) -> bool {
    step.no_drain || step.allow.iter().any(|word| !matches!(word, Permission::Reboot | Permission::Upgrade))
}

/// In the order in which the keys first come.
fn grouped<K: Hash + Eq, V>(pairs: impl Iterator<Item = (K, V)>) -> IndexMap<K, Vec<V>> {
    let mut groups: IndexMap<K, Vec<V>> = IndexMap::new();
    for (key, value) in pairs {
        groups.entry(key).or_default().push(value);
    }
    groups
}

/// Each item that any of the steps has, with the nodes of those steps.
fn by_item<'a, T: Hash + Eq>(
    steps: &[&'a Step],
    items: impl Fn(&'a Step) -> Vec<T>,
) -> impl Iterator<Item = (T, Vec<&'a str>)> {
    let pairs = steps.iter().flat_map(|&step| items(step).into_iter().map(move |item| (item, step.node.as_str())));
    let mut groups = grouped(pairs);
    groups.values_mut().for_each(Vec::dedup);
    groups.into_iter()
}

fn some_names(nodes: &[&str]) -> String {
    match nodes {
        [first, second, rest @ ..] if nodes.len() > FEW => format!("{first}, {second} and {} more", rest.len()),
        _ => nodes.join(", "),
    }
}

fn all_names(lead: &str, names: &[impl AsRef<str>]) -> String {
    let (mut text, mut line_start) = (lead.to_owned(), 0);
    for name in names {
        if text.len() - line_start > LIST_WIDTH {
            line_start = text.len();
            text += "\n  ";
        }
        text += &format!(" {},", name.as_ref());
    }
    text.trim_end_matches(',').to_owned()
}
