//! Help for a legacy setting that stands beside the document which has replaced it.

use std::collections::BTreeSet;

use talforge_config::redact::sounds_secret;
use talforge_config::yaml::{self, Node, edit};
use talforge_config::{Code, Contract, Diagnostic, Location};

use super::{Audience, Context, SECTIONS, rewrite};
use crate::template::Template;

/// Gives such an error the fragment that does the same in the new layout, where there is one.
pub fn suggest_new_form(finding: &mut Diagnostic) {
    if !finding.code.is_some_and(Code::is_conflict) {
        return;
    }
    let mut places = finding.location.iter().chain(finding.related.iter().map(|(place, _)| place));
    if let Some(help) = places.find_map(new_form) {
        finding.help = Some(help);
    }
}

fn new_form(place: &Location) -> Option<String> {
    let line = place.line().filter(|_| !place.source.is_secret())?;
    let (template, source) = match place.source.name().ends_with(".j2") {
        true => Template::read(&place.source)?,
        false => (Template::default(), place.source.clone()),
    };
    let documents = yaml::parse(&source).ok()?;
    let holds_the_line = |root: &&str| {
        let mut entries = documents.iter().filter_map(|document| edit::entry(document, root));
        let (_, value) = entries.find(|(key, value)| key.location.line() == Some(line) || has_line(value, line))?;
        Some(edit::nested(root, value.clone()))
    };
    // Older conflicts have help of their own, and their documents have gained fields since.
    let sections = SECTIONS.iter().filter(|section| section.since.since() == Contract::NEWEST && !section.secret);
    let legacy = sections.flat_map(|section| section.roots).find_map(holds_the_line)?;
    // The help repeats the whole section, in which an argument or a variable may be a secret.
    if sounds_secret(&yaml::print(std::slice::from_ref(&legacy), 2)) {
        return None;
    }
    let (kept, before) = (BTreeSet::new(), |_: &str| None);
    let context = Context { before: Some(&before), ..Context::new(Contract::NEWEST, Audience::Both, &kept) };
    let new = rewrite(&[legacy], &context);
    if !new.obstacles.is_empty() || new.documents.iter().any(edit::is_legacy) {
        return None;
    }
    let [all, own] = [&new.documents, &new.control_plane].map(|documents| template.unmask(&yaml::print(documents, 2)));
    let help = match (new.documents.is_empty(), new.control_plane.is_empty()) {
        (true, true) => return None,
        (false, true) => format!("write this in its place:\n\n{all}"),
        (true, false) => format!("write this in its place, for control planes only:\n\n{own}"),
        (false, false) => format!("write this in its place:\n\n{all}\nand this for control planes only:\n\n{own}"),
    };
    Some(help.trim_end().to_owned())
}

fn has_line(node: &Node, line: u32) -> bool {
    let mut inner = node.entries().iter().flat_map(|(key, value)| [key, value]).chain(node.items());
    node.location.line() == Some(line) || inner.any(|inner| has_line(inner, line))
}
