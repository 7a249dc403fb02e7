//! The values that a template printed: their tokens, which of them are secret, and their way into the tree.

use std::collections::HashSet;

use talforge_config::yaml::{Kind, Node, Scalar, Style, Typed};
use talforge_config::{Code, Diagnostic, Location, Source};

use super::places::Places;
use super::trace::Trace;
use crate::limits;
use crate::sealed::SecretTexts;

/// Noncharacters, which no text has a use for. The letters show whether a filter changed the case of a token.
const OPEN: char = '\u{fdd0}';
const LETTERS: &str = "aZ";
const CLOSE: char = '\u{fdd1}';

pub(super) const CHANGED_BLOCK: &str =
    "what a macro or block prints can be printed and indented, but not changed; apply filters inside it";

pub(super) struct Printed {
    node: Node,
    /// How it reads inside other text, if that is special.
    text: Option<String>,
    secret: bool,
}

impl Printed {
    pub fn new(node: Node, text: Option<String>) -> Self {
        Self { node, text, secret: false }
    }

    /// A number or boolean. Text that is made of these alone is left for YAML to read, as in `{{ major }}.{{ minor }}`.
    fn is_word(&self) -> bool {
        self.text.is_none() && matches!(self.node.typed(), Some(Typed::Int(_) | Typed::Float(_) | Typed::Bool(_)))
    }

    /// None for a null, which has no text.
    fn as_text(&self) -> Option<String> {
        match self.node.scalar() {
            _ if self.text.is_some() => self.text.clone(),
            Some(_) => self.node.text().map(str::to_owned),
            None => Some(self.node.to_json().to_string()),
        }
    }
}

/// What stands for `value` in the text that is parsed. It is a plain word to YAML, in any context.
pub(super) fn token(trace: &Trace, value: Printed) -> String {
    format!("{OPEN}{LETTERS}{}{CLOSE}", trace.print(value))
}

pub(super) fn holds_token(text: &str) -> bool {
    text.contains(OPEN)
}

/// Marks what `real` has and a run with other secrets has not.
///
/// This follows a secret through any filter without knowing one of them. Its limits:
/// - A value that happens to come out the same in both runs is not marked, such as `secret | length > 0`.
/// - Only printed values are compared. The template's own text is never marked, even in a branch that a secret chose.
/// - Values are paired by their order. If the runs print different numbers of them, each one that the other run has
///   nowhere is marked whole. If the other run fails, as when it decodes a mask, `others` is empty and all are marked.
pub(super) fn mark_secrets(real: &mut [Printed], others: &[Printed]) {
    let secret = Location::whole(&Source::secret("", ""));
    let aligned = real.len() == others.len();
    let common: HashSet<_> = if aligned { HashSet::new() } else { others.iter().map(Printed::as_text).collect() };
    for (index, value) in real.iter_mut().enumerate() {
        if aligned {
            value.secret = mark(&mut value.node, Some(&others[index].node), &secret);
        } else if !common.contains(&value.as_text()) {
            value.secret = mark(&mut value.node, None, &secret);
        }
    }
}

pub(super) fn add_secrets(printed: &[Printed], secrets: &mut SecretTexts) {
    for value in printed.iter().filter(|value| value.secret) {
        secrets.add_values(&value.node);
    }
}

fn mark(node: &mut Node, other: Option<&Node>, secret: &Location) -> bool {
    let mut found = false;
    match &mut node.kind {
        Kind::Scalar(scalar) if other.and_then(Node::scalar).is_none_or(|other| other.text != scalar.text) => {
            node.location = secret.clone();
            found = true;
        }
        Kind::Scalar(_) | Kind::Alias(_) => {}
        Kind::Seq(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                found |= mark(item, other.and_then(|other| other.items().get(index)), secret);
            }
        }
        Kind::Map(entries) => {
            for (index, (key, value)) in entries.iter_mut().enumerate() {
                let other = other.and_then(|other| other.entries().get(index));
                found |= mark(key, other.map(|(key, _)| key), secret);
                found |= mark(value, other.map(|(_, value)| value), secret);
            }
        }
    }
    found
}

/// Puts values in the place of their tokens, and points every node at the template.
pub(super) struct Filler<'a> {
    printed: &'a [Printed],
    places: &'a Places<'a>,
    secrets: &'a SecretTexts,
    /// A captured block or an alias can repeat a token, for which the template is not charged.
    bytes_left: usize,
    problem: Option<Diagnostic>,
    secret_keys: Vec<String>,
}

impl<'a> Filler<'a> {
    pub fn new(printed: &'a [Printed], places: &'a Places<'a>, secrets: &'a SecretTexts) -> Self {
        Self { printed, places, secrets, bytes_left: 4 * limits::FILE_BYTES, problem: None, secret_keys: Vec::new() }
    }

