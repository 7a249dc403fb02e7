//! A simulated Talos node that speaks the real protocol.
//!
//! This crate is internal to talforge. Other programs use the `talforge` crate.
