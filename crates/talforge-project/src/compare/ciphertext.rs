//! Changes to files that there is no key to.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use talforge_fs::with_slashes;
use talforge_secrets::store::Store;

use crate::{BundleSource, Node, PROJECT_FILE, Project};

type Side<'a> = (&'a Project, &'a [&'a Node]);

/// The names of the files, in order, that one side cannot decrypt and whose encrypted text differs.
pub(super) fn changed(before: Side, after: Side) -> Vec<String> {
    let mut names = BTreeSet::new();
    add_locked(before, &mut names);
    add_locked(after, &mut names);
    let text = |side: Side, name: &str| if used(side, name) { content(side.0, name) } else { None };
    names.retain(|name| text(before, name) != text(after, name));
    names.extend(unasked(before.0).symmetric_difference(&unasked(after.0)).map(|store| store.name()));
    names.into_iter().collect()
}

fn unasked(project: &Project) -> HashSet<&Store> {
    let bundle = match &project.bundle_source {
        BundleSource::Store(store) if !project.opener.references.reach_stores() => Some(store),
        _ => None,
    };
    project.unasked.iter().chain(bundle).collect()
}

fn add_locked((project, nodes): Side, names: &mut BTreeSet<String>) {
    names.extend(project.locked.iter().cloned());
    names
        .extend(project.engine.encrypted_files().into_iter().filter(|(_, is_locked)| *is_locked).map(|(name, _)| name));
    let is_placeholder = project.bundle().is_ok_and(|bundle| bundle.missing.is_some());
    names.extend(
        project.bundle_source.path().filter(|path| is_placeholder && !project.tree.lacks(path)).map(with_slashes),
    );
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
    let mut named = project.secret_files();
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
