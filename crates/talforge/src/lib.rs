//! Build Talos Linux machine configs for any release, and apply them.
//!
//! This crate is internal to talforge. Other programs use the `talforge` crate.
