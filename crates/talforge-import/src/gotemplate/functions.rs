//! The functions of Go's templates, and those of Sprig whose result depends on their arguments alone.

use std::cmp::Ordering;

use regex::Regex;
use sha2::{Digest, Sha256};
use talforge_config::go::base64;

use super::run::MAX_OUTPUT;
use super::value::Value::{self, Bool, Int, List, Map, Nil, Text};
use super::{Environment, semver};

/// The longest list that `until` and `untilStep` make.
const MAX_ITEMS: usize = 100_000;

/// A piped value is the last argument. A call that is not known here fails, so that the patch is reported as not
/// carried over.
pub fn call(name: &str, arguments: &[Value], environment: Environment) -> Result<Value, String> {
    let value = match (name, arguments) {
        ("env", [Text(variable)]) => Some(Text(environment(variable).unwrap_or_default())),
        ("fail", [_]) => return Err("it calls `fail`".into()),
        _ => [logic, numbers, text, encodings, lists, maps].iter().find_map(|family| family(name, arguments)),
    };
    match value {
        Some(value) if size(&value) <= MAX_OUTPUT => Ok(value),
        Some(_) => Err(format!("`{name}` gives too much")),
        None => Err(format!("talforge cannot run `{name}` with these arguments")),
    }
}

/// Roughly its bytes in memory. Without a limit on it, a loop could double a value until memory ran out.
fn size(value: &Value) -> usize {
    match value {
        Text(text) => text.len(),
        List(items) => items.iter().map(|item| 32 + size(item)).sum(),
        _ => value.entries().into_iter().flatten().map(|(key, value)| 32 + key.len() + size(value)).sum(),
    }
}

fn order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Int(left), Int(right)) => Some(left.cmp(right)),
        (Value::Float(left), Value::Float(right)) => left.partial_cmp(right),
        (Text(left), Text(right)) => Some(left.cmp(right)),
        _ => None,
    }
}

fn kind(value: &Value) -> &'static str {
    match value {
        Nil => "invalid",
        Bool(_) => "bool",
        Int(_) => "int",
        Value::Float(_) => "float64",
        Text(_) => "string",
        List(_) => "slice",
        Map(_) | Value::Config(_) => "map",
    }
}

fn logic(name: &str, arguments: &[Value]) -> Option<Value> {
    Some(match (name, arguments) {
        // The runner has already stopped at the argument that decides.
        ("and" | "or", [.., last]) => last.clone(),
        ("not" | "empty", [value]) => Bool(!value.is_true()),
        ("eq", [left, others @ ..]) => Bool(others.contains(left)),
        ("ne", [left, right]) => Bool(left != right),
        ("lt", [left, right]) => Bool(order(left, right)?.is_lt()),
        ("le", [left, right]) => Bool(order(left, right)?.is_le()),
        ("gt", [left, right]) => Bool(order(left, right)?.is_gt()),
        ("ge", [left, right]) => Bool(order(left, right)?.is_ge()),
        ("default", [fallback, given @ ..]) => given.iter().find(|value| value.is_true()).unwrap_or(fallback).clone(),
        ("coalesce", _) => arguments.iter().find(|value| value.is_true()).unwrap_or(&Nil).clone(),
        ("all", _) => Bool(arguments.iter().all(Value::is_true)),
        ("any", _) => Bool(arguments.iter().any(Value::is_true)),
        ("ternary", [yes, no, Bool(test)]) => if *test { yes } else { no }.clone(),
        ("kindOf", [value]) => kind(value).into(),
        ("kindIs", [Text(wanted), value]) => Bool(kind(value) == wanted),
        ("semverCompare", [Text(constraint), Text(version)]) => Bool(semver::satisfies(version, constraint)?),
        _ => return None,
    })
}

fn numbers(name: &str, arguments: &[Value]) -> Option<Value> {
    let numbers: Vec<i64> = arguments.iter().map(Value::to_int).collect();
    let count = |from: i64, to: i64, step: i64| {
        // A step of 0, or one that leads away from `to`, gives no number at all.
        let is_short = |number: &i64| if step < 0 { *number > to } else { step > 0 && *number < to };
        let steps = std::iter::successors(Some(from), |number| number.checked_add(step));
        let items: Vec<Value> = steps.take_while(is_short).take(MAX_ITEMS + 1).map(Int).collect();
        (items.len() <= MAX_ITEMS).then_some(List(items))
    };
    Some(Int(match (name, numbers.as_slice()) {
        ("atoi", [_]) => arguments.first()?.to_string().parse().unwrap_or(0),
        ("int" | "int64", [number]) => *number,
        ("add1", [number]) => number.wrapping_add(1),
        ("add", all) => all.iter().fold(0, |sum, number| sum.wrapping_add(*number)),
        ("mul", all) => all.iter().fold(1, |product, number| product.wrapping_mul(*number)),
        ("sub", [left, right]) => left.wrapping_sub(*right),
        ("div", [left, right]) => left.checked_div(*right)?,
        ("mod", [left, right]) => left.checked_rem(*right)?,
        ("max", all) => *all.iter().max()?,
        ("min", all) => *all.iter().min()?,
        ("until", [to]) => return count(0, *to, to.signum()),
        ("untilStep", [from, to, step]) => return count(*from, *to, *step),
        _ => return None,
    }))
}

