//! Rewrites one patch, or one finished config, into the layout of a contract.

use std::collections::{BTreeSet, HashSet};

use super::output::{Destination, Output};
use super::section::{Conversion, SECTIONS, Section};
use talforge_config::yaml::edit::{self, Entry, StandsAt};
use talforge_config::yaml::{Kind, Node};
use talforge_config::{Contract, Location, go};

/// The roles of the nodes that a patch reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    ControlPlanes,
    Workers,
    Both,
}

/// Gives the value at a path of a legacy document.
type Before<'a> = &'a dyn Fn(&str) -> Option<Node>;

/// What a rewrite has to know besides the documents.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// Only the sections that this contract has documents for are moved.
    pub contract: Contract,
    pub audience: Audience,
    /// The names of the sections to leave in the legacy document.
    pub kept: &'a BTreeSet<&'static str>,
    /// For a patch, the legacy document that it is merged into. None for a finished config, which then also gets
    /// the settings that its legacy form only implies.
    pub before: Option<Before<'a>>,
    /// Whether a patch to the install document must repeat the disk that `before` has, since it would erase it.
    pub repeats_disk: bool,
    /// Whether two places of a template are in different branches of one `if`, so that no node gets both.
    pub are_alternatives: &'a dyn Fn(&Location, &Location) -> bool,
}

impl<'a> Context<'a> {
    /// For a finished config, or with `before` for a plain patch.
    pub fn new(contract: Contract, audience: Audience, kept: &'a BTreeSet<&'static str>) -> Self {
        Self { contract, audience, kept, before: None, repeats_disk: false, are_alternatives: &|_, _| false }
    }
}

#[derive(Default)]
pub struct Rewritten {
    /// What is left of the legacy document, then deletions, then the other documents.
    pub documents: Vec<Node>,
    /// With [`Audience::Both`], the documents that must not reach the workers.
    pub control_plane: Vec<Node>,
    /// The sections that it had something of.
    pub moved: Vec<&'static Section>,
    /// With any, the documents are not fit for use: rewrite again with those sections kept.
    pub obstacles: Vec<Obstacle>,
    /// With [`Audience::Workers`], the paths that were left out because they only ever affected control planes.
    pub dropped: Vec<(&'static str, Location)>,
}

impl Rewritten {
    /// The names of the sections that moved or were held back, in the order of the table.
    pub fn touched(&self) -> Vec<&'static str> {
        let all = || self.moved.iter().copied().chain(self.obstacles.iter().map(|obstacle| obstacle.section));
        SECTIONS.iter().map(|section| section.name).filter(|name| all().any(|section| section.name == *name)).collect()
    }
}

/// A setting that has no equivalent, and so holds its section back.
pub struct Obstacle {
    pub section: &'static Section,
    pub reason: String,
    pub location: Location,
}

/// Documents other than the legacy one pass through, and take in the settings that move to their kind and name.
pub fn rewrite(documents: &[Node], context: &Context) -> Rewritten {
    let expanded = |document: &Node| {
        let mut copy = document.clone();
        edit::expand(&mut copy, StandsAt::Alias);
        copy
    };
    let (legacy, others): (Vec<_>, Vec<_>) =
        documents.iter().filter(|document| !document.is_null()).map(expanded).partition(edit::is_legacy);
    let mut mover = Mover {
        context: *context,
        section: &SECTIONS[0],
        legacy: Node::null(),
        original: Node::null(),
        written: others.iter().cloned().collect(),
        shared: others.into_iter().collect(),
        control_plane: Output::default(),
        is_touched: false,
        out: Rewritten::default(),
    };
    for document in legacy {
        (mover.original, mover.legacy) = (document.clone(), document);
        let wanted = |section: &&Section| context.contract.has(section.since) && !context.kept.contains(section.name);
        for section in SECTIONS.iter().filter(wanted) {
            mover.move_section(section);
        }
        if mover.legacy.entries().iter().any(|(key, _)| key.text() != Some("version")) {
            mover.out.documents.push(mover.legacy.clone());
        }
    }
    let Mover { mut out, shared, control_plane, .. } = mover;
    out.documents.extend(shared.finish());
    if context.audience == Audience::Both {
        out.control_plane.extend(control_plane.finish());
    }
    out
}

/// The state of one rewrite, and the steps that the moves of the sections are written in.
pub(super) struct Mover<'a> {
    pub context: Context<'a>,
    section: &'static Section,
    /// What is left of the legacy document.
    pub legacy: Node,
    /// The legacy document before any section was taken out of it.
    pub original: Node,
    /// The documents that the input had already. What they set wins, as it does on a node.
    written: Output,
    shared: Output,
    control_plane: Output,
    /// Whether the section at hand has taken or written anything.
    is_touched: bool,
    out: Rewritten,
}

