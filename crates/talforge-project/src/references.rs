//! Putting the values of references, such as `op://lab/node/token`, into a project's YAML.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, OnceLock};

use talforge_config::yaml::{Kind, Node};
use talforge_config::{Diagnostic, Location, Source};
use talforge_secrets::store::{Reference, Scheme, Store, Stores};

use crate::parallel::lock;

/// Follows the name of what a review has placeholders for.
pub(crate) const NOT_ASKED: &str = "is asked for only with --resolve";

/// A project's way to its secret stores.
#[derive(Default)]
pub(crate) struct References {
    /// None in a review, which reaches no store: placeholders stand in.
    stores: Option<Arc<Stores>>,
    /// Those of `references` in `talforge.yaml`, once that is read.
    schemes: OnceLock<Vec<Scheme>>,
    /// Only in a survey: all that have been met. Placeholders stand in for them, so that they can be asked for at once.
    met: Option<Mutex<Vec<(Reference, Location)>>>,
    /// What looks like a reference within a store's answer. It stays text, also when a template has printed it.
    literal: Mutex<HashSet<String>>,
}

impl References {
    pub fn new(stores: Option<Arc<Stores>>) -> Self {
        Self { stores, ..Self::default() }
    }

    /// For another reading of the project, which shares the answers.
    pub fn again(&self) -> Self {
        Self::new(self.stores.clone())
    }

    /// For a reading of the project that only collects its references.
    pub fn for_survey(&self) -> Self {
        Self { met: Some(Mutex::default()), ..self.again() }
    }

    /// Resolves all that a survey has met.
    pub fn resolve_met(&self) -> Result<(), Diagnostic> {
        self.stores.iter().zip(&self.met).try_for_each(|(stores, met)| stores.resolve(&lock(met)))
    }

    pub fn enable(&self, schemes: Vec<Scheme>) {
        self.schemes.get_or_init(|| schemes);
    }

    pub fn are_enabled(&self) -> bool {
        self.schemes.get().is_some_and(|schemes| !schemes.is_empty())
    }

    pub fn reach_stores(&self) -> bool {
        self.stores.is_some()
    }

    /// Whether placeholders take the place of references.
    pub fn are_left_out(&self) -> bool {
        self.are_enabled() && (self.stores.is_none() || self.met.is_some())
    }

    /// None in a review.
    pub fn read(&self, store: &Store) -> Result<Option<Arc<Source>>, Diagnostic> {
        self.stores.as_ref().map(|stores| stores.read(store)).transpose()
    }

    /// All that references have given so far.
    pub fn values(&self) -> Vec<String> {
        self.stores.iter().flat_map(|stores| stores.values()).collect()
    }

    /// Replaces each reference in the values of these trees, and gives whether there was one. Such a value is text, and
    /// is located in a secret source.
    pub fn fill(&self, trees: &mut [Node]) -> Result<bool, Diagnostic> {
        let Some(schemes) = self.schemes.get().filter(|schemes| !schemes.is_empty()) else { return Ok(false) };
        let find = |text: &str| {
            let mut found = Reference::all_in(text, schemes);
            found.retain(|(_, reference)| !self.is_literal(reference));
            found
        };
        let mut met = Vec::new();
        for tree in trees.iter_mut() {
            for_each_value(tree, &mut |node| {
                let found = find(node.text().unwrap_or_default());
                met.extend(found.into_iter().map(|(_, reference)| (reference, node.location.clone())));
            });
        }
        if met.is_empty() {
            return Ok(false);
        }
        let stores = self.stores.as_ref().filter(|_| self.met.is_none());
        match (stores, &self.met) {
            (Some(stores), _) => stores.resolve(&met)?,
            (None, Some(all)) => lock(all).extend(met),
            (None, None) => {}
        }
        for tree in trees {
            for_each_value(tree, &mut |node| {
                let (old, mut new, mut done) = (node.text().unwrap_or_default(), String::new(), 0);
                for (place, reference) in find(old) {
                    let value =
                        stores.and_then(|stores| stores.value(&reference)).unwrap_or_else(|| reference.placeholder());
                    self.take_as_text(&Node::string(&value));
                    new.extend([&old[done..place.start], &value]);
                    done = place.end;
                }
                if done > 0 {
                    let place = node.location.in_source(&node.location.source.to_secret());
                    *node = Node::string(new + &old[done..]).at(&place);
                }
            });
        }
        Ok(true)
    }

    /// Has what a store gave stay as it is, also if it looks like a reference.
    pub fn take_as_text(&self, tree: &Node) {
        let schemes = self.schemes.get().map_or(&[][..], Vec::as_slice);
        let found = Reference::all_in(tree.text().unwrap_or_default(), schemes);
        lock(&self.literal).extend(found.into_iter().map(|(_, reference)| reference.text));
        for inner in tree.items().iter().chain(tree.entries().iter().map(|(_, value)| value)) {
            self.take_as_text(inner);
        }
    }

    /// One that the project also writes itself has been resolved by the survey.
    fn is_literal(&self, reference: &Reference) -> bool {
        lock(&self.literal).contains(&reference.text)
            && self.stores.as_ref().is_none_or(|stores| stores.value(reference).is_none())
    }
}

/// Visits the scalars that are no keys.
fn for_each_value(node: &mut Node, visit: &mut impl FnMut(&mut Node)) {
    match &mut node.kind {
        Kind::Scalar(_) => visit(node),
        Kind::Seq(items) => items.iter_mut().for_each(|item| for_each_value(item, visit)),
        Kind::Map(entries) => entries.iter_mut().for_each(|(_, value)| for_each_value(value, visit)),
        Kind::Alias(target) => for_each_value(Arc::make_mut(target), visit),
    }
}
