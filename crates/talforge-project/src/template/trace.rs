//! What one run of a template has read and printed.
//!
//! The record belongs to the thread, on which a run starts and ends. MiniJinja hands its objects no state when they
//! are read, and an object that held the record of one run could not be [shared](super::shared) with the next.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::block::Output;
use super::shared::Work;

/// Whether secrets are themselves, or other values of their type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Masking {
    #[default]
    Real,
    Masked,
}

/// What a run's result depends on, beside the project as a whole and the node's versions.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Reads {
    /// The attributes of the node that is being rendered.
    pub(super) node: Vec<&'static str>,
    /// The top-level names of its `vars`, whether or not they were found.
    pub(super) vars: BTreeSet<String>,
    /// The names in `vars` were listed.
    pub(super) var_names: bool,
    /// A secret was read, of this node or of any other.
    pub(super) secret: bool,
    /// A value was a placeholder for one that there is no key to.
    pub placeholder: bool,
    /// Not even its type was known, so it may have any attribute.
    pub guess: bool,
}

#[derive(Default)]
pub(super) struct Trace {
    pub masking: Masking,
    pub reads: Reads,
    /// What MiniJinja writes is only a list of positions in this.
    pub outputs: Vec<Output>,
    pub work: Work,
}

thread_local! {
    static CURRENT: RefCell<Trace> = RefCell::default();
}

/// Gives `run` a fresh record that starts from `reads`, and returns the record with the result.
pub(super) fn record<T>(masking: Masking, reads: Reads, run: impl FnOnce() -> T) -> (T, Trace) {
    let outer = CURRENT.replace(Trace { masking, reads, ..Trace::default() });
    let result = run();
    (result, CURRENT.replace(outer))
}

/// The record of the present run. `change` must not read a template's values, which would ask for the record too.
pub(super) fn with<T>(change: impl FnOnce(&mut Trace) -> T) -> T {
    CURRENT.with_borrow_mut(change)
}

pub(super) fn masking() -> Masking {
    with(|trace| trace.masking)
}

pub(super) fn note_secret(is_placeholder: bool) {
    with(|trace| {
        trace.reads.secret = true;
        trace.reads.placeholder |= is_placeholder;
    });
}
