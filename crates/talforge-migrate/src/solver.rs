//! Rewrites, renders and compares until every node means what it meant.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use crate::layout::{self, Audience, Context, SECTIONS, Section};
use talforge_config::yaml::{Node as Yaml, edit};
use talforge_config::{Contract, Diagnostics, Role};
use talforge_project::{Format, Fragment, Node, PROJECT_FILE, Project, Rendered};
use talforge_secrets::sops;

use crate::change::{Draft, Drafts, Plan};
use crate::compare::{Difference, Meaning};
use crate::fragment::{Content, Input, guard};
use crate::remedy::{Remedies, Remedy};
use crate::roots::{self, Position};
use crate::subject::{Reason, Stage, Subject};
use crate::{Request, manifest, refusal, report};

struct Solver<'a> {
    project: &'a Project,
    contract: Contract,
    /// One for each node of the project, in its order.
    subjects: Vec<Subject<'a>>,
    /// Each with the nodes that it reaches, and the sections that it has something of.
    inputs: Vec<(Input<'a>, Vec<usize>, Vec<&'static Section>)>,
    /// For each node, what its fragments already say differently for the new contract.
    own_choices: Vec<OwnChoices>,
    manifest: Drafts,
    remedies: Remedies,
}

/// Guards and `caps` let a project write its own new form. That is not ours to undo.
#[derive(Default)]
struct OwnChoices {
    files: HashSet<String>,
    sections: HashSet<&'static str>,
}

pub fn solve(project: &Project, request: &Request) -> Result<Plan, Diagnostics> {
    let mut solver = Solver::new(project, request)?;
    solver.spread_kept(true)?;
    loop {
        let (drafts, mut notes) = solver.drafts()?;
        let changed = drafts.tried_on(project)?;
        let nodes: Vec<_> = changed.nodes.iter().collect();
        let rendered =
            changed.render_unvalidated(&nodes).map_err(|errors| report::broken(changed.redact(errors)))?.items;
        let differences = solver.differences(&rendered);
        if solver.add_remedies(&differences) {
            continue;
        }
        let (own, others): (Vec<_>, Vec<_>) = differences
            .into_iter()
            .partition(|(node, difference)| solver.is_own_choice(*node, difference, &rendered[*node]));
        if solver.keep_more(&others)? {
            continue;
        }
        if !others.is_empty() {
            let stuck =
                |(node, difference): &(usize, _)| report::stuck(&solver.subjects[*node], difference, request.contract);
            return Err(others.iter().map(stuck).collect());
        }
        changed.render_each(&nodes, |_, _| ()).map_err(report::broken)?;
        notes.extend(own.iter().map(|(node, difference)| report::own_choice(&solver.subjects[*node], difference)));
        notes.extend(solver.subjects.iter().flat_map(|subject| report::notes(subject, request)));

        let mut redactor = project.redactor();
        let configs = solver.subjects.iter().map(|subject| &subject.old).chain(&rendered);
        configs.for_each(|rendered| redactor.add_config(&rendered.config));
        let mut plan = Plan::empty(project);
        plan.nodes = request.nodes.iter().map(|node| node.name.clone()).collect();
        plan.notes = project.redact(notes.into()).grouped();
        plan.set_changes(drafts, &redactor);
        return Ok(plan);
    }
}

impl<'a> Solver<'a> {
    fn new(project: &'a Project, request: &Request) -> Result<Self, Diagnostics> {
        let (contract, keys) = (request.contract, sops::Keys::from_environment());
        let old = project.render(&project.nodes.iter().collect::<Vec<_>>())?.items;
        let moving: HashSet<_> = request.nodes.iter().map(|node| &node.name).collect();
        let subject = |(node, old): (&'a Node, Rendered)| {
            let stage = match node.settings.contract < contract {
                _ if moving.contains(&node.name) => Stage::Moving,
                true => Stage::Waiting,
                false => Stage::Arrived,
            };
            let mut subject = Subject::new(project, node, stage, old, contract);
            subject.kept.extend((!request.links).then_some(("links", None)));
            subject
        };
        let subjects: Vec<_> = project.nodes.iter().zip(old).map(subject).collect();
        let draft = Draft {
            text: manifest::raise(project, request.nodes, contract, &keys)?,
            origin: Some(PROJECT_FILE.into()),
        };
        let manifest = Drafts([(PROJECT_FILE.into(), Some(draft))].into());
        let raised = manifest.tried_on(project)?;
        let wanted =
            |subject: &Subject| if subject.stage == Stage::Moving { contract } else { subject.node.settings.contract };
        if !raised.nodes.iter().map(|node| node.settings.contract).eq(subjects.iter().map(wanted)) {
            let error = refusal("cannot set `contract` for just these nodes");
            return Err(error.help("give each node in talforge.yaml a `contract` of its own, with no anchor").into());
        }
        let (inputs, own_choices, remedies) = Default::default();
        let mut solver = Self { project, contract, subjects, inputs, own_choices, manifest, remedies };
        solver.read_fragments(&raised, &keys)?;
        Ok(solver)
    }

