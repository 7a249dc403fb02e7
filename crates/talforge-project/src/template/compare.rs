//! `==`, `<` and `in`.
//!
//! MiniJinja orders any two values: all text by its characters, which puts v1.13 before v1.9, and values of different
//! types by their type. Here versions and numbers are compared as such, and what has no order is an error.

use std::cmp::Ordering;

use minijinja::value::ValueKind;
use minijinja::{Error, State, Value};

use super::values::{self, Spelled};
use super::{charge, context, failure};

/// The operator that a test such as `eq` stands for. An operator stands for itself.
pub(super) fn operator(name: &str) -> Option<&'static str> {
    Some(match name {
        "==" | "eq" | "equalto" => "==",
        "!=" | "ne" => "!=",
        "<" | "lt" | "lessthan" => "<",
        "<=" | "le" => "<=",
        ">" | "gt" | "greaterthan" => ">",
        ">=" | "ge" => ">=",
        "in" => "in",
        "not in" => "not in",
        _ => return None,
    })
}

pub(super) fn holds(state: &State, left: &Value, operator: &str, right: &Value) -> Result<bool, Error> {
    Ok(match operator {
        "==" => is_equal(state, left, right, 0)?,
        "!=" => !is_equal(state, left, right, 0)?,
        "<" => order(state, left, right, 0)?.is_lt(),
        "<=" => order(state, left, right, 0)?.is_le(),
        ">" => order(state, left, right, 0)?.is_gt(),
        ">=" => order(state, left, right, 0)?.is_ge(),
        "in" => contains(state, right, left)?,
        _ => !contains(state, right, left)?,
    })
}

fn is_spelled(value: &Value) -> bool {
    value.downcast_object_ref::<Spelled>().is_some()
}

fn is_numeric(value: &Value) -> bool {
    value.is_number() || is_spelled(value)
}

fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

fn operands(state: &State, left: &Value, right: &Value, depth: usize) -> Result<(Value, Value), Error> {
    values::require_defined(state, left)?;
    values::require_defined(state, right)?;
    let (left, right) = (values::unblocked(left)?, values::unblocked(right)?);
    values::descend(state, &left, depth)?;
    Ok((left, right))
}

