//! What tells one schematic from another, in words.

use std::collections::{BTreeMap, BTreeSet};

use super::Schematic;
use crate::Redactor;
use crate::yaml::Node;

/// Each part by what it is and its name, with all that the schematic says under that name.
type Parts<'a> = BTreeMap<(&'static str, &'a str), Vec<&'a Node>>;

impl Schematic {
    /// What this one gains, loses and changes against an earlier one, such as `gains the extension siderolabs/zfs`.
    /// Empty if they are the same, or if only the id of either is known.
    ///
    /// Parts are named and their values left out, since a kernel argument or an embedded config may hold a token.
    pub fn changes_since(&self, earlier: &Self, redactor: &Redactor) -> Vec<String> {
        if self.text() == earlier.text() {
            return Vec::new();
        }
        let (Some(old), Some(new)) = (earlier.parts(), self.parts()) else { return Vec::new() };
        let values = |nodes: &[&Node]| nodes.iter().map(|node| node.to_json()).collect::<Vec<_>>();
        let mut changes = Vec::new();
        for key @ (what, name) in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let verb = match (old.get(key), new.get(key)) {
                (Some(old), Some(new)) if values(old) == values(new) => continue,
                (Some(_), Some(_)) => "changes",
                (None, _) => "gains",
                (_, None) => "loses",
            };
            let mut nodes = old.get(key).into_iter().chain(new.get(key)).flatten();
            let is_secret = nodes.any(|node| node.location.source.is_secret());
            let name = if is_secret { Redactor::MASK.into() } else { redactor.text(name) };
            changes.push(format!("{verb} the {what} {name}"));
        }
        if changes.is_empty() && self.id != earlier.id {
            changes.push("has the same parts in another order".to_owned());
        }
        changes
    }

    /// None if only its id is known.
    fn parts(&self) -> Option<Parts<'_>> {
        let Some(tree) = self.content.as_ref().and_then(|content| content.tree.as_ref()) else {
            return self.is_empty().then(Parts::new);
        };
        let mut parts = Parts::new();
        let mut add = |what, name, node| parts.entry((what, name)).or_default().push(node);
        let customization = tree.get("customization").map_or(&[][..], Node::entries);
        for (key, value) in tree.entries().iter().chain(customization) {
            match text(key) {
                "customization" => {}
                "systemExtensions" => {
                    for extension in value.get("officialExtensions").map_or(&[][..], Node::items) {
                        add("extension", text(extension), extension);
                    }
                }
                "extraKernelArgs" => {
                    for argument in value.items() {
                        add("kernel argument", text(argument).split(['=', ' ']).next().unwrap_or_default(), argument);
                    }
                }
                "overlay" => {
                    for (_, field) in value.entries() {
                        add("overlay", value.get("name").map_or("", text), field);
                    }
                }
                name => add("setting", name, value),
            }
        }
        Some(parts)
    }
}

fn text(node: &Node) -> &str {
    node.text().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    fn schematic(text: &str) -> Schematic {
        Schematic::parse(&Source::new("s.yaml", text)).unwrap()
    }

    fn changes(old: &Schematic, new: &Schematic) -> String {
        new.changes_since(old, &Redactor::default()).join("\n")
    }

    #[test]
    fn parts_are_named_and_values_are_not_shown() {
        let old = schematic(
            "customization: {extraKernelArgs: [quiet, console=tty0], systemExtensions: {officialExtensions: [a/b, a/c]}}",
        );
        let new = schematic(
            "{overlay: {name: rpi_5, image: sbc}, customization: {bootloader: grub, \
             extraKernelArgs: [console=ttyS0, 'siderolink.api=https://omni/?jointoken=abc'], \
             systemExtensions: {officialExtensions: [a/c, a/d]}}}",
        );
        insta::assert_snapshot!(changes(&old, &new), @r"
        loses the extension a/b
        gains the extension a/d
        changes the kernel argument console
        loses the kernel argument quiet
        gains the kernel argument siderolink.api
        gains the overlay rpi_5
        gains the setting bootloader
        ");
    }

    #[test]
    fn an_id_tells_nothing_unless_it_is_that_of_the_empty_schematic() {
        let [one, other] =
            ["a, b", "b, a"].map(|list| schematic(&format!("customization: {{extraKernelArgs: [{list}]}}")));
        let id_of = |schematic: &Schematic| Schematic::from_id(schematic.id().clone());
        assert_eq!(changes(&one, &other), "has the same parts in another order");
        assert_eq!(changes(&id_of(&one), &other), "");
        assert_eq!(
            changes(&one, &id_of(&Schematic::default())),
            "loses the kernel argument a\nloses the kernel argument b"
        );
    }

    #[test]
    fn a_name_from_an_encrypted_file_is_masked() {
        let secret =
            Schematic::parse(&Source::secret("s.yaml", "customization: {extraKernelArgs: [hunter2]}")).unwrap();
        assert_eq!(changes(&Schematic::default(), &secret), "gains the kernel argument <redacted>");
    }
}
