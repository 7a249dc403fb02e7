//! Conversion between YAML trees and JSON.

use serde_json::{Number, Value};

use super::{Kind, Node, Typed};

impl Node {
    /// Dates and numbers that JSON lacks become their text.
    pub fn to_json(&self) -> Value {
        let scalar = match &self.kind {
            Kind::Alias(target) => return target.to_json(),
            Kind::Seq(items) => return items.iter().map(Self::to_json).collect(),
            Kind::Map(_) => {
                let entries = self.merged_entries().into_iter();
                return entries.map(|(key, value)| (key.text().unwrap_or("null"), value.to_json())).collect();
            }
            Kind::Scalar(scalar) => scalar,
        };
        let number = match self.typed() {
            Some(Typed::Null) => return Value::Null,
            Some(Typed::Bool(value)) => return value.into(),
            Some(Typed::Int(number)) => Number::from_i128(number),
            Some(Typed::Float(number)) => Number::from_f64(number),
            _ => None,
        };
        number.map_or_else(|| scalar.text.as_str().into(), Value::Number)
    }

    /// Strings stay text whatever they look like, and keys keep their order.
    pub fn from_json(value: &Value) -> Self {
        match value {
            Value::String(text) => Self::string(text),
            Value::Array(items) => Self::seq(items.iter().map(Self::from_json)),
            Value::Object(entries) => Self::map(entries.iter().map(|(key, value)| (key, Self::from_json(value)))),
            Value::Null | Value::Bool(_) | Value::Number(_) => Self::plain(value.to_string()),
        }
    }
}
