//! The rows that rules and lints are written in.
//!
//! A table of rules describes one section of a config. A row's `field` is a dotted path from that section, in which
//! `*` stands for every item of a list, and which is empty for the section itself.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::cel::Environment;
use super::changes::Change;
use super::check::Check;
use super::format::Format;
use crate::{Code, LEGACY, Severity, View};

pub(super) type Predicate = fn(View<'_>) -> bool;

#[derive(Clone, Copy)]
pub(super) struct Rule {
    /// None for a row that only leads to other rows.
    pub code: Option<Code>,
    pub field: &'static str,
    pub test: Test,
    /// An unset field fails. Otherwise only fields that are set are tested.
    pub required: bool,
    /// Asked of the section, not of the field.
    pub when: Option<Predicate>,
    pub only: Option<Machines>,
    /// The row applies from the release that made this change.
    pub since: Option<Change>,
    /// The row applies before the release that made this change.
    pub until: Option<Change>,
    pub severity: Severity,
    pub help: Option<&'static str>,
}

/// What a row asks of its field. The function that makes each row says more.
#[derive(Clone, Copy)]
pub(super) enum Test {
    Within(&'static [Rule]),
    Nothing,
    Range(i64, i64),
    OneOf(&'static [&'static str]),
    Format(&'static Format),
    Keys(&'static Format),
    Values(&'static Format),
    Unique(&'static str),
    Forbidden(&'static str),
    Refused(&'static str),
    Excludes(&'static str),
    Either(&'static str),
    Cel(Environment),
    Replaces(&'static [&'static str], Predicate),
    Custom(fn(&mut Check<'_>, View<'_>)),
}

/// The machines to which a row can be limited.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Machines {
    ControlPlanes,
    Workers,
    /// Workers, and machines whose type is missing or unknown.
    AllButControlPlanes,
    /// Those whose mode makes Talos insist on an install disk.
    Installed,
    Containers,
}

/// The rules for the documents of some kinds.
pub(super) struct Subject {
    pub kinds: &'static [&'static str],
    pub rules: &'static [Rule],
}

/// Stands for the config as a whole in [`Subject::kinds`].
pub(super) const WHOLE: &str = "(whole)";

/// Stands there for a document of any kind.
pub(super) const ANY: &str = "(any)";

pub(super) const fn kinds(kinds: &'static [&'static str], rules: &'static [Rule]) -> Subject {
    Subject { kinds, rules }
}

pub(super) const fn legacy(rules: &'static [Rule]) -> Subject {
    kinds(&[LEGACY], rules)
}

/// Rules across documents. They run once, on the legacy document, even if the config has none.
pub(super) const fn whole(rules: &'static [Rule]) -> Subject {
    kinds(&[WHOLE], rules)
}

/// A code as a row spells it. Only a row can make one, so the registry finds every such code by walking the tables.
pub(crate) struct RuleName(&'static str);

impl RuleName {
    pub const fn as_str(&self) -> &'static str {
        self.0
    }
}

const fn row(code: &'static str, field: &'static str, test: Test) -> Rule {
    let (code, severity) = (Some(Code::of_rule(RuleName(code))), Severity::Error);
    Rule { code, field, test, required: false, when: None, only: None, since: None, until: None, severity, help: None }
}

/// Applies a table to the field, if it is there.
pub(super) const fn within(field: &'static str, rules: &'static [Rule]) -> Rule {
    Rule { code: None, ..row("", field, Test::Within(rules)) }
}

/// The field is neither unset nor empty, false or 0. A pointer, such as `*bool`, only has to be set.
pub(super) const fn required(code: &'static str, field: &'static str) -> Rule {
    row(code, field, Test::Nothing).required()
}

/// Both ends are allowed. A 0 that Talos cannot tell from unset passes, unless the row is required.
pub(super) const fn range(code: &'static str, field: &'static str, least: i64, most: i64) -> Rule {
    row(code, field, Test::Range(least, most))
}

pub(super) const fn at_least(code: &'static str, field: &'static str, least: i64) -> Rule {
    range(code, field, least, i64::MAX)
}

pub(super) const fn one_of(code: &'static str, field: &'static str, values: &'static [&'static str]) -> Rule {
    row(code, field, Test::OneOf(values))
}

pub(super) const fn format(code: &'static str, field: &'static str, format: &'static Format) -> Rule {
    row(code, field, Test::Format(format))
}

/// Every key of a map has the format.
pub(super) const fn keys(code: &'static str, field: &'static str, format: &'static Format) -> Rule {
    row(code, field, Test::Keys(format))
}

/// Every value of a map has the format.
pub(super) const fn values(code: &'static str, field: &'static str, format: &'static Format) -> Rule {
    row(code, field, Test::Values(format))
}

/// No two items of a list have the same `key`, or are the same if it is empty.
pub(super) const fn unique(code: &'static str, field: &'static str, key: &'static str) -> Rule {
    row(code, field, Test::Unique(key))
}

/// The field is not set. `complaint` follows its name in the message.
pub(super) const fn forbid(code: &'static str, field: &'static str, complaint: &'static str) -> Rule {
    row(code, field, Test::Forbidden(complaint))
}

/// Complains of the field, set or not, when the section is `faulty`.
pub(super) const fn refuse(
    code: &'static str,
    field: &'static str,
    faulty: Predicate,
    complaint: &'static str,
) -> Rule {
    row(code, field, Test::Refused(complaint)).when(faulty)
}

/// At most one of two fields is set.
pub(super) const fn excludes(code: &'static str, field: &'static str, other: &'static str) -> Rule {
    row(code, field, Test::Excludes(other))
}

/// At least one of two fields is set.
pub(super) const fn either(code: &'static str, field: &'static str, other: &'static str) -> Rule {
    row(code, field, Test::Either(other))
}

/// The field is a CEL expression that type-checks against the environment's variables.
pub(super) const fn cel(code: &'static str, field: &'static str, environment: Environment) -> Rule {
    row(code, field, Test::Cel(environment))
}

/// None of these paths is set in the legacy document.
pub(super) const fn replaces(code: &'static str, paths: &'static [&'static str]) -> Rule {
    replaces_if(code, paths, |setting| !setting.is_zero())
}

/// Like [`replaces`], where Talos counts a legacy setting only if it `clashes`.
pub(super) const fn replaces_if(code: &'static str, paths: &'static [&'static str], clashes: Predicate) -> Rule {
    row(code, "", Test::Replaces(paths, clashes))
}

/// A function judges the section.
pub(super) const fn custom(code: &'static str, judge: fn(&mut Check<'_>, View<'_>)) -> Rule {
    row(code, "", Test::Custom(judge))
}

pub(super) const NAME: Rule = required("name-required", "name");

impl Rule {
    pub const fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub const fn when(self, applies: Predicate) -> Self {
        Self { when: Some(applies), ..self }
    }

    pub const fn only(self, machines: Machines) -> Self {
        Self { only: Some(machines), ..self }
    }

    pub const fn since(self, change: Change) -> Self {
        Self { since: Some(change), ..self }
    }

    pub const fn until(self, change: Change) -> Self {
        Self { until: Some(change), ..self }
    }

    pub const fn warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    pub const fn help(self, help: &'static str) -> Self {
        Self { help: Some(help), ..self }
    }
}

/// Tables of rules, by the kind of document that they are about.
pub(super) struct Book {
    /// Tells it from the other books, where a document remembers which it has passed. From 0 to 6.
    pub number: u32,
    tables: HashMap<&'static str, Vec<&'static [Rule]>>,
}

impl Book {
    pub fn new(number: u32, subjects: &[&[Subject]]) -> Self {
        let mut tables: HashMap<_, Vec<_>> = HashMap::default();
        for subject in subjects.iter().copied().flatten() {
            for &kind in subject.kinds {
                tables.entry(kind).or_default().push(subject.rules);
            }
        }
        Self { number, tables }
    }

    /// In the order in which they were given, which is that of the findings.
    pub fn about(&self, kind: &str) -> &[&'static [Rule]] {
        self.tables.get(kind).map_or(&[], Vec::as_slice)
    }

    pub fn codes(&self) -> BTreeSet<Code> {
        let mut pending: Vec<&Rule> = self.tables.values().flatten().copied().flatten().collect();
        let mut codes = BTreeSet::new();
        while let Some(rule) = pending.pop() {
            match rule.test {
                Test::Within(inner) => pending.extend(inner),
                _ => codes.extend(rule.code),
            }
        }
        codes
    }
}