fn joined(values: &[Value], separator: &str, show: fn(String) -> String) -> String {
    let shown: Vec<String> =
        values.iter().filter(|value| **value != Nil).map(|value| show(value.to_string())).collect();
    shown.join(separator)
}

fn indent(width: i64, text: &str) -> Option<String> {
    let pad = " ".repeat(usize::try_from(width).ok().filter(|width| *width <= 256)?);
    Some(format!("{pad}{}", text.replace('\n', &format!("\n{pad}"))))
}

/// Sprig counts bytes, and a bound that is out of range stands for that end. None if a character would be cut.
fn substring(text: &str, from: i64, to: i64) -> Option<String> {
    let end = usize::try_from(to).map_or(text.len(), |to| to.min(text.len()));
    text.get(usize::try_from(from).unwrap_or(0)..end).map(str::to_owned)
}

fn capitalized(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// Go's `%q`, but that of the characters beyond ASCII it escapes only controls and spaces.
fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        let code = u32::from(character);
        match "\"\\\x07\x08\x0c\n\r\t\x0b".find(character) {
            Some(index) => quoted.extend(['\\', char::from(b"\"\\abfnrtv"[index])]),
            None if character.is_ascii_control() => quoted += &format!("\\x{code:02x}"),
            None if !character.is_ascii() && (character.is_control() || character.is_whitespace()) => {
                quoted += &format!("\\u{code:04x}")
            }
            None => quoted.push(character),
        }
    }
    quoted + "\""
}

/// Go's `path.Dir`, which also resolves `.` and `..` and drops repeated slashes.
fn directory(path: &str) -> String {
    let is_absolute = path.starts_with('/');
    let mut names = Vec::new();
    for name in path.rsplit_once('/').map_or("", |(parent, _)| parent).split('/') {
        match name {
            "" | "." => {}
            ".." if is_absolute || names.last().is_some_and(|last| *last != "..") => drop(names.pop()),
            name => names.push(name),
        }
    }
    match names.join("/") {
        names if is_absolute => format!("/{names}"),
        names if names.is_empty() => ".".into(),
        names => names,
    }
}

/// Whether `count` copies of `text` stay within the limit. It is asked first, so that they are never allocated.
fn fits(count: usize, text: &str) -> bool {
    count.saturating_mul(text.len()) <= MAX_OUTPUT
}

