//! JSON patches (RFC 6902), with the leniencies of the library that Talos uses.
//!
//! A merge patch works on decoded values, but Talos applies a JSON patch to the printed config and decodes the result.
//! So does this. Decoding forgets what each value replaced, which `explain` needs, and [`graft`] puts that back.

use std::sync::Arc;

use crate::config::Deletion;
use crate::decode::Decoder;
use crate::pack::Shape;
use crate::value::{Data, Fields, Value};
use crate::yaml::edit::{self, StandsAt};
use crate::yaml::{Kind, Node, Style, Typed, after_printing};
use crate::{Code, Config, Diagnostic, Document, KeyPath, Location, go, limits};

#[derive(Clone)]
pub(super) struct Operation {
    action: Action,
    /// The pointer as it was written, which messages repeat.
    path: String,
    location: Location,
}

#[derive(Clone)]
enum Action {
    Add(Node),
    Replace(Node),
    Test(Node),
    Remove,
    MoveFrom(String),
    CopyFrom(String),
}

fn fault(message: impl Into<String>, at: &Location) -> Diagnostic {
    Diagnostic::error(Code::JSON_PATCH, message).at(at)
}

/// An item that is no operation is reported to `decoder` and left out, so that one run shows them all.
pub(super) fn parse(list: &Node, decoder: &mut Decoder<'_>) -> Vec<Operation> {
    list.items().iter().filter_map(|item| operation(item).map_err(|error| decoder.report(error)).ok()).collect()
}

fn operation(item: &Node) -> Result<Operation, Diagnostic> {
    let text = |key| {
        let missing =
            || fault(format!("a file that is a list is a JSON patch, and this item has no `{key}`"), &item.location);
        item.get(key).and_then(Node::text).map(str::to_owned).ok_or_else(missing)
    };
    let value = || item.get("value").cloned().map_or(Ok(Node::null().at(&item.location)), through_json);
    let action = match text("op")?.as_str() {
        "add" => Action::Add(value()?),
        "replace" => Action::Replace(value()?),
        "test" => Action::Test(value()?),
        "remove" => Action::Remove,
        "move" => Action::MoveFrom(text("from")?),
        "copy" => Action::CopyFrom(text("from")?),
        _ => return Err(fault("`op` must be add, remove, replace, move, copy or test", &item.location)),
    };
    Ok(Operation { action, path: text("path")?, location: item.location.clone() })
}

/// Talos hands a JSON patch the printed config.
fn as_printed(mut tree: Node, config: &Config) -> Node {
    tree.visit_mut(&mut |node| {
        if let Kind::Scalar(scalar) = &mut node.kind {
            scalar.text = after_printing(&scalar.text, config.pack.dialect()).to_owned();
        }
    });
    tree
}

/// The value as it comes back from JSON: no aliases, and numbers and dates respelled.
fn through_json(mut value: Node) -> Result<Node, Diagnostic> {
    edit::expand(&mut value, StandsAt::Anchor);
    let mut error = None;
    value.visit_mut(&mut |node| {
        if let Some((key, _)) = node.entries().iter().find(|(key, _)| key.typed() != Some(Typed::Str)) {
            error = Some(fault("the keys in a JSON patch must be text", &key.location).help("put it in quotes"));
        }
        let (typed, Kind::Scalar(scalar)) = (node.typed(), &mut node.kind) else { return };
        match typed {
            Some(Typed::Bool(is_true)) => scalar.text = is_true.to_string(),
            Some(Typed::Int(number)) => scalar.text = number.to_string(),
            Some(Typed::Float(number)) if number.fract() == 0.0 && number.abs() < u64::MAX as f64 => {
                (scalar.text, scalar.tag) = ((number as i128).to_string(), None);
            }
            Some(Typed::Float(number)) => scalar.text = go::float::format(number),
            Some(Typed::Timestamp(text)) => (scalar.text, scalar.style, scalar.tag) = (text, Style::DoubleQuoted, None),
            _ => {}
        }
    });
    error.map_or(Ok(value), Err)
}

