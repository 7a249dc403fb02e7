//! Reading a config's values.

use crate::encode::{Form, Shaped, zero_text};
use crate::pack::Shape;
use crate::path::{Path, keys_of};
use crate::value::{Data, Value};
use crate::yaml::Node;
use crate::{Document, Location};

/// A cursor on a value that may be unset, so that a chain of lookups needs no checks.
///
/// It sees what Talos sees once the config is printed: a field that printing leaves out is unset.
#[derive(Clone, Copy)]
pub struct View<'a> {
    document: &'a Document,
    shaped: Shaped<'a>,
    /// This value as it was written, or its nearest parent that was.
    nearest: &'a Value,
    /// The fields from `nearest` down to here.
    ///
    /// Only [`Self::path`] needs them. A fixed array keeps a view `Copy`; names past the fourth are left out.
    below: [Option<&'static &'static str>; 4],
}

impl<'a> View<'a> {
    pub(crate) fn of(document: &'a Document) -> Self {
        Self { document, shaped: document.shaped(), nearest: document.value(), below: [None; 4] }
    }

    #[inline]
    fn step(self, shaped: Shaped<'a>, written: Option<&'a Value>, name: Option<&'static &'static str>) -> Self {
        let mut next = Self { shaped, ..self };
        match written {
            Some(value) => (next.nearest, next.below) = (value, [None; 4]),
            None => {
                if let Some(slot) = next.below.iter_mut().find(|slot| slot.is_none()) {
                    *slot = name;
                }
            }
        }
        next
    }

    /// Follows keys that are joined by dots.
    ///
    /// A key that the release lacks reads as unset, so that one rule can serve every release. So does a mistyped one.
    pub fn get(self, path: &str) -> Self {
        keys_of(path).fold(self, Self::key)
    }

    /// Follows one field or map key, which may hold dots.
    #[inline]
    pub fn key(self, key: &str) -> Self {
        let Some((position, field)) = self.shaped.shape.field(key) else {
            let written = self.shaped.value.and_then(|map| Some(&map.entries()[map.position(key)?].1));
            return self.step(self.shaped.element(key, written), written, None);
        };
        let mut child = self.shaped.field(position);
        let written = child.value;
        if field.omits_empty && child.is_zero() {
            child.value = None;
        }
        self.step(child, written, Some(&field.name))
    }

    /// Whether one release decoded both to the same data. It allocates nothing, so comparisons ask it first.
    pub(crate) fn is_alike(self, other: View<'_>) -> bool {
        std::ptr::eq(self.shaped.shape, other.shaped.shape)
            && self.shaped.value.zip(other.shaped.value).is_some_and(|(own, other)| own.is_alike(other))
    }

