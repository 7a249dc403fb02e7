//! Everything before a machine's first boot: Image Factory, cache, user data, seed disks, PXE and libvirt.
//!
//! This crate is internal to talforge. Other programs use the `talforge` crate.

pub mod bundle;
mod cache;
mod error;
mod factory;
mod git;
mod handover;
mod http;
mod image;
pub mod libvirt;
mod lock_file;
mod log;
mod measure;
pub mod package;
mod progress;
mod pull;
pub mod pxe;
mod registration;
pub mod seed;
#[cfg(feature = "simulated")]
pub mod simulated;
mod store;
pub mod userdata;
mod wanted;

pub use error::Error;
pub use handover::Handover;
pub use http::{Credentials, Patience};
pub use image::{Asset, Image};
pub use progress::{Event, Progress, silent};
pub use pull::{Manifest, Origin, Pulled};
pub use store::{Options, Store};
pub use wanted::{Choice, Consumer, Wanted};
