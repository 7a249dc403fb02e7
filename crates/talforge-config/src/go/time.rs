//! The dates that go-yaml recognises.

use std::ops::RangeInclusive;

/// The RFC 3339 form of a YAML date or timestamp.
pub fn timestamp(text: &str) -> Option<String> {
    let mut rest = Cursor(text);
    let year = rest.number(4..=4, 0..=9999)?;
    let month = rest.skip('-')?.number(1..=2, 1..=12)?;
    let day = rest.skip('-')?.number(1..=2, 1..=days_in(year, month))?;
    let date = format!("{year:04}-{month:02}-{day:02}");
    if rest.0.is_empty() {
        return Some(format!("{date}T00:00:00Z"));
    }

    let has_zone = !rest.0.starts_with(' ');
    rest.0 = if has_zone { rest.0.strip_prefix(['T', 't'])? } else { rest.0.trim_start_matches(' ') };
    let hour = rest.number(1..=2, 0..=23)?;
    let minute = rest.skip(':')?.number(1..=2, 0..=59)?;
    let second = rest.skip(':')?.number(1..=2, 0..=59)?;
    let fraction = rest.fraction();
    let zone = if has_zone { rest.zone()? } else { "Z" };
    rest.0.is_empty().then(|| format!("{date}T{hour:02}:{minute:02}:{second:02}{fraction}{zone}"))
}

fn days_in(year: u32, month: u32) -> u32 {
    match month {
        2 if year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400)) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn skip(&mut self, separator: char) -> Option<&mut Self> {
        self.0 = self.0.strip_prefix(separator)?;
        Some(self)
    }

    fn digits(&mut self) -> &'a str {
        let digits;
        (digits, self.0) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_digit).count());
        digits
    }

    fn number(&mut self, length: RangeInclusive<usize>, range: RangeInclusive<u32>) -> Option<u32> {
        let digits = self.digits();
        digits.parse().ok().filter(|number| length.contains(&digits.len()) && range.contains(number))
    }

    fn fraction(&mut self) -> String {
        let [b'.' | b',', b'0'..=b'9', ..] = self.0.as_bytes() else { return String::new() };
        self.0 = &self.0[1..];
        format!(".{:.9}", self.digits()).trim_end_matches('0').trim_end_matches('.').to_owned()
    }

    fn zone(&mut self) -> Option<&'a str> {
        let zone = self.0;
        if self.skip('Z').is_some() {
            return Some("Z");
        }
        self.0 = zone.strip_prefix(['+', '-'])?;
        let offset = self.number(2..=2, 0..=24)? + self.skip(':')?.number(2..=2, 0..=60)?;
        Some(if offset == 0 { "Z" } else { zone })
    }
}
