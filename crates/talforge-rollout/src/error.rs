//! Why a rollout did not start, or stopped.

use std::fmt;
use std::time::Duration;

use talforge_config::Diagnostics;

use crate::{KubeError, Step, snapshot};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Project(#[from] Diagnostics),
    #[error("{0}")]
    Input(String),
    #[error(transparent)]
    Kubernetes(#[from] KubeError),
    #[error("cannot take the rollout's Lease: {0}")]
    NoLease(String),
    #[error("the plan cannot be carried out: {0}")]
    Refused(String),
    #[error("the cluster changed after the plan was made")]
    Stale,
    #[error("{}", .0.iter().map(Failure::to_string).collect::<Vec<_>>().join("\n"))]
    Stopped(Vec<Failure>),
}

/// A step that failed.
#[derive(Debug)]
pub struct Failure {
    pub node: String,
    pub step: String,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Talos(#[from] talforge_api::Error),
    #[error(transparent)]
    Kubernetes(#[from] KubeError),
    #[error(transparent)]
    Snapshot(#[from] snapshot::Error),
    #[error("still stuck after {}: {on}", humane(*.waited))]
    Stuck { waited: Duration, on: String },
    /// Talos's own reason why waiting longer would not help.
    #[error("{0}")]
    Hopeless(String),
    /// Going on would not be safe.
    #[error("{0}")]
    Unsafe(String),
    #[error("it rebooted, but {0}")]
    RolledBack(String),
    #[error("it did not answer with the new network settings, so they were not confirmed and it takes them back")]
    TryFailed,
    /// Up to v1.13 Talos does not answer while it installs, and forgets all about it when it gives up.
    #[error("it took its config, but came back in maintenance mode: it could not pull its installer, or that failed")]
    InstallFailed,
    #[error("it does not pass the dry run of its config: {0}")]
    DryRun(talforge_api::Error),
}

impl Cause {
    /// Whether this is how a machine or an API server looks on its way to health.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Talos(error) => error.may_pass(),
            Self::Kubernetes(error) => error.is_transient(),
            _ => false,
        }
    }

    fn advice(&self) -> &'static str {
        match self {
            Self::Kubernetes(KubeError::DrainBlocked { .. }) => {
                "make room in the pod's disruption budget or move the pod, then run the command again"
            }
            Self::Kubernetes(KubeError::LeaseLost) => "let the other rollout finish, then run the command again",
            Self::Stuck { .. } => {
                "look at the machine's console, then run the command again: it goes on from what the cluster reports"
            }
            Self::RolledBack(_) | Self::InstallFailed => {
                "the machine's console says why; put that right and run the command again"
            }
            Self::Hopeless(_) => {
                "if the cause is in the project, mend it and run `talforge apply`, with --no-lock if Kubernetes is down"
            }
            Self::TryFailed => "correct the node's network settings and run the command again",
            _ => "put that right and run the command again: it goes on from what the cluster reports",
        }
    }
}

impl Error {
    /// How to go on.
    pub fn advice(&self) -> Option<&'static str> {
        match self {
            Self::Stopped(failures) => failures.first().map(|failure| failure.cause.advice()),
            Self::Kubernetes(KubeError::Busy { .. }) => Some("let it finish, then run the command again"),
            Self::NoLease(_) => Some("in an outage, make sure that nobody else is at work and pass --no-lock"),
            Self::Stale => Some("run the command again to see the new plan"),
            _ => None,
        }
    }
}

impl Failure {
    pub(crate) fn of(step: &Step, cause: Cause) -> Self {
        Self { node: step.node.clone(), step: step.to_string(), cause }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: cannot {}: {}", self.node, self.step, self.cause)
    }
}

fn humane(duration: Duration) -> String {
    match duration.as_secs() {
        seconds if seconds >= 60 && seconds.is_multiple_of(60) => format!("{} min", seconds / 60),
        _ => format!("{} s", duration.as_secs_f32()),
    }
}
