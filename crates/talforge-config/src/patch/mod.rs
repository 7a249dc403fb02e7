//! Patches: parsed and decoded once, then applied to any number of configs.

mod apply;
mod delete;
mod json6902;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use crate::config::refuse_shared_names;
use crate::decode::Decoder;
use crate::limits::STEPS_PER_DOCUMENT;
use crate::pack::{LEGACY, Pack};
use crate::yaml::{self, Node};
use crate::{Capability, Code, Diagnostic, Diagnostics, Document, Location, Source, Version};

/// A strategic merge patch or a JSON patch (RFC 6902), read by the rules of one Talos release.
#[derive(Clone)]
pub struct Patch {
    pack: &'static Pack,
    body: Body,
    /// From reading it. Each [`crate::Config::apply`] gives them again, so that every node that it reaches has them.
    warnings: Vec<Diagnostic>,
}

#[derive(Clone)]
enum Body {
    Strategic(Vec<Step>),
    Json(Vec<json6902::Operation>, Location),
}

/// Talos makes a pseudo-document of each `$patch: delete`, and applies those and the real ones in one sequence.
#[derive(Clone)]
enum Step {
    Delete(delete::Delete),
    /// With the place of a value that Talos cannot copy, if it holds one.
    Merge(Document, Option<Location>),
}

impl Patch {
    /// The result can be applied only to configs of this release's minor.
    pub fn parse(source: &Arc<Source>, release: &Version) -> Result<Self, Diagnostics> {
        Self::from_nodes(Self::trees(source, release)?, release)
    }

    /// The documents of a patch as this release parses them, for a caller that edits them before [`Self::from_nodes`].
    pub fn trees(source: &Arc<Source>, release: &Version) -> Result<Vec<Node>, Diagnostic> {
        yaml::parse_as(source, Decoder::new(release)?.pack.dialect())
    }

    /// Takes one tree for each document.
    pub fn from_nodes(documents: Vec<Node>, release: &Version) -> Result<Self, Diagnostics> {
        let mut decoder = Decoder::new(release)?;
        let first_content = documents.iter().find(|document| !document.is_null());
        let body = match (documents.first(), first_content) {
            (Some(list), _) if list.is_seq() => {
                if let Some(later) = documents.iter().skip(1).find(|document| !document.is_null()) {
                    decoder.report(ignored("Talos reads only the first document of a JSON patch", &later.location));
                }
                Body::Json(json6902::parse(list, &mut decoder), list.location.clone())
            }
            // Such a release fails to read this as a config, and then reads its first document as a JSON patch of no
            // operations.
            (Some(empty), Some(content)) if empty.is_null() && !decoder.pack.has(Capability::SkipsNullDocuments) => {
                let message = format!("Talos {release} ignores this whole file, because its first document is empty");
                decoder.report(ignored(message, &content.location).help("remove the first `---`"));
                Body::Json(vec![], content.location.clone())
            }
            (_, Some(_)) => Body::Strategic(steps(documents, &mut decoder)),
            (_, None) => Body::Strategic(vec![]),
        };
        let patch = Self { pack: decoder.pack, body, warnings: decoder.finish()? };
        if !patch.pack.has(Capability::RepeatedPatchDocuments) {
            refuse_shared_names(patch.documents())?;
        }
        Ok(patch)
    }

    /// Talos applies such a patch only to a config of one document.
    pub fn is_json6902(&self) -> bool {
        matches!(self.body, Body::Json(..))
    }

    /// The documents that it merges, without its deletes. None for a JSON patch.
    pub fn documents(&self) -> impl Iterator<Item = &Document> {
        let steps = match &self.body {
            Body::Strategic(steps) => steps.as_slice(),
            Body::Json(..) => &[],
        };
        steps.iter().filter_map(|step| match step {
            Step::Merge(document, _) => Some(document),
            Step::Delete(_) => None,
        })
    }
}

impl std::fmt::Debug for Patch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.documents()).finish()
    }
}

fn ignored(message: impl Into<String>, at: &Location) -> Diagnostic {
    Diagnostic::warning(Code::MERGE_IGNORED, message).at(at)
}

