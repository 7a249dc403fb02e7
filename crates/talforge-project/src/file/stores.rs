//! The keys that say where secrets come from: `secrets`, `secretVars` and `references`.

use talforge_config::{Location, yaml};
use talforge_secrets::store::{Scheme, Store};

use super::fields::Fields;
use super::keys;
use crate::BundleSource;

/// An item of `secretVars`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Source {
    File(String),
    Store(Store),
}

pub(super) fn bundle(fields: &mut Fields) -> Option<BundleSource> {
    let value = fields.get("secrets")?;
    match <[_; 1]>::try_from(sources(fields, "secrets", value)) {
        Ok([(Source::File(path), _)]) => Some(BundleSource::File(path.into())),
        Ok([(Source::Store(store), _)]) => Some(BundleSource::Store(store)),
        Err(none) if none.is_empty() => None,
        Err(_) => {
            fields.refuse(value, "the bundle comes from one variable");
            None
        }
    }
}

pub(super) fn variables(fields: &mut Fields) -> Vec<(Source, Location)> {
    let Some(value) = fields.get("secretVars") else { return Vec::new() };
    let items = if value.is_seq() { value.items() } else { std::slice::from_ref(value) };
    items.iter().flat_map(|item| sources(fields, "secretVars", item)).collect()
}

/// A path or a command is one source, and `env` one for each variable.
fn sources<'a>(fields: &mut Fields<'a>, key: &str, value: &'a yaml::Node) -> Vec<(Source, Location)> {
    if !value.is_map() {
        let path = fields.text(key, value).map(super::portable);
        return Vec::from_iter(path.map(|path| (Source::File(path), value.target().location.clone())));
    }
    let mut inner = Fields::new(value, "a secret store", &[keys::STORE]);
    let mut found = Vec::from_iter(inner.words("command").map(|words| (Store::Command(words), value.location.clone())));
    for (name, location) in inner.texts("env").unwrap_or_default() {
        if name.contains(['=', '$', ' ']) {
            inner.refuse(value, "`env` takes the bare name of a variable, such as TOKEN");
        }
        found.push((Store::Variable(name), location));
    }
    let is_both = inner.get("command").is_some() && inner.get("env").is_some();
    if inner.problems.is_empty() && (is_both || found.is_empty()) {
        inner.refuse(value, "a secret store has either `command` or `env`");
    }
    if !inner.problems.is_empty() {
        found.clear();
    }
    fields.problems.append(&mut inner.problems);
    found.into_iter().map(|(store, location)| (Source::Store(store), location)).collect()
}

pub(super) fn schemes(fields: &mut Fields) -> Vec<Scheme> {
    let names = fields.texts("references").unwrap_or_default();
    let schemes: Vec<Scheme> =
        names.iter().filter_map(|(name, _)| Scheme::ALL.into_iter().find(|scheme| scheme.name() == name)).collect();
    if let Some(value) = fields.get("references").filter(|_| schemes.len() < names.len()) {
        fields.refuse(value, "`references` takes op and vals");
    }
    schemes
}
