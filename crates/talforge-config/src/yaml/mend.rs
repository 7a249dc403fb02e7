//! Mends what Go's parser takes and ours refuses. Every mend keeps the text's length, so spans stay true.
//!
//! granit-parser follows YAML 1.2, and go-yaml is laxer. Refusing a patch that Talos accepts would be a fault, so when
//! the parser stops, the text at that place is replaced by something legal and parsed again. The mend is chosen by the
//! error's kind and place, which a new release of the parser is free to change. A test pins both for every mend.

use std::borrow::Cow;
use std::ops::Range;

use granit_parser::{ErrorKind, ScanError};

/// Stands in for `\'`, which Go reads as a quote. Two bytes long, like it.
const ESCAPED_QUOTE: &str = "\u{7fb}";
/// Line breaks to Go, which keeps them in the text and indents what follows.
const SEPARATORS: [char; 2] = ['\u{2028}', '\u{2029}'];
/// Each mend parses the text again, so their number falls as the text grows.
const REPARSED_BYTES: usize = 16 << 20;

pub(super) struct Mended<'a> {
    pub text: Cow<'a, str>,
    /// Lines whose tabs became spaces, with the error to give unless they lie in a flow collection.
    pub untabbed: Vec<(usize, ScanError)>,
    /// Scalars that are a lone dash.
    dashes: Vec<usize>,
    has_escaped_quotes: bool,
    reparsed_bytes: usize,
}

impl<'a> Mended<'a> {
    pub fn new(text: &'a str) -> Self {
        // Go takes U+0085 for a line break.
        let text = if text.contains('\u{85}') { text.replace('\u{85}', "\r\n").into() } else { text.into() };
        Self { text, untabbed: vec![], dashes: vec![], has_escaped_quotes: false, reparsed_bytes: 0 }
    }

    /// None if the error is one that Go gives too, or if the budget for parsing again is spent.
    pub fn mend(&mut self, error: &ScanError) -> Option<()> {
        let at = error.marker().byte_offset()?;
        self.reparsed_bytes += at;
        if self.reparsed_bytes >= REPARSED_BYTES {
            return None;
        }
        let rest = self.text.get(at..)?;
        let line_end = at + rest.find('\n').unwrap_or(rest.len());
        match error.kind() {
            ErrorKind::CommentNotSeparated if rest.starts_with('#') => self.blank(at..line_end),
            ErrorKind::PlainScalarStartsWithDashFlowIndicator if rest.starts_with('-') => {
                self.dashes.push(at);
                self.text.to_mut().replace_range(at..=at, "x");
            }
            ErrorKind::UnknownQuotedScalarEscape => {
                let escape = at + escaped_quote(rest)?;
                // A stand-in that the user wrote could not be told from ours.
                if !self.has_escaped_quotes && self.text.contains(ESCAPED_QUOTE) {
                    return None;
                }
                self.has_escaped_quotes = true;
                self.text.to_mut().replace_range(escape..escape + 2, ESCAPED_QUOTE);
            }
            ErrorKind::TabInBlockIndentation | ErrorKind::TabInPlainScalar => {
                let indent = self.next_tabbed_indent(at)?;
                self.untabbed.push((indent.start, error.clone()));
                self.blank(indent);
            }
            _ => return None,
        }
        Some(())
    }

    /// Undoes the stand-ins in a scalar. `indent` is that of a block scalar's lines.
    pub fn restore(&self, span: Range<usize>, indent: Option<usize>, text: Cow<'_, str>) -> String {
        if self.dashes.binary_search(&span.start).is_ok() {
            "-".to_owned()
        } else if !text.is_ascii() && self.text.get(span).is_some_and(|written| written.contains(SEPARATORS)) {
            unindent_after_separators(&text, indent.unwrap_or(usize::MAX))
        } else if self.has_escaped_quotes {
            text.replace(ESCAPED_QUOTE, "'")
        } else {
            text.into_owned()
        }
    }

    fn blank(&mut self, range: Range<usize>) {
        self.text.to_mut().replace_range(range.clone(), &" ".repeat(range.len()));
    }

    fn next_tabbed_indent(&self, at: usize) -> Option<Range<usize>> {
        let mut start = self.text[..at].rfind('\n').map_or(0, |newline| newline + 1);
        self.text[start..].split_inclusive('\n').find_map(|line| {
            let indent = start..start + line.len() - line.trim_start_matches([' ', '\t']).len();
            start += line.len();
            self.text[indent.clone()].contains('\t').then_some(indent)
        })
    }
}

fn unindent_after_separators(text: &str, indent: usize) -> String {
    let mut lines = text.split_inclusive(SEPARATORS);
    let first = lines.next();
    first
        .into_iter()
        .chain(lines.map(|line| &line[(line.len() - line.trim_start_matches(' ').len()).min(indent)..]))
        .collect()
}

/// The offset of the first `\'` in the double-quoted scalar that `text` starts with.
fn escaped_quote(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate().skip(1);
    loop {
        match bytes.next()? {
            (_, b'"') => return None,
            (offset, b'\\') if bytes.next()?.1 == b'\'' => return Some(offset),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use granit_parser::Parser;

    use super::*;
    use crate::Source;
    use crate::yaml::parse::{options, parse};

    #[test]
    fn the_parser_gives_the_kind_and_place_that_each_mend_expects() {
        use ErrorKind::*;
        for (text, kind, offset, mended) in [
            ("a: [b]# c\n", CommentNotSeparated, 6, r#"{"a":["b"]}"#),
            ("a: 'b'# c\n", CommentNotSeparated, 6, r#"{"a":"b"}"#),
            ("a: \"b\"# c\n", CommentNotSeparated, 6, r#"{"a":"b"}"#),
            ("a: |-# c\n  b\n", CommentNotSeparated, 5, r#"{"a":"b"}"#),
            ("a: [-, b]", PlainScalarStartsWithDashFlowIndicator, 4, r#"{"a":["-","b"]}"#),
            ("a: \"b\\'c\"", UnknownQuotedScalarEscape, 3, r#"{"a":"b'c"}"#),
            ("a:\n  b: [\n\tc]\n", TabInBlockIndentation, 11, r#"{"a":{"b":["c"]}}"#),
            ("a:\n  b: [c\n\td]\n", TabInPlainScalar, 9, r#"{"a":{"b":["c d"]}}"#),
        ] {
            let error = Parser::new_from_str_with_options(text, options()).find_map(Result::err);
            let found = error.as_ref().map(|error| (error.kind(), error.marker().byte_offset()));
            assert_eq!(found, Some((&kind, Some(offset))), "{text:?}");
            assert_eq!(parse(&Source::new("f.yaml", text)).unwrap()[0].to_json().to_string(), mended, "{text:?}");
        }
    }
}
