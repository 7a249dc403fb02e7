//! Moves between config layouts: from sections of the legacy document to documents of their own.

mod cluster;
mod disk;
pub mod links;
mod machine;
mod mover;
mod section;

pub use mover::{Audience, Context, Rewritten, rewrite};
pub use section::{SECTIONS, Section};
