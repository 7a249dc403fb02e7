//! Talos machine configs, decoded, merged, printed and validated by each release's own rules.
//!
//! This crate is internal to talforge. Other programs use the `talforge` crate.
