//! Changes to files that there is no key to.

use std::collections::BTreeSet;
use std::path::Path;

use crate::tree::name_of;
use crate::{Node, PROJECT_FILE, Project};

type Side<'a> = (&'a Project, &'a [&'a Node]);

pub(super) fn changed(before: Side, after: Side) -> Vec<String> {
    let names: BTreeSet<String> = [before, after].into_iter().flat_map(locked).collect();
    let differs = |name: &String| {
        let [old, new] = [before, after].map(|side| used(side, name).then(|| content(side.0, name)).flatten());
        old != new
    };
    names.into_iter().filter(differs).collect()
}

fn locked((project, nodes): Side) -> BTreeSet<String> {
    let mut names: BTreeSet<String> = project.locked.iter().cloned().collect();
    let is_locked = project.bundle().is_ok_and(|bundle| bundle.missing.is_some());
    names.extend((is_locked && !project.tree.lacks(&project.secrets_path)).then(|| name_of(&project.secrets_path)));
    let fragments = nodes.iter().flat_map(|node| project.fragments_of(node));
    names.extend(fragments.filter(|fragment| fragment.is_locked()).map(|fragment| fragment.name().to_owned()));
    names
}

/// A file that is there on both sides has still come or gone if only one side names it.
fn used((project, _): Side, name: &str) -> bool {
    let path = Path::new(name);
    let mut named = project.secret_vars.iter().chain([&project.secrets_path]);
    name == PROJECT_FILE || named.any(|file| file == path) || project.roots.iter().any(|root| path.starts_with(root))
}

fn content(project: &Project, name: &str) -> Option<String> {
    let source = project.tree.source(Path::new(name)).ok()?;
    if name != PROJECT_FILE {
        return Some(source.text().to_owned());
    }
    // Its clear values are compared through the configs, and its MAC changes with any of them.
    let settings = source.text().split("\nsops:").next()?;
    Some(settings.split("ENC[").skip(1).filter_map(|rest| rest.split(']').next()).collect())
}
