//! `file(PATH)`.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use minijinja::{Error, ErrorKind, State, Value};
use talforge_config::{Diagnostic, Source};
use talforge_secrets::sops;

use super::trace::{self, Masking};
use super::{context, explain, failure, values};
use crate::parallel::lock;
use crate::sealed::Opener;
use crate::tree::{Tree, unreadable};

enum Contents {
    Clear(Value),
    Decrypted(Value),
    /// Encrypted, and there is no key.
    Locked,
    Unreadable(String),
    Undecryptable(Diagnostic),
}

/// Each file is read once.
pub(super) struct Files {
    tree: Arc<Tree>,
    opener: Arc<Opener>,
    by_name: Mutex<HashMap<String, Arc<OnceLock<Contents>>>>,
}

impl Files {
    pub fn new(tree: &Arc<Tree>, opener: &Arc<Opener>) -> Self {
        Self { tree: Arc::clone(tree), opener: Arc::clone(opener), by_name: Mutex::default() }
    }

    pub fn get(&self, state: &State, name: &Value) -> Result<Value, Error> {
        let name = values::text(state, name)?.to_string();
        let file = Arc::clone(lock(&self.by_name).entry(name.clone()).or_default());
        match file.get_or_init(|| self.read(&name).unwrap_or_else(|error| Contents::Unreadable(error.to_string()))) {
            Contents::Clear(text) => Ok(text.clone()),
            Contents::Decrypted(text) => {
                trace::note_secret(false);
                let is_masked = trace::masking() == Masking::Masked;
                Ok(if is_masked { context::mask(text.as_str().unwrap_or_default()) } else { text.clone() })
            }
            Contents::Locked => {
                trace::note_secret(true);
                Err(failure("there is no key to decrypt this file"))
            }
            Contents::Unreadable(message) => Err(Error::new(ErrorKind::TemplateNotFound, message.clone())),
            Contents::Undecryptable(error) => Err(explain::carrying(error.clone())),
        }
    }

    fn read(&self, name: &str) -> Result<Contents, Diagnostic> {
        let bytes = self.tree.read(Path::new(name)).map_err(|error| unreadable(Path::new(name), &error))?;
        let source = Source::from_bytes(name, &bytes)?;
        if sops::is_encrypted(&source) {
            drop(bytes);
            return Ok(match self.opener.text(&source) {
                Ok(Some(clear)) => Contents::Decrypted(clear.text().into()),
                Ok(None) => Contents::Locked,
                Err(error) => Contents::Undecryptable(error),
            });
        }
        // Line ends stay as they are, which a `Source` does not leave.
        let text = str::from_utf8(&bytes).map_or(source.text(), |text| text.strip_prefix('\u{feff}').unwrap_or(text));
        Ok(Contents::Clear(text.into()))
    }

    /// The encrypted files that templates have asked for, each with whether there was no key to it.
    pub fn encrypted(&self) -> Vec<(String, bool)> {
        let files = lock(&self.by_name);
        let entry = |(name, file): (&String, &Arc<OnceLock<Contents>>)| match file.get()? {
            Contents::Decrypted(_) => Some((name.clone(), false)),
            Contents::Locked => Some((name.clone(), true)),
            _ => None,
        };
        files.iter().filter_map(entry).collect()
    }
}
