//! Lints on one config. A row's severity is an error if it means a broken node.

mod files;
mod kubernetes;
mod layouts;
mod network;
mod platform;

pub use self::kubernetes::unsupported_kubernetes;
use super::rule::Subject;

pub(super) const ALL: &[&[Subject]] =
    &[files::LINTS, kubernetes::LINTS, layouts::LINTS, network::LINTS, platform::LINTS];
