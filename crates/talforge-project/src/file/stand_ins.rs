//! Placeholders for the encrypted settings of a `talforge.yaml` that there is no key to.

use talforge_config::yaml::{Kind, Node};
use talforge_config::{Code, Diagnostic};

/// A command that dials cannot do with stand-ins for these.
const FIND_A_MACHINE: [&str; 6] = ["address", "maintenanceAddress", "via", "mac", "uuid", "selector"];

/// Gives each encrypted setting a value of its form, and refuses those that no config can be made without.
pub(super) fn put_in(node: &mut Node, key: &str, dials: bool, problems: &mut Vec<Diagnostic>) {
    match &mut node.kind {
        // A variable can be anything, so SOPS's own placeholders will do.
        _ if key == "vars" => {}
        Kind::Scalar(_) if !node.location.source.is_secret() => {}
        Kind::Scalar(_) => match stand_in(key, node.location.line().unwrap_or(0))
            .filter(|_| !(dials && FIND_A_MACHINE.contains(&key)))
        {
            Some(text) => *node = Node::plain(text).at(&node.location),
            None => problems.push(
                Diagnostic::error(Code::NO_KEY, format!("`{key}` is encrypted, and there is no key to read it with"))
                    .at(&node.location)
                    .help("provide the key, or keep this value in clear with `encrypted_regex`"),
            ),
        },
        Kind::Seq(items) => {
            for item in items {
                put_in(item, key, dials, problems);
            }
        }
        Kind::Map(entries) => {
            for (name, value) in entries {
                match (key, name.text().unwrap_or_default()) {
                    ("selector", _) => put_in(value, "selector", dials, problems),
                    // No config is made from it, and the project says that it is missing.
                    ("", "rollout") if is_encrypted(value) => *value = Node::null(),
                    ("libvirt", _) => *value = Node::null(),
                    // Under a key that `stand_in` does not know, these are refused: names decide which fragments a node
                    // gets.
                    ("nodes", "name") => put_in(value, "the name of a node", dials, problems),
                    ("groups", _) => put_in(value, "a group", dials, problems),
                    (_, name) => put_in(value, name, dials, problems),
                }
            }
        }
        Kind::Alias(target) => put_in(std::sync::Arc::make_mut(target), key, dials, problems),
    }
}

pub(super) fn is_encrypted(node: &Node) -> bool {
    let mut inner = node.items().iter().chain(node.entries().iter().map(|(_, value)| value));
    node.target().location.source.is_secret() || inner.any(is_encrypted)
}

/// The line keeps the values of different nodes apart. None of these addresses leads anywhere.
fn stand_in(key: &str, line: u32) -> Option<String> {
    let [_, high, middle, low] = line.to_be_bytes();
    Some(match key {
        "name" | "selector" => "placeholder".into(),
        "endpoint" => "https://placeholder.invalid:6443".into(),
        "address" | "maintenanceAddress" | "via" => format!("240.{high}.{middle}.{low}"),
        "mac" => format!("02:00:00:{high:02x}:{middle:02x}:{low:02x}"),
        "uuid" => format!("00000000-0000-0000-0000-{line:012x}"),
        "hostname" => format!("placeholder-{line}"),
        "disk" => "/dev/placeholder".into(),
        "factory" => "placeholder.invalid".into(),
        "image" => "placeholder.invalid/installer".into(),
        "maxUnavailable" => "1".into(),
        "drain" => "true".into(),
        _ => return None,
    })
}
