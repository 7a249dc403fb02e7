//! Changes to files that there is no key to.

use std::collections::BTreeSet;
use std::path::Path;

use crate::tree::name_of;
use crate::{Node, PROJECT_FILE, Project};

type Side<'a> = (&'a Project, &'a [&'a Node]);

/// The names of the files, in order, that one side cannot decrypt and whose encrypted text differs.
pub(super) fn changed(before: Side, after: Side) -> Vec<String> {
    let mut names = BTreeSet::new();
    add_locked(before, &mut names);
    add_locked(after, &mut names);
    let text = |side: Side, name: &str| if used(side, name) { content(side.0, name) } else { None };
    names.into_iter().filter(|name| text(before, name) != text(after, name)).collect()
}

fn add_locked((project, nodes): Side, names: &mut BTreeSet<String>) {
    names.extend(project.locked.iter().cloned());
    names
        .extend(project.engine.encrypted_files().into_iter().filter(|(_, is_locked)| *is_locked).map(|(name, _)| name));
    let is_placeholder = project.bundle().is_ok_and(|bundle| bundle.missing.is_some());
    if is_placeholder && !project.tree.lacks(&project.secrets_path) {
        names.insert(name_of(&project.secrets_path));
    }
    for node in nodes {
        for fragment in project.fragments_of(node) {
            if fragment.is_locked() {
                names.insert(fragment.name().to_owned());
            }
        }
    }
}

/// A file that is there on both sides has still come or gone if only one side names it.
fn used((project, _): Side, name: &str) -> bool {
    let path = Path::new(name);
    let mut named = project.secret_vars.iter().chain([&project.secrets_path]);
    name == PROJECT_FILE
        || named.any(|file| file == path)
        || project.roots.iter().any(|root| path.starts_with(root))
        || project.engine.encrypted_files().iter().any(|(file, _)| file == name)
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
