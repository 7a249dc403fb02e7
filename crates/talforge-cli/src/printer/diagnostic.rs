//! Diagnostics as people read them.

use annotate_snippets::{AnnotationKind, Element, Level, Origin, Renderer, Snippet};
use talforge_config::{Code, Diagnostic, Location, Severity};

/// A longer list of nodes ends in a count.
const NODES_SHOWN: usize = 6;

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
    if !diagnostic.evidence.is_empty() {
        elements.push(Level::NOTE.with_name("it says").message(printable(&diagnostic.evidence.join("\n"))).into());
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

pub fn printable(text: &str) -> String {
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
