//! What differs between two configs, value by value and with secrets masked.

mod clear;
mod effects;
mod lines;
mod pair;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt;

use serde::Serialize;

pub use self::clear::ClearTexts;
pub(crate) use self::effects::effect_of_field;
pub use self::pair::Pair;
pub(crate) use self::pair::differ;
use crate::pack::{ListRule, Shape};
use crate::path::Path;
use crate::yaml::{self, Kind, Node};
use crate::{Config, Document, Place, Redactor};

/// The fields that tell the items of a list apart, in the order tried.
const ITEM_KEYS: [&str; 8] = ["name", "interface", "vlanId", "path", "mountPath", "destination", "address", "slot"];

/// One difference. Its texts are masked already, so it may be shown anywhere.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Change {
    /// [`crate::LEGACY`] for the legacy document.
    pub kind: String,
    /// Empty if the document has none.
    pub name: String,
    /// Empty if the whole document came or went.
    pub path: String,
    /// As YAML; None if the value is new.
    pub before: Option<String>,
    /// As YAML; None if the value is gone.
    pub after: Option<String>,
    /// Where both are texts of several lines: only those that differ, with a few around them.
    #[serde(skip)]
    lines: Option<String>,
}

impl Change {
    /// Whether it is the image that the next install or upgrade takes.
    pub fn is_of_installer(&self) -> bool {
        let Place { legacy, moved } = Place::INSTALLER;
        self.path == legacy || moved == Some((&self.kind, &self.path))
    }

    /// The document and path: `machine.install.image`, or `HostnameConfig hostname`.
    pub fn subject(&self) -> String {
        let document = crate::document::label((&self.kind, Some(&self.name)));
        match self.path.as_str() {
            "" => document,
            path if self.kind == crate::LEGACY => path.to_owned(),
            path => format!("{document} {path}"),
        }
    }
}

/// One line if the values fit one, else the subject and then the lines that go and come.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = self.subject();
        if let Some(lines) = &self.lines {
            return write!(f, "~ {subject}:\n{lines}");
        }
        let sides = [('-', &self.before), ('+', &self.after)];
        let is_short = sides.iter().all(|(_, text)| text.as_ref().is_none_or(|text| !text.contains('\n')));
        match (&self.before, &self.after) {
            // Two values that differ read alike only if both are masked.
            (Some(before), Some(after)) if before == after => write!(f, "~ {subject}: a secret changes"),
            (Some(before), Some(after)) if is_short => write!(f, "~ {subject}: {before} -> {after}"),
            (Some(before), None) if is_short => write!(f, "- {subject}: {before}"),
            (None, Some(after)) if is_short => write!(f, "+ {subject}: {after}"),
            (before, after) => {
                let sign = match (before, after) {
                    (None, _) => '+',
                    (_, None) => '-',
                    _ => '~',
                };
                write!(f, "{sign} {subject}:")?;
                for (sign, text) in sides {
                    for line in text.as_deref().unwrap_or_default().lines() {
                        write!(f, "\n{sign}     {line}")?;
                    }
                }
                Ok(())
            }
        }
    }
}

/// Compares what the configs print. The order of documents and of map keys is no difference.
pub fn between(before: &Config, after: &Config, redactor: &Redactor) -> Vec<Change> {
    compare(before, after, redactor, None)
}

/// Like [`between`], for a `before` that came from a machine, of which nobody knows what was secret in it.
pub fn from_machine(before: &Config, after: &Config, redactor: &Redactor, clear: &ClearTexts) -> Vec<Change> {
    compare(before, after, redactor, Some(clear))
}

