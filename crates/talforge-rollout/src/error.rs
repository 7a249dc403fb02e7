//! Why a rollout did not start, or stopped.

use std::fmt;
use std::time::Duration;

use talforge_api::{Awaited, InvalidInput, with_causes};
use talforge_config::Diagnostics;

use crate::{Action, Denial, KubeError, Step, snapshot};

/// Unless it is `Stopped` or `Paused`, no machine has been changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The project lacks something that dialling needs.
    #[error(transparent)]
    Project(#[from] Diagnostics),
    /// The project's Talos CA cannot issue a certificate.
    #[error(transparent)]
    Credentials(#[from] InvalidInput),
    /// Only pools are picked.
    #[error("there is no machine to work on: a pool has no address to dial")]
    NoMachine,
    /// Among others, that another rollout holds the Lease.
    #[error(transparent)]
    Kubernetes(#[from] KubeError),
    /// Nobody is known to hold it, but Kubernetes would not let this run have it.
    #[error("cannot take the rollout's Lease")]
    NoLease(#[source] KubeError),
    /// See [`crate::Approval::check`].
    #[error(transparent)]
    Denied(#[from] Denial),
    /// See [`crate::Rollout::check_current`].
    #[error("the cluster changed after the plan was made")]
    Stale,
    /// Steps of one stage failed. Earlier stages are done, and later ones have not begun.
    #[error("{}", .0.iter().map(Failure::to_string).collect::<Vec<_>>().join("\n"))]
    Stopped(Vec<Failure>),
    /// Nothing failed, and steps are left.
    #[error(transparent)]
    Paused(#[from] Pause),
}

/// Why a run ended between two steps, as it was asked to.
#[derive(Debug, thiserror::Error)]
pub enum Pause {
    /// With the time at which one opens.
    #[error("no window is open{}", .0.as_ref().map(|next| next.strftime("; the next opens on %a %F at %R %Z").to_string()).unwrap_or_default())]
    Window(Option<jiff::Zoned>),
    /// By the user.
    #[error("it was interrupted")]
    Interrupted,
    /// A rotation cannot go on before the user has put this file where the project's bundle comes from.
    #[error("the old value stays until the store has the new bundle, which is {0}")]
    Store(String),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Stopped(vec![failure])
    }
}

/// A step that failed.
#[derive(Debug)]
pub struct Failure {
    /// The project's name for its machine, or else `gate` or `hook`.
    pub node: String,
    /// What it was to do, in words that read on from "cannot".
    pub step: String,
    /// Why it could not.
    pub cause: Cause,
}

/// Why a step failed. A wait goes on through some of these, and ends at the others.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant is")]
pub enum Cause {
    #[error(transparent)]
    Talos(#[from] talforge_api::Error),
    #[error(transparent)]
    Kubernetes(#[from] KubeError),
    #[error(transparent)]
    Snapshot(snapshot::Error),
    #[error("still stuck after {}: {on}", humane(*.waited))]
    Stuck { waited: Duration, on: Awaited },
    /// Talos's own reason why waiting longer would not help.
    #[error("{0}")]
    Hopeless(String),
    /// Going on would not be safe.
    #[error("{0}")]
    Unsafe(String),
    #[error("it still fails after {}: {why}", humane(*.waited))]
    Gate { waited: Duration, why: String },
    #[error("{0}")]
    Hook(String),
    #[error("{0}")]
    Soak(String),
    #[error("it rebooted, but {0}")]
    RolledBack(String),
    #[error("it did not answer with the new network settings, so they were not confirmed and it takes them back")]
    TryFailed,
    /// Up to v1.13 Talos does not answer while it installs, and forgets all about it when it gives up.
    #[error("it took its config, but came back in maintenance mode: it could not pull its installer, or that failed")]
    InstallFailed,
    #[error("it does not pass the dry run of its config")]
    DryRun(#[source] talforge_api::Error),
}

/// A machine that stops answering in the middle of a snapshot is waited for like any other.
impl From<snapshot::Error> for Cause {
    fn from(error: snapshot::Error) -> Self {
        match error {
            snapshot::Error::Talos(error) => Self::Talos(error),
            other => Self::Snapshot(other),
        }
    }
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
                "`talforge doctor` and `talforge logs` say more, or the console of a silent machine; then run the command again"
            }
            Self::RolledBack(_) | Self::InstallFailed => {
                "the machine's console says why; put that right and run the command again"
            }
            Self::Hopeless(_) => {
                "if the cause is in the project, mend it and run `talforge apply`, with --no-lock if Kubernetes is down"
            }
            Self::Gate { .. } | Self::Soak(_) => {
                "run the command again once the cluster is well; in an outage, --ignore-gates goes on regardless"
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
            Self::NoLease(KubeError::NoLogin) => {
                Some("add `--kubeconfig FILE`; in an outage, --no-lock goes on without a Lease and without drains")
            }
            Self::NoLease(KubeError::OtherCluster(_)) => {
                Some("check the file's `current-context`; `--kubernetes-endpoint URL` names a place that you vouch for")
            }
            Self::NoLease(KubeError::Refused { code: 401 | 403, .. }) => {
                Some("check that the credentials are valid, and that RBAC grants them what docs/access.md lists")
            }
            Self::NoLease(_) => Some("in an outage, make sure that nobody else is at work and pass --no-lock"),
            Self::Paused(Pause::Window(_)) => Some("run the command again then, or pass --ignore-windows"),
            Self::Paused(Pause::Interrupted) => Some("run the command again to go on"),
            Self::Paused(Pause::Store(_)) => Some(
                "keep a copy of the old bundle for older snapshots, put this one in its place, and run the command again",
            ),
            Self::Stale => Some("run the command again to see the new plan"),
            _ => None,
        }
    }
}

impl Failure {
    pub(crate) fn of(step: &Step, cause: Cause) -> Self {
        // An install mostly fails in the first boot, and "cannot erase" would read as if the disk were untouched.
        let words = match &step.action {
            Action::Install { talos, device: Some(disk), .. } => format!("finish installing Talos {talos} on {disk}"),
            _ => step.to_string(),
        };
        Self { node: step.node.clone(), step: words, cause }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: cannot {}: {}", self.node, self.step, with_causes(&self.cause))
    }
}

fn humane(duration: Duration) -> String {
    match duration.as_secs() {
        seconds if seconds >= 60 && seconds.is_multiple_of(60) => format!("{} min", seconds / 60),
        _ => format!("{} s", duration.as_secs_f32()),
    }
}
