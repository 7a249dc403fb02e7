//! Whole runs against simulated machines.

mod apply;
mod faults;
pub(crate) mod fixture;
pub(crate) mod lab;
mod removal;
mod up;
