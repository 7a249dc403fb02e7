//! `vars`: the maps of the top level, groups, node and secret files, merged by key as they are read.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Enumerator, Object, ValueKind};
use talforge_config::yaml::{self, Typed};

use super::trace::{self, Masking, Reads};
use super::values::Spelled;

/// Widest first. Nodes share the layers that they have in common.
#[derive(Clone, Default)]
pub(crate) struct Vars(pub Vec<Arc<Layer>>);

/// One `vars` map, or one file of `secretVars`.
pub(crate) struct Layer {
    real: Value,
    /// The same, with another value for each secret.
    masked: Value,
    /// The names under which something is secret.
    secret: HashSet<String>,
    /// Its secrets are placeholders.
    locked: bool,
    /// It is that of a store that was not asked, and so may have any name.
    is_unknown: bool,
}

impl Layer {
    /// For a value of a store that was not asked. It is valid base64, which many secret fields have to be.
    pub const PLACEHOLDER: &str = "placeholder0";

    pub fn new(map: &yaml::Node, locked: bool) -> Self {
        let entries = map.merged_entries();
        let secret: HashSet<String> =
            entries.iter().filter(|(_, value)| holds_secret(value)).map(|(key, _)| key_text(key).to_owned()).collect();
        let real = convert(map, Masking::Real);
        let masked = if secret.is_empty() { real.clone() } else { convert(map, Masking::Masked) };
        Self { real, masked, secret, locked, is_unknown: false }
    }

    pub fn unknown() -> Self {
        Self { is_unknown: true, ..Self::new(&yaml::Node::map::<&str>([]), true) }
    }

    fn map(&self, masking: Masking) -> &Value {
        match masking {
            Masking::Real => &self.real,
            Masking::Masked => &self.masked,
        }
    }
}

fn key_text(key: &yaml::Node) -> &str {
    key.scalar().map_or("", |scalar| &scalar.text)
}

fn holds_secret(node: &yaml::Node) -> bool {
    node.scalar().is_some() && node.target().location.source.is_secret()
        || node.items().iter().any(holds_secret)
        || node.entries().iter().any(|(_, value)| holds_secret(value))
}

fn convert(node: &yaml::Node, masking: Masking) -> Value {
    let (Some(typed), text) = (node.typed(), node.text().unwrap_or_default()) else {
        if node.is_seq() {
            return node.items().iter().map(|item| convert(item, masking)).collect::<Vec<_>>().into();
        }
        let entries = node.merged_entries().into_iter();
        return Value::from_pairs(entries.map(|(key, value)| (key_text(key), convert(value, masking))));
    };
    let masked = masking == Masking::Masked && node.target().location.source.is_secret();
    match typed {
        Typed::Null => ().into(),
        // A masked boolean or integer keeps its type, so that a template that calculates with it still runs.
        Typed::Bool(value) => (value != masked).into(),
        Typed::Int(number) if masked => (!number).into(),
        _ if masked => super::context::mask(text),
        Typed::Int(number) if number.to_string() == text => i64::try_from(number).map_or(number.into(), Value::from),
        Typed::Float(number) if Value::from(number).to_string() == text => number.into(),
        Typed::Int(number) => spelled(text, number.into()),
        Typed::Float(number) => spelled(text, number.into()),
        Typed::Timestamp(_) | Typed::Str => text.into(),
    }
}

fn spelled(text: &str, number: Value) -> Value {
    let digits = text.trim_start_matches(['-', '+']);
    let may_be_octal = digits.starts_with('0') && digits.len() > 1 && digits.bytes().all(|byte| byte.is_ascii_digit());
    Value::from_object(Spelled { text: text.into(), number: (!may_be_octal).then_some(number) })
}

/// Whether this is `vars` or a map in it.
pub(super) fn is_view(value: &Value) -> bool {
    value.downcast_object_ref::<Root>().is_some() || value.downcast_object_ref::<Overlay>().is_some()
}

fn lookup(map: &Value, key: &Value) -> Option<Value> {
    map.as_object()?.get_value(key)
}

impl Vars {
    /// `is_own`: these are the vars of the node that is being rendered, so its result depends on which are read.
    pub(super) fn value(&self, is_own: bool) -> Value {
        let masking = trace::masking();
        let maps = Overlay(self.0.iter().map(|layer| layer.map(masking).clone()).collect());
        Value::from_object(Root { vars: self.clone(), maps, is_own })
    }

    /// The addresses of the layers that decide what `reads` gives.
    pub(super) fn layers_behind(&self, reads: &Reads) -> Vec<usize> {
        let matters = |layer: &&Arc<Layer>| {
            layer.is_unknown
                || reads.var_names
                || reads.vars.iter().any(|name| lookup(&layer.real, &name.into()).is_some())
        };
        self.0.iter().filter(matters).map(|layer| Arc::as_ptr(layer).addr()).collect()
    }
}

/// Maps, widest first, seen as one.
struct Overlay(Vec<Value>);

impl Overlay {
    fn get(&self, key: &Value) -> Option<Value> {
        // `vars.rack[3]` finds the key `3`.
        let key = if key.is_number() { Value::from(key.to_string()) } else { key.clone() };
        let mut found = self.0.iter().rev().filter_map(|map| lookup(map, &key));
        let narrowest = found.next()?;
        if narrowest.kind() != ValueKind::Map {
            return Some(narrowest);
        }
        // Anything but a map replaces all that is wider, so the merge stops there.
        let mut maps = vec![narrowest];
        maps.extend(found.take_while(|value| value.kind() == ValueKind::Map));
        maps.reverse();
        Some(Value::from_object(Self(maps)))
    }

    fn keys(&self) -> Enumerator {
        let mut seen = HashSet::new();
        let keys = self.0.iter().filter_map(|map| map.try_iter().ok()).flatten();
        Enumerator::Values(keys.filter(|key| seen.insert(key.to_string())).collect())
    }
}

impl Object for Overlay {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get(key)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.keys()
    }
}

/// `vars` itself. Reads are noted only here, so they are known by their top-level name alone.
struct Root {
    vars: Vars,
    maps: Overlay,
    is_own: bool,
}

impl Object for Root {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.to_string();
        for layer in self.vars.0.iter().filter(|layer| layer.secret.contains(&name)) {
            trace::note_secret(layer.locked);
        }
        if self.is_own {
            trace::with(|trace| trace.reads.vars.insert(name));
        }
        self.maps.get(key).or_else(|| self.vars.0.iter().any(|layer| layer.is_unknown).then(placeholder))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        trace::with(|trace| trace.reads.var_names |= self.is_own);
        self.maps.keys()
    }
}

/// Stands in for a value of a store that was not asked.
fn placeholder() -> Value {
    trace::note_secret(true);
    trace::with(|trace| trace.reads.guess = true);
    match trace::masking() {
        Masking::Real => Layer::PLACEHOLDER.into(),
        Masking::Masked => super::context::mask(Layer::PLACEHOLDER),
    }
}

impl fmt::Debug for Overlay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("vars")
    }
}

impl fmt::Debug for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.maps.fmt(f)
    }
}
