//! How go-yaml chooses between plain, quoted and block scalars.

use super::{Dialect, Style, Typed, resolve, yaml11_bool};

/// What a scalar's text is, which decides how much of it needs quotes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Quoting {
    /// A number, bool, date or null.
    Never,
    String,
    /// A string that Talos hands over as a ready node, so that only YAML 1.2's lookalikes are quoted.
    StringNode,
}

pub(super) fn choose(text: &str, quoting: Quoting, dialect: Dialect) -> Style {
    if quoting == Quoting::Never {
        return Style::Plain;
    }
    let is_node = quoting == Quoting::StringNode;
    if text.contains('\n') {
        let is_refused_blank = dialect > Dialect::V3 && !is_node && text.chars().all(char::is_whitespace);
        return if !is_refused_blank && fits_a_block(text) { Style::Literal } else { Style::DoubleQuoted };
    }
    let is_merge_key = text == "<<" && dialect > Dialect::V3;
    if !is_node && (is_merge_key || yaml11_bool(text).is_some() || is_base60(text)) {
        return if dialect >= Dialect::V4Rc6 { Style::SingleQuoted } else { Style::DoubleQuoted };
    }
    if is_merge_key || resolve(text, dialect) != Typed::Str || !fits_single_quotes(text) {
        Style::DoubleQuoted
    } else if fits_plain(text) {
        Style::Plain
    } else {
        Style::SingleQuoted
    }
}

/// What is left of a string once it is printed and read back. The v3 fork loses a block's leading newline.
pub(crate) fn after_printing(text: &str, dialect: Dialect) -> &str {
    let is_lossy = dialect == Dialect::V3 && text.starts_with('\n') && fits_a_block(text);
    if is_lossy { &text[1..] } else { text }
}

pub(super) fn is_break(character: char) -> bool {
    matches!(character, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

pub(super) fn is_printable(character: char) -> bool {
    matches!(character, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}') && character != '\u{feff}'
}

/// The shortcut for nearly all text.
fn is_visible_ascii(text: &str) -> bool {
    text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'))
}

fn neighbours(text: &str) -> impl Iterator<Item = (char, char)> {
    text.chars().zip(text.chars().skip(1))
}

fn fits_a_block(text: &str) -> bool {
    !text.ends_with(' ')
        && text.chars().all(|character| character == '\t' || is_printable(character))
        && ![" \n", " \u{2028}", " \u{2029}"].iter().any(|space_break| text.contains(space_break))
}

fn fits_single_quotes(text: &str) -> bool {
    let space_meets_break = |(a, b)| (a == ' ' && is_break(b)) || (is_break(a) && b == ' ');
    is_visible_ascii(text) || (text.chars().all(is_printable) && !neighbours(text).any(space_meets_break))
}

fn fits_plain(text: &str) -> bool {
    let starts_with_indicator = match text.as_bytes() {
        [b'-', b'-', b'-', ..] | [b'.', b'.', b'.', ..] => true,
        [b'-' | b'?' | b':'] | [b'-' | b'?' | b':', b' ', ..] => true,
        [first, ..] => b" #,[]{}&*!|>'\"%@`".contains(first),
        [] => true,
    };
    !(starts_with_indicator
        || text.ends_with([' ', ':'])
        || (text.contains(' ') && (text.contains(": ") || text.contains(" #")))
        || (!text.is_ascii() && text.contains(is_break)))
}

/// YAML 1.1 reads `12:30` as a number.
fn is_base60(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if !unsigned.starts_with(|first: char| first.is_ascii_digit()) {
        return false;
    }
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    let is_place = |place: &str| matches!(place.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    whole
        .split_once(':')
        .is_some_and(|(first, places)| is_digits(first) && places.split(':').all(is_place) && is_digits(fraction))
}
