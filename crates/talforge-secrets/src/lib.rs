//! PKI, the secrets bundle, talosconfig, kubeconfig, SOPS and age.
//!
//! This crate is internal to talforge. Other programs use the `talforge` crate.

pub mod bundle;
mod kube_login;
mod kubeconfig;
pub mod pki;
#[cfg(feature = "sops")]
pub mod sops;
mod talosconfig;

pub use kube_login::KubeLogin;
pub use kubeconfig::Kubeconfig;
pub use talosconfig::Talosconfig;
