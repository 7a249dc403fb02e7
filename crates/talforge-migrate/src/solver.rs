//! Rewrites, renders and compares until every node means what it meant.
//!
//! # Why it ends
//!
//! The solver has two moves: it adds a remedy for a node, or it keeps one more section of a node in the legacy form.
//! Every loop here and in [`Subject::settle`] goes round again only after one of them.
//!
//! A kept section is never released, so there are at most as many such moves as nodes times sections. Keeping a section
//! discards the remedies, but between two of those moves they only grow. There are finitely many to add: a remedy's
//! value is fixed by its node and place, and its place is a listed new default or one that a base config fills.
//!
//! The price of never going back is that a section may stay which some other choice would have let move. That is safe,
//! since Talos supports the legacy form.

use std::collections::{BTreeSet, HashSet};

use talforge_config::{Contract, Diagnostic, Diagnostics, Role};
use talforge_project::{Node, PROJECT_FILE, Project, Rendered};
use talforge_secrets::sops;

use crate::change::{Draft, Drafts, Plan};
use crate::compare::{Difference, Meaning};
use crate::fragment::guard;
use crate::layout::SECTIONS;
use crate::remedy::{Remedies, Remedy};
use crate::subject::{Stage, Subject};
use crate::survey::{Candidate, Survey};
use crate::{Request, manifest, refusal, report, roots};

/// Nodes are known by their position in the project's list.
struct Solver<'a> {
    project: &'a Project,
    contract: Contract,
    /// One for every node of the project: a rewritten fragment can also change a node that does not move.
    subjects: Vec<Subject<'a>>,
    survey: Survey<'a>,
    /// The new `talforge.yaml`, which every round starts from.
    manifest: Drafts,
    remedies: Remedies,
}

/// All of `request.nodes` are behind the contract, on a release that can read it.
pub fn solve(project: &Project, request: &Request) -> Result<Plan, Diagnostics> {
    let mut solver = Solver::new(project, request)?;
    solver.spread_kept((0..project.nodes.len()).collect())?;
    loop {
        let (drafts, mut notes) = solver.drafts()?;
        let changed = drafts.tried_on(project)?;
        let nodes: Vec<_> = changed.nodes.iter().collect();
        // Until its remedy is added, a kept section stands beside the base's document for it, which is invalid.
        let rendered =
            changed.render_unvalidated(&nodes).map_err(|errors| report::broken(changed.redact(errors)))?.items;
        let differences = solver.differences(&rendered);
        // Remedies come first: what they mend would otherwise hold back a section that can move.
        if solver.add_remedies(&differences) {
            continue;
        }
        let (own, others): (Vec<_>, Vec<_>) = differences
            .into_iter()
            .partition(|(node, difference)| solver.survey.own_choices[*node].explain(difference, &rendered[*node]));
        if solver.keep_more(&others)? {
            continue;
        }
        if !others.is_empty() {
            let stuck =
                |(node, difference): &(usize, _)| report::stuck(&solver.subjects[*node], difference, request.contract);
            return Err(others.iter().map(stuck).collect());
        }
        // The values are right, so what validation finds is not the work of an unfinished round.
        changed.render_each(&nodes, |_, _| ()).map_err(report::broken)?;
        notes.extend(solver.doubts());
        notes.extend(own.iter().map(|(node, difference)| report::own_choice(&solver.subjects[*node], difference)));
        notes.extend(solver.subjects.iter().flat_map(|subject| report::notes(subject, request)));

        // A diff shows both sides, so the secrets of both must be known.
        let mut redactor = project.redactor();
        for side in solver.subjects.iter().map(|subject| &subject.old).chain(&rendered) {
            redactor.add_config(&side.config);
        }
        let mut plan = Plan::empty(project);
        plan.nodes = request.nodes.iter().map(|node| node.name.clone()).collect();
        plan.notes = project.redact(notes.into()).grouped();
        plan.set_changes(drafts, redactor);
        return Ok(plan);
    }
}

impl<'a> Solver<'a> {
    fn new(project: &'a Project, request: &Request) -> Result<Self, Diagnostics> {
        let (contract, keys) = (request.contract, sops::Keys::from_environment());
        let old = project.render(&project.nodes.iter().collect::<Vec<_>>())?.items;
        let moving: HashSet<_> = request.nodes.iter().map(|node| &node.name).collect();
        let mut subjects = Vec::new();
        for (node, old) in project.nodes.iter().zip(old) {
            let stage = if moving.contains(&node.name) {
                Stage::Moving
            } else if node.settings.contract < contract {
                Stage::Waiting
            } else {
                Stage::Arrived
            };
            let mut subject = Subject::new(project, node, stage, old, contract);
            if !request.links {
                subject.kept.insert("links", None);
            }
            subjects.push(subject);
        }

        let text = manifest::raise(project, request.nodes, contract, &keys)?;
        let manifest = Drafts([(PROJECT_FILE.into(), Some(Draft { text, origin: Some(PROJECT_FILE.into()) }))].into());
        // The file is edited as text, and an anchor can carry an edit to other nodes. Loading it again shows that.
        let raised = manifest.tried_on(project)?;
        let wanted =
            |subject: &Subject| if subject.stage == Stage::Moving { contract } else { subject.node.settings.contract };
        if !raised.nodes.iter().map(|node| node.settings.contract).eq(subjects.iter().map(wanted)) {
            let error = refusal("cannot set `contract` for just these nodes");
            return Err(error.help("give each node in talforge.yaml a `contract` of its own, with no anchor").into());
        }
        let survey = Survey::of(project, &raised, &subjects, contract, &keys)?;
        Ok(Self { project, contract, subjects, survey, manifest, remedies: Remedies::default() })
    }

