//! Importing talhelper, topf and finished configs.
//!
//! An import has three stages, which [`import()`] runs:
//!
//! 1. **Read.** `talhelper`, `topf` or `cluster` makes a `draft`: for each node its settings, its patches in the
//!    source's order, and the config that it must get. For the two tools, `replay` works that config out; for finished
//!    configs, `delta` works the patches out.
//! 2. **Lay out.** `layers` shares patches between nodes, `manifest` shares settings, and `plan` names the files.
//! 3. **Check.** `check` renders the layout in memory and compares each node's config with the draft's. So the second
//!    stage may guess: a reordering or a translated template that changes any node's config is withdrawn.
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
mod references;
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