/// Gives a new config, so that a patch that fails halfway changes nothing. `at` is the place of the patch as a whole.
pub(super) fn apply(
    config: &Config,
    operations: &[Operation],
    at: &Location,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Config, Diagnostic> {
    let [before] = config.documents() else {
        let message = "Talos applies a JSON patch only to a config of one document, and this one has several";
        return Err(fault(message, at).help("write it as a merge patch, with `$patch: delete` for `op: remove`"));
    };
    // Talos joins JSON patches that follow each other, so the second sees what the first wrote, empty lists included.
    let mut tree = match &config.json_tree {
        Some(tree) => Node::clone(tree),
        None => through_json(as_printed(before.to_node(), config))?,
    };
    let (mut next, mut copied) = (config.without_documents(), 0);
    for operation in operations {
        // Copying a map into itself doubles it, so a short patch could fill the memory.
        if let Action::CopyFrom(from) = &operation.action {
            copied += locate(&mut tree, from).and_then(|(parent, key)| child(parent, &key).map(size)).unwrap_or(0);
        }
        if copied > limits::YAML_VALUES {
            return Err(Diagnostic::error(Code::LIMIT, "this JSON patch copies too much").at(&operation.location));
        }
        operation.apply(&mut tree)?;
        if let Action::Remove = operation.action {
            let keys = KeyPath::from_pointer(&operation.path).to_vec();
            next.record(Deletion::new(before.clone(), keys, None, &operation.location));
        }
    }

    let mut decoder = Decoder::new(config.release())?;
    let after = decoder.document(&tree);
    next.uncopyable = decoder.uncopyable.take();
    warnings.extend(decoder.finish().map_err(|found| {
        found.into_iter().find(Diagnostic::is_error).unwrap_or_else(|| fault("this patch breaks the config", at))
    })?);
    let with_history =
        after.map(|after| Document::new(after.kind, graft(after.kind.shape, before.value(), after.value())));
    next.set_documents(with_history.into_iter().collect())?;
    next.json_tree = Some(Arc::new(tree));
    Ok(next)
}

impl Operation {
    fn apply(&self, tree: &mut Node) -> Result<(), Diagnostic> {
        let missing = |path: &str| fault(format!("the config has no `{path}`"), &self.location);
        let done = match (&self.action, self.path.as_str()) {
            (Action::Replace(value), "") => {
                tree.clone_from(value);
                Some(())
            }
            (Action::Add(value), path) => add(tree, path, value.clone()),
            (Action::Remove, path) => remove(tree, path).map(drop),
            (Action::Replace(value), path) => match locate(tree, path) {
                Some((parent, key)) if parent.is_seq() => child(parent, &key).map(|item| item.clone_from(value)),
                _ => add(tree, path, value.clone()),
            },
            (Action::MoveFrom(from), path) => {
                let value = remove(tree, from).ok_or_else(|| missing(from))?;
                add(tree, path, value)
            }
            (Action::CopyFrom(from), path) => {
                let value = get(tree, from).ok_or_else(|| missing(from))?;
                add(tree, path, value)
            }
            (Action::Test(value), path) => {
                let found = if path.is_empty() { Some(tree.clone()) } else { get(tree, path) };
                if found.is_some_and(|found| found.to_json() == value.to_json()) {
                    return Ok(());
                }
                return Err(fault(format!("the test of `{path}` fails"), &self.location));
            }
        };
        // Trees are walked by recursion, and operations can build one deeper than the parser would accept.
        if depth(tree, &self.path) > limits::YAML_DEPTH {
            return Err(Diagnostic::error(Code::LIMIT, "this JSON patch nests values too deeply").at(&self.location));
        }
        done.ok_or_else(|| missing(&self.path).help("a JSON patch needs every parent to exist; a merge patch does not"))
    }
}

/// The parent of what a pointer names, and its last segment.
fn locate<'a>(tree: &'a mut Node, pointer: &str) -> Option<(&'a mut Node, String)> {
    let path = KeyPath::from_pointer(pointer);
    let (last, parents) = path.split_last()?;
    let parent = parents.iter().try_fold(tree, |node, key| child(node, key))?;
    (parent.is_map() || parent.is_seq()).then(|| (parent, last.clone()))
}

