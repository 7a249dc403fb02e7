//! Private keys in clear text that git tracks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use talforge_config::{Code, Diagnostic, Location, go};
use talforge_fs::with_slashes;
use talforge_secrets::sops;

use crate::Project;
use crate::tree::git;

/// `-----BEGIN ` in base64, as bundles, finished configs, talosconfigs and kubeconfigs hold PEM.
const PEM_IN_BASE64: &str = "LS0tLS1CRUdJTi";
const AGE_KEY: &str = "AGE-SECRET-KEY-1";
const WIREGUARD_FIELD: &str = "privateKey";
/// What git looks for, so that only likely files are read.
const CLUES: [&str; 4] = ["PRIVATE KEY-----", PEM_IN_BASE64, AGE_KEY, WIREGUARD_FIELD];

/// Looks in the project's folder, and in whatever the project names outside it.
pub(super) fn secrets(project: &Project) -> Vec<Diagnostic> {
    // With each file, whether it is one of `secretVars`.
    let mut files = BTreeMap::new();
    let mut places = vec![Path::new("")];
    for path in project.roots.iter().map(PathBuf::as_path).chain(project.bundle_source.path()) {
        if path.is_absolute() || path.starts_with("..") {
            places.push(path);
        }
    }
    for place in places {
        files.extend(tracked(project, place, &CLUES).into_iter().map(|file| (file, false)));
    }
    for place in &project.secret_vars {
        // The empty text is in every line: these files are secret whatever they hold.
        files.extend(tracked(project, place, &[""]).into_iter().map(|file| (file, true)));
    }
    files.iter().filter_map(|(file, &holds_variables)| finding(project, file, holds_variables)).collect()
}

/// The tracked files at or under `place` that hold one of the texts. None without git or a repository.
fn tracked(project: &Project, place: &Path, texts: &[&str]) -> Vec<PathBuf> {
    let (folder, name) = match (place.parent(), place.file_name().and_then(|name| name.to_str())) {
        (Some(folder), Some(name)) if project.dir.join(place).is_file() => (folder, name),
        _ => (place, "."),
    };
    let mut arguments = vec![
        "--literal-pathspecs",
        "-c",
        "grep.fullName=false",
        "-c",
        "grep.fallbackToNoIndex=false",
        "grep",
        "--no-color",
        "-lzIF",
    ];
    for text in texts {
        arguments.extend(["-e", text]);
    }
    arguments.extend(["--", name]);
    let listing = git(&project.dir.join(folder), &arguments).unwrap_or_default();
    listing.split_terminator('\0').map(|file| folder.join(file)).collect()
}

fn finding(project: &Project, file: &Path, holds_variables: bool) -> Option<Diagnostic> {
    let source = project.tree.source(file).ok()?;
    let (line, what) = match first_private_key(source.text()) {
        Some(line) => (line, "a private key"),
        None if holds_variables && !sops::is_encrypted(&source) => (1, "secret variables"),
        None => return None,
    };
    let finding = Diagnostic::warning(
        Code::SECRET_IN_GIT,
        format!("git tracks {}, which holds {what} in clear text", with_slashes(file)),
    );
    let help = "encrypt it with SOPS, or untrack it with `git rm --cached`; if it was ever pushed, replace the secrets";
    Some(finding.at(&Location::new(&source.to_secret(), line, 1)).help(help))
}

fn first_private_key(text: &str) -> Option<u32> {
    let next_lines = text.lines().skip(1).chain([""]);
    let mut lines = (1..).zip(text.lines().zip(next_lines));
    lines
        .find(|(_, (line, next))| starts_pem_key(line, next) || words(line).any(|word| is_key(word, line)))
        .map(|(number, _)| number)
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=-".contains(c))
}

/// A header alone is prose or a template; a key has base64 after it, on this line or the next.
fn starts_pem_key(line: &str, next: &str) -> bool {
    let Some((label, rest)) = line.split_once("-----BEGIN ").and_then(|(_, rest)| rest.split_once("PRIVATE KEY-----"))
    else {
        return false;
    };
    !label.contains("ENCRYPTED") && words(rest).chain(words(next)).any(|word| word.len() >= 40 && !word.contains('-'))
}

fn is_key(word: &str, line: &str) -> bool {
    const AGE_KEY_LENGTH: usize = 74;
    let decoded = || go::base64::decode(word).unwrap_or_default();
    if word.starts_with(PEM_IN_BASE64) {
        String::from_utf8_lossy(&decoded()).contains("PRIVATE KEY-----")
    } else if word.starts_with(AGE_KEY) {
        word.len() == AGE_KEY_LENGTH
    } else {
        word.len() == 44 && line.contains(WIREGUARD_FIELD) && !line.contains("ENC[") && decoded().len() == 32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_told_from_text_about_keys() {
        let (header, body) = (["-----BEGIN EC PRIVATE", "KEY-----"].join(" "), "A".repeat(64));
        let wireguard = go::base64::encode([7; 32]);
        for key in [
            format!("a:\n  {header}\n  {body}\n"),
            format!("\n\"{header}\\n{body}\""),
            format!("ca:\n  key: {}", go::base64::encode(format!("{header}\n{body}"))),
            format!("# created\n{AGE_KEY}{}", "Q".repeat(58)),
            format!("wireguard:\n  privateKey: {wireguard}"),
        ] {
            assert_eq!(first_private_key(&key), Some(2), "{key}");
        }
        for text in [
            format!("{header}\n{{{{ vars.key }}}}\n"),
            format!("crt: {}", go::base64::encode("-----BEGIN CERTIFICATE-----\n")),
            format!("a key starts with {AGE_KEY}"),
            format!("publicKey: {wireguard}"),
            format!("privateKey: ENC[AES256_GCM,data:abcd,iv:{wireguard},tag:abcd,type:str]"),
        ] {
            assert_eq!(first_private_key(&text), None, "{text}");
        }
    }
}
