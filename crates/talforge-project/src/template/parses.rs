//! Parsing a template's output once for all nodes.
//!
//! The values are tokens in that text, so it is the same for every node that takes the same branches.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use talforge_config::{Diagnostic, Source, yaml};

/// A longer text is parsed each time, since its tree would take much memory.
const LONGEST: usize = 16 << 10;
/// Past so many texts of one template, it has a text for each node.
const MOST: usize = 8;

#[derive(Clone)]
pub(super) struct Parsed {
    pub output: Arc<Source>,
    pub documents: Result<Vec<yaml::Node>, Diagnostic>,
}

/// By the name of the template.
#[derive(Default)]
pub(super) struct Parses(RwLock<HashMap<String, Vec<Parsed>>>);

impl Parses {
    pub fn of(&self, template: &Source, text: String) -> Parsed {
        let is_same = |known: &&Parsed| known.output.text() == text && known.output.is_secret() == template.is_secret();
        let all = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let known = all.get(template.name()).map_or(&[][..], Vec::as_slice);
        if let Some(parsed) = known.iter().find(is_same) {
            return parsed.clone();
        }
        let is_kept = known.len() < MOST && text.len() <= LONGEST;
        drop(all);

        let name = template.name();
        let output = if template.is_secret() { Source::secret(name, text) } else { Source::new(name, text) };
        let parsed = Parsed { documents: yaml::parse(&output), output };
        if is_kept {
            let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
            all.entry(name.to_owned()).or_default().push(parsed.clone());
        }
        parsed
    }
}
