//! `talenv.yaml`, which talhelper reads as a dotenv file and not as YAML.

use std::collections::HashMap;

#[derive(Debug, PartialEq, Eq)]
pub struct Assignment {
    pub name: String,
    pub value: String,
    pub line: u32,
}

/// The error is the line that cannot be read.
pub fn parse(text: &str) -> Result<Vec<Assignment>, u32> {
    let mut assignments = Vec::new();
    let mut known = HashMap::new();
    let (mut rest, mut line) = (text, 1);
    while !rest.is_empty() {
        let (first, after) = rest.split_once('\n').unwrap_or((rest, ""));
        let next = if first == "---" || first.trim().is_empty() || first.trim_start().starts_with('#') {
            after
        } else {
            let (name, value, next) = assignment(rest, &known).ok_or(line)?;
            known.insert(name.to_owned(), value.clone());
            assignments.push(Assignment { name: name.into(), value, line });
            next
        };
        line += rest.bytes().take(rest.len() - next.len()).filter(|byte| *byte == b'\n').count() as u32;
        rest = next;
    }
    Ok(assignments)
}

fn assignment<'a>(text: &'a str, known: &HashMap<String, String>) -> Option<(&'a str, String, &'a str)> {
    let text = text.trim_start();
    let (name, rest) = text.strip_prefix("export ").unwrap_or(text).split_once([':', '='])?;
    if !name.chars().all(|c| c.is_alphanumeric() || "_. \t".contains(c)) {
        return None;
    }
    let rest = rest.trim_start_matches([' ', '\t']);
    let Some(quote) = rest.chars().next().filter(|first| ['"', '\''].contains(first)) else {
        let (value, rest) = rest.split_once('\n').unwrap_or((rest, ""));
        let value = value.get(..value.rfind(" #").max(value.rfind("\t#")).unwrap_or(value.len()))?;
        return Some((name.trim(), expand(value.trim(), known), rest));
    };
    let rest = rest.strip_prefix(quote)?;
    let (end, _) = rest.match_indices(quote).find(|(at, _)| !rest[..*at].ends_with('\\'))?;
    let (value, rest) = (rest[..end].trim_end_matches(quote), &rest[end + 1..]);
    Some((name.trim(), if quote == '"' { expand(&unescape(value), known) } else { value.into() }, rest))
}

fn unescape(text: &str) -> String {
    let (mut value, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next()).flatten() {
            None => value.push(character),
            Some('n') => value.push('\n'),
            Some('r') => value.push('\r'),
            Some('$') => value += "\\$",
            Some(other) => value.push(other),
        }
    }
    value
}

/// Only names in upper case are expanded, only from earlier lines of the file, and an unknown one is empty.
fn expand(text: &str, known: &HashMap<String, String>) -> String {
    let (mut value, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        let inner = after.strip_prefix('{').unwrap_or(after);
        let tail = inner.trim_start_matches(|c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
        let name = &inner[..inner.len() - tail.len()];
        value += before.strip_suffix('\\').unwrap_or(before);
        if name.is_empty() || before.ends_with('\\') {
            value.push('$');
            rest = after;
        } else {
            value += known.get(name).map_or("", String::as_str);
            rest = tail.strip_prefix('}').unwrap_or(tail);
        }
    }
    value + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_dotenv_reads_them() {
        let text = "---\n# note\nA: 1.10 # why\nexport B=\"x\\n${A}\"\nC: 'a$A' # kept\nD: $A-$a-$UNSET-\\$A\nE:\n";
        let values: Vec<_> =
            parse(text).unwrap().into_iter().map(|a| format!("{}:{}={}", a.line, a.name, a.value)).collect();
        assert_eq!(values, ["3:A=1.10", "4:B=x\n1.10", "5:C=a$A", "6:D=1.10-$a--$A", "7:E="]);
    }

    #[test]
    fn yaml_that_is_no_dotenv_is_refused_at_its_line() {
        assert_eq!(parse("A: 1\nLIST:\n  - a\nB: 2\n"), Err(3));
    }
}
