//! The variables that Talos offers to each kind of expression, and their fields.

use super::types::Type::{self, *};
use super::types::{list, map, optional};
use crate::validate::changes::{Change, Release};

/// What an expression selects or computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::validate) enum Environment {
    Disk,
    Volume,
    /// A member of a RAID array or an LVM group.
    Member,
    Link,
    OomTrigger,
    OomRanking,
    /// Not one of Talos's: a rollout's gate, over a Kubernetes object.
    Gate,
}

/// Names, separated by spaces, and the type that they share.
pub(super) type Names = Vec<(&'static str, Type)>;

const UNITS: &str = "KiB MiB GiB TiB PiB EiB kB MB GB TB PB EB";
const CLASSES: &str = "Besteffort Burstable Guaranteed Podruntime System";
const PRESSURE: &str = "memory_some_avg10 memory_some_avg60 memory_some_avg300 memory_some_total \
    memory_full_avg10 memory_full_avg60 memory_full_avg300 memory_full_total";
const USAGE: &str = "memory_current memory_peak memory_max";

pub(super) fn find(names: &Names, wanted: &str) -> Option<Type> {
    names.iter().find(|(names, _)| lists(names, wanted)).map(|(_, of)| of.clone())
}

fn lists(names: &str, wanted: &str) -> bool {
    names.split_ascii_whitespace().any(|name| name == wanted)
}

impl Environment {
    pub(super) fn result(self) -> Type {
        if self == Self::OomRanking { Double } else { Bool }
    }

    pub(super) fn has_optionals(self) -> bool {
        matches!(self, Self::OomTrigger | Self::OomRanking)
    }

    pub(super) fn has_glob(self, release: Release) -> bool {
        match self {
            Self::Disk => release.has(Change::CelGlobAndDiskUuid),
            Self::Member | Self::Link => true,
            Self::Volume | Self::OomTrigger | Self::OomRanking | Self::Gate => false,
        }
    }

    pub(super) fn variables(self) -> Names {
        let (disk, volume, units) = (("disk", Message("disk")), ("volume", Message("volume")), (UNITS, Uint));
        match self {
            Self::Disk => vec![disk, ("system_disk", Bool), units],
            Self::Volume => vec![volume, disk, units],
            Self::Member => vec![volume, disk, ("volume_id", String), ("system_disk", Bool), units],
            Self::Link => vec![("link", Message("link"))],
            Self::Gate => vec![("object status", Dyn)],
            Self::OomTrigger => vec![(PRESSURE, Double), ("time_since_trigger", Duration), (CLASSES, Int), units],
            Self::OomRanking => vec![(USAGE, optional(Uint)), ("path", String), ("class", Int), (CLASSES, Int), units],
        }
    }

    pub(super) fn variable(self, name: &str) -> Option<Type> {
        find(&self.variables(), name).or_else(|| match name {
            "bool" | "bytes" | "double" | "int" | "list" | "map" | "null_type" | "string" | "type" | "uint" => {
                Some(Meta)
            }
            "optional_type" if self.has_optionals() => Some(Meta),
            _ if self == Self::OomTrigger => derived_metric(name),
            _ => None,
        })
    }
}

/// `d_` gives a metric's rate of change, and `qos_` its value for each class of cgroups.
fn derived_metric(name: &str) -> Option<Type> {
    let name = name.strip_prefix("d_").unwrap_or(name);
    match name.strip_prefix("qos_") {
        Some(metric) => (lists(PRESSURE, metric) || lists(USAGE, metric)).then(|| map(Int, Double)),
        None => lists(PRESSURE, name).then_some(Double),
    }
}

/// The fields of a message. Protobuf enums are `int`, and all unsigned widths are `uint`.
pub(super) fn fields(message: &str, release: Release) -> Names {
    let added = [
        ("disk", Change::CelGlobAndDiskUuid, "uuid", String),
        ("disk", Change::CelGlobAndDiskUuid, "secondary_disks", list(String)),
        ("disk", Change::CelDiskSymlinks, "symlinks", list(String)),
        ("disk", Change::CelDiskFirmwareAndLinkVeth, "firmware_version", String),
        ("volume", Change::CelVolumeOffset, "offset", Uint),
        ("link", Change::CelLinkVrf, "vrf_master", Message("VRF")),
        ("link", Change::CelDiskFirmwareAndLinkVeth, "veth", Message("veth")),
    ];
    let added = added.into_iter().filter(|(owner, change, ..)| *owner == message && release.has(*change));
    first_fields(message).into_iter().chain(added.map(|(_, _, name, of)| (name, of))).collect()
}

fn first_fields(message: &str) -> Names {
    match message {
        "disk" => vec![
            ("size io_size sector_size", Uint),
            ("readonly rotational cdrom", Bool),
            ("model serial modalias wwid bus_path sub_system transport dev_path pretty_size", String),
        ],
        "volume" => vec![
            ("size sector_size io_size block_size filesystem_block_size probed_size partition_index", Uint),
            ("name uuid label partition_uuid partition_type partition_label type", String),
            ("device_path parent dev_path parent_dev_path pretty_size", String),
        ],
        "link" => vec![
            ("index link_index flags mtu master_index", Uint),
            ("type operational_state speed_megabits port duplex", Int),
            ("hardware_addr broadcast_addr permanent_addr", Bytes),
            ("queue_disc kind slave_kind bus_path pciid driver driver_version firmware_version", String),
            ("product_id vendor_id product vendor alias", String),
            ("link_state", Bool),
            ("alt_names", list(String)),
            ("vlan", Message("VLAN")),
            ("bridge_master", Message("bridge")),
            ("bond_master", Message("bond")),
            ("wireguard", Message("WireGuard link")),
        ],
        "bond" => vec![
            ("mode hash_policy lacp_rate arp_validate arp_all_targets primary_reselect", Int),
            ("fail_over_mac ad_select adlacp_active", Int),
            ("primary_index mii_mon up_delay down_delay arp_interval resend_igmp min_links lp_interval", Uint),
            ("packets_per_slave num_peer_notif tlb_dynamic_lb all_slaves_active ad_actor_sys_prio", Uint),
            ("ad_user_port_key peer_notify_delay missed_max", Uint),
            ("use_carrier", Bool),
            ("arpip_targets nsip6_targets", list(Message("address"))),
        ],
        "WireGuard link" => vec![
            ("private_key public_key", String),
            ("listen_port firewall_mark", Int),
            ("peers", list(Message("peer"))),
        ],
        "peer" => vec![
            ("public_key preshared_key endpoint", String),
            ("persistent_keepalive_interval", Duration),
            ("allowed_ips", list(Message("prefix"))),
        ],
        "VLAN" => vec![("vid", Uint), ("protocol", Int)],
        "bridge" => vec![("stp", Message("STP")), ("vlan", Message("bridge VLAN"))],
        "STP" => vec![("enabled", Bool)],
        "bridge VLAN" => vec![("filtering_enabled", Bool)],
        "VRF" => vec![("table", Int)],
        "veth" => vec![("peer_name", String)],
        "address" => vec![("ip", Bytes)],
        "prefix" => vec![("ip", Bytes), ("prefix_length", Int)],
        _ => Vec::new(),
    }
}
