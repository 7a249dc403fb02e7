//! The tree of a YAML document, with the place of every node.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{Dialect, Typed, resolve, yaml11_bool};
use crate::Location;

/// A value as it was written, before any field's type is applied to it.
///
/// The readers, such as [`Self::items`] and [`Self::get`], give nothing for a node of another kind, so a chain of them
/// needs no checks.
#[derive(Clone)]
pub struct Node {
    /// Match on it only to edit: unlike the readers, it does not look through an alias.
    pub kind: Kind,
    /// Where it starts. Comments are tied to this, and it tells whether the value came from a secret source.
    pub location: Location,
    /// Bytes of the source. A block scalar's span starts at its content. Empty for a node that talforge made.
    pub span: Range<usize>,
}

/// What a [`Node`] holds.
#[derive(Clone)]
pub enum Kind {
    /// Null is a scalar too.
    Scalar(Scalar),
    /// A list.
    Seq(Vec<Node>),
    /// In the order written, repeated keys and `<<` included.
    Map(Vec<(Node, Node)>),
    /// `*name`, with the node that has that anchor. All aliases of one anchor share it.
    Alias(Arc<Node>),
}

/// A scalar stays text until a reader asks for its type, so that a text field can take `1.10` as it is.
#[derive(Clone)]
pub struct Scalar {
    /// With quotes, escapes and folding undone.
    pub text: String,
    /// Only a plain scalar can be anything but text, unless a tag says otherwise.
    pub style: Style,
    /// Core tags in their short form, such as `!!str`.
    pub tag: Option<Box<str>>,
}

/// How a scalar is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// With no quotes.
    Plain,
    /// `'text'`
    SingleQuoted,
    /// `"text"`, the only style that has escapes.
    DoubleQuoted,
    /// A block after `|`, whose line breaks are kept.
    Literal,
    /// A block after `>`, whose lines are joined.
    Folded,
}

impl Scalar {
    /// The type that go-yaml gives it where the field does not demand one.
    pub fn typed(&self, dialect: Dialect) -> Typed {
        match self.tag.as_deref() {
            Some("!!float") => match resolve(&self.text, dialect) {
                Typed::Int(number) => Typed::Float(number as f64),
                other => other,
            },
            Some("!!int" | "!!bool" | "!!null" | "!!timestamp") => resolve(&self.text, dialect),
            None | Some("!") if self.style == Style::Plain => resolve(&self.text, dialect),
            _ => Typed::Str,
        }
    }
}

impl Node {
    /// A node that talforge made, which has no place in any file.
    pub fn new(kind: Kind) -> Self {
        Self { kind, location: Location::generated(), span: 0..0 }
    }

    /// Text that stays text, whatever it looks like.
    pub fn string(text: impl Into<String>) -> Self {
        Self::new(Kind::Scalar(Scalar { text: text.into(), style: Style::DoubleQuoted, tag: None }))
    }

    /// A scalar without quotes, whose type follows from its text.
    pub fn plain(text: impl Into<String>) -> Self {
        Self::new(Kind::Scalar(Scalar { text: text.into(), style: Style::Plain, tag: None }))
    }

    /// In decimal.
    pub fn int(number: impl Into<i128>) -> Self {
        Self::plain(number.into().to_string())
    }

    /// `true` or `false`, which every version of YAML reads alike.
    pub fn bool(value: bool) -> Self {
        Self::plain(value.to_string())
    }

    /// Spelled `null`, so that it also prints within brackets.
    pub fn null() -> Self {
        Self::plain("null")
    }

    /// The items keep their places, and the list has none.
    pub fn seq(items: impl IntoIterator<Item = Self>) -> Self {
        Self::new(Kind::Seq(items.into_iter().collect()))
    }

    /// The keys are text, whatever they look like. They keep their order, and repeats are not removed.
    pub fn map<K: Into<String>>(entries: impl IntoIterator<Item = (K, Self)>) -> Self {
        Self::new(Kind::Map(entries.into_iter().map(|(key, value)| (Self::string(key), value)).collect()))
    }

    /// Gives this node and all in it one place.
    pub fn at(mut self, location: &Location) -> Self {
        self.visit_mut(&mut |node| node.location = location.clone());
        self
    }

    /// Calls `visit` on this node, then on all in it, keys included. What an alias stands for becomes a copy.
    pub fn visit_mut(&mut self, visit: &mut impl FnMut(&mut Self)) {
        visit(self);
        match &mut self.kind {
            Kind::Scalar(_) => {}
            Kind::Seq(items) => {
                for item in items {
                    item.visit_mut(visit);
                }
            }
            Kind::Map(entries) => {
                for (key, value) in entries {
                    key.visit_mut(visit);
                    value.visit_mut(visit);
                }
            }
            Kind::Alias(target) => Arc::make_mut(target).visit_mut(visit),
        }
    }

