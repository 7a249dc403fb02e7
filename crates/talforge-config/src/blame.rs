//! From what a node complains of to the line that set the value at fault.
//!
//! A complaint makes a part of the config suspect. Within it, the line is that of the value which the node's own words
//! name. Only lines that a user wrote count: the base config is Talos's own.

use crate::pack::Shape;
use crate::validate::{Machine, lint};
use crate::{Component, Config, Diagnostic, LEGACY, Location, Mode, View};

/// A shorter word is in any text by chance.
const SHORTEST_MENTION: usize = 3;
/// How many fragments are named where no one line stands out.
const MOST_HINTS: usize = 3;

/// A part of a config that can be the cause of a complaint.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named for its settings")]
pub enum Suspect {
    Clock,
    Nameservers,
    Routes,
    Links,
    Firewall,
    /// Which of its addresses the kubelet takes.
    NodeAddress,
    /// Those of pods and services.
    Subnets,
    Endpoint,
    Images,
    Registries,
    InstallDisk,
    /// By Talos's id, such as `EPHEMERAL` or `u-data`.
    Volume(String),
    Files,
    KernelParameters,
    KernelModules,
    Extensions,
    Etcd,
    Component(Component),
    /// Annotations too.
    Labels,
    Taints,
    Manifests,
    Cni,
}

impl Suspect {
    /// Its paths in the legacy document, and its kinds, each with a path or with `""` for all of it.
    fn places(&self) -> (&'static [&'static str], &'static [(&'static str, &'static str)]) {
        const LINKS: &[(&str, &str)] = &[
            ("LinkConfig", "routes"),
            ("BondConfig", "routes"),
            ("BridgeConfig", "routes"),
            ("VLANConfig", "routes"),
            ("LinkConfig", ""),
            ("BondConfig", ""),
            ("BridgeConfig", ""),
            ("VLANConfig", ""),
            ("WireguardConfig", ""),
            ("DHCPv4Config", ""),
            ("BlackholeRouteConfig", ""),
        ];
        match self {
            Self::Clock => (&["machine.time.servers"], &[("TimeSyncConfig", "")]),
            Self::Nameservers => (&["machine.network.nameservers"], &[("ResolverConfig", "nameservers")]),
            Self::Routes | Self::Links => (&["machine.network.interfaces"], LINKS),
            Self::Firewall => (&[], &[("NetworkRuleConfig", ""), ("NetworkDefaultActionConfig", "")]),
            Self::NodeAddress => (&["machine.kubelet.nodeIP"], &[("KubeNodeConfig", "nodeIP")]),
            Self::Subnets => (
                &["cluster.network.podSubnets", "cluster.network.serviceSubnets"],
                &[("KubeNetworkConfig", "podSubnets"), ("KubeNetworkConfig", "serviceSubnets")],
            ),
            Self::Endpoint => (&["cluster.controlPlane.endpoint"], &[("KubeClusterConfig", "endpoint")]),
            Self::Images => (
                &[
                    "machine.install.image",
                    "machine.kubelet.image",
                    "cluster.etcd.image",
                    "cluster.apiServer.image",
                    "cluster.controllerManager.image",
                    "cluster.scheduler.image",
                ],
                &[
                    ("UnattendedInstallConfig", "installer"),
                    ("KubeletConfig", "image"),
                    ("KubeAPIServerConfig", "image"),
                    ("KubeControllerManagerConfig", "image"),
                    ("KubeSchedulerConfig", "image"),
                ],
            ),
            Self::Registries => (
                &["machine.registries"],
                &[("RegistryMirrorConfig", "endpoints"), ("RegistryAuthConfig", ""), ("RegistryTLSConfig", "")],
            ),
            Self::InstallDisk => (
                &["machine.install.diskSelector", "machine.install.disk"],
                &[("UnattendedInstallConfig", "provisioning")],
            ),
            Self::Volume(id) if id.starts_with("/dev/") => (&["machine.disks"], &[]),
            Self::Volume(_) => (
                &["machine.systemDiskEncryption"],
                &[
                    ("VolumeConfig", ""),
                    ("UserVolumeConfig", ""),
                    ("RawVolumeConfig", ""),
                    ("SwapVolumeConfig", ""),
                    ("ExistingVolumeConfig", ""),
                    ("ExternalVolumeConfig", ""),
                ],
            ),
            Self::Files => (&["machine.files"], &[("EtcFileConfig", ""), ("CRICustomizationConfig", "")]),
            Self::KernelParameters => {
                (&["machine.sysctls", "machine.sysfs"], &[("SysctlConfig", ""), ("SysfsConfig", "")])
            }
            Self::KernelModules => (&["machine.kernel.modules"], &[("KernelModuleConfig", "")]),
            Self::Extensions => (&[], &[("ExtensionServiceConfig", "")]),
            Self::Etcd => {
                (&["cluster.etcd.extraArgs", "cluster.etcd.advertisedSubnets", "cluster.etcd.listenSubnets"], &[])
            }
            Self::Component(Component::Kubelet) => (&["machine.kubelet"], &[("KubeletConfig", "")]),
            Self::Component(Component::ApiServer) => (
                &["cluster.apiServer"],
                &[
                    ("KubeAPIServerConfig", ""),
                    ("KubeAdmissionControlConfig", ""),
                    ("KubeAuditPolicyConfig", ""),
                    ("KubeAuthenticationConfig", ""),
                    ("KubeAuthorizerConfig", ""),
                    ("KubeEtcdEncryptionConfig", ""),
                ],
            ),
            Self::Component(Component::ControllerManager) => {
                (&["cluster.controllerManager"], &[("KubeControllerManagerConfig", "")])
            }
            Self::Component(Component::Scheduler) => (&["cluster.scheduler"], &[("KubeSchedulerConfig", "")]),
            Self::Component(Component::Proxy) => (&["cluster.proxy"], &[("KubeProxyConfig", "")]),
            Self::Labels => (
                &["machine.nodeLabels", "machine.nodeAnnotations"],
                &[("KubeNodeConfig", "labels"), ("KubeNodeConfig", "annotations")],
            ),
            Self::Taints => (&["machine.nodeTaints"], &[("KubeNodeConfig", "taints")]),
            Self::Manifests => (
                &["cluster.inlineManifests", "cluster.extraManifests", "cluster.network.cni.urls"],
                &[("KubeInlineManifestConfig", ""), ("KubeExternalManifestConfig", "")],
            ),
            Self::Cni => (&["cluster.network.cni"], &[]),
        }
    }

    /// Whether it is so small that it is at fault as a whole, although the node names no value of it.
    fn is_one_setting(&self) -> bool {
        use Suspect::{Clock, Cni, InstallDisk, Nameservers, NodeAddress, Taints, Volume};
        matches!(self, Clock | Nameservers | NodeAddress | InstallDisk | Volume(_) | Taints | Cni)
    }

    /// Every value of it that a user wrote.
    fn values<'a>(&self, config: &'a Config) -> Vec<Value<'a>> {
        let (legacy, documents) = self.places();
        let mut values = Vec::new();
        for (kind, path) in legacy.iter().map(|path| (LEGACY, *path)).chain(documents.iter().copied()) {
            for document in config.of_kind(kind).filter(|document| self.concerns(document.name())) {
                let view = document.view();
                collect(if path.is_empty() { view } else { view.get(path) }, None, &mut values);
            }
        }
        values
    }

    /// The id of a user's volume is its name after a letter for its kind.
    fn concerns(&self, name: &str) -> bool {
        let Self::Volume(id) = self else { return true };
        name.is_empty() || id == name || id.split_once('-').is_some_and(|(_, own)| own == name)
    }
}

