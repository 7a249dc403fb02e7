//! What a machine makes of a config, in either layout.
//!
//! Settings are read from plain JSON, and on purpose not through the accessors of `talforge-config`. The rollout uses
//! those, so a wrong path in one would otherwise mislead both sides of a test alike. Only decoding and validation are
//! shared.

mod control_plane;
mod storage;

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use talforge_config::{Config, Diagnostic, Mode, Source, Version, compatibility};
use talforge_secrets::pki::Identity;

pub use self::storage::{DEDICATED, Install, Keys, VolumeConfig};
use crate::release::{self, Feature};

/// No `Debug`: it holds secrets.
pub struct NodeConfig {
    /// As it was sent, which is what a client reads back.
    pub text: String,
    pub warnings: Vec<String>,
    pub talos_ca: Identity,
    pub skips_registration: bool,
    release: Version,
    /// The v1alpha1 document, or null. `documents` has all the others.
    legacy: Value,
    documents: Vec<Value>,
}

/// The two are apart because an old maintenance server gives them different codes.
pub enum Rejection {
    Unreadable(String),
    Invalid(String),
}

/// A process's image, with the rest of its settings: a change of either restarts it.
#[derive(Clone, PartialEq)]
pub struct Workload {
    pub image: String,
    settings: Value,
}

/// A manifest that Talos downloads.
pub struct RemoteManifest {
    /// The start of its resource id, by which manifests are sorted.
    pub priority: &'static str,
    pub name: String,
    pub url: String,
}

impl NodeConfig {
    /// Decodes and validates with the pack of `release`.
    pub fn load(text: &[u8], release: &Version, must_install: bool) -> Result<Arc<Self>, Rejection> {
        let list = |found: &[Diagnostic]| found.iter().map(|d| d.message.as_str()).collect::<Vec<_>>().join("; ");
        let text = str::from_utf8(text).map_err(|_| Rejection::Unreadable("it is not UTF-8 text".to_owned()))?;
        let config = Config::load(&Source::secret("config", text), release);
        let config = config.map_err(|errors| Rejection::Unreadable(list(&errors.0)))?;
        let findings = talforge_config::validate(&config, if must_install { Mode::Metal } else { Mode::Cloud });
        let (errors, warnings): (Vec<_>, Vec<_>) = findings.into_iter().partition(Diagnostic::is_error);
        if !errors.is_empty() {
            return Err(Rejection::Invalid(list(&errors)));
        }
        let documents = config.documents().iter().map(|document| document.to_node().to_json());
        let (documents, mut legacy): (Vec<_>, Vec<_>) = documents.partition(|document| document["kind"].is_string());
        let legacy = legacy.pop().unwrap_or_default();
        let config = Self {
            text: text.to_owned(),
            warnings: warnings.iter().map(|warning| warning.message.clone()).collect(),
            talos_ca: encoded_identity(&legacy["machine"]["ca"]),
            skips_registration: false,
            release: release.clone(),
            legacy,
            documents,
        };
        Ok(Arc::new(Self { skips_registration: config.node_flag("skipNodeRegistration"), ..config }))
    }

    /// As another release reads it, which has other defaults.
    pub fn read_by(self: Arc<Self>, release: &Version) -> Arc<Self> {
        if self.release == *release { self } else { Self::load(self.text.as_bytes(), release, false).unwrap_or(self) }
    }

    fn at(&self, pointer: &str) -> &Value {
        self.legacy.pointer(pointer).unwrap_or(&Value::Null)
    }

    fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.documents.iter().filter(move |document| document["kind"] == kind)
    }

    /// The document of that kind, or else the place in v1alpha1 that it replaces.
    fn section(&self, kind: &'static str, pointer: &str) -> &Value {
        self.of_kind(kind).next().unwrap_or_else(|| self.at(pointer))
    }

    pub fn has_v1alpha1(&self) -> bool {
        !self.legacy.is_null()
    }

    pub fn machine_type(&self) -> &str {
        self.at("/machine/type").as_str().unwrap_or("worker")
    }

    pub fn is_control_plane(&self) -> bool {
        matches!(self.machine_type(), "controlplane" | "init")
    }

    pub fn token(&self) -> &Value {
        self.at("/machine/token")
    }

    /// The PEM of each Talos CA whose clients it accepts.
    pub fn accepted_cas(&self) -> String {
        let others = items(self.at("/machine/acceptedCAs")).iter().map(|ca| encoded_identity(ca).certificate);
        others.fold(self.talos_ca.certificate.clone(), |all, ca| all + "\n" + &ca)
    }

    pub fn certificate_names(&self) -> impl Iterator<Item = String> {
        items(self.at("/machine/certSANs")).iter().filter_map(text)
    }

    pub fn etcd_ca(&self) -> &Value {
        self.at("/cluster/etcd/ca/crt")
    }

    /// As [`Self::kubernetes_ca`], with the CAs that it accepts too after its own certificate.
    pub fn kubernetes_trust(&self) -> Identity {
        let own = self.kubernetes_ca();
        let others: Vec<String> = match self.of_kind("KubeAPIServerCAConfig").next() {
            Some(document) => items(&document["acceptedCAs"]).iter().filter_map(text).collect(),
            None => items(self.at("/cluster/acceptedCAs")).iter().map(|ca| encoded_identity(ca).certificate).collect(),
        };
        Identity { certificate: others.iter().fold(own.certificate, |all, ca| all + "\n" + ca), key: own.key }
    }

    /// A document holds it as PEM, and v1alpha1 as the base64 of that.
    pub fn kubernetes_ca(&self) -> Identity {
        match self.of_kind("KubeAPIServerCAConfig").next() {
            Some(document) => {
                let part = |name| text(&document["issuingCA"][name]).unwrap_or_default();
                Identity { certificate: part("cert"), key: part("key") }
            }
            None => encoded_identity(self.at("/cluster/ca")),
        }
    }

    pub fn cluster_name(&self) -> String {
        text(&self.section("KubeClusterConfig", "/cluster")["clusterName"]).unwrap_or_default()
    }

    pub fn cluster_id(&self) -> String {
        let identity = self.section("DiscoveryIdentityConfig", "/cluster");
        text(&identity["clusterID"]).or_else(|| text(&identity["id"])).unwrap_or_default()
    }

    pub fn endpoint(&self) -> String {
        text(&self.section("KubeClusterConfig", "/cluster/controlPlane")["endpoint"]).unwrap_or_default()
    }

    pub fn hostname(&self) -> Option<String> {
        let document = self.of_kind("HostnameConfig").find_map(|document| text(&document["hostname"]));
        document.or_else(|| text(self.at("/machine/network/hostname")))
    }

    pub fn node_flag(&self, name: &str) -> bool {
        self.section("KubeNodeConfig", "/machine/kubelet")[name] == true
    }

    pub fn node_labels(&self) -> Map<String, Value> {
        let documents = self.of_kind("KubeNodeConfig").map(|document| &document["labels"]);
        documents.chain([self.at("/machine/nodeLabels")]).filter_map(Value::as_object).flatten().map(owned).collect()
    }

    /// A file that Talos will refuse to create when it boots. No apply checks this.
    pub fn unwritable_file(&self) -> Option<String> {
        const WRITABLE: [&str; 3] = ["/var/", "/etc/kubernetes/manifests/", "/etc/cri/conf.d/20-customization.part"];
        let created = items(self.at("/machine/files")).iter().filter(|file| file["op"] == "create");
        let mut paths = created.filter_map(|file| text(&file["path"]));
        paths.find(|path| !WRITABLE.iter().any(|place| path.starts_with(place)))
    }

    pub fn etcd_image(&self) -> String {
        text(self.at("/cluster/etcd/image")).unwrap_or_else(|| release::default_etcd(&self.release).to_owned())
    }

    /// Empty if the clock is not set from the network.
    pub fn time_servers(&self) -> Vec<String> {
        let time = self.section("TimeSyncConfig", "/machine/time");
        if time["disabled"] == true || time["enabled"] == false || time["ptp"].is_object() {
            return Vec::new();
        }
        let named = items(&time["servers"]).iter().chain(items(&time["ntp"]["servers"]));
        let named: Vec<_> = named.filter_map(text).collect();
        if named.is_empty() { vec![release::default_time_server(&self.release).to_owned()] } else { named }
    }

    pub fn mirrors(&self, registry: &str) -> bool {
        [registry, "*"].into_iter().any(|name| {
            self.at("/machine/registries/mirrors")[name].is_object()
                || self.of_kind("RegistryMirrorConfig").any(|mirror| mirror["name"] == name)
        })
    }

    pub fn registry_logins(&self) -> Vec<Value> {
        let legacy = self.at("/machine/registries/config").as_object().into_iter().flatten();
        let legacy = legacy.filter_map(|(registry, settings)| Some(json!([registry, settings.get("auth")?])));
        legacy.chain(self.of_kind("RegistryAuthConfig").cloned()).collect()
    }

    pub fn kubelet(&self) -> Workload {
        let own = self.workload("ghcr.io/siderolabs/kubelet", self.section("KubeletConfig", "/machine/kubelet"));
        // It also restarts for other CAs and for another bootstrap token.
        Workload {
            settings: json!([own.settings, self.kubernetes_trust().certificate, self.at("/cluster/token")]),
            ..own
        }
    }

    pub fn proxy_image(&self) -> Option<String> {
        let settings = self.addon("KubeProxyConfig", "/cluster/proxy")?;
        Some(self.workload("registry.k8s.io/kube-proxy", settings).image)
    }

    pub fn has_core_dns(&self) -> bool {
        self.addon("KubeCoreDNSConfig", "/cluster/coreDNS").is_some()
    }

    /// Its settings, unless it is switched off. A document says `enabled`, and v1alpha1 says `disabled`.
    fn addon(&self, kind: &'static str, pointer: &str) -> Option<&Value> {
        Some(self.section(kind, pointer)).filter(|addon| addon["enabled"] != false && addon["disabled"] != true)
    }

    fn workload(&self, repository: &str, settings: &Value) -> Workload {
        let image = text(&settings["image"]).unwrap_or_else(|| match compatibility::of(&self.release) {
            Some(known) => format!("{repository}:{}", known.default_kubernetes),
            None => repository.to_owned(),
        });
        Workload { image, settings: settings.clone() }
    }

    /// v1alpha1 has Flannel unless it names another CNI. With a `KubeNetworkConfig`, it has to be asked for.
    pub fn has_flannel(&self) -> bool {
        let name = self.at("/cluster/network/cni/name");
        let by_default = name.is_null() && self.of_kind("KubeNetworkConfig").next().is_none();
        by_default || name == "flannel" || self.of_kind("KubeFlannelCNIConfig").next().is_some()
    }

    pub fn remote_manifests(&self) -> Vec<RemoteManifest> {
        let mut manifests = Vec::new();
        for (priority, list) in [
            ("05", "/cluster/network/cni/urls"),
            ("30", "/cluster/externalCloudProvider/manifests"),
            ("99", "/cluster/extraManifests"),
        ] {
            let urls = items(self.at(list)).iter().filter_map(text);
            manifests.extend(urls.map(|url| RemoteManifest { priority, name: url.clone(), url }));
        }
        manifests.extend(self.of_kind("KubeExternalManifestConfig").filter_map(|document| {
            Some(RemoteManifest { priority: "99", name: text(&document["name"])?, url: text(&document["url"])? })
        }));
        manifests
    }

    /// Each one's name and text.
    pub fn inline_manifests(&self) -> impl Iterator<Item = (String, String)> {
        let legacy = items(self.at("/cluster/inlineManifests")).iter().map(|manifest| (manifest, "contents"));
        let all = legacy.chain(self.of_kind("KubeInlineManifestConfig").map(|manifest| (manifest, "manifest")));
        all.filter_map(|(manifest, body)| Some((text(&manifest["name"])?, text(&manifest[body])?)))
    }

    /// The settings that differ and that `release` reads only at boot.
    pub fn boot_differences(&self, other: &Self, release: &Version) -> Vec<String> {
        let differing = |pointer: &str| differing_keys(self.at(pointer), other.at(pointer)).into_iter();
        let mut settings: Vec<_> = differing("/machine").map(str::to_owned).collect();
        // Talos looks into `features` only if both configs have it.
        let both_have_features = [self, other].iter().all(|config| config.at("/machine/features").is_object());
        if both_have_features || Feature::ApplyNeverReboots.is_in(release) {
            settings.retain(|name| name != "features");
            settings.extend(differing("/machine/features").map(|name| format!("features.{name}")));
        }
        settings.iter().filter(|name| !release::is_live(name, release)).map(|name| format!("machine.{name}")).collect()
    }

    /// Compares the decoded values, so comments and the way of writing them do not count.
    pub fn same_as(&self, other: &Self) -> bool {
        self.legacy == other.legacy && self.documents == other.documents
    }
}

/// Sorted, and each once.
fn differing_keys<'a>(left: &'a Value, right: &'a Value) -> Vec<&'a str> {
    let keys = [left, right].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    let mut keys: Vec<_> = keys.map(String::as_str).filter(|key| left[key] != right[key]).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

fn encoded_identity(value: &Value) -> Identity {
    let part = |name| {
        let pem = BASE64_STANDARD.decode(value[name].as_str().unwrap_or_default()).unwrap_or_default();
        String::from_utf8_lossy(&pem).into_owned()
    };
    Identity { certificate: part("crt"), key: part("key") }
}

fn owned((key, value): (&String, &Value)) -> (String, Value) {
    (key.clone(), value.clone())
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
