//! The text that the YAML parser gets for what a template printed, and the way from places in it back to the template.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use foldhash::HashMap;

use talforge_config::yaml::{self, Style};
use talforge_config::{Diagnostic, Location, Source};

use super::block::{self, Content, Output, Part};
use super::printed::{self, Printed};
use super::texts::{Place, Template, Text, Texts};
use crate::limits;

/// A token is longer than a short line that it stands for, so the text may be longer than a file.
const MOST_BYTES: usize = 2 * limits::FILE_BYTES;

/// A run's output: the template's own text, with a token for each value.
#[derive(Default)]
pub(super) struct Layout {
    pub text: String,
    /// A token holds a position in this.
    pub values: Vec<Arc<Printed>>,
    pub spans: Vec<Span>,
}

/// Where the text from `start` on came from.
pub(super) struct Span {
    start: usize,
    place: Place,
    /// The template's own text is copied byte for byte. A value stands at the start of what printed it.
    is_own: bool,
}

impl Layout {
    /// None if it would be too long.
    pub fn new(written: &str, outputs: &[Output]) -> Option<Self> {
        let mut layout = Self::default();
        for output in block::outputs(written, outputs) {
            match output {
                Output::Part(part) => layout.add(part, part.place?)?,
                Output::Block(block, place) => {
                    block.parts.iter().try_for_each(|part| layout.add(part, part.place.unwrap_or(*place)))?;
                }
            }
        }
        Some(layout)
    }

    fn add(&mut self, part: &Part, place: Place) -> Option<()> {
        self.spans.push(Span { start: self.text.len(), place, is_own: matches!(part.content, Content::Own(_)) });
        let value = match &part.content {
            Content::Own(text) => return self.append(text),
            Content::Value(value) => value,
        };
        let number = self.values.len();
        self.values.push(Arc::clone(value));
        let Some(lines) = value.lines() else { return self.append(&printed::token(number, None)) };
        for line in lines {
            self.append(&line.lead())?;
            if !line.text.is_empty() {
                self.append(&printed::token(number, Some(line.start)))?;
            }
        }
        Some(())
    }

    fn append(&mut self, text: &str) -> Option<()> {
        self.text.push_str(text);
        (self.text.len() <= MOST_BYTES).then_some(())
    }
}

pub(super) struct Places<'a> {
    template: &'a Arc<Source>,
    output: &'a Arc<Source>,
    output_lines: OnceCell<Text>,
    spans: &'a [Span],
    texts: &'a Texts,
    /// Those that have been looked up, so that threads do not queue for `texts` at each value.
    used: RefCell<HashMap<u32, Option<Arc<Template>>>>,
}

impl<'a> Places<'a> {
    pub fn new(template: &'a Arc<Source>, output: &'a Arc<Source>, spans: &'a [Span], texts: &'a Texts) -> Self {
        Self { template, output, output_lines: OnceCell::new(), spans, texts, used: RefCell::default() }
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
        let found = self.spans.partition_point(|span| span.start <= offset);
        let place = self.spans.get(found.saturating_sub(1)).and_then(|span| {
            let within = if span.is_own { offset.saturating_sub(span.start) } else { 0 };
            let mut used = self.used.borrow_mut();
            let template = used.entry(span.place.template).or_insert_with(|| self.texts.numbered(span.place.template));
            Some(template.as_ref()?.text.location(span.place.offset as usize + within))
        });
        match place {
            // An encrypted template can hand its own values to the macros of a clear one.
            Some(place) if self.template.is_secret() && !place.source.is_secret() => printed::hidden(&place),
            Some(place) => place,
            None => Location::new(self.template, 1, 1),
        }
    }
}
