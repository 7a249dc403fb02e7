//! Floats as go-yaml writes them.

/// Go's shortest `%g`, with YAML's names for what is not a number.
pub fn format(number: f64) -> String {
    if number.is_nan() {
        return ".nan".to_owned();
    }
    if number.is_infinite() {
        return if number > 0.0 { ".inf" } else { "-.inf" }.to_owned();
    }
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent @ (..-4 | 6..))) => format!("{digits}e{exponent:+03}"),
        _ => number.to_string(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn floats_switch_to_exponents_where_go_does() {
        assert_eq!([1.0, 1e7, 0.00001, 123456.5, -0.0].map(super::format), ["1", "1e+07", "1e-05", "123456.5", "-0"]);
    }
}
