//! Kinds and fields that a release's pack lacks: refused with advice, or passed through for a later release.

use super::{Decoder, MOST_FINDINGS};
use crate::pack::{Pack, Shape, Struct};
use crate::path::Path;
use crate::{Code, Contract, Diagnostic, Location};

impl Decoder<'_> {
    fn is_past_every_pack(&self) -> bool {
        self.release.contract() > Contract::NEWEST
    }

    /// The first later pack for which `has` holds.
    fn first_with(&self, has: impl Fn(&Pack) -> bool) -> Option<Contract> {
        Pack::all()
            .filter(|pack| pack.release() > self.pack.release())
            .find(|pack| has(pack))
            .map(|pack| pack.release().contract())
    }

    fn passed_through(&mut self, code: Code, what: &str, at: &Location) {
        let message =
            format!("Talos {} has no {what}; it is passed to {} unchecked", self.pack.release(), self.release);
        self.report(Diagnostic::warning(code, message).at(at));
    }

    /// Ok if the document is to be passed through.
    pub(super) fn unknown_kind(&mut self, name: &str, at: &Location) -> Result<(), Diagnostic> {
        if self.is_past_every_pack() {
            self.passed_through(Code::UNKNOWN_KIND, &format!("kind {name}"), at);
            return Ok(());
        }
        let error = |message| Diagnostic::error(Code::UNKNOWN_KIND, message).at(at);
        let release = self.release;
        Err(match self.first_with(|pack| pack.has_kind(name)) {
            Some(first) => error(format!("Talos {release} has no {name}; it came with {first}"))
                .help(format!("raise `talos`, or start the fragment with `# talforge: when kind {name}`")),
            None => error(format!("Talos {release} has no kind {name}"))
                .suggest(name, Pack::newest().kinds().iter().map(|kind| kind.name)),
        })
    }

    /// Reports the last key of `path`, and tells whether its value is to be passed through.
    pub(super) fn passes_unknown_field(&mut self, parent: &Struct, at: &Location, path: &Path<'_>) -> bool {
        let Path::Key(_, name) = *path else { return false };
        let kind = self.kind;
        if name == "$patch" {
            let error = Diagnostic::error(Code::UNKNOWN_FIELD, format!("Talos does not take `{path}` here")).at(at);
            self.report(error.help(self.patch_directive_help()));
            return false;
        }
        let first = self.first_with(|pack| pack.kind(kind).and_then(|kind| follow(kind.shape, path)).is_some());
        // Patch releases gain fields that the pack of the next minor has.
        if self.is_past_every_pack() || (first.is_some() && self.release > self.pack.release()) {
            // An unknown kind has had one warning for all its fields.
            if !kind.is_empty() {
                self.passed_through(Code::UNKNOWN_FIELD, &format!("field `{path}`"), at);
            }
            return true;
        }
        let missing = format!("Talos {} has no field `{path}`", self.release);
        let finding = match first {
            _ if self.is_unchecked => {
                Diagnostic::warning(Code::MERGE_IGNORED, format!("{missing}, and ignores it behind an alias"))
            }
            Some(first) => Diagnostic::error(Code::UNKNOWN_FIELD, format!("{missing}; it came with {first}")),
            // This finding will hardly be shown, so it is not worth the search for a suggestion.
            None if self.findings.len() >= MOST_FINDINGS => Diagnostic::error(Code::UNKNOWN_FIELD, missing),
            None => Diagnostic::error(Code::UNKNOWN_FIELD, missing)
                .suggest(name, parent.fields.iter().map(|field| field.name)),
        };
        self.report(finding.at(at));
        false
    }
}

/// The shape at a path, if the kind has one there.
fn follow<'a>(root: &'a Shape, path: &Path<'_>) -> Option<&'a Shape> {
    match path {
        Path::Root => Some(root),
        Path::Index(parent, _) => follow(root, parent)?.element(),
        Path::Key(parent, name) => {
            let parent = follow(root, parent)?;
            parent.element().or_else(|| parent.field(name).map(|(_, field)| field.shape))
        }
    }
}
