//! Moves between config layouts.

pub mod links;
