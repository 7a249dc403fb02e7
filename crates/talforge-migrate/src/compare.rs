//! What a config means, as a flat list of settings in which a default and its absence are the same.
//!
//! An ordinary diff of two configs is too strict here: the base of a later contract spells out some values that an
//! earlier one leaves to Talos, and the other way round. Each leniency below hides a difference from the solver, so it
//! must be one that no node can tell.

use std::collections::BTreeMap;

use crate::layout::{SECTIONS, Section};
use serde_json::Value;
use talforge_config::yaml::{Node, edit};
use talforge_config::{Config, KeyPath, LEGACY, Location, Role};

/// Where a setting stands: its document, and the keys down to a scalar or a list. Lists are compared whole.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SettingPath {
    pub kind: String,
    pub name: String,
    pub keys: KeyPath,
}

#[derive(Clone)]
pub struct Setting {
    pub value: Value,
    pub location: Location,
}

pub struct Meaning(BTreeMap<SettingPath, Setting>);

/// A setting on which two configs disagree. None is a setting that one of them lacks.
pub struct Difference {
    pub place: SettingPath,
    pub expected: Option<Setting>,
    pub actual: Option<Setting>,
}

/// Values that Talos also takes when nothing is written.
const DEFAULTS: [(&str, &str, bool); 9] = [
    (LEGACY, "machine.features.diskQuotaSupport", false),
    (LEGACY, "machine.features.hostDNS.enabled", false),
    (LEGACY, "machine.features.hostDNS.forwardKubeDNSToHost", false),
    (LEGACY, "machine.install.wipe", false),
    (LEGACY, "machine.install.grubUseUKICmdline", false),
    ("ResolverConfig", "hostDNS.enabled", false),
    ("ResolverConfig", "hostDNS.forwardKubeDNSToHost", false),
    ("VolumeConfig", "mount.secure", true),
    ("KubeCoreDNSConfig", "enabled", true),
];

/// Lists whose order and repeats mean nothing.
const SETS: [(&str, &str); 2] = [(LEGACY, "cluster.apiServer.certSANs"), ("KubeAPIServerConfig", "certExtraSANs")];

impl SettingPath {
    /// The keys joined by dots, as the tables spell them.
    pub fn path(&self) -> String {
        self.keys.join(".")
    }

    pub fn is(&self, kind: &str, path: &str) -> bool {
        self.kind == kind && self.path() == path
    }

    pub fn is_legacy(&self) -> bool {
        self.kind == LEGACY
    }

    /// What to call it in a message.
    pub fn label(&self) -> String {
        match (self.name.as_str(), self.path().as_str()) {
            (_, path) if self.is_legacy() => format!("`{path}`"),
            ("", path) => format!("`{path}` of {}", self.kind),
            (name, "name") => format!("{}/{name}", self.kind),
            (name, path) => format!("`{path}` of {}/{name}", self.kind),
        }
    }

    /// The sections that it may have come from.
    pub fn sections(&self) -> impl Iterator<Item = &'static Section> {
        let path = self.path();
        SECTIONS.iter().filter(move |section| match self.kind.as_str() {
            LEGACY => section.holds(&path) || (section.name == "files" && path == "machine.files"),
            "ResolverConfig" => section.name == if path.starts_with("hostDNS") { "host-dns" } else { "resolver" },
            kind => {
                section.kinds.contains(&kind) || (section.name == "network" && kind == "KubeExternalManifestConfig")
            }
        })
    }
}

