//! Builds trees from the parser's events.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Span, StructureStyle, Tag};

use super::mend::Mended;
use super::{Dialect, Kind, Node, Scalar, Style};
use crate::{Code, Diagnostic, Location, Source, limits};

/// One node for each document. An empty document is a null.
pub fn parse(source: &Arc<Source>) -> Result<Vec<Node>, Diagnostic> {
    parse_as(source, Dialect::NEUTRAL)
}

/// Like [`parse`], for text that a particular Talos release is to read.
pub fn parse_as(source: &Arc<Source>, dialect: Dialect) -> Result<Vec<Node>, Diagnostic> {
    let mut mended = Mended::new(source.text());
    // Each mend counts the bytes before its error against a fixed budget, and removes the cause of that error. So the
    // loop ends, and a file full of them cannot take quadratic time.
    loop {
        match Builder::new(source, &mended, dialect).build() {
            Ok(documents) => return Ok(documents),
            Err(Stop::Refused(error)) => return Err(error),
            Err(Stop::Syntax(error)) if mended.mend(&error).is_some() => {}
            // Blanking a tab may have caused this error. Then the tab is what the user has to hear of.
            Err(Stop::Syntax(error)) => {
                return Err(syntax_error(source, mended.untabbed.first().map_or(&error, |(_, first)| first)));
            }
        }
    }
}

/// The parser's switches that bring it closer to go-yaml. Comments are found later, from the spans.
pub(super) fn options() -> granit_parser::Options {
    granit_parser::options! {
        emit_anchor_events: true,
        emit_unresolved_aliases: true,
        emit_comments: false,
        block_scalar_eof_without_line_feed: true,
        block_scalar_indent_at_least_one: true,
        bom_inside_document_as_content: true,
    }
}

fn syntax_error(source: &Arc<Source>, error: &ScanError) -> Diagnostic {
    let location = Location::new(source, error.marker().line() as u32, error.marker().col() as u32 + 1);
    match error.kind() {
        ErrorKind::RecursionLimitExceeded => too_deep(&location),
        kind => Diagnostic::error(Code::YAML_SYNTAX, format!("this is not valid YAML: {kind}")).at(&location),
    }
}

fn too_deep(location: &Location) -> Diagnostic {
    Diagnostic::error(Code::LIMIT, format!("YAML may nest at most {} levels deep", limits::YAML_DEPTH)).at(location)
}

/// Why a parse ended early. Only an error of syntax may be mended and tried again.
enum Stop {
    Syntax(ScanError),
    Refused(Diagnostic),
}

/// How large a node is once its aliases are expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
    depth: usize,
}

/// A list or map whose end has not come yet.
struct Open {
    children: Vec<Node>,
    start: Span,
    is_map: bool,
    is_flow: bool,
    anchor: usize,
    /// The file's total at its start, from which its own size follows.
    before: Size,
    depth: usize,
}

struct Builder<'a> {
    source: &'a Arc<Source>,
    mended: &'a Mended<'a>,
    dialect: Dialect,
    documents: Vec<Node>,
    open: Vec<Open>,
    anchors: HashMap<usize, (Arc<Node>, Size)>,
    /// Go lets an alias name an anchor of an earlier document.
    anchor_names: HashMap<String, usize>,
    flow_spans: Vec<Range<usize>>,
    total: Size,
}

impl<'a> Builder<'a> {
    fn new(source: &'a Arc<Source>, mended: &'a Mended<'a>, dialect: Dialect) -> Self {
        Self {
            source,
            mended,
            dialect,
            documents: vec![],
            open: vec![],
            anchors: HashMap::new(),
            anchor_names: HashMap::new(),
            flow_spans: vec![],
            total: Size::default(),
        }
    }

    fn build(mut self) -> Result<Vec<Node>, Stop> {
        let mended = self.mended;
        for event in Parser::new_from_str_with_options(&mended.text, options()) {
            let (event, span) = event.map_err(Stop::Syntax)?;
            self.take(event, span).map_err(Stop::Refused)?;
        }
        let is_in_flow = |offset: &usize| self.flow_spans.iter().any(|span| span.contains(offset));
        match mended.untabbed.iter().find(|(offset, _)| !is_in_flow(offset)) {
            Some((_, error)) => Err(Stop::Refused(syntax_error(self.source, error))),
            None => Ok(self.documents),
        }
    }

