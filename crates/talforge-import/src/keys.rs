//! Checks the keys of a source tool's file against the ones that the tool reads.

use std::collections::HashSet;

use talforge_config::yaml::Node;
use talforge_config::{Code, Diagnostic, Diagnostics, Location, nearest};

/// What a key's value must be for the tool to read the file.
#[derive(Clone, Copy)]
pub enum Shape {
    Text,
    Flag,
    Texts,
    /// A map that Talos or the Image Factory defines, or a free one.
    Map,
    Maps,
    Record(&'static [KeyTable]),
    Records(&'static [KeyTable]),
}

/// The keys of a record. A record may be made of several tables.
pub type KeyTable = &'static [(&'static str, Shape)];

pub struct KeyChecker<'a> {
    pub tool: &'static str,
    /// Fills in a text's variables.
    pub read: &'a dyn Fn(&str) -> String,
    pub findings: &'a mut Diagnostics,
}

pub fn ignored(tool: &str, key: &Node) -> Diagnostic {
    let message = format!("{tool} ignores `{}` here, so it is left out", key.text().unwrap_or_default());
    Diagnostic::warning(Code::IMPORT_IGNORED, message).at(&key.location)
}

impl KeyChecker<'_> {
    /// An unknown key only warns, because the tools ignore it. A repeated key or a wrong shape is an error.
    pub fn record(&mut self, node: &Node, tables: &[KeyTable]) {
        let known = || tables.iter().copied().flatten();
        let mut seen = HashSet::new();
        for (key, value) in node.merged_entries() {
            let name = key.text().unwrap_or_default();
            match known().find(|(known, _)| *known == name) {
                _ if !seen.insert(name) => self.fail(key, format!("`{name}` is set twice")),
                Some((_, shape)) => self.value(name, value, *shape),
                None => {
                    let slip = nearest(name, known().map(|(known, _)| *known));
                    let finding = ignored(self.tool, key);
                    self.findings.push(match slip {
                        Some(meant) => finding.help(format!("if `{meant}` was meant, it never had any effect")),
                        None => finding,
                    });
                }
            }
        }
    }

    fn value(&mut self, name: &str, node: &Node, shape: Shape) {
        let all =
            |test: fn(&Node) -> bool| node.is_seq() && node.items().iter().all(|item| item.is_null() || test(item));
        let (fits, wanted) = match shape {
            Shape::Text => (node.scalar().is_some(), "a text"),
            Shape::Flag => {
                (node.text().and_then(|text| Node::plain((self.read)(text)).as_bool()).is_some(), "true or false")
            }
            Shape::Texts => (all(|item| item.scalar().is_some()), "a list of texts"),
            Shape::Map | Shape::Record(_) => (node.is_map(), "a map"),
            Shape::Maps | Shape::Records(_) => (all(Node::is_map), "a list of maps"),
        };
        match shape {
            _ if node.is_null() => {}
            _ if !fits => self.fail(node, format!("`{name}` must be {wanted}")),
            Shape::Record(tables) => self.record(node, tables),
            Shape::Records(tables) => {
                for item in node.items() {
                    self.record(item, tables);
                }
            }
            _ => {}
        }
    }

    fn fail(&mut self, node: &Node, message: String) {
        self.findings.push(Diagnostic::error(Code::IMPORT_SOURCE, message).at(&node.location));
    }
}

/// The text of a key that the tool cannot do without.
pub fn required<'a>(map: &'a Node, key: &str) -> Result<&'a str, Diagnostic> {
    let text = map.get(key).and_then(Node::text).filter(|text| !text.is_empty());
    text.ok_or_else(|| Diagnostic::error(Code::IMPORT_SOURCE, format!("`{key}` is missing")).at(&map.location))
}

/// The entries of `nodes`, which both tools have. A file without any is an error.
pub fn nodes(root: &Node) -> Result<Vec<&Node>, Diagnostic> {
    let nodes: Vec<_> = root.get("nodes").map_or(&[][..], Node::items).iter().filter(|node| !node.is_null()).collect();
    if nodes.is_empty() {
        return Err(Diagnostic::error(Code::IMPORT_SOURCE, "`nodes` lists no node")
            .at(crate::remarks::place_or_map(root, "nodes")));
    }
    Ok(nodes)
}

/// An error in a file that a key names stays in that file if it has a place there, and else points at the key.
pub fn located(error: Diagnostic, place: &Location) -> Diagnostic {
    if error.location.is_some() { error } else { error.at(place) }
}
