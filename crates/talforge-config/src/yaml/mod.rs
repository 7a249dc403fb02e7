//! YAML as Go's go-yaml reads and writes it.
//!
//! There are two printers. [`print`] gives go-yaml's bytes and drops comments. [`Comments::print`] is for files that
//! people keep, and preserves their comments, quotes and indentation.

mod comments;
pub mod edit;
mod emit;
mod json;
mod key_order;
mod mend;
mod node;
mod parse;
mod print;
mod reprint;
mod resolve;
mod scalar_style;

pub use comments::{Comment, Comments, Remarks};
pub(crate) use emit::{Emitter, Slot};
pub(crate) use key_order::natural_order;
pub use node::{Kind, Node, Scalar, Style};
pub use parse::parse;
pub(crate) use parse::parse_as;
pub use print::{print, quote};
pub(crate) use resolve::yaml11_bool;
pub use resolve::{Typed, resolve};
pub(crate) use scalar_style::{Quoting, after_printing};

use crate::{Capability, Contract};

/// The release of go-yaml to behave as. They sort from oldest to newest, and each differs in a few bytes or verdicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    /// Sidero's fork of v3, which loses a line break at the start of a block scalar.
    V3,
    /// Keeps that line break, quotes `<<`, and reads `-0` as a fraction.
    V4Rc3,
    /// Gives a block scalar that starts with a line break no indentation digit.
    V4Rc4,
    /// Puts text such as `yes` in single quotes, and reads the colon in `[a:, b]` as the end of a key.
    V4Rc6,
}

impl Dialect {
    /// For text that no Talos release decides on. What it prints reads back the same everywhere.
    pub const NEUTRAL: Self = Self::V4Rc3;

    /// The one that this minor of Talos is built with.
    pub fn of(minor: Contract) -> Self {
        [(Capability::YamlV4Rc6, Self::V4Rc6), (Capability::YamlV4Rc4, Self::V4Rc4), (Capability::YamlV4, Self::V4Rc3)]
            .into_iter()
            .find_map(|(capability, dialect)| minor.has(capability).then_some(dialect))
            .unwrap_or(Self::V3)
    }
}