    fn take(&mut self, event: Event<'_>, span: Span) -> Result<(), Diagnostic> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let indent = matches!(style_of(&style), Style::Literal | Style::Folded).then(|| span.start.col());
                let is_omitted = matches!(style, ScalarStyle::Plain { implicit: true, .. });
                let text = if is_omitted { String::new() } else { self.mended.restore(bytes(span), indent, value) };
                let size = Size { values: 1, bytes: text.len(), depth: 0 };
                let scalar = Scalar { text, style: style_of(&style), tag: tag.as_deref().map(short_tag) };
                self.count(size, span)?;
                self.add(self.node(Kind::Scalar(scalar), span), anchor_id, size);
                Ok(())
            }
            Event::SequenceStart { style, anchor_id, .. } => self.begin(false, style, anchor_id, span),
            Event::MappingStart { style, anchor_id, .. } => self.begin(true, style, anchor_id, span),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.end(span),
            Event::Alias { anchor_id, .. } => self.alias(Some(anchor_id), span),
            Event::UnresolvedAlias { name, .. } => self.alias(self.anchor_names.get(&*name).copied(), span),
            Event::Anchor { anchor_id, name, .. } => {
                self.anchor_names.insert(name.into_owned(), anchor_id);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn location(&self, span: Span) -> Location {
        Location::new(self.source, span.start.line() as u32, span.start.col() as u32 + 1)
    }

    fn node(&self, kind: Kind, span: Span) -> Node {
        Node { kind, location: self.location(span), span: bytes(span) }
    }

    /// An alias counts as all that it stands for, since whoever walks the tree meets it that often.
    fn count(&mut self, size: Size, span: Span) -> Result<(), Diagnostic> {
        self.total.values += size.values;
        self.total.bytes += size.bytes;
        if self.total.values > limits::YAML_VALUES || self.total.bytes > limits::YAML_EXPANDED_BYTES {
            let (values, mebibytes) = (limits::YAML_VALUES, limits::YAML_EXPANDED_BYTES >> 20);
            let message = format!("a YAML file may hold at most {values} values and {mebibytes} MiB, aliases expanded");
            return Err(Diagnostic::error(Code::LIMIT, message).at(&self.location(span)));
        }
        if self.open.len() + size.depth > limits::YAML_DEPTH { Err(too_deep(&self.location(span))) } else { Ok(()) }
    }

    fn begin(&mut self, is_map: bool, style: StructureStyle, anchor: usize, start: Span) -> Result<(), Diagnostic> {
        let before = self.total;
        self.count(Size { values: 1, bytes: 0, depth: 1 }, start)?;
        let is_flow = matches!(style, StructureStyle::Flow);
        self.open.push(Open { children: vec![], start, is_map, is_flow, anchor, before, depth: 0 });
        Ok(())
    }

    fn end(&mut self, span: Span) -> Result<(), Diagnostic> {
        let Some(open) = self.open.pop() else { return Ok(()) };
        // A block has no closing bracket, so it ends with its last child.
        let end = match open.children.last() {
            Some(last) if !open.is_flow => last.span.end,
            _ => bytes(span).end,
        };
        let mut node = self.node(Kind::Seq(open.children), open.start);
        node.span.end = end;
        if open.is_map {
            self.pair_up(&mut node, open.is_flow);
        }
        if open.is_flow && !self.mended.untabbed.is_empty() {
            self.flow_spans.push(node.span.clone());
        }
        let (values, bytes) = (self.total.values - open.before.values, self.total.bytes - open.before.bytes);
        self.add(node, open.anchor, Size { values, bytes, depth: open.depth + 1 });
        Ok(())
    }

    fn pair_up(&self, node: &mut Node, is_flow: bool) {
        let Kind::Seq(children) = &mut node.kind else { return };
        let mut entries = Vec::with_capacity(children.len() / 2);
        let mut children = std::mem::take(children).into_iter();
        while let (Some(mut key), Some(value)) = (children.next(), children.next()) {
            if is_flow && self.absorb_colon(&mut key) && key.span.start == node.span.start {
                *node = key;
                return;
            }
            entries.push((key, value));
        }
        node.kind = Kind::Map(entries);
    }

    /// Older go-yaml reads the last colon of `[fd00::, a]` as text, not as the end of a key.
    fn absorb_colon(&self, key: &mut Node) -> bool {
        let after = self.mended.text.as_bytes().get(key.span.end..);
        let colon_is_text = self.dialect < Dialect::V4Rc6 && matches!(after, Some([b':', b',' | b']' | b'}', ..]));
        match &mut key.kind {
            Kind::Scalar(Scalar { text, style: Style::Plain, .. }) if colon_is_text => {
                text.push(':');
                key.span.end += 1;
                true
            }
            _ => false,
        }
    }

    fn alias(&mut self, anchor: Option<usize>, span: Span) -> Result<(), Diagnostic> {
        let Some((target, size)) = anchor.and_then(|anchor| self.anchors.get(&anchor)).cloned() else {
            return Err(Diagnostic::error(Code::YAML_SYNTAX, "this alias has no finished anchor before it")
                .at(&self.location(span))
                .help("if it is text that starts with `*`, put it in quotes"));
        };
        self.count(size, span)?;
        self.add(self.node(Kind::Alias(target), span), 0, size);
        Ok(())
    }

    fn add(&mut self, node: Node, anchor: usize, size: Size) {
        if anchor != 0 {
            // The copy counts, or anchors within anchors would multiply the memory used.
            self.total.values += size.values / 4;
            self.total.bytes += size.bytes / 4;
            self.anchors.insert(anchor, (Arc::new(node.clone()), size));
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.depth = parent.depth.max(size.depth);
                parent.children.push(node);
            }
            None => self.documents.push(node),
        }
    }
}

