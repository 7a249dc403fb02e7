//! The objects of the simulated Kubernetes API, with its rules for creating, changing and deleting them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use talforge_config::go::base64;

use super::kinds::Kind;
use super::objects::{has_ended, text, timestamp};
use super::patch::{merge, retract};
use super::request::Refusal;
use crate::options::random_uuid;

/// Resource, namespace, name.
type Key = (String, String, String);

pub struct Store {
    pub kinds: Vec<Kind>,
    /// Counts the writes. It is the last `resourceVersion` that was given out, and stands in for etcd's Raft index.
    pub revision: u64,
    objects: BTreeMap<Key, Stored>,
}

#[derive(Clone)]
struct Stored {
    object: Value,
    /// What each field manager applied last.
    applied: Map<String, Value>,
}

/// What a request is about.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub kind: &'a Kind,
    pub namespace: &'a str,
    pub name: &'a str,
    pub dry_run: bool,
}

impl Target<'_> {
    fn key(&self) -> Key {
        (self.kind.resource(), self.namespace.to_owned(), self.name.to_owned())
    }

    fn refusal(&self, code: u16, reason: &'static str, what: &str) -> Refusal {
        Refusal::new(code, reason, format!("{} {:?} {what}", self.kind.resource(), self.name))
    }
}

impl Store {
    pub fn new() -> Self {
        let mut store = Self { kinds: Kind::built_in(), revision: 1, objects: BTreeMap::new() };
        store.restore(Vec::new());
        store
    }

