//! Changing and selecting JSON objects.

use serde_json::{Map, Value};

use crate::config::items;

/// RFC 7386: maps merge, a null deletes, and anything else replaces.
pub fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else { return target.clone_from(patch) };
    let mut fields = if let Value::Object(fields) = target.take() { fields } else { Map::new() };
    for (key, change) in changes {
        match change {
            Value::Null => drop(fields.shift_remove(key)),
            change => merge(fields.entry(key).or_insert(Value::Null), change),
        }
    }
    *target = fields.into();
}

/// For server-side apply: takes out what a manager set last time and no longer sets.
pub fn retract(target: &mut Value, before: &Value, now: &Value) {
    let (Some(fields), Some(before)) = (target.as_object_mut(), before.as_object()) else { return };
    for (key, old) in before {
        let Some(field) = fields.get_mut(key) else { continue };
        retract(field, old, &now[key]);
        let holds_others = old.is_object() && field.as_object().is_some_and(|rest| !rest.is_empty());
        if now[key].is_null() && !holds_others {
            fields.shift_remove(key);
        }
    }
}

/// Whether merging `part` would change nothing, ignoring what a server adds to the items of a list.
pub fn contains(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(fields) => fields.iter().all(|(key, value)| contains(&whole[key], value)),
        Value::Array(list) => {
            list.len() == items(whole).len() && items(whole).iter().zip(list).all(|(a, b)| contains(a, b))
        }
        scalar => whole == scalar,
    }
}

/// A selector of terms `key=value`, `key!=value`, `key`, `!key`, `key in (a,b)` and `key notin (a,b)`.
pub fn selects<'a>(selector: &str, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
    let mut is_in_set = false;
    let ends_term = |character| {
        is_in_set = character == '(' || is_in_set && character != ')';
        character == ',' && !is_in_set
    };
    let is_among = |key: &str, set: &str| set.split([',', '(', ')']).any(|value| value_of(key) == Some(value.trim()));
    selector.split(ends_term).map(str::trim).filter(|term| !term.is_empty()).all(|term| {
        match (term.split_once(" in "), term.split_once(" notin "), term.split_once('=')) {
            (Some((key, set)), ..) => is_among(key, set),
            (_, Some((key, set)), _) => !is_among(key, set),
            (.., Some((key, value))) => match key.strip_suffix('!') {
                Some(key) => value_of(key) != Some(value),
                None => value_of(key) == Some(value.trim_start_matches('=')),
            },
            _ => term.strip_prefix('!').map_or_else(|| value_of(term).is_some(), |key| value_of(key).is_none()),
        }
    })
}
