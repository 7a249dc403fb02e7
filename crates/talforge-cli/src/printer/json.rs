//! What the JSON of all commands has in common: the form of a diagnostic, and what is masked.

use serde::Serialize;
use serde_json::Value;
use talforge_config::{Code, Diagnostic, Location, Redactor};

/// Keys under which a result has names, addresses, paths, releases and words of our own.
#[rustfmt::skip]
const IDENTIFIERS: &[&str] = &[
    "action", "added", "address", "allow", "arch", "changed", "ciphertext", "code", "component", "contract",
    "deleteNode", "digest", "disk", "document", "endpoint", "etcd", "event", "faults", "file", "files", "from", "kind",
    "kubelet", "leader", "mac", "member", "members", "method", "name", "node", "nodes", "pace", "path", "peer", "removed",
    "role", "schematic", "severity", "sha256", "snapshot", "stage", "state", "talos", "to", "unknown", "unlisted", "until",
    "uuid", "wipe",
];

/// Every diagnostic has the same keys, so that a script needs no cases.
#[derive(Serialize)]
pub struct JsonDiagnostic {
    severity: String,
    code: Option<&'static str>,
    message: String,
    #[serde(flatten)]
    place: Place,
    nodes: Vec<String>,
    related: Vec<Related>,
    evidence: Vec<String>,
    help: Option<String>,
}

#[derive(Serialize)]
struct Related {
    #[serde(flatten)]
    place: Place,
    label: String,
}

#[derive(Default, Serialize)]
struct Place {
    file: Option<String>,
    line: Option<u32>,
    column: Option<u32>,
}

impl JsonDiagnostic {
    pub(super) fn of(finding: &Diagnostic) -> Self {
        let related =
            |(location, label): &(Location, String)| Related { place: Place::of(location), label: label.clone() };
        Self {
            severity: finding.severity.to_string(),
            code: finding.code.map(Code::name),
            message: finding.message.clone(),
            place: finding.location.as_ref().map(Place::of).unwrap_or_default(),
            nodes: finding.nodes.clone(),
            related: finding.related.iter().map(related).collect(),
            evidence: finding.evidence.clone(),
            help: finding.help.clone(),
        }
    }
}

impl Place {
    fn of(location: &Location) -> Self {
        // A place with a line always has a column here: 0, if it is only beside the line.
        let column = location.line().map(|_| location.column().unwrap_or(0));
        Self { file: Some(location.source.name().to_owned()), line: location.line(), column }
    }
}

/// Masks secrets in every text but those that a script goes by.
///
/// Each value of an encrypted fragment counts as a secret, also `worker` or a node's address. Masking those in a `role`
/// or an `address` would break every script and hide nothing. A key that is not listed is masked.
pub(super) fn redact(value: &mut Value, redactor: &Redactor) {
    redact_under("", value, redactor);
}

fn redact_under(key: &str, value: &mut Value, redactor: &Redactor) {
    match value {
        Value::String(text) if !IDENTIFIERS.contains(&key) => *text = redactor.text(text).into_owned(),
        Value::Array(items) => {
            for item in items {
                redact_under(key, item, redactor);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                redact_under(key, field, redactor);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn all_is_masked_but_what_a_script_goes_by() {
        let mut redactor = Redactor::default();
        redactor.add("worker");
        let mut value = json!({"nodes": [{"role": "worker", "remarks": ["a worker"], "new": "worker"}, "worker-1"]});
        redact(&mut value, &redactor);
        let masked = json!({"role": "worker", "remarks": ["a <redacted>"], "new": "<redacted>"});
        assert_eq!(value, json!({"nodes": [masked, "worker-1"]}));
    }
}
