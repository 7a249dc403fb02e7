//! The fields in which two states of an object differ, and who set them. It gives paths, and never a value.

use serde::Serialize;
use serde_json::{Map, Value};

use super::inventory::OWNER;
use super::ownership::WHOLE_WRITERS;
use super::restart::MARK;
use crate::kubernetes::{items, text};

/// What the server and the sync keep for themselves.
const BOOKKEEPING: [&str; 4] = ["status", "metadata.managedFields", "metadata.resourceVersion", "metadata.generation"];
const OWN_ANNOTATIONS: [&str; 3] = [OWNER, MARK, "deprecated.daemonset.template.generation"];

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Field {
    /// An item of a list goes by its key: `spec.containers[main].image`.
    pub path: String,
    /// The field managers, other than Talos, that set what the cluster has. Kubernetes records none for a removal.
    pub edited_by: Vec<String>,
    /// Talos set it, and nobody else did.
    #[serde(skip)]
    pub(super) is_ours: bool,
}

/// A field manager, and its fields from here down, in the notation of `managedFields`.
type Owner<'a> = (&'a str, &'a Value);

pub(super) fn differences(live: &Value, outcome: &Value) -> Vec<Field> {
    let entries = items(live, "/metadata/managedFields").iter();
    let owners: Vec<Owner> = entries.map(|entry| (text(entry, "/manager"), &entry["fieldsV1"])).collect();
    let mut found = Vec::new();
    compare("", live, outcome, &owners, &mut found);
    found
}

fn compare(path: &str, live: &Value, outcome: &Value, owners: &[Owner], found: &mut Vec<Field>) {
    let annotation = path.strip_prefix("metadata.annotations.");
    if live == outcome || BOOKKEEPING.contains(&path) || annotation.is_some_and(|key| OWN_ANNOTATIONS.contains(&key)) {
        return;
    }
    // A map that is owned whole, such as a selector, has no owners below it.
    let is_whole = !owners.is_empty() && members(owners).next().is_none();
    let is_map = |value: &Value| value.is_object() || value.is_null();
    if is_map(live) && is_map(outcome) && !is_whole {
        let added = keys(outcome).filter(|key| live.get(key).is_none());
        for key in keys(live).chain(added) {
            let below = below(owners, |member| member.strip_prefix("f:") == Some(key));
            let path = if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
            compare(&path, &live[key], &outcome[key], &below, found);
        }
        return;
    }
    let before = found.len();
    compare_items(path, live, outcome, owners, found);
    if found.len() == before {
        found.push(field(path, owners));
    }
}

/// Finds nothing in a list whose items have no keys, or are only in another order.
fn compare_items(path: &str, live: &Value, outcome: &Value, owners: &[Owner], found: &mut Vec<Field>) {
    let Some(sample) = members(owners).find_map(item_key) else { return };
    let key_of =
        |item: &Value| -> Map<String, Value> { sample.keys().map(|name| (name.clone(), item[name].clone())).collect() };
    let path_of = |key: &Map<String, Value>| {
        let parts: Vec<String> = key.values().map(|part| part.to_string().replace('"', "")).collect();
        format!("{path}[{}]", parts.join(","))
    };
    let (old, new) = (items(live, ""), items(outcome, ""));
    for item in old {
        let key = key_of(item);
        let below = below(owners, |member| item_key(member).as_ref() == Some(&key));
        match new.iter().find(|other| key_of(other) == key) {
            Some(other) => compare(&path_of(&key), item, other, &below, found),
            None => found.push(field(&path_of(&key), &below)),
        }
    }
    let added = new.iter().map(key_of).filter(|key| old.iter().all(|item| key_of(item) != *key));
    found.extend(added.map(|key| field(&path_of(&key), &[])));
}

fn field(path: &str, owners: &[Owner]) -> Field {
    let others = owners.iter().map(|(manager, _)| *manager).filter(|manager| !WHOLE_WRITERS.contains(manager));
    let mut edited_by: Vec<String> = others.map(str::to_owned).collect();
    edited_by.sort();
    edited_by.dedup();
    Field { path: path.to_owned(), is_ours: !owners.is_empty() && edited_by.is_empty(), edited_by }
}

fn keys(map: &Value) -> impl Iterator<Item = &str> {
    map.as_object().into_iter().flat_map(Map::keys).map(String::as_str)
}

fn members<'a>(owners: &[Owner<'a>]) -> impl Iterator<Item = &'a str> {
    owners.iter().flat_map(|(_, fields)| keys(fields))
}

fn below<'a>(owners: &[Owner<'a>], is_it: impl Fn(&str) -> bool) -> Vec<Owner<'a>> {
    let part = |&(manager, fields): &Owner<'a>| Some((manager, &fields[keys(fields).find(|member| is_it(member))?]));
    owners.iter().filter_map(part).collect()
}

fn item_key(member: &str) -> Option<Map<String, Value>> {
    serde_json::from_str(member.strip_prefix("k:")?).ok()
}
