//! The comments and blank lines of a file, each tied to the key or list item that it is about.
//!
//! They are kept beside the tree and not in it. Only commands that rewrite a user's files need them, so rendering
//! never pays for them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use super::{Kind, Node, parse};
use crate::{Diagnostic, Location, Source};

/// How far before an item's content its dash stands.
const DASH: u32 = 2;

/// A comment with its `#`, or a blank line.
#[derive(Clone)]
pub struct Comment {
    /// Counts from 1. It is 0 for a comment that talforge made.
    pub line: u32,
    /// Without its indentation. Empty for a blank line.
    pub text: String,
}

/// What is written around one key or list item.
#[derive(Clone, Default)]
pub struct Remarks {
    /// On the lines before it, blank ones included.
    pub above: Vec<Comment>,
    /// At the end of its first line.
    pub beside: Option<Comment>,
    /// After its value, where nothing follows at that depth.
    pub below: Vec<Comment>,
}

impl Remarks {
    /// In the order in which they are printed.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Comment> {
        self.above.iter_mut().chain(&mut self.beside).chain(&mut self.below)
    }
}

/// Remarks by place. A node that is moved or renamed keeps them for as long as it keeps its location.
#[derive(Clone, Default)]
pub struct Comments {
    /// About the file as a whole: what stands before its first `---`, or apart from its first key.
    pub head: Vec<Comment>,
    places: HashMap<Location, Remarks>,
    made_places: u32,
    /// How far the file indents a map within a map.
    pub(super) map_indent: Option<usize>,
    /// How far it indents a list within a map.
    pub(super) list_indent: Option<usize>,
}

impl Comments {
    /// Parses the source to find them. With its documents at hand, [`Self::of`] saves that.
    pub fn read(source: &Arc<Source>) -> Result<Self, Diagnostic> {
        Ok(Self::of(source, &parse(source)?))
    }

    /// The comments of a source that has been parsed already.
    pub fn of(source: &Arc<Source>, documents: &[Node]) -> Self {
        let mut outline = Outline::default();
        for document in documents {
            outline.add(document);
        }
        let mut comments = Self { map_indent: outline.map_indent, list_indent: outline.list_indent, ..Self::default() };
        comments.attach(source.text(), &outline);
        comments
    }

    /// Adds the comments of another source. Its head goes above its first key.
    pub fn add(&mut self, source: &Arc<Source>) -> Result<(), Diagnostic> {
        let mut other = Self::read(source)?;
        let first = parse(source)?.iter().flat_map(places).next();
        if let Some(first) = first {
            let head = std::mem::take(&mut other.head);
            other.at(&first).above.splice(..0, head);
        }
        self.places.extend(other.places);
        Ok(())
    }

    /// Every comment, by line.
    pub fn in_order(&self) -> Vec<&Comment> {
        let placed = self.places.values().flat_map(|own| own.above.iter().chain(&own.beside).chain(&own.below));
        let mut all: Vec<_> = self.head.iter().chain(placed).filter(|comment| !comment.text.is_empty()).collect();
        all.sort_by_key(|comment| comment.line);
        all
    }

    /// The remarks of the key or item at this place, which start out empty.
    pub fn at(&mut self, place: &Location) -> &mut Remarks {
        self.places.entry(place.clone()).or_default()
    }

    /// A place for the remarks of a node that has none in a file.
    pub fn new_place(&mut self) -> Location {
        self.made_places += 1;
        Location::numbered(self.made_places)
    }

    /// Removes them, so that a node that is copied does not repeat its comments.
    pub fn take(&mut self, place: &Location) -> Remarks {
        self.places.remove(place).unwrap_or_default()
    }

