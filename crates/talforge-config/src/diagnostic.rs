//! Errors, warnings and notes about what a user wrote.

use std::collections::HashMap;
use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::{Code, Location};

/// Sorts from the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Severity {
    /// Worth knowing, and nothing to mend.
    Note,
    /// Probably not what the user meant, but there is a result.
    Warning,
    /// There is no result until it is mended.
    Error,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}

/// One finding. Boxed, so that a `Result` that holds it stays small.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Diagnostic(Box<Details>);

/// What a [`Diagnostic`] holds, which dereferences to this.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Details {
    pub severity: Severity,
    /// None for a message that no project or script can single out.
    pub code: Option<Code>,
    /// One sentence with no full stop. It leaves out the place and the nodes, so that equal findings fold.
    pub message: String,
    pub location: Option<Location>,
    /// Other places involved, each with a label.
    pub related: Vec<(Location, String)>,
    /// The names of the nodes that it holds for; empty if it is about no node.
    pub nodes: Vec<String>,
    /// Lines that a node has logged or reported.
    pub evidence: Vec<String>,
    /// What to do next.
    pub help: Option<String>,
}

impl Diagnostic {
    /// With no place, node or help yet.
    pub fn new(severity: Severity, code: impl Into<Option<Code>>, message: impl Into<String>) -> Self {
        let (code, message) = (code.into(), message.into());
        let (location, related, nodes, evidence, help) = Default::default();
        Self(Box::new(Details { severity, code, message, location, related, nodes, evidence, help }))
    }

    /// See [`Severity::Error`].
    pub fn error(code: impl Into<Option<Code>>, message: impl Into<String>) -> Self {
        Self::new(Severity::Error, code, message)
    }

    /// See [`Severity::Warning`].
    pub fn warning(code: impl Into<Option<Code>>, message: impl Into<String>) -> Self {
        Self::new(Severity::Warning, code, message)
    }

    /// See [`Severity::Note`].
    pub fn note(code: impl Into<Option<Code>>, message: impl Into<String>) -> Self {
        Self::new(Severity::Note, code, message)
    }

    /// Sets the place that the user should change.
    pub fn at(mut self, location: &Location) -> Self {
        self.location = Some(location.clone());
        self
    }

    /// Adds another place that is involved, such as the earlier of two values.
    pub fn also(mut self, location: &Location, label: impl Into<String>) -> Self {
        self.related.push((location.clone(), label.into()));
        self
    }

    /// Says what to do next, in place of any earlier help.
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Suggests the candidate nearest to a mistyped name, if one is near.
    pub fn suggest<'a>(self, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        match nearest(name, candidates) {
            Some(near) => self.help(format!("did you mean `{near}`?")),
            None => self,
        }
    }

    /// Adds a node that it holds for.
    pub fn node(mut self, name: impl Into<String>) -> Self {
        self.nodes.push(name.into());
        self
    }

    /// Whether it has this code.
    pub fn is(&self, code: Code) -> bool {
        self.code == Some(code)
    }

    /// Whether a user's `ignore` list has its code.
    pub fn is_ignored_by(&self, ignore: &[String]) -> bool {
        self.code.is_some_and(|code| code.is_in(ignore))
    }

    /// False for warnings and notes, which go along with a result.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl Deref for Diagnostic {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl DerefMut for Diagnostic {
    fn deref_mut(&mut self) -> &mut Details {
        &mut self.0
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(location) = &self.location {
            write!(f, "{location}: ")?;
        }
        f.write_str(&self.message)?;
        match self.nodes.as_slice() {
            [] => {}
            [node] => write!(f, " (node {node})")?,
            [first, others @ ..] => write!(f, " (node {first} and {} more)", others.len())?,
        }
        for (location, label) in &self.related {
            write!(f, "\n  {location}: {label}")?;
        }
        self.evidence.iter().try_for_each(|line| write!(f, "\n  > {line}"))?;
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

impl std::error::Error for Diagnostic {}

/// Everything that was found, so that a user can mend it all in one go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    /// False if there are only warnings and notes.
    pub fn has_errors(&self) -> bool {
        self.iter().any(Diagnostic::is_error)
    }

    /// Folds findings that differ only in their nodes into one.
    pub fn grouped(self) -> Self {
        let mut positions: HashMap<Diagnostic, usize> = HashMap::new();
        let mut groups: Vec<Diagnostic> = Vec::new();
        for mut finding in self {
            let nodes = std::mem::take(&mut finding.nodes);
            let position = *positions.entry(finding).or_insert_with_key(|finding| {
                groups.push(finding.clone());
                groups.len() - 1
            });
            groups[position].nodes.extend(nodes);
        }
        for group in &mut groups {
            group.nodes.dedup();
        }
        Self(groups)
    }
}

impl Deref for Diagnostics {
    type Target = Vec<Diagnostic>;

    fn deref(&self) -> &Vec<Diagnostic> {
        &self.0
    }
}

impl DerefMut for Diagnostics {
    fn deref_mut(&mut self) -> &mut Vec<Diagnostic> {
        &mut self.0
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(finding: Diagnostic) -> Self {
        Self(vec![finding])
    }
}

impl From<Vec<Diagnostic>> for Diagnostics {
    fn from(findings: Vec<Diagnostic>) -> Self {
        Self(findings)
    }
}

impl FromIterator<Diagnostic> for Diagnostics {
    fn from_iter<T: IntoIterator<Item = Diagnostic>>(findings: T) -> Self {
        Self(findings.into_iter().collect())
    }
}

impl IntoIterator for Diagnostics {
    type Item = Diagnostic;
    type IntoIter = std::vec::IntoIter<Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.iter().map(Diagnostic::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Diagnostics {}

/// `1 node`, `2 nodes`: for a noun whose plural ends in s.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The candidate that `name` is most likely a slip for.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // The distance costs the product of both lengths, and no real name is this long.
    const LONGEST_NAME: usize = 128;
    if name.len() > LONGEST_NAME {
        return None;
    }
    let name = name.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, candidate)| distance <= name.len().max(candidate.len()).div_ceil(3))
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_fault_on_many_nodes_is_one_finding() {
        let on = |message: &str, node: &str| Diagnostic::error(None, message).node(node);
        let grouped = Diagnostics(vec![on("bad", "a"), on("worse", "a"), on("bad", "b")]).grouped();
        assert_eq!(grouped.to_string(), "bad (node a and 1 more)\nworse (node a)");
    }

    #[test]
    fn only_near_names_are_suggested() {
        assert_eq!(nearest("certSans", ["certSANs", "network"]), Some("certSANs"));
        assert_eq!(nearest("zebra", ["certSANs", "network"]), None);
    }
}
