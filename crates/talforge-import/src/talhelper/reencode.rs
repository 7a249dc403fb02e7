//! What becomes of a file that talhelper includes with variables: go-yaml reads it and writes it again, without its
//! comments, two spaces deep, but with its styles and anchors. The nodes got that text, so it is matched exactly.

use std::sync::Arc;

use talforge_config::yaml::{self, Kind, Node, Scalar, Style};
use talforge_config::{Diagnostic, Source};

pub fn reencode(source: &Arc<Source>) -> Result<String, Diagnostic> {
    let writer = Writer { text: source.text() };
    let documents: Vec<String> = yaml::parse(source)?.iter().map(|document| writer.document(document)).collect();
    Ok(documents.join("---\n"))
}

struct Writer<'a> {
    text: &'a str,
}

impl Writer<'_> {
    fn document(&self, node: &Node) -> String {
        match &node.kind {
            Kind::Scalar(scalar) => line(self.scalar(node, scalar, 2, false)),
            _ if self.is_block(node) => self.block(node, 0),
            _ => self.flow(node) + "\n",
        }
    }

    fn is_block(&self, node: &Node) -> bool {
        let is_flow = self.text.get(node.span.start..).is_some_and(|text| text.starts_with(['[', '{']));
        matches!(node.kind, Kind::Seq(_) | Kind::Map(_)) && !is_flow
    }

    /// The anchor before a node, with a space after it. One on the line of a map's first key is that key's.
    fn anchor(&self, node: &Node) -> String {
        let before = self.text.get(..node.span.start).unwrap_or_default();
        // The span of a list that is not indented starts after its first dash.
        let dashless = before
            .trim_end_matches(' ')
            .strip_suffix('-')
            .filter(|rest| node.is_seq() && self.is_block(node) && rest.trim_end_matches(' ').ends_with('\n'));
        let before = dashless.unwrap_or(before);
        let is_block_scalar =
            node.scalar().is_some_and(|scalar| matches!(scalar.style, Style::Literal | Style::Folded));
        let is_on_own_line = before.trim_end_matches(' ').ends_with('\n');
        let word =
            before.split_whitespace().nth_back(usize::from(is_block_scalar)).filter(|word| word.starts_with('&'));
        let is_its_own = is_block_scalar || self.is_block(node) == is_on_own_line;
        match word {
            Some(word) if is_its_own => format!("{word} "),
            _ => String::new(),
        }
    }

    fn block(&self, node: &Node, indent: usize) -> String {
        let mut out = String::new();
        for (key, value) in node.entries() {
            out += &format!("{:indent$}{}:{}", "", self.key(key), self.value(value, indent + 2, false));
        }
        for item in node.items() {
            out += &format!("{:indent$}-{}", "", self.value(item, indent + 2, true));
        }
        out
    }

    fn key(&self, key: &Node) -> String {
        match &key.kind {
            _ if key.is_merge_key() => "!!merge <<".into(),
            Kind::Scalar(scalar) => self.scalar(key, scalar, 0, true),
            _ => self.flow(key),
        }
    }

    /// What follows a colon or a dash, to the end of its last line.
    fn value(&self, node: &Node, indent: usize, is_item: bool) -> String {
        let text = match &node.kind {
            Kind::Scalar(scalar) => self.scalar(node, scalar, indent, false),
            _ if !self.is_block(node) => self.flow(node),
            _ => match self.anchor(node).trim_end() {
                "" if is_item => self.block(node, indent).trim_start().to_owned(),
                anchor => format!("{anchor}\n{}", self.block(node, indent)),
            },
        };
        line(if text.is_empty() || text.starts_with('\n') { text } else { format!(" {text}") })
    }

    fn flow(&self, node: &Node) -> String {
        let inner = match &node.kind {
            Kind::Alias(_) => return self.text.get(node.span.clone()).unwrap_or_default().to_owned(),
            Kind::Scalar(scalar)
                if scalar.style == Style::Plain && (scalar.text.is_empty() || scalar.text.contains([':', '?'])) =>
            {
                format!("'{}'", scalar.text.replace('\'', "''"))
            }
            Kind::Scalar(scalar) => return self.scalar(node, scalar, 0, true),
            Kind::Seq(items) => {
                format!("[{}]", items.iter().map(|item| self.flow(item)).collect::<Vec<_>>().join(", "))
            }
            Kind::Map(entries) => {
                let entries = entries.iter().map(|(key, value)| format!("{}: {}", self.flow(key), self.flow(value)));
                format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
            }
        };
        self.anchor(node) + &inner
    }

    fn scalar(&self, node: &Node, scalar: &Scalar, indent: usize, is_inline: bool) -> String {
        let text = scalar.text.as_str();
        let is_special = |c: char| (c.is_control() && c != '\n' && c != '\t') || c > '\u{ffff}';
        let fits_lines = !text.contains(is_special) && !text.contains(" \n");
        let is_block = matches!(scalar.style, Style::Literal | Style::Folded)
            || (scalar.style == Style::Plain && text.contains('\n'));
        let written = match scalar.style {
            _ if is_block && fits_lines && !is_inline && !text.is_empty() && !text.ends_with(' ') => {
                block_scalar(scalar, indent)
            }
            Style::Plain if !is_block && fits_lines => text.to_owned(),
            Style::SingleQuoted if fits_lines && !text.contains(['\t', '\n']) => {
                format!("'{}'", text.replace('\'', "''"))
            }
            // A leading space makes sure of the quotes.
            _ => yaml::quote(&format!(" {text}")).replacen(' ', "", 1),
        };
        let tag = scalar.tag.as_ref().map(|tag| format!("{tag} ")).unwrap_or_default();
        if text.is_empty() && scalar.style == Style::Plain { written } else { self.anchor(node) + &tag + &written }
    }
}

fn line(text: String) -> String {
    if text.ends_with('\n') { text } else { text + "\n" }
}

fn block_scalar(scalar: &Scalar, indent: usize) -> String {
    let text = scalar.text.as_str();
    let is_folded = scalar.style == Style::Folded;
    let digit = if text.starts_with([' ', '\n']) { "2" } else { "" };
    let chomping = match text.strip_suffix('\n') {
        None => "-",
        Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+",
        Some(_) => "",
    };
    let mut out = format!("{}{digit}{chomping}\n", if is_folded { '>' } else { '|' });
    for line in text.split_inclusive('\n') {
        out += &format!("{:width$}{line}", "", width = if line == "\n" { 0 } else { indent });
        if is_folded && line.ends_with('\n') && !line.starts_with(char::is_whitespace) {
            out.push('\n');
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_indentation_go_and_styles_stay() {
        let text = "---\n# gone\na: &x\n    b: [ 1,\n      'two' ] # gone\nc: &y\n- *x\n- d: |\n       text\n  e: >-\n     one\n     line\n---\nf:\n";
        let expected =
            "a: &x\n  b: [1, 'two']\nc: &y\n  - *x\n  - d: |\n      text\n    e: >-\n      one line\n---\nf:\n";
        assert_eq!(reencode(&Source::new("manifest.yaml", text)).unwrap(), expected);
    }
}