/// A scalar, with its key if a user chose that too.
struct Value<'a> {
    key: Option<&'a str>,
    view: View<'a>,
}

fn collect<'a>(view: View<'a>, key: Option<&'a str>, values: &mut Vec<Value<'a>>) {
    let children = view.children();
    if view.is_set() && children.is_empty() && view.items().len() == 0 && view.location().is_written() {
        values.push(Value { key, view });
    }
    let is_struct = matches!(view.shape().target(), Shape::Struct(_));
    for (name, child) in children {
        if !is_struct {
            collect(child, Some(name), values);
        } else if !["apiVersion", "kind"].contains(&name) {
            collect(child, None, values);
        }
    }
    for item in view.items() {
        collect(item, key, values);
    }
}

impl Value<'_> {
    /// How many characters of the key and the value the text repeats.
    fn mention_in(&self, text: &str) -> usize {
        let longest = |words: &mut dyn Iterator<Item = &str>| {
            words.filter(|word| has_word(text, word)).map(str::len).max().unwrap_or(0)
        };
        let (key, value) = (self.key.unwrap_or_default(), self.view.str());
        // The kernel knows a sysctl as a path.
        let as_path = key.replace('.', "/");
        let host = value.split("://").nth(1).and_then(|url| url.split('/').next());
        // A manifest is known by the names of its objects.
        let names = value.split("name").skip(1).filter_map(|rest| {
            let name = rest.trim_start_matches('"').strip_prefix(':')?.trim_start_matches([' ', '"', '\'']);
            name.split(|character| !is_in_word(character) && character != '.').next()
        });
        let parts = value.split([',', '=']).filter(|part| !value.contains('\n') && !["true", "false"].contains(part));
        let whole = Some(value).filter(|value| value.contains([',', '=']));
        longest(&mut [key, &as_path].into_iter()) + longest(&mut parts.chain(whole).chain(host).chain(names))
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '-' | '_')
}

