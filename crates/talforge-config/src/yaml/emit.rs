//! Writes block-style YAML byte for byte as go-yaml does.

use std::fmt::Write;

use super::scalar_style::{self, Quoting, is_break, is_printable};
use super::{Dialect, Style};

/// In bytes. go-yaml writes a longer key after a `?`, with its colon on the next line.
const LONGEST_SIMPLE_KEY: usize = 128;

/// Where the next value goes.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    /// The column of the key or dash that the value belongs to.
    parent: usize,
    /// The column of the value's own keys, dashes or lines.
    indent: usize,
    /// Whether its first key or dash shares the current line.
    inline: bool,
}

impl Slot {
    pub const ROOT: Self = Self { parent: 0, indent: 0, inline: true };
}

/// Takes values one at a time, so that both decoded configs and YAML trees print through it without a copy.
pub(crate) struct Emitter {
    out: String,
    step: usize,
    dialect: Dialect,
}

impl Emitter {
    pub fn new(step: usize, dialect: Dialect) -> Self {
        Self { out: String::new(), step: step.clamp(2, 9), dialect }
    }

    pub fn finish(mut self) -> String {
        self.end_line();
        self.out
    }

    pub fn begin_document(&mut self) {
        if !self.out.is_empty() {
            self.end_line();
            self.out.push_str("---\n");
        }
    }

    pub fn seq<T>(
        &mut self,
        slot: Slot,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T, Slot),
    ) {
        let mut is_first = true;
        for item in items {
            self.begin_entry(slot, std::mem::take(&mut is_first));
            self.out.push('-');
            write(self, item, Slot { parent: slot.indent, indent: slot.indent + 2, inline: true });
        }
        if is_first {
            self.scalar(slot, "[]", Quoting::Never);
        }
    }

    pub fn map<K: AsRef<str>, T>(
        &mut self,
        slot: Slot,
        entries: impl IntoIterator<Item = (K, Quoting, T)>,
        mut write: impl FnMut(&mut Self, T, Slot),
    ) {
        let mut is_first = true;
        for (key, quoting, value) in entries {
            let key = key.as_ref();
            self.begin_entry(slot, std::mem::take(&mut is_first));
            let is_long = key.len() > LONGEST_SIMPLE_KEY || key.contains(is_break);
            let inner =
                Slot { parent: slot.indent, indent: (slot.indent / self.step + 1) * self.step, inline: is_long };
            if is_long {
                self.out.push('?');
                self.scalar(inner, key, quoting);
                self.begin_entry(slot, false);
            } else {
                self.text(inner, key, quoting);
            }
            self.out.push(':');
            write(self, value, inner);
        }
        if is_first {
            self.scalar(slot, "{}", Quoting::Never);
        }
    }

    pub fn scalar(&mut self, slot: Slot, text: &str, quoting: Quoting) {
        if slot.indent == 0 {
            return self.text(Slot { indent: self.step, ..slot }, text, quoting);
        }
        self.out.push(' ');
        self.text(slot, text, quoting);
    }

    /// Bytes that are no UTF-8, which Go writes as tagged base64 in lines of 70.
    pub fn binary(&mut self, slot: Slot, base64: &str) {
        const LINE: usize = 70;
        self.out.push_str(" !!binary ");
        if base64.len() < LINE {
            return self.out.push_str(base64);
        }
        let lines = base64.as_bytes().chunks(LINE).map(|line| String::from_utf8_lossy(line) + "\n");
        self.literal(slot, &lines.collect::<String>());
    }

    fn text(&mut self, slot: Slot, text: &str, quoting: Quoting) {
        match scalar_style::choose(text, quoting, self.dialect) {
            Style::Plain => self.out.push_str(text),
            Style::SingleQuoted => {
                self.out.push('\'');
                self.indented(slot.indent, &text.replace('\'', "''"), false);
                self.out.push('\'');
            }
            Style::DoubleQuoted => double_quoted(&mut self.out, text),
            Style::Literal | Style::Folded => self.literal(slot, text),
        }
    }

    fn begin_entry(&mut self, slot: Slot, is_first: bool) {
        if is_first && slot.inline {
            return self.pad(slot.indent.saturating_sub(slot.parent + 1));
        }
        self.end_line();
        self.pad(slot.indent);
    }

    fn end_line(&mut self) {
        if !self.out.is_empty() && !self.out.ends_with(is_break) {
            self.out.push('\n');
        }
    }

    fn pad(&mut self, width: usize) {
        self.out.extend(std::iter::repeat_n(' ', width));
    }

    fn literal(&mut self, slot: Slot, text: &str) {
        self.out.push('|');
        self.out.extend(self.indent_digit(slot, text).and_then(|digit| char::from_digit(digit as u32, 10)));
        let mut ending = text.chars().rev().map(is_break);
        match (ending.next(), ending.next()) {
            (Some(true), Some(false)) => {}
            (Some(true), _) => self.out.push('+'),
            _ => self.out.push('-'),
        }
        // The v3 fork spends a leading newline on ending the header, and so loses it.
        if self.dialect > Dialect::V3 || !text.starts_with(is_break) {
            self.out.push('\n');
        }
        self.indented(slot.indent, text, true);
    }

    /// Go's digit, which ignores the real depth; but the right one where Go could not load its own output.
    fn indent_digit(&self, slot: Slot, text: &str) -> Option<usize> {
        let depth = slot.indent - slot.parent;
        let has_digit = text.starts_with(' ') || (self.dialect < Dialect::V4Rc4 && text.starts_with(is_break));
        let lines = || text.split('\n').filter(|line| !line.is_empty());
        let spaces = |line: &str| line.len() - line.trim_start_matches(' ').len();
        let first = lines().next().unwrap_or_default();
        let stripped = if has_digit { self.step.saturating_sub(depth) } else { spaces(first) };
        let loads = (stripped == 0 || lines().all(|line| spaces(line) >= stripped))
            && (has_digit || !first.trim_start_matches(' ').starts_with('\t'));
        if loads { has_digit.then_some(self.step) } else { Some(depth) }
    }

    fn indented(&mut self, indent: usize, text: &str, mut at_line_start: bool) {
        for line in text.split_inclusive(is_break) {
            if at_line_start && !line.starts_with(is_break) {
                self.pad(indent);
            }
            self.out.push_str(line);
            at_line_start = true;
        }
    }
}

pub(super) fn double_quoted(out: &mut String, text: &str) {
    const NAMED: &str = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{2028}\u{2029}";
    const NAMES: &str = "0abtnvfre\"\\NLP";
    out.push('"');
    for character in text.chars() {
        if is_printable(character) && !is_break(character) && !matches!(character, '"' | '\\') {
            out.push(character);
            continue;
        }
        // Writing to a string cannot fail.
        let _ = match (NAMED.chars().zip(NAMES.chars()).find(|&(named, _)| named == character), character as u32) {
            (Some((_, name)), _) => write!(out, "\\{name}"),
            (None, code @ ..=0xff) => write!(out, "\\x{code:02X}"),
            (None, code @ ..=0xffff) => write!(out, "\\u{code:04X}"),
            (None, code) => write!(out, "\\U{code:08X}"),
        };
    }
    out.push('"');
}
