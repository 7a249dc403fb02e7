//! Byte sizes as go-humanize reads and writes them.

const PREFIXES: &str = "kmgtpe";

/// Reads sizes such as `100`, `1.5 GB` and `2gi`.
pub fn parse(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c| !matches!(c, '0'..='9' | '.' | ',')).unwrap_or(text.len()));
    let unit = unit.trim().to_lowercase();
    let power = |prefix: u8| PREFIXES.find(char::from(prefix)).map(|index| index as u32 + 1);
    let factor = match *unit.strip_suffix('b').unwrap_or(&unit).as_bytes() {
        [] => 1,
        [prefix] => 1000u64.pow(power(prefix)?),
        [prefix, b'i'] => 1024u64.pow(power(prefix)?),
        _ => return None,
    };
    let bytes = number.replace(',', "").parse::<f64>().ok()? * factor as f64;
    (bytes < u64::MAX as f64).then_some(bytes as u64)
}

/// Writes a size in SI units, rounded: `100 GB`, `1.5 GB`.
pub fn format(bytes: u64) -> String {
    if bytes < 10 {
        return format!("{bytes} B");
    }
    let power = bytes.ilog(1000);
    let rounded = (bytes as f64 / 1000u64.pow(power) as f64 * 10.0 + 0.5).floor() / 10.0;
    let unit = ["B", "kB", "MB", "GB", "TB", "PB", "EB"][power as usize];
    format!("{rounded:.*} {unit}", usize::from(rounded < 10.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_and_print() {
        assert_eq!(parse("2 gib"), Some(2 << 30));
        assert_eq!(parse("1,000.5kB"), Some(1_000_500));
        assert_eq!([parse("GB"), parse("1 bb"), parse("-1"), parse("17EiB")], [None; 4]);
        assert_eq!([1_000_000_000, 100_000_000_000, 0].map(format), ["1.0 GB", "100 GB", "0 B"]);
    }
}
