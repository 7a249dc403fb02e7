//! Lints on one config. A row's severity is an error if it means a broken node.

mod addresses;
mod cluster_subnets;
mod component_configs;
mod cri;
mod disks;
mod documents;
mod extensions;
mod files;
mod firewall;
mod flags;
mod kernel;
mod kubelet;
mod kubernetes;
mod layouts;
mod links;
mod manifests;
mod names;
mod network;
mod node_addresses;
mod placeholders;
mod platform;
mod pods;
mod registries;
mod routes;
mod volumes;

pub(super) use self::cluster_subnets::node_ranges;
pub use self::kubernetes::unsupported_kubernetes;
pub(super) use self::placeholders::is_secret_reference;
use super::rule::Subject;

pub(super) const OF_FLAGS: &[&[Subject]] = &[flags::LINTS];

pub(super) const ALL: &[&[Subject]] = &[
    addresses::LINTS,
    cluster_subnets::LINTS,
    component_configs::LINTS,
    cri::LINTS,
    disks::LINTS,
    documents::LINTS,
    extensions::LINTS,
    files::LINTS,
    flags::LINTS,
    firewall::LINTS,
    kernel::LINTS,
    kubelet::LINTS,
    kubernetes::LINTS,
    layouts::LINTS,
    links::LINTS,
    manifests::LINTS,
    names::LINTS,
    network::LINTS,
    node_addresses::LINTS,
    placeholders::LINTS,
    platform::LINTS,
    pods::LINTS,
    registries::LINTS,
    routes::LINTS,
    volumes::LINTS,
];
