//! The text of a list: its releases on one line, then a name, a range of minors and its facts on each.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use talforge_config::SemVer;

/// What one release has: each name, with words that say more of it.
pub type Facts = BTreeMap<String, String>;

pub struct List {
    /// By minor.
    releases: BTreeMap<u32, SemVer<()>>,
    /// By name and minor.
    facts: BTreeMap<(String, u32), String>,
}

impl List {
    pub fn parse(text: &str) -> Result<Self> {
        let mut list = Self { releases: BTreeMap::new(), facts: BTreeMap::new() };
        let mut lines = text.lines().filter(|line| !line.starts_with('#'));
        for release in lines.next().unwrap_or_default().split_whitespace() {
            let release: SemVer<()> = release.parse()?;
            list.releases.insert(release.minor, release);
        }
        for line in lines {
            let (name, rest) = line.split_once(' ').context("a name has no minors")?;
            let (minors, facts) = rest.split_once(' ').unwrap_or((rest, ""));
            let (first, last) = minors.split_once('-').context("minors are no range")?;
            let minors = first.parse::<u32>()?..=last.parse()?;
            list.facts.extend(minors.map(|minor| ((name.to_owned(), minor), facts.to_owned())));
        }
        Ok(list)
    }

    pub fn replace(&mut self, release: &SemVer<()>, facts: Facts) {
        self.releases.insert(release.minor, release.clone());
        self.facts.retain(|(_, minor), _| *minor != release.minor);
        self.facts.extend(facts.into_iter().map(|(name, facts)| ((name, release.minor), facts)));
    }
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# Made by `cargo xtask flags` from the releases on the next line. See docs/lints-flags.md.")?;
        writeln!(f, "{}", self.releases.values().map(SemVer::to_string).collect::<Vec<_>>().join(" "))?;
        let rows: Vec<_> = self.facts.iter().map(|((name, minor), facts)| (name, *minor, facts)).collect();
        for alike in rows.chunk_by(|a, b| (a.0, a.1 + 1, a.2) == *b) {
            let (name, first, facts) = alike[0];
            writeln!(f, "{}", format!("{name} {first}-{} {facts}", alike[alike.len() - 1].1).trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_replaces_its_minor_and_splits_or_joins_ranges() {
        let mut list = List::parse("v1.1.0 v1.2.0 v1.3.0\na 1-3 int\nb 1-1\nb 3-3\nc 2-2 on\n").unwrap();
        let facts = [("a", "bool"), ("b", "")].map(|(name, facts)| (name.to_owned(), facts.to_owned()));
        list.replace(&SemVer::new(1, 2, 7), facts.into());
        let text = list.to_string();
        assert_eq!(text.split_once('\n').unwrap().1, "v1.1.0 v1.2.7 v1.3.0\na 1-1 int\na 2-2 bool\na 3-3 int\nb 1-3\n");
    }
}
