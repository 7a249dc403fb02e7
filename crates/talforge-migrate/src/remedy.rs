//! Fragments that make up for the new base config: they cancel its new defaults, or put a legacy section back.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use talforge_config::Capability::{self, *};
use talforge_config::yaml::{Comment, Comments, Node as Yaml, edit};
use talforge_config::{Contract, ImageRef, KeyPath, LEGACY};

use crate::compare::{Difference, SettingPath};
use crate::subject::{Subject, is_in_fragment};

/// One setting of such a fragment.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remedy {
    /// The section that it keeps, or None if it cancels a default.
    section: Option<&'static str>,
    place: SettingPath,
    /// As YAML, and maybe a template's expression.
    value: String,
    comment: &'static str,
}

/// A default that a contract brought, and what to write to be without it.
struct NewDefault {
    since: Capability,
    /// The kind, and the keys joined by `>`, since a label has dots and slashes. No keys means the document.
    places: &'static [(&'static str, &'static str)],
    value: &'static str,
    comment: &'static str,
}

const DELETE: &str = "{$patch: delete}";

#[rustfmt::skip]
const NEW_DEFAULTS: &[NewDefault] = &[
    NewDefault { since: DiskQuota, places: &[(LEGACY, "machine>features>diskQuotaSupport")], value: "false",
        comment: "New clusters have XFS project quotas." },
    NewDefault { since: KubePrism, places: &[(LEGACY, "machine>features>kubePrism>enabled")], value: "false",
        comment: "New clusters reach the API server through KubePrism." },
    NewDefault { since: KubePrism, places: &[("KubePrismConfig", "")], value: DELETE,
        comment: "New clusters reach the API server through KubePrism." },
    NewDefault { since: HostDns, places: &[(LEGACY, "machine>features>hostDNS>enabled"), ("ResolverConfig", "hostDNS>enabled")],
        value: "false", comment: "New clusters run a caching DNS resolver on the host." },
    NewDefault { since: HostDnsForwarding, value: "false", comment: "In new clusters CoreDNS asks the host's resolver.",
        places: &[(LEGACY, "machine>features>hostDNS>forwardKubeDNSToHost"), ("ResolverConfig", "hostDNS>forwardKubeDNSToHost")] },
    NewDefault { since: LoadBalancerExclusion, value: DELETE, comment: "New clusters keep control planes out of external load balancers.",
        places: &[
            (LEGACY, "machine>nodeLabels>node.kubernetes.io/exclude-from-external-load-balancers"),
            ("KubeNodeConfig", "labels>node.kubernetes.io/exclude-from-external-load-balancers"),
        ] },
    NewDefault { since: UkiCmdline, places: &[(LEGACY, "machine>install>grubUseUKICmdline")], value: "false",
        comment: "In new clusters GRUB takes the kernel arguments from the image alone." },
    NewDefault { since: ImplicitFeatures, places: &[(LEGACY, "cluster>apiServer>certSANs"), ("KubeAPIServerConfig", "certExtraSANs")],
        value: "[\"{{ cluster.host }}\"]", comment: "New clusters do not list the endpoint's host here." },
    NewDefault { since: MultidocKubernetes, places: &[("VolumeConfig", "mount>secure")], value: "false",
        comment: "New clusters mount /var with nosuid and nodev." },
    NewDefault { since: MultidocKubernetes, places: &[("FilesystemTrimConfig", "")], value: DELETE,
        comment: "New clusters trim their file systems every week." },
    NewDefault { since: MultidocKubernetes, places: &[("SecurityProfileConfig", "")], value: DELETE,
        comment: "New clusters isolate workloads from the host." },
    NewDefault { since: MultidocKubernetes, places: &[("KubeAuthenticationConfig", "configuration>anonymous>enabled")], value: "false",
        comment: "In new clusters anyone may ask the API server for its health." },
    NewDefault { since: MultidocKubernetes, places: &[("KubeAPIServerConfig", "startupProbes")], value: "false",
        comment: "New clusters probe the API server's health. That needs anonymous requests, so change both together." },
];

impl Remedy {
    /// What mends a difference that comes from the base config, if anything does.
    pub fn find(subject: &Subject, difference: &Difference) -> Option<Self> {
        Self::keep(subject, difference).or_else(|| Self::cancel(subject, difference))
    }

    /// Undoes a default that came after the node's old contract.
    fn cancel(subject: &Subject, Difference { place, actual, .. }: &Difference) -> Option<Self> {
        let keys = place.keys.join(">");
        NEW_DEFAULTS.iter().filter(|new| !subject.node.settings.contract.has(new.since)).find_map(|new| {
            let (_, own) =
                new.places.iter().find(|(kind, own)| *kind == place.kind && (own.is_empty() || *own == keys))?;
            // A fragment's scalar has overridden the default, so cancelling would not help. A list is appended to.
            let is_users =
                actual.as_ref().is_some_and(|actual| is_in_fragment(&actual.location) && !actual.value.is_array());
            let is_needed = !own.is_empty() || !subject.expected.has_document(&place.kind, &place.name);
            let keys = if own.is_empty() { KeyPath::default() } else { place.keys.clone() };
            let place = SettingPath { keys, ..place.clone() };
            (is_needed && !is_users).then(|| Self {
                section: None,
                place,
                value: new.value.to_owned(),
                comment: new.comment,
            })
        })
    }

