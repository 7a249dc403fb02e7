//! Codes in `ignore` that switch nothing off.

use std::collections::{BTreeSet, HashSet};

use talforge_config::{Code, Diagnostic};

use crate::Project;

pub(super) fn unknown(project: &Project) -> Vec<Diagnostic> {
    // Sorted, so that of two equally near codes the same one is always suggested.
    let known: BTreeSet<&str> = Code::ignorable().map(Code::name).collect();
    let on_nodes = project.nodes.iter().map(|node| (&node.settings.ignore, node.origin("ignore")));
    let lists = [(&project.ignore, project.origin("ignore"))].into_iter().chain(on_nodes);
    let mut reported = HashSet::new();
    let codes = lists.flat_map(|(codes, location)| codes.iter().map(move |code| (code.as_str(), location)));
    let warn = |(code, location): (&str, Option<&_>)| {
        let mut finding =
            Diagnostic::warning(Code::IGNORE_UNKNOWN, format!("`{code}` is not the code of a rule or lint"));
        finding.location = location.cloned();
        finding.suggest(code, known.iter().copied())
    };
    codes.filter(|(code, _)| !known.contains(code) && reported.insert(*code)).map(warn).collect()
}
