//! Finds the fragments that a migration may have to rewrite, and those that already provide for the new contract.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use talforge_config::yaml::{Node as Yaml, edit};
use talforge_config::{Contract, Diagnostic, Diagnostics, Location, Role};
use talforge_project::{Format, Fragment, Project, Rendered};
use talforge_secrets::sops;

use crate::compare::Difference;
use crate::fragment::{self, Content, Input};
use crate::layout::{self, Audience, Context, Rewritten};
use crate::report::NEVER_CHANGE;
use crate::roots::{Position, Roots};
use crate::subject::{Stage, Subject};

pub struct Survey<'a> {
    /// In the order of their paths.
    pub candidates: Vec<Candidate<'a>>,
    /// One for each node of the project, in its order.
    pub own_choices: Vec<OwnChoices>,
    /// Warnings about the branches of templates that cannot be taken apart.
    pub doubts: Vec<Diagnostic>,
    /// The names of those templates.
    pub unreadable: Vec<&'a str>,
}

/// A fragment that is rewritten if any of its sections moves.
pub struct Candidate<'a> {
    pub input: Input<'a>,
    /// The nodes that it reaches, moving or not, as positions in the project's list.
    pub nodes: Vec<usize>,
    /// The names of the sections that it has something of, in the order of the table.
    pub sections: Vec<&'static str>,
    /// The lines of a template from which some node gets a key or value.
    pub printed: BTreeSet<u32>,
}

/// How the nodes that get a fragment both before and after the move meet it.
#[derive(Default)]
struct Reach {
    nodes: Vec<usize>,
    printed: BTreeSet<u32>,
    /// Whether a moving node gets something from it that may have to be rewritten.
    has_old_form: bool,
    /// Whether it is a template that gives some node something else once the contract is raised.
    follows_contract: bool,
}

/// What one node's fragments say differently once its contract is raised, by way of guards and `caps`.
///
/// The project's author wrote that for the new contract, so it is not ours to undo.
#[derive(Default)]
pub struct OwnChoices {
    /// The fragments that start to apply, or whose output changes.
    files: HashSet<String>,
    /// The sections in the old output of fragments that stop applying, or whose output changes.
    sections: HashSet<&'static str>,
}

impl OwnChoices {
    /// Whether a difference in the node's `new` config may be put down to these choices.
    pub fn explain(&self, difference: &Difference, new: &Rendered) -> bool {
        let place = &difference.place;
        if place.sections().any(|section| NEVER_CHANGE.contains(&section.name)) {
            return false;
        }
        let is_own = |location: &Location| self.files.contains(location.source.name());
        let mut deletions = new.config.deletions().filter(|deletion| deletion.view().document().kind() == place.kind);
        difference.actual.as_ref().is_some_and(|actual| is_own(&actual.location))
            || deletions.any(|deletion| is_own(&deletion.location))
            || place.sections().any(|section| self.sections.contains(section.name))
    }
}

