//! The COSI state service: which resource types a machine has, and who may read them.

use serde_json::{Value, json};
use talforge_api::Component;
use talforge_api::proto::cosi;
use talforge_api::proto::specs::{self, Spec};
use talforge_config::yaml;
use tonic::Status;

use super::dispatch::{Answer, Context, Role};
use super::entries::{self, Entry, entry};
use super::facts::now;
use super::{control_plane, messages, storage};
use crate::node::Node;
use crate::release::Feature;
use crate::world::World;

/// One resource type. `aliases` are the short names that talosctl takes for it.
struct Type {
    namespace: &'static str,
    name: &'static str,
    aliases: &'static [&'static str],
    since: Option<Feature>,
    entries: fn(&World, &Node) -> Vec<Entry>,
}

const fn of<S: Spec>(
    aliases: &'static [&'static str],
    since: Option<Feature>,
    entries: fn(&World, &Node) -> Vec<Entry>,
) -> Type {
    Type { namespace: S::NAMESPACE, name: S::TYPE, aliases, since, entries }
}

/// See [`Feature::SensitiveSettings`].
const SETTINGS: [&str; 2] = [specs::ApiServerConfig::TYPE, specs::KubeletSpec::TYPE];

const TYPES: &[Type] = &[
    of::<specs::ResourceDefinition>(&["rd"], None, definitions),
    of::<specs::MachineConfig>(&["mc"], None, entries::machine_configs),
    of::<specs::MachineType>(&[], None, entries::machine_type),
    of::<specs::MachineStatus>(&[], None, entries::machine_status),
    of::<specs::Version>(&[], Some(Feature::PersistentConfig), entries::version),
    of::<specs::BootId>(&[], Some(Feature::BootResources), entries::boot_id),
    of::<specs::ExtensionStatus>(&["extensions"], None, entries::extensions),
    of::<specs::UnattendedInstallStatus>(&[], Some(Feature::UnattendedInstall), entries::install_status),
    of::<specs::PlatformMetadata>(&[], None, entries::platform),
    of::<specs::Diagnostic>(&[], Some(Feature::Diagnostics), |_, _| Vec::new()),
    of::<specs::Disk>(&[], Some(Feature::BlockResources), storage::disks),
    of::<specs::SystemDisk>(&[], Some(Feature::BlockResources), storage::system_disk),
    of::<messages::VolumeStatus>(&[], Some(Feature::BlockResources), storage::volumes),
    of::<messages::SecurityState>(&[], Some(Feature::SecurityState), storage::security_state),
    of::<messages::TimeStatus>(&[], None, entries::time_status),
    of::<specs::LinkStatus>(&["link", "links"], None, entries::links),
    of::<specs::NodeAddress>(&[], None, entries::addresses),
    of::<specs::HostnameStatus>(&["hostname"], None, entries::hostname),
    of::<specs::SystemInformation>(&[], None, entries::system_information),
    of::<specs::Nodename>(&[], None, entries::nodename),
    of::<specs::NodeStatus>(&[], None, entries::node_status),
    of::<specs::KubeletSpec>(&[], None, entries::kubelet),
    of::<specs::ApiServerConfig>(&[], None, |_, node| control_plane::component(node, Component::ApiServer)),
    of::<specs::ControllerManagerConfig>(&[], None, |_, node| {
        control_plane::component(node, Component::ControllerManager)
    }),
    of::<specs::SchedulerConfig>(&[], None, |_, node| control_plane::component(node, Component::Scheduler)),
    of::<specs::Manifest>(&[], None, control_plane::manifests),
    of::<messages::ExtraManifestsConfig>(&[], None, control_plane::extra_manifests),
    of::<messages::ConfigStatus>(&[], None, control_plane::config_status),
    of::<messages::SecretsStatus>(&[], None, control_plane::secrets_status),
    of::<specs::StaticPod>(&[], None, control_plane::pods),
    of::<specs::StaticPodStatus>(&["podstatus"], None, control_plane::pod_statuses),
    of::<messages::EtcdSpec>(&[], None, control_plane::etcd_spec),
    of::<specs::ClusterInfo>(&[], None, entries::cluster_info),
    of::<specs::ClusterMember>(&[], None, entries::cluster_members),
];

