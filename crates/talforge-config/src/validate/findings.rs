//! Words a broken rule, and finds the line to blame. Messages name fields and never print their values.

use std::fmt::Display;

use foldhash::{HashMap, HashMapExt};

use super::check::Check;
use crate::{Code, Diagnostic, Location, Severity, View};

/// More would tell a user nothing new, and each finding searches its document for the field's path.
const MAX_PER_CODE: usize = 50;

#[derive(Default)]
pub(super) struct Findings {
    pub list: Vec<Diagnostic>,
    counts: HashMap<Option<Code>, usize>,
}

/// What the functions in a table can say. The code and severity are those of the row that called them.
impl Check<'_> {
    /// `complaint` follows the field's name.
    pub fn fail(&mut self, field: View<'_>, complaint: impl Display) {
        self.add(|check| check.finding(format!("{} {complaint}", name(field))).at(&check.blame(field)));
    }

    /// Like [`Self::fail`], where the help or the severity depends on what was found.
    pub fn fail_and(&mut self, field: View<'_>, complaint: impl Display, amend: impl FnOnce(Diagnostic) -> Diagnostic) {
        self.add(|check| amend(check.finding(format!("{} {complaint}", name(field))).at(&check.blame(field))));
    }

    /// Like [`Self::fail`], and only a warning unless the node is certain to break.
    pub fn fail_if_certain(&mut self, is_certain: bool, field: View<'_>, complaint: impl Display) {
        self.fail_and(field, complaint, |finding| graded(finding, is_certain));
    }

    /// Like [`Self::report_at`], with the severity of [`Self::fail_if_certain`].
    pub fn report_if_certain(&mut self, is_certain: bool, location: &Location, message: String) {
        self.add(|check| graded(check.finding(message), is_certain).at(location));
    }

    /// A complaint about two places. It is shown at the first, unless only the other was written by a user.
    pub fn fail_beside(&mut self, field: View<'_>, complaint: impl Display, other: View<'_>) {
        self.add(|check| {
            let finding = check.finding(format!("{} {complaint}", name(field)));
            let there = if other.is_set() { written(other) } else { None };
            match (written(field), there) {
                (Some(here), Some(there)) if here != there => finding.at(here).also(there, "the other one is here"),
                (Some(place), _) | (None, Some(place)) => finding.at(place),
                (None, None) => finding.at(&check.blame(field)),
            }
        });
    }

    /// A complaint about a field and a line outside the config.
    pub fn fail_with(&mut self, field: View<'_>, complaint: impl Display, other: &Location, label: &str) {
        self.add(|check| {
            check.finding(format!("{} {complaint}", name(field))).at(&check.blame(field)).also(other, label)
        });
    }

    pub fn clash(&mut self, field: View<'_>, other: View<'_>) {
        let complaint = std::fmt::from_fn(|f| write!(f, "cannot be set together with `{}`", other.path()));
        self.fail_beside(field, complaint, other);
    }

    /// Fails each value that an earlier one equals.
    pub fn repeats<'v>(&mut self, values: impl Iterator<Item = View<'v>>) {
        let mut seen = HashMap::new();
        for value in values {
            if let Some(earlier) = seen.insert((value.str(), value.int()), value) {
                self.fail_beside(value, "repeats an earlier entry", earlier);
            }
        }
    }

    /// A whole message, at a field.
    pub fn report(&mut self, field: View<'_>, message: impl Into<String>) {
        self.add(|check| check.finding(message).at(&check.blame(field)));
    }

    pub fn report_at(&mut self, location: &Location, message: impl Into<String>) {
        self.add(|check| check.finding(message).at(location));
    }

    /// A document is missing: because a fragment deleted it, or else as seen from what needs it.
    pub fn report_lack(&mut self, kind: &str, needed_by: View<'_>, message: &str) {
        match self.config().deletions().filter(|deletion| deletion.view().document().kind() == kind).last() {
            Some(deletion) => self.report_at(&deletion.location, message),
            None => self.report(needed_by, message),
        }
    }

    /// A legacy setting and the document that replaces it. One of them is usually the base config's.
    pub fn conflict(&mut self, old: View<'_>, document: View<'_>) {
        let (path, kind) = (old.path(), document.document().kind());
        let added = Some(document.location()).filter(|location| location.is_written());
        let from_base = !old.location().is_written() && added.is_some();
        self.add(|check| {
            let beside = |whose| check.finding(format!("`{path}` cannot be set beside {whose} {kind} document"));
            let mut finding = match added {
                Some(added) if from_base => check
                    .finding(format!("a {kind} document cannot be added while the base config sets `{path}`"))
                    .at(added)
                    .help(
                        "keep the setting in the legacy document, or move to a newer contract with `talforge migrate`",
                    ),
                Some(added) => beside("a").at(&check.blame(old)).also(added, "the document is here"),
                None => beside("the base config's").at(&check.blame(old)),
            };
            finding.help.get_or_insert_with(|| format!("move the setting into the {kind} document"));
            finding
        });
    }

    /// Takes a function, so that a finding past the limit is never worked out.
    fn add(&mut self, finding: impl FnOnce(&Self) -> Diagnostic) {
        self.is_for_this_config.set(true);
        let count = self.found.counts.entry(self.rule.code).or_default();
        if *count < MAX_PER_CODE {
            *count += 1;
            let finding = finding(self);
            self.found.list.push(finding);
        }
    }

    fn finding(&self, message: impl Into<String>) -> Diagnostic {
        let mut finding = Diagnostic::new(self.rule.severity, self.rule.code, message);
        finding.help = self.rule.help.map(str::to_owned);
        finding
    }

    /// The line that removed or wrote the field; failing that, one that patched its document.
    fn blame(&self, field: View<'_>) -> Location {
        let document = field.document();
        let is_whole_legacy = document.is_legacy() && field.path().is_empty();
        let own = if is_whole_legacy { None } else { written(field) };
        let nearby = || if document.is_legacy() { None } else { written(document.view()) };
        self.deletion(field).or(own).or_else(nearby).unwrap_or(field.location()).clone()
    }

    /// The last patch that removed this field or something around it, if the field is empty.
    fn deletion(&self, field: View<'_>) -> Option<&Location> {
        if !field.is_zero() {
            return None;
        }
        let (document, path) = (field.document().label(), field.path());
        let covers = |gone: View<'_>| {
            let rest = path.strip_prefix(&gone.path());
            gone.document().label() == document
                && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let deletions = self.config().losses().filter(|deletion| covers(deletion.view()));
        deletions.last().map(|deletion| &deletion.location)
    }
}

fn graded(mut finding: Diagnostic, is_certain: bool) -> Diagnostic {
    finding.severity = if is_certain { Severity::Error } else { Severity::Warning };
    finding
}

/// How a message refers to a field: with its document, unless that is the legacy one.
fn name(field: View<'_>) -> String {
    let (document, path) = (field.document(), field.path());
    match (document.is_legacy(), path.is_empty()) {
        (true, true) => "the config".to_owned(),
        (true, false) => format!("`{path}`"),
        (false, true) => document.label(),
        (false, false) => format!("{}: `{path}`", document.label()),
    }
}

/// Where a user wrote the value, or else the first part of it that one wrote.
pub(super) fn written(value: View<'_>) -> Option<&Location> {
    let parts = || value.items().chain(value.children().into_iter().map(|(_, part)| part)).find_map(written);
    Some(value.location()).filter(|location| location.is_written()).or_else(parts)
}
