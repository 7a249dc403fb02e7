//! The comments by which a rule picks values.
//!
//! SOPS gives a comment to the next entry of the map or list that its YAML library puts it in, and in odd places that
//! is not the entry that a reader would expect. A marker is only followed here where the two agree.

use std::sync::Arc;

use talforge_config::yaml::{Comment, Comments, Kind, Node, Style};
use talforge_config::{Location, Source};

use super::scope::Scope;

/// The first marker of which only `sops` can tell what it covers.
pub fn doubtful(source: &Arc<Source>, documents: &[Node], comments: &Comments, scope: &Scope) -> Option<Location> {
    let mut markers = comments.in_order().into_iter().filter(|comment| is_marker(comment, scope)).peekable();
    markers.peek()?;
    let mut layout = Layout { lines: source.text().lines().collect(), ..Layout::default() };
    for document in documents {
        layout.add_children(document, 0);
    }
    markers.find(|marker| !layout.is_plain(marker)).map(|marker| Location::new(source, marker.line, 1))
}

pub fn is_marker(comment: &Comment, scope: &Scope) -> bool {
    comment.text.strip_prefix('#').is_some_and(|text| scope.matches_comment(text))
}

/// Whether this is a map or list in brackets.
pub fn is_flow(node: &Node) -> bool {
    node.scalar().is_none() && written(node).starts_with(['[', '{'])
}

fn written(node: &Node) -> &str {
    node.location.source.text().get(node.span.clone()).unwrap_or_default()
}

/// Lines and columns count from 0 here.
#[derive(Default)]
struct Layout<'a> {
    lines: Vec<&'a str>,
    /// In the file's order, without those in brackets.
    entries: Vec<Entry>,
    /// An alias repeats a map or list, and SOPS repeats its comments.
    has_copies: bool,
    /// Some list has its dashes right under its key, and the encrypted file may write all lists so.
    has_flush_list: bool,
}

/// A key or list item.
struct Entry {
    line: usize,
    /// Of the key or the dash.
    column: usize,
    /// Where its value ends, if that is in brackets, or is text that is not a `|` or `>` block.
    last_line: usize,
    /// Whether the last thing in it may be written as a list item.
    may_end_in_item: bool,
    is_null: bool,
}

impl Layout<'_> {
    fn add_children(&mut self, node: &Node, parent_column: usize) {
        let column = |node: &Node| node.location.column().unwrap_or(1) as usize - 1;
        match &node.kind {
            Kind::Alias(target) => self.has_copies |= target.scalar().is_none(),
            _ if is_flow(node) => {
                node.clone().visit_mut(&mut |inner| self.has_copies |= matches!(inner.kind, Kind::Alias(_)));
            }
            Kind::Scalar(_) => {}
            Kind::Map(entries) => {
                for (key, value) in entries {
                    self.has_copies |= key.is_merge_key();
                    self.add(key, column(key), value, false);
                }
            }
            Kind::Seq(items) => {
                for item in items {
                    let dash = column(item).saturating_sub(2);
                    self.has_flush_list |= dash == parent_column;
                    self.add(item, dash, item, true);
                }
            }
        }
    }

    fn add(&mut self, anchor: &Node, column: usize, value: &Node, is_item: bool) {
        let line_of = |node: &Node| node.location.line().unwrap_or(1) as usize - 1;
        let is_text = |style| !matches!(style, Style::Literal | Style::Folded) && !written(value).is_empty();
        let is_inline = is_flow(value) || value.scalar().is_some_and(|scalar| is_text(scalar.style));
        let line = line_of(anchor);
        let last_line = if is_inline { line_of(value) + written(value).trim_end().matches('\n').count() } else { line };
        let is_null = value.scalar().is_some() && written(value).is_empty();
        self.entries.push(Entry { line, column, last_line, may_end_in_item: is_item || is_flow(value), is_null });
        self.add_children(value, column);
    }

    fn is_plain(&self, marker: &Comment) -> bool {
        let line = marker.line as usize - 1;
        let (before, after) = self.entries.split_at(self.entries.partition_point(|entry| entry.line <= line));
        let (previous, next) = (before.last(), after.first());
        let code = self.lines[line].trim_end().strip_suffix(&marker.text).unwrap_or_default().trim();
        if self.has_copies || previous.is_some_and(|entry| entry.last_line > entry.line && entry.last_line >= line) {
            false
        } else if code.is_empty() {
            self.is_plain_alone(line, previous, next)
        } else {
            let follows_property = code.rsplit(' ').next().is_some_and(|word| word.starts_with(['&', '!']));
            let is_beside_entry = previous.is_some_and(|entry| entry.line == line && !entry.is_null);
            is_beside_entry && !follows_property && !code.starts_with("- -")
        }
    }

    /// For a marker on a line of its own.
    fn is_plain_alone(&self, line: usize, previous: Option<&Entry>, next: Option<&Entry>) -> bool {
        let column_of = |text: &str| text.find(|character| character != ' ').unwrap_or(0);
        let is_comment = |text: &str| text.trim_start().starts_with('#');
        let column = column_of(self.lines[line]);
        let start = self.lines[..line].iter().rposition(|text| !is_comment(text)).map_or(0, |other| other + 1);
        let gap = &self.lines[start..next.map_or(self.lines.len(), |next| next.line)];
        let other = gap.iter().find(|text| !is_comment(text) && !text.trim().is_empty());
        let next = match (next, other) {
            (Some(next), None) => next,
            // It ends a document, and covers nothing.
            (_, other) => return previous.is_some() && other.is_none_or(|text| text.starts_with("---")),
        };
        let is_aligned = |text: &&str| is_comment(text) && column_of(text) == column;
        // Right above a key, it is that key's even if comments that end the block before lead up to it.
        let ends_block = |text: &&&str| column_of(text) > column;
        if column == next.column && gap.iter().skip_while(ends_block).all(is_aligned) {
            return true;
        }
        if gap.iter().any(|text| is_comment(text) && !is_aligned(text)) {
            return false;
        }
        if column > next.column {
            // It ends a block, and covers nothing.
            let is_deeper =
                |entry: &Entry| entry.column > next.column && !(entry.may_end_in_item && self.has_flush_list);
            return previous.is_some_and(is_deeper);
        }
        let follows_blank = start == 0 || self.lines[start - 1].trim().is_empty();
        let is_sibling = |entry: &Entry| entry.column == column && !entry.is_null && entry.last_line + 1 == start;
        let follows_sibling = previous.is_some_and(is_sibling);
        column == next.column && (follows_blank || follows_sibling)
    }
}
