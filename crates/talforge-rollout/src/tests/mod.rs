//! Whole runs against simulated machines.

mod apply;
mod faults;
pub(crate) mod fixture;
mod identity;
mod in_force;
pub(crate) mod lab;
mod manifests;
mod mending;
mod removal;
mod up;
