//! JSON6902 operations as merge patches, which are all that a config of several documents takes.
//!
//! An operation replaces what it names, whereas a merge appends to most lists and keeps a map's other keys. So each
//! replacement also has to delete what was there, and that is only known from a node's config.

use std::collections::HashSet;

use talforge_config::pack::Shape;
use talforge_config::yaml::{Kind, Node as Yaml, edit};
use talforge_config::{KeyPath, Location};

pub struct Merges {
    /// Empties the lists that the operations replace. It has to be a fragment of its own, ahead of the other.
    pub clearing: Option<Yaml>,
    /// The legacy document once that has been done.
    pub cleared: Yaml,
    pub patch: Yaml,
}

/// `before` and `after` are the legacy document on each side of the operations, and `shape` is its type.
/// With `clears_maps`, a map that is replaced is first emptied whole, which works whatever keys a node has in it.
pub fn convert(operations: &[Yaml], shape: &Shape, before: &Yaml, after: &Yaml, clears_maps: bool) -> Merges {
    let empty = || Yaml::map::<&str>([]);
    let mut converter =
        Converter { shape, before: before.clone(), after, clears_maps, clearing: empty(), patch: empty() };
    for mut operation in operations.iter().cloned() {
        edit::expand(&mut operation, edit::StandsAt::Alias);
        converter.operation(&operation);
    }
    let Converter { before: cleared, clearing, patch, .. } = converter;
    Merges { clearing: Some(clearing).filter(|clearing| !edit::is_empty(clearing)), cleared, patch }
}

struct Converter<'a> {
    shape: &'a Shape,
    /// Loses what `clearing` deletes, so that nothing is deleted twice.
    before: Yaml,
    after: &'a Yaml,
    clears_maps: bool,
    clearing: Yaml,
    patch: Yaml,
}

fn keys_of(pointer: Option<&Yaml>) -> KeyPath {
    KeyPath::from_pointer(pointer.and_then(Yaml::text).unwrap_or_default())
}

/// The keys of `old` that `entries` lack.
fn lacking<'a>(old: &'a Yaml, entries: &[edit::Entry]) -> Vec<&'a str> {
    let names: HashSet<_> = entries.iter().filter_map(|(key, _)| key.text()).collect();
    old.entries().iter().filter_map(|(key, _)| key.text()).filter(|name| !names.contains(name)).collect()
}

fn is_users(value: &Yaml) -> bool {
    crate::subject::is_in_fragment(&value.location)
}