    /// Replaces the contents with a snapshot's.
    pub fn restore(&mut self, objects: Vec<Value>) {
        let namespace =
            |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "resourceVersion": "1"}});
        self.objects.clear();
        self.kinds = Kind::built_in();
        self.kinds.extend(objects.iter().flat_map(Kind::defined_by));
        for object in
            ["default", "kube-node-lease", "kube-public", "kube-system"].map(namespace).into_iter().chain(objects)
        {
            let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default().to_owned();
            self.revision = self.revision.max(text("resourceVersion").parse::<u32>().unwrap_or_default().into());
            if let Some(kind) = self.kinds.iter().find(|kind| kind.describes(&object)) {
                let key = (kind.resource(), text("namespace"), text("name"));
                self.objects.insert(key, Stored { object, applied: Map::new() });
            }
        }
    }

    /// Every object, with its key in etcd.
    pub fn entries(&self) -> impl Iterator<Item = (String, &Value)> {
        self.objects.iter().map(|((resource, namespace, name), stored)| {
            (format!("/registry/{resource}/{namespace}/{name}").replace("//", "/"), &stored.object)
        })
    }

    /// An empty namespace means all of them.
    pub fn list(&self, resource: &str, namespace: &str) -> impl Iterator<Item = &Value> {
        let from = self.objects.range((resource.to_owned(), namespace.to_owned(), String::new())..);
        let within = from.take_while(move |(key, _)| key.0 == resource && (namespace.is_empty() || key.1 == namespace));
        within.map(|(_, stored)| &stored.object)
    }

    pub fn get(&self, target: Target) -> Result<&Value, Refusal> {
        let stored = self.objects.get(&target.key()).ok_or_else(|| target.refusal(404, "NotFound", "not found"))?;
        Ok(&stored.object)
    }

    pub fn create(&mut self, target: Target, mut object: Value) -> Result<Value, Refusal> {
        check_identity(target, &object)?;
        let namespace = ("namespaces".to_owned(), String::new(), target.namespace.to_owned());
        if target.kind.namespaced && !self.objects.contains_key(&namespace) {
            return Err(Refusal::new(404, "NotFound", format!("namespaces {:?} not found", target.namespace)));
        }
        if self.get(target).is_ok() {
            return Err(target.refusal(409, "AlreadyExists", "already exists"));
        }
        let namespace = target.kind.namespaced.then_some(target.namespace);
        let metadata = json!({"namespace": namespace, "uid": random_uuid(), "creationTimestamp": timestamp(Timestamp::now()), "generation": 1});
        merge(
            &mut object,
            &json!({"apiVersion": target.kind.api_version, "kind": target.kind.name, "metadata": metadata}),
        );
        // Of a new object's status, only a Node's is kept.
        match target.kind.name.as_str() {
            "Node" => merge(&mut object, &json!({"spec": {}})),
            "Pod" => object["status"] = json!({"phase": "Pending"}),
            _ => merge(&mut object, &json!({"status": null})),
        }
        Ok(self.put(target, object))
    }

    /// Changes either the status or all the rest, and neither the fields that the server owns.
    pub fn update(&mut self, target: Target, mut object: Value, status: bool) -> Result<Value, Refusal> {
        let current = self.get(target)?;
        check_identity(target, &object)?;
        check_preconditions(target, current, &object["metadata"])?;
        let status_from = if status { std::mem::replace(&mut object, current.clone()) } else { current.clone() };
        let owned = ["namespace", "uid", "creationTimestamp", "deletionTimestamp", "resourceVersion", "generation"];
        let metadata: Value = owned.iter().map(|field| (*field, current["metadata"][field].clone())).collect();
        merge(
            &mut object,
            &json!({"apiVersion": current["apiVersion"], "kind": current["kind"], "metadata": metadata}),
        );
        merge(&mut object, &json!({"status": null}));
        merge(&mut object, &json!({"status": status_from["status"]}));
        // Kubernetes leaves out this field when it is false.
        if object["spec"]["unschedulable"] == false {
            merge(&mut object, &json!({"spec": {"unschedulable": null}}));
        }
        // A write that changes nothing keeps its `resourceVersion`.
        if object == *current {
            return Ok(object);
        }
        if object["spec"] != current["spec"] {
            object["metadata"]["generation"] =
                current["metadata"]["generation"].as_u64().unwrap_or(0).saturating_add(1).into();
        }
        Ok(self.put(target, object))
    }

    pub fn patch(&mut self, target: Target, patch: &Value, status: bool) -> Result<Value, Refusal> {
        let mut object = self.get(target)?.clone();
        merge(&mut object, patch);
        self.update(target, object, status)
    }

    /// Server-side apply, as if forced, with lists replaced whole. Also gives the HTTP status.
    pub fn apply(&mut self, target: Target, manager: &str, wanted: Value) -> Result<(u16, Value), Refusal> {
        let result = match self.objects.get(&target.key()).cloned() {
            None => (201, self.create(target, wanted.clone())?),
            Some(Stored { mut object, applied }) => {
                retract(&mut object, applied.get(manager).unwrap_or(&Value::Null), &wanted);
                merge(&mut object, &wanted);
                (200, self.update(target, object, false)?)
            }
        };
        if !target.dry_run
            && let Some(stored) = self.objects.get_mut(&target.key())
        {
            stored.applied.insert(manager.to_owned(), wanted);
        }
        Ok(result)
    }

    /// A pod on a node is only marked, unless it is given no time: removing it is its kubelet's job.
    pub fn delete(&mut self, target: Target, options: &Value) -> Result<Value, Refusal> {
        let mut object = self.get(target)?.clone();
        check_preconditions(target, &object, &options["preconditions"])?;
        let runs = object["kind"] == "Pod" && object["spec"]["nodeName"].is_string() && !has_ended(&object);
        if runs && options["gracePeriodSeconds"] != 0 {
            merge(&mut object, &json!({"metadata": {"deletionTimestamp": timestamp(Timestamp::now())}}));
            return Ok(self.put(target, object));
        }
        if !target.dry_run {
            self.objects.remove(&target.key());
            self.revision += 1;
        }
        Ok(object)
    }

    fn put(&mut self, target: Target, mut object: Value) -> Value {
        // A Secret's `stringData` is only a way to write its `data`.
        if target.kind.resource() == "secrets"
            && let Some(plain) = object["stringData"].as_object()
        {
            let data: Value = plain.iter().map(|(key, value)| (key.as_str(), base64::encode(text(value)))).collect();
            merge(&mut object, &json!({"data": data, "stringData": null}));
        }
        if !target.dry_run {
            self.revision += 1;
            merge(&mut object, &json!({"metadata": {"resourceVersion": self.revision.to_string()}}));
            let defined: Vec<_> = Kind::defined_by(&object).filter(|kind| !self.kinds.contains(kind)).collect();
            self.kinds.extend(defined);
            let applied = self.objects.remove(&target.key()).map(|stored| stored.applied).unwrap_or_default();
            self.objects.insert(target.key(), Stored { object: object.clone(), applied });
        }
        object
    }
}

fn check_identity(target: Target, object: &Value) -> Result<(), Refusal> {
    let other = |value: &Value, expected: &str| value.as_str().is_some_and(|text| !text.is_empty() && text != expected);
    match &object["metadata"] {
        _ if target.name.is_empty() => Err(Refusal::new(422, "Invalid", "metadata.name: Required value")),
        metadata if metadata["name"] != target.name || other(&object["kind"], &target.kind.name) => {
            Err(Refusal::new(400, "BadRequest", "the name or the kind of the object does not match the URL"))
        }
        metadata if target.kind.namespaced && other(&metadata["namespace"], target.namespace) => {
            Err(Refusal::new(400, "BadRequest", "the namespace of the object does not match the URL"))
        }
        _ => Ok(()),
    }
}

/// Optimistic locking, on which a Lease depends. A field that the client leaves out is not checked.
fn check_preconditions(target: Target, current: &Value, expected: &Value) -> Result<(), Refusal> {
    let differs =
        |field: &&str| expected[field].as_str().is_some_and(|v| !v.is_empty() && current["metadata"][field] != v);
    if ["resourceVersion", "uid"].iter().any(differs) {
        return Err(target.refusal(409, "Conflict", "has been modified; apply your changes to the latest version"));
    }
    Ok(())
}
