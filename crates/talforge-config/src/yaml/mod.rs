//! YAML as Go's go-yaml reads and writes it.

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
pub use key_order::natural_order;
pub use node::{Kind, Node, Scalar, Style};
pub use parse::{parse, parse_as};
pub use print::{print, quote};
pub use resolve::{Typed, resolve, yaml11_bool};
pub(crate) use scalar_style::{Quoting, after_printing};

use crate::{Capability, Contract};

/// The release of go-yaml to behave as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    V3,
    V4Rc3,
    V4Rc4,
    V4Rc6,
}

impl Dialect {
    /// For text that no Talos release decides on. What it prints reads back the same everywhere.
    pub const NEUTRAL: Self = Self::V4Rc3;

    pub fn of(minor: Contract) -> Self {
        [(Capability::YamlV4Rc6, Self::V4Rc6), (Capability::YamlV4Rc4, Self::V4Rc4), (Capability::YamlV4, Self::V4Rc3)]
            .into_iter()
            .find_map(|(capability, dialect)| minor.has(capability).then_some(dialect))
            .unwrap_or(Self::V3)
    }
}
