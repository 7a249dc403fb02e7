//! `patches` and `extraManifests`: inline or in files, with Go templates and variables.

use std::path::Path;

use talforge_config::yaml::{Node, Style};
use talforge_config::{Code, Diagnostic, Location};

use super::entry::{Entry, Field};
use super::talconfig::unset;
use super::variables::{Filled, Secrecy};
use super::{Importer, Stage};
use crate::draft::{Content, Origin, Scope, Step, stem};
use crate::footprint::Footprint;
use crate::gotemplate::{Output, Template, Value, Vocabulary, literal};
use crate::keys::located;
use crate::remarks;
use crate::replay::Replay;
use crate::vault::Secret;

/// The one part of the generated config that a talforge template can name.
fn installer(path: &[String]) -> Option<String> {
    (path == ["MachineConfig", "MachineInstall", "InstallImage"]).then(|| "node.installer".into())
}

impl Importer<'_, '_> {
    /// In talhelper's order: the role's patches, the node's, the global ones, and then `extraManifests`.
    pub(super) fn patches(&mut self, entry: &Entry, replay: &mut Replay) {
        let root = std::rc::Rc::clone(&self.source.root);
        let narrow = [self.inherited(entry, "patches", "overridePatches"), entry.own("patches")];
        let global = [Field::of(&root, "patches", Scope::Cluster), None];
        let extra = [entry.own("extraManifests"), self.inherited(entry, "extraManifests", "overrideExtraManifests")];
        for (stage, lists) in [(Stage::Patches, narrow), (Stage::GlobalPatches, global), (Stage::ExtraManifests, extra)]
        {
            // Every template of a stage sees the config from before that stage.
            let data = replay.data();
            for field in lists.into_iter().flatten() {
                let mut header = remarks::header(&mut self.source.comments, &field.key.location);
                for item in field.items() {
                    match self.patch(stage, field.scope, item, &data, replay) {
                        Ok(step) => replay.take(with_header(
                            step,
                            std::mem::take(&mut header) + &remarks::header(&mut self.source.comments, &item.location),
                        )),
                        Err(error) => replay.lose(located(error, &item.location)),
                    }
                }
            }
        }
    }

    fn patch(
        &mut self,
        stage: Stage,
        scope: Scope,
        item: &Node,
        data: &Value,
        replay: &mut Replay,
    ) -> Result<Step, Diagnostic> {
        let value = self.read(Some(item));
        let is_manifest = matches!(stage, Stage::ExtraManifests);
        let is_bare_manifest = is_manifest && !value.starts_with('@');
        let path = self.included_path(&if is_bare_manifest { format!("@{value}") } else { value.clone() });
        if let Some(path) = path {
            return self.patch_file(
                Step::new(stage as u8, stem(&path), scope, Content::default()),
                &path,
                !is_manifest,
                data,
                replay,
            );
        }
        // Talos's own loader takes this for a file's name, after talhelper has run its templates and variables.
        if !value.is_empty() && !value.contains(['\n', ' ']) && !value.starts_with(['[', '{']) {
            let path = self.source.dir.join(value.strip_prefix("./").unwrap_or(&value));
            let opened = self.vault.open(&path)?;
            let content = Content { secret: opened.secret, ..Content::clear(opened.source.text()) };
            let origin = Origin::Lines(Location::whole(&opened.on_disk), 0);
            return Ok(Step { origin, ..Step::new(stage as u8, stem(&path), scope, content) });
        }
        let (item, written) = (item.target(), item.text().unwrap_or_default());
        let is_block = item.scalar().is_some_and(|scalar| scalar.style == Style::Literal);
        let origin =
            if is_block { Origin::Lines(item.location.clone(), 0) } else { Origin::Field(item.location.clone()) };
        let mut content = self.run_inline(written, data, &origin, replay)?;
        if item.location.source.is_secret() {
            content = Content { template: None, secret: Some(self.source.secret.clone()), ..content };
        }
        // A last line break would become part of a block scalar that ends the patch.
        if values(&content.text) == values(&format!("{}\n", content.text)) {
            for text in
                std::iter::once(&mut content.text).chain(&mut content.template).filter(|text| !text.ends_with('\n'))
            {
                text.push('\n');
            }
        }
        let name = Footprint::of(&content.text).topic();
        Ok(Step { is_expanded: written.contains("{{"), origin, ..Step::new(stage as u8, name, scope, content) })
    }

    /// In `talconfig.yaml`, variables are filled in before a template runs.
    pub(super) fn run_inline(
        &mut self,
        written: &str,
        data: &Value,
        origin: &Origin,
        replay: &mut Replay,
    ) -> Result<Content, Diagnostic> {
        let filled = self.complete(self.source.variables.fill_yaml(written), origin)?;
        let secret =
            |is_secret: bool| (is_secret || filled.secrecy != Secrecy::Clear).then(|| self.source.secret.clone());
        if !filled.text.contains("{{") {
            return Ok(Content {
                template: self.source.variables.template(written),
                secret: secret(false),
                text: filled.text,
            });
        }
        let (_, output) = self.run(&filled.text, data, origin, replay)?;
        let template = self.with_actions_filled(written).and_then(|text| {
            let mut template = Template::parse(&text).ok()?;
            template.run(data, &|name| self.variable(name), &|_| false).ok()?;
            self.translate(&template, true)
        });
        Ok(Content { secret: secret(output.is_secret), text: output.text, template })
    }

