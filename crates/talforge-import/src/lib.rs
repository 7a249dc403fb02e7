//! Importing talhelper, topf and finished configs, and rewriting fragments.
//!
//! This crate is internal to talforge. Other programs use the `talforge` crate.

pub mod migrate;