fn text(name: &str, arguments: &[Value]) -> Option<Value> {
    let split = |text: &str, separator: &str| -> Vec<Value> {
        // An empty separator splits between characters. Rust would add an empty piece at each end.
        text.split(separator).filter(|piece| !(separator.is_empty() && piece.is_empty())).map(Value::from).collect()
    };
    Some(Text(match (name, arguments) {
        ("printf", [Text(format), values @ ..]) => printf(format, values)?,
        ("print", _) => print(arguments),
        ("println", _) => arguments.iter().map(Value::to_string).collect::<Vec<_>>().join(" ") + "\n",
        ("cat", _) => joined(arguments, " ", |text| text),
        ("toString", [value]) => value.to_string(),
        ("quote", _) => joined(arguments, " ", |text| quoted(&text)),
        ("squote", _) => joined(arguments, " ", |text| format!("'{text}'")),
        ("join", [Text(separator), List(items)]) if fits(items.len(), separator) => {
            joined(items, separator, |text| text)
        }
        ("upper", [Text(text)]) => text.to_uppercase(),
        ("lower", [Text(text)]) => text.to_lowercase(),
        ("title", [Text(text)]) => {
            text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_').map(capitalized).collect()
        }
        ("trim", [Text(text)]) => text.trim().into(),
        ("nospace", [Text(text)]) => text.split_whitespace().collect(),
        ("trimAll", [Text(set), Text(text)]) => text.trim_matches(|c| set.contains(c)).into(),
        ("trimPrefix", [Text(prefix), Text(text)]) => text.strip_prefix(prefix).unwrap_or(text).into(),
        ("trimSuffix", [Text(suffix), Text(text)]) => text.strip_suffix(suffix).unwrap_or(text).into(),
        ("replace", [Text(old), Text(new), Text(text)]) if fits(text.matches(old).count(), new) => {
            text.replace(old, new)
        }
        ("repeat", [Int(count), Text(text)]) => text.repeat(usize::try_from(*count).ok().filter(|n| fits(*n, text))?),
        ("substr", [Int(from), Int(to), Text(text)]) => substring(text, *from, *to)?,
        ("trunc", [Int(count @ 0..), Text(text)]) => substring(text, 0, *count)?,
        ("trunc", [Int(count), Text(text)]) => substring(text, i64::try_from(text.len()).ok()? + count, -1)?,
        ("indent", [Int(width), Text(text)]) => indent(*width, text)?,
        ("nindent", [Int(width), Text(text)]) => format!("\n{}", indent(*width, text)?),
        ("base", [Text(path)]) if path.is_empty() => ".".into(),
        ("base", [Text(path)]) => path.rsplit('/').find(|name| !name.is_empty()).unwrap_or("/").into(),
        ("dir", [Text(path)]) => directory(path),
        ("contains", [Text(part), Text(text)]) => return Some(Bool(text.contains(part))),
        ("hasPrefix", [Text(prefix), Text(text)]) => return Some(Bool(text.starts_with(prefix))),
        ("hasSuffix", [Text(suffix), Text(text)]) => return Some(Bool(text.ends_with(suffix))),
        ("splitList", [Text(separator), Text(text)]) => return Some(List(split(text, separator))),
        ("split", [Text(separator), Text(text)]) => {
            return Some(Value::map((0..).map(|index| format!("_{index}")).zip(split(text, separator))));
        }
        ("regexMatch", [Text(pattern), Text(text)]) => return Some(Bool(Regex::new(pattern).ok()?.is_match(text))),
        ("regexFind", [Text(pattern), Text(text)]) => {
            Regex::new(pattern).ok()?.find(text).map_or("", |m| m.as_str()).into()
        }
        ("regexReplaceAll", [Text(pattern), Text(text), Text(new)]) if fits(text.len(), new) => {
            Regex::new(pattern).ok()?.replace_all(text, new).into()
        }
        ("regexSplit", [Text(pattern), Text(text), Int(limit)]) => {
            let limit = usize::try_from(*limit).unwrap_or(usize::MAX);
            return Some(List(Regex::new(pattern).ok()?.splitn(text, limit).map(Value::from).collect()));
        }
        _ => return None,
    }))
}

/// Go puts a space between two operands unless one of them is a string.
fn print(values: &[Value]) -> String {
    let (mut text, mut after_text) = (String::new(), true);
    for value in values {
        let is_text = matches!(value, Text(_));
        text += if after_text || is_text { "" } else { " " };
        text += &value.to_string();
        after_text = is_text;
    }
    text
}

/// None for a verb or flag that is not known here, and where Go would print a complaint such as `%!d(string=a)`.
fn printf(format: &str, values: &[Value]) -> Option<String> {
    let (mut text, mut rest, mut values) = (String::new(), format, values.iter());
    while let Some((before, directive)) = rest.split_once('%') {
        let (flags, tail) = directive.split_at(directive.find(|c: char| !c.is_ascii_digit())?);
        let (verb, tail) = tail.split_at_checked(1)?;
        let value = if verb == "%" { &Nil } else { values.next()? };
        let shown = match (verb, value) {
            ("%", _) => "%".into(),
            ("v", value) | ("s", value @ Text(_)) | ("d", value @ Int(_)) | ("t", value @ Bool(_)) => value.to_string(),
            ("q", Text(text)) => quoted(text),
            ("x", Int(number @ 0..)) => format!("{number:x}"),
            ("X", Int(number @ 0..)) => format!("{number:X}"),
            _ => return None,
        };
        let width = if flags.is_empty() { 0 } else { flags.parse::<u8>().ok()? };
        let missing = usize::from(width).saturating_sub(shown.chars().count());
        text += before;
        text += &match shown.strip_prefix('-') {
            _ if !flags.starts_with('0') => " ".repeat(missing) + &shown,
            Some(digits) if !matches!(value, Text(_)) => format!("-{}{digits}", "0".repeat(missing)),
            _ => "0".repeat(missing) + &shown,
        };
        rest = tail;
    }
    values.next().is_none().then(|| text + rest)
}

fn encodings(name: &str, arguments: &[Value]) -> Option<Value> {
    let escaped = |json: String| json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    Some(Text(match (name, arguments) {
        ("b64enc", [Text(text)]) => base64::encode(text),
        ("b64dec", [Text(text)]) => String::from_utf8(base64::decode(text)?).ok()?,
        ("sha256sum", [Text(text)]) => hex::encode(Sha256::digest(text)),
        ("toJson" | "mustToJson", [value]) => escaped(value.to_json().to_string()),
        ("toRawJson", [value]) => value.to_json().to_string(),
        ("toPrettyJson", [value]) => escaped(serde_json::to_string_pretty(&value.to_json()).ok()?),
        ("fromJson" | "mustFromJson", [Text(text)]) => {
            return Some(Value::from_json(&serde_json::from_str(text).ok()?, Map).with_floats());
        }
        _ => return None,
    }))
}

