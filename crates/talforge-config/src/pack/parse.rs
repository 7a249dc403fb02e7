//! Reads a pack's text. Each type stands before its first use.
//!
//! ```text
//! release v1.14.1
//! enum NAME [numbered] [exact] zero=NAME NAMES...
//! struct NAME [indivisible] [zero-without=PATH,...]
//!   FIELD TYPE [omitempty] [replace] [secret]
//!   ... STRUCT                 its fields, inlined
//! kind KIND STRUCT [named] [namespace=NAME] effect=EFFECT,...
//! ```
//!
//! A type is a name, `*TYPE`, `{}TYPE` for a map, or `[RULE]TYPE` for a list. An effect is `none`, `cuts-off`,
//! `manifests` or `restarts`.

use foldhash::{HashMap, HashMapExt};

use super::{Codec, Effect, Enum, Field, Kind, ListRule, Pack, Shape, Struct};

type Text = &'static str;

/// None if the text is malformed. Packs are generated and compiled in, so no user would read a message.
pub(super) fn parse(text: Text) -> Option<Pack> {
    let mut types = Types(HashMap::with_capacity(512));
    let (mut release, mut kinds) = (None, Vec::new());
    let mut lines = text.lines().filter(|line| !line.starts_with('#')).peekable();
    while let Some(line) = lines.next() {
        let mut words = line.split_ascii_whitespace();
        match (words.next()?, words.next()?) {
            ("release", name) => release = name.parse().ok(),
            ("enum", name) => types.define(name, Shape::Enum(enumeration(words.collect())?)),
            ("struct", name) => {
                let mut definition = Struct::default();
                for word in words {
                    definition.is_indivisible |= word == "indivisible";
                    definition
                        .zero_without
                        .extend(option(word, "zero-without").into_iter().flat_map(|list| list.split(',')));
                }
                while let Some(line) = lines.next_if(|line| line.starts_with(' ')) {
                    types.add_field(&mut definition.fields, line)?;
                }
                definition.add_hints();
                types.define(name, Shape::Struct(definition));
            }
            ("kind", name) => kinds.push(Kind {
                name,
                shape: types.shape(words.next()?)?,
                is_named: words.clone().any(|word| word == "named"),
                namespace: words.clone().find_map(|word| option(word, "namespace")),
                effect: effect(words.find_map(|word| option(word, "effect"))?)?,
            }),
            _ => return None,
        }
    }
    Some(Pack { release: release?, kinds })
}

fn option(word: Text, name: &str) -> Option<Text> {
    word.strip_prefix(name)?.strip_prefix('=')
}

/// None for a misspelt effect, which would otherwise read as a harmless one.
fn effect(list: Text) -> Option<Effect> {
    let mut effect = Effect { may_cut_off: false, changes_manifests: false, restarts: false };
    for name in list.split(',') {
        match name {
            "none" => {}
            "cuts-off" => effect.may_cut_off = true,
            "manifests" => effect.changes_manifests = true,
            "restarts" => effect.restarts = true,
            _ => return None,
        }
    }
    Some(effect)
}

fn enumeration(words: Vec<Text>) -> Option<Enum> {
    let (position, zero) = words.iter().enumerate().find_map(|(index, word)| Some((index, option(word, "zero")?)))?;
    let has = |flag| words[..position].contains(&flag);
    Some(Enum {
        names: words[position + 1..].to_vec(),
        zero,
        is_case_sensitive: has("exact"),
        is_numbered: has("numbered"),
    })
}

/// Shapes live as long as the program, like the packs that hold them.
struct Types(HashMap<Text, &'static Shape>);

impl Types {
    fn define(&mut self, name: Text, shape: Shape) {
        self.0.insert(name, Box::leak(Box::new(shape)));
    }

    fn add_field(&mut self, fields: &mut Vec<Field>, line: Text) -> Option<()> {
        let mut words = line.split_ascii_whitespace();
        let (name, type_name) = (words.next()?, words.next()?);
        let shape = self.shape(type_name)?;
        if name == "..." {
            fields.extend(shape.fields().iter().map(|field| Field { is_inlined: true, ..*field }));
            return Some(());
        }
        let has = |flag| words.clone().any(|word| word == flag);
        fields.push(Field {
            name,
            shape,
            omits_empty: has("omitempty"),
            replaces: has("replace"),
            is_secret: has("secret"),
            is_inlined: false,
            blocks_merge: type_name.starts_with("frozen-"),
        });
        Some(())
    }

    fn shape(&mut self, name: Text) -> Option<&'static Shape> {
        if let Some(known) = built_in(name).or_else(|| self.0.get(name).copied()) {
            return Some(known);
        }
        let shape = if let Some(target) = name.strip_prefix('*') {
            Shape::Pointer(self.shape(target)?)
        } else if let Some(value) = name.strip_prefix("{}") {
            Shape::Map(self.shape(value)?)
        } else {
            let (rule, item) = name.strip_prefix('[')?.split_once(']')?;
            Shape::List(self.shape(item)?, list_rule(rule)?)
        };
        Some(Box::leak(Box::new(shape)))
    }
}

fn list_rule(text: Text) -> Option<ListRule> {
    Some(match text.split_once('=').unwrap_or((text, "")) {
        ("", _) => ListRule::Append,
        ("print-empty", _) => ListRule::PrintEmpty,
        ("trim-contents", _) => ListRule::TrimContents,
        ("merge-by", key) => ListRule::MergeBy(key),
        ("replace-by", key) => ListRule::ReplaceBy(key),
        ("merge-devices", _) => ListRule::MergeDevices,
        _ => return None,
    })
}

fn built_in(name: &str) -> Option<&'static Shape> {
    macro_rules! int {
        ($type:ty) => {
            &Shape::Int { min: <$type>::MIN as i128, max: <$type>::MAX as i128 }
        };
    }
    Some(match name.strip_prefix("frozen-").unwrap_or(name) {
        "string" => &Shape::Text,
        "bool" => &Shape::Bool,
        "int" | "int64" => int!(i64),
        "int32" => int!(i32),
        "uint" | "uint64" => int!(u64),
        "uint32" => int!(u32),
        "uint16" => int!(u16),
        "uint8" => int!(u8),
        "args" => &Shape::Arguments,
        "free-form" => &Shape::FreeForm,
        "address" => &Shape::Codec(Codec::Address),
        "address-port" => &Shape::Codec(Codec::AddressPort),
        "base64" => &Shape::Codec(Codec::Base64),
        "base64-key" => &Shape::Codec(Codec::Base64Key),
        "byte-size" => &Shape::Codec(Codec::ByteSize),
        "cel" => &Shape::Codec(Codec::Cel),
        "disk-size" => &Shape::Codec(Codec::DiskSize),
        "duration" => &Shape::Codec(Codec::Duration),
        "endpoint" => &Shape::Codec(Codec::Endpoint),
        "file-mode" => &Shape::Codec(Codec::FileMode),
        "mac" => &Shape::Codec(Codec::Mac),
        "port-range" => &Shape::Codec(Codec::PortRange),
        "prefix" => &Shape::Codec(Codec::Prefix),
        "size" => &Shape::Codec(Codec::Size),
        "size-condition" => &Shape::Codec(Codec::SizeCondition),
        "url" => &Shape::Codec(Codec::Url),
        _ => return None,
    })
}
