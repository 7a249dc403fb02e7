//! The templates that a project has used, and places in them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use minijinja::Error;
use talforge_config::{Code, Diagnostic, Location, Source};
use talforge_secrets::sops;

use super::explain;
use super::rewrite::{Program, Refusal, rewrite};
use crate::parallel::lock;
use crate::tree::Tree;

const LONG_LINE: usize = 1024;

/// A byte of a template, which goes by its number. A rewritten template holds this as one integer.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub template: u32,
    pub offset: u32,
}

impl Place {
    pub fn new(template: u32, offset: usize) -> Self {
        Self { template, offset: offset as u32 }
    }

    pub fn after(self, bytes: usize) -> Self {
        Self::new(self.template, self.offset as usize + bytes)
    }
}

impl From<u64> for Place {
    fn from(number: u64) -> Self {
        Self { template: (number >> 32) as u32, offset: number as u32 }
    }
}

impl From<Place> for u64 {
    fn from(place: Place) -> Self {
        Self::from(place.template) << 32 | Self::from(place.offset)
    }
}

/// A source, with the offsets of its lines.
pub(super) struct Text {
    pub source: Arc<Source>,
    lines: Vec<usize>,
}

impl Text {
    pub fn new(source: &Arc<Source>) -> Self {
        let lines = std::iter::once(0).chain(source.text().match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { source: Arc::clone(source), lines }
    }

    pub fn location(&self, offset: usize) -> Location {
        let line = self.lines.partition_point(|&start| start <= offset);
        let before = self.source.text().get(self.lines[line - 1]..offset).unwrap_or_default();
        // Counting characters for each value of a very long line would take quadratic time.
        let column = if before.len() > LONG_LINE { before.len() } else { before.chars().count() };
        Location::new(&self.source, line as u32, column as u32 + 1)
    }

    pub fn offset(&self, location: &Location) -> usize {
        let text = self.source.text();
        let start = self.lines.get(location.line().unwrap_or(1) as usize - 1).copied().unwrap_or(text.len());
        let column = location.column().unwrap_or(1) as usize - 1;
        start + text[start..].chars().take(column).map(char::len_utf8).sum::<usize>()
    }
}

pub(super) struct Template {
    pub text: Text,
    number: u32,
    program: OnceLock<Result<Program, Diagnostic>>,
}

impl Template {
    fn program(&self) -> &Result<Program, Diagnostic> {
        let source = &self.text.source;
        self.program.get_or_init(|| {
            rewrite(source.name(), source.text(), self.number).map_err(|refusal| match refusal {
                Refusal::Syntax(error) => {
                    let at = self.text.location(error.range().map_or(0, |range| range.start));
                    Diagnostic::error(Code::TEMPLATE, explain::plain(&error, error.detail())).at(&at)
                }
                Refusal::Limit(what, offset) => {
                    Diagnostic::error(Code::LIMIT, format!("this template has more than {what}"))
                        .at(&self.text.location(offset))
                        .help("put the cases in `vars`, and look them up or loop over them")
                }
            })
        })
    }

    /// Where an error of the running program belongs.
    pub fn location_of(&self, error: &Error) -> Location {
        let offset = self.program().as_ref().ok().zip(error.range());
        self.text.location(offset.map_or(0, |(program, range)| program.offset_in_template(range.start)))
    }
}

/// Fragments are added, and what they include is read from the project.
pub(super) struct Texts {
    tree: Arc<Tree>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    by_number: Vec<Arc<Template>>,
    by_name: HashMap<String, Arc<Template>>,
}

impl Texts {
    pub fn new(tree: &Arc<Tree>) -> Self {
        Self { tree: Arc::clone(tree), known: Mutex::default() }
    }

    pub fn named(&self, name: &str) -> Option<Arc<Template>> {
        lock(&self.known).by_name.get(name).cloned()
    }

    pub fn numbered(&self, number: u32) -> Option<Arc<Template>> {
        lock(&self.known).by_number.get(number as usize).cloned()
    }

    pub fn add(&self, source: &Arc<Source>) {
        let mut known = lock(&self.known);
        if !known.by_name.contains_key(source.name()) {
            let number = known.by_number.len() as u32;
            let template = Arc::new(Template { text: Text::new(source), number, program: OnceLock::new() });
            known.by_number.push(Arc::clone(&template));
            known.by_name.insert(source.name().to_owned(), template);
        }
    }

    /// The program for MiniJinja's loader.
    pub fn load(&self, name: &str) -> Result<Option<String>, Error> {
        if self.named(name).is_none() && !self.tree.lacks(Path::new(name)) {
            let source = self.tree.source(Path::new(name)).map_err(|error| super::failure(error.to_string()))?;
            // What its macros give could become text that nothing marks as secret.
            if sops::is_encrypted(&source) {
                let error = Diagnostic::error(Code::TEMPLATE, format!("{name} is encrypted, so it cannot be included"));
                return Err(explain::carrying(error.help("make it a fragment, or read it with `file()`")));
            }
            self.add(&source);
        }
        let Some(template) = self.named(name) else { return Ok(None) };
        match template.program() {
            Ok(program) => Ok(Some(program.text.clone())),
            Err(error) => Err(explain::carrying(error.clone())),
        }
    }
}
