//! Puts each patch in the widest layer in which every node still gets the result of the source's order.

use std::collections::{BTreeMap, HashSet};

use talforge_config::yaml;
use talforge_config::{Role, Source};

use crate::draft::{Content, DraftNode, Scope, Step, free_name, safe_name};
use crate::footprint::Footprint;

/// What a layout may do to read better than the source's steps, node by node. The import withdraws these until the
/// project renders what the source did.
#[derive(Clone, Default)]
pub struct Simplifications {
    /// The templates to write. Any other is written as each node gets it.
    pub templates: HashSet<String>,
    /// Whether patches that touch different things may change places.
    pub reorder: bool,
}

impl Simplifications {
    /// The one form of a file that is to be written.
    pub fn choose(&self, content: &Content) -> Content {
        match content.template.as_ref().filter(|template| self.templates.contains(*template)) {
            Some(template) => Content { text: template.clone(), template: Some(template.clone()), secret: None },
            None => Content { template: None, ..content.clone() },
        }
    }
}

/// Nodes that share a fragment or a setting.
pub struct Group {
    pub name: String,
    /// Indices into the draft's nodes, in rising order.
    pub members: Vec<usize>,
}

#[derive(Default)]
pub struct Layers {
    /// In the order in which nodes list them.
    pub groups: Vec<Group>,
    /// Each folder's fragments, in order, by name.
    pub folders: BTreeMap<String, Vec<(String, Content)>>,
}

/// In the order in which talforge applies them, which the comparisons in this file rely on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layer {
    All,
    Role,
    Group(usize),
    Node,
    Final,
}

/// One patch, and the nodes that get it.
struct Shared {
    name: String,
    scope: Scope,
    content: Content,
    /// What two patches must agree in to be one.
    identity: String,
    members: Vec<(usize, Footprint)>,
}

/// Patches are placed in the source's order. None goes into an earlier layer than a patch before it that it conflicts
/// with, and within a folder the order stays, so conflicting patches never change places.
pub fn arrange(machines: &[DraftNode], simplifications: &Simplifications) -> Layers {
    let patches = share(machines, simplifications);
    let mut sequences: Vec<Vec<(usize, &Footprint)>> = machines.iter().map(|_| Vec::new()).collect();
    for (index, patch) in patches.iter().enumerate() {
        for (node, footprint) in &patch.members {
            sequences[*node].push((index, footprint));
        }
    }
    // A patch can go last only if all that must follow it can.
    let mut may_be_final: Vec<bool> = patches.iter().map(|patch| patch.members.len() == machines.len()).collect();
    for (index, patch) in patches.iter().enumerate().rev() {
        may_be_final[index] &= patch.members.iter().all(|(node, footprint)| {
            let blocks = |(later, other): &(usize, &Footprint)| {
                *later > index && !may_be_final[*later] && other.conflicts_with(footprint)
            };
            !sequences[*node].iter().any(blocks)
        });
    }
    let mut placer =
        Placer { machines, layers: Layers::default(), placed: machines.iter().map(|_| Vec::new()).collect() };
    for (patch, may_be_final) in patches.iter().zip(may_be_final) {
        placer.place(patch, &patch.members.iter().collect::<Vec<_>>(), may_be_final);
    }
    placer.layers
}

/// Merges the nodes' sequences into one, of which each node's is a part.
fn share(machines: &[DraftNode], simplifications: &Simplifications) -> Vec<Shared> {
    let last_stage = machines.iter().flat_map(|machine| &machine.steps).map(|step| step.stage).max().unwrap_or(0);
    let mut stages: Vec<Vec<Shared>> = (0..=last_stage).map(|_| Vec::new()).collect();
    for (node, machine) in machines.iter().enumerate() {
        // A node joins a known patch only after the last one that it has, so that its own order is kept.
        let mut cursors = vec![0; stages.len()];
        for step in &machine.steps {
            let Some(mut patch) = Shared::new(step, simplifications) else { continue };
            let footprint =
                if simplifications.reorder { Footprint::of(&step.content.text) } else { Footprint::everything() };
            let (stage, cursor) = (&mut stages[usize::from(step.stage)], &mut cursors[usize::from(step.stage)]);
            match stage.iter_mut().enumerate().skip(*cursor).find(|(_, known)| known.identity == patch.identity) {
                Some((index, known)) => {
                    known.absorb(&patch);
                    known.members.push((node, footprint));
                    *cursor = index;
                }
                None => {
                    patch.members.push((node, footprint));
                    stage.insert(*cursor, patch);
                }
            }
            *cursor += 1;
        }
    }
    stages.into_iter().flatten().collect()
}

