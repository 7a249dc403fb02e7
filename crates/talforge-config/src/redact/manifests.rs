//! The data of the Kubernetes Secrets in a manifest.

use std::ops::Range;

use crate::Source;
use crate::yaml::{self, Node};

/// Adds the values of each Secret in `text`. Where the text speaks of one and cannot be read, it adds all of it.
pub(super) fn secret_data(text: &str, found: &mut Vec<Range<usize>>) {
    if !has_secret(text) {
        return;
    }
    // One by one, so that a manifest of many objects is never in memory as a tree.
    let mut starts: Vec<usize> = text.match_indices("\n---").map(|(at, _)| at + 1).collect();
    starts.retain(|&start| text[start + 3..].chars().next().is_none_or(char::is_whitespace));
    let ends = starts.iter().copied().chain([text.len()]);
    for (start, end) in std::iter::once(0).chain(starts.iter().copied()).zip(ends) {
        let document = &text[start..end];
        if !has_secret(document) {
            continue;
        }
        // A source drops these, which would move every span.
        let same_length = document.replace("\r\n", " \n").replace('\u{feff}', "#\n\n");
        let mut spans = Vec::new();
        let Ok(trees) = yaml::parse(&Source::new("", same_length)) else {
            found.push(start..end);
            continue;
        };
        for tree in &trees {
            visit(tree, false, &mut spans);
        }
        for span in spans {
            let Some(value) = document.get(span.clone()) else { return found.push(0..text.len()) };
            found.push(start + span.end - value.trim_start().len()..start + span.start + value.trim_end().len());
        }
    }
}

/// Whether `kind` and `Secret` follow each other, in YAML or JSON, with any quoting.
fn has_secret(text: &str) -> bool {
    text.match_indices("Secret").any(|(at, word)| {
        let before = text[..at].trim_end_matches(|c: char| c.is_whitespace() || matches!(c, ':' | '"' | '\'' | '\\'));
        before.ends_with("kind") && !text[at + word.len()..].starts_with(char::is_alphabetic)
    })
}

/// Whether this map is a Secret and `key` holds its data.
pub(super) fn is_data(map: &Node, key: &Node) -> bool {
    matches!(key.text(), Some("data" | "stringData")) && map.get("kind").and_then(Node::text) == Some("Secret")
}

fn visit(node: &Node, is_secret: bool, spans: &mut Vec<Range<usize>>) {
    // Such as kubectl's annotation with the last applied form, or a chart's values.
    if node.text().is_some_and(|text| !text.is_empty() && (is_secret || has_secret(text))) {
        spans.push(node.target().span.clone());
    }
    for item in node.items() {
        visit(item, is_secret, spans);
    }
    for (key, value) in node.merged_entries() {
        visit(value, is_secret || is_data(node, key), spans);
    }
}
