//! Volumes that exist. Talos never converts one, and brings its key slots in line only while it opens it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Hazard, MachineState, Topic, Verdict, Volume};
use crate::diff::{self, Pair};
use crate::{Config, Document, View};

/// Each kind with what Talos puts before a document's name to make the volume's id.
const KINDS: [(&str, &str); 4] =
    [("VolumeConfig", ""), ("UserVolumeConfig", "u-"), ("RawVolumeConfig", "r-"), ("SwapVolumeConfig", "s-")];
/// Every installed machine has these, whatever its config says. Each with its encryption in the legacy document.
const ALWAYS: [(&str, &str); 2] =
    [("STATE", "machine.systemDiskEncryption.state"), ("EPHEMERAL", "machine.systemDiskEncryption.ephemeral")];
/// Folders of EPHEMERAL, unless a document provisions them.
const FOLDERS: [&str; 4] = ["CRI", "ETCD", "KUBELET", "LOG"];

/// What a config says of a volume.
#[derive(Clone, Copy)]
struct Spec<'a> {
    name: &'a str,
    /// Unset if there is none.
    document: View<'a>,
    encryption: View<'a>,
}

/// What decides whether a configured key opens a slot.
#[derive(PartialEq)]
struct Key<'a> {
    slot: i64,
    source: Option<&'static str>,
    passphrase: &'a str,
    locked_to_state: bool,
    kms_endpoint: &'a str,
}

impl Key<'_> {
    /// Nothing tells a KMS that has moved from another one.
    fn may_be(&self, other: &Self) -> bool {
        *self == Key { kms_endpoint: self.kms_endpoint, ..*other }
    }
}

pub(super) fn judge(configs: Pair<'_>, machine: &MachineState<'_>) -> Vec<Hazard> {
    let (old, new) = (specs(configs.old), specs(configs.new));
    let volumes = machine.volumes.clone().unwrap_or_else(|| old.iter().map(|(id, spec)| spec.as_volume(id)).collect());
    let mut hazards = moved_folders(&old, &new, &volumes);
    for volume in &volumes {
        match (old.get(&volume.id), new.get(&volume.id)) {
            (Some(old), Some(new)) => {
                hazards.extend(encryption(*old, *new, volume));
                hazards.extend(layout(*old, *new, volume));
            }
            (Some(old), None) => {
                hazards.extend(dropped_keys(*old, &[]));
                if machine.in_cluster && old.is_user_volume() {
                    let message = format!("the volume {} is unmounted: pods that use it lose it", old.name);
                    hazards.push(Hazard::new(Verdict::Disrupt, Topic::Other, message));
                }
            }
            (None, _) => {}
        }
    }
    hazards
}

/// The volumes that a config has, by id.
fn specs(config: &Config) -> BTreeMap<String, Spec<'_>> {
    let mut specs = BTreeMap::new();
    for (kind, prefix) in KINDS {
        for document in config.of_kind(kind) {
            let (name, document) = (document.name(), document.view());
            let is_folder = prefix.is_empty() && FOLDERS.contains(&name) && document.get("provisioning").is_zero();
            if !is_folder {
                let encryption = document.get("encryption");
                specs.insert(format!("{prefix}{name}"), Spec { name, document, encryption });
            }
        }
    }
    for (name, path) in ALWAYS {
        let none = Document::blank().view();
        let spec = specs.entry(name.to_owned()).or_insert(Spec { name, document: none, encryption: none });
        if !spec.encryption.is_set() {
            spec.encryption = config.legacy().get(path);
        }
    }
    specs
}

impl<'a> Spec<'a> {
    fn as_volume(self, id: &str) -> Volume {
        let filesystem = self.filesystem().to_owned();
        Volume { id: id.to_owned(), is_open: true, encrypted: self.is_encrypted(), filesystem }
    }

    fn is_encrypted(self) -> bool {
        !self.keys().is_empty()
    }

    fn is_user_volume(self) -> bool {
        self.document.get("kind").str() == "UserVolumeConfig"
    }

    fn filesystem(self) -> &'a str {
        let named = self.document.get("filesystem.type").str();
        if named.is_empty() { "xfs" } else { named }
    }

    fn backing(self) -> &'a str {
        let named = self.document.get("volumeType").str();
        if named.is_empty() { "partition" } else { named }
    }

    fn keys(self) -> Vec<Key<'a>> {
        let read = |key: View<'a>| Key {
            slot: key.get("slot").int(),
            source: ["static", "nodeID", "kms", "tpm"].into_iter().find(|source| key.get(source).is_set()),
            passphrase: key.get("static.passphrase").str(),
            locked_to_state: key.get("lockToState").bool(),
            kms_endpoint: key.get("kms.endpoint").str(),
        };
        self.encryption.get("keys").items().map(read).collect()
    }

    /// How to get a volume that is as the config says.
    fn anew(self) -> &'static str {
        if self.document.get("kind").str() == "VolumeConfig" || !self.document.is_set() {
            "`talforge reset` the node, and let `apply` add it again"
        } else {
            "add a volume of another name and copy the data over"
        }
    }
}