/// The dashes of a flag are no part of the word after them.
fn has_word(text: &str, word: &str) -> bool {
    word.len() >= SHORTEST_MENTION
        && text.match_indices(word).any(|(at, _)| {
            !text[..at].trim_end_matches('-').ends_with(char::is_alphanumeric)
                && !text[at + word.len()..].starts_with(is_in_word)
        })
}

/// Points a finding at the value that it names, among those of the first suspect that has one. Failing that, at one
/// that a lint objects to, or at the first suspect if that is one setting. Otherwise it only lists the fragments that have
/// such settings.
pub fn blame(finding: Diagnostic, suspects: &[Suspect], config: &Config) -> Diagnostic {
    let values: Vec<Vec<Value>> = suspects.iter().map(|suspect| suspect.values(config)).collect();
    for text in [finding.message.clone(), finding.evidence.join("\n")] {
        for values in &values {
            // Of equals, the first.
            let mentions = values.iter().rev().map(|value| (value.mention_in(&text), value));
            if let Some((1.., value)) = mentions.max_by_key(|(length, _)| *length) {
                return finding.at(value.view.location());
            }
        }
    }
    let lints = lint(config, Mode::Metal, Machine::default());
    let is_linted = |value: &&Value| lints.iter().any(|lint| lint.location.as_ref() == Some(value.view.location()));
    if let Some(value) = values.iter().flatten().find(is_linted) {
        return finding.at(value.view.location());
    }
    if suspects.first().is_some_and(Suspect::is_one_setting) {
        let is_name = |value: &&Value| value.view.str() == value.view.document().name();
        if let Some(value) = values[0].iter().find(|value| !is_name(value)).or(values[0].first()) {
            return finding.at(value.view.location());
        }
    }
    let mut hints: Vec<&Location> = Vec::new();
    for location in values.iter().flatten().map(|value| value.view.location()) {
        if hints.len() < MOST_HINTS && hints.iter().all(|known| known.source.name() != location.source.name()) {
            hints.push(location);
        }
    }
    hints.into_iter().fold(finding, |finding, location| finding.also(location, "these settings may be the cause"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    const CONFIG: &str = "\
machine:
  time: {servers: [time.example]}
  sysctls:
    vm.swappiness: '1'
    net.core.somaxcon: '1024'
cluster:
  etcd:
    extraArgs:
      listen-metrics: x
      listen-metrics-url: http://0.0.0.0:2381
  apiServer:
    extraArgs:
      profiling: 'false'
      feature-gates: One=true,Two=true
  inlineManifests:
    - {name: a, contents: '{kind: Namespace, metadata: {name: web}}'}
    - {name: b, contents: '{kind: Namespace, metadata: {name: storage}}'}
---
apiVersion: v1alpha1
kind: UserVolumeConfig
name: fast
provisioning: {diskSelector: {match: system_disk}}
---
apiVersion: v1alpha1
kind: UserVolumeConfig
name: slow
provisioning: {diskSelector: {match: disk.rotational}}
";

    /// The line at fault, and those of the hints.
    fn lines(suspect: Suspect, words: &str) -> (Option<u32>, Vec<u32>) {
        let config = Config::load(&Source::new("a.yaml", CONFIG), &"v1.13.9".parse().unwrap()).unwrap();
        let found = blame(Diagnostic::error(None, words), &[suspect], &config);
        (found.location.as_ref().and_then(Location::line), found.related.iter().flat_map(|(at, _)| at.line()).collect())
    }

    #[test]
    fn the_value_that_a_node_names_is_at_fault() {
        for (suspect, words, line) in [
            (Suspect::Etcd, "flag provided but not defined: -listen-metrics-url", 10),
            (Suspect::Component(Component::ApiServer), "unrecognized feature gate: Two, which is not false", 14),
            (Suspect::KernelParameters, "open /proc/sys/net/core/somaxcon: no such file or directory", 5),
            (Suspect::Manifests, "error creating v1/Namespace/storage: it is invalid", 17),
        ] {
            assert_eq!(lines(suspect, words), (Some(line), vec![]), "{words}");
        }
    }

    #[test]
    fn without_a_name_only_a_single_setting_is_at_fault() {
        assert_eq!(lines(Suspect::Clock, "no answer"), (Some(2), vec![]));
        assert_eq!(lines(Suspect::Volume("u-slow".into()), "no disks matched"), (Some(27), vec![]));
        assert_eq!(lines(Suspect::Component(Component::ApiServer), "out of memory"), (None, vec![14]));
        assert_eq!(lines(Suspect::Nameservers, "no answer"), (None, vec![]));
    }
}
