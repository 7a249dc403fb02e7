//! The filters that make text.
//!
//! The text is always what MiniJinja's own filter makes of the whole. The filters that people use to fit a macro's
//! YAML into place also change each part of a block, so that the result can still be printed as structure.

use minijinja::value::{Kwargs, from_args};
use minijinja::{Error, State, Value};
use talforge_config::yaml::Node;

use super::{all_flat, builtin, lists};
use crate::template::block::{Block, Builder, Content, Part};
use crate::template::printed::{Form, Indent, Printed};
use crate::template::{charge, values};

pub(super) fn apply(state: &mut State, name: &str, value: Value, args: &[Value]) -> Result<Value, Error> {
    match name {
        "string" if value.downcast_object_ref::<Block>().is_some() => Ok(value),
        "pprint" => builtin(state, name, values::for_text(state, &value)?, args),
        "split" => builtin(state, name, values::text(state, &value)?, &all_flat(args)?),
        "tojson" => {
            let () = from_args(args)?;
            let mut builder = Builder::new();
            builder.part(state, Part::value(Printed::new(values::to_node(state, &value, 0)?, Form::Json)))?;
            Ok(builder.finish())
        }
        "join" => {
            let (separator, attribute, named): (Option<Value>, Option<Value>, Kwargs) = from_args(args)?;
            let separator = separator.or(named.get("d")?).unwrap_or_else(|| "".into());
            let attribute = attribute.or(named.get("attribute")?);
            named.assert_all_used()?;
            let items = lists::keys(state, &values::items(state, &value)?, attribute.as_ref())?;
            let pieces: Vec<Value> = items.into_iter().flat_map(|item| [separator.clone(), item]).skip(1).collect();
            join(state, &pieces)
        }
        _ => builtin(state, name, values::text(state, &value)?, &all_for_text(state, args)?),
    }
}

fn all_for_text(state: &State, args: &[Value]) -> Result<Vec<Value>, Error> {
    let convert = |arg: &Value| {
        if !arg.is_kwargs() {
            return values::for_text(state, arg);
        }
        let entry = |key: Value| Ok((key.to_string(), values::for_text(state, &arg.get_item(&key)?)?));
        arg.try_iter()?.map(entry).collect::<Result<Kwargs, Error>>().map(Value::from)
    };
    args.iter().map(convert).collect()
}

/// The pieces as one text, which is a block if any of them is.
pub(super) fn join(state: &State, pieces: &[Value]) -> Result<Value, Error> {
    if !pieces.iter().any(|piece| piece.downcast_object_ref::<Block>().is_some()) {
        let mut text = String::new();
        for piece in pieces {
            text.push_str(values::text(state, piece)?.as_str().unwrap_or_default());
        }
        return Ok(text.into());
    }
    let mut builder = Builder::new();
    for piece in pieces {
        match piece.downcast_object_ref::<Block>() {
            Some(block) => builder.block(state, block, None)?,
            // On a line of its own, an empty value would be a stray scalar between two blocks of YAML.
            None if piece.as_str() == Some("") && builder.ends_line() => {}
            None => builder.part(state, Part::string(values::text(state, piece)?.as_str().unwrap_or_default()))?,
        }
    }
    Ok(builder.finish())
}

/// `indent`, `trim`, `upper`, `lower` and `replace`.
pub(super) fn edit(state: &mut State, name: &str, value: &Value, args: &[Value]) -> Result<Value, Error> {
    let args = if name == "indent" { all_flat(args)? } else { all_for_text(state, args)? };
    let Some(block) = value.downcast_object_ref::<Block>() else {
        let text = values::text(state, value)?;
        let edited = builtin(state, name, text.clone(), &args)?;
        if name != "indent" {
            return Ok(edited);
        }
        let lines = Printed::new(Node::string(text.as_str().unwrap_or_default()), Form::Lines(indent_of(&args)?));
        return Block::value(state, Some(edited), vec![Part::value(lines)]);
    };
    let edited = block.text().ok().map(|text| builtin(state, name, text.clone(), &args)).transpose()?;
    let parts = single_lines(state, &block.parts)?;
    let parts = match name {
        "indent" => indented(state, parts, indent_of(&args)?)?,
        "trim" => trimmed(parts, args.first().and_then(Value::as_str)),
        "upper" => parts.into_iter().map(|part| changed(part, str::to_uppercase)).collect(),
        "lower" => parts.into_iter().map(|part| changed(part, str::to_lowercase)).collect(),
        _ => match replaced(state, block, parts, &args)? {
            Some(parts) => parts,
            None => return edited.ok_or_else(values::null_in_text),
        },
    };
    Block::value(state, edited, parts)
}

fn indent_of(args: &[Value]) -> Result<Indent, Error> {
    let (width, first, _, named): (Option<usize>, Option<bool>, Option<bool>, Kwargs) = from_args(args)?;
    Ok(Indent {
        width: width.or(named.get("width")?).unwrap_or(4),
        first: first.or(named.get("first")?).unwrap_or(false),
    })
}