fn lists(name: &str, arguments: &[Value]) -> Option<Value> {
    let index = |number: &i64| usize::try_from(*number).ok();
    let length = |count: usize| i64::try_from(count).ok().map(Int);
    Some(List(match (name, arguments) {
        ("list" | "tuple", items) => items.to_vec(),
        ("len", [List(items)]) => return length(items.len()),
        ("len", [Text(text)]) => return length(text.len()),
        ("len", [value]) => return length(value.entries()?.len()),
        ("first", [List(items)]) => return Some(items.first().unwrap_or(&Nil).clone()),
        ("last", [List(items)]) => return Some(items.last().unwrap_or(&Nil).clone()),
        ("has", [item, List(items)]) => return Some(Bool(items.contains(item))),
        ("has", [_, Nil]) => return Some(Bool(false)),
        ("rest", [List(items)]) => items.iter().skip(1).cloned().collect(),
        ("initial", [List(items)]) => items.split_last().map_or(Vec::new(), |(_, initial)| initial.to_vec()),
        ("slice", [List(items), Int(from)]) => items.get(index(from)?..)?.to_vec(),
        ("slice", [List(items), Int(from), Int(to)]) => items.get(index(from)?..index(to)?)?.to_vec(),
        ("append", [List(items), item]) => items.iter().chain([item]).cloned().collect(),
        ("prepend", [List(items), item]) => [item].into_iter().chain(items).cloned().collect(),
        ("reverse", [List(items)]) => items.iter().rev().cloned().collect(),
        ("compact", [List(items)]) => items.iter().filter(|item| item.is_true()).cloned().collect(),
        ("without", [List(items), unwanted @ ..]) => items.iter().filter(|i| !unwanted.contains(i)).cloned().collect(),
        ("uniq", [List(items)]) => {
            let mut seen = std::collections::HashSet::new();
            items.iter().filter(|item| seen.insert(item.to_json().to_string())).cloned().collect()
        }
        ("concat", all) => all.iter().try_fold(Vec::new(), |mut joined, list| {
            let List(items) = list else { return None };
            joined.extend(items.iter().cloned());
            Some(joined)
        })?,
        ("sortAlpha" | "toStrings", [List(items)]) => {
            let mut texts: Vec<String> = items.iter().filter(|item| **item != Nil).map(Value::to_string).collect();
            if name == "sortAlpha" {
                texts.sort();
            }
            texts.into_iter().map(Text).collect()
        }
        _ => return None,
    }))
}

fn maps(name: &str, arguments: &[Value]) -> Option<Value> {
    Some(match (name, arguments) {
        ("index", [value, keys @ ..]) => keys.iter().try_fold(value, index)?.clone(),
        // A last key without a value gets an empty text.
        ("dict", all) => {
            Value::map(all.chunks(2).map(|pair| (pair[0].to_string(), pair.get(1).cloned().unwrap_or("".into()))))
        }
        ("get", [map, Text(key)]) => map.entries()?.get(key).cloned().unwrap_or("".into()),
        ("hasKey", [map, Text(key)]) => Bool(map.entries()?.contains_key(key)),
        ("keys", [map]) => List(map.entries()?.keys().cloned().map(Text).collect()),
        ("values", [map]) => List(map.entries()?.values().cloned().collect()),
        ("pick" | "omit", [map, keys @ ..]) => {
            let mut entries = map.entries()?.clone();
            entries.retain(|key, _| keys.contains(&key.as_str().into()) == (name == "pick"));
            Map(entries)
        }
        ("dig", [keys @ .., fallback, map]) => {
            keys.iter().try_fold(map, |map, key| map.entries()?.get(&key.to_string())).unwrap_or(fallback).clone()
        }
        _ => return None,
    })
}

fn index<'a>(value: &'a Value, key: &Value) -> Option<&'a Value> {
    static EMPTY: Value = Text(String::new());
    match (value, key) {
        (List(items), Int(index)) => items.get(usize::try_from(*index).ok()?),
        (Map(entries), Text(key)) => Some(entries.get(key).unwrap_or(&Nil)),
        // The maps of a machine config hold strings, and one that is not set reads as an empty text.
        (Value::Config(entries), Text(key)) => Some(entries.get(key).unwrap_or(&EMPTY)),
        (Text(unset), Text(_)) if unset.is_empty() => Some(&EMPTY),
        _ => None,
    }
}
