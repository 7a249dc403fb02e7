//! Protobuf's `Struct` as JSON, which is how Talos hands out Kubernetes objects.

use prost_types::value::Kind;
use prost_types::{ListValue, Struct};
use serde_json::{Map, Value};

/// Up to here a double holds every whole number.
const LARGEST_EXACT: f64 = (1u64 << 53) as f64;

/// A `Struct` has only doubles, so whole ones become integers again: Kubernetes refuses `1.0` for a count.
pub fn from_struct(object: Struct) -> Value {
    object.fields.into_iter().map(|(key, value)| (key, from_value(value))).collect()
}

fn from_value(value: prost_types::Value) -> Value {
    match value.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        // Kubernetes refuses `53.0` where it expects an integer.
        Some(Kind::NumberValue(number)) if number.fract() == 0.0 && number.abs() <= LARGEST_EXACT => {
            (number as i64).into()
        }
        Some(Kind::NumberValue(number)) => number.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::StructValue(object)) => from_struct(object),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(from_value).collect(),
    }
}

/// The other way, for the simulator.
pub fn to_struct(object: &Map<String, Value>) -> Struct {
    Struct { fields: object.iter().map(|(key, value)| (key.clone(), to_value(value))).collect() }
}

fn to_value(value: &Value) -> prost_types::Value {
    let kind = match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(*flag),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::StringValue(text.clone()),
        Value::Array(items) => Kind::ListValue(ListValue { values: items.iter().map(to_value).collect() }),
        Value::Object(object) => Kind::StructValue(to_struct(object)),
    };
    prost_types::Value { kind: Some(kind) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_come_back_as_integers() {
        let object = serde_json::json!({"a": [53, 0.5, null, true], "b": {"c": "1"}});
        assert_eq!(from_struct(to_struct(object.as_object().unwrap())).to_string(), object.to_string());
    }
}
