//! The project file, layers, templates and rendering a fleet.
//!
//! This crate is internal to talforge. Other programs use the `talforge` crate.
