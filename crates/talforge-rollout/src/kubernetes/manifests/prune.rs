//! The objects that have left the manifests: which of them may be deleted, and deleting those.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use super::inventory::{self, Inventory, OWNER};
use super::ownership::WHOLE_WRITERS;
use super::{Kinds, ObjectId, Place};
use crate::kubernetes::nodes::annotation;
use crate::kubernetes::request::Request;
use crate::kubernetes::{Kubernetes, Result, items, text};

/// Kinds whose deletion takes along what no plan could name.
const NEVER: [(&str, &str, &str); 4] = [
    ("", "Namespace", "all that is in it would go with it"),
    ("apiextensions.k8s.io", "CustomResourceDefinition", "every object of its kind would go with it"),
    ("", "PersistentVolume", "its data might go with it"),
    ("", "PersistentVolumeClaim", "its data might go with it"),
];

/// Labels and annotations by which a tool marks its own. `managed-by: Helm` is none: `helm template` writes that too.
const CLAIMS: [(&str, &str); 10] = [
    ("meta.helm.sh/release-name", "Helm manages it"),
    ("helm.toolkit.fluxcd.io/name", "Flux manages it"),
    ("kustomize.toolkit.fluxcd.io/name", "Flux manages it"),
    ("argocd.argoproj.io/instance", "Argo CD manages it"),
    ("argocd.argoproj.io/tracking-id", "Argo CD manages it"),
    ("kapp.k14s.io/app", "kapp manages it"),
    ("applyset.kubernetes.io/part-of", "an ApplySet has it"),
    ("kubectl.kubernetes.io/last-applied-configuration", "somebody has applied it with kubectl or a like tool"),
    ("cli-utils.sigs.k8s.io/on-remove", "it is marked to be kept"),
    ("helm.sh/resource-policy", "it is marked to be kept"),
];

/// Field managers that keep whole objects without server-side apply.
const KEEPERS: [&str; 5] =
    ["argocd-application-controller", "argocd-controller", "helm", "helm-controller", "kube-apiserver"];

/// An object that may be deleted. Another of the same name may not.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Doomed {
    #[serde(flatten)]
    pub object: ObjectId,
    pub uid: String,
}

/// An object that has left the manifests, and stays in the cluster.
#[derive(Clone, Debug, Serialize)]
pub struct Kept {
    #[serde(flatten)]
    pub object: ObjectId,
    pub reason: String,
}

#[derive(Clone, Default)]
pub(crate) struct Leftovers {
    pub doomed: Vec<Doomed>,
    pub kept: Vec<Kept>,
    /// The inventory lists an object that is gone, as after a run that was killed. Talos would not create it again.
    pub lists_deleted: bool,
}

struct Leftover {
    /// Its entries in the inventory. Talos v1.13 gives one a namespace if the manifest does, even if its kind has none.
    entries: Vec<ObjectId>,
    /// `None` if it is gone, or on its way out.
    live: Option<(Place, Value)>,
}

impl Kubernetes {
    /// Judges what the inventory lists or the manifests had (`former`), and `wanted` lacks. It changes nothing.
    pub(crate) async fn leftovers(&self, wanted: &[ObjectId], former: &[ObjectId]) -> Result<Leftovers> {
        let mut all = Leftovers::default();
        for (object, leftover) in self.find_leftovers(&Inventory::read(self).await?, wanted, former).await? {
            let is_listed = !leftover.entries.is_empty();
            let Some((_, live)) = leftover.live else {
                all.lists_deleted |= is_listed;
                continue;
            };
            let unlisted = (!is_listed).then(|| "no inventory lists it; Talos keeps one from v1.13".to_owned());
            match unlisted.or_else(|| reason_to_keep(&object, &live)) {
                Some(reason) => all.kept.push(Kept { object, reason }),
                None => all.doomed.push(Doomed { object, uid: text(&live, "/metadata/uid").to_owned() }),
            }
        }
        Ok(all)
    }

