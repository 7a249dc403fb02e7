//! The project file, layers, templates and rendering a fleet.
//!
//! This crate is internal to talforge. Programs should use the `talforge` crate.

mod access;
mod bundle;
mod compare;
mod editor;
mod excerpt;
mod explain;
mod file;
#[cfg(test)]
mod fixture;
mod fragment;
mod limits;
mod lints;
mod node;
mod output;
mod parallel;
pub mod policy;
mod project;
mod references;
mod render;
mod revise;
mod rotation;
mod scaffold;
mod schematics;
mod sealed;
mod selection;
mod settings;
mod suggestion;
mod template;
mod tree;

pub use access::{Access, ClientFile};
pub use bundle::BundleSource;
pub use compare::{Comparison, Forecast, ForecastStep, Group, Notice, Subject};
pub use excerpt::{excerpt, redact};
pub use explain::{Explained, Origin};
pub use file::{PROJECT_FILE, schema};
pub use fragment::{Format, Fragment};
pub use lints::Review;
pub use node::Node;
pub use project::{Options, Project};
pub use render::{Fleet, Rendered};
pub use rotation::NextBundle;
pub use scaffold::{Created, Encryption, NewNode, Scaffold};
pub use selection::Selection;
pub use settings::{Accelerator, BootMedium, BuiltIn, Firmware, Libvirt, Settings};
pub use talforge_config::identity::{Address, InvalidAddress, normal_mac, normal_uuid};
