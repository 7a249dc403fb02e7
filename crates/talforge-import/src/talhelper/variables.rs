//! talhelper's `${VAR}`: filled in as talhelper does it, and rewritten for MiniJinja.

use std::collections::BTreeMap;
use std::ops::Range;

use talforge_config::yaml::{self, Kind, Node};
use talforge_config::{Location, Source};

use crate::gotemplate::{literal, member};

/// In rising order, so that a text is as secret as the greatest of its variables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Secrecy {
    #[default]
    Clear,
    /// Not encrypted, but from the shell or with the name of a secret.
    Private,
    Encrypted,
}

pub struct Variable {
    pub value: String,
    pub secrecy: Secrecy,
    /// What stands for it in a template. None if nothing can.
    pub template: Option<String>,
    pub place: Location,
}

impl Variable {
    pub fn named(name: &str, value: String, secrecy: Secrecy, place: Location) -> Self {
        Self { value, secrecy, template: Some(format!("{{{{ {} }}}}", member("vars", name))), place }
    }
}

#[derive(Default)]
pub struct Variables(pub BTreeMap<String, Variable>);

#[derive(Default)]
pub struct Filled {
    pub text: String,
    pub secrecy: Secrecy,
    /// The variables that are unset or empty, which talhelper refuses.
    pub missing: Vec<String>,
}

/// In `${A:-b}`, the operator is `:-` and `other` is `b`. Both are empty in a plain reference.
enum Segment<'a> {
    Text(&'a str),
    Reference { name: &'a str, operator: &'a str, other: &'a str },
}

fn is_name_character(character: char) -> bool {
    character == '_' || character.is_alphanumeric()
}

fn segments(text: &str) -> Vec<Segment<'_>> {
    let (mut segments, mut rest) = (Vec::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        let (segment, tail) =
            reference(after).unwrap_or((Segment::Text("$"), after.strip_prefix('$').unwrap_or(after)));
        segments.extend([Segment::Text(before), segment]);
        rest = tail;
    }
    segments.push(Segment::Text(rest));
    segments
}

/// The reference that follows a `$`, and the text after it.
fn reference(text: &str) -> Option<(Segment<'_>, &str)> {
    let inner = text.strip_prefix('{').unwrap_or(text);
    let (name, rest) = inner.split_at(inner.find(|c| !is_name_character(c)).unwrap_or(inner.len()));
    if name.is_empty() || name == "_" {
        return None;
    }
    if !text.starts_with('{') {
        return Some((Segment::Reference { name, operator: "", other: "" }, rest));
    }
    let (inside, rest) = rest.split_at(rest.find(['}', '\n'])?);
    let operator = [":-", ":=", ":+", "-", "=", "+"].into_iter().find(|operator| inside.starts_with(operator));
    let other = operator.and_then(|operator| inside.strip_prefix(operator)).unwrap_or_default();
    let operator = if other.is_empty() { "" } else { operator.unwrap_or_default() };
    Some((Segment::Reference { name, operator, other }, rest.strip_prefix('}')?))
}

/// The pieces of a YAML text, and whether each is data. talhelper removes comments before it fills in variables.
fn pieces(text: &str) -> Vec<(&str, bool)> {
    let source = Source::secret("text", text);
    // Spans are offsets into the source's text, which is not `text` if that had carriage returns or a byte order mark.
    let documents = match yaml::parse(&source) {
        Ok(documents) if source.text() == text => documents,
        _ => return line_pieces(text),
    };
    let mut spans = Vec::new();
    for document in &documents {
        scalar_spans(document, &mut spans);
    }
    let (mut pieces, mut done) = (Vec::new(), 0);
    for span in spans {
        if let (Some(gap), Some(scalar)) = (text.get(done..span.start), text.get(span.clone())) {
            pieces.extend([(gap, false), (scalar, true)]);
            done = span.end;
        }
    }
    pieces.extend(text.get(done..).map(|gap| (gap, false)));
    pieces
}

/// For a text that is not YAML, or not yet. Only whole lines count as comments.
fn line_pieces(text: &str) -> Vec<(&str, bool)> {
    text.split_inclusive('\n').map(|line| (line, !line.trim_start().starts_with('#'))).collect()
}

fn scalar_spans(node: &Node, spans: &mut Vec<Range<usize>>) {
    match &node.kind {
        Kind::Scalar(scalar) if scalar.text.contains('$') => spans.push(node.span.clone()),
        Kind::Scalar(_) | Kind::Alias(_) => {}
        Kind::Seq(items) => {
            for item in items {
                scalar_spans(item, spans);
            }
        }
        Kind::Map(entries) => {
            for (key, value) in entries {
                scalar_spans(key, spans);
                scalar_spans(value, spans);
            }
        }
    }
}

/// A text in which talhelper finds no variable.
pub fn escaped(text: &str) -> String {
    text.replace('$', "$$")
}

impl Variables {
    /// Defines a value that has its own way into a template, and returns a reference to it.
    pub fn splice(&mut self, value: String, secrecy: Secrecy, template: Option<String>) -> String {
        let name = format!("_talforge_{}", self.0.len());
        self.0.insert(name.clone(), Variable { value, secrecy, template, place: Location::generated() });
        format!("${{{name}}}")
    }

    pub fn read(&self, text: &str) -> String {
        self.fill(text).text
    }

    pub fn fill(&self, text: &str) -> Filled {
        self.fill_pieces(&[(text, true)])
    }

    /// Leaves comments as they are.
    pub fn fill_yaml(&self, text: &str) -> Filled {
        self.fill_pieces(&pieces(text))
    }

