//! Observing a cluster, planning its changes and executing them. Internal to talforge: use the `talforge` crate.
//!
//! A [`Cluster`] is asked for an [`Observation`]. [`plan()`] turns that and a [`Request`] into a [`Plan`], with no I/O.
//! A [`Rollout`] carries the plan out. Nothing is remembered between runs but what the cluster itself reports.

mod cluster;
pub mod discover;
mod error;
mod execute;
mod kubernetes;
mod observe;
mod plan;
pub mod snapshot;
pub mod status;
mod target;
mod timing;

pub use cluster::Cluster;
pub use error::{Cause, Error, Failure};
pub use execute::{Event, Options, Rollout};
pub use kubernetes::KubeError;
pub use observe::Observation;
pub use plan::{Action, Notice, Plan, Request, Stage, Step, Word, plan};
pub use talforge_api::Readiness;
pub use target::Targets;
pub use timing::Timing;

#[cfg(test)]
mod tests;