fn is_comment(line: &&str) -> bool {
    line.trim_start().starts_with('#')
}

impl Shared {
    /// None for an empty file, and for a template that gave this node nothing.
    fn new(step: &Step, simplifications: &Simplifications) -> Option<Self> {
        let content = simplifications.choose(&step.content);
        let is_own = step.is_expanded && content.template.is_none();
        let documents =
            if content.template.is_some() { None } else { yaml::parse(&Source::secret("patch", &content.text)).ok() };
        if content.text.trim().is_empty()
            || is_own && documents.as_ref().is_some_and(|documents| documents.iter().all(yaml::Node::is_null))
        {
            return None;
        }
        let values = documents.map(|documents| yaml::print(&documents, 2));
        let identity = format!("{}{}", content.secret.is_some(), values.as_ref().unwrap_or(&content.text));
        let scope = if is_own { Scope::Node } else { step.scope };
        Some(Self { name: safe_name(&step.name), scope, content, identity, members: Vec::new() })
    }

    /// Takes over the comments of an equal patch.
    fn absorb(&mut self, other: &Self) {
        self.scope = self.scope.min(other.scope);
        if self.content.secret.is_none() && self.content.text != other.content.text {
            let new =
                other.content.text.lines().filter(is_comment).filter(|line| !self.content.text.contains(line.trim()));
            self.content.text = new.map(|line| format!("{}\n", line.trim())).collect::<String>() + &self.content.text;
        }
    }
}

struct Placer<'a> {
    machines: &'a [DraftNode],
    layers: Layers,
    /// For each node, the patches that it has so far.
    placed: Vec<Vec<(Layer, &'a Footprint)>>,
}

impl<'a> Placer<'a> {
    /// Where no layer fits all members, they are split by role and then one by one. That ends, because a single node
    /// always has a layer.
    fn place(&mut self, patch: &Shared, members: &[&'a (usize, Footprint)], may_be_final: bool) {
        let nodes: Vec<usize> = members.iter().map(|(node, _)| *node).collect();
        let earlier = |(node, footprint): &&'a (usize, Footprint)| {
            self.placed[*node]
                .iter()
                .filter(|(_, other)| other.conflicts_with(footprint))
                .map(|(layer, _)| *layer)
                .max()
        };
        let floor = members.iter().filter_map(earlier).max().unwrap_or(Layer::All);
        let Some((layer, folder)) = self.widest(patch, &nodes, floor, may_be_final) else {
            let (workers, control_planes): (Vec<_>, Vec<_>) =
                members.iter().partition(|(node, _)| self.machines[*node].role == Role::Worker);
            let parts = if workers.is_empty() || control_planes.is_empty() {
                members.chunks(1).collect()
            } else {
                vec![&control_planes[..], &workers]
            };
            for part in parts {
                self.place(patch, part, false);
            }
            return;
        };
        for (node, footprint) in members {
            self.placed[*node].push((layer, footprint));
        }
        self.layers.folders.entry(folder).or_default().push((patch.name.clone(), patch.content.clone()));
    }

