//! Settings that act only at a boot, and those that a release will not take without one.

use std::collections::{BTreeMap, BTreeSet};

use super::{Hazard, MachineState, Topic, Verdict};
use crate::diff::Pair;
use crate::path::is_within;
use crate::{Capability, Config, LEGACY, Version, View};

/// Keys of `machine` that every release takes live, if it has them.
const LIVE_KEYS: &[&str] = &[
    "acceptedCAs",
    "certSANs",
    "controlPlane",
    "install",
    "kernel",
    "kubelet",
    "logging",
    "network",
    "nodeAnnotations",
    "nodeLabels",
    "nodeTaints",
    "pods",
    "registries",
    "seccompProfiles",
    "sysctls",
    "sysfs",
    "time",
];
/// The same for keys of `machine.features`.
const LIVE_FEATURES: &[&str] = &["hostDNS", "kubePrism", "kubernetesTalosAPIAccess"];

/// The fields behind the rows that are judged by their values, here and for volumes.
const READ_AT_BOOT: &[(&str, &str)] = &[
    (LEGACY, "cluster.etcd"),
    (LEGACY, "machine.env"),
    (LEGACY, "machine.kernel.modules.*.parameters"),
    (LEGACY, "machine.systemDiskEncryption"),
    ("EnvironmentConfig", "variables"),
    ("KernelModuleConfig", "parameters"),
    ("RawVolumeConfig", "encryption"),
    ("SecurityProfileConfig", "workloadIsolation"),
    ("SwapVolumeConfig", "encryption"),
    ("UserVolumeConfig", "encryption"),
    ("VolumeConfig", "encryption"),
];
const LOGINS: &[(&str, &str)] = &[(LEGACY, "machine.registries.config.*.auth"), ("RegistryAuthConfig", "")];

/// Whether a change to one field takes a reboot. `*` in a path stands for any item or key.
pub(crate) fn acts_at_boot(release: &Version, kind: &str, path: &str) -> bool {
    let among = |fields: &[(&str, &str)]| fields.iter().any(|(own, outer)| *own == kind && is_within(path, outer));
    let live = LiveKeys::of(release);
    let is_live = match path.split('.').collect::<Vec<_>>()[..] {
        _ if kind != LEGACY => true,
        ["machine", "features", key, ..] => live.features.contains(&key),
        ["machine", key, ..] => key == "features" || live.machine.contains(&key),
        ref keys => keys.first().is_some_and(|key| live.top.contains(key)),
    };
    !is_live || among(READ_AT_BOOT) || among(LOGINS) && !release.has(Capability::LiveCriConfig)
}

pub(super) fn judge(configs: Pair<'_>, machine: &MachineState<'_>) -> Vec<Hazard> {
    // The install ends in a reboot, and one before it would lose the config.
    if machine.awaits_install && machine.release.has(Capability::ApplyNeverReboots) {
        return Vec::new();
    }
    let mut settings = legacy_keys(configs, machine.release);
    // Talos takes all that follows live, and nothing reads it again.
    if machine.is_control_plane() {
        settings.extend(configs.changed_keys("cluster.etcd", &[]));
    }
    if configs.disagree(environment) && !settings.iter().any(|setting| setting == "machine.env") {
        settings.push(if configs.differ_at("machine.env") { "machine.env" } else { "EnvironmentConfig" }.to_owned());
    }
    if configs.disagree(|config| config.view("SecurityProfileConfig", "").get("workloadIsolation").bool()) {
        settings.push("SecurityProfileConfig".to_owned());
    }
    if !machine.release.has(Capability::LiveCriConfig) && configs.disagree(registry_logins) {
        settings.push("registry logins".to_owned());
    }
    let (old, new) = (module_parameters(configs.old), module_parameters(configs.new));
    for module in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        if old.get(module) != new.get(module) {
            settings.push(format!("the parameters of the kernel module {module}"));
        }
    }
    settings.into_iter().map(|setting| Hazard::new(Verdict::Reboot, Topic::Other, setting)).collect()
}