    /// The text with the variables inside `{{ }}` filled in, so that it parses, and the others kept for the
    /// translation. None if that would put a secret into the template.
    fn with_actions_filled(&self, written: &str) -> Option<String> {
        let mut parts = written.split("{{");
        let mut text = parts.next()?.to_owned();
        for part in parts {
            let (action, rest) = part.split_once("}}")?;
            let filled = Some(self.source.variables.fill(action)).filter(|filled| filled.secrecy == Secrecy::Clear)?;
            text += &format!("{{{{{}}}}}{rest}", filled.text);
        }
        Some(text)
    }

    /// In a file, a template runs before variables are filled in.
    fn patch_file(
        &mut self,
        step: Step,
        path: &Path,
        has_variables: bool,
        data: &Value,
        replay: &mut Replay,
    ) -> Result<Step, Diagnostic> {
        let opened = self.vault.open(path)?;
        let (written, origin) = (opened.source.text(), Origin::Lines(Location::whole(&opened.on_disk), 0));
        let is_expanded = written.contains("{{");
        let (text, template, is_secret) = if is_expanded {
            let (template, output) = self.run(written, data, &origin, replay)?;
            (output.text, self.translate(&template, has_variables), output.is_secret)
        } else if has_variables {
            (written.to_owned(), self.source.variables.template(written), false)
        } else {
            (written.to_owned(), None, false)
        };
        let filled =
            if has_variables { self.source.variables.fill_yaml(&text) } else { Filled { text, ..Filled::default() } };
        let Filled { text, secrecy, .. } = self.complete(filled, &origin)?;
        let content = match opened.secret {
            Some(secret) => Content {
                secret: Some(if text == written { secret } else { Secret::changed(secret) }),
                text,
                template: None,
            },
            None => Content {
                text,
                template,
                secret: (is_secret || secrecy != Secrecy::Clear).then(|| self.source.secret.clone()),
            },
        };
        Ok(Step { content, is_expanded, origin, ..step })
    }

    /// Refuses a text that lacks a variable, at the first line that names it.
    fn complete(&self, filled: Filled, origin: &Origin) -> Result<Filled, Diagnostic> {
        match filled.missing.first() {
            None => Ok(filled),
            Some(name) => {
                let start = origin.locate(1);
                let mentions = |line: &str| line.contains(&format!("${name}")) || line.contains(&format!("${{{name}"));
                let line = start
                    .source
                    .text()
                    .lines()
                    .skip(start.line().map_or(0, |line| line - 1) as usize)
                    .position(mentions);
                Err(unset(name).at(&origin.locate(line.unwrap_or(0) as u32 + 1)))
            }
        }
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.source.variables.0.get(name).map(|variable| variable.value.clone())
    }

    fn run(
        &self,
        text: &str,
        data: &Value,
        origin: &Origin,
        replay: &mut Replay,
    ) -> Result<(Template, Output), Diagnostic> {
        let fail = |error: crate::gotemplate::Error| {
            Diagnostic::error(Code::IMPORT_TEMPLATE, &error.message).at(&origin.locate(error.line(text)))
        };
        let is_hidden = |value: &str| {
            self.source
                .variables
                .0
                .values()
                .any(|variable| variable.secrecy != Secrecy::Clear && variable.value == value)
        };
        let mut template = Template::parse(text).map_err(fail)?;
        let output = template
            .run(data, &|name| self.variable(name), &|value| is_hidden(value) || self.vault.holds_secret(value))
            .map_err(fail)?;
        for field in &output.unset {
            let warning = Diagnostic::warning(
                Code::IMPORT_TEMPLATE,
                format!("the config has no value for `{field}`, so it prints nothing"),
            );
            replay.findings.push(warning.at(&origin.locate(1)).help("check the result with `--against`"));
        }
        Ok((template, output))
    }

    fn translate(&self, template: &Template, has_variables: bool) -> Option<String> {
        let text =
            |text: &str| if has_variables { self.source.variables.template_part(text) } else { Some(literal(text)) };
        template.to_jinja(&Vocabulary { field: &installer, text: &text })
    }
}

fn values(text: &str) -> Option<Vec<serde_json::Value>> {
    let documents = talforge_config::yaml::parse(&talforge_config::Source::secret("patch", text)).ok()?;
    Some(documents.iter().map(Node::to_json).collect())
}

/// Puts the comments about a patch at its top, unless that would mean encrypting its file anew.
fn with_header(mut step: Step, header: String) -> Step {
    if step.content.secret.as_ref().is_none_or(|secret| secret.ciphertext.is_none()) {
        if let Origin::Lines(_, added) = &mut step.origin {
            *added = header.lines().count() as u32;
        }
        step.content.template = step.content.template.map(|template| literal(&header) + &template);
        step.content.text.insert_str(0, &header);
    }
    step
}