    /// `raised` is the project with only its contracts changed.
    fn read_fragments(&mut self, raised: &Project, keys: &sops::Keys) -> Result<(), Diagnostics> {
        let mut reach: BTreeMap<&Path, (&Fragment, Vec<usize>)> = BTreeMap::new();
        let mut with_new_forms = HashSet::new();
        for (index, (subject, new_node)) in self.subjects.iter().zip(&raised.nodes).enumerate() {
            let (old, new) = (self.project.fragments_of(subject.node), raised.fragments_of(new_node));
            let twin = |fragment: &Fragment| new.iter().find(|other| other.path() == fragment.path());
            let mut own = OwnChoices::default();
            own.files.extend(new.iter().map(|fragment| fragment.name().to_owned()));
            for fragment in old {
                let outputs = [
                    fragment.output(self.project, subject.node),
                    twin(fragment).and_then(|twin| twin.output(raised, new_node)),
                ];
                let as_json =
                    |output: &Option<Vec<Yaml>>| output.iter().flatten().map(Yaml::to_json).collect::<Vec<_>>();
                if twin(fragment).is_some() && as_json(&outputs[0]) == as_json(&outputs[1]) {
                    own.files.remove(fragment.name());
                } else {
                    let plain =
                        || Content::read(self.project, fragment, keys).ok().flatten().map(|content| content.documents);
                    own.sections.extend(self.sections_in(&outputs[0].clone().or_else(plain).unwrap_or_default()));
                }
                if twin(fragment).is_some() {
                    reach.entry(fragment.path()).or_insert((fragment, Vec::new())).1.push(index);
                }
                // A template that gives the new form by itself has nothing to rewrite.
                let is_old_form =
                    |output: &Vec<Yaml>| output.iter().any(Yaml::is_seq) || !self.sections_in(output).is_empty();
                if subject.stage == Stage::Moving
                    && (fragment.format() == Format::Plain || outputs[1].as_ref().is_some_and(is_old_form))
                {
                    with_new_forms.insert(fragment.path());
                }
            }
            self.own_choices.push(own);
        }
        let mut steps = HashMap::new();
        for (fragment, nodes) in reach.into_values().filter(|(fragment, _)| with_new_forms.contains(fragment.path())) {
            let moving = nodes.iter().copied().filter(|&node| self.subjects[node].stage == Stage::Moving);
            // A control plane has every section that a worker has.
            let Some(first) = moving.min_by_key(|&node| self.subjects[node].node.role == Role::Worker) else {
                continue;
            };
            let node = self.subjects[first].node;
            let steps = steps.entry(first).or_insert_with(|| self.project.steps(node));
            let step = steps.iter().find(|(other, ..)| other.path() == fragment.path());
            let (content, position) =
                (Content::read(self.project, fragment, keys)?, Position::of(self.project, fragment.path()));
            let (Some((_, before, after)), Some(content), Some(position)) = (step, content, position) else { continue };
            let mut input = Input::new(fragment, position, content, node, [before, after], self.contract);
            input.audience = self.audience(&input.position, &nodes);
            input.is_still_needed =
                input.position.is_shared || nodes.iter().any(|&node| self.subjects[node].stage == Stage::Waiting);
            let sections = input.rewritten(self.contract, &BTreeSet::new()).into_iter().flat_map(touched).collect();
            self.inputs.push((input, nodes, sections));
        }
        Ok(())
    }

