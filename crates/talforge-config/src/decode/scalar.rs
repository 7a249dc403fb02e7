//! Decodes scalars.

use std::borrow::Cow;

use super::{Decoder, codec};
use crate::pack::{Codec, Enum, Shape};
use crate::value::Data;
use crate::yaml::{Dialect, Scalar, Typed, yaml11_bool};
use crate::{Location, go};

/// What a value should have been, to follow "must be".
pub(crate) type Expected = Cow<'static, str>;

impl Decoder<'_> {
    /// `typed` is what go-yaml resolves the scalar to before it looks at the Go type.
    pub(super) fn scalar(
        &mut self,
        shape: &Shape,
        scalar: &Scalar,
        typed: Typed,
        at: &Location,
    ) -> Result<Data, Expected> {
        if !fits_tag(scalar, &typed) {
            return Err("of the type that its tag names".into());
        }
        let data = match (shape, &typed) {
            (_, Typed::Null) => Some(Data::Null),
            (Shape::Text | Shape::Argument, _) | (Shape::Any | Shape::Unknown, Typed::Str) => {
                self.string(scalar, &typed)
            }
            // With no type to go by, only the spelling is safe: 1.10 and 0644 must reach the node as written.
            (Shape::Unknown, _) => Some(Data::Plain(scalar.text.as_str().into())),
            (Shape::Bool | Shape::Any, &Typed::Bool(is_true)) => Some(Data::Bool(is_true)),
            // go-yaml takes YAML 1.1's `yes`, `off` and so on, but only where a bool is expected.
            (Shape::Bool, Typed::Str) => yaml11_bool(&scalar.text).map(Data::Bool),
            (Shape::Any, &Typed::Int(number)) => Some(Data::Int(number)),
            (Shape::Any, &Typed::Float(number)) => Some(Data::Float(number)),
            (Shape::Any, Typed::Timestamp(text)) => {
                self.uncopyable.get_or_insert_with(|| at.clone());
                Some(Data::Plain(text.as_str().into()))
            }
            (&Shape::Int { min, max }, _) => self.integer(&typed, min, max),
            (Shape::Enum(enumeration), _) => name_in(enumeration, &scalar.text).map(|name| Data::Text(name.into())),
            (Shape::Codec(Codec::FileMode), _) => self.integer(&typed, 0, u32::MAX.into()),
            (Shape::Codec(Codec::PortRange), Typed::Int(_) | Typed::Float(_)) => {
                self.integer(&typed, 0, u16::MAX.into())
            }
            (Shape::Codec(Codec::Duration), _) => {
                self.duration(scalar, &typed).map(|nanoseconds| Data::Text(go::duration::format(nanoseconds).into()))
            }
            (Shape::Codec(Codec::Cel), _) => Some(Data::Text(scalar.text.as_str().into())),
            (&Shape::Codec(codec), _) => match self.string(scalar, &typed) {
                Some(Data::Text(text)) => codec::decode(codec, text, self.pack),
                _ => None,
            },
            _ => None,
        };
        data.ok_or_else(|| expectation(shape))
    }

    /// Any scalar is a string, spelled as it was written.
    fn string(&self, scalar: &Scalar, typed: &Typed) -> Option<Data> {
        if scalar.tag.as_deref() == Some("!!binary") {
            return Some(match String::from_utf8(go::base64::decode(&scalar.text)?) {
                Ok(text) => Data::Text(text.into()),
                Err(error) => Data::Binary(go::base64::encode(error.as_bytes()).into()),
            });
        }
        let is_refused_date = self.dialect >= Dialect::V4Rc6 && matches!(typed, Typed::Timestamp(_));
        (!is_refused_date).then(|| Data::Text(scalar.text.as_str().into()))
    }

    /// go-yaml takes a float for an integer field. Older versions even cut off its fraction.
    fn integer(&self, typed: &Typed, min: i128, max: i128) -> Option<Data> {
        let number = match *typed {
            Typed::Int(number) => number,
            Typed::Float(number) if number.is_finite() && (number.fract() == 0.0 || self.dialect < Dialect::V4Rc4) => {
                number as i128
            }
            _ => return None,
        };
        (min..=max).contains(&number).then_some(Data::Int(number))
    }

    /// In nanoseconds. Which bare numbers count as a duration depends on go-yaml's version.
    fn duration(&self, scalar: &Scalar, typed: &Typed) -> Option<i64> {
        match *typed {
            Typed::Str => go::duration::parse(&scalar.text),
            Typed::Int(0) if self.dialect >= Dialect::V4Rc4 => Some(0),
            Typed::Float(number) if self.dialect >= Dialect::V4Rc6 && number.fract() == 0.0 => {
                (number as i128).try_into().ok()
            }
            _ => None,
        }
    }
}

/// go-yaml refuses `!!int abc`, whatever the field's type.
fn fits_tag(scalar: &Scalar, typed: &Typed) -> bool {
    match scalar.tag.as_deref() {
        Some("!!null") => matches!(typed, Typed::Null),
        Some("!!bool") => matches!(typed, Typed::Bool(_)),
        Some("!!int") => matches!(typed, Typed::Int(_)),
        Some("!!float") => matches!(typed, Typed::Float(_)),
        Some("!!timestamp") => matches!(typed, Typed::Timestamp(_)),
        _ => true,
    }
}

/// Gives the pack's own spelling, which is what Talos prints.
fn name_in(enumeration: &Enum, text: &str) -> Option<&'static str> {
    let is_it = |name: &&str| *name == text || (!enumeration.is_case_sensitive && name.eq_ignore_ascii_case(text));
    let name = enumeration.names.iter().copied().find(is_it);
    if name.is_some() || !enumeration.is_numbered {
        return name;
    }
    let position: usize = if text.is_empty() { 0 } else { text.parse().ok()? };
    enumeration.names.get(position).copied()
}

pub(crate) fn expectation(shape: &Shape) -> Expected {
    const MOST_NAMES: usize = 10;
    match shape.target() {
        Shape::Text => "text".into(),
        Shape::Bool => "true or false".into(),
        Shape::Int { min, max } if *min == i64::MIN.into() && *max == i64::MAX.into() => "a whole number".into(),
        Shape::Int { min, max } => format!("a whole number from {min} to {max}").into(),
        Shape::Enum(Enum { names, .. }) if names.len() > MOST_NAMES => {
            format!("one of {}, ..., {}", names[..3].join(", "), names[names.len() - 4..].join(", ")).into()
        }
        Shape::Enum(Enum { names, .. }) => format!("one of {}", names.join(", ")).into(),
        Shape::Codec(codec) => codec::expectation(*codec).into(),
        Shape::List(..) => "a list".into(),
        Shape::Argument => "text or a list of texts".into(),
        Shape::Any | Shape::Unknown => "a YAML value".into(),
        Shape::Pointer(_) | Shape::Map(_) | Shape::Struct(_) | Shape::Arguments | Shape::FreeForm => "a map".into(),
    }
}
