//! Building, searching and editing the YAML trees of config documents and patches.
//!
//! A `path` here is keys joined by dots, which suits the fixed names of Talos's fields. Keys that a user chose, such as
//! those of labels and sysctls, may hold dots themselves, so the functions that can meet them take a list of `keys`.
//!
//! [Comments](super::Comments) are kept by the location of a key or list item. A node that a function here makes is
//! [generated](Location::generated), and so has no comments, unless the function says whose place it takes.

use super::{Kind, Node};
use crate::Location;

/// A key and its value.
pub type Entry = (Node, Node);

/// `{$patch: delete}`: the value that deletes its key. As further entries, it deletes a list item or a document.
pub fn deletion() -> Node {
    Node::map([("$patch", Node::plain("delete"))])
}

/// Whether a map has the entry of a [`deletion`], whatever else it has.
pub fn is_deletion(node: &Node) -> bool {
    node.get("$patch").and_then(Node::text) == Some("delete")
}

/// Null, `[]` or `{}`. Empty text is not among them.
pub fn is_empty(node: &Node) -> bool {
    node.is_null() || (node.scalar().is_none() && node.items().is_empty() && node.entries().is_empty())
}

/// None for the legacy document, which has no `kind`.
pub fn kind(document: &Node) -> Option<&str> {
    document.get("kind")?.text()
}

/// A map with no `kind`. An empty document and a JSON patch have no `kind` either, but are no maps.
pub fn is_legacy(document: &Node) -> bool {
    document.is_map() && kind(document).is_none()
}

/// A Talos document: `apiVersion`, `kind`, and then `body`.
pub fn document<'a>(kind: &str, body: impl IntoIterator<Item = (&'a str, Node)>) -> Node {
    document_of(kind, body.into_iter().map(|(key, value)| (Node::string(key), value)))
}

/// A [`document`] whose keys keep their places.
pub fn document_of(kind: &str, body: impl IntoIterator<Item = Entry>) -> Node {
    let mut entries =
        vec![(Node::string("apiVersion"), Node::plain("v1alpha1")), (Node::string("kind"), Node::plain(kind))];
    entries.extend(body);
    Node::new(Kind::Map(entries))
}

/// The map that has `value` at `path`: `a.b` gives `{a: {b: value}}`.
pub fn nested(path: &str, value: Node) -> Node {
    path.rsplit('.').fold(value, |value, key| Node::map([(key, value)]))
}

/// The map that has `value` under these keys. With no keys, that is `value` itself.
pub fn nested_under(keys: &[String], value: Node) -> Node {
    keys.iter().rfold(value, |value, key| Node::map([(key, value)]))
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

/// The first entry at `path`. It does not look through `<<`.
///
/// A key may be repeated, as in a template that has it once in each branch. Each repeat is searched in turn.
pub fn entry<'a>(node: &'a Node, path: &str) -> Option<&'a Entry> {
    let (first, rest) = split_first(path);
    let mut found = node.entries().iter().filter(|(key, _)| key.text() == Some(first));
    match rest {
        Some(rest) => found.find_map(|(_, value)| entry(value, rest)),
        None => found.next(),
    }
}

/// The value of the [`entry`] at `path`.
pub fn get<'a>(node: &'a Node, path: &str) -> Option<&'a Node> {
    entry(node, path).map(|(_, value)| value)
}

/// The value under these keys, each followed with [`Node::get`]. With no keys, that is `node` itself.
pub fn get_under<'a>(node: &'a Node, keys: &[String]) -> Option<&'a Node> {
    keys.iter().try_fold(node, |node, key| node.get(key))
}

