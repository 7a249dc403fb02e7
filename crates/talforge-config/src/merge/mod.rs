//! Talos's strategic merge of a patch (right) into a config (left), with a warning where it loses something.
//!
//! Talos merges decoded Go values by reflection (`config/merge/merge.go` in its machinery module), so the Go type of a
//! field decides what happens, and YAML's look does not. Structs and maps merge key by key, lists append, and a scalar
//! overwrites unless it is zero. A field tagged `merge:"replace"` is taken whole, and some types have a `Merge` method
//! of their own. The packs record all of that. Results that surprise are kept, because a node's config must be what
//! talosctl gives; talforge only adds the warning.

mod lists;
mod scalars;

use crate::encode::Shaped;
use crate::pack::{Pack, Shape, Struct};
use crate::path::Path;
use crate::value::{Data, Fields, Key, Value};
use crate::{Capability, Code, Diagnostic, Location};

/// None is Go's nil or zero.
type Merged = Result<Option<Value>, Diagnostic>;

/// The two values to merge, and where they are.
#[derive(Clone, Copy)]
struct Pair<'a> {
    shape: &'static Shape,
    left: Option<&'a Value>,
    /// A null stays here, so that it can be warned about.
    right: Option<&'a Value>,
    /// The place in the patch: the right value's, or its nearest parent's.
    at: &'a Location,
    path: &'a Path<'a>,
}

impl<'a> Pair<'a> {
    /// The pair one level down. A null on the left is the same as unset there.
    fn inner<'b>(
        self,
        shape: &'static Shape,
        left: Option<&'b Value>,
        right: Option<&'b Value>,
        path: &'b Path<'b>,
    ) -> Pair<'b>
    where
        'a: 'b,
    {
        Pair { shape, left: left.and_then(Value::present), right, at: right.map_or(self.at, Value::location), path }
    }

    fn right(self) -> Option<&'a Value> {
        self.right.and_then(Value::present)
    }

    fn keep(self) -> Merged {
        Ok(self.left.cloned())
    }

    fn overwrite(self) -> Merged {
        Ok(self.right().map(|right| right.replacing(self.left)))
    }

    /// The left value, unless it is zero.
    fn lost(self) -> Option<&'a Value> {
        if Shaped::new(self.shape, self.left).is_zero() { None } else { self.left }
    }

    fn refuse(self, problem: &str) -> Diagnostic {
        let error = Diagnostic::error(Code::MERGE_CONFLICT, format!("Talos cannot merge `{}`: {problem}", self.path))
            .at(self.at);
        match self.left {
            Some(left) => error.also(left.location(), "the earlier value"),
            None => error,
        }
    }
}

/// Merges one document of a patch into its namesake in the config.
pub(crate) struct Merger<'a> {
    pub pack: &'static Pack,
    pub warnings: &'a mut Vec<Diagnostic>,
    /// The paths of values that the patch erased by not repeating them, and where it should have.
    pub erased: Vec<(String, Location)>,
}

