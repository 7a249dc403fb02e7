//! Whole runs against simulated machines.

mod access;
mod apply;
mod faults;
pub(crate) mod fixture;
mod guarded_faults;
mod identity;
mod in_force;
pub(crate) mod lab;
mod manifests;
mod mending;
mod partial;
mod policy;
mod removal;
mod roll_back;
mod up;
