//! Applies a patch to a config.

use foldhash::HashMap;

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

    /// Follows `StrategicMerge` in Talos's `configpatcher`: a document merges into the one of its kind and name, or
    /// else is appended. It builds a new config, so that an error halfway leaves this one whole.
    fn merged(&self, steps: &[Step], warnings: &mut Vec<Diagnostic>) -> Result<Self, Diagnostic> {
        // Talos starts by copying the config.
        if let Some(at) = &self.uncopyable {
            return Err(uncopyable_error(at));
        }
        let mut next = self.without_documents();
        // A deleted document leaves a hole, so that `positions` stays true.
        let mut documents: Vec<Option<Document>> = self.documents.iter().cloned().map(Some).collect();
        // Most patches are for one or two of many kinds, and only those are looked up.
        let mut kinds: Vec<&str> = steps.iter().map(Step::kind).collect();
        kinds.sort_unstable();
        let touched =
            self.documents.iter().zip(0..).filter(|(document, _)| kinds.binary_search(&document.kind()).is_ok());
        let mut positions: HashMap<_, _> =
            touched.map(|(document, position)| (document.identity(), position)).collect();
        // Each document as it was before its current run of deletes; see `Delete::apply`.
        let mut unedited = HashMap::default();
        for step in steps {
            match step {
                Step::Merge(right, uncopyable) => {
                    unedited.remove(&right.identity());
                    next.uncopyable = next.uncopyable.or(uncopyable.clone());
                    let position = *positions.entry(right.identity()).or_insert(documents.len());
                    if let Some(Some(left)) = documents.get_mut(position) {
                        let mut merger = Merger { pack: self.pack, warnings, erased: Vec::new() };
                        let merged = merger.document(left.kind.shape, left.value(), right.value())?;
                        for (path, at) in &merger.erased {
                            next.record(Deletion::erasure(left, path, at));
                        }
                        *left = Document::new(left.kind, merged);
                        continue;
                    }
                    // These releases also copy a document as they append it.
                    if let Some(at) = uncopyable
                        && self.pack.has(Capability::RepeatedPatchDocuments)
                    {
                        return Err(uncopyable_error(at));
                    }
                    documents.push(Some(right.clone()));
                }
                Step::Delete(delete) => {
                    let (kind, _) = delete.identity();
                    let position = if delete.fits_api_version() { positions.get(&delete.identity()) } else { None };
                    let Some(slot) = position.map(|&position| &mut documents[position]) else {
                        // Deleting what is absent does nothing, which lets one fragment serve several layouts. So only
                        // a kind that even the newest release lacks is taken for a slip.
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

impl Step {
    fn kind(&self) -> &str {
        match self {
            Self::Merge(document, _) => document.kind(),
            Self::Delete(delete) => delete.identity().0,
        }
    }
}

fn uncopyable_error(at: &Location) -> Diagnostic {
    let message = "Talos crashes when it copies a config with a date, or a key that is no text, in a free-form value";
    Diagnostic::error(Code::WRONG_TYPE, message).at(at).help("put it in quotes")
}
