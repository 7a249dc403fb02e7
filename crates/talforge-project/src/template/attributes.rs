//! What a template can read of a node.

use minijinja::Value;

use crate::settings::BuiltIn;
use crate::{Address, Node};

/// Each name under `node`, with the keys of `talforge.yaml` that it comes from.
pub(super) const ATTRIBUTES: &[(&str, &[&str])] = &[
    ("name", &["name"]),
    ("role", &[]),
    ("address", &["address"]),
    ("host", &["address"]),
    ("maintenanceAddress", &["maintenanceAddress"]),
    ("groups", &[]),
    ("pool", &[]),
    ("mac", &["mac"]),
    ("uuid", &["uuid"]),
    ("talos", &[]),
    ("contract", &[]),
    ("kubernetes", &[]),
    ("platform", &[]),
    ("arch", &[]),
    ("secureboot", &[]),
    ("factory", &["factory"]),
    ("image", &["image"]),
    ("disk", &["disk"]),
    ("hostname", &["hostname"]),
    ("via", &["via"]),
    ("maxUnavailable", &[]),
    ("drain", &[]),
    ("ignore", &[]),
    ("installer", &["image", "factory", "schematic"]),
    ("schematic", &["schematic"]),
    ("schematicId", &["schematic"]),
    ("schematic_id", &["schematic"]),
    ("vars", &[]),
];

/// None where the node has no such value, which a template sees as undefined.
pub(super) fn attribute(node: &Node, key: &str) -> Option<Value> {
    let settings = &node.settings;
    let text = |value: &dyn ToString| Some(Value::from(value.to_string()));
    let built_in = |setting: &BuiltIn, value: Option<&str>| match setting {
        BuiltIn::Off => Some(Value::from(false)),
        _ => value.map(Value::from),
    };
    match key {
        "name" => text(&node.name),
        "role" => text(&node.role),
        "address" => text(node.address.as_ref()?),
        "host" => text(&node.address.as_ref()?.host),
        "maintenanceAddress" => text(node.maintenance_address.as_ref()?),
        "groups" => Some(node.groups.clone().into()),
        "pool" => Some(node.pool.into()),
        "mac" => text(node.mac.as_ref()?),
        "uuid" => text(node.uuid.as_ref()?),
        "talos" => text(&settings.talos),
        "contract" => text(&settings.contract),
        "kubernetes" => text(&settings.kubernetes),
        "platform" => text(&settings.platform),
        "arch" => text(&settings.arch),
        "secureboot" => Some(settings.secureboot.into()),
        "factory" => text(&settings.factory.registry()),
        "image" => built_in(&settings.image, settings.installer().as_deref()),
        "disk" => built_in(&settings.disk, settings.disk.value()),
        "hostname" => built_in(&settings.hostname, node.hostname()),
        "via" => Some(settings.via.iter().map(Address::to_string).collect::<Vec<_>>().into()),
        "maxUnavailable" => Some(settings.max_unavailable.into()),
        "drain" => Some(settings.drain.into()),
        "ignore" => Some(settings.ignore.clone().into()),
        "installer" => text(&settings.installer().unwrap_or_else(|| settings.factory_installer())),
        "schematic" | "schematicId" | "schematic_id" => text(settings.schematic.id()),
        _ => None,
    }
}

fn origins(key: &str) -> &'static [&'static str] {
    ATTRIBUTES.iter().find(|(name, _)| *name == key).map_or(&[], |(_, origins)| origins)
}

/// Whether the attribute comes from an encrypted value of `talforge.yaml`.
pub(super) fn is_secret(node: &Node, key: &str) -> bool {
    origins(key).iter().filter_map(|key| node.origin(key)).any(|location| location.source.is_secret())
}

/// Whether two nodes hardly ever have the same value here.
pub(super) fn tells_nodes_apart(key: &str) -> bool {
    ["name", "address", "host", "maintenanceAddress", "mac", "uuid", "hostname"].contains(&key)
}