fn compare(before: &Config, after: &Config, redactor: &Redactor, clear: Option<&ClearTexts>) -> Vec<Change> {
    let mut earlier: HashMap<_, _> =
        before.documents().iter().map(|document| (document.identity(), document)).collect();
    let mut pairs: Vec<_> = after.documents().iter().map(|new| (earlier.remove(&new.identity()), Some(new))).collect();
    pairs.extend(
        before.documents().iter().filter(|old| earlier.contains_key(&old.identity())).map(|old| (Some(old), None)),
    );

    let trees = |(old, new): (Option<&Document>, Option<&Document>)| {
        [old, new].map(|side| side.map(|side| side.view().to_marked_node()))
    };
    // Learning both configs' secrets is slow, and most calls find no difference that would need them.
    let mut with_own = None;
    let mut changes = Vec::new();
    pairs.retain(|(old, new)| !old.zip(*new).is_some_and(|(old, new)| old.view().is_alike(new.view())));
    for (old, new) in pairs {
        let shapes = [old, new].map(|side| side.map_or(&Shape::Unknown, |side| side.view().shape()));
        let (Some(document), [old, new]) = (new.or(old), trees((old, new))) else { continue };
        if old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| is_equal(old, new)) {
            continue;
        }
        let redactor = with_own.get_or_insert_with(|| {
            let mut redactor = redactor.clone();
            redactor.add_config(before);
            redactor.add_config(after);
            redactor
        });
        Differ { document, shapes, redactor, clear, changes: &mut changes }.compare(
            old.as_ref(),
            new.as_ref(),
            &Path::Root,
        );
    }
    changes
}

/// Compares values, not text: other tools print a config anew when they patch it.
pub fn is_same(one: &Config, other: &Config) -> bool {
    between(one, other, &Redactor::default()).is_empty()
}

struct Differ<'a> {
    document: &'a Document,
    /// Of the old and the new document, which different releases may have decoded.
    shapes: [&'static Shape; 2],
    redactor: &'a Redactor,
    /// Set if old values are shown only where they are known to be harmless.
    clear: Option<&'a ClearTexts>,
    changes: &'a mut Vec<Change>,
}

impl Differ<'_> {
    fn compare(&mut self, old: Option<&Node>, new: Option<&Node>, path: &Path<'_>) {
        match (old, new) {
            (Some(old), Some(new)) if old.is_map() && new.is_map() => self.maps(old, new, path),
            (Some(old), Some(new)) if old.is_seq() && new.is_seq() => self.lists(old.items(), new.items(), path),
            (Some(old), Some(new)) if is_equal(old, new) => {}
            (Some(old), None) if is_filler(old, shape_at(self.shapes[0], path)) => {}
            (None, Some(new)) if is_filler(new, shape_at(self.shapes[1], path)) => {}
            // On one line, `env: A: b` would be hard to read.
            (Some(only), None) | (None, Some(only)) if only.entries().len() + only.items().len() == 1 => {
                let empty = if only.is_map() { Node::map::<&str>([]) } else { Node::seq([]) };
                self.compare(old.or(Some(&empty)), new.or(Some(&empty)), path);
            }
            _ => self.record(old, new, path, false),
        }
    }

    fn maps(&mut self, old: &Node, new: &Node, path: &Path<'_>) {
        let mut earlier: HashMap<_, _> = entries(old).collect();
        for (key, value) in entries(new) {
            self.compare(earlier.remove(key), Some(value), &path.key(key));
        }
        for (key, value) in entries(old).filter(|(key, _)| earlier.contains_key(key)) {
            self.compare(Some(value), None, &path.key(key));
        }
    }

    /// Items are paired where they are equal or share a key. A change of order shows as items that go and come.
    fn lists(&mut self, old: &[Node], new: &[Node], path: &Path<'_>) {
        // Backwards, so that popping gives the earliest. A partner must lie past the last one, which keeps the pairs in
        // order and uses each index at most once.
        let mut earlier: HashMap<String, Vec<usize>> = HashMap::new();
        for (index, item) in old.iter().enumerate().rev() {
            earlier.entry(identity(item)).or_default().push(index);
        }
        let (mut next_old, mut next_new) = (0, 0);
        for (index, item) in new.iter().enumerate() {
            let candidates = earlier.get_mut(&identity(item));
            let Some(partner) =
                candidates.and_then(|left| std::iter::from_fn(|| left.pop()).find(|&left| left >= next_old))
            else {
                continue;
            };
            self.unpaired((next_old, &old[next_old..partner]), (next_new, &new[next_new..index]), path);
            self.compare(Some(&old[partner]), Some(item), &path.index(index));
            (next_old, next_new) = (partner + 1, index + 1);
        }
        self.unpaired((next_old, &old[next_old..]), (next_new, &new[next_new..]), path);
    }

    /// Each side is its first index and its items.
    fn unpaired(&mut self, old: (usize, &[Node]), new: (usize, &[Node]), path: &Path<'_>) {
        // One item in the place of one other is most likely an edit of it.
        if let ([gone], [come]) = (old.1, new.1) {
            return self.compare(Some(gone), Some(come), &path.index(new.0));
        }
        let has_secret = new.1.iter().any(|item| self.redactor.mask(&mut item.clone()));
        for (index, item) in (old.0..).zip(old.1) {
            self.record(Some(item), None, &path.index(index), has_secret);
        }
        for (index, item) in (new.0..).zip(new.1) {
            self.record(None, Some(item), &path.index(index), false);
        }
    }

    /// What stands in the place of a secret is masked too: it may be the same secret's other value, which nobody told us.
    fn record(&mut self, old: Option<&Node>, new: Option<&Node>, path: &Path<'_>, beside_secret: bool) {
        let lines = old.and_then(long_text).zip(new.and_then(long_text));
        let lines = lines.map(|(old, new)| lines::compare(old, new, self.redactor, self.clear));
        let mut hide_all = beside_secret;
        // One side at a time, since a value may be megabytes.
        let sides = [(old, self.clear), (new, None)].map(|(side, clear)| {
            let mut node = side?.clone();
            hide_all |= self.redactor.mask(&mut node) && old.is_some() && new.is_some();
            if let Some(clear) = clear {
                clear.mask_others(&mut node, shape_at(self.shapes[0], path), last_keys(path));
            }
            Some(yaml::print(&[node], 2).trim_end().to_owned())
        });
        let [before, after] =
            sides.map(|side| side.map(|text| if hide_all { Redactor::MASK.to_owned() } else { text }));
        let name = match self.document.name() {
            "" => String::new(),
            _ => self.redactor.view(self.document.view().key("name")).text().unwrap_or_default().to_owned(),
        };
        let path = self.redactor.text(&path.to_string()).into_owned();
        self.changes.push(Change { kind: self.document.kind().to_owned(), name, path, before, after, lines });
    }
}

