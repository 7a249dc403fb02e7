//! The JSON schema of a fragment, for editors.
//!
//! It takes what the decoder takes, and where JSON cannot tell, more: an editor that marks a correct line is soon
//! switched off, and `validate` finds the rest. Of several releases it takes what any of them does.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::describe::{merge_rule, type_name};
use super::{Codec, Enum, Field, LEGACY, Pack, Shape};
use crate::Capability;
use crate::decode::expectation;
use crate::yaml::yaml11_bool;

const YAML_11_BOOL: &str = "^([yYnN]|[yY]es|YES|[nN]o|NO|[oO]n|ON|[oO]ff|OFF)$";
/// Numbers to Go that are text in YAML 1.2, such as `1_000` and `0b11`.
const GO_NUMBER: &str = "^[-+]?(0[bBoOxX][0-9a-fA-F_]+|[0-9]+_[0-9_.]*)$";
const DURATION: &str = r"^[-+]?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)([nuµμm]?s|m|h))+)$";

/// In draft 7, which editors read best. It is for one document, since that is what they check at a time.
pub fn fragment_schema(packs: &[&'static Pack]) -> Value {
    let mut builder = Builder { packs, definitions: Map::new() };
    let mut kinds: BTreeSet<&str> = packs.iter().flat_map(|pack| pack.kinds()).map(|kind| kind.name).collect();
    for name in &kinds {
        let document = builder.document(name);
        builder.definitions.insert((*name).to_owned(), document);
    }
    kinds.remove(LEGACY);
    let by_kind = |kind: &&str| json!({"if": {"properties": {"kind": {"const": kind}}, "required": ["kind"]}, "then": reference(kind)});
    let documents = json!({
        "if": {"required": ["kind"]},
        "then": {"properties": {"kind": {"enum": kinds}}, "allOf": kinds.iter().map(by_kind).collect::<Value>()},
        "else": reference(LEGACY),
    });
    let releases: Vec<_> = packs.iter().map(|pack| pack.release().contract().to_string()).collect();
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": format!("A patch for Talos {}", releases.join(" or ")),
        "$comment": "Made by `talforge schema --fragments`.",
        "type": ["object", "array", "null"],
        // An editor offers these in a file that has nothing yet.
        "properties": {"apiVersion": {"type": "string"}, "kind": {"type": "string"}},
        "items": json6902_operation(),
        // The values of an encrypted file are all text.
        "if": {"required": ["sops"]},
        "else": if kinds.is_empty() { reference(LEGACY) } else { documents },
        "definitions": builder.definitions,
    })
}

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

fn json6902_operation() -> Value {
    json!({
        "type": "object",
        "required": ["op", "path"],
        "properties": {
            "op": {"enum": ["add", "remove", "replace", "move", "copy", "test"]},
            "path": {"type": "string"},
            "from": {"type": "string"},
            "value": {},
        },
        "if": {"properties": {"op": {"enum": ["move", "copy"]}}, "required": ["op"]},
        "then": {"required": ["from"]},
    })
}

/// Where a value stands, as far as `$patch: delete` is concerned.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// It can be deleted, and so can what is in it.
    Key,
    /// An item of a list. It can be deleted if it has a field to select it by, and nothing in it can.
    Item,
    None,
}

impl Reach {
    /// That of a value in this one, given what that would have at best.
    fn then(self, inner: Self) -> Self {
        if self == Self::Key { inner } else { Self::None }
    }
}

struct Builder<'a> {
    packs: &'a [&'static Pack],
    definitions: Map<String, Value>,
}

