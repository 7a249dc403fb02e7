//! `vars` and `secretVars`, read into layers.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use talforge_config::{Code, Diagnostic, Location, yaml};

use super::fields::{Fields, repeated};
use crate::sealed::{Opener, SecretTexts};
use crate::template::Layer;
use crate::tree::Tree;

pub(super) struct Variables<'a> {
    tree: &'a Tree,
    opener: &'a Opener,
    /// The encrypted values of `talforge.yaml` are placeholders.
    locked: bool,
    pub secrets: SecretTexts,
    /// Each file of `secretVars` is decrypted once. None for one that failed.
    pub files: BTreeMap<String, Option<Arc<Layer>>>,
    pub locked_files: Vec<String>,
}

impl<'a> Variables<'a> {
    pub fn new(tree: &'a Tree, opener: &'a Opener, locked: bool) -> Self {
        let (secrets, files, locked_files) = Default::default();
        Self { tree, opener, locked, secrets, files, locked_files }
    }

    /// The layers of one scope: its `vars`, then its files.
    pub fn read(&mut self, fields: &mut Fields) -> Vec<Arc<Layer>> {
        let mut layers = Vec::new();
        if let Some(map) = fields.get("vars") {
            layers.extend(self.layer(map, "`vars`", self.locked, &mut fields.problems));
        }
        for (path, location) in fields.texts("secretVars").unwrap_or_default() {
            let path = super::portable(&path);
            if !self.files.contains_key(&path) {
                let layer = self.file(&path, &location, &mut fields.problems);
                self.files.insert(path.clone(), layer);
            }
            layers.extend(self.files[&path].clone());
        }
        layers
    }

    fn file(&mut self, path: &str, named_at: &Location, problems: &mut Vec<Diagnostic>) -> Option<Arc<Layer>> {
        if self.opener.dials && self.tree.lacks(Path::new(path)) {
            self.locked_files.push(path.to_owned());
            return None;
        }
        // A file that is not encrypted is as secret as one that is.
        let opened = self.tree.source(Path::new(path)).and_then(|source| self.opener.open(&source.to_secret()));
        let (locked, map) = match opened.and_then(|opened| Ok((opened.locked, opened.into_single()?))) {
            Ok((locked, map)) => (locked, map?),
            Err(mut error) => {
                error.location.get_or_insert_with(|| named_at.clone());
                problems.push(error);
                return None;
            }
        };
        if locked {
            self.locked_files.push(path.to_owned());
        } else {
            self.secrets.add_values(&map);
        }
        self.layer(&map, "a file of `secretVars`", locked, problems)
    }

    fn layer(
        &mut self,
        map: &yaml::Node,
        what: &str,
        locked: bool,
        problems: &mut Vec<Diagnostic>,
    ) -> Option<Arc<Layer>> {
        if !map.is_map() {
            let message = format!("{what} is a map of names to values, not {}", map.describe());
            problems.push(Diagnostic::error(Code::BAD_VALUE, message).at(&map.location));
            return None;
        }
        check_keys(map, problems);
        Some(Arc::new(Layer::new(map, locked)))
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
