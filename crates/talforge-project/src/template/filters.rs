//! How values are printed, and the filters that differ from MiniJinja's own.

use std::fmt;
use std::sync::Arc;

use minijinja::value::{Kwargs, Object, ObjectRepr, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};
use talforge_config::{go, yaml};

use super::printed::{self, Printed};
use super::trace::Trace;
use super::{Spellings, failure};
use crate::limits;

/// Printing a value is charged a step for this many bytes, so that the limit on steps also bounds memory.
const BYTES_PER_STEP: usize = 16;
/// A node of the tree takes about this many bytes.
const NODE_BYTES: usize = 64;

pub(super) fn install(environment: &mut Environment<'static>, spellings: &Arc<Spellings>) {
    // These would let a string pass for the template's own text.
    for name in ["safe", "escape", "e"] {
        environment.remove_filter(name);
    }
    environment.add_filter("indent", indent);
    environment.add_filter("b64encode", |text: String| go::base64::encode(text));
    environment.add_filter("b64decode", |text: &str| {
        let text = go::base64::decode(text).and_then(|bytes| String::from_utf8(bytes).ok());
        text.ok_or_else(|| failure("b64decode needs base64 of UTF-8 text"))
    });
    let known = Arc::clone(spellings);
    environment.add_filter("tojson", move |state: &State, value: Value| {
        Ok(Value::from_object(Json(to_node(&value, state, &known, 0)?)))
    });
    let known = Arc::clone(spellings);
    environment.set_formatter(move |out, state, value| {
        // A safe string is what a macro printed. Here, an undefined value is an `if` with no `else`.
        if value.is_safe() || value.is_undefined() {
            return Ok(out.write_str(value.as_str().unwrap_or_default())?);
        }
        let node = to_node(value, state, &known, 0)?;
        let text = value.downcast_object_ref::<Json>().map(Json::text);
        Ok(out.write_str(&printed::token(&*Trace::of(state)?, Printed::new(node, text)))?)
    });
}

/// Each node is charged for, since a list that holds another many times is cheap to build and huge to print.
fn to_node(value: &Value, state: &State, spellings: &Spellings, depth: usize) -> Result<yaml::Node, Error> {
    if depth > limits::VALUE_DEPTH {
        return Err(failure(format!("this value is nested more than {} deep", limits::VALUE_DEPTH)));
    }
    state.consume_fuel(((NODE_BYTES + value.as_str().map_or(0, str::len)) / BYTES_PER_STEP) as u64)?;
    if let Some(Json(node)) = value.downcast_object_ref() {
        return Ok(node.clone());
    }
    let inner = |value: &Value| to_node(value, state, spellings, depth + 1);
    Ok(match (value.kind(), value.as_str()) {
        (_, Some(text)) if printed::holds_token(text) => return Err(failure(printed::CHANGED_BLOCK)),
        (_, Some(text)) if spellings.holds(text) => yaml::Node::plain(text),
        (_, Some(text)) => yaml::Node::string(text),
        (ValueKind::Undefined, _) => return Err(Error::new(ErrorKind::UndefinedError, "a part of this is undefined")),
        (ValueKind::None, _) => yaml::Node::null(),
        (ValueKind::Bool, _) => yaml::Node::bool(value.is_true()),
        (ValueKind::Number, _) => yaml::Node::plain(value.to_string()),
        (ValueKind::Seq | ValueKind::Iterable, _) => {
            yaml::Node::seq(value.try_iter()?.checked().map(|item| inner(&item?)).collect::<Result<Vec<_>, _>>()?)
        }
        (ValueKind::Map, _) => {
            let entry = |key: Value| Ok((inner(&key)?, inner(&value.get_item(&key)?)?));
            yaml::Node::new(yaml::Kind::Map(value.try_iter()?.map(entry).collect::<Result<_, Error>>()?))
        }
        (kind, _) => return Err(failure(format!("a value of type {kind} cannot be printed"))),
    })
}

/// What `tojson` gives: the value itself as a whole scalar, as JSON would read there, and JSON inside text.
#[derive(Debug)]
struct Json(yaml::Node);

impl Json {
    fn text(&self) -> String {
        self.0.to_json().to_string()
    }
}

impl Object for Json {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())
    }
}

/// Makes the line breaks and indentation part of the template's text, as the writer of a block scalar expects.
/// Each line is still a value.
fn indent(
    state: &State,
    value: Value,
    width: Option<usize>,
    first: Option<bool>,
    named: Kwargs,
) -> Result<Value, Error> {
    let width = width.or(named.get("width")?).unwrap_or(4);
    let first = first.or(named.get("first")?).unwrap_or(false);
    named.get::<Option<bool>>("blank")?;
    named.assert_all_used()?;
    if value.is_undefined() {
        return Ok(value);
    }
    let text = value.to_string();
    if !value.is_safe() && printed::holds_token(&text) {
        return Err(failure(printed::CHANGED_BLOCK));
    }
    let trace = Trace::of(state)?;
    let mut lines = Vec::new();
    for (number, line) in text.strip_suffix('\n').unwrap_or(&text).split('\n').enumerate() {
        let width = if line.is_empty() || number == 0 && !first { 0 } else { width };
        state.consume_fuel((width.saturating_add(NODE_BYTES + line.len()) / BYTES_PER_STEP) as u64)?;
        let token = || printed::token(&trace, Printed::new(yaml::Node::string(line), None));
        lines.push(" ".repeat(width) + &if value.is_safe() || line.is_empty() { line.to_owned() } else { token() });
    }
    Ok(Value::from_safe_string(lines.join("\n")))
}