    /// Gives the map keys that were made from secrets. Unlike a value, a key loses its place in a config.
    pub fn finish(self) -> Result<Vec<String>, Diagnostic> {
        self.problem.map_or(Ok(self.secret_keys), Err)
    }

    pub fn fill(&mut self, node: &mut Node) {
        node.location = self.places.of(node);
        node.span = 0..0;
        match &mut node.kind {
            Kind::Scalar(scalar) if self.problem.is_none() && holds_token(&scalar.text) => {
                match self.filled(scalar, &node.location) {
                    Ok(filled) => *node = filled,
                    Err(problem) => self.problem = Some(problem.at(&node.location)),
                }
            }
            Kind::Scalar(_) => {}
            Kind::Seq(items) => {
                for item in items {
                    self.fill(item);
                }
            }
            Kind::Map(entries) => {
                for (key, value) in entries {
                    let was_printed = key.text().is_some_and(holds_token);
                    self.fill(key);
                    if was_printed {
                        self.note_key(key);
                    }
                    self.fill(value);
                }
            }
            Kind::Alias(target) => self.fill(std::sync::Arc::make_mut(target)),
        }
    }

    fn note_key(&mut self, key: &Node) {
        if key.location.source.is_secret() {
            self.secret_keys.extend(key.text().map(str::to_owned));
        }
    }

    fn filled(&mut self, scalar: &Scalar, location: &Location) -> Result<Node, Diagnostic> {
        let mut pieces = scalar.text.split(OPEN);
        let head = pieces.next().unwrap_or_default();
        let printed = self.printed;
        let part = |piece| {
            let (number, tail) = str::strip_prefix(piece, LETTERS)?.split_once(CLOSE)?;
            Some((printed.get(number.parse::<usize>().ok()?)?, tail))
        };
        let parts: Option<Vec<_>> = pieces.map(part).collect();
        let parts = parts.ok_or_else(|| Diagnostic::error(Code::TEMPLATE, CHANGED_BLOCK))?;
        match parts[..] {
            [(value, "")] if head.is_empty() && scalar.style == Style::Plain && scalar.tag.is_none() => {
                self.whole(value, location)
            }
            _ => self.joined(scalar, head, &parts, location),
        }
    }

    /// A token that is a whole plain scalar gives the value with its type.
    fn whole(&mut self, value: &Printed, location: &Location) -> Result<Node, Diagnostic> {
        let mut node = value.node.clone();
        let mut bytes = 0;
        node.visit_mut(&mut |node| {
            for (key, _) in node.entries() {
                self.note_key(key);
            }
            bytes += size_of::<Node>() + node.scalar().map_or(0, |scalar| scalar.text.len());
            node.location = if node.location.source.is_secret() { hidden(location) } else { location.clone() };
        });
        self.spend(bytes).map(|()| node)
    }

    /// Any other gives one scalar. `parts` has each value with the text that follows it.
    fn joined(
        &mut self,
        scalar: &Scalar,
        head: &str,
        parts: &[(&Printed, &str)],
        location: &Location,
    ) -> Result<Node, Diagnostic> {
        let is_block = matches!(scalar.style, Style::Literal | Style::Folded);
        let mut text = head.to_owned();
        let mut hide_all = false;
        for (index, &(value, tail)) in parts.iter().enumerate() {
            let piece = value.as_text().ok_or_else(|| {
                Diagnostic::error(Code::TEMPLATE, "a null value cannot be part of a text")
                    .help("give it a value, or write `| default('', true)`")
            })?;
            self.spend(piece.len())?;
            // A secret that stands here as it does in its file is masked by itself, and the rest stays readable.
            hide_all |= value.secret && !self.secrets.masks(&piece);
            text.push_str(&piece);
            // A block ends in one line break, so a file that fills it stays as it is.
            if !(is_block && index + 1 == parts.len() && tail == "\n" && piece.ends_with('\n')) {
                text.push_str(tail);
            }
        }
        let keeps_type = scalar.style == Style::Plain && parts.iter().all(|(value, _)| value.is_word());
        let style = if keeps_type { Style::Plain } else { Style::DoubleQuoted };
        let node = Node::new(Kind::Scalar(Scalar { text, style, tag: scalar.tag.clone() }));
        Ok(node.at(&if hide_all { hidden(location) } else { location.clone() }))
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Diagnostic> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(super::too_much_work)?;
        Ok(())
    }
}

/// The same place, for a value that must be redacted.
fn hidden(location: &Location) -> Location {
    location.in_source(&Source::secret(location.source.name(), ""))
}