/// A document's deletes come before its merge, wherever they stand in it, so one patch can delete an item and add it
/// anew.
fn steps(documents: Vec<Node>, decoder: &mut Decoder<'_>) -> Vec<Step> {
    let (mut steps, mut bare) = (Vec::new(), Vec::new());
    for mut node in documents {
        if node.is_null() {
            if !decoder.pack.has(Capability::SkipsNullDocuments) {
                decoder.report(empty_document(&node, decoder.release));
            }
            continue;
        }
        if decoder.pack.has(Capability::PatchDelete) {
            let deletes = delete::cut_out(&mut node).map_err(|error| decoder.report(error)).unwrap_or_default();
            let had_deletes = !deletes.is_empty();
            steps.extend(deletes.into_iter().map(Step::Delete));
            if is_bare_header(&node) {
                if !had_deletes {
                    bare.push(node);
                }
                continue;
            }
        }
        let document = decoder.document(&node);
        steps.extend(document.map(|document| Step::Merge(document, decoder.uncopyable.take())));
    }
    // Talos drops a bare header in silence, even if no delete left it so. That is an error only if the patch has
    // nothing else.
    for node in bare {
        if steps.is_empty() {
            // Reports what is missing.
            decoder.document(&node);
        } else if node.get("kind").is_some() {
            decoder.report(ignored("Talos skips this document, because it has no `apiVersion`", &node.location));
        }
    }
    drop_or_refuse_repeats(&mut steps, decoder);
    if let Err(error) = limit_steps(&steps) {
        decoder.report(error);
    }
    // Talos runs all deletes in the legacy document first. The sort is stable, so the rest keep their order.
    steps.sort_by_key(|step| !matches!(step, Step::Delete(delete) if delete.identity().0 == LEGACY));
    steps
}

/// For the releases that do not skip one.
pub(crate) fn empty_document(node: &Node, release: &Version) -> Diagnostic {
    let error = Diagnostic::error(Code::DOCUMENT, format!("Talos {release} refuses an empty document"));
    error.at(&node.location).help("remove the `---` that nothing follows")
}

/// What Talos takes for the remains of a document whose every field was a delete.
fn is_bare_header(node: &Node) -> bool {
    let is_header = |(key, value): &(Node, Node)| {
        matches!(key.text(), Some("version" | "kind" | "name")) && matches!(value.kind, yaml::Kind::Scalar(_))
    };
    node.is_map() && node.entries().iter().all(is_header)
}

/// Each step copies what it changes, so without a limit the time would grow with the square of a file's size.
fn limit_steps(steps: &[Step]) -> Result<(), Diagnostic> {
    let mut counts = HashMap::<_, usize>::new();
    for step in steps {
        let (identity, at) = match step {
            Step::Delete(delete) => (delete.identity(), &delete.location),
            Step::Merge(document, _) => (document.identity(), document.location()),
        };
        if *counts.entry(identity).and_modify(|count| *count += 1).or_insert(1) > STEPS_PER_DOCUMENT {
            let message = format!("a patch may repeat or delete from one document at most {STEPS_PER_DOCUMENT} times");
            return Err(Diagnostic::error(Code::LIMIT, message).at(at).help("delete the whole list or map instead"));
        }
    }
    Ok(())
}

/// Before Talos had several documents it read only the first. Later it refused a repeat, and then it merged it.
fn drop_or_refuse_repeats(steps: &mut Vec<Step>, decoder: &mut Decoder<'_>) {
    if decoder.pack.has(Capability::RepeatedPatchDocuments) {
        return;
    }
    let mut seen = HashMap::new();
    steps.retain(|step| {
        let Step::Merge(document, _) = step else { return true };
        let Some(first) = seen.insert(document.label(), document.location().clone()) else { return true };
        let finding = if decoder.pack.has(Capability::Multidoc) {
            let message =
                format!("{} stands twice in this file, which Talos {} refuses", document.label(), decoder.release);
            Diagnostic::error(Code::REPEATED_DOCUMENT, message).at(document.location())
        } else {
            ignored(format!("Talos {} reads only the first document of a file", decoder.release), document.location())
        };
        decoder.report(finding.also(&first, "the earlier document").help("join the two, or move one to another file"));
        false
    });
}
