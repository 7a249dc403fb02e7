//! Decodes lists, maps and structs.

use foldhash::{HashMap, HashMapExt};

use super::Decoder;
use crate::encode::{Form, Shaped};
use crate::pack::{ListRule, Shape, Struct};
use crate::path::Path;
use crate::value::{Data, Fields, Key, Value};
use crate::yaml::{self, Node};
use crate::{Capability, Code, Diagnostic, Location};

impl Decoder<'_> {
    pub(super) fn list(&mut self, item: &'static Shape, rule: ListRule, node: &Node, path: &Path<'_>) -> Data {
        // go-yaml keeps a null item only if the item's Go type can be nil.
        let keeps_null = matches!(item, Shape::Pointer(_) | Shape::Any | Shape::Unknown);
        let mut items = Vec::with_capacity(node.items().len());
        for (index, node) in node.items().iter().enumerate() {
            let path = path.index(index);
            match self.element(item, node, &node.location, &path) {
                Some(value) if value.present().is_none() && !keeps_null => {
                    let message = format!("`{path}` is empty, so Talos drops it");
                    self.report(Diagnostic::warning(Code::MERGE_IGNORED, message).at(value.location()));
                }
                Some(value) if rule == ListRule::TrimContents => items.push(trim_contents(item, value)),
                value => items.extend(value),
            }
        }
        Data::List(items)
    }

    /// An item of a list or a value of a map. Later releases refuse a null that would become a nil pointer.
    fn element(&mut self, shape: &'static Shape, node: &Node, key: &Location, path: &Path<'_>) -> Option<Value> {
        if matches!(shape, Shape::Pointer(_)) && node.is_null() && self.pack.has(Capability::StrictDecoding) {
            return self.mismatch("a map", node, key, path);
        }
        self.value(shape, node, key, path)
    }

    pub(super) fn map(&mut self, shape: &'static Shape, node: &Node, path: &Path<'_>) -> Data {
        let element = shape.element().unwrap_or(&Shape::Unknown);
        let is_typed = matches!(shape, Shape::Map(_) | Shape::Arguments);
        let merges_aliases = !self.pack.has(Capability::StrictDecoding);
        // Talos's search for unknown keys takes `<<` in a typed map for a key like any other. It passes only where that
        // search does not look behind the alias.
        let may_merge = |merged: &Node| !is_typed || (merges_aliases && matches!(merged.kind, yaml::Kind::Alias(_)));
        let mut entries = Vec::with_capacity(node.entries().len());
        for (key_node, value) in self.entries(node, path, may_merge) {
            let Some(key) = self.key(shape, key_node, path) else { continue };
            let value = self.element(element, value, &key_node.location, &path.key(&key.text)).map(|value| {
                match (element, value.data()) {
                    // go-yaml keeps the key of a null, with the zero of the map's value type.
                    (Shape::Text, Data::Null) => value.with(Data::Text("".into())),
                    (Shape::Bool, Data::Null) => value.with(Data::Bool(false)),
                    (Shape::Argument, Data::Text(text)) if text.is_empty() => value.with(Data::Null),
                    _ => value,
                }
            });
            entries.extend(value.map(|value| (key, value)));
        }
        Data::Map(sorted(entries))
    }

    /// Only a free-form map keeps a key that is a number, a bool or null. In any other, keys are Go strings.
    fn key(&mut self, map: &Shape, node: &Node, path: &Path<'_>) -> Option<Key> {
        let shape: &'static Shape = if matches!(map, Shape::Any) { &Shape::Any } else { &Shape::Text };
        if node.scalar().is_none() || (matches!(node.kind, yaml::Kind::Alias(_)) && !matches!(map, Shape::Any)) {
            return self.mismatch("text", node, &node.location, &path.key("(key)"));
        }
        let value = self.value(shape, node, &node.location, &path.key("(key)"))?;
        match (value.data(), Shaped::new(shape, Some(&value)).form()) {
            (Data::Text(text), _) => Some(Key { text: text.clone(), is_string: true }),
            (_, Form::Scalar(text, _)) if matches!(map, Shape::Any) => {
                self.uncopyable.get_or_insert_with(|| node.location.clone());
                Some(Key { text: text.into(), is_string: false })
            }
            _ => {
                let message = format!("this key of `{path}` is no text, so Talos drops the entry");
                self.report(
                    Diagnostic::warning(Code::MERGE_IGNORED, message).at(&node.location).help("put it in quotes"),
                );
                None
            }
        }
    }

    /// Fields that the pack lacks are refused, or kept apart for a later release.
    pub(super) fn structure(
        &mut self,
        definition: &'static Struct,
        node: &Node,
        at: &Location,
        path: &Path<'_>,
    ) -> Data {
        let (mut fields, mut unknown) = (Fields::default(), Vec::new());
        for (key, value) in self.entries(node, path, |_| false) {
            let name = key.scalar().map_or("", |scalar| &scalar.text);
            let path = path.key(name);
            match definition.fields.iter().position(|field| field.name == name) {
                Some(position) => {
                    fields.set(position, self.value(definition.fields[position].shape, value, &key.location, &path))
                }
                None if self.passes_unknown_field(definition, &key.location, &path) => {
                    let value = self.value(&Shape::Unknown, value, &key.location, &path);
                    unknown.extend(value.map(|value| (Key { text: name.into(), is_string: true }, value)));
                }
                None => {}
            }
        }
        fields.unknown = (!unknown.is_empty()).then(|| Value::new(Data::Map(sorted(unknown)), at));
        Data::Struct(fields)
    }

    /// A map's entries with `<<` applied. Reports repeated keys, and a `<<` that Talos does not take here.
    fn entries<'n>(
        &mut self,
        node: &'n Node,
        path: &Path<'_>,
        may_merge: impl Fn(&Node) -> bool,
    ) -> Vec<&'n (Node, Node)> {
        let mut seen = HashMap::with_capacity(node.entries().len());
        for (key, value) in node.entries() {
            let Some(name) = key.scalar().map(|scalar| scalar.text.as_str()) else { continue };
            let fault = |code: Code, problem| {
                Diagnostic::error(code, format!("`{}` {problem}", path.key(name))).at(&key.location)
            };
            if let Some(first) = seen.insert(name, &key.location) {
                self.report(fault(Code::REPEATED_KEY, "is set twice").also(first, "first set here"));
            } else if key.is_merge_key() && !(self.is_unchecked || may_merge(value)) {
                let help = "write the keys out, or make the whole value an alias";
                self.report(fault(Code::UNKNOWN_FIELD, "is refused here by this Talos release").help(help));
            } else if key.is_merge_key()
                && !(value.is_map() || (value.is_seq() && value.items().iter().all(Node::is_map)))
            {
                self.report(fault(Code::WRONG_TYPE, "must be a map or a list of maps"));
            }
        }
        node.merged_entries()
    }
}

/// By key. Of keys that are spelled differently and are the same, the last wins.
fn sorted(mut entries: Vec<(Key, Value)>) -> Vec<(Key, Value)> {
    entries.reverse();
    entries.sort_by(|(left, _), (right, _)| left.cmp(right));
    entries.dedup_by(|(left, _), (right, _)| left == right);
    entries
}

/// Talos trims an inline manifest as it decodes it, and leaves leading spaces alone.
fn trim_contents(shape: &Shape, manifest: Value) -> Value {
    let (Some((position, _)), Some(contents)) = (shape.field("contents"), manifest.field(shape, "contents")) else {
        return manifest;
    };
    let Data::Text(text) = contents.data() else { return manifest };
    let mut fields = manifest.fields().clone();
    let trimmed = text.trim_start_matches(['\t', '\n', '\x0b', '\x0c', '\r']);
    fields.set(position, Some(contents.with(Data::Text(trimmed.into()))));
    manifest.with(Data::Struct(fields))
}
