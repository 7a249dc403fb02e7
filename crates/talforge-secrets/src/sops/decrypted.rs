//! What an encrypted file holds.

use std::fmt;
use std::sync::Arc;

use talforge_config::yaml::{Comments, Node};
use talforge_config::{Diagnostic, Location, Source};

use super::cipher::Clear;
use super::{Format, Rule};

/// A file's content, without its `sops` blocks.
#[derive(Clone)]
pub struct Decrypted {
    /// The values that were encrypted are located in a secret source of the file's name.
    pub documents: Vec<Node>,
    /// Those values.
    pub hidden: Vec<Hidden>,
    /// Encrypts for the same recipients again.
    pub rule: Rule,
    /// Who can open the file: age keys, fingerprints, and the names of keys in a service.
    pub recipients: Vec<String>,
    /// Decrypted where there was a key, and held by the places in `documents`.
    pub comments: Comments,
    pub(super) name: String,
    pub(super) format: Format,
}

/// A value that is encrypted on disk.
#[derive(Clone)]
pub struct Hidden {
    /// The keys that lead to it, without list positions.
    pub path: Vec<String>,
    /// Its line on disk, in a secret source.
    pub location: Location,
    /// In clear text, or a placeholder.
    pub text: String,
}

impl fmt::Debug for Decrypted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Decrypted").field(&self.name).finish()
    }
}

impl Decrypted {
    /// The clear file, with its comments. Its lines are not those of the file on disk. A binary file has none.
    pub fn text(&self) -> String {
        match (self.format, self.documents.as_slice()) {
            (Format::Whole, _) => self.checked_source().map(|source| source.text().to_owned()).unwrap_or_default(),
            (Format::Json, [document]) => super::to_json(document),
            _ => self.comments.clone().print(&self.documents),
        }
    }

    /// The clear file byte for byte if it was encrypted whole, and else [`Self::text`].
    pub fn bytes(&self) -> Vec<u8> {
        if !self.is_whole() {
            return self.text().into();
        }
        let data = self.documents.first().and_then(|document| document.get("data"));
        data.and_then(Clear::of).map(|clear| clear.bytes).unwrap_or_default()
    }

    /// Like [`Self::source`], but a file that is not text is an error.
    pub(super) fn checked_source(&self) -> Result<Arc<Source>, Diagnostic> {
        if self.is_whole() { Ok(Source::from_bytes(&self.name, &self.bytes())?.to_secret()) } else { Ok(self.source()) }
    }

    /// [`Self::text`] as a secret source.
    pub fn source(&self) -> Arc<Source> {
        Source::secret(&self.name, self.text())
    }

    /// Whether the file was encrypted as one text, as a template is. Then only [`Self::text`] is its content.
    pub fn is_whole(&self) -> bool {
        self.format == Format::Whole
    }
}