    fn sections_in(&self, documents: &[Yaml]) -> Vec<&'static str> {
        let before = Yaml::null();
        let kept = &BTreeSet::new();
        let context = Context {
            contract: self.contract,
            audience: Audience::Both,
            kept,
            before: Some(&before),
            repeats_disk: false,
        };
        let legacy: Vec<_> = documents.iter().filter(|document| edit::is_legacy(document)).cloned().collect();
        touched(layout::rewrite(&legacy, &context)).map(|section| section.name).collect()
    }

    fn audience(&self, position: &Position, nodes: &[usize]) -> Audience {
        let all_are = |role| nodes.iter().all(|&node| self.subjects[node].node.role == role);
        match position.layer.as_str() {
            "controlplane" => Audience::ControlPlanes,
            "worker" => Audience::Workers,
            "node" | "group" if !position.is_shared && all_are(Role::ControlPlane) => Audience::ControlPlanes,
            "node" | "group" if !position.is_shared && all_are(Role::Worker) => Audience::Workers,
            _ => Audience::Both,
        }
    }

    /// A fragment has one form for all its nodes, so what stays for one of them stays for all.
    fn spread_kept(&mut self, is_first: bool) -> Result<(), Diagnostics> {
        let mut unsettled: BTreeSet<usize> =
            if is_first { (0..self.subjects.len()).collect() } else { BTreeSet::new() };
        loop {
            let failures = unsettled.iter().filter_map(|&node| self.subjects[node].settle().err());
            let errors: Diagnostics = failures.flatten().collect();
            if !errors.is_empty() {
                return Err(report::broken(errors));
            }
            unsettled.clear();
            for (_, nodes, sections) in &self.inputs {
                for section in sections {
                    let cares =
                        |node: &usize| !section.control_plane || self.subjects[*node].node.role == Role::ControlPlane;
                    let nodes: Vec<_> = nodes.iter().copied().filter(cares).collect();
                    let Some(reason) =
                        nodes.iter().find_map(|&node| self.subjects[node].kept.get(section.name)).cloned()
                    else {
                        continue;
                    };
                    for node in nodes {
                        if !self.subjects[node].kept.contains_key(section.name) {
                            self.subjects[node].kept.insert(section.name, reason.clone());
                            unsettled.insert(node);
                        }
                    }
                }
            }
            if unsettled.is_empty() {
                return Ok(());
            }
        }
    }

    fn drafts(&self) -> Result<(Drafts, Vec<talforge_config::Diagnostic>), Diagnostics> {
        let (mut drafts, mut notes) = (self.manifest.clone(), Vec::new());
        for (input, nodes, _) in &self.inputs {
            let kept = nodes.iter().flat_map(|&node| self.subjects[node].kept.keys().copied()).collect();
            notes.extend(input.write(self.project, self.contract, &kept, &mut drafts)?);
        }
        let some_wait = self.subjects.iter().any(|subject| subject.stage == Stage::Waiting);
        let guard = if some_wait { guard("when", self.contract) } else { String::new() };
        for file in self.remedies.files(self.contract) {
            let (own, others): (Vec<_>, Vec<_>) = (0..self.subjects.len()).partition(|node| file.nodes.contains(node));
            let [own, others] =
                [own, others].map(|nodes| nodes.iter().map(|&node| self.subjects[node].node).collect::<Vec<_>>());
            let name = format!("{}.yaml{}", file.stem, if file.text.contains("{{") { ".j2" } else { "" });
            for folder in roots::folders_for(self.project, &own, &others)? {
                drafts.add(
                    self.project,
                    &folder.join(&name),
                    Draft { text: format!("{guard}{}", file.text), origin: None },
                );
            }
        }
        Ok((drafts, notes))
    }

    fn differences(&self, rendered: &[Rendered]) -> Vec<(usize, Difference)> {
        let of_node = |(index, (subject, new)): (usize, (&Subject, &Rendered))| {
            let found = subject.expected.differences(&Meaning::of(&new.config, subject.node.role));
            found.into_iter().map(move |difference| (index, difference))
        };
        self.subjects.iter().zip(rendered).enumerate().flat_map(of_node).collect()
    }

    /// Whether any is new.
    fn add_remedies(&mut self, differences: &[(usize, Difference)]) -> bool {
        let mut any = false;
        for (node, difference) in differences.iter().filter(|(node, _)| self.subjects[*node].stage == Stage::Moving) {
            any |=
                Remedy::find(&self.subjects[*node], difference).is_some_and(|remedy| self.remedies.add(remedy, *node));
        }
        any
    }

    fn is_own_choice(&self, node: usize, difference: &Difference, new: &Rendered) -> bool {
        let (own, place) = (&self.own_choices[node], &difference.place);
        let is_own = |location: &talforge_config::Location| own.files.contains(location.source.name());
        let mut deletions = new.config.deletions().filter(|deletion| deletion.view().document().kind() == place.kind);
        !place.sections().any(|section| report::NEVER_CHANGE.contains(&section.name))
            && (difference.actual.as_ref().is_some_and(|actual| is_own(&actual.location))
                || deletions.any(|deletion| is_own(&deletion.location))
                || place.sections().any(|section| own.sections.contains(section.name)))
    }

    /// Leaves in the legacy form the sections whose fragments, once moved, do not add up as they did.
    fn keep_more(&mut self, differences: &[(usize, Difference)]) -> Result<bool, Diagnostics> {
        let mut any = false;
        for (node, difference) in differences {
            let subject = &mut self.subjects[*node];
            let is_moved = |section: &&Section| subject.moved.iter().any(|moved| moved.name == section.name);
            let in_inputs = |section: &&Section| {
                self.inputs
                    .iter()
                    .any(|(_, nodes, own)| nodes.contains(node) && own.iter().any(|own| own.name == section.name))
            };
            let mut candidates = difference.place.sections().filter(|section| is_moved(section) || in_inputs(section));
            let Some(section) = candidates.find(|section| !subject.kept.contains_key(section.name)) else { continue };
            let text = format!("once moved, the fragments would not give {} its value", difference.place.label());
            subject.kept.insert(section.name, Some(Reason { text, location: report::location(subject, difference) }));
            subject.settle().map_err(report::broken)?;
            any = true;
        }
        if any {
            self.remedies = Remedies::default();
            self.spread_kept(false)?;
        }
        Ok(any)
    }
}

/// The sections that a patch has something of.
fn touched(rewritten: layout::Rewritten) -> impl Iterator<Item = &'static Section> {
    let names: HashSet<_> = rewritten
        .moved
        .into_iter()
        .chain(rewritten.obstacles.iter().map(|one| one.section))
        .map(|one| one.name)
        .collect();
    SECTIONS.iter().filter(move |section| names.contains(section.name))
}
