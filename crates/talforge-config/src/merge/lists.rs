//! Merges lists.

use std::collections::HashMap;

use super::{Merged, Merger, Pair};
use crate::encode::{Form, Shaped};
use crate::pack::{ListRule, Shape};
use crate::value::{Data, Value};

impl Merger<'_> {
    /// A list with a `Merge` method of its own ignores the `replace` tag, since Talos asks for the method first.
    pub(super) fn list(
        &mut self,
        pair: Pair<'_>,
        item: &'static Shape,
        rule: ListRule,
        right: &Value,
        replaces: bool,
    ) -> Merged {
        match rule {
            ListRule::Append | ListRule::PrintEmpty | ListRule::TrimContents if replaces => pair.overwrite(),
            ListRule::MergeBy(_) | ListRule::ReplaceBy(_) | ListRule::MergeDevices if !right.items().is_empty() => {
                self.keyed(pair, item, rule, right)
            }
            _ => self.append(pair, right),
        }
    }

    pub(super) fn append(&mut self, pair: Pair<'_>, right: &Value) -> Merged {
        match pair.left {
            None => pair.overwrite(),
            Some(_) if right.items().is_empty() => {
                self.ignore(pair, "lists are appended, so an empty one clears nothing")
            }
            Some(left) => Ok(Some(left.with(Data::List([left.items(), right.items()].concat())))),
        }
    }

    /// Talos's merging lists search the list as it grows and take the first match, so two items of one patch can merge
    /// with each other. Its replacing list indexes the left side once, and there the last of equal keys wins.
    /// `positions` gives the same answers without a search for each item.
    fn keyed(&mut self, pair: Pair<'_>, shape: &'static Shape, rule: ListRule, right: &Value) -> Merged {
        let mut items = pair.left.map_or(&[][..], Value::items).to_vec();
        // Talos would follow a nil pointer.
        if items.iter().chain(right.items()).any(|item| item.present().is_none()) {
            return Err(pair.refuse("one of its items is empty"));
        }
        let replaces = matches!(rule, ListRule::ReplaceBy(_));
        let mut positions = HashMap::new();
        let remember = |positions: &mut HashMap<String, usize>, item: &Value, position| {
            for key in keys(shape, rule, item) {
                let known = positions.entry(key).or_insert(position);
                *known = if replaces { position } else { position.min(*known) };
            }
        };
        for (position, item) in items.iter().enumerate() {
            remember(&mut positions, item, position);
        }

        for item in right.items() {
            let found = keys(shape, rule, item).next().and_then(|key| positions.get(&key).copied());
            // An item that finds no partner, or has no key, is appended.
            let position = found.unwrap_or(items.len());
            match items.get(position) {
                None => items.push(item.clone()),
                Some(old) if replaces => items[position] = item.replacing(Some(old)),
                Some(old) => {
                    let path = pair.path.index(position);
                    let merged = self.merge(pair.inner(shape, Some(old), Some(item), &path), false)?;
                    items[position] = merged.unwrap_or_else(|| old.clone());
                }
            }
            if !replaces {
                remember(&mut positions, &items[position], position);
            }
        }
        Ok(Some(pair.left.unwrap_or(right).with(Data::List(items))))
    }
}

/// What a later item may find this one by. The first is also what it looks for.
fn keys(shape: &'static Shape, rule: ListRule, item: &Value) -> impl Iterator<Item = String> {
    let field = |name| shape.field(name).map(|(position, _)| Shaped::new(shape, Some(item)).field(position));
    let keys = match rule {
        ListRule::MergeBy(name) | ListRule::ReplaceBy(name) => [field(name).map(text), None],
        _ => {
            // A device with both is looked for by its name alone, but can be found by either.
            let interface =
                field("interface").filter(|name| !name.is_zero()).map(|name| format!("name {}", text(name)));
            [interface, field("deviceSelector").and_then(selector_key)]
        }
    };
    keys.into_iter().flatten()
}

/// Talos compares `physical` by its address in memory, so a selector that sets it equals no other.
fn selector_key(selector: Shaped<'_>) -> Option<String> {
    let is_comparable = selector.value?.field(selector.shape, "physical").is_none();
    let fields = (0..selector.shape.fields().len()).map(|position| text(selector.field(position)));
    is_comparable.then(|| format!("selector {:?}", fields.collect::<Vec<_>>()))
}

fn text(scalar: Shaped<'_>) -> String {
    match scalar.form() {
        Form::Scalar(text, _) => text.into_owned(),
        _ => String::new(),
    }
}
