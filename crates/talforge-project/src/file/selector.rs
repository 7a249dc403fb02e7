//! The `selector` of a pool.

use std::collections::{BTreeMap, HashMap};

use super::fields::{Fields, repeated};

const EXAMPLE: &str = "such as `selector: {example.com/pool: spot}`";

/// Refuses what no Node can have as a label, since the pool would then seem to be empty.
pub(super) fn read(fields: &mut Fields, is_pool: bool) -> Option<BTreeMap<String, String>> {
    let map = fields.get("selector")?;
    if !is_pool {
        fields.refuse(map, "only a pool has a `selector`; add `pool: true`, or remove it");
        return None;
    }
    let (mut labels, mut seen) = (BTreeMap::new(), HashMap::new());
    for (key, value) in map.merged_entries() {
        let name = key.text().unwrap_or_default();
        fields.problems.extend(seen.insert(name, key).map(|first| repeated(key, &first.location)));
        match value.text().filter(|text| !value.is_null() && (text.is_empty() || is_word(text))) {
            _ if name.split('/').count() > 2 || !name.split('/').all(is_word) => {
                fields.refuse(key, format!("`selector` takes names of labels, {EXAMPLE}"));
            }
            Some(text) => drop(labels.insert(name.to_owned(), text.to_owned())),
            None => fields.refuse(value, "a label's value is letters, digits, `-`, `_` and `.`, or `\"\"` for none"),
        }
    }
    if seen.is_empty() {
        fields.refuse(map, format!("`selector` is a map of one or more labels, {EXAMPLE}"));
    }
    (!labels.is_empty()).then_some(labels)
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
}