/// None unless this is a map. An alias of a map is none, since other nodes share its target: [`expand`] it first.
pub fn entries_mut(node: &mut Node) -> Option<&mut Vec<Entry>> {
    match &mut node.kind {
        Kind::Map(entries) => Some(entries),
        _ => None,
    }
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

/// Puts `value` under these keys, in place of what was there and last in its map. The last key stands at `place`.
///
/// It does nothing if there are no keys, or if something other than a map is in the way.
pub fn set(node: &mut Node, keys: &[String], value: Node, place: &Location) {
    let Some((name, parents)) = keys.split_last() else { return };
    let Some(entries) = map_at(node, parents.iter().map(String::as_str)) else { return };
    entries.retain(|(key, _)| key.text() != Some(name));
    entries.push((Node::string(name).at(place), value));
}

/// Appends to a map the entries of `other` that it lacks, and does the same within the maps that both have.
///
/// It puts one patch together from parts, and never replaces a value. It is not Talos's merge of a patch into a config.
pub fn fill(node: &mut Node, other: Node) {
    let (Some(entries), Kind::Map(others)) = (entries_mut(node), other.kind) else { return };
    for (key, value) in others {
        match entries.iter_mut().find(|(known, _)| known.text() == key.text()) {
            Some((_, own)) => fill(own, value),
            None => entries.push((key, value)),
        }
    }
}

/// Removes the first entry at `path`, and the maps above it that this leaves empty.
pub fn remove(node: &mut Node, path: &str) -> Option<Entry> {
    let (first, rest) = split_first(path);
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

/// Removes each entry whose key stands at one of `places`, at any depth, and returns those keys.
pub fn remove_at(node: &mut Node, places: &[Location]) -> Vec<Node> {
    let mut removed = Vec::new();
    node.visit_mut(&mut |node| {
        if let Some(entries) = entries_mut(node) {
            removed.extend(entries.extract_if(.., |(key, _)| places.contains(&key.location)).map(|(key, _)| key));
        }
    });
    removed
}

/// Which location the copy gets that [`expand`] puts in place of an alias.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StandsAt {
    /// Where the value is used, so that an alias in a list keeps its comments.
    Alias,
    /// Where the value is spelled out, which is the line that a message about it should show.
    Anchor,
}

/// Writes out aliases and `<<`, so that each part of the tree can be changed or moved by itself.
///
/// The parser counts what each alias stands for against its limits, so a parsed tree cannot grow past them here.
pub fn expand(node: &mut Node, place: StandsAt) {
    node.visit_mut(&mut |node| {
        if let Kind::Alias(_) = node.kind {
            let alias = node.location.clone();
            *node = node.target().clone();
            if place == StandsAt::Alias {
                node.location = alias;
            }
        }
        if node.entries().iter().any(|(key, _)| key.is_merge_key()) {
            node.kind = Kind::Map(node.merged_entries().into_iter().cloned().collect());
        }
    });
}

fn split_first(path: &str) -> (&str, Option<&str>) {
    path.split_once('.').map_or((path, None), |(first, rest)| (first, Some(rest)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{KeyPath, Source, yaml};

    fn parsed(text: &str) -> Node {
        yaml::parse(&Source::new("test.yaml", text)).unwrap().remove(0)
    }

    #[test]
    fn filling_adds_what_is_missing_and_setting_replaces() {
        let mut node = parsed("{a: {b: 1}, c: 2}");
        fill(&mut node, parsed("{a: {b: 9, d: 3}, c: {e: 9}, f: 4}"));
        assert_eq!(node.to_json().to_string(), r#"{"a":{"b":1,"d":3},"c":2,"f":4}"#);
        for pointer in ["/a/b", "/c/blocked", "/g/h.i"] {
            set(&mut node, &KeyPath::from_pointer(pointer), Node::int(5), &Location::generated());
        }
        assert_eq!(node.to_json().to_string(), r#"{"a":{"d":3,"b":5},"c":2,"f":4,"g":{"h.i":5}}"#);
    }

    #[test]
    fn removing_searches_repeated_keys_and_drops_emptied_maps() {
        let mut node = parsed("a: {b: 1}\na: {c: {d: 2}}\n");
        assert_eq!(remove(&mut node, "a.c.d").unwrap().1.as_int(), Some(2));
        assert_eq!((node.entries().len(), node.to_json()), (1, json!({"a": {"b": 1}})));
    }

    #[test]
    fn an_expanded_alias_stands_where_the_caller_asks() {
        for (place, line) in [(StandsAt::Anchor, 1), (StandsAt::Alias, 2)] {
            let mut node = parsed("a: &x {b: 1}\nc: *x\nd: {<<: *x}\n");
            expand(&mut node, place);
            assert_eq!(node.get("c").unwrap().location.line(), Some(line));
            assert!(remove(&mut node, "c.b").is_some() && remove(&mut node, "d.b").is_some());
            assert_eq!(node.to_json(), json!({"a": {"b": 1}}));
        }
    }
}
