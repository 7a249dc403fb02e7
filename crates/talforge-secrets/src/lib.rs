//! PKI, the secrets bundle, talosconfig, kubeconfig, SOPS, age and secret stores.
//!
//! This crate is internal to talforge. Other programs use the `talforge` crate.

pub mod bundle;
mod kube_login;
mod kubeconfig;
pub mod pki;
pub mod renew;
pub mod rotation;
#[cfg(feature = "sops")]
pub mod sops;
#[cfg(feature = "stores")]
pub mod store;
mod talosconfig;

pub use kube_login::KubeLogin;
pub use kubeconfig::Kubeconfig;
pub use talosconfig::Talosconfig;
