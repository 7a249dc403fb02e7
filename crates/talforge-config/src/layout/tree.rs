//! Reading and editing YAML trees by dotted paths.

use crate::yaml::{Kind, Node};

/// A key and its value.
pub type Entry = (Node, Node);

/// The value that deletes its key, list item or document.
pub fn deletion() -> Node {
    Node::map([("$patch", Node::plain("delete"))])
}

pub fn is_deletion(node: &Node) -> bool {
    node.get("$patch").and_then(Node::text) == Some("delete")
}

/// Null, `[]` or `{}`, which in a patch change nothing.
pub fn is_empty(node: &Node) -> bool {
    node.is_null() || (node.scalar().is_none() && node.items().is_empty() && node.entries().is_empty())
}

pub fn kind(document: &Node) -> Option<&str> {
    document.get("kind")?.text()
}

pub fn is_legacy(document: &Node) -> bool {
    document.is_map() && kind(document).is_none()
}

/// A document with nothing but its identity.
pub fn header(kind: &str, name: Option<&Node>) -> Node {
    let identity = [("apiVersion", Node::plain("v1alpha1")), ("kind", Node::plain(kind))];
    Node::map(identity.into_iter().chain(name.map(|name| ("name", name.clone()))))
}

/// A copy with no aliases and no `<<`, whose parts can be moved one by one.
pub fn expanded(node: &Node) -> Node {
    let kind = match &node.target().kind {
        Kind::Map(_) => {
            Kind::Map(node.merged_entries().into_iter().map(|(key, value)| (key.clone(), expanded(value))).collect())
        }
        Kind::Seq(items) => Kind::Seq(items.iter().map(expanded).collect()),
        other => other.clone(),
    };
    Node { kind, location: node.location.clone(), span: node.target().span.clone() }
}

pub fn entry<'a>(node: &'a Node, path: &str) -> Option<&'a Entry> {
    let (first, rest) = path.split_once('.').map_or((path, None), |(first, rest)| (first, Some(rest)));
    let mut found = node.entries().iter().filter(|(key, _)| key.text() == Some(first));
    match rest {
        Some(rest) => found.find_map(|(_, value)| entry(value, rest)),
        None => found.next(),
    }
}

pub fn get<'a>(node: &'a Node, path: &str) -> Option<&'a Node> {
    entry(node, path).map(|(_, value)| value)
}

pub fn entries_mut(node: &mut Node) -> Option<&mut Vec<Entry>> {
    match &mut node.kind {
        Kind::Map(entries) => Some(entries),
        _ => None,
    }
}

/// Removes the first entry at `path`, and the maps above it that this leaves empty.
pub fn remove(node: &mut Node, path: &str) -> Option<Entry> {
    let (first, rest) = path.split_once('.').map_or((path, None), |(first, rest)| (first, Some(rest)));
    let entries = entries_mut(node)?;
    let holds = |value: &Node| rest.is_none_or(|rest| entry(value, rest).is_some());
    let index = entries.iter().position(|(key, value)| key.text() == Some(first) && holds(value))?;
    let Some(rest) = rest else { return Some(entries.remove(index)) };
    let removed = remove(&mut entries[index].1, rest);
    if is_empty(&entries[index].1) {
        entries.remove(index);
    }
    removed
}

/// The map under these keys, made where it is missing. None if something else is in the way.
pub fn map_at<'a, 'k>(node: &'a mut Node, keys: impl IntoIterator<Item = &'k str>) -> Option<&'a mut Vec<Entry>> {
    keys.into_iter().try_fold(entries_mut(node)?, |entries, name| {
        let index = entries.iter().position(|(key, _)| key.text() == Some(name)).unwrap_or_else(|| {
            entries.push((Node::string(name), Node::new(Kind::Map(Vec::new()))));
            entries.len() - 1
        });
        entries_mut(&mut entries[index].1)
    })
}

/// A key with a new name, at the place of the old one, so that its comments follow it.
pub fn renamed(old: &Node, name: &str) -> Node {
    Node::string(name).at(&old.location)
}

/// A key that comes from the line of `cause` but takes none of its comments.
pub fn beside(cause: &Node, name: &str) -> Node {
    Node::string(name).at(&cause.location.beside())
}

/// A map of one entry that stands where the list item `item` stood.
pub fn wrapped(item: &Node, name: &str) -> Node {
    Node { location: item.location.clone(), ..Node::new(Kind::Map(vec![(renamed(item, name), item.clone())])) }
}
