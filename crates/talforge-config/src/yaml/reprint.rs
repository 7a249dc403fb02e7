//! Prints trees for people to keep: with their comments, quotes, indentation and short flow collections.

use super::comments::{Comment, Comments};
use super::scalar_style::{self, is_break};
use super::{Dialect, Kind, Node, Quoting, Scalar, Style, emit, quote};

impl Comments {
    /// Each comment is printed once, so a second call prints only those that the first left. Aliases are written out.
    pub fn print(&mut self, documents: &[Node]) -> String {
        self.printed(documents).text
    }

    /// The same, with the line of the source that each line comes from, or 0.
    pub fn print_lines(&mut self, documents: &[Node]) -> Vec<(u32, String)> {
        let Printed { text, origins } = self.printed(documents);
        origins.into_iter().zip(text.split('\n').map(str::to_owned)).collect()
    }

    fn printed(&mut self, documents: &[Node]) -> Printed {
        let map_indent = self.map_indent.unwrap_or(2).clamp(2, 8);
        let list_indent = self.list_indent.unwrap_or(map_indent).min(8);
        let head = std::mem::take(&mut self.head);
        let mut printer = Printer {
            comments: self,
            map_indent,
            list_indent,
            lines: Printed::default(),
            dashes: vec![],
            keeps_blanks: false,
        };
        printer.own_lines(head, 0);
        for (index, document) in documents.iter().enumerate() {
            if index > 0 {
                printer.push(line_of(document), 0, "---");
            }
            match inline(document) {
                Some(text) => printer.push(line_of(document), 0, &text),
                None => printer.block(document, 0),
            }
        }
        printer.lines
    }
}

fn line_of(node: &Node) -> u32 {
    node.location.line().unwrap_or(0)
}

/// Lines, each with the line of the source that it comes from.
#[derive(Default)]
struct Printed {
    text: String,
    origins: Vec<u32>,
}

impl Printed {
    fn push(&mut self, origin: u32, line: &str) {
        self.text.extend([line, "\n"]);
        self.origins.push(origin);
    }
}

struct Printer<'a> {
    comments: &'a mut Comments,
    map_indent: usize,
    list_indent: usize,
    lines: Printed,
    /// The columns of the dashes that the next line starts with.
    dashes: Vec<usize>,
    /// After a `|+` scalar, a blank line would become part of its value.
    keeps_blanks: bool,
}

impl Printer<'_> {
    fn block(&mut self, node: &Node, indent: usize) {
        for (key, value) in node.merged_entries() {
            let label = format!("{}:", inline(key).unwrap_or_default());
            self.entry(key, Some(label), value, indent);
        }
        for item in node.items() {
            self.entry(item, None, item, indent);
        }
    }

    /// One key with its value, or, without a label, one list item.
    fn entry(&mut self, anchor: &Node, label: Option<String>, value: &Node, indent: usize) {
        let mut remarks = self.comments.take(&anchor.location);
        self.own_lines(std::mem::take(&mut remarks.above), indent);
        let literal = value.scalar().and_then(literal_header);
        let short = literal.clone().or_else(|| inline(value));
        let inner = match &label {
            None => 2,
            Some(_) if value.is_seq() => self.list_indent,
            Some(_) => self.map_indent,
        };
        if label.is_none() {
            self.dashes.push(indent);
        }
        if label.is_none() && short.is_none() {
            // An item shares its place with its first key, and then the rest of the remarks are that key's.
            let first = value.entries().first().map(|(key, _)| key).or(value.items().first());
            if first.is_some_and(|first| first.location == anchor.location) {
                *self.comments.at(&anchor.location) = std::mem::take(&mut remarks);
            }
            self.own_lines(remarks.beside.take(), indent);
        } else {
            let parts = [label, short.clone(), remarks.beside.map(|comment| comment.text)];
            let parts: Vec<_> = parts.into_iter().flatten().filter(|part| !part.is_empty()).collect();
            self.push(line_of(anchor), indent, &parts.join(" "));
        }
        match (literal, value.scalar()) {
            (Some(_), Some(scalar)) => self.literal(&scalar.text, line_of(anchor), indent + inner),
            _ if short.is_none() => self.block(value, indent + inner),
            _ => {}
        }
        self.own_lines(remarks.below, indent);
    }

    fn literal(&mut self, text: &str, origin: u32, indent: usize) {
        for line in text.split_terminator('\n') {
            self.push(origin, if line.is_empty() { 0 } else { indent }, line);
        }
        self.keeps_blanks = text.ends_with("\n\n");
    }

    fn own_lines(&mut self, comments: impl IntoIterator<Item = Comment>, indent: usize) {
        let indent = self.dashes.first().copied().unwrap_or(indent);
        for Comment { line, text } in comments {
            let needs_no_gap = |last: &str| last.is_empty() || last == "---" || last.ends_with(':');
            if !text.is_empty() {
                self.lines.push(line, &format!("{:indent$}{text}", ""));
            } else if !self.keeps_blanks && !self.lines.text.lines().next_back().is_none_or(needs_no_gap) {
                self.lines.push(line, "");
            }
        }
    }

    fn push(&mut self, origin: u32, indent: usize, text: &str) {
        let mut line = String::new();
        for column in self.dashes.drain(..) {
            line = format!("{line:column$}- ");
        }
        self.lines.push(origin, &format!("{line:indent$}{text}"));
        self.keeps_blanks = false;
    }
}

