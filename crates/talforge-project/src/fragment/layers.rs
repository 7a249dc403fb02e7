//! The folders of fragments, and the order in which they reach a node.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use talforge_config::{Code, Diagnostic, Location, Platform};
use talforge_fs::with_slashes;

use super::{Format, Fragment};
use crate::suggestion::suggest;
use crate::tree::{Tree, unreadable};
use crate::{Node, limits};

pub(crate) const DEFAULT_ROOT: &str = "fragments";
/// Looking for the nearest of many names is slow, so only this many stray folders get one.
const SUGGESTIONS: usize = 50;
const LAYERS: [&str; 7] = ["all", "platform", "controlplane", "worker", "group", "node", "final"];

/// By name, such as `all` or `group/pi`.
#[derive(Default)]
pub(crate) struct Layers(BTreeMap<String, Layer>);

/// The files in a layer are listed when a node first needs them.
#[derive(Default)]
pub(crate) struct Layer {
    /// One for each root that has it.
    folders: Vec<PathBuf>,
    pub is_for_one_node: bool,
    listing: OnceLock<Listing>,
}

#[derive(Default)]
pub(crate) struct Listing {
    pub fragments: Vec<Fragment>,
    pub problems: Vec<Diagnostic>,
}

/// The names that folders in the project's own root may have.
pub(crate) struct Known<'a> {
    pub nodes: HashSet<&'a str>,
    pub groups: HashSet<&'a str>,
}

impl Layers {
    pub fn find(tree: &Tree, roots: &[(String, Location)], known: &Known, problems: &mut Vec<Diagnostic>) -> Self {
        let mut layers = Self::default();
        let mut seen = HashSet::new();
        for (index, (root, location)) in roots.iter().enumerate() {
            // Git keeps no empty folder.
            let may_lack = root == DEFAULT_ROOT || matches!(tree, Tree::Revision(_));
            let root = Path::new(root);
            match tree.canonical(root).map(|canonical| seen.insert(canonical)) {
                // A shared library also serves other clusters, with their own nodes and groups.
                Ok(true) => layers.add_root(tree, root, (index + 1 == roots.len()).then_some(known), problems),
                Ok(false) => {
                    problems.push(Diagnostic::error(Code::BAD_VALUE, "this folder is listed twice").at(location))
                }
                Err(_) if may_lack && tree.lacks(root) => {}
                Err(error) => problems.push(unreadable(root, &error).at(location)),
            }
        }
        layers
    }

    fn add_root(&mut self, tree: &Tree, root: &Path, known: Option<&Known>, problems: &mut Vec<Diagnostic>) {
        for (layer, folder) in subfolders(tree, root, "all", problems) {
            match layer.as_str() {
                "platform" | "group" | "node" => {
                    for (name, folder) in subfolders(tree, &folder, "NAME", problems) {
                        problems.extend(check_name(&layer, &name, &folder, known, problems.len() < SUGGESTIONS).err());
                        let entry = self.0.entry(format!("{layer}/{name}")).or_default();
                        entry.folders.push(folder);
                        entry.is_for_one_node = layer == "node";
                    }
                }
                name if LAYERS.contains(&name) => self.0.entry(layer).or_default().folders.push(folder),
                name => {
                    let error =
                        Diagnostic::error(Code::UNKNOWN_LAYER, format!("{} is no layer", with_slashes(&folder)));
                    problems.push(suggest(error, name, LAYERS));
                }
            }
        }
    }

    /// The groups that have a folder in any root.
    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.0.keys().filter_map(|name| name.strip_prefix("group/"))
    }

    pub fn all(&self) -> impl Iterator<Item = &Layer> {
        self.0.values()
    }

    /// The fragments of the layers that have been needed so far.
    pub fn listed(&self) -> impl Iterator<Item = &Fragment> {
        self.all().filter_map(|layer| layer.listing.get()).flat_map(|listing| &listing.fragments)
    }

    /// The layers that a node is in, in the order in which they are merged.
    pub fn of(&self, node: &Node) -> impl Iterator<Item = &Layer> {
        let mut names = vec!["all".into(), format!("platform/{}", node.settings.platform), node.role.to_string()];
        names.extend(node.groups.iter().map(|group| format!("group/{group}")));
        names.extend([format!("node/{}", node.name), "final".into()]);
        names.into_iter().filter_map(|name| self.0.get(&name))
    }
}

