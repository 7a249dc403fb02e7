//! What clients asked for, and what the machines did.

use talforge_api::Code;
use tokio::sync::oneshot;

/// One request from a client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The machine that acted on it, or `kubernetes`.
    pub node: String,
    /// A Talos method such as `ApplyConfiguration`, or an HTTP method and a path.
    pub method: String,
    /// The mode, image or resource type, where there is one.
    pub detail: String,
    pub authenticated: bool,
    /// The machine that was dialled, if that is another.
    pub proxy: Option<String>,
    /// It asked for a change, which a read or a dry run does not.
    pub changes: bool,
    pub refusal: Option<Code>,
}

/// A line of the story of one machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub node: String,
    pub text: String,
}

#[derive(Default)]
pub struct Journal {
    pub calls: Vec<Call>,
    pub notes: Vec<Note>,
    /// How many more changes may be answered, and whom to tell about the one after.
    pub interruption: Option<(usize, oneshot::Sender<()>)>,
}

impl Journal {
    /// Returns whether the call may be answered.
    pub fn record(&mut self, call: Call) -> bool {
        let changes = call.changes;
        self.calls.push(call);
        match self.interruption.take_if(|_| changes) {
            Some((0, waiter)) => waiter.send(()).is_err(),
            later => {
                self.interruption = later.map(|(left, waiter)| (left - 1, waiter)).or(self.interruption.take());
                true
            }
        }
    }

    pub fn note(&mut self, node: &str, text: impl Into<String>) {
        self.notes.push(Note { node: node.to_owned(), text: text.into() });
    }
}
