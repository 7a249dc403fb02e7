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
    /// The client showed a certificate, which none does in maintenance mode.
    pub authenticated: bool,
    /// The machine that was dialled, if that is another.
    pub proxy: Option<String>,
    /// It asked for a change, which a read or a dry run does not.
    pub changes: bool,
    /// Nothing if it succeeded. Any refusal by Kubernetes is `Unknown`, with the HTTP status in `detail`.
    pub refusal: Option<Code>,
}

/// A line of the story of one machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// The name of a machine, `etcd` or `kubernetes`.
    pub node: String,
    /// Written to follow the name, as in `is healed`.
    pub text: String,
}

#[derive(Default)]
pub struct Journal {
    pub calls: Vec<Call>,
    pub notes: Vec<Note>,
    /// Which change from now gets no answer, and whom to tell about it.
    pub interruption: Option<(usize, oneshot::Sender<()>)>,
}

impl Journal {
    /// Returns whether the call may be answered.
    pub fn record(&mut self, call: Call) -> bool {
        let changes = call.changes;
        // A Lease is renewed too often to be part of the story.
        if changes && !call.method.contains("/leases") {
            let detail = if call.detail.is_empty() { String::new() } else { format!(" ({})", call.detail) };
            let outcome = if call.refusal.is_some() { "refuses" } else { "takes" };
            self.note(&call.node, format!("{outcome} {}{detail}", call.method).replace(char::is_control, " "));
        }
        self.calls.push(call);
        if !changes {
            return true;
        }
        match self.interruption.take() {
            Some((left @ 2.., waiter)) => {
                self.interruption = Some((left - 1, waiter));
                true
            }
            // If nobody waits any more, nobody will drop the client either, so it gets its answer.
            Some((_, waiter)) => waiter.send(()).is_err(),
            None => true,
        }
    }

    pub fn note(&mut self, node: &str, text: impl Into<String>) {
        self.notes.push(Note { node: node.to_owned(), text: text.into() });
    }
}
