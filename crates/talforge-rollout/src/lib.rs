//! Observing a cluster, planning its changes and executing them. Internal to talforge: use the `talforge` crate.
//!
//! A [`Cluster`] is asked for an [`Observation`]. [`plan()`] turns that and a [`Request`] into a [`Plan`], with no I/O.
//! A [`Rollout`] does both under a Lease, and gives an [`Approved`] plan to whoever has an [`Approval`] for it.
//!
//! Three rules hold throughout.
//!
//! **Nothing is remembered between runs but what the cluster reports.** A state file could be lost, or be on another
//! computer, exactly when it is needed. What a machine cannot tell, such as whose a cordon is, is noted on its Node
//! before the step begins. So a run that is killed anywhere is finished by running the command again.
//!
//! **An observation is stale as soon as it is made.** The planner refuses early so that no rollout starts that cannot
//! end, but each step checks again right before it acts: the machine's identity, etcd's health and the Lease.
//!
//! **Silence proves nothing.** A machine that does not answer may be off, rebooting or cut off, and may hold the only
//! copy of etcd. No step that destroys or founds anything is taken because of an answer that did not come.

mod approval;
mod cluster;
pub mod discover;
mod doctor;
mod error;
mod execute;
mod kubernetes;
mod logins;
mod observe;
mod plan;
pub mod snapshot;
pub mod status;
mod target;
mod timing;

pub use approval::{Approval, Denial};
pub use cluster::{Cluster, Leases};
pub use error::{Cause, Error, Failure, Pause};
pub use execute::{Approved, Event, Host, Invocation, Milestone, Options, Rollout};
pub use kubernetes::KubeError;
pub use logins::Logins;
pub use observe::Observation;
pub use plan::{Action, Notice, Plan, Request, RollBack, Rotation, Stage, Step, plan};
pub use talforge_api::Readiness;
pub use talforge_config::Permission;
pub use target::{Extent, Targets};
pub use timing::Timing;

#[cfg(test)]
mod tests;