/// Refuses what would leave the volume closed at the next boot, and asks consent for a reboot and for each lost key.
fn encryption(old: Spec<'_>, new: Spec<'_>, volume: &Volume) -> Vec<Hazard> {
    let name = new.name;
    let hazard = |verdict, message: String| Hazard::new(verdict, Topic::Key(None), message);
    // The two layouts have the same fields, in another order.
    let as_json = |spec: Spec<'_>| spec.is_encrypted().then(|| spec.encryption.to_node().to_json());
    let changes = as_json(old) != as_json(new);

    if volume.is_open && volume.encrypted != new.is_encrypted() {
        let (state, verb) = if volume.encrypted { ("encrypted", "decrypt") } else { ("not encrypted", "encrypt") };
        let message = format!(
            "the volume {name} is {state}, and Talos cannot {verb} one that exists: \
             it would not open at the next boot; {}",
            new.anew()
        );
        // A mismatch that is there already must not stand in the way of every other change.
        return vec![hazard(if changes { Verdict::Refuse } else { Verdict::Remark }, message)];
    }
    if !changes {
        return Vec::new();
    }
    let (enrolled, kept) = (old.keys(), new.keys());
    // The old config tells which keys are enrolled only if it has opened the volume. If it has not, other keys are the
    // way out, and must not be refused.
    let is_known = volume.is_open && volume.encrypted && !enrolled.is_empty();
    if is_known && !enrolled.iter().any(|key| kept.iter().any(|other| key.may_be(other))) {
        let message = format!(
            "no key that is left would open the volume {name}; \
             add the new key in another slot and apply, then drop the old one and apply again"
        );
        return vec![hazard(Verdict::Refuse, message)];
    }
    let mut hazards = vec![hazard(Verdict::Reboot, format!("the encryption of {name}"))];
    if volume.encrypted || !volume.is_open {
        hazards.extend(dropped_keys(old, &kept));
    }
    hazards
}

/// One hazard for each key of `old` that is not among `kept`.
fn dropped_keys(old: Spec<'_>, kept: &[Key<'_>]) -> Vec<Hazard> {
    let hazard = |key: &Key<'_>| {
        let which = format!("the key in slot {} of {}", key.slot, old.name);
        let message = if kept.iter().any(|other| key.may_be(other)) {
            format!("{which} gets another KMS endpoint: it opens the volume only if that is the same KMS")
        } else {
            format!("drops {which}: it no longer opens the volume")
        };
        Hazard::new(Verdict::DropKey, Topic::Key(None), message)
    };
    old.keys().iter().filter(|key| !kept.contains(key)).map(hazard).collect()
}

/// Talos places and formats a volume once. Only the gravest of the changes to that is reported.
fn layout(old: Spec<'_>, new: Spec<'_>, volume: &Volume) -> Option<Hazard> {
    let name = new.name;
    // Going back to the filesystem that the disk really has is the mend, and passes.
    let has_filesystem = volume.is_open && volume.filesystem == new.filesystem();
    let (verdict, message) = if old.backing() != new.backing() {
        (Verdict::Disrupt, format!("the volume {name} gets another type: its data stays behind in the old place"))
    } else if old.filesystem() != new.filesystem() && volume.is_open && !has_filesystem {
        let way = new.anew();
        (Verdict::Refuse, format!("the volume {name} keeps its filesystem, and would not mount as another; {way}"))
    } else if diff::differ(old.document.get("provisioning"), new.document.get("provisioning")) {
        (Verdict::Remark, format!("the volume {name} exists, and Talos does not move or shrink it"))
    } else {
        return None;
    };
    Some(Hazard::new(verdict, Topic::Other, message))
}

/// Once EPHEMERAL exists, each of [`FOLDERS`] stays where it is. A change to what the disk already has passes.
fn moved_folders(
    old: &BTreeMap<String, Spec<'_>>,
    new: &BTreeMap<String, Spec<'_>>,
    volumes: &[Volume],
) -> Vec<Hazard> {
    let existing: BTreeSet<&str> = volumes.iter().map(|volume| volume.id.as_str()).collect();
    let mut hazards = Vec::new();
    for name in FOLDERS {
        let is_dedicated = new.contains_key(name);
        let changes = old.contains_key(name) != is_dedicated;
        if changes && existing.contains("EPHEMERAL") && existing.contains(name) != is_dedicated {
            let message = format!(
                "Talos cannot move {name} to or from a partition of its own; \
                 `talforge reset` the node, and let `apply` add it again"
            );
            hazards.push(Hazard::new(Verdict::Refuse, Topic::Other, message));
        }
    }
    hazards
}