    /// Deletes those of `approved` that may still be deleted, and takes what is gone off the inventory. Gives the rest
    /// of them.
    ///
    /// The inventory is written last, so that a kill cannot make it forget an object that still exists.
    pub(crate) async fn prune_manifests(&self, wanted: &[ObjectId], approved: &[Doomed]) -> Result<Vec<Kept>> {
        let mut inventory = Inventory::read(self).await?;
        let is_wanted = |doomed: &&Doomed| wanted.iter().any(|written| doomed.object.is_named_by(written));
        let back = |doomed: &Doomed| Kept { object: doomed.object.clone(), reason: "a manifest has it".to_owned() };
        let mut spared: Vec<Kept> = approved.iter().filter(is_wanted).map(back).collect();
        let named: Vec<ObjectId> = approved.iter().map(|doomed| doomed.object.clone()).collect();

        for (object, leftover) in self.find_leftovers(&inventory, wanted, &named).await? {
            if let Some((place, live)) = &leftover.live {
                let Some(doomed) = approved.iter().find(|doomed| doomed.object == object) else { continue };
                let reason = match reason_to_keep(&object, live) {
                    _ if doomed.uid != text(live, "/metadata/uid") => Some("it has been created anew".to_owned()),
                    _ if leftover.entries.is_empty() => Some("it has been taken off the inventory".to_owned()),
                    reason => reason,
                };
                if let Some(reason) = reason {
                    spared.push(Kept { object, reason });
                    continue;
                }
                self.send_if_present(Request::delete_as_seen(&place.collection, &place.name, live)).await?;
            }
            leftover.entries.iter().for_each(|entry| inventory.remove(entry));
        }
        inventory.write(self).await?;
        Ok(spared)
    }

    async fn find_leftovers(
        &self,
        inventory: &Inventory,
        wanted: &[ObjectId],
        former: &[ObjectId],
    ) -> Result<BTreeMap<ObjectId, Leftover>> {
        let listed = inventory.listed();
        let is_wanted = |id: &ObjectId| wanted.iter().any(|written| id.is_named_by(written));
        let unwanted_entries = listed.iter().filter(|id| !is_wanted(id));
        let candidates: BTreeSet<_> = unwanted_entries.chain(former.iter().filter(|id| !wanted.contains(id))).collect();
        let (mut kinds, mut found) = (Kinds::new(self), BTreeMap::new());
        for candidate in candidates {
            let place = kinds.find(candidate).await?;
            let id = candidate.within(place.as_ref().map_or(&candidate.namespace, |place| &place.namespace));
            if is_wanted(&id) || found.contains_key(&id) {
                continue;
            }
            let live = match place {
                Some(place) => self.get(&place.collection, &place.name).await?.map(|live| (place, live)),
                None => None,
            };
            let live = live.filter(|(_, live)| text(live, "/metadata/deletionTimestamp").is_empty());
            let entries = listed.iter().filter(|entry| id.is_named_by(entry)).cloned().collect();
            found.insert(id, Leftover { entries, live });
        }
        Ok(found)
    }
}

fn reason_to_keep(id: &ObjectId, live: &Value) -> Option<String> {
    if let Some((.., reason)) = NEVER.iter().find(|(group, kind, _)| id.group == *group && id.kind == *kind) {
        return Some((*reason).to_owned());
    }
    let metadata = &live["metadata"];
    let has = |key: &str| metadata["labels"].get(key).or(metadata["annotations"].get(key)).is_some();
    if let Some((_, reason)) = CLAIMS.iter().find(|(key, _)| has(key)) {
        return Some((*reason).to_owned());
    }
    let writers = items(metadata, "/managedFields").iter().filter(|entry| text(entry, "/subresource").is_empty());
    let (ours, others): (Vec<_>, Vec<_>) = writers.partition(|entry| WHOLE_WRITERS.contains(&text(entry, "/manager")));
    let keeps = |entry: &&Value| text(entry, "/operation") == "Apply" || KEEPERS.contains(&text(entry, "/manager"));
    if let Some(keeper) = others.into_iter().find(keeps) {
        return Some(format!("{} manages it too", text(keeper, "/manager")));
    }
    let reason = match annotation(live, OWNER) {
        Some(owner) if owner != inventory::NAME => "another inventory has it",
        // Talos also lists an object that it found in place, and did not create.
        None if ours.is_empty() => "nothing shows that Talos created it",
        _ if !items(metadata, "/ownerReferences").is_empty() => "another object owns it",
        _ if !items(metadata, "/finalizers").is_empty() => "it has a finalizer, so more may go with it",
        _ => return None,
    };
    Some(reason.to_owned())
}