impl Builder<'_> {
    fn any_has(&self, capability: Capability) -> bool {
        self.packs.iter().any(|pack| pack.has(capability))
    }

    fn document(&mut self, name: &str) -> Value {
        let shapes: Vec<_> = self.packs.iter().filter_map(|pack| Some(pack.kind(name)?.shape)).collect();
        let mut schema =
            self.value(&shapes, if self.any_has(Capability::PatchDelete) { Reach::Key } else { Reach::None });
        if name != LEGACY {
            schema["properties"]["apiVersion"] = json!({"const": "v1alpha1"});
            schema["properties"]["kind"] = json!({"const": name});
            schema["required"] = json!(["apiVersion"]);
        } else if let Some(properties) = schema["properties"].as_object_mut() {
            properties.shift_remove("$patch");
        }
        schema
    }

    /// `shapes` has what each release has in this place.
    fn value(&mut self, shapes: &[&'static Shape], reach: Reach) -> Value {
        let (mut structs, mut maps, mut items, mut forms) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for shape in shapes.iter().map(|shape| shape.target()) {
            match shape {
                Shape::Any | Shape::Unknown => return json!({}),
                Shape::Struct(_) => structs.push(shape),
                Shape::List(item, _) => items.push(*item),
                Shape::Map(_) | Shape::Arguments | Shape::FreeForm => maps.extend(shape.element()),
                _ => forms.push(self.scalar(shape)),
            }
        }
        forms.dedup();
        if !items.is_empty() {
            forms.push(json!({"type": ["array", "null"], "items": self.value(&items, reach.then(Reach::Item))}));
        }
        let mut objects = Vec::new();
        if !structs.is_empty() {
            objects.push((self.fields(&structs, reach), json!(false)));
        }
        if !maps.is_empty() {
            objects.push((Map::new(), self.value(&maps, reach.then(Reach::Key))));
        }
        if objects.is_empty() && reach == Reach::Key {
            let delete =
                json!({"type": "object", "properties": {"$patch": {"const": "delete"}}, "required": ["$patch"]});
            forms.push(self.define("delete", delete));
            // Most fields are like this, so a name for the pair keeps the file short.
            if let [scalar, _] = &forms[..]
                && let Some((_, name)) = scalar["$ref"].as_str().and_then(|target| target.rsplit_once('/'))
            {
                return self.define(&format!("{name}-or-delete"), json!({"anyOf": forms}));
            }
        }
        for (mut properties, others) in objects {
            if reach != Reach::None {
                properties.insert("$patch".to_owned(), json!({"const": "delete"}));
            }
            forms.push(json!({"type": ["object", "null"], "properties": properties, "additionalProperties": others}));
        }
        if forms.len() == 1 { forms.remove(0) } else { json!({"anyOf": forms}) }
    }

    fn fields(&mut self, structs: &[&'static Shape], reach: Reach) -> Map<String, Value> {
        let is_indivisible = structs.iter().all(|shape| matches!(shape, Shape::Struct(own) if own.is_indivisible));
        let mut properties = Map::new();
        for Field { name, .. } in structs.iter().rev().flat_map(|shape| shape.fields()) {
            if properties.contains_key(*name) {
                continue;
            }
            let fields: Vec<&Field> = structs.iter().filter_map(|shape| Some(shape.field(name)?.1)).collect();
            let is_found = self.any_has(Capability::DeepDelete) || fields.iter().any(|field| !field.is_inlined);
            let reach = reach.then(if is_found && !is_indivisible { Reach::Key } else { Reach::None });
            let mut schema = self.value(&fields.iter().map(|field| field.shape).collect::<Vec<_>>(), reach);
            if let (Some(field), Some(pack)) = (fields.last(), self.packs.last())
                && matches!(field.shape.target(), Shape::List(..))
            {
                schema["description"] = json!(format!("A {}, {}.", type_name(field.shape), merge_rule(field, pack)));
            }
            properties.insert((*name).to_owned(), schema);
        }
        properties
    }

    /// Null leaves any field unset.
    fn scalar(&mut self, shape: &Shape) -> Value {
        let text = json!({"type": ["string", "number", "boolean", "null"]});
        let mut schema = match shape {
            Shape::Enum(enumeration) => return names(enumeration),
            Shape::Int { min, max } => self.integer(*min, *max),
            Shape::Codec(Codec::FileMode) => self.integer(0, u32::MAX.into()),
            Shape::Bool => json!({"type": ["boolean", "string", "null"], "pattern": YAML_11_BOOL}),
            Shape::Codec(Codec::Duration) => {
                let mut schema = json!({"type": ["string", "integer", "null"], "pattern": DURATION});
                // Which numbers pass depends on how they are written, which JSON forgets.
                if !self.any_has(Capability::YamlV4Rc6) {
                    (schema["minimum"], schema["maximum"]) = (json!(0), json!(0));
                }
                schema
            }
            Shape::Argument => json!({"type": ["string", "number", "boolean", "array", "null"], "items": text}),
            _ => text,
        };
        let expected = expectation(shape);
        if schema.get("pattern").is_some() {
            schema["patternErrorMessage"] = json!(format!("This must be {expected}."));
        }
        schema["description"] = json!(expected);
        let name = match shape {
            Shape::Int { max, .. } => format!("integer-to-{max}"),
            _ => type_name(shape).replace(' ', "-"),
        };
        self.define(&name, schema)
    }

    fn integer(&self, min: i128, max: i128) -> Value {
        // Older releases cut off a fraction.
        let number = if self.packs.iter().all(|pack| pack.has(Capability::YamlV4Rc4)) { "integer" } else { "number" };
        json!({"type": [number, "string", "null"], "minimum": min, "maximum": max, "pattern": GO_NUMBER})
    }

    fn define(&mut self, name: &str, schema: Value) -> Value {
        self.definitions.entry(name).or_insert(schema);
        reference(name)
    }
}

/// The names as Talos prints them, which an editor offers, and the other spellings that Talos reads.
fn names(enumeration: &Enum) -> Value {
    let Enum { names, is_case_sensitive, is_numbered, .. } = enumeration;
    let (numbers, words): (Vec<&str>, Vec<&str>) = names.iter().partition(|name| name.parse::<f64>().is_ok());
    let mut others = vec![Value::Null];
    others.extend(numbers.iter().flat_map(|name| [json!(name), name.parse().unwrap_or_default()]));
    // An editor that is set to YAML 1.1 reads `off` as false.
    others.extend(words.iter().filter_map(|name| yaml11_bool(name)).map(Value::from));
    if *is_numbered {
        others.extend((0..names.len()).flat_map(|position| [json!(position), json!(position.to_string())]));
        others.push(json!(""));
    }
    let mut forms = Vec::from_iter((!words.is_empty()).then(|| json!({"enum": words})));
    forms.push(json!({"enum": others}));
    if !is_case_sensitive && !words.is_empty() {
        let letter = |letter: char| format!("[{}{}]", letter.to_ascii_lowercase(), letter.to_ascii_uppercase());
        let any_case: Vec<String> = words.iter().map(|name| name.chars().map(letter).collect()).collect();
        let message = format!("This must be one of {}.", words.join(", "));
        forms.push(
            json!({"type": "string", "pattern": format!("^({})$", any_case.join("|")), "patternErrorMessage": message}),
        );
    }
    json!({"anyOf": forms})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schema(releases: &[&str]) -> Value {
        let packs = releases.iter().map(|release| Pack::for_release(&release.parse().unwrap()).unwrap());
        fragment_schema(&packs.collect::<Vec<_>>())
    }

    #[test]
    fn every_reference_has_its_definition_and_no_choice_is_empty() {
        for pack in Pack::all() {
            let schema = fragment_schema(&[pack]);
            assert!(!schema.to_string().contains("[]"), "editors refuse an empty `enum` or `allOf`");
            for rest in schema.to_string().split("#/definitions/").skip(1) {
                let name = rest.split('"').next().unwrap();
                assert!(schema["definitions"][name].is_object(), "{name} in {}", pack.release());
            }
        }
    }

    #[test]
    fn a_delete_is_offered_only_where_the_release_takes_one() {
        let interfaces = "/definitions/v1alpha1/properties/machine/properties/network/properties/interfaces";
        let item = schema(&["v1.8.4"]).pointer(&format!("{interfaces}/anyOf/0/items/properties")).unwrap().clone();
        assert_eq!(item["$patch"], json!({"const": "delete"}));
        assert!(!item["vlans"].to_string().contains("delete"));
        assert!(!schema(&["v1.7.7"]).to_string().contains("$patch"));
    }

    #[test]
    fn several_releases_give_what_any_of_them_has() {
        let has = |releases, kind: &str| schema(releases)["definitions"][kind].is_object();
        assert!(!has(&["v1.11.6"], "LinkConfig") && has(&["v1.11.6", "v1.12.6"], "LinkConfig"));
    }
}
