//! The references of the program `vals`, which an import carries over as they are.

use talforge_secrets::store::{Reference, Scheme};

use crate::gotemplate::Value;

pub fn has_reference(text: &str) -> bool {
    !Reference::all_in(text, &[Scheme::Vals]).is_empty()
}

pub fn names_a_relative_file(text: &str) -> bool {
    Reference::all_in(text, &[Scheme::Vals]).iter().any(|(_, reference)| {
        let (store, path) = reference.text.split_once("://").unwrap_or_default();
        ["+file", "+sops", "+tfstate"].iter().any(|name| store.ends_with(name)) && !path.starts_with('/')
    })
}

/// The text with a stand-in for the value of each reference.
pub fn resolved(text: &str) -> String {
    let mut text = text.to_owned();
    for (place, reference) in Reference::all_in(&text, &[Scheme::Vals]).into_iter().rev() {
        text.replace_range(place, &reference.placeholder());
    }
    text
}

/// The same for a template's data.
pub fn resolved_data(value: &Value) -> Value {
    match value {
        Value::Text(text) => Value::Text(resolved(text)),
        Value::List(items) => Value::List(items.iter().map(resolved_data).collect()),
        Value::Map(entries) => Value::map(entries.iter().map(|(key, value)| (key, resolved_data(value)))),
        other => other.clone(),
    }
}
