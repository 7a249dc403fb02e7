//! Observing a cluster, planning its changes and executing them.
//!
//! This crate is internal to talforge. Other programs use the `talforge` crate.