fn is_equal(state: &State, left: &Value, right: &Value, depth: usize) -> Result<bool, Error> {
    let (left, right) = operands(state, left, right, depth)?;
    if is_numeric(&left) && is_numeric(&right) {
        // Two spellings that are alike need no reading, which `010` would not have.
        if is_spelled(&left) && is_spelled(&right) && left == right {
            return Ok(true);
        }
        return Ok(values::number(&left)? == values::number(&right)?);
    }
    let pairs: Vec<(Value, Value)> = if is_list(&left) && is_list(&right) && left.is_tuple() == right.is_tuple() {
        let (left, right) = (values::items(state, &left)?, values::items(state, &right)?);
        if left.len() != right.len() {
            return Ok(false);
        }
        left.into_iter().zip(right).collect()
    } else if [&left, &right].iter().all(|side| side.kind() == ValueKind::Map && !context::is_node(side)) {
        let mut pairs = Vec::new();
        for key in values::items(state, &left)? {
            let Some(other) = right.as_object().and_then(|map| map.get_value(&key)) else { return Ok(false) };
            pairs.push((left.get_item(&key)?, other));
        }
        if right.len() != Some(pairs.len()) {
            return Ok(false);
        }
        pairs
    } else {
        return Ok(values::flat(&left)? == values::flat(&right)?);
    };
    for (left, right) in pairs {
        if !is_equal(state, &left, &right, depth + 1)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn contains(state: &State, container: &Value, wanted: &Value) -> Result<bool, Error> {
    values::require_defined(state, container)?;
    values::require_defined(state, wanted)?;
    let container = values::flat(container)?;
    if let Some(text) = container.as_str() {
        charge(state, 0, text.len())?;
        return Ok(text.contains(values::text(state, wanted)?.as_str().unwrap_or_default()));
    }
    match container.as_object() {
        Some(map) if container.kind() == ValueKind::Map => Ok(map.get_value(&values::flat(wanted)?).is_some()),
        Some(_) if is_list(&container) => {
            // `map(attribute=...)` leaves an undefined value for an item that lacks the attribute.
            for item in container.try_iter()? {
                if !item.is_undefined() && is_equal(state, wanted, &item, 0)? {
                    return Ok(true);
                }
            }
            Ok(false)
        }
        _ if container.is_undefined() => Ok(false),
        _ => Err(failure(format!("`in` cannot search a value of type {}", container.kind()))),
    }
}

pub(super) fn order(state: &State, left: &Value, right: &Value, depth: usize) -> Result<Ordering, Error> {
    let (left, right) = operands(state, left, right, depth)?;
    if is_list(&left) && is_list(&right) {
        let (left, right) = (values::items(state, &left)?, values::items(state, &right)?);
        for (left, right) in left.iter().zip(&right) {
            let ordering = order(state, left, right, depth + 1)?;
            if ordering.is_ne() {
                return Ok(ordering);
            }
        }
        return Ok(left.len().cmp(&right.len()));
    }
    let is_text = |value: &Value| value.kind() == ValueKind::String;
    let is_written = |value: &Value| is_text(value) || is_spelled(value);
    let as_versions = || Some(version(&left.to_string())?.cmp(&version(&right.to_string())?));
    let decimals = || Some((left.to_string().parse::<f64>().ok()?, right.to_string().parse::<f64>().ok()?));
    // Below 1 a number is a share far more often than a version. Above it, 1.10 may well come after 1.9.
    let are_shares = || decimals().is_some_and(|(left, right)| left < 1.0 && right < 1.0);
    let (ordering, rival) = if is_numeric(&left) && is_numeric(&right) {
        let may_be_versions = (is_spelled(&left) || is_spelled(&right)) && !are_shares();
        (values::number(&left)?.cmp(&values::number(&right)?), may_be_versions.then(as_versions).flatten())
    } else if let (true, Some(ordering)) = (is_written(&left) && is_written(&right), as_versions()) {
        (ordering, are_shares().then(decimals).flatten().map(|(left, right)| left.total_cmp(&right)))
    } else if is_text(&left) && is_text(&right) || left.kind() == ValueKind::Bool && right.kind() == ValueKind::Bool {
        (left.cmp(&right), None)
    } else {
        let kind = |value: &Value| if is_spelled(value) { ValueKind::Number } else { value.kind() };
        return Err(failure(format!(
            "values of type {} and {} have no order; write a version in quotes, or make a number with `| int`",
            kind(&left),
            kind(&right)
        )));
    };
    if rival.is_some_and(|rival| rival != ordering) {
        return Err(failure(
            "these are in one order as numbers and in another as versions; write `| float` for numbers, \
             or put `'v' ~` before versions",
        ));
    }
    Ok(ordering)
}

/// A key that sorts as the version does, for text such as `v1.13`, `1.35.4` or `v1.14.0-rc.1`. Without the `v` it takes
/// two or three numbers, so that neither a plain number nor an IP address is one.
pub(super) fn version(text: &str) -> Option<Value> {
    let bare = text.strip_prefix('v').unwrap_or(text);
    let (release, suffix) = bare.split_once('-').map_or((bare, None), |(release, suffix)| (release, Some(suffix)));
    let number = |part: &str| part.parse::<u64>().ok();
    let numbers: Vec<u64> = release.split('.').map(number).collect::<Option<_>>()?;
    let least = if bare.len() < text.len() && suffix.is_none() { 1 } else { 2 };
    if !(least..=3).contains(&numbers.len()) {
        return None;
    }
    // A pre-release comes before its release.
    let words = suffix.into_iter().flat_map(|suffix| suffix.split('.'));
    let words: Vec<Value> = words.map(|word| number(word).map_or_else(|| word.into(), Value::from)).collect();
    Some(vec![Value::from(numbers), suffix.is_none().into(), words.into()].into())
}