/// The node on one line, unless it is a collection that is better written as a block.
fn inline(node: &Node) -> Option<String> {
    let node = node.target();
    let written = node.location.source.text().get(node.span.clone()).unwrap_or_default();
    match &node.kind {
        Kind::Scalar(scalar) => Some(one_line(node, scalar, false)),
        _ if node.items().is_empty() && node.merged_entries().is_empty() => Some(flow(node)),
        // Longer ones would only grow, as with encrypted values.
        _ if written.starts_with(['[', '{']) && !written.contains('\n') => {
            Some(flow(node)).filter(|text| text.len() <= written.len() + 40)
        }
        _ => None,
    }
}

fn flow(node: &Node) -> String {
    if let Some(scalar) = node.scalar() {
        one_line(node.target(), scalar, true)
    } else if node.is_seq() {
        format!("[{}]", node.items().iter().map(flow).collect::<Vec<_>>().join(", "))
    } else {
        let entries = node.merged_entries().into_iter().map(|(key, value)| format!("{}: {}", flow(key), flow(value)));
        format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
    }
}

fn one_line(node: &Node, scalar: &Scalar, in_flow: bool) -> String {
    let text = scalar.text.as_str();
    let natural = scalar_style::choose(text, Quoting::String, Dialect::NEUTRAL);
    let style = match scalar.style {
        _ if text.contains(is_break) => Style::DoubleQuoted,
        Style::Literal | Style::Folded => natural,
        // Text that talforge made gets only the quotes that it needs.
        Style::DoubleQuoted if node.span.is_empty() => natural,
        written => written,
    };
    let mut line = tag(scalar);
    match style {
        Style::Plain if in_flow && text.is_empty() => line.push_str("null"),
        Style::Plain if in_flow && natural == Style::Plain => line.push_str(&quote(text)),
        Style::Plain => line.push_str(text),
        Style::SingleQuoted => line.push_str(&format!("'{}'", text.replace('\'', "''"))),
        _ => emit::double_quoted(&mut line, text),
    }
    line
}

/// The header of the block that holds this scalar, if one does so without an indentation digit.
fn literal_header(scalar: &Scalar) -> Option<String> {
    let text = scalar.text.as_str();
    let is_block = matches!(scalar.style, Style::Literal | Style::Folded) || text.contains('\n');
    let is_safe =
        |character| character == '\n' || character == '\t' || !(is_break(character) || character.is_control());
    if !is_block || !text.chars().all(is_safe) || !text.starts_with(|first: char| !first.is_whitespace()) {
        return None;
    }
    let chomping = match text.len() - text.trim_end_matches('\n').len() {
        0 => "-",
        1 => "",
        _ => "+",
    };
    Some(format!("{}|{chomping}", tag(scalar)))
}

fn tag(scalar: &Scalar) -> String {
    scalar.tag.as_ref().map(|tag| format!("{tag} ")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use crate::Source;
    use crate::yaml::{Comments, Kind, parse};

    fn reprint(text: &str) -> String {
        let source = Source::new("test.yaml", text);
        Comments::read(&source).unwrap().print(&parse(&source).unwrap())
    }

    #[test]
    fn a_tidy_file_is_unchanged() {
        let text = r##"# About the file.

# About the key.
machine: # beside a map
  # renovate: datasource=docker
  image: "example.com/a:1.10" # beside a value
  hash: 'a # b'
  empty:
  mode: 0o644

  flow: [a, "b", {c: d}] # beside a flow list
  files:
    # about an item
    - path: /a # beside its first key
      content: | # beside a header
        # not a comment

        text
    - - nested
      - |+
        kept

    - last
    # - dropped
  after: x
# the end
---
kind: Other
"##;
        assert_eq!(reprint(text), text);
    }

    #[test]
    fn indentation_follows_the_file() {
        let text = "a:\n    b:\n    - c: 1\n      d:\n          e: 2\n";
        assert_eq!(reprint(text), text);
    }

    #[test]
    fn values_survive_odd_styles() {
        let text =
            "a: &x {k: [1,\n  2]}\nb: *x\nc: >\n  folded\n  text\nd: \" lead\\n\"\ne: |2\n   deep\nf: {<<: *x, g: }\n";
        let values = |text: &str| parse(&Source::new("test.yaml", text)).unwrap()[0].to_json();
        assert_eq!(values(&reprint(text)), values(text));
    }

    #[test]
    fn comments_of_a_removed_key_go_to_the_next() {
        let source = Source::new("test.yaml", "a: 1\n# about b\nb: 2 # two\n# about c\nc: 3\n");
        let mut documents = parse(&source).unwrap();
        let mut comments = Comments::of(&source, &documents);
        let Kind::Map(entries) = &mut documents[0].kind else { unreachable!() };
        entries.remove(1);
        comments.keep_all_in(&documents);
        assert_eq!(comments.print(&documents), "a: 1\n# about b\n# b: two\n# about c\nc: 3\n");
    }
}