pub fn get(context: &mut Context, request: cosi::GetRequest) -> Answer<cosi::GetResponse> {
    let found = find(context, &request.namespace, &request.r#type, Some(&request.id))?.pop();
    let missing = || {
        Status::not_found(format!(
            "resource {}({}/{}@undefined) doesn't exist",
            request.r#type, request.namespace, request.id
        ))
    };
    Ok(cosi::GetResponse { resource: Some(found.ok_or_else(missing)?) })
}

pub fn list(context: &mut Context, request: cosi::ListRequest) -> Answer<Vec<cosi::ListResponse>> {
    let found = find(context, &request.namespace, &request.r#type, None)?;
    Ok(found.into_iter().map(|resource| cosi::ListResponse { resource: Some(resource) }).collect())
}

fn known(node: &Node) -> impl Iterator<Item = &'static Type> {
    TYPES.iter().filter(|kind| kind.since.is_none_or(|since| node.has(since)))
}

fn find(context: &mut Context, namespace: &str, name: &str, id: Option<&str>) -> Answer<Vec<cosi::Resource>> {
    context.detail = name.to_owned();
    let node = &context.world.nodes[context.index];
    // Talos answers PermissionDenied, not NotFound, for a type that it lacks: see `unknown-type` in any recording.
    let unsupported = |what, name| Status::permission_denied(format!("{what} {name:?} is not supported"));
    let kind = known(node).find(|kind| kind.name == name).ok_or_else(|| unsupported("resource type", name))?;
    let is_sensitive =
        name == specs::MachineConfig::TYPE || SETTINGS.contains(&name) && node.has(Feature::SensitiveSettings);
    if is_sensitive && context.role < Role::Admin {
        return Err(Status::permission_denied("not authorized"));
    }
    if !TYPES.iter().any(|kind| kind.namespace == namespace) {
        return Err(unsupported("namespace", namespace));
    }
    let mut entries = if kind.namespace == namespace { (kind.entries)(context.world, node) } else { Vec::new() };
    entries.sort_by(|left, right| left.id.cmp(&right.id));
    let wanted = entries.into_iter().filter(|entry| id.is_none_or(|id| entry.id == id));
    Ok(wanted.map(|entry| resource(node, kind, entry)).collect())
}

fn resource(node: &Node, kind: &Type, entry: Entry) -> cosi::Resource {
    let wrapped = entry.shown.is_string() && node.has(Feature::WrappedConfigResource);
    let mut metadata = cosi::Metadata {
        namespace: kind.namespace.to_owned(),
        r#type: kind.name.to_owned(),
        id: entry.id,
        version: entry.version.to_string(),
        phase: "running".to_owned(),
        created: Some(std::time::SystemTime::from(node.boot.time).into()),
        updated: Some(now()),
        annotations: Default::default(),
    };
    if wrapped {
        metadata.annotations.insert("talos.dev/yaml-spec".to_owned(), "1".to_owned());
    }
    let yaml_spec = match entry.shown {
        Value::String(config) if !wrapped => config,
        shown => yaml::print(&[yaml::Node::from_json(&shown)], 4),
    };
    cosi::Resource { metadata: Some(metadata), spec: Some(cosi::Spec { proto_spec: entry.proto, yaml_spec }) }
}

/// talosctl looks a name up in these before it asks for the resource.
fn definitions(_: &World, node: &Node) -> Vec<Entry> {
    let definition = |kind: &Type| {
        let plural = kind.name.split('.').next().unwrap_or_default();
        let singular =
            if plural.ends_with("ses") { plural.trim_end_matches("es") } else { plural.trim_end_matches('s') };
        let names = [plural, singular].into_iter().chain(kind.aliases.iter().copied());
        let aliases: Vec<_> = names.map(str::to_lowercase).collect();
        let shown =
            json!({"type": kind.name, "displayType": singular, "defaultNamespace": kind.namespace, "aliases": aliases});
        let spec = specs::ResourceDefinition {
            resource_type: kind.name.to_owned(),
            display_type: singular.to_owned(),
            default_namespace: kind.namespace.to_owned(),
            all_aliases: aliases.clone(),
            aliases,
        };
        entry(kind.name.to_lowercase(), &spec, shown)
    };
    known(node).map(definition).collect()
}
