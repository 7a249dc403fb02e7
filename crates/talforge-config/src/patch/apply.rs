//! Applies a patch to a config.

use std::collections::HashMap;

use super::{Body, Patch, Step, ignored, json6902};
use crate::merge::Merger;
use crate::{Capability, Code, Config, Deletion, Diagnostic, Document, Location, Pack};

impl Config {
    /// Merges a patch in, and gives the warnings. After an error the config is unchanged.
    pub fn apply(&mut self, patch: &Patch) -> Result<Vec<Diagnostic>, Diagnostic> {
        if !std::ptr::eq(self.pack, patch.pack) {
            let message = format!("a patch for Talos {} cannot be applied to {}", patch.pack.release(), self.release);
            return Err(Diagnostic::error(Code::UNKNOWN_RELEASE, message));
        }
        let mut warnings = patch.warnings.clone();
        match &patch.body {
            Body::Strategic(steps) if steps.is_empty() => {}
            Body::Strategic(steps) => *self = self.merged(steps, &mut warnings)?,
            Body::Json(operations, _) if operations.is_empty() && warnings.is_empty() => {}
            Body::Json(operations, at) => *self = json6902::apply(self, operations, at, &mut warnings)?,
        }
        Ok(warnings)
    }

    fn merged(&self, steps: &[Step], warnings: &mut Vec<Diagnostic>) -> Result<Self, Diagnostic> {
        self.uncopyable.iter().try_for_each(refuse_uncopyable)?;
        let mut next = self.without_documents();
        let mut documents: Vec<Option<Document>> = self.documents.iter().cloned().map(Some).collect();
        let mut positions: HashMap<_, _> = self.documents.iter().map(Document::identity).zip(0..).collect();
        let mut unedited = HashMap::new();
        for step in steps {
            match step {
                Step::Merge(right, uncopyable) => {
                    unedited.remove(&right.identity());
                    next.uncopyable = next.uncopyable.or(uncopyable.clone());
                    let position = *positions.entry(right.identity()).or_insert(documents.len());
                    if let Some(Some(left)) = documents.get_mut(position) {
                        let mut merger = Merger { pack: self.pack, warnings, erased: Vec::new() };
                        let merged = merger.document(left.kind.shape, left.value(), right.value())?;
                        merger.erased.iter().for_each(|(path, at)| next.record(Deletion::erasure(left, path, at)));
                        *left = Document::new(left.kind, merged);
                        continue;
                    }
                    uncopyable
                        .iter()
                        .filter(|_| self.pack.has(Capability::RepeatedPatchDocuments))
                        .try_for_each(refuse_uncopyable)?;
                    documents.push(Some(right.clone()));
                }
                Step::Delete(delete) => {
                    let (kind, _) = delete.identity();
                    let slot = positions
                        .get(&delete.identity())
                        .filter(|_| delete.fits_api_version())
                        .map(|&position| &mut documents[position]);
                    let Some(slot) = slot else {
                        if !self.pack.has_kind(kind) && !Pack::newest().has_kind(kind) {
                            let warning = ignored(format!("there is no kind {kind} to delete"), &delete.location);
                            warnings.push(warning.suggest(kind, Pack::newest().kinds().iter().map(|kind| kind.name)));
                        }
                        continue;
                    };
                    let unedited = unedited.entry(delete.identity()).or_insert_with(|| slot.clone());
                    next.record(delete.apply(slot, unedited.as_ref(), self.pack)?);
                    if slot.is_none() {
                        positions.remove(&delete.identity());
                    }
                }
            }
        }
        next.set_documents(documents.into_iter().flatten().collect())?;
        Ok(next)
    }
}

fn refuse_uncopyable(at: &Location) -> Result<(), Diagnostic> {
    let message = "Talos crashes when it copies a config with a date, or a key that is no text, in a free-form value";
    Err(Diagnostic::error(Code::WRONG_TYPE, message).at(at).help("put it in quotes"))
}
