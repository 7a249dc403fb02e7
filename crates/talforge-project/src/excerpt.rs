//! The line of a file that a message may quote.

use std::collections::HashMap;
use std::sync::Arc;

use talforge_config::redact::sounds_secret;
use talforge_config::{Diagnostics, Location, Redactor, Source};

/// How far above a line its parents are looked for.
const LOOK_BACK: usize = 500;

/// The line at `location`, cut short before anything that may be a secret. None if none of it may be shown.
pub fn excerpt(location: &Location) -> Option<String> {
    let source = &location.source;
    if source.is_secret() {
        return None;
    }
    let number = location.line()? as usize - 1;
    let mut lines: Vec<&str> = source.text().lines().take(number + 1).skip(number.saturating_sub(LOOK_BACK)).collect();
    let line = lines.pop()?;
    if lines.len() != number.min(LOOK_BACK) {
        // The text ends before that line.
        return None;
    }
    let shown = if is_under_secret(line, &lines) { first_value(line) } else { first_secret(line) };
    Some(shown.map_or_else(|| line.to_owned(), |end| format!("{}{}", &line[..end], Redactor::MASK)))
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t', '-']).len()
}

/// The line may be wrong, so no pack can say what it holds. Two keys of `talforge.yaml` only name files.
fn is_secret_name(name: &str) -> bool {
    sounds_secret(name) && !["secrets", "secretVars"].contains(&name)
}

/// Whether the line is in a block of text, a header, or right under a key that names a secret.
fn is_under_secret(line: &str, above: &[&str]) -> bool {
    let mut depth = indentation(line);
    let mut parents = above.iter().rev().filter(|other| !other.trim().is_empty()).filter(|other| {
        let is_parent = indentation(other) < depth;
        depth = depth.min(indentation(other));
        is_parent
    });
    let opens_block = |parent: &str| parent.trim_end().trim_end_matches(['-', '+']).ends_with(['|', '>']);
    let names_secret = |parent: &str| parent.split(':').next().is_some_and(is_secret_name) && !line.contains(':');
    let holds_headers = |parent: &str| parent.trim_end().to_lowercase().ends_with("headers:");
    parents.next().is_some_and(|parent| opens_block(parent) || names_secret(parent) || holds_headers(parent))
        || parents.any(|p| opens_block(p))
}

fn first_value(line: &str) -> Option<usize> {
    // What a template prints is not in its text.
    if line.contains("{{") || line.contains("{%") { first_secret(line) } else { Some(indentation(line)) }
}

/// Where the first value starts that follows a telling name, or that is a URL with a password.
fn first_secret(line: &str) -> Option<usize> {
    let mut start = 0;
    for (at, mark) in line.match_indices([':', '=', ',', '{', '[', '?', '&']) {
        let name = line[start..at].trim_matches([' ', '\t', '-', '"', '\'']);
        start = at + 1;
        let value = line[start..].trim_start();
        let has_password =
            value.strip_prefix("//").is_some_and(|url| url.split('/').next().is_some_and(|host| host.contains('@')));
        let is_value = !value.is_empty() && !value.trim_start_matches('"').starts_with("{{");
        if [":", "="].contains(&mark) && is_value && (has_password || is_secret_name(name)) {
            return Some(line.len() - value.len());
        }
    }
    // A key whose colon was forgotten.
    let first = line[indentation(line)..].split_whitespace().next()?;
    (is_secret_name(first) && !line.contains([':', '{', '#'])).then(|| indentation(line))
}

/// Masks known secrets in the findings' words, and in the sources that they point at.
pub fn redact(findings: &mut Diagnostics, redactor: &Redactor) {
    // Each source is masked once, and line by line, so that places in it stay right. The original is kept beside its
    // copy, or another source could come to have its address.
    let mut masked: HashMap<usize, (Arc<Source>, Arc<Source>)> = HashMap::new();
    let mut mask_source = |location: &mut Location| {
        let source = &location.source;
        let (_, replacement) = masked.entry(Arc::as_ptr(source).addr()).or_insert_with(|| {
            let lines = || source.text().lines().map(|line| redactor.text(line)).collect::<Vec<_>>().join("\n");
            let is_clean = source.is_secret() || redactor.text(source.text()) == source.text();
            (Arc::clone(source), if is_clean { Arc::clone(source) } else { Source::new(source.name(), lines()) })
        });
        location.source = Arc::clone(replacement);
    };
    for finding in findings.iter_mut() {
        finding.redact(redactor);
        if let Some(location) = &mut finding.location {
            mask_source(location);
        }
        for (location, _) in &mut finding.related {
            mask_source(location);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last_line(text: &str) -> Option<String> {
        excerpt(&Location::new(&Source::new("f", text), text.lines().count() as u32, 1))
    }

    #[test]
    fn ordinary_lines_are_quoted_whole() {
        for line in
            ["  mtu: 9000", "- {name: cp-1, role: boss}", "password: {{ vars.pw }}", "auth:", "url: https://a/b@c"]
        {
            assert_eq!(last_line(line).as_deref(), Some(line));
        }
    }

    #[test]
    fn lines_stop_before_what_may_be_a_secret() {
        for (text, shown) in [
            ("  password: hunter2", "  password: <redacted>"),
            ("  apiKey: hunter2", "  apiKey: <redacted>"),
            ("  pasword: hunter2", "  pasword: <redacted>"),
            ("  password hunter2", "  <redacted>"),
            ("{user: a, token: hunter2}", "{user: a, token: <redacted>"),
            ("- TS_AUTHKEY=hunter2", "- TS_AUTHKEY=<redacted>"),
            ("url: https://me:hunter2@host", "url: https:<redacted>"),
            ("pem: |\n  first\n    hunter2", "    <redacted>"),
            ("key:\n  hunter2", "  <redacted>"),
            ("headers:\n  X-Id: hunter2", "  <redacted>"),
        ] {
            assert_eq!(last_line(text).as_deref(), Some(shown));
        }
    }

    #[test]
    fn a_secret_source_is_never_quoted() {
        assert_eq!(excerpt(&Location::new(&Source::secret("f", "a: b"), 1, 1)), None);
        assert_eq!(excerpt(&Location::new(&Source::new("f", "a: b"), 2, 1)), None);
    }
}