impl Merger<'_> {
    pub fn document(&mut self, shape: &'static Shape, left: &Value, right: &Value) -> Result<Value, Diagnostic> {
        let pair = Pair { shape, left: Some(left), right: Some(right), at: right.location(), path: &Path::Root };
        Ok(self.merge(pair, false)?.unwrap_or_else(|| left.clone()))
    }

    /// `replaces` is the `merge:"replace"` tag of the field at hand. It does not reach the fields below.
    fn merge(&mut self, pair: Pair<'_>, replaces: bool) -> Merged {
        match (pair.shape, pair.left, pair.right()) {
            // These come before the test for an absent right side. A Go value that is no pointer cannot be absent, so
            // Talos merges its zero, and for some types that erases.
            (Shape::Struct(definition), ..) => self.structure(definition, pair),
            (Shape::Bool | Shape::Codec(_), ..) => self.scalar(pair, false),
            (Shape::FreeForm, ..) if replaces => self.replace_free_form(pair),
            (.., None) => self.ignore(pair, "null changes nothing"),
            (Shape::List(item, rule), _, Some(right)) => self.list(pair, item, *rule, right, replaces),
            (Shape::Text | Shape::Int { .. } | Shape::Enum(_), ..) => self.scalar(pair, false),
            (_, None, _) => pair.overwrite(),
            (Shape::Pointer(shape @ Shape::Struct(_)), ..) => self.merge(Pair { shape, ..pair }, replaces),
            // Behind a pointer, a zero was written on purpose. Only later releases take it so.
            (Shape::Pointer(shape), ..) => {
                self.scalar(Pair { shape, ..pair }, self.pack.has(Capability::PointerZeroOverwrites))
            }
            // `Args.Merge` copies entries, so a list of values is replaced and never appended to.
            (Shape::Argument, ..) => pair.overwrite(),
            (Shape::Any | Shape::Unknown, Some(left), Some(right)) => self.untyped(pair, left, right),
            (Shape::Map(_) | Shape::Arguments | Shape::FreeForm, ..) if replaces => pair.overwrite(),
            (Shape::Map(_) | Shape::Arguments | Shape::FreeForm, Some(left), Some(right)) => {
                self.map(pair, left, right)
            }
        }
    }

    fn structure(&mut self, definition: &'static Struct, pair: Pair<'_>) -> Merged {
        if definition.is_indivisible {
            return self.certificate(definition, pair);
        }
        if pair.right().is_none() {
            self.ignore(pair, "null changes nothing")?;
        }
        let none = Fields::default();
        let (left, right) = (pair.left.map_or(&none, Value::fields), pair.right.map_or(&none, Value::fields));
        let mut merged = Fields { known: Vec::with_capacity(left.known.len() + right.known.len()), unknown: None };
        for (position, field) in definition.fields.iter().enumerate() {
            let path = pair.path.key(field.name);
            let inner = pair.inner(field.shape, left.get(position), right.get(position), &path);
            // Such a field holds a `netip` value, whose unexported fields reflection cannot set. Talos fails on it
            // whether or not the patch mentions it.
            if field.blocks_merge {
                let help = "write the whole document in one fragment, or delete it first with `$patch: delete`";
                return Err(inner.refuse("this release cannot patch a document that has this field").help(help));
            }
            if inner.left.is_some() || inner.right.is_some() {
                merged.known.extend(self.merge(inner, field.replaces)?.map(|value| (position, value)));
            }
        }
        merged.unknown =
            self.merge(pair.inner(&Shape::Unknown, left.unknown.as_ref(), right.unknown.as_ref(), pair.path), false)?;

        // Keeping the very same value lets configs go on sharing it, and lets a diff skip it.
        let is_same = |(a, b): (&(usize, Value), &(usize, Value))| a.1.is(&b.1);
        if right.unknown.is_none()
            && left.known.len() == merged.known.len()
            && left.known.iter().zip(&merged.known).all(is_same)
        {
            return pair.keep();
        }
        Ok(pair.left.or(pair.right).map(|value| value.with(Data::Struct(merged))))
    }

    /// Both halves come from the right, even one that it lacks.
    ///
    /// Talos decodes a missing half as an empty byte slice, which is not nil, and byte slices are always replaced.
    fn certificate(&mut self, definition: &Struct, pair: Pair<'_>) -> Merged {
        let mut merged = Fields::default();
        for (position, field) in definition.fields.iter().enumerate() {
            let path = pair.path.key(field.name);
            let [left, right] =
                [pair.left, pair.right].map(|value| value.and_then(|value| value.fields().get(position)));
            merged.set(position, self.erase(pair.inner(field.shape, left, right, &path))?);
        }
        Ok(pair.left.map(|left| left.with(Data::Struct(merged))))
    }

    /// Walks both sides at once, which keeps the result sorted by key as [`Value::position`] needs it.
    fn map(&mut self, pair: Pair<'_>, left: &Value, right: &Value) -> Merged {
        if right.entries().is_empty() {
            return self.ignore(pair, "an empty map clears nothing");
        }
        let element = pair.shape.element().unwrap_or(&Shape::Unknown);
        let mut merged: Vec<(Key, Value)> = Vec::with_capacity(left.entries().len() + right.entries().len());
        let mut earlier = left.entries().iter().peekable();
        for (key, value) in right.entries() {
            merged.extend(std::iter::from_fn(|| earlier.next_if(|(earlier, _)| earlier < key)).cloned());
            let old = earlier.next_if(|(earlier, _)| earlier == key).map(|(_, old)| old);
            let path = pair.path.key(&key.text);
            let inner = pair.inner(element, old, Some(value), &path);
            let new = match (element, old.map(Value::present), value.present()) {
                (_, None, _) | (Shape::Argument, ..) => Some(value.replacing(old)),
                // In a free-form map, Talos asks both values for their dynamic type, and panics on a nil. Later
                // releases look for a nil on the left first, but none does so on the right.
                (Shape::Any, Some(None), _) if !self.pack.has(Capability::MergeOverNull) => {
                    return Err(inner.refuse("this release cannot merge into a null"));
                }
                (_, Some(None), _) => Some(value.replacing(old)),
                (Shape::Any, _, None) => {
                    return Err(inner.refuse("null cannot replace a value").help(self.delete_help()));
                }
                _ => self.merge(inner, false)?,
            };
            merged.extend(new.map(|new| (key.clone(), new)));
        }
        merged.extend(earlier.cloned());
        Ok(Some(left.with(Data::Map(merged))))
    }

    /// A free-form value merges only with one of its own Go type, so 1 does not merge with 1.5 or with "1". What no
    /// pack knows has no such rule, and the later value wins.
    fn untyped(&mut self, pair: Pair<'_>, left: &Value, right: &Value) -> Merged {
        match (pair.shape, left.data(), right.data()) {
            (_, Data::Map(_), Data::Map(_)) => self.map(pair, left, right),
            (Shape::Unknown, Data::List(_), Data::List(_)) => {
                let error = Diagnostic::error(
                    Code::MERGE_CONFLICT,
                    format!("two fragments set the unknown list `{}`", pair.path),
                );
                let help = "talforge cannot know whether this Talos release appends or replaces: set it in one place";
                Err(error.at(pair.at).also(left.location(), "first set here").help(help))
            }
            (Shape::Unknown, ..) | (_, Data::Bool(_), Data::Bool(_)) => pair.overwrite(),
            (_, Data::List(_), Data::List(_)) => self.append(pair, right),
            (_, Data::Text(_) | Data::Binary(_), Data::Text(_) | Data::Binary(_))
            | (_, Data::Int(_), Data::Int(_))
            | (_, Data::Float(_), Data::Float(_)) => self.scalar(pair, false),
            _ => Err(pair.refuse("its type differs from the earlier value's").help(self.delete_help())),
        }
    }

    /// In Go this is a struct around a map. Older releases replace it even by its zero, so any patch that reaches its
    /// parent erases it.
    fn replace_free_form(&mut self, pair: Pair<'_>) -> Merged {
        match pair.right() {
            Some(right) if !right.entries().is_empty() => pair.overwrite(),
            _ if self.pack.has(Capability::MergeOverNull) => self.ignore(pair, "an empty value clears nothing"),
            _ => self.erase(pair),
        }
    }

    /// Keeps the left value, and warns if the patch said something else.
    fn ignore(&mut self, pair: Pair<'_>, reason: &str) -> Merged {
        if let (Some(kept), Some(_)) = (pair.lost(), pair.right) {
            let warning =
                Diagnostic::warning(Code::MERGE_IGNORED, format!("Talos ignores this `{}`: {reason}", pair.path));
            self.warnings.push(warning.at(pair.at).also(kept.location(), "this value stays").help(self.delete_help()));
        }
        pair.keep()
    }

    /// Takes the right value even if there is none, and then warns.
    fn erase(&mut self, pair: Pair<'_>) -> Merged {
        if let (Some(lost), None) = (pair.lost(), pair.right) {
            let message = format!("this patch erases `{}`, because it does not repeat it", pair.path);
            self.erased.push((pair.path.to_string(), pair.at.clone()));
            let warning = Diagnostic::warning(Code::MERGE_ERASED, message).at(pair.at);
            self.warnings.push(warning.also(lost.location(), "this value is lost").help("repeat the value here"));
        }
        pair.overwrite()
    }

    fn delete_help(&self) -> &'static str {
        if self.pack.has(Capability::PatchDelete) {
            "to remove the earlier value, write `$patch: delete` under its key"
        } else {
            "to remove the earlier value, use a JSON patch with `op: remove`"
        }
    }
}
