//! The config that each contract starts from, as `talosctl gen config` makes it.
//!
//! The documents are built as JSON and then decoded like any other config. So the pack puts their fields in order and
//! leaves out what Talos would, and this code says only which settings a contract has.

mod documents;
mod legacy;

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

use crate::yaml::Node;
use crate::{
    Capability, Code, Config, Contract, Diagnostic, Diagnostics, KubernetesVersion, Location, Role, Secrets, Source,
    Version, defaults, go,
};

/// What a base config is made from.
#[derive(Clone, Debug)]
pub struct Base<'a> {
    /// A worker's base holds no authority's private key.
    pub role: Role,
    /// Decides the layout and the defaults. It may be older than the release.
    pub contract: Contract,
    /// Workers are told it only by contracts that have [`Capability::WorkerClusterName`].
    pub cluster_name: &'a str,
    /// The URL of the Kubernetes API, which must pass [`check_endpoint`].
    pub endpoint: &'a str,
    /// Becomes the tag of each component's image.
    pub kubernetes: &'a KubernetesVersion,
    /// Must hold whatever this role needs.
    pub secrets: &'a Secrets,
    /// Empty for none. Contract v1.14 then has no install document, and so no installer either.
    pub install_disk: &'a str,
    /// Empty for none.
    pub install_image: &'a str,
    /// The suffix of Services' names, such as `cluster.local`.
    pub dns_domain: &'a str,
    /// Further names for the certificates of both the Talos API and the Kubernetes API.
    pub additional_sans: Vec<String>,
    /// Endpoints by registry host.
    pub registry_mirrors: BTreeMap<String, Vec<String>>,
    /// Whether nodes find each other through the public discovery service.
    pub discovery: bool,
    /// Whether nodes join Talos's WireGuard mesh.
    pub kubespan: bool,
    /// Texts among the above, each with the place that is to be shown as its origin.
    pub origins: Vec<(&'a str, Location)>,
}

impl<'a> Base<'a> {
    /// With talosctl's defaults, but with no install disk or image.
    pub fn new(
        role: Role,
        contract: Contract,
        cluster_name: &'a str,
        endpoint: &'a str,
        kubernetes: &'a KubernetesVersion,
        secrets: &'a Secrets,
    ) -> Self {
        Self {
            role,
            contract,
            cluster_name,
            endpoint,
            kubernetes,
            secrets,
            install_disk: "",
            install_image: "",
            dns_domain: defaults::DNS_DOMAIN,
            additional_sans: vec![],
            registry_mirrors: BTreeMap::new(),
            discovery: true,
            kubespan: false,
            origins: vec![],
        }
    }

    fn has(&self, capability: Capability) -> bool {
        self.contract.has(capability)
    }

    fn is_control_plane(&self) -> bool {
        self.role == Role::ControlPlane
    }

    fn image(&self, component: &str) -> String {
        let repository = if component == "kubelet" { "ghcr.io/siderolabs" } else { "registry.k8s.io" };
        format!("{repository}/{component}:{}", self.kubernetes)
    }

    fn check(&self) -> Result<(), Diagnostic> {
        self.contract.known().map_err(|error| Diagnostic::error(Code::UNKNOWN_CONTRACT, error.to_string()))?;
        check_endpoint(self.endpoint)?;
        match self.secrets.missing_for(self.role).as_slice() {
            [] => Ok(()),
            missing => {
                let message = format!("the secrets bundle lacks {}, which a {} needs", missing.join(", "), self.role);
                Err(Diagnostic::error(Code::SECRETS, message))
            }
        }
    }

    /// Gives each value a source, which `explain` shows. A value from the bundle gets a secret one, so that it is
    /// masked in whichever field it stands.
    fn place(&self, nodes: &mut [Node]) {
        static BUNDLE: LazyLock<Arc<Source>> = LazyLock::new(|| Source::secret("the secrets bundle", ""));
        let base = Location::whole(&Source::new(format!("the base config of contract {}", self.contract), ""));
        let parts = self.secrets.parts().map(|part| (part.text, part.is_pem.then(|| go::base64::encode(part.text))));
        let secrets: HashSet<&str> = parts
            .iter()
            .flat_map(|(text, base64)| [Some(*text), base64.as_ref()])
            .flatten()
            .map(String::as_str)
            .collect();
        let selector = disk_selector(self.install_disk);
        let mut place = |node: &mut Node| {
            let text = node.text().filter(|text| !text.is_empty());
            // The selector is made from the disk's path, and has that path's origin.
            let written = text.map(|text| if text == selector { self.install_disk } else { text });
            node.location = match self.origins.iter().find(|(origin, _)| Some(*origin) == written) {
                Some((_, origin)) => origin.clone(),
                None if text.is_some_and(|text| secrets.contains(text)) => Location::whole(&BUNDLE),
                None => base.clone(),
            };
        };
        for node in nodes {
            node.visit_mut(&mut place);
        }
    }
}

impl Config {
    /// A contract that is ahead of the release gives the release's own base, as in talosctl.
    pub fn generate(base: &Base<'_>, release: &Version) -> Result<Self, Diagnostics> {
        base.check()?;
        let base = Base { contract: base.contract.min(release.contract()).max(Contract::OLDEST), ..base.clone() };
        let documents = std::iter::once(legacy::document(&base, release)).chain(documents::all(&base));
        let mut nodes: Vec<Node> = documents.map(|document| Node::from_json(&without_nulls(document))).collect();
        base.place(&mut nodes);
        Self::from_nodes(&nodes, release).map(|(config, _)| config)
    }
}

/// The CEL expression that selects a disk by its device path.
pub fn disk_selector(device: &str) -> String {
    format!("disk.dev_path == {}", Value::from(device))
}

/// Refuses what talosctl refuses as a cluster's endpoint.
pub fn check_endpoint(endpoint: &str) -> Result<(), Diagnostic> {
    if go::url::parse(endpoint).is_some_and(|url| url.scheme == "https" && url.is_endpoint()) {
        return Ok(());
    }
    let message = "the cluster's endpoint must be an https:// URL with a host";
    Err(Diagnostic::error(Code::ENDPOINT, message)
        .help("write it like https://10.0.0.10:6443, with IPv6 addresses in brackets"))
}

/// The value if the condition holds; else a null, which takes its key out of the document.
fn when(condition: bool, value: impl Into<Value>) -> Value {
    if condition { value.into() } else { Value::Null }
}

fn without_nulls(value: Value) -> Value {
    let Value::Object(entries) = value else { return value };
    entries.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key, without_nulls(value))).collect()
}

fn cluster_network(base: &Base<'_>) -> Value {
    json!({"dnsDomain": base.dns_domain, "podSubnets": [defaults::POD_SUBNET], "serviceSubnets": [defaults::SERVICE_SUBNET]})
}

fn host_dns(base: &Base<'_>) -> Value {
    json!({"enabled": true, "forwardKubeDNSToHost": when(base.has(Capability::HostDnsForwarding), true)})
}

fn pod_security() -> Value {
    json!({"name": "PodSecurity", "configuration": {
        "apiVersion": "pod-security.admission.config.k8s.io/v1alpha1",
        "kind": "PodSecurityConfiguration",
        "defaults": {
            "enforce": "baseline", "enforce-version": "latest",
            "audit": "restricted", "audit-version": "latest",
            "warn": "restricted", "warn-version": "latest",
        },
        "exemptions": {"namespaces": ["kube-system"], "runtimeClasses": [], "usernames": []},
    }})
}

fn audit_policy() -> Value {
    json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata"}]})
}
