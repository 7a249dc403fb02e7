//! Results that hold for every node that looks the same to a template.
//!
//! What a template depends on is observed as it runs, so sharing is exact whatever the template does.

use std::sync::{Arc, PoisonError, RwLock};

use foldhash::{HashMap, HashMapExt};
use minijinja::Value;
use talforge_config::{Contract, Version};

use super::{Reads, attributes};
use crate::Node;

/// Past these, results are hardly shared, and keeping them would only cost memory.
const MAX_PATTERNS: usize = 16;
const MAX_RESULTS: usize = 256;

pub(crate) struct Memo<T>(RwLock<Vec<Pattern<T>>>);

/// The results of the runs that read the same things.
type Pattern<T> = (Reads, HashMap<Likeness, Arc<T>>);

/// All that a run with certain reads can see of a node. A run is a function of the answers that it gets, so a node
/// with the same likeness would ask the same questions and get the same result.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    /// A patch is decoded for one release, and `caps` follows from the contract, so these two always count.
    talos: Version,
    contract: Contract,
    /// Each with whether it is secret, which decides what is redacted in the result.
    values: Vec<(Option<Value>, bool)>,
    /// Layers of `vars` by address. The nodes keep them alive for as long as a memo is used.
    layers: Vec<usize>,
}

impl Likeness {
    fn of(node: &Node, reads: &Reads) -> Self {
        let value = |key: &&str| (attributes::attribute(node, key), attributes::is_secret(node, key));
        Self {
            talos: node.settings.talos.clone(),
            contract: node.settings.contract,
            values: reads.node.iter().map(value).collect(),
            layers: node.settings.vars.layers_behind(reads),
        }
    }
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<T> Memo<T> {
    /// The result for `node`, and whether it is kept for other nodes.
    pub fn get_or_run(&self, node: &Node, run: impl FnOnce() -> (T, Reads)) -> (Arc<T>, bool) {
        let known = {
            let patterns = self.0.read().unwrap_or_else(PoisonError::into_inner);
            patterns.iter().find_map(|(reads, results)| results.get(&Likeness::of(node, reads)).cloned())
        };
        if let Some(result) = known {
            return (result, true);
        }
        // No lock is held meanwhile. Two threads may both run, and the first to finish gives the result to both.
        let (result, reads) = run();
        let result = Arc::new(result);
        if reads.node.iter().any(|key| attributes::tells_nodes_apart(key)) {
            return (result, false);
        }
        let likeness = Likeness::of(node, &reads);
        let mut patterns = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if patterns.len() < MAX_PATTERNS && !patterns.iter().any(|(known, _)| *known == reads) {
            patterns.push((reads.clone(), HashMap::new()));
        }
        match patterns.iter_mut().find(|(known, results)| *known == reads && results.len() < MAX_RESULTS) {
            Some((_, results)) => (Arc::clone(results.entry(likeness).or_insert(result)), true),
            None => (result, false),
        }
    }
}
