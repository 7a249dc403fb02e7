//! PKI, the secrets bundle, talosconfig, kubeconfig, SOPS and age.
//!
//! This crate is internal to talforge. Other programs use the `talforge` crate.

pub mod files;
pub mod pki;
#[cfg(feature = "sops")]
pub mod sops;
