//! Regular expressions as Go reads them, which is how SOPS's settings are written.

use std::fmt::Write;

use regex::{Regex, RegexBuilder};

#[derive(Clone, Debug)]
pub struct Pattern {
    written: String,
    regex: Regex,
}

impl Pattern {
    /// None if it is no regular expression.
    pub fn new(written: &str) -> Option<Self> {
        let regex = RegexBuilder::new(&translate(written)?).octal(true).build().ok()?;
        Some(Self { written: written.to_owned(), regex })
    }

    pub fn as_str(&self) -> &str {
        &self.written
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }
}

/// The same expression for the regex crate, which gives a meaning to more characters and has wider classes.
fn translate(mut rest: &str) -> Option<String> {
    let mut out = String::new();
    while !rest.is_empty() {
        if let Some(quoted) = rest.strip_prefix(r"\Q") {
            let (text, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            out += &regex::escape(text);
            rest = after;
            continue;
        }
        match take(&mut rest)? {
            '\\' => out += &escape(&mut rest)?,
            '[' => out += &class(&mut rest)?,
            '{' if !starts_count(rest) => out += r"\{",
            other => out.push(other),
        }
    }
    Some(out)
}

fn take(rest: &mut &str) -> Option<char> {
    let first = rest.chars().next()?;
    *rest = &rest[first.len_utf8()..];
    Some(first)
}

/// Whether a `{` before this repeats something, as in `{2}`, `{2,}` and `{2,3}`.
fn starts_count(rest: &str) -> bool {
    let Some((count, _)) = rest.split_once('}') else { return false };
    let (least, most) = count.split_once(',').unwrap_or((count, ""));
    !least.is_empty() && least.chars().chain(most.chars()).all(|digit| digit.is_ascii_digit())
}

/// What follows a backslash.
fn escape(rest: &mut &str) -> Option<String> {
    Some(match take(rest)? {
        'd' => "[0-9]".into(),
        'D' => "[^0-9]".into(),
        'w' => "[[:word:]]".into(),
        'W' => "[[:^word:]]".into(),
        's' => r"[\t\n\f\r ]".into(),
        'S' => r"[^\t\n\f\r ]".into(),
        letter @ ('b' | 'B') => format!(r"(?-u:\{letter})"),
        letter @ ('p' | 'P' | 'x') if rest.starts_with('{') => {
            let (name, after) = rest[1..].split_once('}')?;
            *rest = after;
            match name.strip_prefix('^') {
                Some(name) => format!(r"[^\{letter}{{{name}}}]"),
                None => format!(r"\{letter}{{{name}}}"),
            }
        }
        other if other.is_alphanumeric() => format!(r"\{other}"),
        other => literal(other),
    })
}

/// What follows a `[`. In Go a class holds no other class, and a `-` that can make no range is itself.
fn class(rest: &mut &str) -> Option<String> {
    let mut out = String::from("[");
    if rest.starts_with('^') {
        out.extend(take(rest));
    }
    loop {
        let low = member(rest)?;
        out += &low;
        if !low.starts_with('[') && rest.starts_with('-') && !rest.starts_with("-]") {
            take(rest);
            write!(out, "-{}", member(rest)?).ok()?;
        }
        if let Some(after) = rest.strip_prefix(']') {
            *rest = after;
            return Some(out + "]");
        }
    }
}

fn member(rest: &mut &str) -> Option<String> {
    if let Some((name, after)) = rest.strip_prefix("[:").and_then(|named| named.split_once(":]")) {
        *rest = after;
        return Some(format!("[:{name}:]"));
    }
    match take(rest)? {
        '\\' => escape(rest),
        other => Some(literal(other)),
    }
}

fn literal(character: char) -> String {
    regex::escape(&character.to_string())
}
