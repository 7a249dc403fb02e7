//! Reading the maps of `talforge.yaml`, and noting every mistake on the way.

use std::fmt::Display;
use std::str::FromStr;

use talforge_config::{Code, Diagnostic, Location, yaml};

use super::keys::{self, Key};
use crate::suggestion::suggest;

/// A map whose keys have been checked. Its readers give None for a key that is unset, and for a wrong value.
pub(super) struct Fields<'a> {
    entries: Vec<(&'static str, &'a yaml::Node)>,
    location: &'a Location,
    pub problems: Vec<Diagnostic>,
}

impl<'a> Fields<'a> {
    /// `what` names the map in messages, such as "a node".
    pub fn new(map: &'a yaml::Node, what: &str, tables: &[&'static [Key]]) -> Self {
        let mut fields = Self { entries: Vec::new(), location: &map.location, problems: Vec::new() };
        if !map.is_map() && !map.is_null() {
            fields.refuse(map, format!("{what} is a map of keys, not {}", map.describe()));
        }
        let known = || tables.iter().copied().flatten().map(|key| key.name);
        for (key, value) in map.merged_entries() {
            let name = key.text().unwrap_or_default();
            let first = fields.entries.iter().find(|(earlier, _)| *earlier == name);
            match (known().find(|known| *known == name), first) {
                (Some(name), None) => fields.entries.push((name, value)),
                (Some(_), Some((_, first))) => fields.problems.push(repeated(key, &first.location)),
                (None, _) => fields.problems.push(unknown_key(name, what, known()).at(&key.location)),
            }
        }
        // A key with no value is unset. It goes only now, so that it still counts as given twice.
        fields.entries.retain(|(_, value)| !value.is_null());
        fields
    }

    pub fn origins(&self) -> impl Iterator<Item = (&'static str, Location)> {
        self.entries.iter().map(|&(key, value)| (key, origin(value)))
    }

    pub fn get(&self, key: &str) -> Option<&'a yaml::Node> {
        self.entries.iter().find(|(name, _)| *name == key).map(|&(_, value)| value)
    }

    pub fn require(&mut self, key: &str, example: &str) {
        if self.get(key).is_none() {
            let error = Diagnostic::error(Code::MISSING_KEY, format!("`{key}` is missing")).at(self.location);
            self.problems.push(error.help(format!("add it, such as `{key}: {example}`")));
        }
    }

    pub fn refuse(&mut self, value: &yaml::Node, message: impl Into<String>) {
        self.problems.push(Diagnostic::error(Code::BAD_VALUE, message).at(&origin(value)));
    }

    /// Reads a scalar with `parse`, which gets its text as written but for blanks around it.
    pub fn with<T, E: Display>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, E>) -> Option<T> {
        let value = self.get(key)?;
        match parse(self.text(key, value)?) {
            Ok(parsed) => Some(parsed),
            Err(error) => {
                self.refuse_unparsed(key, value, &error);
                None
            }
        }
    }

    /// As [`Self::with`], for a text that may have several lines.
    pub fn verbatim<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let value = self.get(key)?;
        let parsed = value.text().ok_or_else(|| format!("expected text, not {}", value.describe())).and_then(parse);
        parsed.map_err(|error| self.refuse_unparsed(key, value, &error)).ok()
    }

    fn refuse_unparsed(&mut self, key: &str, value: &yaml::Node, error: &dyn Display) {
        // A parser's error may quote its input.
        if origin(value).source.is_secret() {
            self.refuse(value, format!("the encrypted value of `{key}` is not valid"));
        } else {
            self.refuse(value, format!("`{key}`: {error}"));
        }
    }

    /// One line, without blanks around it.
    pub fn text(&mut self, key: &str, value: &'a yaml::Node) -> Option<&'a str> {
        let message = match value.text().map(str::trim) {
            None => format!("`{key}` takes text, not {}", value.describe()),
            Some("") => format!("`{key}` is empty"),
            Some(text) if text.contains(char::is_control) => format!("`{key}` holds a line break or control character"),
            Some(text) => return Some(text),
        };
        self.refuse(value, message);
        None
    }

    pub fn parsed<T: FromStr<Err: Display>>(&mut self, key: &str) -> Option<T> {
        self.with(key, str::parse)
    }

    /// A list, or one value that stands for a list of one.
    pub fn texts(&mut self, key: &str) -> Option<Vec<(String, Location)>> {
        let value = self.get(key)?;
        let items = if value.is_seq() { value.items() } else { std::slice::from_ref(value) };
        Some(items.iter().filter_map(|item| Some((self.text(key, item)?.to_owned(), origin(item)))).collect())
    }

    /// A program and its arguments.
    pub fn words(&mut self, key: &str) -> Option<Vec<String>> {
        let list = self.get(key)?;
        let word = |item: &yaml::Node| item.text().filter(|text| !text.contains('\0')).map(str::to_owned);
        let words: Option<Vec<String>> = list.items().iter().map(word).collect();
        let words = words.filter(|words| words.first().is_some_and(|program| !program.is_empty()));
        if words.is_none() {
            let example = if key == "run" { "[helmfile, sync]" } else { "[pass, show, talos]" };
            self.refuse(
                list,
                format!("`{key}` is a list of a program and its arguments, such as {example}; no shell reads it"),
            );
        }
        words
    }

    pub fn flag(&mut self, key: &str) -> Option<bool> {
        let value = self.get(key)?;
        let flag = value.as_bool().or_else(|| value.text()?.trim().parse().ok());
        if flag.is_none() {
            self.refuse(value, format!("`{key}` takes true or false, not {}", value.describe()));
        }
        flag
    }

    pub fn count(&mut self, key: &str) -> Option<u32> {
        self.with(key, |text| text.parse().ok().filter(|&count| count > 0).ok_or("expected a whole number from 1 up"))
    }

    pub fn one_of<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Option<T> {
        self.with(key, |text| {
            let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
            let names = || choices.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(" or ");
            found.map(|&(_, choice)| choice).ok_or_else(|| format!("expected {}", names()))
        })
    }
}

/// Where a value stands, in a secret source if any of it was encrypted.
fn origin(value: &yaml::Node) -> Location {
    let mut parts = std::iter::once(value).chain(value.items()).map(|part| &part.target().location);
    parts.find(|location| location.source.is_secret()).unwrap_or(&value.location).clone()
}

pub(super) fn repeated(key: &yaml::Node, first: &Location) -> Diagnostic {
    let message = format!("`{}` is given twice", key.text().unwrap_or_default());
    Diagnostic::error(Code::REPEATED_KEY, message).at(&key.location).also(first, "first here")
}

fn unknown_key<'a>(name: &str, what: &str, known: impl Iterator<Item = &'a str>) -> Diagnostic {
    let error = Diagnostic::error(Code::UNKNOWN_KEY, format!("{what} has no key `{name}`"));
    let is_in = |table: &[Key]| table.iter().any(|key| key.name == name);
    match (is_in(keys::NODE), is_in(keys::PROJECT)) {
        (true, false) => error.help(format!("`{name}` stands only on a node")),
        (false, true) => error.help(format!("`{name}` stands only at the top of the file")),
        _ if ["machine", "cluster", "patches"].contains(&name) => {
            error.help("Talos config goes into a file under fragments/")
        }
        _ => suggest(error, name, known),
    }
}