    /// The layer for a patch of exactly these nodes, and its folder. `floor` is the latest layer of what it must
    /// follow.
    fn widest(&mut self, patch: &Shared, nodes: &[usize], floor: Layer, may_be_final: bool) -> Option<(Layer, String)> {
        let first = &self.machines[*nodes.first()?];
        let peers = self.machines.iter().filter(|machine| machine.role == first.role).count();
        let is_role = nodes.len() == peers && nodes.iter().all(|node| self.machines[*node].role == first.role);
        // What happens to reach every node of a cluster without workers is not thereby meant for workers.
        let is_all = nodes.len() == self.machines.len() && (patch.scope == Scope::Cluster || !is_role);
        let is_own = nodes.len() == 1 && patch.scope == Scope::Node;
        if is_all && floor == Layer::All {
            Some((Layer::All, "all".into()))
        } else if is_role && !is_own && floor <= Layer::Role && !(is_all && may_be_final) {
            Some((Layer::Role, first.role.to_string()))
        } else if may_be_final && (is_all || floor == Layer::Final) {
            Some((Layer::Final, "final".into()))
        } else if nodes.len() == 1 {
            Some((Layer::Node, format!("node/{}", first.name)))
        } else if floor < Layer::Node {
            let index = self.group(&patch.name, nodes, floor);
            Some((Layer::Group(index), format!("group/{}", self.layers.groups[index].name)))
        } else {
            may_be_final.then(|| (Layer::Final, "final".into()))
        }
    }

    /// The index of a group of exactly these nodes that is not applied before `floor`. It is made if there is none.
    fn group(&mut self, topic: &str, nodes: &[usize], floor: Layer) -> usize {
        let groups = &self.layers.groups;
        let fits = |(index, group): &(usize, &Group)| group.members == nodes && Layer::Group(*index) >= floor;
        if let Some((index, _)) = groups.iter().enumerate().find(fits) {
            return index;
        }
        let is_taken = |name: &str| groups.iter().any(|group| group.name == name);
        let by_topic = format!("{BY_TOPIC}{}", topic.trim_start_matches(|c: char| !c.is_alphabetic()));
        let like_first = format!("{by_topic}-of-{}", self.machines[nodes[0]].name);
        let mut names = name_by_members(self.machines, nodes).into_iter().chain([by_topic]);
        let name = free_name(&safe_name(&names.find(|name| !is_taken(name)).unwrap_or(like_first)), is_taken);
        self.layers.groups.push(Group { name, members: nodes.to_vec() });
        self.layers.groups.len() - 1
    }
}

/// Starts the name of a group that has nothing in common but a fragment.
pub const BY_TOPIC: &str = "with-";

/// Their family's name, or for a pair both of theirs.
pub fn name_by_members(machines: &[DraftNode], nodes: &[usize]) -> Option<String> {
    let names: Vec<&str> = machines.iter().map(|machine| machine.name.as_str()).collect();
    match (family_name(&names, nodes), nodes) {
        (Some(family), _) => Some(safe_name(family)),
        (None, &[one, other]) => Some(safe_name(&format!("{}-and-{}", names[one], names[other]))),
        (None, _) => None,
    }
}

/// What the names of these nodes, and of no others, start with: `pi` for `pi-1` and `pi-2`.
fn family_name<'a>(names: &[&'a str], nodes: &[usize]) -> Option<&'a str> {
    let first = *names.get(*nodes.first()?)?;
    let is_theirs = |prefix: &&str| {
        let family = names.iter().enumerate().filter(|(_, name)| name.starts_with(prefix));
        family.map(|(node, _)| node).eq(nodes.iter().copied())
    };
    let ends = first.char_indices().filter(|(_, c)| !c.is_alphabetic());
    let prefixes: Vec<&str> = ends.map(|(end, _)| &first[..end]).filter(is_theirs).collect();
    // A part of a number is the last resort, as for `rack-10` and `rack-11` beside `rack-20`.
    let is_digit = |c: char| c.is_ascii_digit();
    let splits_number = |prefix: &str| prefix.ends_with(is_digit) && first[prefix.len()..].starts_with(is_digit);
    prefixes.iter().rfind(|prefix| !splits_number(prefix)).or(prefixes.last()).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_is_named_without_a_part_of_a_number() {
        let of_first_two = |names: [&str; 3]| family_name(&names, &[0, 1]).map(safe_name);
        assert_eq!(of_first_two(["pi-01", "pi-02", "nuc-01"]).as_deref(), Some("pi"));
        assert_eq!(of_first_two(["wyse-5070-01", "wyse-5070-02", "nuc"]).as_deref(), Some("wyse-5070"));
        assert_eq!(of_first_two(["rack-10", "rack-11", "rack-20"]).as_deref(), Some("rack-1"));
        assert_eq!(of_first_two(["pi-1", "pi-2", "pi-3"]), None);
    }
}
