//! Talos's own offline validation, and lints for configs that it accepts but that do not work.
//!
//! Both are tables of rows (`rule`) that one interpreter runs (`check`). They differ in who decides: a rule must give
//! the verdict of the node's Talos release, even where that is odd, because a stricter rule refuses a config that works
//! and a laxer one lets a rollout fail halfway. A lint is talforge's own opinion.
//!
//! One table serves every release. A field that a release lacks reads as unset, so its rows are silent there, and a row
//! that came or went while its field stayed names a `Change`.

mod cel;
mod changes;
mod check;
mod claims;
mod findings;
mod firewall;
mod format;
mod keys;
mod lints;
mod manifest;
mod membership;
mod memo;
mod network;
mod rule;
mod rules;
mod subnets;
#[cfg(test)]
mod tests;

/// What a table of rules is written with.
mod prelude {
    pub(super) use super::cel::Environment;
    pub(super) use super::changes::Change;
    pub(super) use super::check::Check;
    pub(super) use super::format::*;
    pub(super) use super::rule::*;
    pub(super) use crate::View;
    pub(super) use crate::go::netip::{Addr, Prefix};
}

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::LazyLock;

pub use self::cel::with_gate_expression;
use self::check::Check;
pub use self::claims::{Claim, Claims};
pub use self::firewall::{Firewall, Gate};
pub use self::keys::{is_certificate, is_private_key};
pub use self::lints::unsupported_kubernetes;
pub use self::membership::Membership;
use self::rule::Book;
pub(crate) use self::rule::RuleName;
pub use self::subnets::Filter;
use crate::schematic::Requested;
use crate::{Code, Config, Diagnostic, Location, Mode, Platform};

static RULES: LazyLock<Book> = LazyLock::new(|| Book::new(0, rules::ALL));
static LINTS: LazyLock<Book> = LazyLock::new(|| Book::new(1, lints::ALL));
static FLAG_LINTS: LazyLock<Book> = LazyLock::new(|| Book::new(2, lints::OF_FLAGS));

/// What lints need to know of a machine and cannot read in its config.
#[derive(Clone, Copy, Debug, Default)]
pub struct Machine<'a> {
    /// None for a config that belongs to no project. Lints about a platform are then skipped.
    pub platform: Option<Platform>,
    /// It boots a SecureBoot image, whose kernel command line no config can change.
    pub secureboot: bool,
    /// The arguments that its schematic builds into the image.
    pub kernel_args: &'a [String],
    /// The extensions in its installer. None unless that is made from a schematic whose content is known.
    pub extensions: Option<&'a [Requested]>,
    /// The machine's own address at which the project dials it, and the line that says so.
    pub address: Option<(IpAddr, &'a Location)>,
}

/// The errors and warnings that the config's release gives for it.
pub fn validate(config: &Config, mode: Mode) -> Vec<Diagnostic> {
    Check::new(config, mode, Machine::default()).run(&RULES)
}

/// Finds what Talos accepts but will not work as meant. Errors are the lints that mean a broken node.
pub fn lint(config: &Config, mode: Mode, machine: Machine<'_>) -> Vec<Diagnostic> {
    Check::new(config, mode, machine).run(&LINTS)
}

/// Only the lints on flags and feature gates, whose verdict depends on the release of each component.
pub fn lint_flags(config: &Config, mode: Mode) -> Vec<Diagnostic> {
    Check::new(config, mode, Machine::default()).run(&FLAG_LINTS)
}

/// The codes of Talos's rules.
pub(crate) fn rule_codes() -> BTreeSet<Code> {
    RULES.codes()
}

/// The codes that [`lint`] gives.
#[cfg(test)]
pub(crate) fn lint_codes() -> BTreeSet<Code> {
    LINTS.codes()
}
