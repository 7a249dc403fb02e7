//! What one run of a template has read and printed.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use minijinja::value::Object;
use minijinja::{Error, State};

use super::printed::Printed;
use crate::parallel::lock;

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
}

/// The record of one run. One thread writes it; the locks are there because MiniJinja's objects must be `Sync`.
///
/// It cannot live in MiniJinja's `State`: objects are not given the state when they are read, and rendering with
/// spans does not hand it back. So each object of a run holds the trace, and filters find it in the run's context.
#[derive(Default)]
pub(super) struct Trace {
    reads: Mutex<Reads>,
    printed: Mutex<Vec<Printed>>,
}

impl Trace {
    /// Its name in the context. That is no identifier, so a template can neither read nor shadow it.
    pub const NAME: &str = "<trace>";

    pub fn of(state: &State) -> Result<Arc<Self>, Error> {
        let trace = state.lookup(Self::NAME).and_then(|value| value.downcast_object());
        trace.ok_or_else(|| super::failure("nothing can be printed outside a template"))
    }

    pub fn reads(&self) -> MutexGuard<'_, Reads> {
        lock(&self.reads)
    }

    pub fn note_secret(&self, is_placeholder: bool) {
        let mut reads = self.reads();
        reads.secret = true;
        reads.placeholder |= is_placeholder;
    }

    /// Keeps a value, and returns its number.
    pub fn print(&self, value: Printed) -> usize {
        let mut printed = lock(&self.printed);
        printed.push(value);
        printed.len() - 1
    }

    /// The values so far. The next one is number 0 again.
    pub fn take_printed(&self) -> Vec<Printed> {
        std::mem::take(&mut lock(&self.printed))
    }
}

impl Object for Trace {}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAME)
    }
}
