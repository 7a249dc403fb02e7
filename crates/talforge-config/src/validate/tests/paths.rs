//! Holds each path in the tables of rules and lints against the packs, from the section that its table is about.

use crate::LEGACY;
use crate::literals::has_path;
use crate::validate::rule::{ANY, Rule, Test, WHOLE};
use crate::validate::{lints, rules};

fn join(section: &str, field: &str) -> String {
    format!("{section}.{field}").trim_matches('.').to_owned()
}

/// Adds the kind and whole path of all that `table` reads when it is applied to `section`.
fn collect(kind: &'static str, section: &str, table: &[Rule], paths: &mut Vec<(&'static str, String)>) {
    for rule in table {
        let field = join(section, rule.field);
        match rule.test {
            Test::Within(inner) => collect(kind, &field, inner, paths),
            Test::Unique(key) => paths.push((kind, join(&join(&field, "*"), key))),
            Test::Excludes(other) | Test::Either(other) => paths.push((kind, join(section, other))),
            Test::Replaces(old, _) => paths.extend(old.iter().map(|&path| (LEGACY, path.to_owned()))),
            _ => {}
        }
        paths.push((kind, field));
    }
}

#[test]
fn every_path_of_a_rule_or_lint_is_in_its_kind() {
    let mut paths = Vec::new();
    for subject in rules::ALL.iter().chain(lints::ALL).copied().flatten() {
        for &kind in subject.kinds {
            collect(if [WHOLE, ANY].contains(&kind) { LEGACY } else { kind }, "", subject.rules, &mut paths);
        }
    }
    assert!(paths.len() > 500, "only {} paths were found", paths.len());
    paths.retain(|(kind, path)| !has_path(kind, path));
    assert!(paths.is_empty(), "no pack has {paths:?}");
}
