//! Makes fragments of talhelper's typed fields, with their comments, variables and included files.

use std::path::{Path, PathBuf};

use talforge_config::yaml::edit::{self, StandsAt};
use talforge_config::yaml::{Kind, Node, Style, Typed};
use talforge_config::{Code, Diagnostic, Location, Pack, Patch};

use super::entry::Field;
use super::reencode::reencode;
use super::talconfig::unset;
use super::variables::{Secrecy, escaped};
use super::{Importer, Stage};
use crate::draft::{Content, Origin, Scope, Step, free_name, safe_name};
use crate::keys::{self, KeyTable};
use crate::remarks;
use crate::replay::Replay;

/// The patch that has `value` at `path`. Its last key takes the comments of the field's.
pub fn moved(field: Field, path: &str, value: Node) -> Node {
    let (parents, key) = path.rsplit_once('.').unwrap_or_default();
    edit::nested(parents, Node::new(Kind::Map(vec![(edit::renamed(field.key, key), value)])))
}

/// The entries of a record that talhelper reads and hands to Talos.
pub fn picked(record: &Node, tables: &[KeyTable]) -> Vec<(Node, Node)> {
    let is_read = |key: &Node| tables.iter().copied().flatten().any(|(name, _)| Some(*name) == key.text());
    let entries = record.merged_entries().into_iter().filter(|(key, value)| is_read(key) && !value.is_null());
    entries.filter(|(key, _)| key.text() != Some("skipEnvsubst")).cloned().collect()
}

impl Importer<'_, '_> {
    /// The tree with its variables filled in, and the most secret of them.
    pub(super) fn filled(&self, node: &Node) -> (Node, Secrecy) {
        let (mut node, mut secrecy) = (node.clone(), Secrecy::Clear);
        node.visit_mut(&mut |node| {
            secrecy = secrecy.max(if node.location.source.is_secret() { Secrecy::Encrypted } else { Secrecy::Clear });
            let Some(scalar) =
                node.scalar().filter(|scalar| scalar.text.contains('$') && matches!(node.kind, Kind::Scalar(_)))
            else {
                return;
            };
            let filled = self.source.variables.fill(&scalar.text);
            let plain = Node::plain(&filled.text);
            let is_typed = scalar.style == Style::Plain && !matches!(plain.typed(), Some(Typed::Str | Typed::Null));
            secrecy = secrecy.max(filled.secrecy);
            *node = if is_typed { plain } else { Node::string(filled.text) }.at(&node.location);
        });
        (node, secrecy)
    }

    /// Prints trees that hold variables, in both forms.
    pub(super) fn content(&self, documents: &[Node]) -> Content {
        let print = |documents: &[Node]| remarks::without_head(&self.source.comments).print(documents);
        let (filled, secrecies): (Vec<_>, Vec<_>) = documents.iter().map(|document| self.filled(document)).unzip();
        // A secret that already stands in the tree as a value would be printed into the template.
        let mut holds_secret = false;
        for mut document in documents.iter().cloned() {
            document.visit_mut(&mut |node| holds_secret |= node.location.source.is_secret());
        }
        Content {
            text: print(&filled),
            template: if holds_secret { None } else { self.source.variables.template(&print(documents)) },
            secret: secrecies.iter().any(|secrecy| *secrecy != Secrecy::Clear).then(|| self.source.secret.clone()),
        }
    }

    /// Drops the keys that Talos's types lack: talhelper reads its typed fields without looking for them.
    pub(super) fn prune(&mut self, documents: &mut [Node]) {
        for document in documents.iter_mut() {
            edit::expand(document, StandsAt::Anchor);
        }
        let filled = documents.iter().map(|document| self.filled(document).0).collect();
        let errors = Patch::from_nodes(filled, Pack::newest().release()).err().into_iter().flatten();
        let places: Vec<_> = errors
            .filter(|error| error.is(Code::UNKNOWN_FIELD))
            .filter_map(|error| error.location.clone())
            .filter(Location::is_written)
            .collect();
        for document in documents {
            self.findings.extend(edit::remove_at(document, &places).iter().map(|key| keys::ignored("talhelper", key)));
        }
    }

