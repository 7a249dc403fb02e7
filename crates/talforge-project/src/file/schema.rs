//! The JSON schema of `talforge.yaml`, for editors.

use serde_json::{Map, Value, json};
use talforge_config::Platform;
use talforge_secrets::store::Scheme;

use super::keys::{self, Key, Shape};

/// In draft 7, which editors read best.
pub fn schema() -> Value {
    let mut schema = object(&[keys::PROJECT, keys::SETTINGS]);
    schema["properties"]["sops"] = json!({"type": "object", "description": "Written by sops."});
    schema["required"] = json!(["name", "endpoint", "nodes"]);
    schema["title"] = json!("talforge.yaml");
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema
}

fn object(tables: &[&[Key]]) -> Value {
    let property = |key: &Key| {
        let mut schema = shape(key.shape);
        schema["description"] = json!(key.about);
        (key.name.to_owned(), schema)
    };
    let properties: Map<String, Value> = tables.iter().copied().flatten().map(property).collect();
    json!({"type": "object", "additionalProperties": false, "properties": properties})
}

fn shape(shape: Shape) -> Value {
    // An unquoted `1.14` or `101` is a number to an editor, and text to talforge.
    let text = || json!({"type": ["string", "number"]});
    let one_or_many = |one: Value| json!({"anyOf": [one, {"type": "array", "items": one}]});
    match shape {
        Shape::Text => text(),
        Shape::Texts => one_or_many(text()),
        Shape::Source => json!({"anyOf": [text(), object(&[keys::STORE])]}),
        Shape::Sources => one_or_many(self::shape(Shape::Source)),
        Shape::Schemes => one_or_many(json!({"enum": Scheme::ALL.map(Scheme::name)})),
        Shape::BuiltIn => json!({"anyOf": [text(), {"const": false}]}),
        Shape::Flag => json!({"type": "boolean"}),
        Shape::Count => json!({"type": "integer", "minimum": 1}),
        Shape::Share => json!({"type": ["integer", "string"], "minimum": 1, "pattern": r"^\d+ ?%?$"}),
        Shape::Words => json!({"type": "array", "minItems": 1, "items": {"type": ["string", "number", "boolean"]}}),
        Shape::Map(keys) => object(&[keys]),
        Shape::Maps(keys) => json!({"type": "array", "items": object(&[keys])}),
        Shape::LabelSelector => json!({"anyOf": [text(), object(&[keys::SELECTOR])]}),
        Shape::Version => json!({"type": ["string", "number"], "pattern": r"^v?\d+\.\d+"}),
        Shape::OneOf(names) => json!({"enum": names}),
        Shape::Format => json!({"const": super::FORMAT}),
        Shape::Platform => json!({"enum": Platform::ALL.iter().map(Platform::to_string).collect::<Vec<_>>()}),
        Shape::Schematic => json!({"type": ["string", "object"]}),
        Shape::Libvirt => json!({"anyOf": [{"type": "boolean"}, object(&[keys::LIBVIRT])]}),
        Shape::Vars => json!({"type": "object"}),
        Shape::Labels => {
            json!({"type": "object", "minProperties": 1, "additionalProperties": {"type": ["string", "number", "boolean"]}})
        }
        Shape::Groups => {
            json!({"type": "object", "additionalProperties": {"anyOf": [{"type": "null"}, object(&[keys::SETTINGS])]}})
        }
        Shape::Nodes => {
            let mut node = object(&[keys::NODE, keys::SETTINGS]);
            node["required"] = json!(["name", "role"]);
            json!({"type": "array", "items": node})
        }
    }
}