/// The folders in `parent`. A fragment beside them would reach no node, so it is an error.
fn subfolders(tree: &Tree, parent: &Path, example: &str, problems: &mut Vec<Diagnostic>) -> Vec<(String, PathBuf)> {
    let entries = tree.list(parent).map_err(|error| problems.push(unreadable(parent, &error))).unwrap_or_default();
    let mut folders = Vec::new();
    for entry in entries {
        let path = parent.join(&entry.name);
        match entry.is_folder {
            Ok(true) => folders.push((entry.name.to_string_lossy().into_owned(), path)),
            Ok(false) if Format::of(&path).is_some() => problems.push(
                Diagnostic::error(Code::UNKNOWN_LAYER, format!("{} is in no layer", with_slashes(&path)))
                    .help(format!("move it into a folder such as {}/", with_slashes(&parent.join(example)))),
            ),
            Ok(false) => {}
            Err(error) => problems.push(unreadable(&path, &error)),
        }
    }
    folders
}

fn check_name(layer: &str, name: &str, folder: &Path, known: Option<&Known>, help: bool) -> Result<(), Diagnostic> {
    let platforms;
    let (code, lacks, names) = match (layer, known) {
        ("platform", _) => {
            platforms = Platform::ALL.map(Platform::name).into();
            (Code::UNKNOWN_PLATFORM, "Talos has no platform", &platforms)
        }
        ("group", Some(known)) => (Code::UNKNOWN_GROUP, "the project has no group", &known.groups),
        (_, Some(known)) => (Code::UNKNOWN_NODE, "the project has no node", &known.nodes),
        (_, None) => return Ok(()),
    };
    if names.contains(name) {
        return Ok(());
    }
    let error = Diagnostic::error(code, format!("{}: {lacks} `{name}`", with_slashes(folder)));
    Err(if help { suggest(error, name, names.iter().copied()) } else { error })
}

impl Layer {
    pub fn listing(&self, tree: &Tree) -> &Listing {
        self.listing.get_or_init(|| {
            let mut listing = Listing::default();
            for folder in &self.folders {
                let mut walk = Walk { tree, seen: HashSet::new(), files: Vec::new(), problems: &mut listing.problems };
                walk.enter(folder, 0);
                // By whole path, not folder by folder: `10.yaml` comes before `10/x.yaml`, as `.` does before `/`.
                walk.files.sort_by(|a, b| a.name().cmp(b.name()));
                listing.fragments.append(&mut walk.files);
            }
            listing
        })
    }
}

struct Walk<'a> {
    tree: &'a Tree,
    seen: HashSet<PathBuf>,
    files: Vec<Fragment>,
    problems: &'a mut Vec<Diagnostic>,
}

impl Walk<'_> {
    fn enter(&mut self, folder: &Path, depth: usize) {
        let entries = self.tree.list(folder).map_err(|error| self.problems.push(unreadable(folder, &error)));
        for entry in entries.unwrap_or_default() {
            let path = folder.join(&entry.name);
            match entry.is_folder {
                Ok(true) => match self.admit(folder, &path, depth) {
                    Ok(()) => self.enter(&path, depth + 1),
                    Err(problem) => self.problems.push(problem),
                },
                Ok(false) => self.files.extend(Format::of(&path).map(|format| Fragment::new(path, format))),
                Err(error) => self.problems.push(unreadable(&path, &error)),
            }
        }
    }

    /// Refuses a folder that was entered before or lies too deep, which is why the walk ends whatever links there are.
    fn admit(&mut self, parent: &Path, folder: &Path, depth: usize) -> Result<(), Diagnostic> {
        let name = with_slashes(folder);
        let canonical = |path| self.tree.canonical(path).map_err(|error| unreadable(path, &error));
        let (parent, target) = (canonical(parent)?, canonical(folder)?);
        self.seen.insert(parent.clone());
        if parent.starts_with(&target) || !self.seen.insert(target) {
            let message = format!("{name} is a symbolic link that forms a loop, or repeats a folder of its layer");
            return Err(Diagnostic::error(Code::SYMLINK_LOOP, message).help("remove the link"));
        }
        if depth >= limits::FOLDER_DEPTH {
            return Err(Diagnostic::error(
                Code::LIMIT,
                format!("{name} is more than {} folders deep", limits::FOLDER_DEPTH),
            ));
        }
        Ok(())
    }
}
