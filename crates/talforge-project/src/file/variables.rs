//! `vars` and `secretVars`, read into layers.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use talforge_config::{Code, Diagnostic, Location, yaml};
use talforge_secrets::store::Store;

use super::fields::{Fields, repeated};
use super::stores::{self, Source};
use crate::sealed::{Opener, SecretTexts};
use crate::template::Layer;
use crate::tree::Tree;

pub(super) struct Variables<'a> {
    tree: &'a Tree,
    opener: &'a Opener,
    /// The encrypted values of `talforge.yaml` are placeholders.
    locked: bool,
    pub secrets: SecretTexts,
    /// Each source of `secretVars` is read once. None for one that failed.
    layers: HashMap<Source, Option<Arc<Layer>>>,
    pub locked_files: Vec<String>,
    /// The stores that a review has not asked.
    pub unasked: Vec<Store>,
}

impl<'a> Variables<'a> {
    pub fn new(tree: &'a Tree, opener: &'a Opener, locked: bool) -> Self {
        let (secrets, layers, locked_files, unasked) = Default::default();
        Self { tree, opener, locked, secrets, layers, locked_files, unasked }
    }

    /// The paths among all `secretVars`, sorted.
    pub fn files(&self) -> Vec<String> {
        let paths =
            self.layers.keys().filter_map(|source| if let Source::File(path) = source { Some(path) } else { None });
        paths.cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The layers of one scope: its `vars`, then its `secretVars`.
    pub fn read(&mut self, fields: &mut Fields) -> Vec<Arc<Layer>> {
        let mut layers = Vec::new();
        if let Some(map) = fields.get("vars") {
            layers.extend(self.layer(Cow::Borrowed(map), "`vars`", self.locked, &mut fields.problems));
        }
        for (source, location) in stores::variables(fields) {
            if !self.layers.contains_key(&source) {
                let layer = match &source {
                    Source::File(path) => self.file(path, &mut fields.problems),
                    Source::Store(store) => self.store(store, &mut fields.problems),
                };
                let layer = layer.unwrap_or_else(|mut error| {
                    error.location.get_or_insert(location);
                    fields.problems.push(error);
                    None
                });
                self.layers.insert(source.clone(), layer);
            }
            layers.extend(self.layers[&source].clone());
        }
        layers
    }

    fn file(&mut self, path: &str, problems: &mut Vec<Diagnostic>) -> Result<Option<Arc<Layer>>, Diagnostic> {
        if self.opener.dials && self.tree.lacks(Path::new(path)) {
            self.locked_files.push(path.to_owned());
            return Ok(None);
        }
        // A file that is not encrypted is as secret as one that is.
        let opened = self.opener.open(&self.tree.source(Path::new(path))?.to_secret())?;
        let locked = opened.locked;
        let Some(map) = opened.into_single()? else { return Ok(None) };
        if locked {
            self.locked_files.push(path.to_owned());
        } else {
            self.secrets.add_values(&map);
        }
        Ok(self.layer(Cow::Owned(map), "a file of `secretVars`", locked, problems))
    }

    /// What a store gives stays as it is, so it is not searched for references.
    fn store(&mut self, store: &Store, problems: &mut Vec<Diagnostic>) -> Result<Option<Arc<Layer>>, Diagnostic> {
        let variable = |name: &str, text: &str| {
            let place = Location::new(&talforge_config::Source::secret(store.name(), ""), 1, 1);
            yaml::Node::map([(name, yaml::Node::string(text))]).at(&place)
        };
        let map = match (self.opener.references.read(store)?, store) {
            (Some(text), Store::Variable(name)) => variable(name, text.text()),
            (Some(text), Store::Command(_)) => self.opener.open(&text)?.into_single()?.unwrap_or_else(yaml::Node::null),
            (None, _) => {
                self.unasked.push(store.clone());
                return Ok(Some(Arc::new(match store {
                    Store::Variable(name) => Layer::new(&variable(name, Layer::PLACEHOLDER), true),
                    Store::Command(_) => Layer::unknown(),
                })));
            }
        };
        if !map.is_map() {
            let message = format!("{} is a map of names to values, not {}", store.name(), map.describe());
            return Err(Diagnostic::error(Code::BAD_VALUE, message));
        }
        check_keys(&map, problems);
        self.opener.references.take_as_text(&map);
        self.secrets.add_values(&map);
        Ok(Some(Arc::new(Layer::new(&map, false))))
    }

    fn layer(
        &mut self,
        mut map: Cow<yaml::Node>,
        what: &str,
        mut locked: bool,
        problems: &mut Vec<Diagnostic>,
    ) -> Option<Arc<Layer>> {
        if !map.is_map() {
            let message = format!("{what} is a map of names to values, not {}", map.describe());
            problems.push(Diagnostic::error(Code::BAD_VALUE, message).at(&map.location));
            return None;
        }
        check_keys(&map, problems);
        let references = &self.opener.references;
        if references.are_enabled() {
            match references.fill(std::slice::from_mut(map.to_mut())) {
                Ok(true) if references.are_left_out() => locked = true,
                Ok(true) => self.secrets.add_values(&map),
                Ok(false) => {}
                Err(error) => problems.push(error),
            }
        }
        Some(Arc::new(Layer::new(&map, locked)))
    }
}

fn check_keys(node: &yaml::Node, problems: &mut Vec<Diagnostic>) {
    // What an alias names is not checked again, or one mistake would be reported at each use.
    if matches!(node.kind, yaml::Kind::Alias(_)) {
        return;
    }
    let mut seen = HashMap::new();
    for (key, value) in node.entries() {
        match key.scalar() {
            Some(_) if key.is_merge_key() => {}
            Some(name) => problems.extend(seen.insert(&name.text, key).map(|first| repeated(key, &first.location))),
            None => {
                let error = Diagnostic::error(Code::BAD_VALUE, format!("a name is text, not {}", key.describe()));
                problems.push(error.at(&key.location).help("`{{ }}` means nothing here; quote it to keep it as text"));
            }
        }
        check_keys(value, problems);
    }
    for item in node.items() {
        check_keys(item, problems);
    }
}
