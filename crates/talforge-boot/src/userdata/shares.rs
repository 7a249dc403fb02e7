//! How much of a config each fragment is responsible for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use talforge_config::yaml::Node;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub source: String,
    /// Of keys and values, without indentation.
    pub bytes: usize,
}

impl Share {
    /// The largest first.
    pub fn of(documents: impl IntoIterator<Item = Node>) -> Vec<Self> {
        let mut sizes = BTreeMap::new();
        documents.into_iter().for_each(|document| count(&document, 0, &mut sizes));
        let mut shares: Vec<_> = sizes.into_iter().map(|(source, bytes)| Self { source, bytes }).collect();
        shares.sort_by_key(|share| Reverse(share.bytes));
        shares
    }
}

fn count(node: &Node, key: usize, sizes: &mut BTreeMap<String, usize>) {
    if let Some(scalar) = node.scalar() {
        let source =
            if node.location.is_written() { node.location.source.name() } else { "(the base config and secrets)" };
        *sizes.entry(source.to_owned()).or_default() += key + scalar.text.len();
    }
    node.items().iter().for_each(|item| count(item, 0, sizes));
    node.entries().iter().for_each(|(key, value)| count(value, key.text().map_or(0, str::len), sizes));
}
