//! Renders a draft in memory, and compares each node's config with the one that the source gives it.

use std::path::Path;

use talforge_config::diff::{self, Change};
use talforge_config::{Code, Config, Diagnostic, Diagnostics, Redactor};
use talforge_project::{Options, Project, Rendered};
use talforge_secrets::sops::{Keys, Rule};

use crate::cluster::read_folder;
use crate::draft::{Draft, DraftNode, stem};
use crate::layers::Simplifications;
use crate::plan::Plan;

/// How a node's config differs from the source's.
#[derive(Debug, serde::Serialize)]
pub struct Difference {
    /// Its name in the project.
    pub node: String,
    /// From the source's config to the project's, with secrets masked.
    pub changes: Vec<Change>,
}

/// Lays a draft out and renders it, without touching the disk.
pub struct Checker<'a> {
    pub draft: &'a Draft,
    /// Whom to encrypt for. It decides the names of secret files.
    pub rule: Option<&'a Rule>,
    pub redactor: &'a Redactor,
}

/// The configs of a project's nodes, whether or not Talos would take them.
pub fn configs(project: &Project) -> Result<Vec<Rendered>, Diagnostics> {
    project.render_unvalidated(&project.nodes.iter().collect::<Vec<_>>()).map(|fleet| fleet.items)
}

impl Checker<'_> {
    /// Without its stores, so that references stay text, as they are in the source's configs.
    pub fn project(&self, simplifications: &Simplifications) -> Result<Project, Diagnostics> {
        Project::from_files(Plan::new(self.draft, simplifications, self.rule, &[]).in_clear(), Options::default())
    }

    /// As `validate` will read it.
    pub fn for_review(&self, simplifications: &Simplifications) -> Result<Project, Diagnostics> {
        let plan = Plan::new(self.draft, simplifications, self.rule, &self.draft.stores);
        Project::from_files(plan.in_clear(), Options::REVIEW)
    }

    pub fn errors_of_validate(&self, simplifications: &Simplifications) -> Diagnostics {
        let review = |project: Project| project.review(&project.nodes.iter().collect::<Vec<_>>()).findings;
        let mut findings = self.for_review(simplifications).map_or_else(|errors| errors, review);
        findings.retain(Diagnostic::is_error);
        findings
    }

    fn is_exact(&self, simplifications: &Simplifications) -> bool {
        let rendered = self.project(simplifications).and_then(|project| configs(&project));
        rendered.is_ok_and(|rendered| self.with_expected(&rendered).is_empty())
    }

    /// The most simplifications with which the project still renders what the source did.
    pub fn simplifications(&self) -> Simplifications {
        let machines = self.draft.machines.iter();
        let contents = machines.flat_map(|machine| {
            machine.steps.iter().map(|step| &step.content).chain(machine.schematic.iter().map(|(_, content)| content))
        });
        let mut templates: Vec<String> = contents.filter_map(|content| content.template.clone()).collect();
        templates.sort();
        templates.dedup();
        // All of them at once usually work, which takes one rendering of the fleet.
        let all = Simplifications { templates: templates.iter().cloned().collect(), reorder: true };
        if self.is_exact(&all) {
            return all;
        }
        let plain = [true, false].map(|reorder| Simplifications { reorder, ..Simplifications::default() });
        let Some(mut simplifications) = plain.into_iter().find(|plain| self.is_exact(plain)) else {
            // Even the plainest layout differs, so there is nothing to check a template against. None is written.
            return Simplifications { reorder: true, ..Simplifications::default() };
        };
        self.salvage(&mut simplifications, &templates);
        simplifications
    }

    /// Adds the templates that keep the project exact, by bisection. It ends because each call takes a half, and a
    /// single template that fails is dropped.
    fn salvage(&self, simplifications: &mut Simplifications, templates: &[String]) {
        let mut more = simplifications.clone();
        more.templates.extend(templates.iter().cloned());
        if self.is_exact(&more) {
            *simplifications = more;
        } else if templates.len() > 1 {
            for half in templates.chunks(templates.len().div_ceil(2)) {
                self.salvage(simplifications, half);
            }
        }
    }

    fn difference(&self, theirs: &Config, ours: &Rendered) -> Option<Difference> {
        let changes = diff::between(theirs, &ours.config, self.redactor);
        (!changes.is_empty()).then(|| Difference { node: ours.node.clone(), changes })
    }

    /// Compares with each node's `expected`. `rendered` must be in the order of the draft's nodes.
    pub fn with_expected(&self, rendered: &[Rendered]) -> Vec<Difference> {
        self.draft
            .machines
            .iter()
            .zip(rendered)
            .filter_map(|(machine, ours)| self.difference(&machine.expected, ours))
            .collect()
    }

    /// Compares with the files that the source tool wrote.
    pub fn against(
        &self,
        folder: &Path,
        keys: &Keys,
        rendered: &[Rendered],
        findings: &mut Diagnostics,
    ) -> Result<Vec<Difference>, Diagnostics> {
        let mut files = read_folder(folder, keys)?;
        let mut differences = Vec::new();
        let mut used = Vec::new();
        for (machine, ours) in self.draft.machines.iter().zip(rendered) {
            // A pattern for file names may lead into a folder.
            let nested = machine
                .rendered_as
                .as_ref()
                .map(|name| folder.join(name))
                .filter(|path| path.is_file() && path.parent() != Some(folder));
            files.extend(nested.map(|path| read_folder(&path, keys)).transpose()?.into_iter().flatten());
            let Some(theirs) = names(machine).find_map(|name| files.iter().rfind(|file| file.name == name)) else {
                findings.push(
                    Diagnostic::error(
                        Code::IMPORT_AGAINST,
                        format!("{} has no config of this node to compare with", folder.display()),
                    )
                    .node(&machine.name),
                );
                continue;
            };
            used.push(theirs.name.clone());
            // An error may quote a line that holds a key, so errors come from a second reading that is never quoted.
            match Config::load(&theirs.config, &machine.talos)
                .or_else(|_| Config::load(&theirs.config.to_secret(), &machine.talos))
            {
                Ok(theirs) => differences.extend(self.difference(&theirs, ours)),
                Err(errors) => findings.extend(errors.into_iter().map(|error| error.node(&machine.name))),
            }
        }
        for file in files.iter().filter(|file| !used.contains(&file.name)) {
            findings.push(Diagnostic::warning(
                Code::IMPORT_AGAINST,
                format!("{} is the config of no node of the project", file.config.name()),
            ));
        }
        Ok(differences)
    }
}

/// What the file of a node's config may be called: the tool's own name for it comes first.
fn names(machine: &DraftNode) -> impl Iterator<Item = String> {
    machine.rendered_as.iter().map(|name| stem(Path::new(name))).chain([machine.name.clone()])
}
