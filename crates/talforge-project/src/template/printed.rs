//! The values that a template printed: their tokens, which of them are secret, and their way into the tree.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use talforge_config::yaml::{Kind, Node, Scalar, Style, Typed};
use talforge_config::{Code, Diagnostic, Location, Source};

use super::layout::Places;
use crate::limits;
use crate::sealed::SecretTexts;

/// Noncharacters, which no text has a use for.
const OPEN: char = '\u{fdd0}';
const CLOSE: char = '\u{fdd1}';

#[derive(Clone)]
pub(super) struct Printed {
    node: Node,
    form: Form,
    secret: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Form {
    /// Alone it keeps its type. Inside other text a scalar is its text, and a list or map is JSON.
    Typed,
    /// From `tojson`: the same alone, as JSON would read there, and always JSON inside other text.
    Json,
    /// A string from `indent`. Its line breaks and indentation count as the template's own text, as the writer of a
    /// block scalar expects, and each line as a value.
    Lines(Indent),
}

#[derive(Clone, Copy)]
pub(super) struct Indent {
    pub width: usize,
    /// Of the first line too.
    pub first: bool,
}

/// A line of an indented value.
pub(super) struct Line<'a> {
    /// Its offset in the value.
    pub start: usize,
    pub text: &'a str,
    pub indent: usize,
}

impl Line<'_> {
    /// What stands between this line's text and the one before.
    pub fn lead(&self) -> String {
        (if self.start == 0 { "" } else { "\n" }).to_owned() + &" ".repeat(self.indent)
    }
}

impl Printed {
    pub fn new(node: Node, form: Form) -> Self {
        Self { node, form, secret: false }
    }

    /// A number or boolean. Text that is made of these alone is left for YAML to read, as in `{{ major }}.{{ minor }}`.
    fn is_word(&self) -> bool {
        matches!((self.form, self.node.typed()), (Form::Typed, Some(Typed::Int(_) | Typed::Float(_) | Typed::Bool(_))))
    }

    /// None for a null, which has no text.
    pub fn as_text(&self) -> Option<Cow<'_, str>> {
        match (self.form, self.node.scalar()) {
            (Form::Json, _) | (_, None) => Some(self.node.to_json().to_string().into()),
            _ => self.node.text().map(Cow::from),
        }
    }

    /// None unless it is indented. As in MiniJinja's `indent`, a line break at the end is dropped.
    pub fn lines(&self) -> Option<impl Iterator<Item = Line<'_>>> {
        let (Form::Lines(indent), Some(text)) = (self.form, self.node.text()) else { return None };
        let mut next = 0;
        Some(text.strip_suffix('\n').unwrap_or(text).split('\n').map(move |text| {
            let start = next;
            next += text.len() + 1;
            let is_indented = !text.is_empty() && (start > 0 || indent.first);
            Line { start, text, indent: if is_indented { indent.width } else { 0 } }
        }))
    }
}

/// What stands for a value, or for its line that starts at `line`, in the text that is parsed. It is a plain word to
/// YAML, in any context.
pub(super) fn token(number: usize, line: Option<usize>) -> String {
    match line {
        Some(start) => format!("{OPEN}{number}_{start}{CLOSE}"),
        None => format!("{OPEN}{number}{CLOSE}"),
    }
}

fn holds_token(text: &str) -> bool {
    text.contains(OPEN)
}

pub(super) fn null_in_text() -> Diagnostic {
    Diagnostic::error(Code::TEMPLATE, "a null value cannot be part of a text")
        .help("give it a value, or write `| default('', true)`")
}

/// Marks what `real` has and a run with other secrets has not.
///
/// This follows a secret through any filter without knowing one of them. Its limits:
/// - A value that happens to come out the same in both runs is not marked, such as `secret | length > 0`.
/// - Only printed values are compared. The template's own text is never marked, even in a branch that a secret chose.
/// - Values are paired by their order. If the runs print different numbers of them, each one that the other run has
///   nowhere is marked whole. If the other run fails, as when it decodes a mask, `others` is empty and all are marked.
pub(super) fn mark_secrets(real: &mut [Arc<Printed>], others: &[Arc<Printed>]) {
    let secret = Location::whole(&Source::secret("", ""));
    let aligned = real.len() == others.len();
    let common: HashSet<_> =
        if aligned { HashSet::new() } else { others.iter().map(|other| other.as_text()).collect() };
    for (index, value) in real.iter_mut().enumerate() {
        if aligned || !common.contains(&value.as_text()) {
            let value = Arc::make_mut(value);
            value.secret = mark(&mut value.node, aligned.then(|| &others[index].node), &secret);
        }
    }
}

