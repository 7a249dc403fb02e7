//! Go templates with Sprig's functions: run as talhelper and topf run them, and translated to MiniJinja.

mod functions;
#[cfg(test)]
mod go_tests;
mod jinja;
mod run;
mod semver;
mod syntax;
#[cfg(test)]
mod tests;
mod value;

use std::collections::{BTreeSet, HashSet};

pub use jinja::{Vocabulary, literal, member};
pub use value::Value;

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Debug)]
pub struct Error {
    offset: usize,
    pub message: String,
}

impl Error {
    /// Counted from 1. `text` is the template.
    pub fn line(&self, text: &str) -> u32 {
        text.bytes().take(self.offset).filter(|byte| *byte == b'\n').count() as u32 + 1
    }
}

pub struct Template {
    tree: syntax::Tree,
    /// Which `range` actions have gone over a map: Go's syntax does not tell, and MiniJinja's must.
    ranged_maps: HashSet<usize>,
}

pub struct Output {
    pub text: String,
    /// Whether the text was made from a secret, through whatever functions.
    pub is_secret: bool,
    /// Fields that were printed although the machine config does not set them.
    pub unset: BTreeSet<String>,
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, Error> {
        Ok(Self { tree: syntax::parse(text)?, ranged_maps: HashSet::new() })
    }

    /// Runs it twice, the second time with every secret changed. The output is secret if the two differ or the second
    /// run fails. That follows a secret through any function, but misses one whose change has no effect.
    pub fn run(
        &mut self,
        data: &Value,
        environment: Environment,
        is_secret: &dyn Fn(&str) -> bool,
    ) -> Result<Output, Error> {
        let real = run::run(&self.tree, data, environment)?;
        let masked_environment =
            |name: &str| environment(name).map(|value| if is_secret(&value) { value + "masked" } else { value });
        let masked = run::run(&self.tree, &data.masked(is_secret), &masked_environment);
        self.ranged_maps.extend(real.ranged_maps);
        Ok(Output {
            is_secret: !masked.is_ok_and(|masked| masked.text == real.text),
            text: real.text,
            unset: real.unset,
        })
    }

    /// None where MiniJinja has no equivalent. Run the template first, and check the translation against that.
    pub fn to_jinja(&self, vocabulary: &Vocabulary) -> Option<String> {
        jinja::translate(&self.tree.parts, vocabulary, &self.ranged_maps)
    }
}
