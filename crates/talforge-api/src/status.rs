//! A machine's own account of how far it has come.

use std::fmt;

use crate::error::printable;
use crate::proto::specs;
use crate::{Condition, Stage};

/// What a machine says of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineStatus {
    /// Where it is between power-on and power-off.
    pub stage: Stage,
    /// Also true in maintenance mode and during a reboot, when Talos checks nothing: see [`Self::is_ready`].
    pub ready: bool,
    /// What keeps it from being ready, each with Talos's reason.
    pub unmet: Vec<Condition>,
}

impl MachineStatus {
    /// Running, with every check passed, its Node's among them.
    pub fn is_ready(&self) -> bool {
        self.stage == Stage::Running && self.ready
    }

    /// Running, with nothing missing but its Kubernetes Node's readiness. Without a CNI a machine gets no further.
    pub fn is_ready_but_for_node(&self) -> bool {
        self.stage == Stage::Running && self.unmet.iter().all(|condition| condition.name == "nodeReady")
    }

    /// Talos's reasons for all that is unmet, on one line.
    pub(crate) fn reasons(&self) -> String {
        self.unmet.iter().map(|condition| condition.reason.as_str()).collect::<Vec<_>>().join("; ")
    }
}

impl From<specs::MachineStatus> for MachineStatus {
    fn from(spec: specs::MachineStatus) -> Self {
        let stage = spec.stage();
        let status = spec.status.unwrap_or_default();
        let clean = |c: Condition| Condition { name: printable(&c.name), reason: printable(&c.reason) };
        Self { stage, ready: status.ready, unmet: status.unmet_conditions.into_iter().map(clean).collect() }
    }
}

impl fmt::Display for MachineStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.unmet.is_empty() {
            write!(f, "{}", self.stage)
        } else {
            write!(f, "{}: {}", self.stage, self.reasons())
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Unknown => "unknown",
            Self::Booting => "booting",
            Self::Installing => "installing",
            Self::Maintenance => "maintenance",
            Self::Running => "running",
            Self::Rebooting => "rebooting",
            Self::ShuttingDown => "shutting down",
            Self::Resetting => "resetting",
            Self::Upgrading => "upgrading",
        })
    }
}