pub(super) fn add_secrets(printed: &[Arc<Printed>], secrets: &mut SecretTexts) {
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

/// A token of a scalar, and the template's own text that follows it.
struct Piece<'a> {
    value: &'a Printed,
    /// Set if the token stands for one line of the value.
    line: Option<&'a str>,
    tail: &'a str,
}

/// Puts values in the place of their tokens, and points every node at the template.
pub(super) struct Filler<'a> {
    printed: &'a [Arc<Printed>],
    places: &'a Places<'a>,
    secrets: &'a SecretTexts,
    /// A captured block or an alias can repeat a token, for which the template is not charged.
    bytes_left: usize,
    problem: Option<Diagnostic>,
    secret_keys: Vec<String>,
}

impl<'a> Filler<'a> {
    pub fn new(printed: &'a [Arc<Printed>], places: &'a Places<'a>, secrets: &'a SecretTexts) -> Self {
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
            Kind::Alias(target) => self.fill(Arc::make_mut(target)),
        }
    }

    fn note_key(&mut self, key: &Node) {
        if key.location.source.is_secret() {
            self.secret_keys.extend(key.text().map(str::to_owned));
        }
    }

    fn filled<'s>(&mut self, scalar: &'s Scalar, location: &Location) -> Result<Node, Diagnostic> {
        let mut pieces = scalar.text.split(OPEN);
        let head = pieces.next().unwrap_or_default();
        let printed = self.printed;
        let part = |piece: &'s str| {
            let (token, tail) = piece.split_once(CLOSE)?;
            let (number, start) = token.split_once('_').map_or((token, None), |(number, start)| (number, Some(start)));
            let value = &**printed.get(number.parse::<usize>().ok()?)?;
            let line = match start {
                Some(start) => Some(value.node.text()?.get(start.parse::<usize>().ok()?..)?.split('\n').next()?),
                None => None,
            };
            Some(Piece { value, line, tail })
        };
        let stray = || Diagnostic::error(Code::TEMPLATE, "a template cannot hold the character U+FDD0");
        // Not collected, since an indented file has a piece for each of its lines.
        let parts = pieces.map(|piece| part(piece).ok_or_else(stray));
        let is_bare = head.is_empty() && scalar.style == Style::Plain && scalar.tag.is_none();
        let mut rest = parts.clone();
        match (rest.next(), rest.next()) {
            (Some(Ok(Piece { value, line: None, tail: "" })), None) if is_bare => self.whole(value, location),
            _ => self.joined(scalar, head, parts, location),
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

    /// Any other gives one scalar.
    fn joined<'p>(
        &mut self,
        scalar: &Scalar,
        head: &str,
        parts: impl Iterator<Item = Result<Piece<'p>, Diagnostic>>,
        location: &Location,
    ) -> Result<Node, Diagnostic> {
        let is_block = matches!(scalar.style, Style::Literal | Style::Folded);
        let mut text = head.to_owned();
        let mut hide_all = false;
        let mut keeps_type = scalar.style == Style::Plain;
        let mut parts = parts.peekable();
        while let Some(Piece { value, line, tail }) = parts.next().transpose()? {
            keeps_type &= value.is_word();
            let piece = line.map(Cow::from).or_else(|| value.as_text()).ok_or_else(null_in_text)?;
            self.spend(piece.len())?;
            // A secret that stands here as it does in its file is masked by itself, and the rest stays readable.
            hide_all |= value.secret && !self.secrets.masks(&piece);
            text.push_str(&piece);
            // A block ends in one line break, so a file that fills it stays as it is.
            if !(is_block && parts.peek().is_none() && tail == "\n" && piece.ends_with('\n')) {
                text.push_str(tail);
            }
        }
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
pub(super) fn hidden(location: &Location) -> Location {
    location.in_source(&Source::secret(location.source.name(), ""))
}
