use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::*;

fn names(wanted: impl Fn(Class) -> bool) -> BTreeSet<&'static str> {
    registry().filter(|(_, class)| wanted(*class)).map(|(code, _)| code.name()).collect()
}

fn page(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new("../..").join(path)).unwrap()
}

fn docs() -> impl Iterator<Item = PathBuf> {
    let files = |folder: &'static str| {
        let entries = fs::read_dir(Path::new("../..").join(folder)).unwrap();
        entries.map(move |entry| Path::new(folder).join(entry.unwrap().file_name()))
    };
    files("docs").chain(files("docs/guides")).filter(|path| path.extension().is_some())
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// The first column of each table whose heading is `Code`.
fn in_tables(page: &str) -> BTreeSet<&str> {
    let tables = page.split("\n\n").filter(|block| block.starts_with("| Code |"));
    tables.flat_map(str::lines).filter_map(|row| row.split('|').nth(1)).flat_map(quoted).collect()
}

/// What a page presents as a code outside tables: in a report, under `ignore`, after "the error", or by itself in
/// brackets if it begins as a family of codes does.
fn in_text(page: &str) -> Vec<&str> {
    let between =
        |open: &'static str, close: char| page.split(open).skip(1).filter_map(move |rest| rest.split(close).next());
    let mut found = Vec::new();
    for open in ["error[", "warning[", "note[", "ignore: ["] {
        found.extend(between(open, ']').flat_map(|list| list.split(", ")));
    }
    for open in ["the error `", "the warning `", "the lint `", "the code `"] {
        found.extend(between(open, '`'));
    }
    let is_of_a_family = |word: &&str| ["import-", "migrate-", "sops-"].iter().any(|family| word.starts_with(family));
    found.extend(between("(`", '`').filter(is_of_a_family));
    found
}

#[test]
fn no_two_entries_share_a_name() {
    let mut seen = BTreeSet::new();
    for (code, _) in registry() {
        assert!(seen.insert(code), "{code} stands twice");
    }
}

#[test]
fn the_tables_of_lints_use_only_codes_of_lints() {
    let lints = names(|class| class == Class::Lint);
    for code in validate::lint_codes() {
        assert!(lints.contains(code.name()), "{code}");
    }
}

#[test]
fn the_page_of_lints_has_a_row_for_each_lint_and_no_other() {
    let is_on_lints = |path: &PathBuf| path.to_string_lossy().starts_with("docs/lints");
    let pages = docs().filter(is_on_lints).map(page).collect::<Vec<_>>().join("\n");
    assert_eq!(in_tables(&pages), names(|class| class == Class::Lint));
}

#[test]
fn the_page_of_doctor_has_a_row_for_each_cause() {
    let page = page("docs/doctor.md");
    let rows = in_tables(&page);
    assert_eq!(
        Vec::from_iter(doctor::NAMED.iter().filter(|(code, _)| !rows.contains(code.name())).map(|(code, _)| code)),
        [&Code::SILENT; 0]
    );
}

#[test]
fn every_code_in_the_docs_exists() {
    let pages: Vec<String> = docs().chain(["README.md".into()]).map(page).collect();
    let presented: BTreeSet<&str> =
        pages.iter().flat_map(|page| in_tables(page).into_iter().chain(in_text(page))).collect();
    let known = names(|_| true);
    assert_eq!(Vec::from_iter(presented.difference(&known)), [&""; 0]);
    // A change in how the pages are written must not leave this test with nothing to find.
    assert!(["invalid-input", "setting-conflict", "sops-mac"].iter().all(|code| presented.contains(code)));
}