/// A negative index counts from the end.
fn index(key: &str, length: usize) -> Option<usize> {
    let index: isize = key.parse().ok()?;
    usize::try_from(index).ok().or_else(|| length.checked_add_signed(index)).filter(|&index| index < length)
}

fn position(parent: &Node, key: &str) -> Option<usize> {
    index(key, parent.items().len()).or_else(|| parent.entries().iter().position(|(name, _)| name.text() == Some(key)))
}

fn child<'a>(parent: &'a mut Node, key: &str) -> Option<&'a mut Node> {
    let position = position(parent, key)?;
    match &mut parent.kind {
        Kind::Seq(items) => items.get_mut(position),
        Kind::Map(entries) => entries.get_mut(position).map(|(_, value)| value),
        _ => None,
    }
}

/// A key that a map lacks reads as null.
fn get(tree: &mut Node, pointer: &str) -> Option<Node> {
    let (parent, key) = locate(tree, pointer)?;
    let fallback = parent.is_map().then(Node::null);
    child(parent, &key).cloned().or(fallback)
}

/// In a map it replaces the key's value. In a list it inserts, and `-` appends.
fn add(tree: &mut Node, pointer: &str, value: Node) -> Option<()> {
    let (parent, key) = locate(tree, pointer)?;
    let existing = position(parent, &key);
    match (&mut parent.kind, existing) {
        (Kind::Seq(items), _) if key == "-" => items.push(value),
        (Kind::Seq(items), _) => items.insert(index(&key, items.len() + 1)?, value),
        (Kind::Map(entries), Some(position)) => entries[position] = (Node::string(key).at(&value.location), value),
        (Kind::Map(entries), None) => entries.push((Node::string(key).at(&value.location), value)),
        _ => return None,
    }
    Some(())
}

fn remove(tree: &mut Node, pointer: &str) -> Option<Node> {
    let (parent, key) = locate(tree, pointer)?;
    let position = position(parent, &key)?;
    match &mut parent.kind {
        Kind::Seq(items) => Some(items.remove(position)),
        Kind::Map(entries) => Some(entries.remove(position).1),
        _ => None,
    }
}

fn children(node: &Node) -> impl Iterator<Item = &Node> {
    node.items().iter().chain(node.entries().iter().map(|(_, value)| value))
}

/// In values, with long texts counted as many.
fn size(node: &mut Node) -> usize {
    let mut total = 0;
    node.visit_mut(&mut |node| total += 1 + node.text().map_or(0, str::len) / 64);
    total
}

/// How deep the tree is at a pointer.
fn depth(tree: &mut Node, pointer: &str) -> usize {
    fn height(node: &Node) -> usize {
        children(node).map(|child| height(child) + 1).max().unwrap_or(0)
    }
    let last = |key: String| if key == "-" { "-1".to_owned() } else { key };
    let below = locate(tree, pointer).and_then(|(parent, key)| child(parent, &last(key)).map(|node| height(node)));
    pointer.matches('/').count() + below.unwrap_or(0)
}

/// Gives values that were decoded again the history that they had, and new ones the value that they replaced.
fn graft(shape: &'static Shape, old: &Value, new: &Value) -> Value {
    let element = shape.element().unwrap_or(&Shape::Unknown);
    let or_new =
        |shape, old: Option<&Value>, new: &Value| old.map_or_else(|| new.clone(), |old| graft(shape, old, new));
    let data = match new.data() {
        _ if old.location() != new.location() => return new.replacing(Some(old)),
        Data::Struct(fields) => {
            let field = |(position, value): &(usize, Value)| {
                (*position, or_new(shape.fields()[*position].shape, old.fields().get(*position), value))
            };
            Data::Struct(Fields { known: fields.known.iter().map(field).collect(), unknown: fields.unknown.clone() })
        }
        Data::Map(entries) => {
            let earlier = |key: &str| old.position(key).map(|position| &old.entries()[position].1);
            Data::Map(
                entries.iter().map(|(key, value)| (key.clone(), or_new(element, earlier(&key.text), value))).collect(),
            )
        }
        data => data.clone(),
    };
    old.with(data)
}
