//! What an importer makes of its source: for each node, its settings and its patches in the source's order.

use std::collections::BTreeMap;
use std::path::Path;

use talforge_config::yaml::{Comments, Node};
use talforge_config::{Config, Diagnostics, Location, Role, Version};

use crate::bundle::Bundle;
use crate::vault::Secret;

/// A source, read in full, before anything is decided about layers and files.
pub struct Draft {
    /// The keys of `talforge.yaml` that only the top level has.
    pub settings: Vec<Setting>,
    /// Those that have talforge run the user's programs. An import runs none, so its check goes without them.
    pub stores: Vec<Setting>,
    pub vars: Vars,
    /// In the order of the project. The first control plane is the one that talforge bootstraps.
    pub machines: Vec<DraftNode>,
    /// Where the source lists them, for its comments.
    pub nodes_place: Location,
    /// Patches for a role that no node has yet.
    pub unused: Vec<(Role, Step)>,
    pub bundle: Bundle,
    /// Further files, by path.
    pub files: BTreeMap<String, Content>,
    /// The comments of the source's main file.
    pub comments: Comments,
    /// All of their texts, so that those that find no place can still be kept.
    pub remarks: Vec<String>,
    pub findings: Diagnostics,
}

impl Draft {
    /// The comments, for a file other than `talforge.yaml`.
    pub fn comments_within(&self) -> Comments {
        crate::remarks::without_head(&self.comments)
    }
}

pub struct DraftNode {
    pub name: String,
    pub role: Role,
    pub talos: Version,
    /// Where the source names it, for its comments.
    pub place: Location,
    pub settings: Vec<Setting>,
    pub vars: Vars,
    /// A name for its file, and its content. None if it has none, or only an id.
    pub schematic: Option<(String, Content)>,
    /// Applied to its base in this order, with its settings, they give `expected`.
    pub steps: Vec<Step>,
    /// The config that the source gives it.
    pub expected: Config,
    /// What the source tool calls the file of that config.
    pub rendered_as: Option<String>,
}

/// A key of `talforge.yaml`.
#[derive(Clone)]
pub struct Setting {
    pub key: &'static str,
    pub value: Node,
    /// Where the source has it, for its comments.
    pub place: Location,
    /// Whether the value was encrypted in the source, and so must be in `talforge.yaml`.
    pub is_encrypted: bool,
}

impl Setting {
    pub fn new(key: &'static str, value: Node) -> Self {
        Self { key, value, place: Location::generated(), is_encrypted: false }
    }

    pub fn text(key: &'static str, value: impl ToString) -> Self {
        Self::new(key, Node::string(value.to_string()))
    }

    pub fn at(self, place: Option<&Location>) -> Self {
        Self { place: place.cloned().unwrap_or(self.place), ..self }
    }

    pub fn encrypted(self, is_encrypted: bool) -> Self {
        Self { is_encrypted, ..self }
    }
}

/// Replaces the setting of the same key, comments and all.
pub fn put(settings: &mut Vec<Setting>, setting: Setting) {
    settings.retain(|known| known.key != setting.key);
    settings.push(setting);
}

/// Changes a setting's value and keeps its comments.
pub fn set(settings: &mut Vec<Setting>, setting: Setting) {
    match settings.iter_mut().find(|known| known.key == setting.key) {
        Some(known) => known.value = setting.value,
        None => settings.push(setting),
    }
}

/// The values for templates, of the cluster or of one node.
#[derive(Default)]
pub struct Vars {
    pub clear: Vec<(Node, Node)>,
    /// These go into a file of their own, which `secret` protects.
    pub hidden: Vec<(Node, Node)>,
    pub secret: Secret,
}

/// A file in up to two forms.
#[derive(Clone, Default)]
pub struct Content {
    /// As one node gets it.
    pub text: String,
    /// A talforge template that should give `text`. It holds no secret.
    pub template: Option<String>,
    /// Set if `text` holds a secret.
    pub secret: Option<Secret>,
}

impl Content {
    pub fn clear(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// The names that its template reads from `vars`. It searches the text, and so may give a name too many.
    pub fn named_vars(&self) -> impl Iterator<Item = &str> {
        let uses = self.template.iter().flat_map(|template| template.split("vars").skip(1));
        let names = uses.filter_map(|rest| rest.strip_prefix('.').or(rest.strip_prefix("[\"")));
        names.filter_map(|rest| rest.split(|c: char| c != '_' && !c.is_alphanumeric()).next())
    }
}

/// For whom the source meant a patch, which decides whether nodes that are added later get it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Cluster,
    Role,
    Node,
}

/// One patch of one node.
#[derive(Clone)]
pub struct Step {
    /// Only steps of one stage are shared. A node's stages never decrease.
    pub stage: u8,
    /// For the fragment's file.
    pub name: String,
    pub scope: Scope,
    pub content: Content,
    /// Whether the text came out of a Go template, and so is for this node alone.
    pub is_expanded: bool,
    /// The template computes with the value of a reference, so only its translation is right.
    pub needs_template: bool,
    pub origin: Origin,
}

/// Where to report what is wrong with a step.
#[derive(Clone)]
pub enum Origin {
    /// The step's lines are the source's from here on, but for this many at its top.
    Lines(Location, u32),
    /// The step was made from what stands here.
    Field(Location),
}

impl Origin {
    /// The place in the source of a line of the step's text, counted from 1.
    pub fn locate(&self, line: u32) -> Location {
        match self {
            Self::Lines(start, added) => {
                Location::new(&start.source, start.line().unwrap_or(1) + line.saturating_sub(added + 1), 1)
            }
            Self::Field(place) => place.clone(),
        }
    }
}

impl Step {
    pub fn new(stage: u8, name: impl Into<String>, scope: Scope, content: Content) -> Self {
        Self {
            stage,
            name: name.into(),
            scope,
            content,
            is_expanded: false,
            needs_template: false,
            origin: Origin::Field(Location::generated()),
        }
    }
}

/// A text that is safe as a file name and as a node's or group's name.
pub fn safe_name(text: &str) -> String {
    let words = text.split(|c: char| !(c.is_ascii_alphanumeric() || "._".contains(c))).filter(|word| !word.is_empty());
    let name: String = words.collect::<Vec<_>>().join("-").chars().take(200).collect();
    let name = name.trim_matches(['.', '_', '-']);
    if name.is_empty() { "unnamed" } else { name }.to_owned()
}

/// A file's name without its endings.
pub fn stem(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let end = [".sops.", ".yaml", ".yml", ".json", ".tpl"].iter().filter_map(|ending| name.find(ending)).min();
    safe_name(name.get(..end.unwrap_or(name.len())).unwrap_or_default())
}

/// `name`, or else the first of `name-2`, `name-3` and so on that is free.
pub fn free_name(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names = std::iter::once(name.to_owned()).chain((2..).map(|number: u32| format!("{name}-{number}")));
    names.find(|name| !is_taken(name)).unwrap_or_default()
}
