//! Go's `time.Duration`, in nanoseconds.

const SECOND: u64 = 1_000_000_000;

/// Reads durations such as `1h30m` and `-1.5s`. Only `0` needs no unit, and there is none for days.
pub fn parse(text: &str) -> Option<i64> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total: i128 = 0;
    // Each turn takes a number and a unit off `rest`, or gives up: an empty unit is none.
    loop {
        let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let unit;
        (unit, rest) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        total = total.checked_add(term(number, nanoseconds_in(unit)?)?)?;
        if rest.is_empty() {
            return i64::try_from(if text.starts_with('-') { -total } else { total }).ok();
        }
    }
}

fn nanoseconds_in(unit: &str) -> Option<u64> {
    Some(match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => SECOND,
        "m" => 60 * SECOND,
        "h" => 3600 * SECOND,
        _ => return None,
    })
}

/// One number with its unit. Digits past the eighteenth of a fraction are dropped, so that it fits a `u64`.
fn term(number: &str, unit: u64) -> Option<i128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return None;
    }
    let value = |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse::<u64>().ok() };
    let fraction = &fraction[..fraction.len().min(18)];
    let part = value(fraction)? as f64 * (unit as f64 / 10f64.powi(fraction.len() as i32));
    Some(i128::from(value(whole)?) * i128::from(unit) + part as i128)
}

/// As Go prints it, with every unit below the largest: `1h30m0s`. Under a second it has one unit: `500ms`.
pub fn format(nanoseconds: i64) -> String {
    let sign = if nanoseconds < 0 { "-" } else { "" };
    let decimal = |value: u64, digits: u32| {
        let text = format!("{}.{:02$}", value / 10u64.pow(digits), value % 10u64.pow(digits), digits as usize);
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    };
    let size = nanoseconds.unsigned_abs();
    let (minutes, seconds) = (size / (60 * SECOND), decimal(size % (60 * SECOND), 9));
    match size {
        1..1_000 => format!("{sign}{size}ns"),
        1_000..1_000_000 => format!("{sign}{}\u{b5}s", decimal(size, 3)),
        1_000_000..SECOND => format!("{sign}{}ms", decimal(size, 6)),
        _ if minutes == 0 => format!("{sign}{seconds}s"),
        _ if minutes < 60 => format!("{sign}{minutes}m{seconds}s"),
        _ => format!("{sign}{}h{}m{seconds}s", minutes / 60, minutes % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_print_in_go_form() {
        for (text, printed) in
            [("90m", "1h30m0s"), (".5s", "500ms"), ("-1.5us", "-1.5µs"), ("0", "0s"), ("1m10s", "1m10s")]
        {
            assert_eq!(parse(text).map(format).as_deref(), Some(printed));
        }
        assert_eq!(["", "10", "1d", "s", "1h 5m", "9999999h"].map(parse), [None; 6]);
    }
}
