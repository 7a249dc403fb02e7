//! Which of a machine's old values may be shown.
//!
//! A value that has left the project may have been a secret, and nothing is left to tell by. So it is shown only if its
//! field cannot hold one, or if the same text is known to stand in clear.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use super::child_shape;
use crate::pack::{Codec, Shape};
use crate::yaml::{Kind, Node};
use crate::{Config, ImageRef, Redactor, Version};

/// The text fields that say which document or item is meant.
const NAMES: [&str; 6] = ["apiVersion", "kind", "version", "name", "interface", "path"];
/// The maps of kernel parameters.
const PARAMETERS: [&str; 3] = ["sysctls", "sysfs", "params"];

/// The texts that some configs have in clear. Only their hashes are kept.
#[derive(Default)]
pub struct ClearTexts {
    hasher: RandomState,
    hashes: HashSet<u64>,
}

impl ClearTexts {
    /// Adds each value of the config as `redactor` shows it, and each line of one.
    pub fn add(&mut self, config: &Config, redactor: &Redactor) {
        for document in config.documents() {
            redactor.view(document.view()).visit_mut(&mut |node| {
                let Some(text) = node.text() else { return };
                for text in text.lines().chain(unversioned_image(text)) {
                    self.hashes.insert(self.hasher.hash_one(text.trim()));
                }
            });
        }
    }

    /// For one line.
    pub(super) fn has(&self, line: &str) -> bool {
        let has = |text: &str| self.hashes.contains(&self.hasher.hash_one(text.trim()));
        matches!(line.trim(), "" | "true" | "false") || has(line) || unversioned_image(line).is_some_and(has)
    }

    /// Masks the rest. `keys` are the last two of the path to `node`, with an empty one for a list's item.
    pub(super) fn mask_others(&self, node: &mut Node, shape: &Shape, keys: [&str; 2]) {
        match &mut node.kind {
            Kind::Scalar(scalar) => {
                let is_number = scalar.text.bytes().all(|byte| byte.is_ascii_digit() || byte == b' ');
                let is_harmless = match shape.target() {
                    Shape::Codec(Codec::Base64 | Codec::Base64Key | Codec::Url | Codec::Endpoint | Codec::Cel) => false,
                    Shape::Bool | Shape::Int { .. } | Shape::Enum(_) | Shape::Codec(_) => true,
                    _ => is_number && PARAMETERS.contains(&keys[0]),
                };
                if !is_harmless && !scalar.text.lines().all(|line| self.has(line)) {
                    let lines = scalar.text.lines().map(|line| if self.has(line) { line } else { Redactor::MASK });
                    let mut lines: Vec<&str> = lines.collect();
                    lines.dedup_by(|line, before| *line == Redactor::MASK && line == before);
                    node.kind = Node::string(lines.join("\n")).kind;
                }
            }
            Kind::Seq(items) => {
                for item in items {
                    self.mask_others(item, child_shape(shape, ""), [keys[1], ""]);
                }
            }
            Kind::Map(entries) => {
                for (key, value) in entries {
                    let key = key.text().unwrap_or_default();
                    // In a map of the user's own, `name` is any other key.
                    if !NAMES.contains(&key) || shape.field(key).is_none() {
                        self.mask_others(value, child_shape(shape, key), [keys[1], key]);
                    }
                }
            }
            Kind::Alias(_) => {}
        }
    }
}

/// The name of an image whose tag is a release. With the name in clear, another release of it tells nothing.
fn unversioned_image(text: &str) -> Option<&str> {
    let image = ImageRef::parse(text);
    (image.name.contains('/') && image.tag_as::<Version>().is_some_and(|tag| tag.pre.is_empty())).then_some(image.name)
}
