//! Codes in `ignore` that switch nothing off.

use std::collections::HashSet;

use talforge_config::{Code, Diagnostic};

use crate::Project;

pub(super) fn unknown(project: &Project) -> Vec<Diagnostic> {
    let mut known: Vec<&str> = Code::ignorable().map(Code::name).collect();
    // Of two equally near codes the same one must always be suggested.
    known.sort_unstable();
    let mut lists = vec![(&project.ignore, project.origin("ignore"))];
    lists.extend(project.nodes.iter().map(|node| (&node.settings.ignore, node.origin("ignore"))));
    // Every node repeats the list that it inherits, so each code is looked at only where it first stands.
    let mut seen = HashSet::new();
    let mut findings = Vec::new();
    for (codes, location) in lists {
        for code in codes {
            if seen.insert(code) && !known.contains(&code.as_str()) {
                let mut finding =
                    Diagnostic::warning(Code::IGNORE_UNKNOWN, format!("`{code}` is not the code of a rule or lint"));
                finding.location = location.cloned();
                findings.push(finding.suggest(code, known.iter().copied()));
            }
        }
    }
    findings
}
