//! How long things may take.

use std::time::Duration;

use talforge_api::Poll;

/// The patience of a run. The defaults suit real machines.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// For one answer from a node or from Kubernetes.
    pub call: Duration,
    /// For a node to install, reboot or become healthy.
    pub node: Duration,
    /// For the pods of a node to leave.
    pub drain: Duration,
    /// The longest pause between two looks at something that is awaited.
    pub poll: Duration,
    /// Between a live change and the first look at its effect: until then, the node reports its old health.
    pub settle: Duration,
    /// After which a node takes back a tried config that nobody confirmed.
    pub try_window: Duration,
    /// After which the Lease of a run that was killed is free.
    pub lease: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            call: Duration::from_secs(10),
            node: Duration::from_secs(15 * 60),
            drain: Duration::from_secs(5 * 60),
            poll: Duration::from_secs(2),
            settle: Duration::from_secs(3),
            try_window: Duration::from_secs(60),
            lease: Duration::from_secs(15),
        }
    }
}

impl Timing {
    /// How long a restarted component has to stay well. One without a probe counts as ready from its start until it
    /// has read its settings and exits.
    pub(crate) fn hold(&self) -> Duration {
        (self.settle * 3).min(self.node / 10)
    }

    /// How long a fault that might pass, such as a crash loop, has to last before it ends a wait.
    pub(crate) fn grace(&self) -> Duration {
        self.node / 8
    }

    /// How long pods get to read a token that their kubelet has renewed. Kubernetes's clients do so once a minute.
    pub(crate) fn token_reload(&self) -> Duration {
        self.settle * 30
    }

    /// Paces a wait of at most `limit`.
    pub(crate) fn poll_for(&self, limit: Duration) -> Poll {
        Poll::new(limit, self.poll)
    }
}
