//! Decoded values. They never change, so configs share all that they have in common.

use std::sync::Arc;

use crate::Location;
use crate::pack::Shape;

/// Data with its origin and history. It does not know its type: that is a [`Shape`], which walks beside it.
#[derive(Clone)]
pub(crate) struct Value(Arc<Inner>);

struct Inner {
    data: Data,
    location: Location,
    /// The value that a patch overwrote with this one, which may have replaced another in turn.
    replaced: Option<Value>,
}

#[derive(Clone)]
pub(crate) enum Data {
    Null,
    Bool(bool),
    /// Wide enough for both of Go's `int64` and `uint64`.
    Int(i128),
    Float(f64),
    /// Also enums and most codecs, as they print.
    Text(Arc<str>),
    /// Printed without quotes: a date, or a scalar under an unknown field.
    Plain(Arc<str>),
    /// A string that is no UTF-8, in base64.
    Binary(Arc<str>),
    List(Vec<Value>),
    /// Sorted by key.
    Map(Vec<(Key, Value)>),
    Struct(Fields),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub text: Arc<str>,
    /// False for a number, bool or the like, which only free-form values can have as a key.
    pub is_string: bool,
}

/// Only the fields of a struct that were written. Most structs have many and set few.
#[derive(Clone, Default)]
pub(crate) struct Fields {
    /// By position in the pack's struct, in order.
    pub known: Vec<(usize, Value)>,
    /// A map of the fields that the pack lacks.
    pub unknown: Option<Value>,
}

impl Value {
    pub fn new(data: Data, location: &Location) -> Self {
        Self(Arc::new(Inner { data, location: location.clone(), replaced: None }))
    }

    pub fn data(&self) -> &Data {
        &self.0.data
    }

    pub fn location(&self) -> &Location {
        &self.0.location
    }

    pub fn replaced(&self) -> Option<&Self> {
        self.0.replaced.as_ref()
    }

    /// The same value, remembering that it took the place of `old`.
    pub fn replacing(&self, old: Option<&Self>) -> Self {
        match old {
            None => self.clone(),
            Some(old) => Self(Arc::new(Inner {
                data: self.data().clone(),
                location: self.location().clone(),
                replaced: Some(old.clone()),
            })),
        }
    }

    /// Other contents in the same place.
    pub fn with(&self, data: Data) -> Self {
        Self(Arc::new(Inner { data, location: self.location().clone(), replaced: self.0.replaced.clone() }))
    }

    /// Whether both are one allocation. Equal values that were made apart are not.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether both hold the same data, wherever it came from. Two values that are not alike may still print alike.
    pub fn is_alike(&self, other: &Self) -> bool {
        fn pairwise<T>(left: &[T], right: &[T], is_alike: impl Fn(&T, &T) -> bool) -> bool {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| is_alike(left, right))
        }
        match (self.data(), other.data()) {
            _ if self.is(other) => true,
            (Data::Null, Data::Null) => true,
            (Data::Bool(a), Data::Bool(b)) => a == b,
            (Data::Int(a), Data::Int(b)) => a == b,
            (Data::Float(a), Data::Float(b)) => a.to_bits() == b.to_bits(),
            (Data::Text(a), Data::Text(b)) | (Data::Plain(a), Data::Plain(b)) | (Data::Binary(a), Data::Binary(b)) => {
                a == b
            }
            (Data::List(a), Data::List(b)) => pairwise(a, b, Self::is_alike),
            (Data::Map(a), Data::Map(b)) => pairwise(a, b, |a, b| a.0 == b.0 && a.1.is_alike(&b.1)),
            (Data::Struct(a), Data::Struct(b)) => {
                pairwise(&a.known, &b.known, |a, b| a.0 == b.0 && a.1.is_alike(&b.1))
                    && pairwise(a.unknown.as_slice(), b.unknown.as_slice(), Self::is_alike)
            }
            _ => false,
        }
    }

    /// None for a null, which stands for Go's nil or zero.
    pub fn present(&self) -> Option<&Self> {
        (!matches!(self.data(), Data::Null)).then_some(self)
    }

    /// Empty for anything else, as `items`, `entries` and `fields` are, so that lookups chain without checks.
    pub fn text(&self) -> &str {
        match self.data() {
            Data::Text(text) | Data::Plain(text) | Data::Binary(text) => text,
            _ => "",
        }
    }

    pub fn items(&self) -> &[Self] {
        match self.data() {
            Data::List(items) => items,
            _ => &[],
        }
    }

    /// A map's entries, or a struct's unknown fields.
    pub fn entries(&self) -> &[(Key, Self)] {
        match self.data() {
            Data::Map(entries) => entries,
            Data::Struct(Fields { unknown: Some(unknown), .. }) => unknown.entries(),
            _ => &[],
        }
    }

    /// The index of a key in [`Self::entries`].
    pub fn position(&self, key: &str) -> Option<usize> {
        self.entries().binary_search_by(|(candidate, _)| (*candidate.text).cmp(key)).ok()
    }

    pub fn fields(&self) -> &Fields {
        const NONE: &Fields = &Fields { known: Vec::new(), unknown: None };
        match self.data() {
            Data::Struct(fields) => fields,
            _ => NONE,
        }
    }

    /// A struct's field, unless it is unset.
    pub fn field(&self, shape: &Shape, name: &str) -> Option<&Self> {
        self.fields().get(shape.field(name)?.0)?.present()
    }
}

impl Fields {
    pub fn get(&self, position: usize) -> Option<&Value> {
        self.known.iter().find(|(candidate, _)| *candidate == position).map(|(_, value)| value)
    }

    /// None unsets the field.
    pub fn set(&mut self, position: usize, value: Option<Value>) {
        match (self.known.binary_search_by_key(&position, |(position, _)| *position), value) {
            (Ok(index), Some(value)) => self.known[index].1 = value,
            (Ok(index), None) => drop(self.known.remove(index)),
            (Err(index), Some(value)) => self.known.insert(index, (position, value)),
            (Err(_), None) => {}
        }
    }
}
