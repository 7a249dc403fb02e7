//! The resources and containers that only a control plane has.

use serde_json::json;
use talforge_api::Component;
use talforge_api::json::to_struct;
use talforge_api::proto::{machine, specs};
use tonic::Status;

use super::dispatch::{Answer, Context};
use super::entries::{Entry, entry};
use super::messages;
use crate::kubernetes::static_pods;
use crate::node::{Node, PodPhase};
use crate::release::Feature;
use crate::world::World;

pub fn component(node: &Node, wanted: Component) -> Vec<Entry> {
    let mut configs = Component::ALL.into_iter().zip(&node.boot.pods.configs);
    let Some((_, config)) = configs.find(|(component, _)| *component == wanted && node.is_control_plane()) else {
        return Vec::new();
    };
    let (enabled, image) = (config.image().is_some(), config.image().unwrap_or_default().to_owned());
    let shown = json!({"enabled": enabled, "image": image});
    let named = |id: String| {
        let (image, shown) = (image.clone(), shown.clone());
        let entry = match wanted {
            Component::ApiServer => entry(id, &specs::ApiServerConfig { image }, shown),
            Component::ControllerManager => entry(id, &specs::ControllerManagerConfig { enabled, image }, shown),
            Component::Scheduler => entry(id, &specs::SchedulerConfig { enabled, image }, shown),
        };
        Entry { version: config.version, ..entry }
    };
    let last = node.has(Feature::BootResources).then(|| format!("final-{}", wanted.name()));
    last.into_iter().chain([wanted.name().to_owned()]).map(named).collect()
}

pub fn config_status(_: &World, node: &Node) -> Vec<Entry> {
    let spec = messages::ConfigStatus { ready: true, version: node.boot.pods.file_version() };
    let shown = json!({"ready": true, "version": spec.version});
    Vec::from_iter(node.is_control_plane().then(|| entry("static-pods", &spec, shown)))
}

pub fn secrets_status(_: &World, node: &Node) -> Vec<Entry> {
    let spec = messages::SecretsStatus { ready: true, version: node.boot.pods.secrets.version.to_string() };
    let shown = json!({"ready": true, "version": spec.version});
    // Certificates are issued only once the clock is set.
    Vec::from_iter((node.is_control_plane() && node.boot.time_synced).then(|| entry("static-pods", &spec, shown)))
}

pub fn pods(_: &World, node: &Node) -> Vec<Entry> {
    let pods = node.boot.pods.wanted().iter().map(|spec| {
        let pod = static_pods::manifest(spec);
        entry(spec.component.name(), &specs::StaticPod { pod: pod.as_object().map(to_struct) }, pod)
    });
    pods.collect()
}

pub fn pod_statuses(_: &World, node: &Node) -> Vec<Entry> {
    let statuses = node.boot.pods.reported.iter().map(|pod| {
        let (id, status) = (format!("kube-system/{}", pod.name(&node.nodename())), static_pods::status(pod));
        entry(id, &specs::StaticPodStatus { pod_status: status.as_object().map(to_struct) }, status)
    });
    statuses.collect()
}

/// Those of its static pods, as they are now. The runtime keeps the last one that has exited.
pub fn containers(context: &mut Context, _: machine::ContainersRequest) -> Answer<machine::Container> {
    let node = context.node();
    if !node.boot.cri {
        return Err(Status::unavailable("dial unix /run/containerd/containerd.sock: no such file or directory"));
    }
    let mut containers = Vec::new();
    for pod in node.boot.pods.running().filter(|pod| !pod.is_pending()) {
        let info = |id: &String, status: &str| machine::ContainerInfo {
            id: format!("{}:{id:.12}", pod.container_name(&node.nodename())),
            status: status.to_owned(),
        };
        if pod.phase == PodPhase::BackOff {
            containers.push(info(&pod.container, "CONTAINER_EXITED"));
        } else {
            containers.extend(pod.previous.iter().map(|id| info(id, "CONTAINER_EXITED")));
            containers.push(info(&pod.container, "CONTAINER_RUNNING"));
        }
    }
    Ok(machine::Container { containers })
}

pub fn manifests(_: &World, node: &Node) -> Vec<Entry> {
    let manifests = node.boot.manifests.iter().flat_map(|manifests| &manifests.groups).map(|(id, objects)| {
        let items = objects.iter().map(|object| specs::ManifestItem { object: object.as_object().map(to_struct) });
        entry(id, &specs::Manifest { items: items.collect() }, json!(objects))
    });
    manifests.collect()
}

/// What the config lists, fetched or not.
pub fn extra_manifests(_: &World, node: &Node) -> Vec<Entry> {
    let Some(config) = node.boot.config.as_ref().filter(|config| config.is_control_plane()) else { return Vec::new() };
    let remote = config.remote_manifests().into_iter().map(|remote| messages::ExtraManifest {
        name: remote.name,
        url: remote.url,
        priority: remote.priority.to_owned(),
        inline_manifest: String::new(),
    });
    let inline = config.inline_manifests().map(|(name, inline_manifest)| messages::ExtraManifest {
        name,
        url: String::new(),
        priority: "99".to_owned(),
        inline_manifest,
    });
    let spec = messages::ExtraManifestsConfig { extra_manifests: remote.chain(inline).collect() };
    let shown =
        spec.extra_manifests.iter().map(|one| json!({"name": one.name, "url": one.url, "priority": one.priority}));
    vec![entry("extra-manifests", &spec, json!({"extraManifests": shown.collect::<Vec<_>>()}))]
}

pub fn etcd_spec(_: &World, node: &Node) -> Vec<Entry> {
    let configs = node.boot.config.iter().filter(|config| config.is_control_plane());
    let specs = configs.map(|config| messages::EtcdSpec { name: node.hostname(), image: config.etcd_image() });
    specs.map(|spec| entry("etcd", &spec, json!({"name": spec.name, "image": spec.image}))).collect()
}