    /// Deletes the document of a section that stays, and repeats what the old base config had in that section.
    fn keep(subject: &Subject, Difference { place, expected, actual }: &Difference) -> Option<Self> {
        let section = place.sections().find(|section| subject.kept.contains_key(section.name))?;
        let remedy = |place, value, comment| Some(Self { section: Some(section.name), place, value, comment });
        let is_lacking = actual.as_ref().is_none_or(|actual| actual.value == "");
        match (expected, actual) {
            (None, Some(actual)) if !place.is_legacy() && !is_in_fragment(&actual.location) => {
                // Another section may have moved into the same document.
                if subject.expected.has_document(&place.kind, &place.name) {
                    return None;
                }
                let place = SettingPath { keys: KeyPath::default(), ..place.clone() };
                remedy(place, DELETE.to_owned(), "It cannot stand beside the legacy form.")
            }
            // What the base took from the bundle is never repeated: the fragment would hold it in the clear.
            (Some(old), _) if is_lacking && place.is_legacy() && !is_in_fragment(&old.location) && !section.secret => {
                remedy(place.clone(), restated(subject, place, &old.value)?, "")
            }
            _ => None,
        }
    }
}

/// A value of the old base config, such that it still follows the project's settings.
fn restated(subject: &Subject, place: &SettingPath, value: &Value) -> Option<String> {
    let kubernetes = subject.node.settings.kubernetes.to_string();
    let image = value.as_str().map(ImageRef::parse);
    let component = image.filter(|image| image.tag == Some(&kubernetes) && image.digest.is_none());
    Some(match (place.path().as_str(), component) {
        // The built-in settings write the first two themselves, and the third has a remedy of its own.
        ("machine.install.image" | "machine.install.disk" | "cluster.apiServer.certSANs", _) => return None,
        ("cluster.clusterName", _) => "\"{{ cluster.name }}\"".to_owned(),
        ("cluster.controlPlane.endpoint", _) => "\"{{ cluster.endpoint }}\"".to_owned(),
        (_, Some(ImageRef { name, .. })) => format!("\"{name}:{{{{ node.kubernetes }}}}\""),
        _ => value.to_string(),
    })
}

/// The remedies that are needed, each with its nodes.
#[derive(Default)]
pub struct Remedies(BTreeMap<Remedy, BTreeSet<usize>>);

/// A fragment of remedies.
pub struct File {
    /// Its name without endings. It starts with `00-`, so that it sorts early in its folder and later fragments win.
    pub stem: String,
    pub text: String,
    /// Positions in the project's list of nodes.
    pub nodes: BTreeSet<usize>,
}

impl Remedies {
    /// Whether it is new for this node.
    pub fn add(&mut self, remedy: Remedy, node: usize) -> bool {
        self.0.entry(remedy).or_default().insert(node)
    }

    /// One file for each purpose and set of nodes.
    pub fn files(&self, contract: Contract) -> Vec<File> {
        let mut groups: BTreeMap<_, Vec<&Remedy>> = BTreeMap::new();
        for (remedy, nodes) in &self.0 {
            groups.entry((remedy.section, nodes)).or_default().push(remedy);
        }
        let file = |((section, nodes), remedies): ((Option<&str>, &BTreeSet<usize>), Vec<&Remedy>)| {
            let (stem, heading) = match section {
                Some(name) => (
                    format!("00-legacy-{name}"),
                    format!(
                        "# Keeps the {name} settings in the legacy document, which holds more than their document can."
                    ),
                ),
                None => (
                    format!("00-before-{contract}"),
                    format!(
                        "# Cancels defaults that came with the move to contract {contract}. Remove a part to take its default."
                    ),
                ),
            };
            File { stem, text: format!("{heading}\n\n{}", print(&remedies)), nodes: nodes.clone() }
        };
        groups.into_iter().map(file).collect()
    }
}

fn print(remedies: &[&Remedy]) -> String {
    let mut comments = Comments::default();
    let mut documents: BTreeMap<_, Yaml> = BTreeMap::new();
    for Remedy { place, value, comment, .. } in remedies {
        let new = || match place.name.as_str() {
            _ if place.is_legacy() => Yaml::map::<&str>([]),
            "" => edit::document(&place.kind, []),
            name => edit::document(&place.kind, [("name", Yaml::string(name))]),
        };
        let document = documents.entry((!place.is_legacy(), &place.kind, &place.name)).or_insert_with(new);
        let here = comments.new_place();
        if !comment.is_empty() {
            comments.at(&here).above.push(Comment { line: 0, text: format!("# {comment}") });
        }
        if place.keys.is_empty() {
            edit::fill(document, edit::deletion().at(&here));
        } else {
            edit::set(document, &place.keys, parsed(value), &here);
        }
    }
    comments.print(&documents.into_values().collect::<Vec<_>>())
}

fn parsed(value: &str) -> Yaml {
    let documents = talforge_config::yaml::parse(&talforge_config::Source::new("value", value));
    documents.ok().and_then(|mut documents| documents.pop()).unwrap_or_else(Yaml::null)
}
