//! From places in what a template printed back to places in the template.

use std::sync::{Arc, OnceLock};

use minijinja::{OutputSpan, OutputSpanKind};
use talforge_config::yaml::{self, Style};
use talforge_config::{Diagnostic, Location, Source};

use super::Texts;

const LONG_LINE: usize = 1024;

/// A source, with the offsets of its lines.
pub(super) struct Text {
    pub source: Arc<Source>,
    lines: Vec<usize>,
}

impl Text {
    pub fn new(source: &Arc<Source>) -> Self {
        let lines = std::iter::once(0).chain(source.text().match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { source: Arc::clone(source), lines }
    }

    pub fn location(&self, offset: usize) -> Location {
        let line = self.lines.partition_point(|&start| start <= offset);
        let before = self.source.text().get(self.lines[line - 1]..offset).unwrap_or_default();
        // Counting characters for each value of a very long line would take quadratic time.
        let column = if before.len() > LONG_LINE { before.len() } else { before.chars().count() };
        Location::new(&self.source, line as u32, column as u32 + 1)
    }

    fn offset(&self, location: &Location) -> usize {
        let text = self.source.text();
        let start = self.lines.get(location.line().unwrap_or(1) as usize - 1).copied().unwrap_or(text.len());
        let column = location.column().unwrap_or(1) as usize - 1;
        start + text[start..].chars().take(column).map(char::len_utf8).sum::<usize>()
    }
}

pub(super) struct Places<'a> {
    template: &'a Arc<Source>,
    own: Option<Arc<Text>>,
    output: &'a Arc<Source>,
    output_lines: OnceLock<Text>,
    spans: &'a [OutputSpan],
    texts: &'a Texts,
}

impl<'a> Places<'a> {
    pub fn new(template: &'a Arc<Source>, output: &'a Arc<Source>, spans: &'a [OutputSpan], texts: &'a Texts) -> Self {
        Self { template, own: texts.get(template.name()), output, output_lines: OnceLock::new(), spans, texts }
    }

    pub fn of(&self, node: &yaml::Node) -> Location {
        match &node.kind {
            // The span of a block starts a line late, at its content.
            yaml::Kind::Scalar(scalar) if matches!(scalar.style, Style::Literal | Style::Folded) => {
                self.of_location(&node.location)
            }
            _ => self.of_offset(node.span.start),
        }
    }

    /// Moves an error of the YAML parser into the template.
    pub fn relocate(&self, mut error: Diagnostic) -> Diagnostic {
        error.location = error.location.as_ref().map(|location| self.of_location(location));
        for (location, _) in &mut error.related {
            *location = self.of_location(location);
        }
        error
    }

    fn of_location(&self, location: &Location) -> Location {
        self.of_offset(self.output_lines.get_or_init(|| Text::new(self.output)).offset(location))
    }

    fn of_offset(&self, offset: usize) -> Location {
        let found = self.spans.partition_point(|span| span.output_range().start <= offset);
        let place = self.spans.get(found.saturating_sub(1)).and_then(|span| {
            let (printed, written) = (span.output_range(), span.source_range());
            // The template's own text is copied byte for byte. Anything else stands at the start of what printed it.
            let within = if span.kind() == OutputSpanKind::Raw { offset.saturating_sub(printed.start) } else { 0 };
            let offset = (written.start + within).min(written.end);
            match &self.own {
                Some(own) if span.name() == self.template.name() => Some(own.location(offset)),
                _ => Some(self.texts.get(span.name())?.location(offset)),
            }
        });
        place.unwrap_or_else(|| Location::new(self.template, 1, 1))
    }
}