    /// The document that this value lies in, or would lie in.
    pub fn document(self) -> &'a Document {
        self.document
    }

    /// Its type in the pack. [`Shape::Unknown`] under a key that the pack lacks.
    pub fn shape(self) -> &'static Shape {
        self.shaped.shape
    }

    /// False for a null too.
    pub fn is_set(self) -> bool {
        self.shaped.value.is_some()
    }

    /// Unset, empty, false or 0. A pointer that is set is never zero.
    pub fn is_zero(self) -> bool {
        self.shaped.is_zero()
    }

    /// Whether this is, or lies in, a field that holds secrets.
    pub fn is_secret(self) -> bool {
        self.shaped.is_secret
    }

    /// Text as it prints. Empty for what is unset, and for numbers, bools and collections.
    pub fn str(self) -> &'a str {
        self.shaped.value.map_or("", Value::text)
    }

    /// Like [`Self::str`], but an unset enum or duration gives the name of its zero.
    pub fn str_or_zero(self) -> &'a str {
        self.shaped.value.map_or(zero_text(self.shaped.shape.target()), Value::text)
    }

    /// 0 unless this is a whole number. One past `i64` gives the nearest that fits.
    pub fn int(self) -> i64 {
        match self.shaped.value.map(Value::data) {
            Some(&Data::Int(number)) => number.clamp(i64::MIN.into(), i64::MAX.into()) as i64,
            _ => 0,
        }
    }

    /// False unless this is the bool true. Ask [`Self::is_set`] where Talos's default is true.
    pub fn bool(self) -> bool {
        matches!(self.shaped.value.map(Value::data), Some(Data::Bool(true)))
    }

    /// For code that must tell the types of free-form values apart. None if it is unset.
    pub(crate) fn data(self) -> Option<&'a Data> {
        self.shaped.value.map(Value::data)
    }

    /// A list's items; none for anything else.
    pub fn items(self) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator + Clone {
        let items = self.shaped.value.map_or(&[][..], Value::items);
        items.iter().map(move |item| self.step(self.shaped.element("", Some(item)), Some(item), None))
    }

    /// A map's entries, sorted by key. For a struct, see [`Self::children`].
    pub fn entries(self) -> impl ExactSizeIterator<Item = (&'a str, Self)> + Clone {
        let entries = self.shaped.value.map_or(&[][..], Value::entries);
        entries.iter().map(move |(key, value)| {
            (&*key.text, self.step(self.shaped.element(&key.text, Some(value)), Some(value), None))
        })
    }

    /// The fields of a struct or the entries of a map that are printed, in that order.
    pub fn children(self) -> Vec<(&'a str, Self)> {
        match self.shaped.form() {
            Form::Map(entries) => entries.into_iter().map(|(key, ..)| (key, self.key(key))).collect(),
            _ => Vec::new(),
        }
    }

    /// The [`Self::str`] of each item of a list.
    pub fn strings(self) -> impl DoubleEndedIterator<Item = &'a str> + ExactSizeIterator + Clone {
        self.items().map(Self::str)
    }

    /// Where this value was written; if it is unset, where its nearest parent was.
    pub fn location(self) -> &'a Location {
        self.nearest.location()
    }

    /// The values that this one replaced, the latest first.
    pub fn replaced(self) -> impl Iterator<Item = Self> {
        std::iter::successors(self.shaped.value.and_then(Value::replaced), |value| value.replaced())
            .map(move |old| self.step(Shaped { value: old.present(), ..self.shaped }, Some(old), None))
    }

    /// The tree that would be printed, secrets included. [`crate::Redactor::view`] gives it without them.
    pub fn to_node(self) -> Node {
        self.shaped.to_node(self.location(), false)
    }

    /// With a tag on each secret, for the redactor. Never print it as it is.
    pub(crate) fn to_marked_node(self) -> Node {
        self.shaped.to_node(self.location(), true)
    }

    /// Such as `machine.network.interfaces[0].mtu`, from the top of the document. Searches, so keep it for messages.
    pub fn path(self) -> String {
        let found =
            find(self.document.kind.shape, self.document.value(), self.nearest, &Path::Root).unwrap_or_default();
        let names = self.below.into_iter().flatten().copied();
        std::iter::once(found.as_str()).chain(names).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".")
    }
}

/// Values do not know their parents, since configs share them, so a path is found by a search from the top.
fn find(shape: &Shape, value: &Value, wanted: &Value, path: &Path<'_>) -> Option<String> {
    if value.is(wanted) {
        return Some(path.to_string());
    }
    let element = shape.element().unwrap_or(&Shape::Unknown);
    let in_field = |(position, value): &(usize, Value)| {
        let field = shape.fields().get(*position)?;
        find(field.shape, value, wanted, &path.key(field.name))
    };
    (value.fields().known.iter().find_map(in_field))
        .or_else(|| value.entries().iter().find_map(|(key, value)| find(element, value, wanted, &path.key(&key.text))))
        .or_else(|| {
            value.items().iter().enumerate().find_map(|(index, item)| find(element, item, wanted, &path.index(index)))
        })
}
