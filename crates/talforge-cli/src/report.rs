//! Diagnostics as people read them, and as JSON.

use annotate_snippets::{AnnotationKind, Element, Level, Origin, Renderer, Snippet};
use serde_json::{Value, json};
use talforge_config::{Code, Diagnostic, Diagnostics, Location, Severity};

/// A longer list of nodes ends in a count.
const NODES_SHOWN: usize = 6;
/// After this many findings, the rest are told briefly.
pub const QUOTED: usize = 100;

/// A mistake in the command line that only the project reveals. Like clap's own, it gives exit status 2.
#[derive(Debug)]
pub struct Usage(String);

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

pub fn usage(message: impl Into<String>) -> anyhow::Error {
    Usage(message.into()).into()
}

/// The diagnostics in an error, or one that says what the error and its causes say.
pub fn diagnostics_of(error: &anyhow::Error) -> Diagnostics {
    let mut doing = String::new();
    for cause in error.chain() {
        let found = match cause.downcast_ref() {
            Some(talforge_boot::Error::Input(found)) => Some(found.clone()),
            _ => cause.downcast_ref::<Diagnostics>().cloned(),
        };
        if let Some(mut found) = found.or_else(|| cause.downcast_ref::<Diagnostic>().map(|one| one.clone().into())) {
            found.iter_mut().filter(|one| one.is_error()).for_each(|one| one.message.insert_str(0, &doing));
            return found;
        }
        doing += &format!("{cause}: ");
    }
    Diagnostic::error(None, format!("{error:#}")).into()
}

/// With colours, which the stream that it is written to strips where they are not wanted.
pub fn text(diagnostic: &Diagnostic) -> String {
    let level = match diagnostic.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Note => Level::NOTE,
    };
    let title = level.primary_title(&diagnostic.message);
    let title = match diagnostic.code {
        Some(code) => title.id(code.name()),
        None => title,
    };
    let mut elements: Vec<Element> = diagnostic.location.iter().map(place).collect();
    for (location, label) in &diagnostic.related {
        let quoted = quote(location, Some(label));
        elements.push(quoted.unwrap_or_else(|| Level::NOTE.message(printable(&format!("{location}: {label}"))).into()));
    }
    if !diagnostic.nodes.is_empty() {
        let noun = if diagnostic.nodes.len() == 1 { "node" } else { "nodes" };
        elements.push(Level::NOTE.with_name(noun).message(names(&diagnostic.nodes)).into());
    }
    elements.extend(diagnostic.help.iter().map(|help| Level::HELP.message(printable(help)).into()));
    let has_body = !elements.is_empty();
    Renderer::styled().render(&[title.elements(elements)]) + if has_body { "\n" } else { "" }
}

/// Without the lines that it points at.
pub fn brief(diagnostic: &Diagnostic) -> String {
    printable(&format!("{}[{}]: {diagnostic}", diagnostic.severity, diagnostic.code.map_or("", Code::name)))
}

/// `a, b and 3 more`.
pub fn names(nodes: &[String]) -> String {
    match nodes.split_at_checked(NODES_SHOWN) {
        Some((first, rest)) if rest.len() > 1 => format!("{} and {} more", first.join(", "), rest.len()),
        _ => nodes.join(", "),
    }
}

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}

fn place(location: &Location) -> Element<'_> {
    let file = Origin::path(location.source.name());
    let origin = match location.line() {
        Some(line) => file.line(line as usize).char_column(column(location)),
        None => file,
    };
    quote(location, None).unwrap_or(origin.into())
}

fn column(location: &Location) -> usize {
    location.column().unwrap_or(1) as usize
}

/// The line with a mark under the word at the location, unless the line is secret.
fn quote<'a>(location: &'a Location, label: Option<&'a str>) -> Option<Element<'a>> {
    let line = talforge_project::excerpt(location)?;
    let start = line.char_indices().nth(column(location) - 1).map_or(line.len(), |(at, _)| at);
    let word = line[start..].split([' ', ',', '}', ']']).next().unwrap_or_default().trim_end_matches(':');
    let kind = if label.is_some() { AnnotationKind::Context } else { AnnotationKind::Primary };
    let mark = kind.span(start..start + word.len()).label(label);
    Some(
        Snippet::source(line)
            .path(location.source.name())
            .line_start(location.line()? as usize)
            .annotation(mark)
            .into(),
    )
}

/// The stable form: a list of objects that all have the same keys.
pub fn json(diagnostics: &[Diagnostic]) -> Value {
    let related = |(location, label): &(Location, String)| {
        let (file, line, column) = parts(Some(location));
        json!({"file": file, "line": line, "column": column, "label": label})
    };
    let one = |diagnostic: &Diagnostic| {
        let (file, line, column) = parts(diagnostic.location.as_ref());
        json!({
            "severity": diagnostic.severity.to_string(),
            "code": diagnostic.code.map(Code::name),
            "message": diagnostic.message,
            "file": file,
            "line": line,
            "column": column,
            "nodes": diagnostic.nodes,
            "related": diagnostic.related.iter().map(related).collect::<Vec<_>>(),
            "help": diagnostic.help,
        })
    };
    diagnostics.iter().map(one).collect()
}

fn parts(location: Option<&Location>) -> (Option<&str>, Option<u32>, Option<u32>) {
    let line = location.and_then(Location::line);
    // A place with a line always has a column here: 0, if it is only beside the line.
    let column = line.map(|_| location.and_then(Location::column).unwrap_or(0));
    (location.map(|at| at.source.name()), line, column)
}