impl Meaning {
    pub fn of(config: &Config, role: Role) -> Self {
        let mut settings = BTreeMap::new();
        let mut authorizers = 0;
        for document in config.documents() {
            let place = SettingPath {
                kind: document.kind().to_owned(),
                name: document.name().to_owned(),
                keys: KeyPath::default(),
            };
            // Authorizers are asked in the order of their documents.
            if document.kind() == "KubeAuthorizerConfig" {
                let setting = Setting { value: authorizers.into(), location: document.location().clone() };
                authorizers += 1;
                settings.insert(SettingPath { keys: place.keys.child("(position)"), ..place.clone() }, setting);
            }
            flatten(place, &document.to_node(), &mut settings);
        }
        let has_kube_prism = config.legacy().get("machine.features.kubePrism.enabled").bool();
        // Beside a fixed name, `auto` has no effect. A name in the legacy document does not count: with it, a
        // `HostnameConfig` is a conflict that the solver must see.
        let has_hostname = !config.view("HostnameConfig", "").get("hostname").is_zero();
        settings.retain(|place, setting| {
            let path = place.path();
            let is_default = |&(kind, known, value): &(&str, &str, bool)| {
                place.kind == kind && path == known && setting.value == value
            };
            let is_for_control_planes = || place.sections().any(|section| section.control_plane);
            let has_no_effect = has_hostname && place.is("HostnameConfig", "auto")
                || place.is_legacy() && role == Role::Worker && is_for_control_planes()
                || place.is_legacy() && !has_kube_prism && path.starts_with("machine.features.kubePrism");
            // `name` stays, so that a document with nothing else in it still counts.
            let is_header = matches!(path.as_str(), "apiVersion" | "kind");
            !(DEFAULTS.iter().any(is_default) || has_no_effect || is_header)
        });
        Self(settings)
    }

    /// Where `actual` departs from this.
    pub fn differences(&self, actual: &Self) -> Vec<Difference> {
        let places = self.0.keys().chain(actual.0.keys().filter(|place| !self.0.contains_key(place)));
        let pair = |place: &SettingPath| {
            let (expected, actual) = (self.0.get(place), actual.0.get(place));
            let is_same = expected.map(|setting| &setting.value) == actual.map(|setting| &setting.value);
            (!is_same).then(|| Difference {
                place: place.clone(),
                expected: expected.cloned(),
                actual: actual.cloned(),
            })
        };
        places.filter_map(pair).filter(|difference| !difference.is_harmless()).collect()
    }

    pub fn has_document(&self, kind: &str, name: &str) -> bool {
        let first = SettingPath { kind: kind.to_owned(), name: name.to_owned(), keys: KeyPath::default() };
        self.0.range(first..).next().is_some_and(|(place, _)| place.kind == kind && place.name == name)
    }
}

impl Difference {
    fn is_harmless(&self) -> bool {
        let providers = |setting: &Setting| match setting.value.as_array()?.as_slice() {
            [only] => only["providers"].as_array().cloned(),
            _ => None,
        };
        match (&self.expected, &self.actual) {
            // The base offers a bundle's second key too, after the first. It is only ever tried for reading.
            (Some(expected), Some(actual)) if self.place.is("KubeEtcdEncryptionConfig", "config.resources") => {
                providers(expected).zip(providers(actual)).is_some_and(|(old, new)| new.starts_with(&old))
            }
            _ => false,
        }
    }
}

/// Adds the settings at and under `place`. Empty ones are left out, since they are the same as none.
fn flatten(place: SettingPath, node: &Node, settings: &mut BTreeMap<SettingPath, Setting>) {
    for (key, value) in node.entries() {
        let keys = place.keys.child(key.scalar().map_or("", |key| &key.text));
        flatten(SettingPath { keys, ..place.clone() }, value, settings);
    }
    // An empty list of search domains turns off those from DHCP.
    if node.is_map() || (edit::is_empty(node) && !place.is("ResolverConfig", "searchDomains.domains")) {
        return;
    }
    let mut value = node.to_json();
    match &mut value {
        Value::Array(items) if SETS.iter().any(|(kind, path)| place.is(kind, path)) => {
            items.sort_by_key(Value::to_string);
            items.dedup();
        }
        Value::String(text) if place.is("DiscoveryServiceConfig", "endpoint") => {
            text.truncate(text.trim_end_matches('/').len());
        }
        _ => {}
    }
    settings.insert(place, Setting { value, location: node.location.clone() });
}
