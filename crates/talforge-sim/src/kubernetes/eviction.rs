//! Evicting a pod, which its disruption budget may forbid. No controller fills in a budget's status.

use serde_json::{Value, json};

use super::objects::{has_ended, is_terminating, text};
use super::patch::contains;
use super::request::Refusal;
use super::store::{Store, Target};
use crate::config::items;

pub fn evict(store: &mut Store, target: Target, eviction: &Value) -> Result<Value, Refusal> {
    let pod = store.get(target)?.clone();
    let exempt = pod["status"]["phase"] == "Pending" || has_ended(&pod) || is_terminating(&pod);
    if !exempt {
        let budgets = store.list("poddisruptionbudgets.policy", target.namespace);
        let budgets: Vec<_> = budgets.filter(|budget| covers(&budget["spec"]["selector"], &pod)).cloned().collect();
        match budgets.as_slice() {
            [] => {}
            [budget] => spend(store, target, budget)?,
            _ => return Err(Refusal::new(500, "InternalError", "the pod has more than one disruption budget")),
        }
    }
    store.delete(target, &eviction["deleteOptions"])?;
    Ok(json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "code": 201}))
}

/// Takes one disruption from the budget.
fn spend(store: &mut Store, pod: Target, budget: &Value) -> Result<(), Refusal> {
    let name = text(&budget["metadata"]["name"]);
    // A status that is older than its spec allows nothing.
    let is_current = budget["status"]["observedGeneration"].as_u64() >= budget["metadata"]["generation"].as_u64();
    let allowed = budget["status"]["disruptionsAllowed"].as_u64().unwrap_or(0);
    if !is_current || allowed == 0 {
        let message = "Cannot evict pod as it would violate the pod's disruption budget.";
        let why = format!("The disruption budget {name} allows no disruption");
        let cause = json!({"reason": "DisruptionBudget", "message": why});
        return Err(Refusal { details: json!({"causes": [cause]}), ..Refusal::new(429, "TooManyRequests", message) });
    }
    let Some(kind) = store.kinds.iter().find(|kind| kind.describes(budget)).cloned() else { return Ok(()) };
    store
        .patch(Target { kind: &kind, name, ..pod }, &json!({"status": {"disruptionsAllowed": allowed - 1}}), true)
        .map(drop)
}

/// An empty selector covers every pod of its namespace, and a missing one none.
fn covers(selector: &Value, pod: &Value) -> bool {
    let labels = &pod["metadata"]["labels"];
    let holds = |expression: &Value| {
        let value = &labels[text(&expression["key"])];
        match expression["operator"].as_str() {
            Some("In") => items(&expression["values"]).contains(value),
            Some("NotIn") => !items(&expression["values"]).contains(value),
            Some("Exists") => !value.is_null(),
            _ => value.is_null(),
        }
    };
    let labelled = selector["matchLabels"].is_null() || contains(labels, &selector["matchLabels"]);
    selector.is_object() && labelled && items(&selector["matchExpressions"]).iter().all(holds)
}