impl Mover<'_> {
    fn move_section(&mut self, section: &'static Section) {
        (self.section, self.is_touched) = (section, false);
        if section.control_plane && self.context.audience == Audience::Workers {
            for root in section.roots {
                if let Some((key, _)) = self.remove(root) {
                    self.out.dropped.push((root, key.location));
                }
            }
        } else if let Some(cause) = self.deleted_root() {
            for kind in section.kinds {
                let control_plane = section.control_plane || *kind == "KubeFlannelCNIConfig";
                self.delete(Destination { kind, name: None, control_plane }, &cause);
            }
        } else {
            (section.rest)(self);
            for &(from, to, conversion) in section.fields {
                self.move_field(from, to, conversion);
            }
        }
        for root in section.roots {
            self.clear(root);
        }
        if self.is_touched {
            self.out.moved.push(section);
        }
    }

    /// The key at which the patch deletes the whole section, if that means deleting its documents.
    fn deleted_root(&self) -> Option<Node> {
        if !self.section.owns_kinds {
            return None;
        }
        let root = self.section.roots.first()?;
        self.peek(root).filter(|(_, value)| edit::is_deletion(value)).map(|(key, _)| key)
    }

    fn move_field(&mut self, from: &str, to: &str, conversion: Conversion) {
        let path = match (from.strip_prefix('.'), self.section.roots.first().copied().unwrap_or_default()) {
            (Some(absolute), _) => absolute.to_owned(),
            (None, root) if from.is_empty() => root.to_owned(),
            (None, root) => format!("{root}.{from}"),
        };
        // A template may have the key once in each branch. Each round removes an entry or returns, so the loop ends.
        while let Some((key, value)) = self.peek(&path) {
            let changed = match conversion {
                Conversion::Obsolete => None,
                Conversion::Implied(implied) if value.as_bool() == Some(implied) || edit::is_deletion(&value) => None,
                Conversion::Implied(_) => return,
                _ if edit::is_deletion(&value) => Some(value),
                Conversion::Same => Some(value),
                Conversion::Inverted if let Some(flag) = value.as_bool() => Some(Node::bool(!flag)),
                Conversion::Pem if let Some(text) = pem(&value) => Some(text),
                Conversion::Inverted | Conversion::Pem => return,
            };
            if let Some(value) = changed {
                self.put(self.destination(), to, &key, value);
            }
            // There is no entry at the path where the patch deletes a map above it.
            if self.remove(&path).is_none() {
                return;
            }
        }
    }

    /// Removes what is empty under a root. Anything else there has no equivalent.
    fn clear(&mut self, root: &str) {
        let Some((key, value)) = edit::entry(&self.legacy, root).cloned() else { return };
        match first_setting(root.to_owned(), &key, &value) {
            Some((path, location)) => self.obstruct(format!("`{path}` has no equivalent in the new layout"), &location),
            None => drop(self.remove(root)),
        }
    }

    /// Holds back the section at hand. `reason` ends the sentence "it stays in the legacy document: ...".
    pub fn obstruct(&mut self, reason: impl Into<String>, location: &Location) {
        self.out.obstacles.push(Obstacle { section: self.section, reason: reason.into(), location: location.clone() });
    }

    /// The section's first document.
    pub fn destination(&self) -> Destination<'static> {
        let kind = self.section.kinds.first().copied().unwrap_or_default();
        Destination { kind, name: None, control_plane: self.section.control_plane }
    }

    /// Whether the input is a whole config and not a patch.
    pub fn is_finished(&self) -> bool {
        self.context.before.is_none()
    }

    /// The value that the patch meets at a path. None if that is empty, and always for a finished config.
    pub fn before(&self, path: &str) -> Option<Node> {
        self.context.before?(path).filter(|value| !edit::is_empty(value))
    }

    /// The value that a path has once this patch is merged, unless it is a collection.
    pub fn after(&self, path: &str) -> Option<Node> {
        match find(&self.original, path) {
            Some((_, value)) if edit::is_deletion(value) => None,
            Some((_, value)) if value.text().is_some_and(|text| !text.is_empty()) => Some(value.clone()),
            _ => self.before(path),
        }
    }

    pub fn was_written(&self, destination: Destination) -> bool {
        self.written.get(destination).is_some()
    }

    /// What the patch does at a path: sets it, or deletes it or a map above it. None if that changes nothing.
    pub fn peek(&self, path: &str) -> Option<Entry> {
        let (key, value) = find(&self.legacy, path)?;
        let has_effect = if edit::is_deletion(value) { self.before(path).is_some() } else { !edit::is_empty(value) };
        has_effect.then(|| (key.clone(), value.clone()))
    }

    /// Like [`Self::peek`], and removes the entry, even one that has no effect.
    pub fn take(&mut self, path: &str) -> Option<Entry> {
        let found = self.peek(path);
        self.remove(path);
        found
    }

    pub fn remove(&mut self, path: &str) -> Option<Entry> {
        let removed = edit::remove(&mut self.legacy, path);
        self.is_touched |= removed.is_some();
        removed
    }

    /// The items of a list. Deleting the list is deleting each item that it had.
    pub fn take_items(&mut self, path: &str) -> Vec<Node> {
        let Some((key, list)) = self.take(path) else { return Vec::new() };
        if !edit::is_deletion(&list) {
            return list.items().to_vec();
        }
        let place = key.location.beside();
        let deleted =
            |item: &Node| Node::new(Kind::Map([item.entries(), edit::deletion().entries()].concat())).at(&place);
        self.before(path).iter().flat_map(Node::items).map(deleted).collect()
    }

    /// The entries of a map. Deleting the map is deleting each key that it had.
    pub fn take_entries(&mut self, path: &str) -> Vec<Entry> {
        let Some((key, map)) = self.take(path) else { return Vec::new() };
        if !edit::is_deletion(&map) {
            return map.entries().to_vec();
        }
        let deleted = |(name, _): &Entry| (edit::beside(&key, name.text().unwrap_or_default()), edit::deletion());
        self.before(path).iter().flat_map(Node::entries).map(deleted).collect()
    }

    fn output(&mut self, destination: Destination) -> &mut Output {
        self.is_touched = true;
        let is_apart = destination.control_plane && self.context.audience != Audience::ControlPlanes;
        if is_apart { &mut self.control_plane } else { &mut self.shared }
    }

    /// The document to write to, which is added if it is new. It then takes the comments of `heading`.
    pub fn document(&mut self, destination: Destination, heading: Option<&Location>) -> &mut Node {
        self.output(destination).document(destination, heading)
    }

    /// Adds a whole document.
    pub fn push(&mut self, document: Node) {
        self.output(self.destination()).push(document);
    }

    /// Sets a path of a document, with the comments of `key`. A list is added to one that was put there before.
    pub fn put(&mut self, destination: Destination, path: &str, key: &Node, value: Node) {
        let (parents, name) = path.rsplit_once('.').unwrap_or(("", path));
        self.put_entry(destination, parents, (edit::renamed(key, name), value));
    }

    /// The same, for a key that may have dots in it.
    pub fn put_entry(&mut self, destination: Destination, parents: &str, (key, value): Entry) {
        let root = self.section.roots.first().and_then(|root| edit::entry(&self.original, root));
        let heading = root.map(|(root, _)| root.location.clone()).filter(|root| *root != key.location);
        let parents = || parents.split('.').filter(|name| !name.is_empty());
        let written = self.written.get(destination);
        let written = written.and_then(|document| parents().try_fold(document, Node::get)?.get(key.text()?));
        // What the input's own document sets wins. Only a map can take further keys.
        if written.is_some_and(|written| !(edit::is_empty(written) || written.is_map() && value.is_map())) {
            return;
        }
        let has_own = written.is_some();
        let Some(entries) = edit::map_at(self.document(destination, heading.as_ref()), parents()) else { return };
        let is_named = destination.name.is_some();
        match entries.iter_mut().find(|(other, _)| other.text() == key.text()).map(|(_, old)| old) {
            Some(old) if has_own && old.is_map() => {
                let own: HashSet<_> = old.entries().iter().filter_map(|(name, _)| name.text()).collect();
                let new =
                    value.entries().iter().filter(|(name, _)| name.text().is_some_and(|name| !own.contains(name)));
                old.kind = Kind::Map(new.chain(old.entries()).cloned().collect());
            }
            Some(old) if has_own => *old = value,
            Some(Node { kind: Kind::Seq(items), .. }) if is_named => items.extend_from_slice(value.items()),
            _ => entries.push((key, value)),
        }
    }

    /// Deletes a document that the base config or an earlier patch may have added.
    pub fn delete(&mut self, destination: Destination, cause: &Node) {
        if self.is_finished() {
            return;
        }
        let mut document = destination.header();
        if let Some(entries) = edit::entries_mut(&mut document) {
            entries.push((edit::renamed(cause, "$patch"), Node::plain("delete")));
        }
        self.output(destination).deletions.push(document);
    }
}

/// The entry at a path, or the deletion of a map above it.
fn find<'a>(document: &'a Node, path: &str) -> Option<&'a Entry> {
    let mut above = path.match_indices('.').filter_map(|(end, _)| edit::entry(document, &path[..end]));
    above.find(|(_, value)| edit::is_deletion(value)).or_else(|| edit::entry(document, path))
}

/// The first key at or under this one that sets something.
fn first_setting(path: String, key: &Node, value: &Node) -> Option<(String, Location)> {
    if edit::is_empty(value) || edit::is_deletion(value) || value.text() == Some("") {
        return None;
    }
    if !value.is_map() {
        return Some((path, key.location.clone()));
    }
    let inner = |(key, value): &Entry| first_setting(format!("{path}.{}", key.text()?), key, value);
    value.entries().iter().find_map(inner)
}

/// The PEM text that a legacy field holds in base64.
pub(super) fn pem(value: &Node) -> Option<Node> {
    let text = String::from_utf8(go::base64::decode(value.text()?)?).ok()?;
    Some(Node::string(text).at(&value.location))
}
