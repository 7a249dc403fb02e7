//! A protobuf message as JSON whose keys are field numbers, so that it can be read without our client's schema.
//!
//! A repeated field is an array. Bytes that are neither text nor a message are `{"hex": ..}`, and a
//! `google.protobuf.Struct` is `{"struct": ..}`.

use anyhow::{Context, Result, bail};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use serde_json::{Map, Value, json};
use talforge_api::json::{from_struct, to_struct};

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// Keeps the fields that `paths` name, such as `2.1` or `1.struct.metadata.name`. An empty path keeps all.
pub fn read(bytes: &[u8], paths: &[&str]) -> Result<Value> {
    if paths.contains(&"") {
        return Ok(guess(bytes));
    }
    let in_struct = below(paths, "struct");
    if !in_struct.is_empty() {
        return Ok(json!({"struct": pick(from_struct(Message::decode(bytes)?), &in_struct)}));
    }
    let mut kept = Vec::new();
    for (number, field) in fields(bytes).context("it is not a protobuf message")? {
        let paths = below(paths, &number.to_string());
        match field {
            _ if paths.is_empty() => {}
            Field::Number(value) => kept.push((number, value.into())),
            Field::Bytes(bytes) => kept.push((number, read(bytes, &paths)?)),
        }
    }
    Ok(object(kept))
}

/// The wire bytes of a message.
pub fn write(message: &Value) -> Result<Vec<u8>> {
    let fields = match message {
        Value::String(text) => return Ok(text.clone().into_bytes()),
        Value::Object(fields) => fields,
        other => bail!("{other} is not a message"),
    };
    if let Some(Value::String(digits)) = fields.get("hex") {
        return Ok(hex::decode(digits)?);
    }
    if let Some(Value::Object(object)) = fields.get("struct") {
        return Ok(to_struct(object).encode_to_vec());
    }
    let mut bytes = Vec::new();
    for (number, values) in fields {
        for value in each(values) {
            if let Some(value) = value.as_u64() {
                encode_key(number.parse()?, WireType::Varint, &mut bytes);
                encode_varint(value, &mut bytes);
            } else {
                prost::encoding::bytes::encode(number.parse()?, &write(value)?, &mut bytes);
            }
        }
    }
    Ok(bytes)
}

/// The values of a field that may be absent or repeated.
pub fn each(field: &Value) -> &[Value] {
    match field {
        Value::Null => &[],
        Value::Array(values) => values,
        value => std::slice::from_ref(value),
    }
}

/// The most readable form that gives the same bytes back.
fn guess(bytes: &[u8]) -> Value {
    if let Ok(text) = str::from_utf8(bytes)
        && !text.starts_with(char::is_control)
        && !text.contains(|c: char| c.is_control() && c != '\n' && c != '\t')
    {
        return text.into();
    }
    let value = |field| match field {
        Field::Number(value) => value.into(),
        Field::Bytes(bytes) => guess(bytes),
    };
    match fields(bytes).map(|fields| object(fields.into_iter().map(|(number, field)| (number, value(field))))) {
        Some(message) if write(&message).is_ok_and(|written| written == bytes) => message,
        _ => json!({"hex": hex::encode(bytes)}),
    }
}

fn fields(mut rest: &[u8]) -> Option<Vec<(u32, Field<'_>)>> {
    let mut fields = Vec::new();
    while !rest.is_empty() {
        let field = match decode_key(&mut rest).ok()? {
            (number, WireType::Varint) => (number, Field::Number(decode_varint(&mut rest).ok()?)),
            (number, WireType::LengthDelimited) => {
                let length = usize::try_from(decode_varint(&mut rest).ok()?).ok()?;
                (number, Field::Bytes(rest.split_off(..length)?))
            }
            _ => return None,
        };
        fields.push(field);
    }
    Some(fields)
}

fn object(fields: impl IntoIterator<Item = (u32, Value)>) -> Value {
    let mut object = Map::new();
    for (number, value) in fields {
        match object.entry(number.to_string()).or_insert(Value::Null) {
            absent @ Value::Null => *absent = value,
            Value::Array(values) => values.push(value),
            first => *first = json!([first.take(), value]),
        }
    }
    object.into()
}

fn pick(value: Value, paths: &[&str]) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(|item| pick(item, paths)).collect(),
        Value::Object(mut entries) if !paths.contains(&"") => {
            entries.retain(|key, _| !below(paths, key).is_empty());
            for (key, value) in &mut entries {
                *value = pick(value.take(), &below(paths, key));
            }
            entries.into()
        }
        whole => whole,
    }
}

/// The rest of each path that starts with `key`.
fn below<'a>(paths: &[&'a str], key: &str) -> Vec<&'a str> {
    let split = paths.iter().map(|path| path.split_once('.').unwrap_or((path, "")));
    split.filter(|(first, _)| *first == key).map(|(_, rest)| rest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back_as_they_were() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bytes: Vec<u8> = (0..random.usize(..12)).map(|_| random.u8(..) >> random.u8(..7)).collect();
            assert_eq!(write(&read(&bytes, &[""]).unwrap()).unwrap(), bytes);
        }
    }

    #[test]
    fn only_the_named_fields_are_kept() {
        let pod = json!({"containers": [{"image": "a", "env": "private"}], "volumes": []});
        let message = json!({"1": [{"1": "x", "2": 7}, {"2": 8}], "2": "private", "3": {"struct": pod}});
        let kept = read(&write(&message).unwrap(), &["1.2", "3.struct.containers.image"]).unwrap();
        assert_eq!(kept, json!({"1": [{"2": 7}, {"2": 8}], "3": {"struct": {"containers": [{"image": "a"}]}}}));
    }
}