fn bytes(span: Span) -> Range<usize> {
    span.byte_range().unwrap_or_default()
}

fn style_of(style: &ScalarStyle) -> Style {
    match style {
        ScalarStyle::SingleQuoted { .. } => Style::SingleQuoted,
        ScalarStyle::DoubleQuoted { .. } => Style::DoubleQuoted,
        ScalarStyle::Literal { .. } => Style::Literal,
        ScalarStyle::Folded { .. } => Style::Folded,
        _ => Style::Plain,
    }
}

fn short_tag(tag: &Tag) -> Box<str> {
    match tag.suffix_in_namespace("tag:yaml.org,2002:") {
        Some(name) => format!("!!{name}").into(),
        None => tag.original().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(text: &str) -> String {
        match parse(&Source::new("f.yaml", text)) {
            Ok(documents) => documents.last().unwrap().to_json().to_string(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn what_go_takes_is_taken() {
        for (text, expected) in [
            ("a: \"b\"# c\nd: [e]# f\n", r#"{"a":"b","d":["e"]}"#),
            ("a: |-# c\n  x\n", r#"{"a":"x"}"#),
            ("a: [-, b]", r#"{"a":["-","b"]}"#),
            ("a: \"it\\'s\"", r#"{"a":"it's"}"#),
            ("a:\n  b: [\n\tc,\n\td\n  ]\n", r#"{"a":{"b":["c","d"]}}"#),
            ("a:\n  b: 'c\n\td'\n", r#"{"a":{"b":"c d"}}"#),
            ("a: [fd00::, b, c:]", r#"{"a":["fd00::","b","c:"]}"#),
            ("a: \"x\u{85}y\"", r#"{"a":"x y"}"#),
            ("a: &x b\n---\nc: *x", r#"{"c":"b"}"#),
            ("a: &x {b: 1, c: 2}\nd: {<<: *x, c: 3}", r#"{"a":{"b":1,"c":2},"d":{"c":3,"b":1}}"#),
            ("a: |\n  x", r#"{"a":"x"}"#),
            ("a: 'x\u{2028}  y'\nb: |-\n  x\u{2028}   y", "{\"a\":\"x\u{2028}y\",\"b\":\"x\u{2028} y\"}"),
        ] {
            assert_eq!(json(text), expected, "{text}");
        }
    }

    #[test]
    fn a_tab_never_becomes_block_indentation() {
        assert!(json("a:\n  b:\n\tc: d\n").starts_with("f.yaml:3: this is not valid YAML"));
    }

    #[test]
    fn bombs_are_refused() {
        let levels: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{m}, *a{m}, *a{m}]\n", m = n - 1)).collect();
        assert!(json(&format!("a0: &a0 x\n{levels}")).contains("at most 1000000 values"));
        assert!(json(&"[".repeat(100_000)).contains("at most 100 levels"));
        assert!(json("a: &a [*a]").contains("no finished anchor"));
    }
}