impl Converter<'_> {
    fn operation(&mut self, operation: &Yaml) {
        let (keys, here) = (keys_of(operation.get("path")), &operation.location);
        let list = self.list_above(&keys).map(|end| keys.split_at(end));
        match (operation.get("op").and_then(Yaml::text), operation.get("value"), list) {
            (Some("test"), ..) => {}
            (Some("add" | "replace"), Some(value), None) => self.replace(&keys, value.clone(), here),
            (Some("remove"), _, None) => self.set(&keys, edit::deletion(), here),
            (Some("add"), Some(item), Some((list, [end]))) if end == "-" => self.append(list, item.clone(), here),
            (Some("remove"), _, Some((list, [index]))) if let Some(item) = self.named_item(list, index) => {
                self.append(list, item, here);
            }
            _ => {
                self.copy_result(&keys_of(operation.get("from")), here);
                self.copy_result(&keys, here);
            }
        }
    }

    /// Whether Talos's merge replaces the field at these keys whole, as it does the pod and service subnets.
    fn is_replaced(&self, keys: &[String]) -> bool {
        let Some((name, parents)) = keys.split_last() else { return false };
        let parent = parents.iter().try_fold(self.shape, |shape, key| Some(shape.field(key)?.1.shape));
        parent.and_then(|parent| parent.field(name)).is_some_and(|(_, field)| field.replaces)
    }

    /// How many of the keys lead to a list, if the rest go into one.
    fn list_above(&self, keys: &[String]) -> Option<usize> {
        (1..keys.len()).find(|&end| {
            [&self.before, self.after].iter().any(|side| edit::get_under(side, &keys[..end]).is_some_and(Yaml::is_seq))
        })
    }

    /// The item that deletes the one at this index by its name.
    fn named_item(&self, list: &[String], index: &str) -> Option<Yaml> {
        // After an earlier operation on this list, the index may mean another item than it does in `before`.
        if edit::get_under(&self.patch, list).is_some() {
            return None;
        }
        let item = edit::get_under(&self.before, list)?.items().get(index.parse::<usize>().ok()?)?;
        Some(Yaml::map([("name", item.get("name")?.clone()), ("$patch", Yaml::plain("delete"))]))
    }

    /// Takes from the result what no merge can say step by step.
    fn copy_result(&mut self, keys: &[String], here: &Location) {
        let keys = &keys[..self.list_above(keys).unwrap_or(keys.len())];
        if keys.is_empty() {
            return;
        }
        match edit::get_under(self.after, keys) {
            Some(value) => self.replace(keys, value.clone().at(&here.beside()), here),
            None => self.set(keys, edit::deletion(), here),
        }
    }

    fn replace(&mut self, keys: &[String], mut value: Yaml, here: &Location) {
        self.displace(&mut keys.to_vec(), &mut value, here);
        self.set(keys, value, here);
    }

    /// Makes `value` also undo what was at its place before.
    fn displace(&mut self, keys: &mut Vec<String>, value: &mut Yaml, here: &Location) {
        let Some(old) = edit::get_under(&self.before, keys).filter(|old| !edit::is_empty(old)).cloned() else { return };
        // Merging an empty value leaves the old one in place.
        if edit::is_empty(value) && !value.is_map() || value.text() == Some("") {
            *value = edit::deletion();
            return;
        }
        match &mut value.kind {
            _ if self.is_replaced(keys) => {}
            Kind::Map(entries) if self.clears_maps && !lacking(&old, entries).is_empty() => self.clear(keys),
            Kind::Map(entries) => {
                for (key, inner) in entries.iter_mut() {
                    keys.push(key.text().unwrap_or_default().to_owned());
                    self.displace(keys, inner, here);
                    keys.pop();
                }
                let gone = lacking(&old, entries);
                let place = here.beside();
                entries.extend(gone.into_iter().map(|name| (Yaml::string(name).at(&place), edit::deletion())));
            }
            // No base of several documents lists the endpoint's host.
            Kind::Seq(_) if keys.last().is_some_and(|key| key == "certSANs") && !old.items().iter().any(is_users) => {}
            Kind::Seq(_) => self.clear(keys),
            _ => {}
        }
    }

    fn clear(&mut self, keys: &[String]) {
        edit::set(&mut self.clearing, keys, edit::deletion(), &Location::generated());
        edit::set(&mut self.before, keys, Yaml::null(), &Location::generated());
    }

    fn append(&mut self, list: &[String], item: Yaml, here: &Location) {
        let Some((name, parents)) = list.split_last() else { return };
        let entries = edit::map_at(&mut self.patch, parents.iter().map(String::as_str));
        let pending = entries.and_then(|entries| entries.iter_mut().find(|(key, _)| key.text() == Some(name)));
        let mut items = match pending.map(|(_, value)| &mut value.kind) {
            Some(Kind::Seq(items)) => std::mem::take(items),
            _ => {
                // The merge would drop the items that the patch does not repeat.
                let earlier = edit::get_under(&self.before, list).filter(|_| self.is_replaced(list));
                earlier.map(Yaml::items).unwrap_or_default().to_vec()
            }
        };
        items.push(Yaml { location: here.clone(), ..item });
        self.set(list, Yaml::new(Kind::Seq(items)), &here.beside());
    }

    fn set(&mut self, keys: &[String], value: Yaml, here: &Location) {
        edit::set(&mut self.patch, keys, value, here);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use talforge_config::{LEGACY, Pack};

    use super::*;

    #[test]
    fn only_a_list_that_the_merge_appends_to_is_emptied_first() {
        let before = Yaml::from_json(&json!({
            "cluster": {"network": {"podSubnets": ["a"], "serviceSubnets": ["b"]}, "extraManifests": ["c"]},
        }));
        let operations = Yaml::from_json(&json!([
            {"op": "replace", "path": "/cluster/network/podSubnets", "value": ["d"]},
            {"op": "add", "path": "/cluster/network/serviceSubnets/-", "value": "e"},
            {"op": "replace", "path": "/cluster/extraManifests", "value": ["f"]},
        ]));
        let shape = Pack::newest().kind(LEGACY).unwrap().shape;
        let merges = convert(operations.items(), shape, &before, &before, false);
        assert_eq!(merges.clearing.unwrap().to_json(), json!({"cluster": {"extraManifests": {"$patch": "delete"}}}));
        assert_eq!(
            merges.patch.to_json(),
            json!({"cluster": {"network": {"podSubnets": ["d"], "serviceSubnets": ["b", "e"]}, "extraManifests": ["f"]}})
        );
    }
}
