//! Secrets that can be told by their form, whoever wrote them and wherever they came from.

use std::ops::Range;

use super::names::{is_credential_name, sounds_secret};
use crate::go;

/// No key or credential fits in less base64.
const SHORTEST_BASE64: usize = 24;
/// A user's name is shorter. A token that stands in its place is not.
const SHORTEST_TOKEN: usize = 20;

fn ends_word(character: char) -> bool {
    character.is_whitespace() || matches!(character, '"' | '\'' | '`')
}

/// Each stretch of `text` between separators, with its offset.
fn words(text: &str, is_separator: fn(char) -> bool) -> impl Iterator<Item = (usize, &str)> {
    let mut next = 0;
    text.split_inclusive(is_separator).map(move |word| {
        let start = next;
        next += word.len();
        (start, word.strip_suffix(is_separator).unwrap_or(word))
    })
}

/// The passwords and tokens in URLs.
pub(super) fn url_credentials(text: &str, found: &mut Vec<Range<usize>>) {
    let mut done = 0;
    // Only the words with a URL are read, since a large file may have one among thousands of lines.
    while let Some(mark) = text[done..].find("://").map(|at| done + at) {
        let before = text[done..mark].trim_end_matches(|character| !ends_word(character));
        let mut offset = done + before.len();
        done = text[mark..].find(ends_word).map_or(text.len(), |at| mark + at);
        let word = &text[offset..done];
        for (index, url) in word.split("://").enumerate() {
            if index > 0 {
                in_url(url, offset, found);
            }
            offset += url.len() + "://".len();
        }
    }
}

/// `url` starts after the scheme, at `offset`.
fn in_url(url: &str, offset: usize, found: &mut Vec<Range<usize>>) {
    let authority = url.split(['/', '?', '#']).next().unwrap_or_default();
    // People leave `/` and `#` unescaped in passwords. The authority then ends in a port that is no number.
    let is_cut = authority.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']') && !is_port(port));
    if let Some(end) = authority.rfind('@').or(if is_cut { url.rfind('@') } else { None }) {
        found.push(offset + password_start(&url[..end])..offset + end);
    }
    for (start, parameter) in words(url, |character| matches!(character, '?' | '&' | '#' | ';')) {
        if let Some((name, _)) = parameter.split_once('=')
            && (sounds_secret(name) || name == "sig" || name.to_lowercase().ends_with("signature"))
        {
            found.push(offset + start + name.len() + 1..offset + start + parameter.len());
        }
    }
}

fn is_port(text: &str) -> bool {
    text.len() <= 5 && text.bytes().all(|byte| byte.is_ascii_digit()) && !text.is_empty()
}

/// 0 if the user's name may be the secret, as in `TOKEN@` and `TOKEN:x-oauth-basic@`.
fn password_start(userinfo: &str) -> usize {
    match userinfo.split_once(':') {
        Some((user, password)) if user.len() < SHORTEST_TOKEN && !["", "x-oauth-basic"].contains(&password) => {
            user.len() + 1
        }
        _ => 0,
    }
}

/// The passwords in `user:password@host`, as proxies and databases are often given. An image's digest looks alike.
pub(super) fn bare_credentials(text: &str, found: &mut Vec<Range<usize>>) {
    if !text.contains('@') {
        return;
    }
    for (offset, word) in words(text, ends_word).filter(|(_, word)| !word.contains("://")) {
        if let Some((userinfo, host)) = word.rsplit_once('@')
            && let Some(colon) = userinfo.find(':')
            && !host.starts_with("sha")
            && !host.is_empty()
        {
            found.push(offset + colon + 1..offset + userinfo.len());
        }
    }
}

/// What stands between the armour lines of a private key, or after a first line that has no last. And age's keys.
pub(super) fn private_keys(text: &str, found: &mut Vec<Range<usize>>) {
    const BEGIN: &str = "-----BEGIN ";
    let mut next = 0;
    while let Some(label) = text[next..].find(BEGIN).map(|at| next + at + BEGIN.len()) {
        next = text[label..].find(['-', '\n']).map_or(text.len(), |length| label + length);
        if !["PRIVATE KEY", "Static key", "SECRET"].iter().any(|words| text[label..next].contains(words)) {
            continue;
        }
        let end = text[next..].find("-----END").map_or(text.len(), |at| next + at);
        let body = text[next..end].trim_start_matches('-').trim_start();
        found.push(end - body.len()..end - body.len() + body.trim_end().len());
        next = end;
    }
    if text.contains("AGE-SECRET-KEY-") {
        let keys =
            words(text, ends_word).filter_map(|(at, word)| Some(at + word.find("AGE-SECRET-KEY-")?..at + word.len()));
        found.extend(keys);
    }
}

/// The values in `TS_AUTHKEY=...`, `--password=...`, `PrivateKey = ...` and `"token": ...`, to the end of their line.
pub(super) fn assignments(text: &str, found: &mut Vec<Range<usize>>) {
    let is_in_name = |character: char| character.is_ascii_alphanumeric() || matches!(character, '_' | '-');
    for (offset, line) in words(text, |character| character == '\n') {
        for (at, sign) in line.match_indices([':', '=']) {
            let before = line[..at].trim_end_matches([' ', '"', '\'']);
            let name = &before[before.trim_end_matches(is_in_name).len()..];
            let value = line[at + 1..].trim_start();
            // `vault-token:8200` and `example.com/secret:v1` assign nothing.
            let assigns = sign == "=" || line[at + 1..].starts_with([' ', '"']);
            if assigns && is_credential_name(name) && !value.starts_with(super::Redactor::MASK) {
                if !["", "true", "false", "{}", "\"\"", "|", "|-", ">", ">-"].contains(&value.trim_end()) {
                    found.push(offset + line.len() - value.len()..offset + line.trim_end().len());
                }
                break;
            }
        }
    }
}

/// The stretches of base64 whose text `is_secret`. One may run over several lines, as `base64` wraps them.
pub(super) fn encoded(text: &str, is_secret: &dyn Fn(&str) -> bool, found: &mut Vec<Range<usize>>) {
    const SHORTEST_WRAPPED_LINE: usize = 60;
    let mut check = |range: Range<usize>| {
        if range.len() < SHORTEST_BASE64 {
            return;
        }
        let mut digits: String = text[range.clone()].split_whitespace().collect();
        digits.truncate(digits.len() / 4 * 4);
        if go::base64::decode(&digits).is_some_and(|bytes| str::from_utf8(&bytes).is_ok_and(is_secret)) {
            let padding = text[range.end..].bytes().take_while(|&byte| byte == b'=').count();
            found.push(range.start..range.end + padding);
        }
    };
    let (mut run, mut last_length) = (0..0, 0);
    let stretches = words(text, |character| !character.is_ascii_alphanumeric() && !matches!(character, '+' | '/'));
    for (start, word) in stretches.filter(|(_, word)| !word.is_empty()) {
        if last_length < SHORTEST_WRAPPED_LINE || last_length % 4 != 0 || !text[run.end..start].trim().is_empty() {
            check(std::mem::replace(&mut run, start..start));
        }
        (run.end, last_length) = (start + word.len(), word.len());
    }
    check(run);
}
