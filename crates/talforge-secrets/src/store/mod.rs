//! Secrets from the user's own programs and from the environment. No store's library is linked.

mod program;
mod reference;
mod resolver;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use talforge_config::{Code, Diagnostic, Location, Source};

pub use self::program::{INSTALL_IT, find_program};
pub use self::reference::{Reference, Scheme};

/// Where a secret text comes from, if not from a file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Store {
    /// What this program prints. The list is never empty, and no shell reads it.
    Command(Vec<String>),
    /// This variable of the environment.
    Variable(String),
}

impl Store {
    /// What messages call it. A program's arguments are left out, since they may hold a token.
    pub fn name(&self) -> String {
        match self {
            Self::Command(words) => format!("the output of `{}`", words[0]),
            Self::Variable(name) => format!("the variable {name}"),
        }
    }
}

/// Asks each store and each reference once, since a call may prompt or take a second. Nothing is written to disk.
pub struct Stores {
    /// Where programs are started.
    folder: PathBuf,
    texts: Mutex<HashMap<Store, Result<Arc<Source>, Diagnostic>>>,
    values: Mutex<HashMap<String, Result<String, Diagnostic>>>,
}

impl Stores {
    /// Asks nothing yet.
    pub fn new(folder: &Path) -> Self {
        Self { folder: Path::new(".").join(folder), texts: Mutex::default(), values: Mutex::default() }
    }

    /// The store's text, as a secret source. It is never blank.
    pub fn read(&self, store: &Store) -> Result<Arc<Source>, Diagnostic> {
        // The lock is held while the program runs, so that two never prompt at once.
        let mut texts = self.texts.lock().unwrap_or_else(PoisonError::into_inner);
        texts.entry(store.clone()).or_insert_with(|| self.ask(store)).clone()
    }

    fn ask(&self, store: &Store) -> Result<Arc<Source>, Diagnostic> {
        let bytes = match store {
            Store::Command(words) => program::run(words, None, &self.folder)?,
            Store::Variable(name) => std::env::var_os(name)
                .ok_or_else(|| Diagnostic::error(Code::STORE, format!("the variable {name} is not set")))?
                .into_encoded_bytes(),
        };
        let source = Source::from_bytes(store.name(), &bytes)?.to_secret();
        if source.text().trim().is_empty() {
            return Err(Diagnostic::error(Code::STORE, format!("{} is empty", store.name())));
        }
        Ok(source)
    }

    /// Resolves those that have not been asked for, in one call to each program. Each comes with where it is written.
    pub fn resolve(&self, references: &[(Reference, Location)]) -> Result<(), Diagnostic> {
        let mut values = self.values.lock().unwrap_or_else(PoisonError::into_inner);
        for scheme in Scheme::ALL {
            let mut new: Vec<_> = references.iter().filter(|(reference, _)| reference.scheme == scheme).collect();
            new.retain(|(reference, _)| !values.contains_key(&reference.text));
            new.sort_by_key(|(reference, _)| &reference.text);
            new.dedup_by_key(|(reference, _)| &reference.text);
            if new.is_empty() {
                continue;
            }
            let answers = resolver::ask(scheme, &new, &self.folder);
            for (index, (reference, _)) in new.iter().enumerate() {
                values.insert(
                    reference.text.clone(),
                    answers.as_ref().map(|all| all[index].clone()).map_err(Clone::clone),
                );
            }
        }
        references.iter().find_map(|(reference, _)| values[&reference.text].clone().err()).map_or(Ok(()), Err)
    }

    /// What [`Self::resolve`] has found for a reference.
    pub fn value(&self, reference: &Reference) -> Option<String> {
        self.values.lock().unwrap_or_else(PoisonError::into_inner).get(&reference.text)?.clone().ok()
    }

    /// Every value that references have given so far.
    pub fn values(&self) -> Vec<String> {
        self.values.lock().unwrap_or_else(PoisonError::into_inner).values().flatten().cloned().collect()
    }
}
