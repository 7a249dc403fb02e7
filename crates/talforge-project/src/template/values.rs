//! Reading a template's value as text, as a number or as YAML.

use std::fmt;
use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr, Tuple, ValueKind};
use minijinja::{Error, ErrorKind, State, Value, filters};
use talforge_config::yaml;

use super::block::Block;
use super::{charge, context, explain, failure, printed};
use crate::limits;

/// A number that would not print as it was written, such as `1.10` or `0o644`. It prints as written, is that text
/// beside other text, and is the number beside other numbers.
#[derive(Debug)]
pub(super) struct Spelled {
    pub text: Value,
    /// None for one such as `010`, which is 8 to YAML and 10 to most people.
    pub number: Option<Value>,
}

impl Object for Spelled {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.text.get_item(key).ok().filter(|item| !item.is_undefined())
    }

    fn is_true(self: &Arc<Self>) -> bool {
        self.number.as_ref().is_none_or(Value::is_true)
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.text, f)
    }
}

/// A value that shows as this word, without quotes, inside a list or map that is made into text.
#[derive(Debug)]
struct Word(&'static str);

impl Object for Word {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

pub(super) fn null_in_text() -> Error {
    explain::carrying(printed::null_in_text())
}

/// Fails for an undefined value, in MiniJinja's words, which name it. An `if` with no `else` gives one that passes.
pub(super) fn require_defined(state: &State, value: &Value) -> Result<(), Error> {
    if value.is_undefined() { filters::string(state, value).map(drop) } else { Ok(()) }
}

/// The string for a block, and any other value as it is.
pub(super) fn unblocked(value: &Value) -> Result<Value, Error> {
    value.downcast_object_ref::<Block>().map_or(Ok(value), Block::text).cloned()
}

/// The string for a block or a spelled number, so that MiniJinja can search, slice or measure it.
pub(super) fn flat(value: &Value) -> Result<Value, Error> {
    value.downcast_object_ref::<Spelled>().map_or_else(|| unblocked(value), |spelled| Ok(spelled.text.clone()))
}

/// The number for a spelled one, and else as [`unblocked`].
pub(super) fn number(value: &Value) -> Result<Value, Error> {
    let Some(spelled) = value.downcast_object_ref::<Spelled>() else { return unblocked(value) };
    let unclear = || failure("a number with a leading zero may be octal; write `| int` or `| int(base=8)`");
    spelled.number.clone().ok_or_else(unclear)
}

/// The string that stands for a value inside other text.
pub(super) fn text(state: &State, value: &Value) -> Result<Value, Error> {
    filters::string(state, &for_text(state, value)?)
}

/// The value, ready for MiniJinja to make text of it. That would write `True` and `None`, as Python does.
pub(super) fn for_text(state: &State, value: &Value) -> Result<Value, Error> {
    match value.kind() {
        ValueKind::None => Err(null_in_text()),
        ValueKind::Bool => Ok(value.is_true().to_string().into()),
        _ => with_words(state, value, 0),
    }
}

fn with_words(state: &State, value: &Value, depth: usize) -> Result<Value, Error> {
    descend(state, value, depth)?;
    require_defined(state, value)?;
    let inner = |value: &Value| with_words(state, value, depth + 1);
    Ok(match value.kind() {
        ValueKind::None => Value::from_object(Word("null")),
        ValueKind::Bool => Value::from_object(Word(if value.is_true() { "true" } else { "false" })),
        ValueKind::Seq | ValueKind::Iterable => {
            let items = value.try_iter()?.checked().map(|item| inner(&item?)).collect::<Result<Vec<_>, _>>()?;
            if value.is_tuple() { Tuple::from(items).into() } else { items.into() }
        }
        ValueKind::Map => {
            let entry = |key: Value| Ok((inner(&key)?, inner(&value.get_item(&key)?)?));
            Value::from_pairs(value.try_iter()?.map(entry).collect::<Result<Vec<_>, Error>>()?)
        }
        _ => flat(value)?,
    })
}

/// The value as a tree, which is how it is printed.
pub(super) fn to_node(state: &State, value: &Value, depth: usize) -> Result<yaml::Node, Error> {
    descend(state, value, depth)?;
    require_defined(state, value)?;
    if let Some(spelled) = value.downcast_object_ref::<Spelled>() {
        return Ok(yaml::Node::plain(spelled.text.to_string()));
    }
    let value = unblocked(value)?;
    let inner = |value: &Value| to_node(state, value, depth + 1);
    Ok(match value.kind() {
        ValueKind::String => yaml::Node::string(value.as_str().unwrap_or_default()),
        ValueKind::Undefined => return Err(Error::new(ErrorKind::UndefinedError, "a part of this is undefined")),
        ValueKind::None => yaml::Node::null(),
        ValueKind::Bool => yaml::Node::bool(value.is_true()),
        ValueKind::Number => yaml::Node::plain(value.to_string()),
        ValueKind::Seq | ValueKind::Iterable => {
            yaml::Node::seq(value.try_iter()?.checked().map(|item| inner(&item?)).collect::<Result<Vec<_>, _>>()?)
        }
        ValueKind::Map => {
            let entry = |key: Value| Ok((inner(&key)?, inner(&value.get_item(&key)?)?));
            yaml::Node::new(yaml::Kind::Map(value.try_iter()?.map(entry).collect::<Result<_, Error>>()?))
        }
        kind => return Err(failure(format!("a value of type {kind} cannot be printed"))),
    })
}

/// Bounds a walk through a value. Each item is charged for, since a list that holds another many times is cheap to
/// build and huge to walk.
pub(super) fn descend(state: &State, value: &Value, depth: usize) -> Result<(), Error> {
    if depth > limits::VALUE_DEPTH {
        return Err(failure(format!("this value is nested more than {} deep", limits::VALUE_DEPTH)));
    }
    charge(state, 1, value.as_str().map_or(0, str::len))
}

/// Checks a value that is given a name. Without this a loop could nest a list in itself a hundred thousand times, and
/// freeing that would overflow the stack. `in_namespace`: it is stored where it could be made to hold itself.
pub(super) fn check_stored(state: &State, value: &Value, in_namespace: bool, depth: usize) -> Result<(), Error> {
    let Some(object) = value.as_object() else { return Ok(()) };
    if context::is_view(value) {
        return Ok(());
    }
    descend(state, value, depth)?;
    if in_namespace && ["::Namespace", "::Loop"].iter().any(|name| object.type_name().ends_with(name)) {
        return Err(failure("a namespace cannot hold a namespace or `loop`"));
    }
    for item in object.try_iter().into_iter().flatten() {
        charge(state, 1, 0)?;
        check_stored(state, &item, in_namespace, depth + 1)?;
        if value.kind() == ValueKind::Map {
            check_stored(state, &value.get_item(&item)?, in_namespace, depth + 1)?;
        }
    }
    Ok(())
}

/// A list for a lazy sequence. Those wrap one another where [`check_stored`] cannot see it.
pub(super) fn eager(state: &State, value: Value) -> Result<Value, Error> {
    if value.kind() == ValueKind::Iterable { filters::list(state, value) } else { Ok(value) }
}

/// The items of a list, or the characters of a text.
pub(super) fn items(state: &State, value: &Value) -> Result<Vec<Value>, Error> {
    Ok(filters::list(state, flat(value)?)?.try_iter()?.collect())
}
