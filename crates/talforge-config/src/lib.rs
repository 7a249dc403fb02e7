//! Talos machine configs, decoded, merged, printed and validated by each release's own rules. Does no I/O.
//!
//! This crate is internal to talforge. Programs should use the `talforge` crate.

mod capability;
pub mod compatibility;
mod diagnostic;
pub mod go;
pub mod layout;
pub mod limits;
pub mod platform;
pub mod schematic;
mod source;
mod version;
pub mod yaml;

pub use capability::Capability;
pub use diagnostic::{Diagnostic, Diagnostics, Severity, nearest};
pub use platform::{Arch, Artifact, Mode, Platform};
pub use schematic::{Digest, Factory, Lock, Pin, Schematic, SchematicId};
pub use source::{Location, Source};
pub use version::{Contract, Role, Version, VersionError};