/// The text of a scalar that has several lines, unless all of it is secret.
fn long_text(node: &Node) -> Option<&str> {
    node.text().filter(|text| text.trim_end().contains('\n') && !crate::redact::is_secret(node))
}

fn last_keys<'a>(path: &Path<'a>) -> [&'a str; 2] {
    let key = |path: &Path<'a>| if let Path::Key(_, key) = path { *key } else { "" };
    match path {
        Path::Root => ["", ""],
        Path::Key(parent, _) | Path::Index(parent, _) => [key(parent), key(path)],
    }
}

/// Whether a printed value means what leaving it out means. Releases differ in which of these they print.
///
/// An empty list does not where Talos takes care to print it, or hands it on to another program.
fn is_filler(node: &Node, shape: &Shape) -> bool {
    let is_plain_list = matches!(shape, Shape::List(_, rule) if *rule != ListRule::PrintEmpty);
    node.is_null() || is_plain_list && node.items().is_empty()
}

/// The shape of a field, of a map's value or of a list's item.
fn child_shape(shape: &Shape, key: &str) -> &'static Shape {
    shape.field(key).map(|(_, field)| field.shape).or(shape.element()).unwrap_or(&Shape::Unknown)
}

fn shape_at(root: &'static Shape, path: &Path<'_>) -> &'static Shape {
    match path {
        Path::Root => root,
        Path::Key(parent, key) => child_shape(shape_at(root, parent), key),
        Path::Index(parent, _) => child_shape(shape_at(root, parent), ""),
    }
}

fn entries(map: &Node) -> impl Iterator<Item = (&str, &Node)> {
    map.entries().iter().map(|(key, value)| (key.text().unwrap_or_default(), value))
}

/// What pairs an item with its other version: its key, or else all that it holds.
fn identity(item: &Node) -> String {
    let key = ITEM_KEYS.iter().find_map(|key| Some(format!("{key} {}", item.get(key)?.text()?)));
    key.unwrap_or_else(|| item.to_json().to_string())
}

/// Style counts, because it is all that tells the text "1" from the number in these trees.
fn is_equal(old: &Node, new: &Node) -> bool {
    match (&old.kind, &new.kind) {
        (Kind::Scalar(old), Kind::Scalar(new)) => (&old.text, old.style) == (&new.text, new.style),
        (Kind::Seq(old), Kind::Seq(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_equal(old, new))
        }
        (Kind::Map(old), Kind::Map(new)) => {
            old.len() == new.len()
                && old.iter().zip(new).all(|(old, new)| is_equal(&old.0, &new.0) && is_equal(&old.1, &new.1))
        }
        _ => false,
    }
}
