//! Checks a platform's network file for what would leave a machine without a network or a name.

use std::sync::Arc;

use talforge_config::yaml::{self, Node};
use talforge_config::{Capability, Diagnostic, Location, Source, Version};

use super::problem;

pub(super) fn check_nocloud(source: &Arc<Source>, talos: Option<&Version>) -> Result<(), Diagnostic> {
    let root = document(source)?;
    if let Some(wrapped) = root.get("network")
        && let Some(talos) = talos.filter(|talos| !talos.has(Capability::NocloudNetworkKey))
    {
        let error = problem(format!("Talos {talos} does not look under `network`")).at(&wrapped.location);
        return Err(error.help("move its content to the top of the file"));
    }
    with_version(&root, &[1, 2], "`version: 1` or `version: 2`").map(drop)
}

pub(super) fn check_openstack(source: &Arc<Source>) -> Result<(), Diagnostic> {
    serde_json::from_str::<serde_json::Map<_, _>>(source.text()).map(drop).map_err(|error| {
        problem("OpenStack's network file must be a JSON object")
            .at(&Location::new(source, error.line() as u32, error.column() as u32))
            .help("it becomes openstack/latest/network_data.json")
    })
}

/// What goes under `network` in VMware's metadata.
pub(super) fn vmware(source: &Arc<Source>, talos: Option<&Version>) -> Result<Node, Diagnostic> {
    if let Some(talos) = talos.filter(|talos| !talos.has(Capability::VmwareMetadata)) {
        return Err(problem(format!("Talos {talos} reads no network from guestinfo")).help("set it in a fragment"));
    }
    with_version(&document(source)?, &[2], "`version: 2`").cloned()
}

fn document(source: &Arc<Source>) -> Result<Node, Diagnostic> {
    let mut documents = yaml::parse(source)?.into_iter().filter(|document| !document.is_null());
    match (documents.next(), documents.next()) {
        (Some(root), None) if root.is_map() => Ok(root),
        _ => Err(problem("a network file is one YAML map").at(&Location::whole(source))),
    }
}

fn with_version<'a>(root: &'a Node, versions: &[i64], expected: &str) -> Result<&'a Node, Diagnostic> {
    let network = root.get("network").unwrap_or(root);
    match network.get("version") {
        Some(version) if version.as_int().is_some_and(|version| versions.contains(&version)) => Ok(network),
        version => {
            Err(problem(format!("Talos needs {expected} in this file")).at(&version.unwrap_or(network).location))
        }
    }
}
