//! Lints on one config. A row's severity is an error if it means a broken node.

mod cluster_subnets;
mod component_configs;
mod cri;
mod disks;
mod documents;
mod extensions;
mod files;
mod kernel;
mod kubelet;
mod kubernetes;
mod layouts;
mod manifests;
mod network;
mod placeholders;
mod platform;
mod pods;
mod volumes;

pub(super) use self::cluster_subnets::node_ranges;
pub use self::kubernetes::unsupported_kubernetes;
pub(super) use self::placeholders::is_secret_reference;
use super::rule::Subject;

pub(super) const ALL: &[&[Subject]] = &[
    cluster_subnets::LINTS,
    component_configs::LINTS,
    cri::LINTS,
    disks::LINTS,
    documents::LINTS,
    extensions::LINTS,
    files::LINTS,
    kernel::LINTS,
    kubelet::LINTS,
    kubernetes::LINTS,
    layouts::LINTS,
    manifests::LINTS,
    network::LINTS,
    placeholders::LINTS,
    platform::LINTS,
    pods::LINTS,
    volumes::LINTS,
];
