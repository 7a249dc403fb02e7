//! The parts of a config that a patch touches. Two patches that touch no common part may change places.

use talforge_config::yaml::{self, Node, edit};
use talforge_config::{KeyPath, Place, Source};

/// The first step of the path of every document but the legacy one.
const DOCUMENTS: &str = "---";

/// Kinds whose documents take effect in the order in which they stand.
pub const ORDERED_KINDS: [&str; 3] = ["LinkAliasConfig", "KubeAuthorizerConfig", "KubeAdmissionControlConfig"];

/// It errs on the side of too much. That costs only a narrower layer, while too little could reorder two patches that
/// depend on each other.
#[derive(Default)]
pub struct Footprint {
    writes: Vec<KeyPath>,
    /// What must exist, or must not, for the patch to apply.
    needs: Vec<KeyPath>,
}

/// Whether one path is the other, or lies within it.
fn overlap(left: &[impl AsRef<str>], right: &[String]) -> bool {
    left.iter().zip(right).all(|(left, right)| left.as_ref() == right)
}

impl Footprint {
    pub fn of(patch: &str) -> Self {
        let Ok(documents) = yaml::parse(&Source::secret("patch", patch)) else { return Self::everything() };
        let mut footprint = Self::default();
        for document in &documents {
            match edit::kind(document) {
                // Merging into a document can erase its other fields, so it counts as a whole.
                Some(kind) => {
                    let name =
                        if ORDERED_KINDS.contains(&kind) { None } else { document.get("name").and_then(Node::text) };
                    footprint.writes.push([DOCUMENTS, kind].into_iter().chain(name).collect());
                }
                None if document.is_seq() => {
                    for operation in document.items() {
                        footprint.operation(operation);
                    }
                }
                None => footprint.merge(document, &KeyPath::default()),
            }
        }
        footprint
    }

    /// For a patch that may not change places with any other.
    pub fn everything() -> Self {
        Self { writes: vec![KeyPath::default()], needs: Vec::new() }
    }

    fn merge(&mut self, node: &Node, path: &KeyPath) {
        let entries = node.merged_entries();
        if node.get("$patch").is_some() {
            self.change_within_parent(path.clone());
        } else if !node.is_map() && !node.is_null() {
            self.writes.push(path.clone());
        } else if entries.is_empty() && !path.is_empty() {
            // An empty map creates its section, but touches no key that another patch sets in it.
            self.writes.push(path.child("{}"));
        } else {
            for (key, value) in entries {
                self.merge(value, &path.child(key.text().unwrap_or_default()));
            }
        }
    }

    fn operation(&mut self, operation: &Node) {
        // Talos takes JSON6902 only while the config is one document.
        self.needs.push(KeyPath::from_iter([DOCUMENTS]));
        for pointer in ["path", "from"].iter().filter_map(|key| operation.get(key)?.text()) {
            // An item's index depends on what else is in its list, so the whole list counts.
            let path = KeyPath::from_pointer(pointer);
            self.change_within_parent(
                path.iter().take_while(|key| *key != "-" && key.parse::<usize>().is_err()).collect(),
            );
        }
    }

    /// A deletion or a JSON6902 operation, which fails unless an earlier patch has made the parent.
    fn change_within_parent(&mut self, path: KeyPath) {
        // Every base has `machine` and `cluster`.
        if let Some((_, parent)) = path.split_last()
            && parent.len() > 1
        {
            self.needs.push(parent.iter().collect());
        }
        self.writes.push(path);
    }

    /// Whether a patch sets or deletes this setting, in either layout.
    pub fn sets(patch: &str, place: Place) -> bool {
        let documents = yaml::parse(&Source::secret("patch", patch)).unwrap_or_default();
        let is_in_document = place.moved.is_some_and(|(kind, path)| {
            let mut own = documents.iter().filter(|document| edit::kind(document) == Some(kind));
            // `auto` and `hostname` are two ways to give a name, and each rules out the other.
            own.any(|own| {
                place.legacy == Place::HOSTNAME.legacy || edit::is_deletion(own) || edit::get(own, path).is_some()
            })
        });
        is_in_document || Self::of(patch).writes(&place.legacy.split('.').collect::<Vec<_>>())
    }

    fn writes(&self, path: &[impl AsRef<str>]) -> bool {
        self.writes.iter().any(|written| overlap(path, written))
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.writes.iter().chain(&self.needs).any(|path| other.writes(path))
            || other.needs.iter().any(|path| self.writes(path))
    }

    /// A few words for what the patch is about, such as `kubelet` or `user-volume-data`.
    pub fn topic(&self) -> String {
        let mut topics: Vec<String> = self.writes.iter().map(|path| topic(path)).collect();
        topics.dedup();
        topics.truncate(if topics.len() > 2 { 1 } else { 2 });
        if topics.is_empty() { "notes".into() } else { topics.join("-") }
    }
}

/// Document names are left out, since they may be made from a secret.
pub fn topic(path: &[String]) -> String {
    let word = path.get(1).or(path.first()).map_or("", |word| word.strip_suffix("Config").unwrap_or(word));
    let letters: Vec<char> = word.chars().collect();
    let mut topic = String::new();
    for (index, letter) in letters.iter().enumerate() {
        let is_lower =
            |index: Option<usize>| index.and_then(|index| letters.get(index)).is_some_and(|c| c.is_lowercase());
        let begins_word = is_lower(index.checked_sub(1)) || (is_lower(Some(index + 1)) && is_lower(Some(index + 2)));
        if index > 0 && letter.is_uppercase() && begins_word {
            topic.push('-');
        }
        topic.extend(letter.to_lowercase());
    }
    topic
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patches_conflict_only_where_their_order_can_matter() {
        let volume = "{kind: VolumeConfig, name: STATE, a: 1}";
        for (left, right, conflict) in [
            ("machine: {sysctls: {a: 1}}", "machine: {sysctls: {b: 1}}", false),
            ("machine: {certSANs: [a]}", "machine: {certSANs: [b]}", true),
            ("machine: {time: {servers: {$patch: delete}}}", "machine: {time: {disabled: true}}", true),
            (volume, "{kind: VolumeConfig, name: STATE, b: 1}", true),
            (volume, "{kind: VolumeConfig, name: EPHEMERAL}", false),
            ("{kind: LinkAliasConfig, name: a}", "{kind: LinkAliasConfig, name: b}", true),
            ("[{op: remove, path: /cluster/proxy}]", volume, true),
            ("[{op: remove, path: /cluster/proxy}]", "cluster: {etcd: {image: a}}", false),
        ] {
            let (one, other) = (Footprint::of(left), Footprint::of(right));
            assert_eq!([one.conflicts_with(&other), other.conflicts_with(&one)], [conflict; 2], "{left} and {right}");
        }
    }

    #[test]
    fn topics_are_file_names() {
        let topics = ["machine: {certSANs: [a]}", "kind: KubeAPIServerConfig", "kind: DHCPv4Config"]
            .map(|patch| Footprint::of(patch).topic());
        assert_eq!(topics, ["cert-sans", "kube-api-server", "dhcpv4"]);
    }
}
