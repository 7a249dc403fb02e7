//! Values that something was meant to replace before they reach a node.

use crate::Code;
use crate::validate::prelude::*;
use crate::value::Value;

pub(super) const LINTS: &[Subject] = &[kinds(
    &[ANY],
    &[
        custom(Code::PLACEHOLDER.name(), |check, document| {
            search(check, document, is_placeholder, SCRIPTS, "is still a placeholder, which the node gets as it is");
        })
        .warning()
        .help("write the value; talforge fills in `{{ vars.NAME }}` in files that end in `.j2`, and never `${NAME}`"),
        custom(Code::SECRET_UNRESOLVED.name(), |check, document| {
            search(
                check,
                document,
                has_secret_reference,
                MANIFESTS,
                "holds a reference or ciphertext in place of a secret",
            );
        })
        .warning()
        .help(RESOLVE),
    ],
)];

pub(super) const RESOLVE: &str = "the node gets it as it is; name `op` or `vals` under `references` in talforge.yaml, \
    and keep the `sops` block of an encrypted file";

/// Fields for Kubernetes, where an operator may resolve a reference.
const MANIFESTS: &[&str] = &["inlineManifests", "manifest", "pods", "pod"];

/// Fields whose text a shell, a template engine or Talos itself may expand.
#[rustfmt::skip]
const SCRIPTS: &[&str] = &[
    "inlineManifests", "manifest", "pods", "pod", "content", "contents", "udev", "rules", "extraKernelArgs", "args",
    "entrypoint",
];

fn is_placeholder(text: &str) -> bool {
    const WORDS: [&str; 6] = ["changeme", "change-me", "change_me", "replaceme", "replace-me", "replace_me"];
    // Longer text is a certificate, a key or a file.
    if text.is_empty() || text.len() > 300 {
        return false;
    }
    // This runs on every key and value, and nearly none has a bracket or the ending of those words.
    if !text.as_bytes().windows(2).any(|pair| matches!(pair, [b'{' | b'<', _] | [b'm' | b'M', b'e' | b'E'])) {
        return false;
    }
    let is_name = |name: &str| name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    let between = |open, close| text.split(open).skip(1).filter_map(move |rest: &str| Some(rest.split_once(close)?.0));
    let is_word = |word: &str| WORDS.iter().any(|known| word.eq_ignore_ascii_case(known));
    let value = text.rsplit('=').next().unwrap_or(text).trim_matches('"');
    let in_brackets = value.strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
    (text.contains('{') && (between("${", "}").any(is_name) || between("{{", "}}").next().is_some()))
        || in_brackets.is_some_and(|words| is_name(words) && is_made_of(words, " -_"))
        || text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_').any(is_word)
}

/// Whether the text is a reference for 1Password or vals, or a value as SOPS encrypts it.
pub(in crate::validate) fn is_secret_reference(text: &str) -> bool {
    let is_for_vals = || {
        let rest = text.strip_prefix("ref+").or(text.strip_prefix("secretref+"));
        rest.and_then(|rest| rest.split_once("://")).is_some_and(|(store, _)| is_made_of(store, "+"))
    };
    text.starts_with("op://") || text.starts_with("ENC[AES256_GCM,") || is_for_vals()
}

fn has_secret_reference(text: &str) -> bool {
    text.contains(':') && text.split(|c: char| c.is_whitespace() || "=\"'{".contains(c)).any(is_secret_reference)
}

fn search(check: &mut Check<'_>, document: View<'_>, is_left: fn(&str) -> bool, skipped: &[&str], complaint: &str) {
    // Views cost more than values, and nearly every document has nothing to find.
    if holds(document.document().value(), is_left) {
        report(check, document, is_left, skipped, complaint);
    }
}

fn holds(value: &Value, is_left: fn(&str) -> bool) -> bool {
    (value.location().is_written() && is_left(value.text()))
        || value.items().iter().any(|item| holds(item, is_left))
        || value.entries().iter().any(|(key, entry)| is_left(&key.text) || holds(entry, is_left))
        || value.fields().known.iter().any(|(_, field)| holds(field, is_left))
}

fn report(check: &mut Check<'_>, view: View<'_>, is_left: fn(&str) -> bool, skipped: &[&str], complaint: &str) {
    if is_left(view.str()) {
        check.fail(view, complaint);
    }
    for item in view.items() {
        report(check, item, is_left, skipped, complaint);
    }
    for (key, child) in view.children() {
        if is_left(key) {
            check.fail(child, format_args!("has a key that {complaint}"));
        } else if !skipped.contains(&key) {
            report(check, child, is_left, skipped, complaint);
        }
    }
}
