//! Files encrypted with SOPS: natively for age keys, and through the user's `sops` for all others.

mod cipher;
mod decrypt;
mod decrypted;
mod encrypt;
mod keys;
mod markers;
mod metadata;
mod on_disk;
mod pattern;
mod program;
mod recipients;
mod rule;
mod scope;
mod seal;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use talforge_config::{Diagnostic, Diagnostics, Source, yaml};

pub use decrypt::{decrypt, placeholders};
pub use decrypted::{Decrypted, Hidden};
pub use encrypt::encrypt;
pub use keys::Keys;
pub use on_disk::{decrypt_file, encrypt_file, left_out_later};
pub use rule::Rule;
pub use stream::{Audience, Recipient};

/// Why a file does not open. A review can go on past a missing key, but never past a damaged file.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The file may well be sound, but no key at hand opens it.
    #[error(transparent)]
    NoKey(Diagnostic),
    /// The file is damaged, or was changed by something other than SOPS.
    #[error(transparent)]
    Invalid(#[from] Diagnostic),
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        let (Error::NoKey(diagnostic) | Error::Invalid(diagnostic)) = error;
        diagnostic
    }
}

impl From<Error> for Diagnostics {
    fn from(error: Error) -> Self {
        Diagnostic::from(error).into()
    }
}

/// A file that may have been encrypted.
pub struct Opened {
    /// The clear text: the file itself, or else a secret source whose lines need not be those on disk.
    pub source: Arc<Source>,
    /// None if the file was not encrypted.
    pub decrypted: Option<Decrypted>,
}

impl From<Decrypted> for Opened {
    fn from(decrypted: Decrypted) -> Self {
        Self { source: decrypted.source(), decrypted: Some(decrypted) }
    }
}

/// Decrypts a file if it is encrypted. Only then are `keys` looked for.
pub fn open(source: &Arc<Source>, keys: &Keys) -> Result<Opened, Error> {
    if is_encrypted(source) {
        let decrypted = decrypt(source, keys)?;
        Ok(Opened { source: decrypted.checked_source()?, decrypted: Some(decrypted) })
    } else {
        Ok(Opened { source: Arc::clone(source), decrypted: None })
    }
}

/// Whether the file has SOPS's metadata, or values that were encrypted with it. Its name plays no part.
pub fn is_encrypted(source: &Arc<Source>) -> bool {
    let text = source.text();
    if !text.contains(cipher::PREFIX) {
        return false;
    }
    if is_flat(text) {
        return true;
    }
    // A file that does not parse gets its syntax error from whoever reads it next.
    let mut documents = yaml::parse(source).unwrap_or_default();
    let mut found = documents.iter().any(|document| document.get(metadata::KEY).is_some_and(yaml::Node::is_map));
    for document in &mut documents {
        document.visit_mut(&mut |node| found |= node.text().is_some_and(|text| cipher::Sealed::parse(text).is_some()));
    }
    found
}

/// Whether this is an encrypted dotenv or INI file.
fn is_flat(text: &str) -> bool {
    let is_mac = |line: &str, key: &str| {
        line.split_once('=').is_some_and(|(name, value)| name.trim_end() == key && value.contains(cipher::PREFIX))
    };
    text.lines().any(|line| is_mac(line, "sops_mac"))
        || text.lines().skip_while(|line| *line != "[sops]").any(|line| is_mac(line, "mac"))
}

/// How SOPS stores a file, which it tells by the name's ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Yaml,
    Json,
    /// The whole text as one value, `data`, of a JSON file.
    Whole,
}

impl Format {
    fn of(name: &str) -> Self {
        match name.rsplit_once('.').map(|(_, ending)| ending) {
            Some("yaml" | "yml") => Self::Yaml,
            Some("json") => Self::Json,
            _ => Self::Whole,
        }
    }

    fn sops_name(self) -> &'static str {
        match self {
            Self::Yaml => "yaml",
            Self::Json => "json",
            Self::Whole => "binary",
        }
    }
}

fn to_json(document: &yaml::Node) -> String {
    format!("{:#}\n", document.to_json())
}
