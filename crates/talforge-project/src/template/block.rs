//! Text that remembers which of it the template wrote, and which of it were values.
//!
//! To an expression, what a macro or a `set` block gives is its text. When it is printed, the template's own part of
//! that is read as YAML, and the values stay values. So a macro can give structure, and still no value can.

use std::fmt;
use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr};
use minijinja::{Error, State, Value};
use talforge_config::yaml::Node;

use super::printed::{Form, Printed};
use super::texts::Place;
use super::{charge, failure, trace};

#[derive(Clone)]
pub(super) struct Part {
    /// None for what an expression made, until it is printed.
    pub place: Option<Place>,
    pub content: Content,
}

#[derive(Clone)]
pub(super) enum Content {
    /// The template's own text.
    Own(String),
    Value(Arc<Printed>),
}

impl Part {
    pub fn value(printed: Printed) -> Self {
        Self { place: None, content: Content::Value(Arc::new(printed)) }
    }

    pub fn string(text: &str) -> Self {
        Self::value(Printed::new(Node::string(text), Form::Typed))
    }

    /// None for a null.
    pub fn text(&self) -> Option<std::borrow::Cow<'_, str>> {
        match &self.content {
            Content::Own(text) => Some(text.into()),
            Content::Value(value) => value.as_text(),
        }
    }
}

pub(super) struct Block {
    /// A string. None if a part is a null, which can be printed as a whole value but has no text.
    text: Option<Value>,
    pub parts: Vec<Part>,
}

impl Block {
    /// A filter works `text` out from the whole, so it need not be the sum of the parts.
    pub fn value(state: &State, text: Option<Value>, parts: Vec<Part>) -> Result<Value, Error> {
        charge(state, parts.len(), text.as_ref().and_then(Value::as_str).map_or(0, str::len))?;
        Ok(Value::from_object(Self { text, parts }))
    }

    pub fn text(&self) -> Result<&Value, Error> {
        self.text.as_ref().ok_or_else(super::values::null_in_text)
    }
}

impl Object for Block {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.text.as_ref()?.get_item(key).ok().filter(|item| !item.is_undefined())
    }

    fn is_true(self: &Arc<Self>) -> bool {
        self.text.as_ref().is_none_or(Value::is_true)
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text.as_ref().and_then(Value::as_str).unwrap_or_default())
    }
}

// It may hold a secret.
impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("block")
    }
}

/// Puts a [`Block`] together.
pub(super) struct Builder {
    text: Option<String>,
    parts: Vec<Part>,
}

impl Builder {
    pub fn new() -> Self {
        Self { text: Some(String::new()), parts: Vec::new() }
    }

    pub fn part(&mut self, state: &State, part: Part) -> Result<(), Error> {
        self.append(state, part.text().as_deref())?;
        self.push(part);
        Ok(())
    }

    pub fn block(&mut self, state: &State, block: &Block, place: Option<Place>) -> Result<(), Error> {
        charge(state, block.parts.len(), 0)?;
        self.append(state, block.text.as_ref().and_then(Value::as_str))?;
        for part in &block.parts {
            charge(state, 0, if let Content::Own(text) = &part.content { text.len() } else { 0 })?;
            self.push(Part { place: part.place.or(place), content: part.content.clone() });
        }
        Ok(())
    }

    fn append(&mut self, state: &State, more: Option<&str>) -> Result<(), Error> {
        charge(state, 1, more.map_or(0, str::len))?;
        self.text = self.text.take().zip(more).map(|(text, more)| text + more);
        Ok(())
    }

    /// Blank text needs no place of its own. A loop that skips most nodes would otherwise leave a part for each.
    fn push(&mut self, part: Part) {
        match (self.parts.last_mut().map(|last| &mut last.content), &part.content) {
            (Some(Content::Own(last)), Content::Own(text)) if text.trim().is_empty() => last.push_str(text),
            _ => self.parts.push(part),
        }
    }

    pub fn ends_line(&self) -> bool {
        matches!(self.parts.last().map(|part| &part.content), Some(Content::Own(text)) if text.ends_with('\n'))
    }

    pub fn finish(self) -> Value {
        Value::from_object(Block { text: self.text.map(Value::from), parts: self.parts })
    }
}

/// What one stretch of own text or one `{{ }}` printed.
#[derive(Clone)]
pub(super) enum Output {
    Part(Part),
    Block(Arc<Block>, Place),
}

/// Keeps `output`, and gives what MiniJinja is to write for it: its number and a semicolon.
pub(super) fn print(output: Output) -> Value {
    let number = trace::with(|trace| {
        trace.outputs.push(output);
        trace.outputs.len() - 1
    });
    Value::from_safe_string(format!("{number};"))
}

/// The outputs for which MiniJinja wrote `written`.
pub(super) fn outputs<'a>(written: &'a str, all: &'a [Output]) -> impl Iterator<Item = &'a Output> {
    written.split_terminator(';').filter_map(|number| all.get(number.parse::<usize>().ok()?))
}

/// Turns what MiniJinja captured, which it marks as safe, into a block. Anything else passes.
pub(super) fn from_capture(state: &State, value: Value) -> Result<Value, Error> {
    let (true, Some(written)) = (value.is_safe(), value.as_str()) else { return Ok(value) };
    trace::with(|trace| {
        let mut builder = Builder::new();
        for output in outputs(written, &trace.outputs) {
            match output {
                Output::Part(part) => builder.part(state, part.clone())?,
                Output::Block(block, place) => builder.block(state, block, Some(*place))?,
            }
        }
        Ok(builder.finish())
    })
}

/// The error for a value that reached the output without passing [`print`], which the rewrite rules out.
pub(super) fn unprinted() -> Error {
    failure("this cannot be printed")
}