impl<'a> Survey<'a> {
    /// `raised` is the project with only its contracts changed.
    pub fn of(
        project: &'a Project,
        raised: &Project,
        subjects: &[Subject<'a>],
        contract: Contract,
        keys: &sops::Keys,
    ) -> Result<Self, Diagnostics> {
        let mut reaches: BTreeMap<&Path, (&Fragment, Reach)> = BTreeMap::new();
        let mut own_choices = Vec::new();
        for (index, (subject, new_node)) in subjects.iter().zip(&raised.nodes).enumerate() {
            let new_fragments: HashMap<_, _> =
                raised.fragments_of(new_node).into_iter().map(|fragment| (fragment.path(), fragment)).collect();
            let mut own = OwnChoices::default();
            own.files.extend(new_fragments.values().map(|fragment| fragment.name().to_owned()));
            for fragment in project.fragments_of(subject.node) {
                let twin = new_fragments.get(fragment.path());
                let old_output = fragment.output(project, subject.node);
                let new_output = twin.and_then(|twin| twin.output(raised, new_node));
                let is_unchanged = twin.is_some() && is_same(&old_output, &new_output);
                if is_unchanged {
                    own.files.remove(fragment.name());
                } else {
                    // Only a template has an output. A plain fragment says what its file says.
                    let plain = || Content::read(project, fragment, keys).ok().flatten().map(|file| file.documents);
                    own.sections.extend(sections_in(&old_output.or_else(plain).unwrap_or_default(), contract));
                }
                if twin.is_none() {
                    continue;
                }
                let (_, reach) = reaches.entry(fragment.path()).or_insert((fragment, Reach::default()));
                reach.nodes.push(index);
                reach.follows_contract |= !is_unchanged;
                if subject.stage != Stage::Moving {
                    continue;
                }
                let output = new_output.unwrap_or_default();
                reach.has_old_form |= fragment.format() == Format::Plain
                    || output.iter().any(Yaml::is_seq)
                    || !sections_in(&output, contract).is_empty();
                output.iter().for_each(|document| add_lines(document, fragment.name(), &mut reach.printed));
            }
            own_choices.push(own);
        }
        // A template that gives the new form by itself has nothing to rewrite.
        let fragments = reaches.into_values().filter(|(_, reach)| reach.has_old_form || !reach.follows_contract);
        Ok(Self { own_choices, ..candidates(project, subjects, fragments.collect(), contract, keys)? })
    }
}

/// Adds the lines of the file `name` on which a document has a key or a value.
fn add_lines(node: &Yaml, name: &str, lines: &mut BTreeSet<u32>) {
    if node.scalar().is_some() && !node.is_null() && node.location.source.name() == name {
        lines.extend(node.location.line());
    }
    for child in node.entries().iter().flat_map(|(key, value)| [key, value]).chain(node.items()) {
        add_lines(child, name, lines);
    }
}

/// Reads each fragment as one of its nodes meets it.
///
/// The other nodes may meet it with other values in place, and a template that cannot be taken apart is passed over.
/// Both are safe, since the solver then compares the config of every node. The branches of such a template that no node
/// takes get warnings.
fn candidates<'a>(
    project: &'a Project,
    subjects: &[Subject<'a>],
    fragments: Vec<(&'a Fragment, Reach)>,
    contract: Contract,
    keys: &sops::Keys,
) -> Result<Survey<'a>, Diagnostics> {
    let mut steps_by_node = HashMap::new();
    let roots = Roots::of(project);
    let (mut candidates, mut doubts, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
    for (fragment, Reach { nodes, printed, has_old_form, .. }) in fragments {
        let moving = nodes.iter().copied().filter(|&node| subjects[node].stage == Stage::Moving);
        // A control plane has every section that a worker has.
        let Some(sample) = moving.min_by_key(|&node| subjects[node].node.role == Role::Worker) else { continue };
        let node = subjects[sample].node;
        let Some(content) = Content::read(project, fragment, keys)? else {
            doubts.extend(fragment::unmoved_branches(project, fragment, keys, &printed)?);
            unreadable.push(fragment.name());
            continue;
        };
        // A legacy branch that no node takes is moved too, unless it may be meant for an earlier release.
        if !has_old_form && content.asks_for_versions() {
            continue;
        }
        let steps = steps_by_node.entry(sample).or_insert_with(|| {
            let steps = project.steps(node).into_iter();
            steps.map(|(fragment, before, after)| (fragment.path(), (before, after))).collect::<HashMap<_, _>>()
        });
        let (Some((before, after)), Some(position)) = (steps.get(fragment.path()), roots.position(fragment.path()))
        else {
            continue;
        };

        let mut input = Input::new(fragment, position, content, node, [before, after], contract);
        input.audience = audience(&input.position, nodes.iter().map(|&node| subjects[node].node.role).collect());
        input.is_still_needed =
            input.position.is_shared || nodes.iter().any(|&node| subjects[node].stage == Stage::Waiting);
        let sections = input.rewritten(contract, &BTreeSet::new()).iter().flat_map(Rewritten::touched).collect();
        candidates.push(Candidate { input, nodes, sections, printed });
    }
    Ok(Survey { candidates, own_choices: Vec::new(), doubts, unreadable })
}

fn is_same(old: &Option<Vec<Yaml>>, new: &Option<Vec<Yaml>>) -> bool {
    old.iter().flatten().map(Yaml::to_json).eq(new.iter().flatten().map(Yaml::to_json))
}

/// The names of the sections that a patch has something of, and that this contract has documents for.
fn sections_in(documents: &[Yaml], contract: Contract) -> Vec<&'static str> {
    let (kept, before) = (&BTreeSet::new(), |_: &str| None);
    let context = Context { before: Some(&before), ..Context::new(contract, Audience::Both, kept) };
    let legacy: Vec<_> = documents.iter().filter(|document| edit::is_legacy(document)).cloned().collect();
    layout::rewrite(&legacy, &context).touched()
}

/// `roles` are those of the nodes that the fragment reaches today.
///
/// They decide only for a node's or a group's own folder. Other layers are open to any role, and a shared folder also
/// reaches the nodes of clusters that this project knows nothing of.
fn audience(position: &Position, roles: Vec<Role>) -> Audience {
    let all_are = |wanted| !position.is_shared && roles.iter().all(|&role| role == wanted);
    match position.layer.as_str() {
        "controlplane" => Audience::ControlPlanes,
        "worker" => Audience::Workers,
        "node" | "group" if all_are(Role::ControlPlane) => Audience::ControlPlanes,
        "node" | "group" if all_are(Role::Worker) => Audience::Workers,
        _ => Audience::Both,
    }
}
