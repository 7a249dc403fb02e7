//! Talos machine configs, decoded, merged, printed and validated by each release's own rules. Does no I/O.
//!
//! This crate is internal to talforge. Programs should use the `talforge` crate.

mod base;
pub mod blame;
mod built_in;
mod capability;
mod code;
pub mod compatibility;
mod component;
mod config;
mod decode;
pub mod defaults;
mod diagnostic;
pub mod diff;
mod document;
mod encode;
mod facts;
pub mod go;
pub mod hazard;
pub mod identity;
mod image_ref;
pub mod limits;
#[cfg(test)]
mod literals;
mod merge;
pub mod pack;
mod patch;
mod path;
mod permission;
pub mod platform;
pub mod redact;
pub mod render;
pub mod schematic;
mod secrets;
mod source;
mod upgrade;
pub mod validate;
mod value;
mod version;
mod view;
pub mod yaml;

pub use base::{Base, check_endpoint, disk_selector};
pub use built_in::{BuiltIns, Setting, install_disk_match};
pub use capability::Capability;
pub use code::Code;
pub use component::Component;
pub use config::{Config, Deletion};
pub use diagnostic::{Diagnostic, Diagnostics, Severity, count, nearest};
pub use document::Document;
pub use facts::Place;
pub use image_ref::{ImageRef, ReleaseImage};
pub use pack::{LEGACY, Pack};
pub use patch::Patch;
pub use path::{KeyPath, child_path};
pub use permission::Permission;
pub use platform::{Arch, Artifact, Mode, Platform};
pub use redact::Redactor;
pub use schematic::{Digest, Factory, Lock, Pin, Schematic, SchematicId};
pub use secrets::{KeyPair, Part, Secrets};
pub use source::{Location, Source};
pub use upgrade::Upgrade;
pub use validate::validate;
pub use version::{Contract, KubernetesVersion, Role, SemVer, Version, VersionError};
pub use view::View;
