//! Fragments that no node gets.

use std::collections::HashSet;

use talforge_config::{Code, Diagnostic, Location};

use crate::{Fragment, Project};

/// Only the project's own root is looked at: a shared library also serves other clusters.
pub(super) fn unused(project: &Project) -> Vec<Diagnostic> {
    let used: HashSet<&str> =
        project.nodes.iter().flat_map(|node| project.fragments_of(node)).map(Fragment::name).collect();
    let is_own = |fragment: &Fragment| project.roots.last().is_some_and(|root| fragment.path().starts_with(root));
    let unused = project.fragments().into_iter().filter(|fragment| is_own(fragment) && !used.contains(fragment.name()));
    unused.filter_map(|fragment| finding(project, fragment)).collect()
}

/// A file of comments alone keeps a folder in git, or explains it.
fn finding(project: &Project, fragment: &Fragment) -> Option<Diagnostic> {
    let source = fragment.source(project).ok()?;
    source.text().lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#') && *line != "---")?;
    let finding = Diagnostic::warning(Code::FRAGMENT_UNUSED, format!("{} reaches no node", fragment.name()));
    // Unquoted, since no node has shown which of its values are secret.
    Some(
        finding
            .at(&Location::new(&source.to_secret(), 1, 1))
            .help("no node is in its layer, or its guards hold for none"),
    )
}
