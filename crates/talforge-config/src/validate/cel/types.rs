//! CEL's types, and when one may stand for another.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Type {
    Bool,
    Bytes,
    Double,
    Duration,
    Dyn,
    Int,
    Null,
    String,
    Timestamp,
    /// The type of `type(x)` and of names such as `int`.
    Meta,
    Uint,
    Message(&'static str),
    Generic(Generic, Vec<Type>),
    /// A type that is not known yet: an index into [`Bindings`], or a parameter in a signature.
    Variable(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Generic {
    List,
    Map,
    Optional,
}

pub(super) fn list(item: Type) -> Type {
    Type::Generic(Generic::List, vec![item])
}

pub(super) fn map(key: Type, value: Type) -> Type {
    Type::Generic(Generic::Map, vec![key, value])
}

pub(super) fn optional(value: Type) -> Type {
    Type::Generic(Generic::Optional, vec![value])
}

impl Type {
    /// The parameters of a list, map or optional; nothing for any other type.
    pub(super) fn parameters(&self, wanted: Generic) -> &[Type] {
        match self {
            Self::Generic(generic, parameters) if *generic == wanted => parameters,
            _ => &[],
        }
    }

    /// A signature's type, with its parameters numbered from `first`.
    pub(super) fn shifted(&self, first: usize) -> Type {
        match self {
            Self::Variable(index) => Self::Variable(first + index),
            Self::Generic(generic, parts) => Self::Generic(*generic, parts.iter().map(|p| p.shifted(first)).collect()),
            other => other.clone(),
        }
    }

    fn is_nullable(&self) -> bool {
        use Type::*;
        matches!(self, Null | Message(_) | Duration | Timestamp | Generic(self::Generic::Optional, _))
    }

    /// Whether this type is at least as general as `other`.
    fn covers(&self, other: &Type) -> bool {
        match (self, other) {
            (Self::Dyn | Self::Variable(_), _) => true,
            (Self::Generic(a, ours), Self::Generic(b, theirs)) => {
                a == b && ours.iter().zip(theirs).all(|(ours, theirs)| ours.covers(theirs))
            }
            _ => self == other,
        }
    }

    pub(super) fn most_general(self, other: Type) -> Type {
        if self.covers(&other) { self } else { other }
    }

    fn mentions(&self, variable: usize) -> bool {
        match self {
            Self::Generic(_, parameters) => parameters.iter().any(|parameter| parameter.mentions(variable)),
            other => *other == Self::Variable(variable),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Message(name) => f.write_str(name),
            Self::Meta => f.write_str("type"),
            Self::Variable(_) => f.write_str("dyn"),
            Self::Generic(generic, parameters) => {
                write!(f, "{}({})", format!("{generic:?}").to_lowercase(), joined(parameters))
            }
            plain => f.write_str(&format!("{plain:?}").to_lowercase()),
        }
    }
}

pub(super) fn joined(types: &[Type]) -> String {
    types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ")
}

/// Past this many parts a type counts as `dyn`: nested macros can double a type's size at every step.
const MAX_PARTS: usize = 64;

/// What each type variable has turned out to be.
#[derive(Default)]
pub(super) struct Bindings {
    types: Vec<Option<Type>>,
    /// What each binding of the present [`Self::fit`] replaced, so that a signature that fails halfway leaves no trace.
    undo: Vec<(usize, Option<Type>)>,
}

impl Bindings {
    /// Makes `count` variables, and gives the index of the first.
    pub(super) fn reserve(&mut self, count: usize) -> usize {
        let first = self.types.len();
        self.types.resize(first + count, None);
        first
    }

    pub(super) fn unknown(&mut self) -> Type {
        Type::Variable(self.reserve(1))
    }

    pub(super) fn resolve(&self, of: &Type) -> Type {
        self.resolve_within(of, &mut { MAX_PARTS })
    }

    /// Each step spends from `budget`, so this ends however the variables refer to each other.
    fn resolve_within(&self, of: &Type, budget: &mut usize) -> Type {
        let Some(left) = budget.checked_sub(1) else { return Type::Dyn };
        *budget = left;
        match of {
            Type::Variable(index) => match self.bound(*index) {
                Some(bound) => self.resolve_within(bound, budget),
                None => of.clone(),
            },
            Type::Generic(generic, parameters) => {
                Type::Generic(*generic, parameters.iter().map(|part| self.resolve_within(part, budget)).collect())
            }
            other => other.clone(),
        }
    }

    /// Whether each of `given` fits its partner in `wanted`. Variables are bound only if all do.
    pub(super) fn fit(&mut self, given: &[Type], wanted: &[Type]) -> bool {
        let fits = self.unify_all(given, wanted);
        while let Some((index, before)) = self.undo.pop() {
            if !fits && let Some(slot) = self.types.get_mut(index) {
                *slot = before;
            }
        }
        fits
    }

    fn bound(&self, index: usize) -> Option<&Type> {
        self.types.get(index)?.as_ref()
    }

    fn unify_all(&mut self, given: &[Type], wanted: &[Type]) -> bool {
        given.len() == wanted.len() && given.iter().zip(wanted).all(|(given, wanted)| self.unify(given, wanted))
    }

    fn unify(&mut self, given: &Type, wanted: &Type) -> bool {
        match (given, wanted) {
            _ if given == wanted => true,
            (other, Type::Variable(index)) | (Type::Variable(index), other) => self.bind(*index, other),
            (Type::Dyn, _) | (_, Type::Dyn) => true,
            (Type::Null, other) | (other, Type::Null) => other.is_nullable(),
            (Type::Generic(a, given), Type::Generic(b, wanted)) => a == b && self.unify_all(given, wanted),
            _ => false,
        }
    }

    /// A variable that is bound already widens to the more general of the two types. It is never bound to a type that
    /// mentions it, which would be infinite.
    fn bind(&mut self, index: usize, to: &Type) -> bool {
        let (known, to) = (self.resolve(&Type::Variable(index)), self.resolve(to));
        if known == to {
            return true;
        }
        let fits = if self.bound(index).is_some() { self.unify(&to, &known) } else { !to.mentions(index) };
        let general = if self.bound(index).is_some() { to.most_general(known) } else { to };
        if fits
            && !general.mentions(index)
            && let Some(slot) = self.types.get_mut(index)
        {
            self.undo.push((index, slot.replace(general)));
        }
        fits
    }
}
