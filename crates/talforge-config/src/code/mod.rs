//! The registry of diagnostic codes. A name never changes, since projects and scripts depend on it.

/// Declares a module's codes, by their classes.
macro_rules! codes {
    ($($class:ident { $(#[doc = $meaning:literal] $constant:ident = $name:literal,)* })*) => {
        impl super::Code {
            $($(#[doc = $meaning] pub const $constant: Self = Self($name);)*)*
        }

        pub(super) const NAMED: &[(super::Code, super::Class)] =
            &[$($((super::Code::$constant, super::Class::$class),)*)*];
    };
}

mod doctor;
mod flags;
mod kubernetes;
mod network;
mod storage;
mod table;
#[cfg(test)]
mod tests;

use std::fmt;

use crate::validate::{self, RuleName};

/// The stable name of a kind of finding, such as `unknown-field`. It is one of the constants, or a rule's of Talos.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Code(&'static str);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    /// Has a row in docs/lints.md, and `ignore` reaches it.
    Lint,
    /// No lint, but `ignore` reaches it, as it does each of Talos's rules.
    Ignorable,
    /// Listing it under `ignore` is a mistake.
    Fixed,
}

impl Code {
    /// Talos's rules keep their names in their own tables, where they are read beside what they test.
    pub(crate) const fn of_rule(name: RuleName) -> Self {
        Self(name.as_str())
    }

    /// As users read and write it.
    pub const fn name(self) -> &'static str {
        self.0
    }

    /// Whether a user's `ignore` list has it.
    pub fn is_in(self, ignore: &[String]) -> bool {
        ignore.iter().any(|listed| listed == self.0)
    }

    /// Whether it is one of Talos's rules against a legacy setting beside the document that has replaced it.
    pub fn is_conflict(self) -> bool {
        self.0.ends_with("-conflict") && validate::rule_codes().contains(&self)
    }

    /// The codes that `ignore` reaches, in no particular order.
    pub fn ignorable() -> impl Iterator<Item = Self> {
        registry().filter(|(_, class)| *class != Class::Fixed).map(|(code, _)| code)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}

fn registry() -> impl Iterator<Item = (Code, Class)> {
    let tables = [table::NAMED, doctor::NAMED, flags::NAMED, kubernetes::NAMED, network::NAMED, storage::NAMED];
    tables.into_iter().flatten().copied().chain(validate::rule_codes().into_iter().map(|code| (code, Class::Ignorable)))
}
