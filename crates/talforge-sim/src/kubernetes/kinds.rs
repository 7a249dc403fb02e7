//! The kinds of object that the simulated API knows, and their URLs.

use serde_json::{Value, json};

use crate::config::items;

/// For each API version, its namespaced kinds and its cluster-wide ones.
const BUILT_IN: &[(&str, &str, &str)] = &[
    (
        "v1",
        "ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod ResourceQuota Secret Service ServiceAccount",
        "Namespace Node PersistentVolume",
    ),
    ("admissionregistration.k8s.io/v1", "", "MutatingWebhookConfiguration ValidatingWebhookConfiguration"),
    ("apiextensions.k8s.io/v1", "", "CustomResourceDefinition"),
    ("apiregistration.k8s.io/v1", "", "APIService"),
    ("apps/v1", "DaemonSet Deployment ReplicaSet StatefulSet", ""),
    ("autoscaling/v2", "HorizontalPodAutoscaler", ""),
    ("batch/v1", "CronJob Job", ""),
    ("coordination.k8s.io/v1", "Lease", ""),
    ("networking.k8s.io/v1", "Ingress NetworkPolicy", "IngressClass"),
    ("node.k8s.io/v1", "", "RuntimeClass"),
    ("policy/v1", "PodDisruptionBudget", ""),
    ("rbac.authorization.k8s.io/v1", "Role RoleBinding", "ClusterRole ClusterRoleBinding"),
    ("scheduling.k8s.io/v1", "", "PriorityClass"),
    ("storage.k8s.io/v1", "", "CSIDriver StorageClass"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kind {
    pub api_version: String,
    pub name: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Kind {
    pub fn built_in() -> Vec<Self> {
        let mut kinds = Vec::new();
        for (api_version, namespaced, global) in BUILT_IN {
            for (names, namespaced) in [(namespaced, true), (global, false)] {
                let kind = |name: &str| Self {
                    api_version: (*api_version).into(),
                    name: name.into(),
                    plural: plural(name),
                    namespaced,
                };
                kinds.extend(names.split_whitespace().map(kind));
            }
        }
        kinds
    }

    /// Those that an object defines, if it is a CustomResourceDefinition.
    pub fn defined_by(object: &Value) -> impl Iterator<Item = Self> {
        let spec = if object["kind"] == "CustomResourceDefinition" { &object["spec"] } else { &Value::Null };
        items(&spec["versions"]).iter().filter_map(|version| {
            Some(Self {
                api_version: format!("{}/{}", spec["group"].as_str()?, version["name"].as_str()?),
                name: spec["names"]["kind"].as_str()?.to_owned(),
                plural: spec["names"]["plural"].as_str()?.to_owned(),
                namespaced: spec["scope"] == "Namespaced",
            })
        })
    }

    pub fn describes(&self, object: &Value) -> bool {
        object["apiVersion"] == self.api_version.as_str() && object["kind"] == self.name.as_str()
    }

    /// The name in messages and in the store: `nodes`, `leases.coordination.k8s.io`.
    pub fn resource(&self) -> String {
        self.api_version.split_once('/').map_or(self.plural.clone(), |(group, _)| format!("{}.{group}", self.plural))
    }

    pub fn collection_path(&self, namespace: &str) -> String {
        let root = if self.api_version == "v1" { "api" } else { "apis" };
        let scope = if self.namespaced { format!("/namespaces/{namespace}") } else { String::new() };
        format!("/{root}/{}{scope}/{}", self.api_version, self.plural)
    }

    /// Its entry in an `APIResourceList`.
    pub fn discovery(&self) -> Value {
        let verbs = ["create", "delete", "get", "list", "patch", "update"];
        let singular = self.name.to_lowercase();
        json!({
            "name": self.plural, "singularName": singular, "kind": self.name,
            "namespaced": self.namespaced, "verbs": verbs,
        })
    }
}

/// Enough for [`BUILT_IN`], where `Endpoints` is a plural already. A custom resource names its own.
fn plural(kind: &str) -> String {
    let name = kind.to_lowercase();
    match name.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if name.ends_with("ss") => name + "es",
        None if name.ends_with('s') => name,
        None => name + "s",
    }
}
