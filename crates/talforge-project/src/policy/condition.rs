//! A gate's expression in CEL.

use std::sync::Arc;

use cel::{Context, ExecutionError, IdedExpr};
use serde::Serialize;
use serde_json::{Value, json};
use talforge_config::go;
use talforge_config::validate::with_gate_expression;

/// An expression over `object` and `status`, as in tuppr's health checks. It has passed the type check.
#[derive(Clone, Serialize)]
pub struct Condition(String);

impl Condition {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        with_gate_expression(text, |_| Ok(Self(text.trim().to_owned())))
    }

    /// As it was written.
    pub fn text(&self) -> &str {
        &self.0
    }

    /// Fails with the first object for which it is not true. No value is quoted, since the object may be a Secret.
    pub fn check(&self, objects: &[Value]) -> Result<(), String> {
        with_gate_expression(&self.0, |expression| {
            objects.iter().try_for_each(|object| {
                let parts = ["namespace", "name"].into_iter().filter_map(|key| object["metadata"][key].as_str());
                check(expression, object).map_err(|why| format!("{} {why}", parts.collect::<Vec<_>>().join("/")))
            })
        })
    }
}

fn check(expression: &IdedExpr, object: &Value) -> Result<(), String> {
    let mut context = Context::default();
    let status = if object["status"].is_object() { &object["status"] } else { &json!({}) };
    context.add_variable_from_value("object", to_cel(object));
    context.add_variable_from_value("status", to_cel(status));
    // Times are nanoseconds, which compare and subtract as they should. The crate's own types need a second copy of
    // every time zone.
    let _ = context.add_function("timestamp", |text: Arc<String>| {
        let time = text.parse::<jiff::Timestamp>().ok().and_then(|time| i64::try_from(time.as_nanosecond()).ok());
        time.ok_or_else(|| ExecutionError::function_error("timestamp", "no time"))
    });
    let _ = context.add_function("duration", |text: Arc<String>| {
        go::duration::parse(&text).ok_or_else(|| ExecutionError::function_error("duration", "no duration"))
    });
    match context.resolve(expression) {
        Ok(cel::Value::Bool(true)) => Ok(()),
        Ok(cel::Value::Bool(false)) => Err("does not meet the expression".to_owned()),
        Ok(_) => Err("gives neither true nor false".to_owned()),
        Err(ExecutionError::NoSuchKey(key)) => Err(format!("has no field `{key}`")),
        Err(_) => Err("has a value that the expression cannot work with".to_owned()),
    }
}

/// Whole numbers are `int`, as Kubernetes has them. Through serde they would be `uint`, which `- 1` does not take.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into),
        Value::String(text) => text.clone().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| (key.clone(), to_cel(value)));
            fields.collect::<std::collections::HashMap<_, _>>().into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(text: &str) -> Result<(), String> {
        let status = json!({
            "ceph": {"health": "HEALTH_OK"}, "replicas": 3, "readyReplicas": 2, "share": 0.5, "ready": true,
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "2027-01-01T00:10:00Z"}],
        });
        let metadata = json!({"name": "a", "namespace": "n", "creationTimestamp": "2027-01-01T00:00:00Z"});
        Condition::parse(text)?.check(&[json!({"metadata": metadata, "status": status})])
    }

    #[test]
    fn the_usual_health_checks_hold() {
        for text in [
            "status.ceph.health in ['HEALTH_OK', 'HEALTH_WARN']",
            "status.readyReplicas >= status.replicas - 1 && status.share < 1",
            "status.conditions.filter(c, c.type == 'Ready')\n  .all(c, c.status == 'True')",
            "status.conditions.exists_one(c, c.type.startsWith('Re') && c.status.matches('^T'))",
            "!has(status.phase) && object.metadata['name'] == 'a' && size(status.conditions) == 1",
            "status.missing == 1 || status.ready",
            "status.ready",
            "timestamp(status.conditions[0].lastTransitionTime) - timestamp(object.metadata.creationTimestamp) > duration('5m')",
        ] {
            assert_eq!(verdict(text), Ok(()), "{text}");
        }
    }

    #[test]
    fn all_but_true_fails_and_quotes_no_value() {
        let texts = [
            "status.readyReplicas == status.replicas",
            "!(status.phase == 'Failed')",
            "status.ceph.health",
            "status.ceph.health + 1 == 2",
            "stats.ready",
            "status.ready.isTrue()",
            "status.ready ==",
            "1 + 1",
        ];
        insta::assert_snapshot!(texts.map(|text| verdict(text).unwrap_err()).join("\n"), @r"
        n/a does not meet the expression
        n/a has no field `phase`
        n/a gives neither true nor false
        n/a has a value that the expression cannot work with
        there is no variable `stats`; did you mean `status`?
        there is no function `isTrue` here
        its syntax breaks at character 16
        it gives int, not bool
        ");
        assert!(verdict(&format!("{}1{} == []", "[".repeat(20_000), "]".repeat(20_000))).is_err());
    }
}
