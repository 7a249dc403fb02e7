//! The type that go-yaml gives a scalar without quotes.

use super::Dialect;
use crate::go;

/// A scalar's type, with its value unless that is the text itself.
#[derive(Clone, Debug, PartialEq)]
pub enum Typed {
    /// `null`, `~` or nothing at all.
    Null,
    /// Only `true` and `false`. YAML 1.1's `yes` and `off` are text until a bool field reads them.
    Bool(bool),
    /// Wide enough for both Go's `int64` and its `uint64`.
    Int(i128),
    /// Also a whole number that is too large for Go, and one such as `089` that is no octal.
    Float(f64),
    /// In RFC 3339 form.
    Timestamp(String),
    /// Whatever is none of the others.
    Str,
}

/// The type of `text` if it stands with no quotes and no tag. Numbers are read by Go's rules, so `0644` is octal.
pub fn resolve(text: &str, dialect: Dialect) -> Typed {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Typed::Null,
        "true" | "True" | "TRUE" => Typed::Bool(true),
        "false" | "False" | "FALSE" => Typed::Bool(false),
        _ if !text.starts_with(|first: char| first.is_ascii_digit() || matches!(first, '+' | '-' | '.')) => Typed::Str,
        ".nan" | ".NaN" | ".NAN" => Typed::Float(f64::NAN),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Typed::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Typed::Float(f64::NEG_INFINITY),
        "-0" if dialect > Dialect::V3 => Typed::Float(-0.0),
        _ if text.starts_with('.') => fraction_only(text).map_or(Typed::Str, Typed::Float),
        _ => go::time::timestamp(text).map_or_else(|| number(text), Typed::Timestamp),
    }
}

/// The further spellings that go-yaml takes for a bool field, and so quotes when it prints them as text.
pub fn yaml11_bool(text: &str) -> Option<bool> {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false),
        _ => None,
    }
}

fn number(text: &str) -> Typed {
    let digits = if text.contains('_') { text.replace('_', "").into() } else { std::borrow::Cow::from(text) };
    integer(&digits).map(Typed::Int).or_else(|| float(&digits).map(Typed::Float)).unwrap_or(Typed::Str)
}

fn integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', _, ..] => (8, &unsigned[1..]),
        _ => (10, unsigned),
    };
    // Rust's parser would take a second sign.
    if digits.starts_with('+') {
        return None;
    }
    let size = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let number = if text.starts_with('-') { -size } else { size };
    // Only a number without a sign may use the top bit.
    (unsigned.len() == text.len() || i64::try_from(number).is_ok()).then_some(number)
}

fn float(text: &str) -> Option<f64> {
    let is_numeric = text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
    text.parse().ok().filter(|number: &f64| is_numeric && number.is_finite())
}

/// Such as `.5`, where Go takes an underscore only between two digits.
fn fraction_only(text: &str) -> Option<f64> {
    let joins_digits = |window: &[u8]| window[1] != b'_' || (window[0].is_ascii_digit() && window[2].is_ascii_digit());
    let well_placed = !text.ends_with('_') && text.as_bytes().windows(3).all(joins_digits);
    if well_placed { float(&text.replace('_', "")) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_get_the_types_that_go_gives_them() {
        for (text, typed) in [
            ("0x10", Typed::Int(16)),
            ("0644", Typed::Int(420)),
            ("089", Typed::Float(89.0)),
            ("1_000", Typed::Int(1000)),
            ("1e3", Typed::Float(1000.0)),
            ("1e999", Typed::Str),
            ("yes", Typed::Str),
            ("1.2.3", Typed::Str),
            ("+inf", Typed::Str),
            ("2024-1-2", Typed::Timestamp("2024-01-02T00:00:00Z".into())),
            ("2023-02-29", Typed::Str),
        ] {
            assert_eq!(resolve(text, Dialect::NEUTRAL), typed, "{text}");
        }
    }
}
