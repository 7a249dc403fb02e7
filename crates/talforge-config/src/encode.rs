//! What Go's marshaller makes of a value: which fields it leaves out, and how scalars read.

use std::borrow::Cow;
use std::cmp::Ordering;

use crate::pack::{Codec, ListRule, Shape};
use crate::path::keys_of;
use crate::value::{Data, Key, Value};
use crate::yaml::{Emitter, Kind, Node, Quoting, Scalar, Slot, Style, natural_order};
use crate::{Location, go};

/// A value, which may be unset, with its type.
#[derive(Clone, Copy)]
pub(crate) struct Shaped<'a> {
    pub shape: &'static Shape,
    pub value: Option<&'a Value>,
    /// Holds for everything below a secret field too.
    pub is_secret: bool,
}

pub(crate) type Entry<'a> = (&'a str, Quoting, Shaped<'a>);

/// One level of a value as it prints. Printing, views and list keys all go through it, so they cannot disagree.
pub(crate) enum Form<'a> {
    Scalar(Cow<'a, str>, Quoting),
    Binary(&'a str),
    List(Vec<Shaped<'a>>),
    Map(Vec<Entry<'a>>),
}

/// The tag that marks secrets in the trees that only redaction and diffs see.
pub(crate) const SECRET_TAG: &str = "!secret";

impl<'a> Shaped<'a> {
    pub fn new(shape: &'static Shape, value: Option<&'a Value>) -> Self {
        Self { shape, value: value.and_then(Value::present), is_secret: false }
    }

    fn child(self, shape: &'static Shape, value: Option<&'a Value>, is_secret: bool) -> Self {
        Self { is_secret: self.is_secret || is_secret, ..Self::new(shape, value) }
    }

    /// The field at a position in the pack's struct.
    pub fn field(self, position: usize) -> Self {
        let field = &self.shape.fields()[position];
        self.child(field.shape, self.value.and_then(|value| value.fields().get(position)), field.is_secret)
    }

    /// An item of this list, or a value of this map or among this struct's unknown fields.
    pub fn element(self, key: &str, value: Option<&'a Value>) -> Self {
        let shape = self.shape.element().unwrap_or(&Shape::Unknown);
        // Such as the keys of an etcd encryption config. Nobody knows what an unknown field holds.
        let is_secret = match shape {
            Shape::Any => matches!(key, "secret" | "password" | "token" | "privateKey"),
            shape => matches!(shape, Shape::Unknown),
        };
        self.child(shape, value, is_secret)
    }

    /// Whether `omitempty` leaves it out.
    pub fn is_zero(self) -> bool {
        let Some(value) = self.value else { return true };
        match (self.shape, value.data()) {
            // go-yaml asks a type's own `IsZero` first, even through a pointer. Any other pointer is zero only if nil.
            (Shape::Pointer(target @ Shape::Struct(inner)), _) if !inner.zero_without.is_empty() => {
                Self { shape: target, ..self }.is_zero()
            }
            (Shape::Pointer(_) | Shape::List(_, ListRule::PrintEmpty), _) => false,
            (Shape::Struct(definition), _) if !definition.zero_without.is_empty() => {
                let at = |shaped: Self, name| shaped.shape.field(name).map(|(position, _)| shaped.field(position));
                definition.zero_without.iter().all(|path| keys_of(path).try_fold(self, at).is_none_or(Self::is_zero))
            }
            (_, Data::Struct(fields)) => {
                fields.unknown.is_none() && fields.known.iter().all(|&(position, _)| self.field(position).is_zero())
            }
            (shape, Data::Text(text)) => **text == *zero_text(shape),
            (_, Data::Bool(is_true)) => !is_true,
            (_, Data::Int(number)) => *number == 0,
            (_, Data::Float(number)) => *number == 0.0,
            (_, Data::List(items)) => items.is_empty(),
            (_, Data::Map(entries)) => entries.is_empty(),
            (_, Data::Null | Data::Plain(_) | Data::Binary(_)) => false,
        }
    }

    /// An unset value prints as Go's zero of its type: `null` only for a pointer, and else `[]`, `{}`, `0` or `""`.
    pub fn form(self) -> Form<'a> {
        let plain = |text: Cow<'a, str>| Form::Scalar(text, Quoting::Never);
        match (self.shape.target(), self.value.map(Value::data)) {
            (_, None) if matches!(self.shape, Shape::Pointer(_)) => plain("null".into()),
            (Shape::Struct(_), _) => Form::Map(self.struct_entries()),
            (Shape::Map(_) | Shape::Arguments | Shape::FreeForm, _) | (_, Some(Data::Map(_))) => {
                Form::Map(self.map_entries())
            }
            (Shape::List(..), _) | (_, Some(Data::List(_))) => Form::List(
                self.value.map_or(&[][..], Value::items).iter().map(|item| self.element("", Some(item))).collect(),
            ),
            (Shape::Codec(Codec::FileMode), Some(Data::Int(mode))) => plain(format!("0o{mode:o}").into()),
            (Shape::Argument, Some(Data::Text(text))) => Form::Scalar((**text).into(), Quoting::StringNode),
            (_, Some(Data::Text(text))) => Form::Scalar((**text).into(), Quoting::String),
            (_, Some(Data::Plain(text))) => plain((**text).into()),
            (_, Some(Data::Binary(base64))) => Form::Binary(base64),
            (_, Some(Data::Bool(is_true))) => plain(if *is_true { "true" } else { "false" }.into()),
            (_, Some(Data::Int(number))) => plain(number.to_string().into()),
            (_, Some(Data::Float(number))) => plain(go::float::format(*number).into()),
            (Shape::Codec(Codec::FileMode), _) => plain("0o0".into()),
            (Shape::Int { .. } | Shape::Codec(Codec::PortRange), _) => plain("0".into()),
            (Shape::Bool, _) => plain("false".into()),
            (Shape::Any | Shape::Unknown | Shape::Argument, _) => plain("null".into()),
            (shape, _) => Form::Scalar(zero_text(shape).into(), Quoting::String),
        }
    }

    /// In the order of the Go struct, and then the fields that the pack lacks.
    fn struct_entries(self) -> Vec<Entry<'a>> {
        let mut set = self.value.map_or(&[][..], |value| &value.fields().known).iter().peekable();
        let mut entries = Vec::with_capacity(set.len() + 2);
        for (position, field) in self.shape.fields().iter().enumerate() {
            let value = set.next_if(|(next, _)| *next == position).map(|(_, value)| value);
            let child = self.child(field.shape, value, field.is_secret);
            if !(field.omits_empty && child.is_zero()) {
                entries.push((field.name, Quoting::Never, child));
            }
        }
        entries.extend(self.map_entries());
        entries
    }

    /// In go-yaml's order, in which `k9` comes before `k10`. Values keep their entries in byte order, for lookups.
    fn map_entries(self) -> Vec<Entry<'a>> {
        let entries: Vec<_> = self.value.map_or(&[][..], Value::entries).iter().collect();
        let entry = |(key, value): &'a (Key, Value)| {
            let quoting = if key.is_string { Quoting::String } else { Quoting::Never };
            (&*key.text, quoting, self.element(&key.text, Some(value)))
        };
        sorted(entries, &|a, b| key_order(&a.0, &b.0).is_le()).into_iter().map(entry).collect()
    }

    pub fn emit(self, emitter: &mut Emitter, slot: Slot) {
        let emit = |emitter: &mut Emitter, child: Self, slot| child.emit(emitter, slot);
        match self.form() {
            Form::Scalar(text, quoting) => emitter.scalar(slot, &text, quoting),
            Form::Binary(base64) => emitter.binary(slot, base64),
            Form::List(items) => emitter.seq(slot, items, emit),
            Form::Map(entries) => emitter.map(slot, entries, emit),
        }
    }

    /// The tree that would be printed. What is unset takes the place of its parent.
    pub fn to_node(self, parent: &Location, mark_secrets: bool) -> Node {
        let location = self.value.map_or(parent, Value::location);
        let node = |kind, location: &Location| Node { kind, location: location.clone(), span: 0..0 };
        let scalar = |text: &str, quoting, tag: Option<&str>| {
            let style = if quoting == Quoting::Never { Style::Plain } else { Style::DoubleQuoted };
            Kind::Scalar(Scalar { text: text.to_owned(), style, tag: tag.map(Into::into) })
        };
        let mark = (mark_secrets && self.is_secret && !self.is_zero()).then_some(SECRET_TAG);
        let kind = match self.form() {
            Form::Scalar(text, quoting) => scalar(&text, quoting, mark),
            Form::Binary(base64) => scalar(base64, Quoting::String, mark.or(Some("!!binary"))),
            Form::List(items) => {
                Kind::Seq(items.into_iter().map(|item| item.to_node(location, mark_secrets)).collect())
            }
            Form::Map(entries) => {
                let entry = |(key, quoting, child): Entry<'_>| {
                    let value = child.to_node(location, mark_secrets);
                    (node(scalar(key, quoting, None), &value.location), value)
                };
                Kind::Map(entries.into_iter().map(entry).collect())
            }
        };
        node(kind, location)
    }
}

