//! Grouping that keeps the order.

use std::collections::HashMap;
use std::hash::Hash;

/// The values of each key, with the keys in the order in which they first came.
pub(crate) fn gather<K: Hash + Eq, V>(pairs: impl IntoIterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut groups: HashMap<K, (usize, Vec<V>)> = HashMap::new();
    for (key, value) in pairs {
        let next = groups.len();
        groups.entry(key).or_insert_with(|| (next, Vec::new())).1.push(value);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_unstable_by_key(|(_, (position, _))| *position);
    groups.into_iter().map(|(key, (_, values))| (key, values)).collect()
}
