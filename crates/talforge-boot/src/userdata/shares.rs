//! How much of a config each fragment is responsible for.

use std::collections::HashMap;

use talforge_config::yaml::Node;

/// It tells the user what to move out of a config that is over a provider's limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    /// A file's name, or words that stand for all that talforge generates.
    pub source: String,
    /// Of keys and values, without indentation.
    pub bytes: usize,
}

impl Share {
    /// The largest first, and equals by name.
    pub(super) fn of(documents: impl IntoIterator<Item = Node>) -> Vec<Self> {
        let mut sizes = HashMap::new();
        for document in documents {
            count(&document, 0, &mut sizes);
        }
        let mut shares: Vec<_> = sizes.into_iter().map(|(source, bytes)| Self { source, bytes }).collect();
        shares.sort_unstable_by(|a, b| b.bytes.cmp(&a.bytes).then_with(|| a.source.cmp(&b.source)));
        shares
    }
}

fn count(node: &Node, key: usize, sizes: &mut HashMap<String, usize>) {
    if let Some(scalar) = node.scalar() {
        let source =
            if node.location.is_written() { node.location.source.name() } else { "(the base config and secrets)" };
        *sizes.entry(source.to_owned()).or_default() += key + scalar.text.len();
    }
    for item in node.items() {
        count(item, 0, sizes);
    }
    for (key, value) in node.entries() {
        count(value, key.text().map_or(0, str::len), sizes);
    }
}
