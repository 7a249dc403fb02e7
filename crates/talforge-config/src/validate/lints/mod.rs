//! Lints on one config. A row's severity is an error if it means a broken node.

mod cri;
mod disks;
mod extensions;
mod files;
mod kernel;
mod kubernetes;
mod layouts;
mod network;
mod platform;
mod volumes;

pub use self::kubernetes::unsupported_kubernetes;
use super::rule::Subject;

pub(super) const ALL: &[&[Subject]] = &[
    cri::LINTS,
    disks::LINTS,
    extensions::LINTS,
    files::LINTS,
    kernel::LINTS,
    kubernetes::LINTS,
    layouts::LINTS,
    network::LINTS,
    platform::LINTS,
    volumes::LINTS,
];