/// The keys of the legacy document that call for no reboot by merely changing. Any other key does, so a new or
/// misspelt one errs on the safe side.
struct LiveKeys {
    top: Vec<&'static str>,
    machine: Vec<&'static str>,
    features: Vec<&'static str>,
}

impl LiveKeys {
    fn of(release: &Version) -> Self {
        // `machine` is judged key by key.
        let top = vec!["machine", "cluster", "debug"];
        let mut live = Self { top, machine: LIVE_KEYS.to_vec(), features: LIVE_FEATURES.to_vec() };
        if release.has(Capability::LiveMachineCa) {
            live.machine.push("ca");
        }
        if release.has(Capability::LiveImageCache) {
            live.features.extend(["imageCache", "nodeAddressSortAlgorithm"]);
        }
        if release.has(Capability::ApplyNeverReboots) {
            // These are live, or not read at all, or judged by their value in either layout.
            live.top.push("persist");
            live.machine.extend(["baseRuntimeSpecOverrides", "env", "systemDiskEncryption", "udev"]);
            live.features.extend(["apidCheckExtKeyUsage", "rbac", "stableHostname"]);
        }
        live
    }
}

/// The changed keys of the legacy document that are not known to act on a running machine.
fn legacy_keys(configs: Pair<'_>, release: &Version) -> Vec<String> {
    let mut live = LiveKeys::of(release);
    // A release that reboots for a change excuses the live features only if both configs have the section.
    let looks_into_features = release.has(Capability::ApplyNeverReboots)
        || !configs.disagree(|config| config.legacy().get("machine.features").is_set());
    if looks_into_features {
        live.machine.push("features");
    }
    let mut changed = configs.changed_keys("machine", &live.machine);
    if looks_into_features {
        changed.extend(configs.changed_keys("machine.features", &live.features));
    }
    changed.extend(configs.changed_keys("", &live.top));
    changed
}

/// Both layouts count together, and the document wins for a name that is in both.
fn environment(config: &Config) -> BTreeMap<&str, &str> {
    let maps = [config.legacy().get("machine.env"), config.view("EnvironmentConfig", "").get("variables")];
    maps.into_iter().flat_map(View::entries).map(|(name, value)| (name, value.str())).collect()
}

/// By host. A registry's document hides its legacy entry, and an empty login is the same as none.
fn registry_logins(config: &Config) -> BTreeMap<&str, [&str; 4]> {
    let legacy = config.legacy().get("machine.registries.config").entries();
    let legacy = legacy.map(|(host, registry)| (host, registry.get("auth")));
    let documents = config.of_kind("RegistryAuthConfig").map(|document| (document.name(), document.view()));
    let mut logins = BTreeMap::new();
    for (host, login) in legacy.chain(documents) {
        logins.insert(host, ["username", "password", "auth", "identityToken"].map(|key| login.get(key).str()));
    }
    logins.retain(|_, login| *login != [""; 4]);
    logins
}

/// A module is never unloaded, and one that is new to the config may have been loaded for its hardware.
fn module_parameters(config: &Config) -> BTreeMap<&str, Vec<&str>> {
    let documents = config.of_kind("KernelModuleConfig").map(|document| document.view());
    let mut modules = BTreeMap::new();
    for module in config.legacy().get("machine.kernel.modules").items().chain(documents) {
        modules.insert(module.get("name").str(), module.get("parameters").strings().collect::<Vec<_>>());
    }
    modules.retain(|_, parameters| !parameters.is_empty());
    modules
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Pack;
    use crate::literals::has_path;

    #[test]
    fn every_field_that_is_read_at_boot_is_in_a_pack() {
        for (kind, path) in READ_AT_BOOT.iter().chain(LOGINS) {
            assert!(has_path(kind, path), "{kind} {path}");
        }
    }

    #[test]
    fn every_live_key_is_in_a_pack() {
        let live = LiveKeys::of(Pack::newest().release());
        for (section, keys) in [("", live.top), ("machine.", live.machine), ("machine.features.", live.features)] {
            for key in keys {
                assert!(has_path(LEGACY, &format!("{section}{key}")), "{section}{key}");
            }
        }
    }
}
