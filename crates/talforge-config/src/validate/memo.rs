//! Remembers costly verdicts, since every node of a fleet repeats the same certificates and expressions.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

/// Bounds the memory of a long-lived program. A full memo starts afresh, which costs only time.
const CAPACITY: usize = 4096;

/// Verdicts by a randomly keyed hash of the question, so that no private key outlives its config.
#[derive(Default)]
pub(super) struct Memo<T>(RefCell<HashMap<u64, T>>);

impl<T: Clone> Memo<T> {
    /// `work` must depend on nothing but `question`. It runs with no borrow held, so it may use the memo too.
    pub(super) fn recall(&self, question: impl Hash, work: impl FnOnce() -> T) -> T {
        let key = self.0.borrow().hasher().hash_one(question);
        if let Some(known) = self.0.borrow().get(&key) {
            return known.clone();
        }
        let verdict = work();
        let mut known = self.0.borrow_mut();
        if known.len() >= CAPACITY {
            known.clear();
        }
        known.insert(key, verdict.clone());
        verdict
    }
}
