//! The filters that look into each item of a list.

use minijinja::value::{Kwargs, ValueKind, from_args};
use minijinja::{Error, ErrorKind, State, Value};

use super::{all_flat, builtin};
use crate::template::attributes::ATTRIBUTES;
use crate::template::{charge, compare, context, failure, values};

pub(super) fn apply(state: &mut State, name: &str, list: &Value, args: &[Value]) -> Result<Value, Error> {
    if name == "chain" {
        return chain(state, list, args);
    }
    let items = values::items(state, list)?;
    let (positional, named): (&[Value], Kwargs) = from_args(args)?;
    let attribute: Option<Value> = named.peek::<Option<Value>>("attribute").ok().flatten();
    match (name, positional) {
        // MiniJinja would call its own filter or test of that name.
        ("map", [_, ..]) => builtin(state, name, items.into(), &[&["apply".into()], args].concat()),
        ("select" | "reject", [_, ..]) => builtin(state, name, items.into(), &[&["passes".into()], args].concat()),
        ("selectattr" | "rejectattr", [path, test @ ..]) => {
            let may_lack = matches!(test.first().and_then(Value::as_str), Some("defined" | "undefined"));
            check_attribute(&items, path, may_lack)?;
            let route: &[Value] = if test.is_empty() { &[] } else { &["passes".into()] };
            builtin(state, name, items.into(), &[&[values::flat(path)?], route, test].concat())
        }
        ("map" | "groupby", _) => {
            if let Some(path) = attribute.as_ref().or(positional.first()) {
                check_attribute(&items, path, named.has("default"))?;
                let is_block = |item: &Value| lookup(item, path).downcast_object_ref::<super::Block>().is_some();
                if name == "groupby" && items.iter().any(is_block) {
                    return Err(failure(
                        "`groupby` cannot group by what a macro or block gave; make that plain text with `[:]`",
                    ));
                }
            }
            builtin(state, name, items.into(), &all_flat(args)?)
        }
        ("sum", _) => {
            let keys = keys(state, &items, attribute.as_ref().or(positional.first().filter(|path| !path.is_none())))?;
            let numbers = keys.iter().map(values::number).collect::<Result<Vec<_>, _>>()?;
            let start = positional.get(1).cloned().or(named.get("start")?).unwrap_or_else(|| 0.into());
            builtin(state, name, numbers.into(), &[().into(), values::number(&start)?])
        }
        ("sort" | "min" | "max" | "unique", []) => by_keys(state, name, items, attribute.as_ref(), &named, args),
        _ => builtin(state, name, items.into(), args),
    }
}

/// MiniJinja's result keeps its arguments, and would grow deeper each time that it is chained again.
fn chain(state: &mut State, list: &Value, args: &[Value]) -> Result<Value, Error> {
    values::require_defined(state, list)?;
    args.iter().try_for_each(|arg| values::require_defined(state, arg))?;
    let chained = builtin(state, "chain", values::flat(list)?, &all_flat(args)?)?;
    let items = values::items(state, &chained)?;
    if chained.kind() != ValueKind::Map {
        return Ok(items.into());
    }
    Ok(Value::from_pairs(items.into_iter().map(|key| (key.clone(), chained.get_item(&key).unwrap_or_default()))))
}

/// The value at a dotted path, as MiniJinja's filters find it.
fn lookup(item: &Value, path: &Value) -> Value {
    let step = |value: Value, name: &str| match name.parse() {
        Ok(index) => value.get_item_by_index(index),
        Err(_) => value.get_attr(name),
    };
    path.to_string().split('.').try_fold(item.clone(), step).unwrap_or_default()
}

/// An attribute that no item has is taken for a slip, since the filter would otherwise find nothing and say nothing.
/// `may_lack`: the template has said what is to happen without it. Even then, a node's attributes are known.
fn check_attribute(items: &[Value], path: &Value, may_lack: bool) -> Result<(), Error> {
    let text = path.to_string();
    let undefined = |detail: String| Err(Error::new(ErrorKind::UndefinedError, detail));
    if items.first().is_some_and(context::is_node) {
        let first = text.split('.').next().unwrap_or_default();
        if !ATTRIBUTES.iter().any(|(name, _)| *name == first) {
            return undefined(format!("`node.{first}` is undefined"));
        }
        if first == text {
            return Ok(());
        }
    }
    if may_lack || items.is_empty() || items.iter().any(|item| !lookup(item, path).is_undefined()) {
        return Ok(());
    }
    undefined(format!("no item of the list has `{text}`"))
}

