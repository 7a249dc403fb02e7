//! Reads a schematic, and writes it as the Image Factory does before it hashes one:
//! fields in its order, lists as they are, and nothing that is empty.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::{Content, Requested};
use crate::yaml::{self, Kind, Node, Typed};
use crate::{Code, Diagnostic, Diagnostics};

type Fields = &'static [(&'static str, Shape)];

#[derive(Clone, Copy)]
enum Shape {
    Text,
    Flag,
    Number {
        max: i64,
    },
    /// One of these words in any case, which is written as it stands.
    Choice(&'static [&'static str]),
    /// The same, but written in lower case.
    Enum(&'static [&'static str]),
    List(&'static Shape),
    Record(Fields),
    FreeMap,
    /// Written even when empty, if its record is written.
    Always(&'static Shape),
}

// The order of these fields, and which of them are written when empty, decide the id. Changing either can rename
// an image.
const TEXT: Shape = Shape::Always(&Shape::Text);
const OVERLAY: Fields = &[("image", TEXT), ("name", TEXT), ("options", Shape::FreeMap)];
const META: Fields = &[("key", Shape::Always(&Shape::Number { max: 255 })), ("value", TEXT)];
const SECUREBOOT: Fields = &[
    ("enrollKeys", Shape::Choice(&["off", "manual", "if-safe", "force"])),
    ("includeWellKnownCertificates", Shape::Flag),
];
const CUSTOMIZATION: Fields = &[
    ("embeddedMachineConfiguration", Shape::Text),
    ("extraKernelArgs", Shape::List(&Shape::Text)),
    ("meta", Shape::List(&Shape::Record(META))),
    ("systemExtensions", Shape::Record(&[("officialExtensions", Shape::List(&Shape::Text))])),
    ("bootloader", Shape::Enum(&["none", "dual-boot", "sd-boot", "grub"])),
    ("secureboot", Shape::Record(SECUREBOOT)),
    ("diskImage", Shape::Record(&[("sectorSize", Shape::Number { max: i64::MAX })])),
];
const SCHEMATIC: Fields = &[
    ("owner", Shape::Text),
    ("overlay", Shape::Record(OVERLAY)),
    ("customization", Shape::Always(&Shape::Record(CUSTOMIZATION))),
];

/// A value in canonical form, and whether it is the zero of its type.
struct Value {
    node: Node,
    empty: bool,
}

#[derive(Default)]
struct Reader {
    errors: Diagnostics,
    unknown_keys: Vec<crate::Location>,
}

pub(super) fn unknown_keys(root: &Node) -> Vec<crate::Location> {
    let mut reader = Reader::default();
    reader.value("a schematic", Shape::Record(SCHEMATIC), root);
    reader.unknown_keys
}

pub(super) fn read(root: &Node) -> Result<Content, Diagnostics> {
    let mut reader = Reader::default();
    let canonical = reader.value("a schematic", Shape::Record(SCHEMATIC), root).node;
    if !reader.errors.is_empty() {
        return Err(reader.errors);
    }
    let at = |path: &str| path.split('.').try_fold(&canonical, |node, key| node.get(key));
    let items = |path| at(path).map_or(&[][..], Node::items).iter();
    let requested = |node: &Node| Some(Requested { name: node.text()?.to_owned(), location: node.location.clone() });
    Ok(Content {
        extensions: items("customization.systemExtensions.officialExtensions").filter_map(requested).collect(),
        overlay: at("overlay.name").and_then(requested).filter(|overlay| !overlay.name.is_empty()),
        kernel_args: items("customization.extraKernelArgs").filter_map(Node::text).map(str::to_owned).collect(),
        embedded_config: at("customization.embeddedMachineConfiguration").map(|node| node.location.clone()),
        sd_boot: at("customization.bootloader")
            .filter(|node| node.text() == Some("sd-boot"))
            .map(|node| node.location.clone()),
        text: yaml::print(std::slice::from_ref(&canonical), 4),
        tree: Some(canonical),
    })
}

impl Reader {
    /// Reports a value of the wrong shape and goes on as if it were empty, so that all mistakes are found in one pass.
    fn value(&mut self, name: &str, shape: Shape, node: &Node) -> Value {
        let read = match shape {
            Shape::Always(inner) => return self.value(name, *inner, node),
            Shape::Text => text(node),
            Shape::Choice(words) => choice(words, node).and(text(node)),
            Shape::Enum(words) => choice(words, node),
            Shape::Flag => {
                node.as_bool().or(node.is_null().then_some(false)).map(|on| Value { node: Node::bool(on), empty: !on })
            }
            Shape::Number { max } => number(max, node),
            Shape::List(item) => (node.is_seq() || node.is_null()).then(|| self.list(name, *item, node)),
            Shape::Record(fields) => (node.is_map() || node.is_null()).then(|| self.record(name, fields, node)),
            Shape::FreeMap if node.is_map() => {
                Some(Value { node: self.free_map(node, true), empty: node.merged_entries().is_empty() })
            }
            Shape::FreeMap => node.is_null().then(nothing),
        };
        read.unwrap_or_else(|| {
            self.error(node, format!("{name} must be {}", shape.describe()));
            nothing()
        })
    }

    fn list(&mut self, name: &str, item: Shape, node: &Node) -> Value {
        let name = format!("an item of {name}");
        let items = node.items().iter().filter(|item| !item.is_null());
        let items: Vec<_> = items.map(|node| self.value(&name, item, node).node).collect();
        Value { empty: items.is_empty(), node: Node::seq(items) }
    }

    fn record(&mut self, name: &str, fields: Fields, node: &Node) -> Value {
        self.check_keys(node);
        for (key, _) in node.merged_entries() {
            let word = key.text().unwrap_or_default();
            let names = || fields.iter().map(|(name, _)| *name);
            if !names().any(|name| name == word) {
                let error =
                    Diagnostic::error(Code::SCHEMATIC, format!("{name} has no field `{word}`")).at(&key.location);
                let known = format!("its fields are {}", names().collect::<Vec<_>>().join(", "));
                self.errors.push(error.help(known).suggest(word, names()));
                self.unknown_keys.push(key.location.clone());
            }
        }
        let (mut entries, mut empty) = (Vec::new(), true);
        for (key, shape) in fields {
            let value = self.value(&format!("`{key}`"), *shape, node.get(key).unwrap_or(&Node::null()));
            empty &= value.empty;
            if !value.empty || matches!(shape, Shape::Always(_)) {
                entries.push((*key, value.node));
            }
        }
        Value { node: Node::map(entries), empty }
    }

    /// Go reads such values without a type, and writes them with sorted keys and plain numbers.
    fn free(&mut self, node: &Node) -> Node {
        match node.typed() {
            Some(Typed::Null) => Node::null(),
            Some(Typed::Bool(value)) => Node::bool(value),
            Some(Typed::Int(number)) => Node::int(number),
            Some(Typed::Float(number)) => Node::plain(crate::go::float::format(number)),
            Some(Typed::Timestamp(time)) => Node::plain(time),
            Some(Typed::Str) => node.clone(),
            None if node.is_seq() => Node::seq(node.items().iter().map(|item| self.free(item))),
            None => self.free_map(node, false),
        }
    }

    /// The keys of the outermost map are text, whatever they look like. Those further in keep their type.
    fn free_map(&mut self, node: &Node, is_outermost: bool) -> Node {
        self.check_keys(node);
        let mut entries = Vec::new();
        for (key, value) in node.merged_entries() {
            let key = if is_outermost { Node::string(key.text().unwrap_or_default()) } else { self.free(key) };
            entries.push((key, self.free(value)));
        }
        entries.sort_by(|left, right| key_order(&left.0, &right.0));
        Node::new(Kind::Map(entries))
    }

    fn check_keys(&mut self, node: &Node) {
        let mut seen = HashSet::new();
        for (key, value) in node.entries() {
            match key.text() {
                None => self.error(key, "a key must be text".into()),
                Some(word) if !seen.insert(word) => self.error(key, format!("`{word}` is given twice")),
                Some(_) if key.is_merge_key() && !value.is_map() && !value.is_seq() => {
                    self.error(value, "`<<` takes a map or a list of maps".into());
                }
                Some(_) => {}
            }
        }
    }

    fn error(&mut self, node: &Node, message: String) {
        self.errors.push(Diagnostic::error(Code::SCHEMATIC, message).at(&node.location));
    }
}

fn text(node: &Node) -> Option<Value> {
    node.scalar()?;
    let text = node.text().unwrap_or_default();
    Some(Value { node: Node::string(text).at(&node.location), empty: text.is_empty() })
}

/// `none` is the zero of its type in the factory, so it is left out like an empty value.
fn choice(words: &[&str], node: &Node) -> Option<Value> {
    match text(node)? {
        value if value.empty => Some(value),
        value => {
            match *words.iter().find(|word| value.node.text().is_some_and(|text| text.eq_ignore_ascii_case(word)))? {
                "none" => Some(nothing()),
                word => Some(Value { node: Node::string(word).at(&node.location), empty: false }),
            }
        }
    }
}

/// Go puts numbers and booleans before text, by their value and then by their type.
fn key_order(left: &Node, right: &Node) -> Ordering {
    let value = |key: &Node| match key.typed()? {
        Typed::Bool(on) => Some((f64::from(u8::from(on)), 0)),
        Typed::Int(number) => Some((number as f64, 1)),
        Typed::Float(number) => Some((number, 2)),
        _ => None,
    };
    match (value(left), value(right)) {
        (Some(left), Some(right)) => left.0.total_cmp(&right.0).then(left.1.cmp(&right.1)),
        (None, None) => yaml::natural_order(left.text().unwrap_or_default(), right.text().unwrap_or_default()),
        (left, right) => left.is_none().cmp(&right.is_none()),
    }
}

fn number(max: i64, node: &Node) -> Option<Value> {
    let number = node.as_int().or(node.is_null().then_some(0)).filter(|number| (0..=max).contains(number))?;
    Some(Value { node: Node::int(number), empty: number == 0 })
}

fn nothing() -> Value {
    Value { node: Node::null(), empty: true }
}

impl Shape {
    fn describe(self) -> String {
        match self {
            Self::Text => "text".into(),
            Self::Flag => "true or false".into(),
            Self::Number { max: i64::MAX } => "a whole number".into(),
            Self::Number { max } => format!("a number from 0 to {max}"),
            Self::Choice(words) | Self::Enum(words) => format!("one of {}", words.join(", ")),
            Self::List(_) => "a list".into(),
            Self::Record(_) | Self::FreeMap => "a map".into(),
            Self::Always(inner) => inner.describe(),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Schematic, Source};

    fn read(text: &str) -> String {
        match Schematic::parse(&Source::new("s.yaml", text)) {
            Ok(schematic) => schematic.text().unwrap().to_owned(),
            Err(errors) => errors.to_string(),
        }
    }

    #[test]
    fn empty_fields_do_not_change_the_id() {
        let text = "overlay: {name: ''}\ncustomization: {bootloader: none, meta: [], diskImage: {sectorSize: 0}, secureboot: }";
        let schematic = Schematic::parse(&Source::new("s.yaml", text)).unwrap();
        assert_eq!(schematic.id().as_str(), "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba");
        assert!(schematic.is_empty());
    }

    #[test]
    fn fields_and_options_are_sorted_and_lists_are_not() {
        insta::assert_snapshot!(read("
customization:
  meta: [{key: 0xa, value: \"a\\nb\\n\"}, {}]
  extraKernelArgs: [z, 1.10, 'ip=:::::', z]
overlay: {options: {b: 0x10, a10: 1.50, a2: [~], B: True}, name: rpi_5}
"), @r#"
        overlay:
            image: ""
            name: rpi_5
            options:
                B: true
                a2:
                    - null
                a10: 1.5
                b: 16
        customization:
            extraKernelArgs:
                - z
                - "1.10"
                - 'ip=:::::'
                - z
            meta:
                - key: 10
                  value: |
                    a
                    b
                - key: 0
                  value: ""
        "#);
    }

    #[test]
    fn words_are_read_in_any_case_and_inner_keys_keep_their_type() {
        insta::assert_snapshot!(read("
overlay: {name: a, options: {1: {b: 1, 10: b, 2: c, 1.5: d, 1: a, true: e}}}
customization: {bootloader: GRUB, secureboot: {enrollKeys: Force}}
"), @r#"
        overlay:
            image: ""
            name: a
            options:
                "1":
                    true: e
                    1: a
                    1.5: d
                    2: c
                    10: b
                    b: 1
        customization:
            bootloader: grub
            secureboot:
                enrollKeys: Force
        "#);
    }

    #[test]
    fn every_mistake_is_reported_at_its_line() {
        insta::assert_snapshot!(read("
customization:
  extraKernelArg: [a]
  systemExtensions: [siderolabs/zfs]
  meta: [{key: 256, value: [a]}]
  bootloader: auto
  bootloader: grub
"), @"
        s.yaml:7: `bootloader` is given twice
        s.yaml:3: `customization` has no field `extraKernelArg`
          help: did you mean `extraKernelArgs`?
        s.yaml:5: `key` must be a number from 0 to 255
        s.yaml:5: `value` must be text
        s.yaml:4: `systemExtensions` must be a map
        s.yaml:6: `bootloader` must be one of none, dual-boot, sd-boot, grub
        ");
        assert_eq!(read("{}\n---\n{}\n"), "s.yaml:3: a schematic is one YAML document");
    }
}
