//! Codes in `ignore` that switch nothing off.

use std::collections::HashSet;

use talforge_config::Diagnostic;
use talforge_config::validate::{lint_codes, rule_codes};

use crate::Project;

pub(super) const UNKNOWN: &str = "ignore-unknown";

/// What decoding, merging and rendering report that `ignore` reaches.
const RENDERING_CODES: &[&str] =
    &["merge-ignored", "merge-erased", "unknown-kind", "unknown-field", "installer-tag", "fragment-skipped"];

pub(super) fn unknown(project: &Project) -> Vec<Diagnostic> {
    let mut known = rule_codes();
    known.extend(lint_codes().into_iter().chain(super::CODES).chain(RENDERING_CODES.iter().copied()));
    let on_nodes = project.nodes.iter().map(|node| (&node.settings.ignore, node.origin("ignore")));
    let lists = [(&project.ignore, project.origin("ignore"))].into_iter().chain(on_nodes);
    let mut reported = HashSet::new();
    let codes = lists.flat_map(|(codes, location)| codes.iter().map(move |code| (code.as_str(), location)));
    let warn = |(code, location): (&str, Option<&_>)| {
        let mut finding = Diagnostic::warning(UNKNOWN, format!("`{code}` is not the code of a rule or lint"));
        finding.location = location.cloned();
        finding.suggest(code, known.iter().copied())
    };
    codes.filter(|(code, _)| !known.contains(code) && reported.insert(*code)).map(warn).collect()
}