/// The parts, with each line of an indented value as a part by itself.
fn single_lines(state: &State, parts: &[Part]) -> Result<Vec<Part>, Error> {
    let mut result = Vec::new();
    for part in parts {
        let lines = if let Content::Value(value) = &part.content { value.lines() } else { None };
        let Some(lines) = lines else {
            charge(state, 1, part.text().map_or(0, |text| text.len()))?;
            result.push(part.clone());
            continue;
        };
        for line in lines {
            charge(state, 4, line.text.len() + line.indent)?;
            result.push(Part { place: part.place, content: Content::Own(line.lead()) });
            if !line.text.is_empty() {
                result.push(Part { place: part.place, ..Part::string(line.text) });
            }
        }
    }
    Ok(result)
}

/// A value keeps its type unless its text changes.
fn changed(part: Part, change: impl Fn(&str) -> String) -> Part {
    let Some(text) = part.text() else { return part };
    let new = change(&text);
    match &part.content {
        _ if new == text => part,
        Content::Own(_) => Part { content: Content::Own(new), ..part },
        Content::Value(_) => Part { place: part.place, ..Part::string(&new) },
    }
}

/// A stretch of the own text of `part` that starts `offset` bytes in.
fn own_piece(part: &Part, offset: usize, text: &str) -> Part {
    Part { place: part.place.map(|place| place.after(offset)), content: Content::Own(text.to_owned()) }
}

/// Indents the template's own lines. Line breaks within a value stay as they are: no YAML parser sees them.
fn indented(state: &State, mut parts: Vec<Part>, indent: Indent) -> Result<Vec<Part>, Error> {
    parts.retain(|part| !matches!(&part.content, Content::Own(text) if text.is_empty()));
    if let Some(last) = parts.pop() {
        parts.push(changed(last, |text| text.strip_suffix('\n').unwrap_or(text).to_owned()));
    }
    let mut result = Vec::new();
    let mut starts_line = indent.first;
    for part in parts {
        let mut pieces = Vec::new();
        if let Content::Own(text) = &part.content {
            let mut offset = 0;
            for line in text.split_inclusive('\n') {
                pieces.push((own_piece(&part, offset, line), line == "\n", line.ends_with('\n')));
                offset += line.len();
            }
        } else {
            pieces.push((part, false, false));
        }
        for (piece, is_blank, ends_line) in pieces {
            if starts_line && !is_blank {
                charge(state, 2, indent.width)?;
                result.push(own_piece(&piece, 0, &" ".repeat(indent.width)));
            }
            result.push(piece);
            starts_line = ends_line;
        }
    }
    Ok(result)
}

fn trimmed(mut parts: Vec<Part>, characters: Option<&str>) -> Vec<Part> {
    let goes = |character: char| characters.map_or(character.is_whitespace(), |all| all.contains(character));
    let stays = |part: &Part| part.text().is_none_or(|text| !text.chars().all(goes));
    let (Some(first), Some(last)) = (parts.iter().position(stays), parts.iter().rposition(stays)) else {
        return Vec::new();
    };
    parts[last] = changed(parts[last].clone(), |text| text.trim_end_matches(goes).to_owned());
    parts[first] = match &parts[first].content {
        Content::Own(text) => {
            let rest = text.trim_start_matches(goes);
            own_piece(&parts[first], text.len() - rest.len(), rest)
        }
        Content::Value(_) => changed(parts[first].clone(), |text| text.trim_start_matches(goes).to_owned()),
    };
    parts.drain(first..=last).collect()
}

/// What is put in is a value, also within the template's own text. None if the parts cannot be changed one by one,
/// since a match spans two of them or only some matches count.
fn replaced(state: &State, block: &Block, parts: Vec<Part>, args: &[Value]) -> Result<Option<Vec<Part>>, Error> {
    let [from, to] = args else { return Ok(None) };
    let (from, to) = (from.to_string(), to.to_string());
    let matches = |text: &str| text.matches(&from).count();
    let in_parts: usize = parts.iter().filter_map(Part::text).map(|text| matches(&text)).sum();
    if from.is_empty() || block.text().is_ok_and(|whole| whole.as_str().map(matches) != Some(in_parts)) {
        return Ok(None);
    }
    charge(state, in_parts.saturating_mul(4), in_parts.saturating_mul(to.len()))?;
    let mut result = Vec::new();
    for part in parts {
        let Content::Own(text) = &part.content else {
            result.push(changed(part, |text| text.replace(&from, &to)));
            continue;
        };
        let mut offset = 0;
        for piece in text.split(&from) {
            if offset > 0 && !to.is_empty() {
                result.push(Part { place: part.place.map(|place| place.after(offset)), ..Part::string(&to) });
            }
            result.push(own_piece(&part, offset, piece));
            offset += piece.len() + from.len();
        }
    }
    Ok(Some(result))
}