    pub(super) fn step(
        &mut self,
        stage: Stage,
        name: &str,
        scope: Scope,
        place: &Location,
        mut documents: Vec<Node>,
    ) -> Step {
        self.prune(&mut documents);
        Step { origin: Origin::Field(place.clone()), ..Step::new(stage as u8, name, scope, self.content(&documents)) }
    }

    /// Applies the documents that a field comes to.
    pub(super) fn take(&mut self, replay: &mut Replay, name: &str, field: Field, documents: Vec<Node>) {
        let stage = if field.scope == Scope::Cluster { Stage::ClusterFields } else { Stage::NodeFields };
        if !documents.is_empty() {
            replay.take(self.step(stage, name, field.scope, &field.key.location, documents));
        }
    }

    /// Applies a field whose value Talos takes as it is.
    pub(super) fn take_at(&mut self, replay: &mut Replay, name: &str, field: Option<Field>, path: &str) {
        if let Some(field) = field.filter(|field| !field.is_empty()) {
            self.take(replay, name, field, vec![moved(field, path, field.value.clone())]);
        }
    }

    /// The file that a value names with `@`.
    pub(super) fn included_path(&self, value: &str) -> Option<PathBuf> {
        let name = value.strip_prefix('@')?.trim();
        (!name.is_empty()).then(|| self.source.dir.join(name.strip_prefix("./").unwrap_or(name)))
    }

    /// The records of `machineFiles` or `inlineManifests`, with what `key` includes put in.
    pub(super) fn with_includes(&mut self, field: Field, tables: &[KeyTable], key: &str) -> Result<Node, Diagnostic> {
        let mut records = Vec::new();
        for record in field.items() {
            let mut entries = picked(record, tables);
            for (_, value) in entries.iter_mut().filter(|(name, _)| name.text() == Some(key)) {
                if let Some(path) = self.included_path(&self.read(Some(value))) {
                    let included = self.include(&path, !self.flag(record.get("skipEnvsubst")));
                    *value = included.map_err(|error| keys::located(error, &value.location))?;
                }
            }
            records.push(Node { location: record.location.clone(), ..Node::new(Kind::Map(entries)) });
        }
        Ok(Node::seq(records))
    }

    /// What stands for an included file: a secret value, its text if that holds variables, or else a call of `file()`
    /// on a copy in the project.
    fn include(&mut self, path: &Path, has_variables: bool) -> Result<Node, Diagnostic> {
        let opened = self.vault.open(path)?;
        // A `Source` has lost its carriage returns, which talhelper passes on.
        let exact = || {
            fs_err::read_to_string(path).ok().filter(|text| !opened.was_encrypted() && !text.starts_with('\u{feff}'))
        };
        let text = if has_variables {
            reencode(&opened.source)?
        } else {
            escaped(&exact().unwrap_or(opened.source.text().to_owned()))
        };
        let filled = self.source.variables.fill(&text);
        if let Some(name) = filled.missing.first() {
            return Err(unset(name).at(&Location::whole(&opened.on_disk)));
        }
        if opened.secret.is_some() {
            return Ok(Node::plain(self.source.variables.splice(filled.text, Secrecy::Encrypted, None)));
        }
        if filled.text != text.replace("$$", "$") {
            return Ok(Node::string(text));
        }
        let call = format!("{{{{ file({}) }}}}", serde_json::Value::from(self.add_file(path, &filled.text)));
        Ok(Node::plain(self.source.variables.splice(filled.text, Secrecy::Clear, Some(call))))
    }

    fn add_file(&mut self, path: &Path, text: &str) -> String {
        let name = format!("files/{}", safe_name(&path.file_name().unwrap_or_default().to_string_lossy()));
        let name = free_name(&name, |name| self.files.get(name).is_some_and(|file| file.text != text));
        self.files.insert(name.clone(), Content::clear(text));
        name
    }
}
