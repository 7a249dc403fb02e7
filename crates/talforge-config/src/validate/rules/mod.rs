//! Talos's own offline rules, grouped by subject.

mod cluster;
mod conflicts;
mod containers;
mod devices;
mod discovery;
mod dns;
mod images;
mod kubernetes;
mod links;
mod machine;
mod oci;
mod routing;
mod storage;
mod subnets;
mod system;
mod volumes;

pub(super) use self::links::KERNEL_LINK_NAME;
pub(super) use self::routing::ports;
use super::rule::Subject;

pub(super) const ALL: &[&[Subject]] = &[
    machine::RULES,
    cluster::RULES,
    devices::RULES,
    links::RULES,
    routing::RULES,
    dns::RULES,
    discovery::RULES,
    volumes::RULES,
    storage::RULES,
    kubernetes::RULES,
    subnets::RULES,
    images::RULES,
    containers::RULES,
    oci::RULES,
    system::RULES,
    conflicts::RULES,
];
