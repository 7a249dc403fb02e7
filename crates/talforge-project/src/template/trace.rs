//! What the template that is running on this thread has read and printed.

use std::cell::RefCell;

use super::printed::Printed;

/// What a run's result depends on, beside the project as a whole and the node's versions.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Reads {
    pub(super) node: Vec<&'static str>,
    pub(super) vars: Vec<String>,
    /// The names in `vars` were listed.
    pub(super) var_names: bool,
    pub(super) secret: bool,
    /// A value was a placeholder for one that there is no key to.
    pub placeholder: bool,
}

thread_local! {
    static READS: RefCell<Reads> = RefCell::default();
    static PRINTED: RefCell<Vec<Printed>> = RefCell::default();
}

pub(super) fn start() {
    READS.take();
    PRINTED.take();
}

pub(super) fn note(change: impl FnOnce(&mut Reads)) {
    READS.with_borrow_mut(change);
}

pub(super) fn note_secret(is_placeholder: bool) {
    note(|reads| {
        reads.secret = true;
        reads.placeholder |= is_placeholder;
    });
}

pub(super) fn read_a_secret() -> bool {
    READS.with_borrow(|reads| reads.secret)
}

pub(super) fn read_a_placeholder() -> bool {
    READS.with_borrow(|reads| reads.placeholder)
}

pub(super) fn reads() -> Reads {
    let mut reads = READS.take();
    reads.vars.sort_unstable();
    reads.vars.dedup();
    reads
}

/// Keeps a value, and returns its number.
pub(super) fn print(value: Printed) -> usize {
    PRINTED.with_borrow_mut(|printed| {
        printed.push(value);
        printed.len() - 1
    })
}

pub(super) fn take_printed() -> Vec<Printed> {
    PRINTED.take()
}
