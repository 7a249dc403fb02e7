//! Whole runs against simulated machines.

mod access;
mod apply;
mod faults;
pub(crate) mod fixture;
mod identity;
mod in_force;
pub(crate) mod lab;
mod manifests;
mod mending;
mod removal;
mod roll_back;
mod up;
