//! Where fragments lie, and where new ones go.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use talforge_config::{Diagnostic, Role};
use talforge_project::{Node, Project};

/// A fragment's path, taken apart.
pub struct Position<'a> {
    /// One of the folders under `fragments` in `talforge.yaml`.
    pub root: &'a Path,
    /// The first folder under the root, such as `all` or `group`.
    pub layer: String,
    /// From the layer's folder.
    pub rest: PathBuf,
    /// Whether the root lies outside the project, where other clusters may use it.
    pub is_shared: bool,
    /// What puts a name from `all/` ahead of those in `controlplane/`.
    prefix: &'static str,
}

/// What has to be known of each folder under `fragments`.
pub struct Roots<'a>(Vec<(&'a Path, bool, &'static str)>);

impl<'a> Roots<'a> {
    pub fn of(project: &'a Project) -> Self {
        Self(project.roots.iter().map(|root| (&**root, is_shared(project, root), prefix(project, root))).collect())
    }

    pub fn position(&self, path: &Path) -> Option<Position<'a>> {
        let roots = self.0.iter().filter_map(|root| Some((root, path.strip_prefix(root.0).ok()?)));
        // One root may lie within another, and then the fragment belongs to the inner one.
        let (&(root, is_shared, prefix), inside) = roots.min_by_key(|(_, inside)| inside.iter().count())?;
        let mut parts = inside.iter();
        let layer = parts.next()?.to_string_lossy().into_owned();
        Some(Position { root, layer, rest: parts.collect(), is_shared, prefix })
    }
}

impl Position<'_> {
    /// Its place among the control planes' fragments, ahead of those that were there and so came after it.
    pub fn for_control_planes(&self) -> PathBuf {
        self.root.join("controlplane").join(format!("{}{}", self.prefix, self.rest.display()))
    }
}

/// It is chosen for the last name in `all/`, so every file from there gets the same one and they keep their order.
fn prefix(project: &Project, root: &Path) -> &'static str {
    let names = |layer: &'static str| {
        let paths = project.fragments().into_iter().filter_map(|fragment| fragment.path().strip_prefix(root).ok());
        paths.filter_map(move |path| path.strip_prefix(layer).ok().map(talforge_fs::with_slashes))
    };
    let (last, first) = (names("all").max().unwrap_or_default(), names("controlplane").min());
    let is_ahead = |prefix: &&str| first.as_ref().is_none_or(|first| format!("{prefix}{last}") < *first);
    ["", "00-", "0-"].into_iter().find(is_ahead).unwrap_or("+")
}

pub fn is_shared(project: &Project, root: &Path) -> bool {
    match (project.dir.join(root).canonicalize(), project.dir.canonicalize()) {
        (Ok(root), Ok(dir)) => !root.starts_with(dir),
        _ => false,
    }
}

/// The fewest folders of the project's own that reach all of `nodes` and none of `others`.
pub fn folders_for(project: &Project, nodes: &[&Node], others: &[&Node]) -> Result<Vec<PathBuf>, Diagnostic> {
    let root = project.roots.iter().rev().find(|root| !is_shared(project, root)).ok_or_else(|| {
        crate::refusal(
            "the move needs fragments for this cluster alone, and all its folders of fragments lie outside it",
        )
        .help("make a folder `fragments` in the project, and list it last under `fragments` in talforge.yaml")
    })?;
    let layers = |node: &Node| {
        let groups = node.groups.iter().map(|group| format!("group/{group}"));
        ["all".to_owned(), node.role.to_string()].into_iter().chain(groups).collect::<Vec<_>>()
    };
    let taken: BTreeSet<_> = others.iter().flat_map(|node| layers(node)).collect();
    // Documents for control planes must not reach a worker that is added later either.
    let only_control_planes = nodes.iter().all(|node| node.role == Role::ControlPlane);
    let mut counts: BTreeMap<_, usize> = BTreeMap::new();
    let fits = |layer: &String| !taken.contains(layer) && (!only_control_planes || layer == "controlplane");
    for layer in nodes.iter().flat_map(|node| layers(node)).filter(fits) {
        *counts.entry(layer).or_default() += 1;
    }
    // A group counts only if all the nodes are in it. Otherwise a node of two groups could get the file twice, and a
    // second delete can fail.
    let widest = |node: &&Node| {
        let own = layers(node)
            .into_iter()
            .filter(|layer| !layer.starts_with("group/") || counts.get(layer) == Some(&nodes.len()));
        own.into_iter().find(|layer| counts.contains_key(layer)).unwrap_or_else(|| format!("node/{}", node.name))
    };
    Ok(nodes.iter().map(widest).collect::<BTreeSet<_>>().into_iter().map(|layer| root.join(layer)).collect())
}

/// A file name with a word put before its endings, and `.yaml` for `.json`: `a.sops.yaml` becomes `a.v1.14.sops.yaml`.
pub fn renamed(path: &Path, words: &[&str]) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut parts: Vec<_> = name.split('.').collect();
    let is_ending = |part: &&&str| ["j2", "yaml", "yml", "json", "sops", "enc"].contains(&part.to_lowercase().as_str());
    let stem = (parts.len() - parts.iter().rev().take_while(is_ending).count()).max(1);
    for part in parts.iter_mut().skip(stem) {
        if part.eq_ignore_ascii_case("json") {
            *part = "yaml";
        }
    }
    parts.splice(stem..stem, words.iter().copied());
    path.with_file_name(parts.join("."))
}