    fn fill_pieces(&self, pieces: &[(&str, bool)]) -> Filled {
        let mut filled = Filled::default();
        for &(piece, is_data) in pieces {
            for segment in if is_data { segments(piece) } else { vec![Segment::Text(piece)] } {
                self.add(&segment, &mut filled);
            }
        }
        filled
    }

    fn add(&self, segment: &Segment, filled: &mut Filled) {
        let (name, operator, other) = match *segment {
            Segment::Text(text) => return filled.text += text,
            Segment::Reference { name, operator, other } => (name, operator, other),
        };
        let variable = self.0.get(name);
        // talhelper refuses an empty variable, but a spliced value, such as an empty file, may be empty.
        let usable = variable.filter(|variable| !variable.value.is_empty() || name.starts_with("_talforge_"));
        match (operator, variable, usable) {
            (":-" | ":=", _, None) | ("-" | "=", None, _) | ("+" | ":+", Some(_), _) => match other.strip_prefix('$') {
                Some(name) => self.add(&Segment::Reference { name, operator: "", other: "" }, filled),
                None => filled.text += other,
            },
            ("+" | ":+", None, _) => {}
            (_, _, None) => filled.missing.push(name.to_owned()),
            (_, _, Some(variable)) => {
                filled.text += &variable.value;
                filled.secrecy = filled.secrecy.max(variable.secrecy);
            }
        }
    }

    /// The text without the values that were encrypted.
    pub fn without_encrypted(&self, text: &str) -> String {
        let fill = |segment: &Segment| {
            let mut filled = Filled::default();
            self.add(segment, &mut filled);
            filled
        };
        segments(text)
            .iter()
            .map(fill)
            .filter(|filled| filled.secrecy != Secrecy::Encrypted)
            .map(|filled| filled.text)
            .collect()
    }

    /// The one variable that is all of `text`.
    pub fn sole(&self, text: &str) -> Option<&Variable> {
        match segments(text).as_slice() {
            [Segment::Text(""), Segment::Reference { name, .. }, Segment::Text("")] => self.0.get(*name),
            _ => None,
        }
    }

    /// None for a text that needs no template, or for which there is none.
    pub fn template(&self, text: &str) -> Option<String> {
        let pieces = pieces(text);
        let refers = |(piece, is_data): &(&str, bool)| {
            *is_data && segments(piece).iter().any(|s| matches!(s, Segment::Reference { .. }))
        };
        pieces.iter().any(refers).then(|| self.template_of(&pieces))?
    }

    /// For the text between the actions of a Go template.
    pub fn template_part(&self, text: &str) -> Option<String> {
        self.template_of(&line_pieces(text))
    }

    fn template_of(&self, pieces: &[(&str, bool)]) -> Option<String> {
        let segments = pieces
            .iter()
            .flat_map(|&(piece, is_data)| if is_data { segments(piece) } else { vec![Segment::Text(piece)] });
        segments.map(|segment| self.expression(&segment)).collect()
    }

    fn expression(&self, segment: &Segment) -> Option<String> {
        match *segment {
            Segment::Text(text) => Some(literal(text)),
            Segment::Reference { name, operator: "", .. } => self.0.get(name)?.template.clone(),
            Segment::Reference { operator: "+" | ":+", .. } => None,
            Segment::Reference { name, operator, other } => {
                let fallback = other
                    .strip_prefix('$')
                    .map_or_else(|| value(other).to_json().to_string(), |name| member("vars", name));
                let is_empty =
                    operator.starts_with(':') && self.0.get(name).is_some_and(|variable| variable.value.is_empty());
                Some(format!(
                    "{{{{ {} | default({fallback}{}) }}}}",
                    member("vars", name),
                    if is_empty { ", true" } else { "" }
                ))
            }
        }
    }
}

/// A variable's text as a value of `vars`: a number or flag if it reads back as the same text.
pub fn value(text: &str) -> Node {
    let plain = Node::plain(text);
    let json = plain.to_json();
    let is_word = (json.is_number() || json.is_boolean()) && json.to_string().as_str() == text;
    if is_word { plain } else { Node::string(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables() -> Variables {
        let values =
            [("NET", "10.0.0", Secrecy::Clear), ("TOKEN", "t", Secrecy::Encrypted), ("EMPTY", "", Secrecy::Clear)];
        let named = |(name, value, secrecy): (&str, &str, _)| {
            (name.into(), Variable::named(name, value.into(), secrecy, Location::generated()))
        };
        Variables(values.map(named).into())
    }

    #[test]
    fn references_are_filled_in_outside_comments() {
        let filled =
            variables().fill_yaml("$$patch: ${NET}.1 # $UNSET\nb: $NET ${UNSET:-x} ${EMPTY:-$NET} ${NET:+y} $ $(a)\n");
        assert_eq!(filled.text, "$patch: 10.0.0.1 # $UNSET\nb: 10.0.0 x 10.0.0 y $ $(a)\n");
        assert_eq!((filled.secrecy, filled.missing.len()), (Secrecy::Clear, 0));
    }

    #[test]
    fn secrets_and_missing_values_are_noted() {
        let filled = variables().fill("$TOKEN ${EMPTY} $patch");
        assert_eq!(
            (filled.secrecy, filled.missing),
            (Secrecy::Encrypted, vec!["EMPTY".to_owned(), "patch".to_owned()])
        );
    }

    #[test]
    fn only_a_text_with_references_needs_a_template() {
        assert_eq!(variables().template("$$patch: delete # ${NET}\n"), None);
        let template = variables().template("a: ${NET}.1\nb: ${MTU:-1500}\n");
        assert_eq!(template.as_deref(), Some("a: {{ vars.NET }}.1\nb: {{ vars.MTU | default(1500) }}\n"));
    }
}
