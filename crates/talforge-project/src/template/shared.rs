//! Work on `nodes` that is done once for the whole fleet.
//!
//! A template that names its own node runs for each node. If each run also searched `nodes`, the time would grow with
//! the square of the fleet. So [`super::rewrite`] wraps each part that reads nothing but `nodes` and `cluster` in these
//! filters: `recall` says whether its result is known, `remember` keeps one, and `recalled` gives either.

use std::collections::HashMap;
use std::mem::take;
use std::sync::{Arc, Mutex};

use minijinja::{Environment, Value};

use super::context;
use super::trace::{self, Masking};
use crate::parallel::lock;

/// The number that the rewrite gave a part, and which run it is for.
type Key = (u64, Masking);

/// The flags of [`trace::Reads`] that reading the fleet can set.
#[derive(Clone, Copy)]
struct Secrecy {
    secret: bool,
    placeholder: bool,
}

/// One run's side of the sharing.
#[derive(Default)]
pub(super) struct Work {
    /// The part that is being worked out. Parts do not nest and call nothing, so there is at most one. It has no key
    /// if its result must not be kept.
    pending: Option<(Option<Key>, Secrecy)>,
    collected: Vec<Value>,
    recalled: Value,
}

pub(super) fn install(environment: &mut Environment<'static>) {
    let results = Arc::new(Mutex::new(HashMap::<Key, (Value, Secrecy)>::new()));
    let known = Arc::clone(&results);
    environment.add_filter("recall", move |nodes: &Value, cluster: &Value, part: u64| {
        // A template may have given these names other values, and then the result is its own.
        let key = context::are_the_projects(nodes, cluster).then_some((part, trace::masking()));
        let found = key.and_then(|key| lock(&known).get(&key).cloned());
        trace::with(|trace| {
            let reads = &mut trace.reads;
            let Some((value, secrecy)) = found else {
                let before = Secrecy { secret: take(&mut reads.secret), placeholder: take(&mut reads.placeholder) };
                trace.work.pending = Some((key, before));
                return false;
            };
            reads.secret |= secrecy.secret;
            reads.placeholder |= secrecy.placeholder;
            trace.work.recalled = value;
            true
        })
    });
    environment.add_filter("remember", move |value: Value| {
        trace::with(|trace| {
            if let Some((Some(key), _)) = trace.work.pending {
                let own = Secrecy { secret: trace.reads.secret, placeholder: trace.reads.placeholder };
                lock(&results).insert(key, (value.clone(), own));
            }
            finish(trace);
            trace.work.recalled = value.clone();
        });
        value
    });
    environment.add_filter("recalled", |_: &Value| trace::with(|trace| trace.work.recalled.clone()));
    environment.add_filter("collect", |item: Value| trace::with(|trace| trace.work.collected.push(item)));
    environment.add_filter("collected", |_: &Value| trace::with(|trace| take(&mut trace.work.collected)));
}

/// Puts back the flags from before the pending part. A run that fails within one needs this too.
pub(super) fn finish(trace: &mut trace::Trace) {
    if let Some((_, before)) = trace.work.pending.take() {
        trace.reads.secret |= before.secret;
        trace.reads.placeholder |= before.placeholder;
    }
}
