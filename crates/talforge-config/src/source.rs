//! Input text, and places in it.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::{Arc, LazyLock};

use crate::{Code, Diagnostic, limits};

/// A named text: a file, a rendered template, or something that talforge made.
pub struct Source {
    name: String,
    text: Arc<String>,
    secret: bool,
}

impl Source {
    /// Drops a byte order mark and turns every line break into LF, so that positions do not depend on the editor.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), text: clean(text.into()).into(), secret: false })
    }

    /// A text that was decrypted or holds keys. It is never quoted, and values from it are redacted.
    pub fn secret(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), text: clean(text.into()).into(), secret: true })
    }

    /// Reads a file as editors save it: UTF-8 or UTF-16, with or without a byte order mark, LF or CRLF.
    pub fn from_bytes(name: impl Into<String>, bytes: &[u8]) -> Result<Arc<Self>, Diagnostic> {
        let name = name.into();
        if bytes.len() > limits::FILE_BYTES {
            let message = format!("{name} is larger than the limit of {} MiB", limits::FILE_BYTES >> 20);
            return Err(Diagnostic::error(Code::LIMIT, message));
        }
        match decode(bytes) {
            Ok(text) => Ok(Self::new(name, text)),
            Err(line) => Err(Diagnostic::error(Code::ENCODING, "this is not UTF-8 or UTF-16 text")
                .at(&Location::new(&Self::new(name, ""), line, 1))
                .help("save the file as UTF-8")),
        }
    }

    /// The same text, marked as secret.
    pub fn to_secret(&self) -> Arc<Self> {
        Arc::new(Self { name: self.name.clone(), text: Arc::clone(&self.text), secret: true })
    }

    /// What messages call it: usually a path.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// With LF line breaks. Ask [`Self::is_secret`] before showing any of it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// See [`Self::secret`].
    pub fn is_secret(&self) -> bool {
        self.secret
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Source").field(&self.name).finish()
    }
}

fn clean(mut text: String) -> String {
    if text.starts_with('\u{feff}') {
        text = text.trim_start_matches('\u{feff}').to_owned();
    }
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}

/// The text, or the line on which it stops being text.
fn decode(bytes: &[u8]) -> Result<String, u32> {
    let line_after = |good: &[u8]| good.iter().filter(|&&byte| byte == b'\n').count() as u32 + 1;
    // Without a mark, UTF-16 shows by the zero byte of a first character that is ASCII.
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => u16::from_be_bytes,
        _ => {
            return str::from_utf8(bytes).map(str::to_owned).map_err(|error| line_after(&bytes[..error.valid_up_to()]));
        }
    };
    let (pairs, rest) = bytes.as_chunks::<2>();
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| line_after(text.as_bytes()))?);
    }
    if rest.is_empty() { Ok(text) } else { Err(line_after(text.as_bytes())) }
}

/// A place in a source. Two are equal if their sources have one name, so a masked copy of a file keeps its places.
#[derive(Clone)]
pub struct Location {
    /// Kept whole, so that a message can quote the line and redaction can ask whether it is secret.
    pub source: Arc<Source>,
    position: Position,
}

// Every value of every config has a location.
const _: () = assert!(size_of::<Position>() == 8);

/// Sorts as the text reads, with what is unwritten first.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Position {
    /// On no line: the source as a whole, or a value that talforge made, which a built-in setting may replace.
    /// The serial tells apart made nodes that have comments of their own, and is 0 for the others.
    Unwritten { serial: u32 },
    /// On a line that a user wrote. A built-in setting never replaces a value from there.
    Written { line: NonZeroU32, column: Column },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Column {
    /// Made because of the line, but not in it. Comments are kept by location, so this takes none of the line's.
    Beside,
    At(NonZeroU32),
}

impl Location {
    /// Lines and columns count from 1, and 0 is taken as 1.
    pub fn new(source: &Arc<Source>, line: u32, column: u32) -> Self {
        let [line, column] = [line, column].map(|number| NonZeroU32::new(number).unwrap_or(NonZeroU32::MIN));
        Self { source: Arc::clone(source), position: Position::Written { line, column: Column::At(column) } }
    }

    /// The source as a whole, for a finding that no one line causes.
    pub fn whole(source: &Arc<Source>) -> Self {
        Self { source: Arc::clone(source), position: Position::Unwritten { serial: 0 } }
    }

    /// The place of a value that talforge made.
    pub fn generated() -> Self {
        static GENERATED: LazyLock<Arc<Source>> = LazyLock::new(|| Source::new("(generated)", ""));
        Self::whole(&GENERATED)
    }

    /// Like [`Self::generated`], but equal to no place with another serial.
    pub(crate) fn numbered(serial: u32) -> Self {
        Self { position: Position::Unwritten { serial }, ..Self::generated() }
    }

    /// The place of a node that comes from this line but takes none of its comments.
    pub fn beside(&self) -> Self {
        let position = match self.position {
            Position::Written { line, .. } => Position::Written { line, column: Column::Beside },
            Position::Unwritten { .. } => Position::Unwritten { serial: 0 },
        };
        Self { source: Arc::clone(&self.source), position }
    }

    /// The same position in another source, such as the secret twin of this one.
    pub fn in_source(&self, source: &Arc<Source>) -> Self {
        Self { source: Arc::clone(source), position: self.position }
    }

    /// Whether a user wrote this, as opposed to the base config or another generated value.
    pub fn is_written(&self) -> bool {
        self.line().is_some()
    }

    /// Counts from 1. None unless it [is written](Self::is_written).
    pub fn line(&self) -> Option<u32> {
        match self.position {
            Position::Written { line, .. } => Some(line.get()),
            Position::Unwritten { .. } => None,
        }
    }

    /// Counts from 1. None if there is no line, or if this is only [beside](Self::beside) one.
    pub fn column(&self) -> Option<u32> {
        match self.position {
            Position::Written { column: Column::At(column), .. } => Some(column.get()),
            Position::Written { column: Column::Beside, .. } | Position::Unwritten { .. } => None,
        }
    }

    pub(crate) fn position(&self) -> Position {
        self.position
    }

    fn key(&self) -> (&str, Position) {
        (self.source.name(), self.position)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.source.name())?;
        self.line().map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for Location {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Location {}

impl std::hash::Hash for Location {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_read_alike_however_they_were_saved() {
        let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        for bytes in [
            "\u{feff}a: é\r\nb: 1\r\n".as_bytes().to_vec(),
            utf16("\u{feff}a: é\r\nb: 1\r\n", u16::to_le_bytes),
            utf16("\u{feff}a: é\nb: 1\n", u16::to_be_bytes),
            utf16("a: é\nb: 1\n", u16::to_le_bytes),
        ] {
            assert_eq!(Source::from_bytes("f", &bytes).unwrap().text(), "a: é\nb: 1\n");
        }
    }

    #[test]
    fn a_place_beside_a_line_is_written_and_is_not_that_of_its_key() {
        let key = Location::new(&Source::new("f", "a: 1"), 1, 1);
        let beside = key.beside();
        assert_eq!((beside.line(), beside.column()), (Some(1), None));
        assert!(beside != key && beside.position() < key.position());
        assert!(!Location::generated().beside().is_written() && Location::numbered(1) != Location::numbered(2));
    }

    #[test]
    fn other_encodings_are_refused_at_their_line() {
        let error = Source::from_bytes("f.yaml", b"a: 1\nb: caf\xe9\n").unwrap_err();
        assert_eq!(error.location.as_ref().unwrap().to_string(), "f.yaml:2");
    }
}