    /// Hands the comments of keys and items that are not in `documents` to the next one that is, or else the last.
    pub fn keep_all_in<'a>(&mut self, documents: impl IntoIterator<Item = &'a Node>) {
        let kept: HashSet<_> =
            documents.into_iter().flat_map(places).filter(|place| place.column().is_some()).collect();
        let mut orphans: Vec<_> =
            self.places.extract_if(|place, _| place.is_written() && !kept.contains(place)).collect();
        let mut kept: Vec<_> = kept.into_iter().collect();
        kept.sort_by_key(Location::position);
        orphans.sort_by_key(|(place, _)| std::cmp::Reverse(place.position()));
        let mut lines = HashMap::new();
        // They come last first, since each goes in front of those that its new owner has.
        for (place, mut remarks) in orphans {
            // Away from its line, a remark beside a key has to say which key it was about.
            if let Some((comment, key)) = remarks
                .beside
                .as_mut()
                .filter(|comment| comment.text.starts_with("# "))
                .and_then(|comment| Some((comment, key_at(&place, &mut lines)?)))
            {
                comment.text = format!("# {key}: {}", comment.text.trim_start_matches(['#', ' ']));
            }
            let texts = remarks.iter_mut().filter(|comment| !comment.text.is_empty()).map(|comment| comment.clone());
            let next = kept.get(kept.partition_point(|other| other.position() < place.position()));
            match (next, kept.last()) {
                (Some(next), _) => drop(self.at(next).above.splice(..0, texts)),
                (None, Some(last)) => drop(self.at(last).below.splice(..0, texts)),
                (None, None) => self.head.extend(texts),
            }
        }
        self.head.sort_by_key(|comment| comment.line);
    }

    /// Goes through the lines once. A comment on a line of its own waits until the next key or item shows whose it is.
    fn attach(&mut self, text: &str, outline: &Outline) {
        let mut anchors = outline.anchors.iter().peekable();
        // The anchors that enclose the current line, and the comments that wait for the next anchor.
        let mut open: Vec<&Anchor> = Vec::new();
        let mut waiting: Vec<(usize, Comment)> = Vec::new();
        let mut start = 0;
        for (content, line) in text.split_inclusive('\n').zip(1..) {
            let range = start..start + content.len();
            start = range.end;
            let comment = outline.comment_in(text, &range).map(|(column, text)| (column, Comment { line, text }));
            let on_line: Vec<_> = std::iter::from_fn(|| anchors.next_if(|next| next.offset < range.end)).collect();
            if let Some(first) = on_line.first() {
                self.settle(&mut waiting, &open, Some(first));
                if let Some((_, comment)) = comment {
                    self.at(&first.place).beside = Some(comment);
                }
            } else if content.starts_with("---") {
                self.settle(&mut waiting, &open, None);
                waiting.extend(comment);
            } else if content.trim().is_empty() && !outline.is_in_scalar(range.end) {
                waiting.push((0, Comment { line, text: String::new() }));
            } else {
                waiting.extend(comment);
            }
            for anchor in on_line {
                open.truncate(open.partition_point(|outer| outer.column < anchor.column));
                open.push(anchor);
            }
        }
        self.settle(&mut waiting, &open, None);
    }

    /// Divides the waiting comments between what came before them and `next`.
    fn settle(&mut self, waiting: &mut Vec<(usize, Comment)>, open: &[&Anchor], next: Option<&Anchor>) {
        let is_blank = |(_, comment): &(usize, Comment)| comment.text.is_empty();
        waiting.dedup_by(|a, b| is_blank(a) && is_blank(b));
        let count = match next {
            None => waiting.len(),
            Some(_) if open.is_empty() => waiting.iter().rposition(is_blank).map_or(0, |blank| blank + 1),
            Some(next) => waiting.iter().take_while(|(column, _)| *column > next.column).count(),
        };
        for (column, comment) in waiting.drain(..count) {
            let owner = open.iter().rev().find(|anchor| anchor.column <= column).or(open.first());
            match owner {
                None => self.head.push(comment),
                Some(_) if comment.text.is_empty() => {}
                Some(owner) => self.at(&owner.place).below.push(comment),
            }
        }
        if let Some(next) = next
            && !waiting.is_empty()
        {
            self.at(&next.place).above.extend(waiting.drain(..).map(|(_, comment)| comment));
        }
    }
}

/// `lines` keeps the lines of each source by its name, so that a long one is gone through only once.
fn key_at<'a>(place: &Location, lines: &'a mut HashMap<String, Vec<String>>) -> Option<&'a str> {
    let split = || place.source.text().lines().map(str::to_owned).collect();
    let line = lines.entry(place.source.name().to_owned()).or_insert_with(split).get(place.line()? as usize - 1)?;
    let (key, _) = line.get(place.column()? as usize - 1..)?.split_once(':')?;
    Some(key).filter(|key| key.chars().all(char::is_alphanumeric))
}

/// The locations of all keys and items in a node, in order.
fn places(node: &Node) -> Vec<Location> {
    let items = node.items().iter().map(|item| (item, item));
    let children = node.entries().iter().map(|(key, value)| (key, value)).chain(items);
    children.flat_map(|(anchor, value)| std::iter::once(anchor.location.clone()).chain(places(value))).collect()
}

/// A key or list item.
struct Anchor {
    offset: usize,
    /// Of the key, or of the item's dash.
    column: usize,
    place: Location,
}

/// Where a file's keys, items and scalars are, in order.
#[derive(Default)]
struct Outline {
    anchors: Vec<Anchor>,
    scalars: Vec<Range<usize>>,
    map_indent: Option<usize>,
    list_indent: Option<usize>,
}

impl Outline {
    fn add(&mut self, node: &Node) {
        match &node.kind {
            Kind::Scalar(scalar) if scalar.text.is_empty() => {}
            Kind::Scalar(_) | Kind::Alias(_) => self.scalars.push(node.span.clone()),
            Kind::Seq(items) => {
                for item in items {
                    self.add_anchor(item, DASH);
                }
            }
            Kind::Map(entries) => {
                for (key, value) in entries {
                    self.add_anchor(key, 0);
                    self.measure(key, value);
                    self.add(value);
                }
            }
        }
    }

    fn add_anchor(&mut self, node: &Node, dash: u32) {
        let column = node.location.column().unwrap_or(0).saturating_sub(dash) as usize;
        self.anchors.push(Anchor { offset: node.span.start, column, place: node.location.clone() });
        self.add(node);
    }

    fn measure(&mut self, key: &Node, value: &Node) {
        let depth = |child: &Node, dash: u32| {
            let (outer, inner) = (&key.location, &child.location);
            let depth = inner.column()?.checked_sub(outer.column()? + dash)?;
            (inner.line() > outer.line()).then_some(depth as usize)
        };
        match &value.kind {
            Kind::Map(entries) => self.map_indent = self.map_indent.or_else(|| depth(&entries.first()?.0, 0)),
            Kind::Seq(items) => self.list_indent = self.list_indent.or_else(|| depth(items.first()?, DASH)),
            _ => {}
        }
    }

    fn is_in_scalar(&self, offset: usize) -> bool {
        let next = self.scalars.partition_point(|span| span.end <= offset);
        self.scalars.get(next).is_some_and(|span| span.start <= offset)
    }

    /// The column and text of the comment on one line.
    fn comment_in(&self, text: &str, line: &Range<usize>) -> Option<(usize, String)> {
        let content = text.get(line.clone())?;
        let mut marks = content.match_indices('#').map(|(at, _)| at);
        let at =
            marks.find(|&at| !self.is_in_scalar(line.start + at) && !content[..at].ends_with(char::is_alphabetic))?;
        Some((at + 1, content[at..].trim_end().to_owned()))
    }
}