    /// What an alias stands for, or this node. All the readers below look through aliases.
    pub fn target(&self) -> &Self {
        match &self.kind {
            Kind::Alias(target) => target.target(),
            _ => self,
        }
    }

    /// None for lists and maps. Null is a scalar.
    pub fn scalar(&self) -> Option<&Scalar> {
        match &self.target().kind {
            Kind::Scalar(scalar) => Some(scalar),
            _ => None,
        }
    }

    /// A scalar as it was written, so `1.10` stays `1.10`. None for null, lists and maps.
    pub fn text(&self) -> Option<&str> {
        if self.is_null() { None } else { self.scalar().map(|scalar| scalar.text.as_str()) }
    }

    /// None for lists and maps.
    pub fn typed(&self) -> Option<Typed> {
        self.scalar().map(|scalar| scalar.typed(Dialect::NEUTRAL))
    }

    /// Also true for `~`, and for a key with no value. Empty text in quotes is not null.
    pub fn is_null(&self) -> bool {
        self.typed() == Some(Typed::Null)
    }

    /// Whether this is a list, even an empty one.
    pub fn is_seq(&self) -> bool {
        matches!(self.target().kind, Kind::Seq(_))
    }

    /// Whether this is a map, even an empty one.
    pub fn is_map(&self) -> bool {
        matches!(self.target().kind, Kind::Map(_))
    }

    /// Also takes YAML 1.1's `yes`, `no`, `on` and `off`, as Go does for a bool field.
    pub fn as_bool(&self) -> Option<bool> {
        match self.typed()? {
            Typed::Bool(value) => Some(value),
            Typed::Str => yaml11_bool(self.text()?),
            _ => None,
        }
    }

    /// In any of Go's spellings, such as `0x10` and `0644`. None for quoted text, and for what does not fit.
    pub fn as_int(&self) -> Option<i64> {
        match self.typed()? {
            Typed::Int(number) => number.try_into().ok(),
            _ => None,
        }
    }

    /// Empty unless this is a list.
    pub fn items(&self) -> &[Self] {
        match &self.target().kind {
            Kind::Seq(items) => items,
            _ => &[],
        }
    }

    /// Empty unless this is a map.
    pub fn entries(&self) -> &[(Self, Self)] {
        match &self.target().kind {
            Kind::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Whether this is the key `<<`.
    pub fn is_merge_key(&self) -> bool {
        matches!(&self.kind, Kind::Scalar(Scalar { text, style: Style::Plain, .. }) if text == "<<")
    }

    /// The entries with `<<` applied: the map's own first, then those that it merges in and lacks.
    pub fn merged_entries(&self) -> Vec<&(Self, Self)> {
        let (merges, mut entries): (Vec<_>, Vec<_>) = self.entries().iter().partition(|(key, _)| key.is_merge_key());
        if !merges.is_empty() {
            let mut seen: std::collections::HashSet<_> = entries.iter().map(|(key, _)| key.text()).collect();
            let maps = merges.into_iter().flat_map(|(_, value)| std::iter::once(value).chain(value.items()));
            entries.extend(maps.flat_map(Self::merged_entries).filter(|(key, _)| seen.insert(key.text())));
        }
        entries
    }

    /// Fails if this is a map that has a key twice. The message leaves the key out, since it may be a secret.
    pub fn check_unique_keys(&self) -> Result<(), crate::Diagnostic> {
        let mut seen = std::collections::HashMap::new();
        for (key, _) in self.entries() {
            if let Some(first) = key.scalar().and_then(|name| seen.insert(&name.text, &key.location)) {
                let error = crate::Diagnostic::error(crate::Code::REPEATED_KEY, "this key is set twice");
                return Err(error.at(&key.location).also(first, "first set here"));
            }
        }
        Ok(())
    }

    /// The first value under `key`, also through `<<`.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let is_wanted = |entry: &&(Self, Self)| entry.0.scalar().is_some_and(|scalar| scalar.text == key);
        let merged = || self.merged_entries().into_iter().find(is_wanted);
        self.entries().iter().find(is_wanted).or_else(merged).map(|(_, value)| value)
    }

    /// What to call this node in a message, without quoting it.
    pub fn describe(&self) -> &'static str {
        match self.typed() {
            None if self.is_seq() => "a list",
            None => "a map",
            Some(Typed::Null) => "nothing",
            Some(Typed::Bool(_)) => "true or false",
            Some(Typed::Int(_)) => "a whole number",
            Some(Typed::Float(_)) => "a fraction",
            Some(Typed::Timestamp(_)) => "a date",
            Some(Typed::Str) => "text",
        }
    }
}

/// Shows no values: they may be secret.
impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.describe(), self.location)
    }
}
