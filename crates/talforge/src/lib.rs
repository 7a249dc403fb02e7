//! Builds Talos Linux machine configs for any release from v1.3 on, byte for byte as that release's `talosctl` would.
//!
//! ```
//! use talforge::{Machine, Role, Secrets, Versions};
//!
//! # fn main() -> Result<(), talforge::Error> {
//! // This contract's secrets are quick to make. Later ones have an RSA key, which takes a few seconds.
//! let versions = Versions::new("v1.12.6", "v1.6", "v1.34.1")?;
//! let secrets = Secrets::generate(&versions)?;
//! let config = Machine::new(Role::Worker, "homelab", "https://10.0.0.10:6443", versions)
//!     .name("worker-1")
//!     .disk("/dev/nvme0n1")
//!     .patch("time.yaml", "machine: {time: {servers: [10.0.0.1]}}")
//!     .build(&secrets)?;
//! assert!(config.yaml().contains("hostname: worker-1"));
//! # Ok(())
//! # }
//! ```
//!
//! With no features the crate is synchronous, and has no async runtime, TLS or templates.
//! The feature `apply` adds `Target`, which takes a machine from maintenance mode to Ready.
//! The feature `project` adds `Project`, which renders a folder of fragments.

#[cfg(feature = "apply")]
mod blocking;
mod error;
mod machine;
mod machine_config;
#[cfg(feature = "project")]
mod project;
mod secrets;
#[cfg(feature = "apply")]
mod target;
mod versions;

#[cfg(feature = "apply")]
pub use blocking::BlockingTarget;
pub use error::{Error, ErrorKind, Finding, Severity};
pub use machine::{Machine, Role};
pub use machine_config::MachineConfig;
#[cfg(feature = "project")]
pub use project::Project;
pub use secrets::Secrets;
#[cfg(feature = "apply")]
pub use target::Target;
pub use versions::Versions;
