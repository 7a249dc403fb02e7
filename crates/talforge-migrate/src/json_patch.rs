//! JSON6902 operations as merge patches, which are all that a config of several documents takes.

use talforge_config::yaml::{Kind, Node as Yaml, edit};
use talforge_config::{KeyPath, Location};

/// Lists that a merge replaces. It adds to all others.
const REPLACED: [&str; 3] =
    ["cluster/network/podSubnets", "cluster/network/serviceSubnets", "cluster/apiServer/auditPolicy"];

pub struct Merges {
    /// Empties the lists that the operations replace. It has to be a fragment of its own, ahead of the other.
    pub clearing: Option<Yaml>,
    /// The legacy document once that has been done.
    pub cleared: Yaml,
    pub patch: Yaml,
}

/// `before` and `after` are the legacy document on each side of the operations.
/// With `clears_maps`, a map that is replaced is first emptied whole, which works whatever keys a node has in it.
pub fn convert(operations: &[Yaml], before: &Yaml, after: &Yaml, clears_maps: bool) -> Merges {
    let empty = || Yaml::map::<&str>([]);
    let mut converter = Converter { before: before.clone(), after, clears_maps, clearing: empty(), patch: empty() };
    for mut operation in operations.iter().cloned() {
        edit::expand(&mut operation, edit::StandsAt::Alias);
        converter.operation(&operation);
    }
    let Converter { before: cleared, clearing, patch, .. } = converter;
    Merges { clearing: Some(clearing).filter(|clearing| !edit::is_empty(clearing)), cleared, patch }
}

struct Converter<'a> {
    before: Yaml,
    after: &'a Yaml,
    clears_maps: bool,
    clearing: Yaml,
    patch: Yaml,
}

fn keys_of(pointer: Option<&Yaml>) -> KeyPath {
    KeyPath::from_pointer(pointer.and_then(Yaml::text).unwrap_or_default())
}

fn lacks(entries: &[edit::Entry], key: &Yaml) -> bool {
    !entries.iter().any(|(other, _)| other.text() == key.text())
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
            _ => [keys_of(operation.get("from")), keys].iter().for_each(|keys| self.copy_result(keys, here)),
        }
    }

    /// How many of the keys lead to a list, if the rest go into one.
    fn list_above(&self, keys: &[String]) -> Option<usize> {
        (1..keys.len()).find(|&end| {
            [&self.before, self.after].iter().any(|side| edit::get_under(side, &keys[..end]).is_some_and(Yaml::is_seq))
        })
    }

    /// The item that deletes the one at this index by its name.
    fn named_item(&self, list: &[String], index: &str) -> Option<Yaml> {
        let item = edit::get_under(&self.before, list)
            .filter(|_| edit::get_under(&self.patch, list).is_none())?
            .items()
            .get(index.parse::<usize>().ok()?)?;
        Some(Yaml::map([("name", item.get("name")?.clone()), ("$patch", Yaml::plain("delete"))]))
    }

    /// Takes from the result what no merge can say step by step.
    fn copy_result(&mut self, keys: &[String], here: &Location) {
        let keys = &keys[..self.list_above(keys).unwrap_or(keys.len())];
        match edit::get_under(self.after, keys).filter(|_| !keys.is_empty()) {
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
        if edit::is_empty(value) && !value.is_map() || value.text() == Some("") {
            *value = edit::deletion();
            return;
        }
        match &mut value.kind {
            _ if REPLACED.contains(&keys.join("/").as_str()) => {}
            Kind::Map(entries) if self.clears_maps && old.entries().iter().any(|(key, _)| lacks(entries, key)) => {
                self.clear(keys)
            }
            Kind::Map(entries) => {
                for (key, inner) in entries.iter_mut() {
                    keys.push(key.text().unwrap_or_default().to_owned());
                    self.displace(keys, inner, here);
                    keys.pop();
                }
                let gone = old.entries().iter().filter(|(key, _)| lacks(entries, key));
                let gone: Vec<_> = gone.filter_map(|(key, _)| key.text()).collect();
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
        let pending = edit::get_under(&self.patch, list).filter(|pending| pending.is_seq());
        let replaced = || {
            edit::get_under(&self.before, list)
                .filter(|_| list.len() == 3 && REPLACED.contains(&list.join("/").as_str()))
        };
        let mut items = pending.or_else(replaced).map(|earlier| earlier.items().to_vec()).unwrap_or_default();
        items.push(Yaml { location: here.clone(), ..item });
        self.set(list, Yaml::seq(items), &here.beside());
    }

    fn set(&mut self, keys: &[String], value: Yaml, here: &Location) {
        edit::set(&mut self.patch, keys, value, here);
    }
}
