//! What the static pods are made from. Each input is a resource in Talos, whose version is an annotation of a pod.

use serde_json::{Value, json};
use talforge_api::Component;

use super::{NodeConfig, Workload, items, text};
use crate::release::Feature;

/// The flags of kube-apiserver v1.34, and some that others have.
const API_SERVER_FLAGS: &str = include_str!("api-server-flags.txt");
const AUDIT_LEVELS: [&str; 4] = ["None", "Metadata", "Request", "RequestResponse"];
/// Settings of the API server that reach it in a file or a certificate.
const NOT_IN_THE_POD: [&str; 5] =
    ["admissionControl", "auditPolicy", "authorizationConfig", "certSANs", "certExtraSANs"];
const SECRET_KINDS: [&str; 4] =
    ["KubeAPIServerCAConfig", "KubeAggregatorCAConfig", "KubeServiceAccountConfig", "KubeEtcdEncryptionConfig"];
const SECRET_SETTINGS: [&str; 7] = [
    "ca",
    "acceptedCAs",
    "aggregatorCA",
    "serviceAccount",
    "aescbcEncryptionSecret",
    "secretboxEncryptionSecret",
    "token",
];

impl NodeConfig {
    /// The input behind `config-version`. Nothing if the machine does not run that component.
    pub fn component(&self, component: Component) -> Option<Workload> {
        let (kind, name) = match component {
            Component::ApiServer => ("KubeAPIServerConfig", "apiServer"),
            Component::ControllerManager => ("KubeControllerManagerConfig", "controllerManager"),
            Component::Scheduler => ("KubeSchedulerConfig", "scheduler"),
        };
        let mut own = self.section(kind, &format!("/cluster/{name}")).clone();
        let off = own["enabled"] == false || self.at("/machine/controlPlane")[name]["disabled"] == true;
        if off || !self.is_control_plane() {
            return None;
        }
        if let Some(settings) = own.as_object_mut() {
            settings.retain(|key, _| !NOT_IN_THE_POD.contains(&key.as_str()));
        }
        let (network, cloud) = (self.network(), &self.at("/cluster/externalCloudProvider")["enabled"]);
        // Settings from elsewhere in the config that end up in this pod, so that a change of one restarts it.
        let shared = match component {
            Component::ApiServer => json!([
                self.endpoint(),
                self.at("/cluster/controlPlane/localAPIServerPort"),
                network["serviceSubnets"],
                cloud,
                self.skips_registration,
                self.of_kind("KubeServiceAccountConfig").map(|document| &document["issuer"]["issuerURL"]).next(),
            ]),
            Component::ControllerManager => json!([network["podSubnets"], network["serviceSubnets"], cloud]),
            Component::Scheduler => Value::Null,
        };
        let image = self.workload(&format!("registry.k8s.io/{}", component.name()), &own).image;
        Some(Workload { image, settings: json!([own, shared]) })
    }

    /// The inputs behind the API server's `config-file-version`, in the order of its digits.
    pub fn api_server_files(&self) -> Vec<Value> {
        let api_server = self.api_server();
        let all = |kind| self.of_kind(kind).collect::<Vec<_>>();
        let mut files = vec![
            json!([api_server["admissionControl"], all("KubeAdmissionControlConfig")]),
            self.audit_policy().clone(),
        ];
        if Feature::AuthorizationFile.is_in(&self.release) {
            files.push(json!([api_server["image"], api_server["authorizationConfig"], all("KubeAuthorizerConfig")]));
        }
        if Feature::SchedulerFile.is_in(&self.release) {
            files.push(self.component(Component::Scheduler).map(|scheduler| scheduler.settings).unwrap_or_default());
        }
        files.extend(self.of_kind("KubeAuthenticationConfig").cloned());
        files
    }

    /// The input behind `secrets-version`, which all three pods have.
    pub fn kubernetes_secrets(&self) -> Value {
        let (api_server, network) = (self.api_server(), self.network());
        json!([
            SECRET_KINDS.map(|kind| self.of_kind(kind).next()),
            SECRET_SETTINGS.map(|name| &self.at("/cluster")[name]),
            [self.cluster_name(), self.endpoint(), self.local_endpoint()],
            [&api_server["certSANs"], &api_server["certExtraSANs"], &network["dnsDomain"], &network["serviceSubnets"]],
        ])
    }

    /// Without probes, a pod is ready as soon as its container runs.
    pub fn probes_api_server(&self) -> bool {
        self.of_kind("KubeAPIServerConfig").any(|document| document["startupProbes"] != false)
    }

    /// The last words of an API server that cannot run with this config. Talos checks neither of these.
    pub fn api_server_flaw(&self) -> Option<String> {
        let mut flags = self.api_server()["extraArgs"].as_object().into_iter().flat_map(|flags| flags.keys());
        let is_known = |flag: &str| API_SERVER_FLAGS.split_whitespace().any(|known| known == flag.replace('_', "-"));
        if let Some(flag) = flags.find(|flag| !is_known(flag)) {
            return Some(format!("Error: unknown flag: --{flag}"));
        }
        let levels = items(&self.audit_policy()["rules"]).iter().map(|rule| text(&rule["level"]).unwrap_or_default());
        let (index, level) = levels.enumerate().find(|(_, level)| !AUDIT_LEVELS.contains(&level.as_str()))?;
        Some(format!(
            "\"command failed\" err=\"loading audit policy file: rules[{index}].level: Unsupported value: \
             \\\"{level}\\\"\""
        ))
    }

    /// Where the machine's own pods find Kubernetes: at KubePrism if that is on.
    pub fn local_endpoint(&self) -> String {
        let prism = self.section("KubePrismConfig", "/machine/features/kubePrism");
        if prism["enabled"] == true || prism["kind"].is_string() {
            format!("https://127.0.0.1:{}", prism["port"].as_u64().unwrap_or(7445))
        } else {
            self.endpoint()
        }
    }

    fn api_server(&self) -> &Value {
        self.section("KubeAPIServerConfig", "/cluster/apiServer")
    }

    fn audit_policy(&self) -> &Value {
        let document = self.of_kind("KubeAuditPolicyConfig").next();
        document.map_or(self.at("/cluster/apiServer/auditPolicy"), |document| &document["configuration"])
    }

    fn network(&self) -> &Value {
        self.section("KubeNetworkConfig", "/cluster/network")
    }
}