/// The items, or the attribute of each. Each must be there.
pub(super) fn keys(state: &State, items: &[Value], attribute: Option<&Value>) -> Result<Vec<Value>, Error> {
    let Some(path) = attribute else {
        items.iter().try_for_each(|item| values::require_defined(state, item))?;
        return Ok(items.to_vec());
    };
    check_attribute(items, path, false)?;
    charge(state, items.len(), 0)?;
    let keys: Vec<Value> = items.iter().map(|item| lookup(item, path)).collect();
    if keys.iter().any(Value::is_undefined) {
        return Err(Error::new(ErrorKind::UndefinedError, format!("an item of the list has no `{path}`")));
    }
    Ok(keys)
}

/// Runs a filter that compares items, on keys that MiniJinja puts in the order that `<` has here.
fn by_keys(
    state: &mut State,
    name: &str,
    items: Vec<Value>,
    attribute: Option<&Value>,
    named: &Kwargs,
    args: &[Value],
) -> Result<Value, Error> {
    // `sort` takes several attributes, with commas between them.
    let paths: Vec<Option<Value>> = match attribute.map(Value::to_string) {
        Some(paths) => paths.split(',').map(|path| Some(path.trim().into())).collect(),
        None => vec![None],
    };
    let mut columns = Vec::new();
    let mut is_special = false;
    for path in &paths {
        let column = match path {
            // Items without the attribute come first, and count as one.
            Some(path) => {
                check_attribute(&items, path, false)?;
                items.iter().map(|item| lookup(item, path)).collect()
            }
            None => keys(state, &items, None)?,
        };
        let converted = sort_keys(state, name, &column)?;
        is_special |= converted.is_some();
        columns.push(converted.unwrap_or(column));
    }
    if !is_special {
        return builtin(state, name, items.into(), args);
    }
    let row =
        |(index, item): (usize, Value)| Value::from_iter(columns.iter().map(|keys| keys[index].clone()).chain([item]));
    let rows: Vec<Value> = items.into_iter().enumerate().map(row).collect();
    let positions: Vec<String> = (0..paths.len()).map(|position| position.to_string()).collect();
    let others = named.args().filter(|&key| key != "attribute").map(|key| Ok((key, named.peek::<Value>(key)?)));
    let named = others.chain([Ok(("attribute", positions.join(",").into()))]).collect::<Result<Kwargs, Error>>()?;
    let result = builtin(state, name, rows.into(), &[named.into()])?;
    let item = |row: Value| row.get_item_by_index(paths.len());
    if matches!(name, "min" | "max") { item(result) } else { result.try_iter()?.map(item).collect() }
}

/// None if MiniJinja can compare the keys as they are.
fn sort_keys(state: &State, name: &str, keys: &[Value]) -> Result<Option<Vec<Value>>, Error> {
    let has_objects = keys.iter().any(|key| key.kind() == ValueKind::Plain);
    let flat = all_flat(keys)?;
    if name == "unique" {
        return Ok(has_objects.then_some(flat));
    }
    let numbers: Option<Vec<Value>> =
        keys.iter().map(|key| values::number(key).ok().filter(Value::is_number)).collect();
    let versions: Option<Vec<Value>> = flat.iter().map(|key| compare::version(key.as_str()?)).collect();
    let converted = match (numbers, versions) {
        _ if keys.is_empty() => return Ok(None),
        (Some(_), _) | (None, None) if !has_objects => return Ok(None),
        (Some(converted), _) | (None, Some(converted)) => converted,
        (None, None) => flat,
    };
    // Neighbours in the result must have an order that is beyond doubt.
    let mut sorted: Vec<(&Value, &Value)> = converted.iter().zip(keys).collect();
    sorted.sort_by_key(|(converted, _)| *converted);
    for pair in sorted.windows(2) {
        compare::order(state, pair[0].1, pair[1].1, 0)?;
    }
    Ok(Some(converted))
}
