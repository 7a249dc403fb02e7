//! Saying why an object was refused. The server quotes values, old and new, and any of them may be a secret.

use std::collections::HashSet;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::ObjectId;
use crate::kubernetes::{KubeError, text};

const MASK: &str = "...";
/// Anything shorter is in every sentence.
const SHORTEST_VALUE: usize = 4;
const LONGEST_REASON: usize = 600;
/// How a status 500 reads when the fault lies with something that the server depends on.
const PASSING_CAUSES: [&str; 3] = ["etcdserver", "rpc error", "failed calling webhook"];
const IMMUTABLE: [&str; 3] = ["immutable", "cannot change roleRef", "updates to statefulset spec"];

/// Names the object and takes the values out of the server's words. An error that may pass stays one.
pub(super) fn explain(object: &Value, error: KubeError) -> KubeError {
    let label = ObjectId::of(object).to_string();
    let KubeError::Refused { code, message } = error else {
        return KubeError::Manifest { object: label, reason: error.to_string() };
    };
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let mut reason = without_values(&message, object);
    if matches!(code, 409 | 429 | 501..) || code == 500 && says(&PASSING_CAUSES) {
        return KubeError::Refused { code, message: format!("{label}: {reason}") };
    }
    if code == 422 && says(&IMMUTABLE) {
        reason += " (it cannot be changed in place: delete it, and the next run creates it anew)";
    }
    KubeError::Manifest { object: label, reason }
}

/// One error for all. Those that last come first, since trying again would not get past them.
pub(super) fn summary(mut refusals: Vec<KubeError>) -> Option<KubeError> {
    refusals.sort_by_key(KubeError::is_transient);
    let mut refusals = refusals.into_iter();
    let mut first = refusals.next()?;
    for refusal in refusals {
        if let (KubeError::Manifest { reason: all, .. }, KubeError::Manifest { object, reason }) = (&mut first, refusal)
        {
            *all += &format!("; nor {object}: {reason}");
        }
    }
    Some(first)
}

/// What an object's text consists of.
#[derive(Default)]
struct Contents {
    /// Its name and its keys, which the server may quote.
    names: HashSet<String>,
    /// Its values, and the pieces of them that a message may hold.
    values: HashSet<String>,
}

impl Contents {
    fn of(object: &Value) -> Self {
        let mut contents = Self::default();
        contents.collect(object);
        for pointer in ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"] {
            contents.values.remove(text(object, pointer));
            contents.names.insert(text(object, pointer).to_owned());
        }
        contents.values.retain(|value| value.len() >= SHORTEST_VALUE);
        contents
    }

    fn collect(&mut self, value: &Value) {
        match value {
            Value::Object(fields) => {
                self.names.extend(fields.keys().cloned());
                for field in fields.values() {
                    self.collect(field);
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.collect(item);
                }
            }
            Value::String(text) => {
                self.add(text);
                self.add(&STANDARD.encode(text));
                self.add(&String::from_utf8_lossy(&STANDARD.decode(text).unwrap_or_default()));
            }
            Value::Number(number) => self.add(&number.to_string()),
            Value::Bool(_) | Value::Null => {}
        }
    }

    /// Each line, and each word that is not a plain one: a script or a description holds all of those.
    fn add(&mut self, text: &str) {
        let words = text.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c));
        let odd_words = words.filter(|word| word.len() > 20 || word.contains(|c: char| c.is_ascii_digit()));
        self.values.extend(text.lines().map(str::trim).chain(odd_words).map(str::to_owned));
    }
}

/// Masks what is quoted or in braces, which is how Kubernetes prints values, and the object's own values wherever
/// they are, since a webhook prints them as it likes.
fn without_values(message: &str, object: &Value) -> String {
    let contents = Contents::of(object);
    let mut hidden = vec![false; message.len()];
    let mut at = 0;
    while let Some(start) = message[at..].find(['"', '{']).map(|offset| at + offset) {
        at = start + literal_length(&message[start..]);
        let is_name = contents.names.contains(message[start..at].trim_matches('"'));
        if !is_name && !message[..start].ends_with("webhook ") {
            hidden[start..at].fill(true);
        }
    }
    for value in &contents.values {
        for (start, _) in message.match_indices(value.as_str()) {
            hidden[start..start + value.len()].fill(true);
        }
    }

    let mut shown = String::new();
    for (index, character) in message.char_indices() {
        if shown.len() >= LONGEST_REASON {
            return shown + MASK;
        } else if !hidden[index] {
            shown.push(if character.is_control() { ' ' } else { character });
        } else if index == 0 || !hidden[index - 1] {
            shown += MASK;
        }
    }
    shown
}

/// The length of the string or the braces that a text starts with. All of it if they are not closed.
fn literal_length(text: &str) -> usize {
    let (mut depth, mut in_string, mut escaped) = (0, false, false);
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            b'{' if !in_string => depth += 1,
            b'}' if !in_string => depth -= 1,
            _ => {}
        }
        if depth == 0 && !in_string {
            return index + 1;
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn explained(code: u16, message: &str) -> KubeError {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "db", "namespace": "shop"},
            "data": {"password": STANDARD.encode("swordfish")},
            "stringData": {"pin": 90210, "config": "user = admin\ntoken = ab12cd34\n"},
        });
        explain(&secret, KubeError::Refused { code, message: message.to_owned() })
    }

    #[test]
    fn a_reason_keeps_its_fields_and_loses_its_values() {
        for (message, reason) in [
            (
                r#"Secret "db" is invalid: type: Invalid value: "a \"b\" é": not known"#,
                r#"Secret "db" is invalid: type: Invalid value: ...: not known"#,
            ),
            (
                r#"spec: Invalid value: core.Spec{Old:"}", Env:{"a":"old secret"}}: too long"#,
                "spec: Invalid value: core.Spec...: too long",
            ),
            (
                r#"admission webhook "policy.example.com" denied it: swordfish and ab12cd34 are weak"#,
                r#"admission webhook "policy.example.com" denied it: ... and ... are weak"#,
            ),
            ("pin: expected string,\ngot 90210 for c3dvcmRmaXNo", "pin: expected string, got ... for ..."),
            (r#"unknown field "pin" near "cut short"#, r#"unknown field "pin" near ..."#),
        ] {
            assert_eq!(explained(422, message).to_string(), format!("cannot apply Secret shop/db: {reason}"));
        }
    }

    #[test]
    fn what_may_pass_is_tried_again_unless_something_else_cannot() {
        let passing = || explained(500, "etcdserver: leader changed while writing swordfish");
        assert!(passing().is_transient() && !passing().to_string().contains("swordfish"));
        assert!(!explained(500, "it makes no sense").is_transient());
        let all = summary(vec![passing(), explained(400, "one"), explained(403, "two")]).unwrap();
        assert_eq!(all.to_string(), "cannot apply Secret shop/db: one; nor Secret shop/db: two");
    }
}
