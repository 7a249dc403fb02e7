//! Taking over the fields of an object that was written whole.
//!
//! Up to v1.12 Talos creates its objects, and talosctl replaces them, without server-side apply. Kubernetes records
//! those as other owners than an apply under the same name, and so would keep each field that a manifest drops.

use serde_json::{Map, Value, json};

use super::FIELD_MANAGER;
use crate::kubernetes::{items, text};

pub(super) const WHOLE_WRITERS: [&str; 2] = [FIELD_MANAGER, "talosctl"];

/// A merge patch that gives their fields to our apply, if they have any. It fails if the object has changed since.
pub(super) fn handover(live: &Value) -> Option<Value> {
    let (ours, mut entries): (Vec<_>, Vec<_>) = items(live, "/metadata/managedFields")
        .iter()
        .cloned()
        .partition(|entry| WHOLE_WRITERS.contains(&text(entry, "/manager")) && text(entry, "/subresource").is_empty());
    let written = ours.iter().find(|entry| text(entry, "/operation") == "Update")?;
    let mut fields = Map::new();
    for entry in &ours {
        unite(&mut fields, entry["fieldsV1"].as_object()?);
    }
    entries.push(json!({
        "manager": FIELD_MANAGER,
        "operation": "Apply",
        "apiVersion": written["apiVersion"],
        "time": written["time"],
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    }));
    Some(json!({"metadata": {"resourceVersion": text(live, "/metadata/resourceVersion"), "managedFields": entries}}))
}

/// Adds one set of fields to another. A field is in a set if it has no children there, or has the child `.`.
fn unite(set: &mut Map<String, Value>, more: &Map<String, Value>) {
    for (name, children) in more {
        match (set.get_mut(name), children) {
            (Some(Value::Object(known)), Value::Object(children)) => {
                if known.is_empty() != children.is_empty() {
                    known.insert(".".to_owned(), json!({}));
                }
                unite(known, children);
            }
            _ => drop(set.insert(name.clone(), children.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fields_of_talos_and_talosctl_become_one_apply_and_others_keep_theirs() {
        let entry = |manager: &str, operation: &str, fields: Value| json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": fields});
        let other = entry("kubectl-edit", "Update", json!({"f:data": {"f:theirs": {}}}));
        let live = json!({"metadata": {"resourceVersion": "7", "managedFields": [
            entry("talos", "Update", json!({"f:data": {}})),
            other,
            entry("talosctl", "Update", json!({"f:data": {"f:a": {}}})),
            entry("talos", "Apply", json!({"f:data": {"f:b": {}}})),
        ]}});
        let patch = handover(&live).unwrap();
        let [kept, ours] = items(&patch, "/metadata/managedFields") else { panic!("{patch}") };
        assert_eq!(*kept, other);
        assert_eq!(ours["fieldsV1"], json!({"f:data": {".": {}, "f:a": {}, "f:b": {}}}));
        assert_eq!(patch["metadata"]["resourceVersion"], "7");
        assert_eq!(handover(&patch), None);
    }
}