/// How Go's zero prints, for the types that are kept as text.
pub(crate) fn zero_text(shape: &Shape) -> &'static str {
    match shape {
        Shape::Enum(enumeration) => enumeration.zero,
        Shape::Codec(Codec::Duration) => "0s",
        Shape::Codec(Codec::DiskSize) => "0 B",
        _ => "",
    }
}

/// Numbers and bools by value, then other keys, then strings.
fn key_order(left: &Key, right: &Key) -> Ordering {
    let number = |key: &Key| key.text.parse().or_else(|_| key.text.parse::<bool>().map(f64::from)).unwrap_or(f64::MAX);
    match (left.is_string, right.is_string) {
        (true, true) => natural_order(&left.text, &right.text),
        (false, false) => number(left).total_cmp(&number(right)),
        (left, right) => left.cmp(&right),
    }
}

/// A merge sort. Go's key order is not quite transitive, which the standard sort may answer with a panic.
fn sorted<T>(mut items: Vec<T>, in_order: &impl Fn(&T, &T) -> bool) -> Vec<T> {
    if items.is_sorted_by(in_order) {
        return items;
    }
    let mut right = sorted(items.split_off(items.len() / 2), in_order).into_iter().peekable();
    let mut merged = Vec::with_capacity(items.len() + right.len());
    for item in sorted(items, in_order) {
        merged.extend(std::iter::from_fn(|| right.next_if(|next| !in_order(&item, next))));
        merged.push(item);
    }
    merged.extend(right);
    merged
}
