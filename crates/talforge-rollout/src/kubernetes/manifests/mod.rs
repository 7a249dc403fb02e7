//! Bringing the bootstrap manifests up to date: Talos itself only creates the objects that are missing.

mod fields;
mod id;
mod inventory;
mod ownership;
mod place;
mod preview;
mod prune;
mod refusal;
mod restart;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value};

pub use self::id::ObjectId;
use self::inventory::Inventory;
use self::place::{Kinds, Place};
pub use self::preview::{ObjectChange, Outcome};
pub(crate) use self::prune::Leftovers;
pub use self::prune::{Doomed, Kept};
use self::restart::Restarts;
use super::{KubeError, Kubernetes, Result, text};
use crate::kubernetes::request::Request;

/// The name under which Talos and talosctl own these objects' fields. Under it, a field that a manifest no longer
/// has is removed.
const FIELD_MANAGER: &str = "talos";

/// One pass over the manifests.
struct Pass<'a> {
    kubernetes: &'a Kubernetes,
    kinds: Kinds<'a>,
    inventory: Inventory,
    restarts: Restarts,
}

impl Kubernetes {
    /// Applies every object on the server's side. One that is refused does not hold up the others. Nothing is ever
    /// deleted: neither an object that has left the manifests, nor one whose change touches an immutable field.
    pub(crate) async fn sync_manifests(&self, objects: &[Value]) -> Result<()> {
        let mut sorted: Vec<&Value> = objects.iter().collect();
        sorted.sort_by_key(|object| match text(object, "/kind") {
            "Namespace" | "CustomResourceDefinition" => 0,
            "ConfigMap" => 1,
            _ => 2,
        });
        let mut pass = Pass::new(self, objects).await?;
        let mut refusals = Vec::new();
        for object in sorted {
            match pass.sync(object).await {
                Ok(()) => {}
                Err(error @ KubeError::Silent { .. }) => return Err(error),
                Err(error) => refusals.push(refusal::explain(object, error)),
            }
        }
        pass.inventory.write(self).await?;
        refusal::summary(refusals).map_or(Ok(()), Err)
    }
}

impl<'a> Pass<'a> {
    async fn new(kubernetes: &'a Kubernetes, objects: &[Value]) -> Result<Self> {
        let inventory = Inventory::read(kubernetes).await?;
        Ok(Self { kubernetes, kinds: Kinds::new(kubernetes), inventory, restarts: Restarts::new(objects) })
    }

    async fn sync(&mut self, object: &Value) -> Result<()> {
        // A definition that was applied a moment ago takes a moment to be served, so this counts as transient.
        let message = format!("{} has no such kind", text(object, "/apiVersion"));
        let place = self.kinds.place(object).await?.ok_or(KubeError::Refused { code: 503, message })?;
        let live = self.kubernetes.get(&place.collection, &place.name).await?;
        if let Some(patch) = live.as_ref().and_then(ownership::handover) {
            self.kubernetes.send(Request::merge(&place.collection, &place.name, &patch)).await?;
        }
        self.mark(&place, object, live.as_ref()).await?;
        let wanted = self.wanted(object, live.as_ref());
        self.write(&place, &wanted, false).await?;
        self.inventory.add(&wanted, &place.namespace);
        Ok(())
    }

    /// Finds out whether a ConfigMap is going to restart its readers.
    async fn mark(&mut self, place: &Place, object: &Value, live: Option<&Value>) -> Result<()> {
        if self.restarts.watches(object) {
            let outcome = self.write(place, object, true).await?;
            self.restarts.note_config(&place.name, live, &outcome);
        }
        Ok(())
    }

    /// A manifest's object as it is sent.
    fn wanted(&self, object: &Value, live: Option<&Value>) -> Value {
        let mut wanted = object.clone();
        encode_string_data(&mut wanted);
        self.inventory.claim(&mut wanted, live);
        self.restarts.mark_config(&mut wanted);
        self.restarts.mark_reader(&mut wanted, live);
        wanted
    }

    async fn write(&self, place: &Place, wanted: &Value, dry_run: bool) -> Result<Value> {
        match self.send(Request::apply(&place.collection, &place.name, wanted), dry_run).await {
            Err(error) if breaks_schema(&error) => self.replace(place, wanted, dry_run).await,
            answer => answer,
        }
    }

    /// Writes the object whole, as Talos and talosctl do up to v1.12. That puts up with an unknown field or a repeated
    /// name in a list, which server-side apply does not.
    async fn replace(&self, place: &Place, wanted: &Value, dry_run: bool) -> Result<Value> {
        let Some(live) = self.kubernetes.get(&place.collection, &place.name).await? else {
            return self.send(Request::create(&place.collection, wanted), dry_run).await;
        };
        let mut whole = wanted.clone();
        for path in SERVER_FIELDS.iter().chain(if text(wanted, "/kind") == "Job" { JOB_FIELDS } else { &[] }) {
            if let Some(kept) = path.iter().try_fold(&live, |value, key| value.get(key)) {
                fill(&mut whole, path, kept);
            }
        }
        self.send(Request::replace(&place.collection, &place.name, &whole), dry_run).await
    }

    async fn send(&self, write: Request, dry_run: bool) -> Result<Value> {
        let write = write.with("fieldManager", FIELD_MANAGER);
        self.kubernetes.send(if dry_run { write.with("dryRun", "All") } else { write }).await
    }
}

/// What a replaced object keeps of the one before.
const SERVER_FIELDS: &[&[&str]] =
    &[&["metadata", "resourceVersion"], &["metadata", "finalizers"], &["metadata", "ownerReferences"]];
/// The server makes these up when it creates a Job, and then lets nobody change them.
const JOB_FIELDS: &[&[&str]] = &[&["spec", "selector"], &["spec", "template", "metadata", "labels"]];

fn breaks_schema(error: &KubeError) -> bool {
    matches!(error, KubeError::Refused { message, .. } if message.contains("failed to create typed"))
}

/// A Secret's `stringData` is stored as `data`, and a key that is dropped would stay unless it was applied as such.
fn encode_string_data(object: &mut Value) {
    if text(object, "/apiVersion") != "v1" || text(object, "/kind") != "Secret" {
        return;
    }
    let Some(Value::Object(plain)) = object.get("stringData") else { return };
    let encode = |(key, value): (&String, &Value)| Some((key.clone(), STANDARD.encode(value.as_str()?).into()));
    let Some(encoded) = plain.iter().map(encode).collect::<Option<Map<_, _>>>() else { return };
    let Some(data) = map_at(object, &["data"]) else { return };
    data.extend(encoded);
    if let Some(secret) = object.as_object_mut() {
        secret.shift_remove("stringData");
    }
}

/// The map at a path, made if it is missing. `None` if something else is in the way, which the server will refuse.
fn map_at<'a>(mut value: &'a mut Value, path: &[&str]) -> Option<&'a mut Map<String, Value>> {
    for key in path {
        value = value.as_object_mut()?.entry(*key).or_insert(Value::Null);
        if value.is_null() {
            *value = Map::new().into();
        }
    }
    value.as_object_mut()
}

/// Adds what the object lacks of `value` at a path. What it has there stays.
fn fill(object: &mut Value, path: &[&str], value: &Value) {
    if let Value::Object(fields) = value {
        for (key, field) in fields {
            fill(object, &[path, &[key.as_str()]].concat(), field);
        }
    } else if let Some((key, parent)) = path.split_last()
        && let Some(parent) = map_at(object, parent)
    {
        parent.entry(*key).or_insert_with(|| value.clone());
    }
}