    /// Settles these nodes, and passes on what they keep to the nodes that share a fragment with them.
    ///
    /// A node that has to keep one more section is settled again, and may then keep others. Each further round
    /// follows a section newly kept, so the loop ends.
    fn spread_kept(&mut self, mut unsettled: BTreeSet<usize>) -> Result<(), Diagnostics> {
        loop {
            let mut errors = Diagnostics::default();
            for node in unsettled {
                errors.extend(self.subjects[node].settle().err().unwrap_or_default());
            }
            if !errors.is_empty() {
                return Err(report::broken(errors));
            }
            unsettled = self.share_kept();
            if unsettled.is_empty() {
                return Ok(());
            }
        }
    }

    /// A fragment has one form for all its nodes, so what stays for one of them stays for all. Gives the nodes that
    /// keep more than they did.
    fn share_kept(&mut self) -> BTreeSet<usize> {
        let mut changed = BTreeSet::new();
        for Candidate { nodes, sections, .. } in &self.survey.candidates {
            for &name in sections {
                // On a worker, a control plane's section does nothing in either form.
                let is_for_all = SECTIONS.iter().any(|section| section.name == name && !section.control_plane);
                let cares = |node: &usize| is_for_all || self.subjects[*node].node.role == Role::ControlPlane;
                let nodes: Vec<_> = nodes.iter().copied().filter(cares).collect();
                let Some(reason) = nodes.iter().find_map(|&node| self.subjects[node].kept.get(name)).cloned() else {
                    continue;
                };
                for node in nodes {
                    if !self.subjects[node].kept.contains_key(name) {
                        self.subjects[node].kept.insert(name, reason.clone());
                        changed.insert(node);
                    }
                }
            }
        }
        changed
    }

    /// Every file as it would be with the present choices, and notes on what the new files leave out.
    fn drafts(&self) -> Result<(Drafts, Vec<Diagnostic>), Diagnostics> {
        let (mut drafts, mut notes) = (self.manifest.clone(), Vec::new());
        for Candidate { input, nodes, .. } in &self.survey.candidates {
            notes.extend(input.write(self.project, self.contract, &self.kept_by(nodes), &mut drafts)?);
        }
        let some_wait = self.subjects.iter().any(|subject| subject.stage == Stage::Waiting);
        let guard = if some_wait { guard("when", self.contract) } else { String::new() };
        for file in self.remedies.files(self.contract) {
            let (mut own, mut others) = (Vec::<&Node>::new(), Vec::new());
            for (index, node) in self.project.nodes.iter().enumerate() {
                if file.nodes.contains(&index) { own.push(node) } else { others.push(node) }
            }
            let name = format!("{}.yaml{}", file.stem, if file.text.contains("{{") { ".j2" } else { "" });
            for folder in roots::folders_for(self.project, &own, &others)? {
                let draft = Draft { text: format!("{guard}{}", file.text), origin: None };
                drafts.add(self.project, &folder.join(&name), draft);
            }
        }
        Ok((drafts, notes))
    }

    fn kept_by(&self, nodes: &[usize]) -> BTreeSet<&'static str> {
        nodes.iter().flat_map(|&node| self.subjects[node].kept.keys().copied()).collect()
    }

    /// Warnings about the parts of templates that the comparison of today's configs says nothing of.
    fn doubts(&self) -> Vec<Diagnostic> {
        let of = |one: &Candidate| one.input.doubts(self.contract, &self.kept_by(&one.nodes), &one.printed);
        self.survey.candidates.iter().flat_map(of).chain(self.survey.doubts.iter().cloned()).collect()
    }

    fn differences(&self, rendered: &[Rendered]) -> Vec<(usize, Difference)> {
        let mut all = Vec::new();
        for (index, (subject, new)) in self.subjects.iter().zip(rendered).enumerate() {
            let found = subject.expected.differences(&Meaning::of(&new.config, subject.node.role));
            all.extend(found.into_iter().map(|difference| (index, difference)));
        }
        all
    }

    /// Whether any is new. One that was tried and did not help does not count, or the solver would never end.
    fn add_remedies(&mut self, differences: &[(usize, Difference)]) -> bool {
        let mut any = false;
        for (node, difference) in differences {
            let subject = &self.subjects[*node];
            // Remedies make up for a new base config, which only a moving node gets.
            if subject.stage == Stage::Moving
                && let Some(remedy) = Remedy::find(subject, difference)
            {
                any |= self.remedies.add(remedy, *node);
            }
        }
        any
    }

    /// Leaves in the legacy form the sections whose fragments, once moved, do not add up as they did. False if there
    /// was none left to keep.
    fn keep_more(&mut self, differences: &[(usize, Difference)]) -> Result<bool, Diagnostics> {
        let mut any = false;
        let mut in_fragments = vec![BTreeSet::<&str>::new(); self.subjects.len()];
        for Candidate { nodes, sections, .. } in &self.survey.candidates {
            nodes.iter().for_each(|&node| in_fragments[node].extend(sections));
        }
        for (node, difference) in differences {
            let subject = &mut self.subjects[*node];
            let can_keep = |name: &&str| {
                let moves = subject.moves(name) || in_fragments[*node].contains(name);
                moves && !subject.kept.contains_key(name)
            };
            let Some(name) = difference.place.sections().map(|section| section.name).find(can_keep) else { continue };
            let reason = report::why_kept(subject, difference, &self.survey.unreadable);
            subject.kept.insert(name, Some(reason));
            subject.settle().map_err(report::broken)?;
            any = true;
        }
        if any {
            // A remedy may name a document that is no longer to be there. Those still needed are found again.
            self.remedies = Remedies::default();
            self.spread_kept(BTreeSet::new())?;
        }
        Ok(any)
    }
}
