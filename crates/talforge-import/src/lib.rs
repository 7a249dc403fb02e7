//! Importing talhelper, topf and finished configs.
//!
//! This crate is internal to talforge. Other programs use the `talforge` crate.

mod bundle;
mod check;
mod cluster;
mod delta;
mod documents;
mod draft;
mod footprint;
mod gotemplate;
mod import;
mod installer;
mod keys;
mod layers;
mod manifest;
mod numbers;
mod plan;
mod remarks;
mod replay;
mod talhelper;
mod topf;
mod vault;
mod versions;

pub use check::Difference;
pub use cluster::{Finished, Running, read_folder};
pub use import::{Options, Report, Source, check_free, import};
pub use plan::Protection;
