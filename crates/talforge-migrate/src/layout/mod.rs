//! Moves between config layouts: from sections of the legacy document to documents of their own.
//!
//! It works on YAML trees, not on decoded configs, so that a patch keeps its comments, its deletes and a template's
//! expressions. The table in `section` says what moves where. A move takes out of the legacy document only what it has
//! understood, and whatever is then left of a section holds that section back. So a field that nobody thought of, or
//! that a later Talos adds, stays where it works and is never dropped.

mod advice;
mod cluster;
mod disk;
pub mod links;
mod machine;
mod mover;
mod output;
mod section;

pub use advice::suggest_new_form;
pub use mover::{Audience, Context, Rewritten, rewrite};
pub use section::{SECTIONS, Section};
