//! Files too large for SOPS, encrypted with age for the same people.
//!
//! Beside each age recipient's entry, the header has the file's key once more as a small SOPS file, which `age` passes
//! over. Through that the user's `sops` can open the file with any key that it can reach.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{self, BufRead, Read, Seek};
use std::str::FromStr;
use std::sync::Arc;

use age::armor::ArmoredReader;
use age::secrecy::ExposeSecret;
use age::{DecryptError, EncryptError};
use age_core::format::{FileKey, Stanza};
use talforge_config::{Diagnostic, Source, yaml};

use super::keys::{self, KEY_COMMAND};
use super::metadata::{self, Metadata};
use super::recipients::{self, Recipients};
use super::{Keys, Rule, encrypt};

const TAG: &str = "talforge/sops";
const NAME: &str = "the file's key";

/// An age public key, or else keys that only `sops` can use.
#[derive(Clone)]
pub struct Recipient {
    key: Option<Arc<dyn age::Recipient + Send + Sync>>,
    rule: Rule,
}

impl FromStr for Recipient {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let key = keys::public_key(text.trim()).ok_or("expected an age public key, which starts with age1")?;
        Ok(Self { key: Some(key), rule: Rule::age([text.trim()]) })
    }
}

impl age::Recipient for Recipient {
    fn wrap_file_key(&self, file_key: &FileKey) -> Result<(Vec<Stanza>, HashSet<String>), EncryptError> {
        let mut stanzas = self.key.as_ref().map(|key| key.wrap_file_key(file_key)).transpose()?.unwrap_or_default().0;
        let sealed = encrypt::encrypt_whole(NAME, hex::encode(file_key.expose_secret()).as_bytes(), &self.rule);
        let body = sealed.map_err(|error| io::Error::other(error.message.clone()))?.into();
        stanzas.push(Stanza { tag: TAG.to_owned(), args: Vec::new(), body });
        // With its labels, age would refuse classic and post-quantum keys together, which a SOPS file may have.
        Ok((stanzas, HashSet::new()))
    }
}

/// Those who can open a SOPS file.
pub struct Audience {
    /// Its age keys. If it has none that opens it alone, this is all of its keys, through `sops`.
    pub recipients: Vec<Recipient>,
    /// The names of those keys.
    pub names: Vec<String>,
    /// The names of its other keys.
    pub left_out: Vec<String>,
}

impl Audience {
    /// None if the file is not encrypted. It takes no key.
    pub fn of(source: &Arc<Source>) -> Result<Option<Self>, Diagnostic> {
        let documents = if super::is_encrypted(source) { yaml::parse(source)? } else { Vec::new() };
        let Some(block) = documents.iter().find_map(|document| document.get(metadata::KEY)) else { return Ok(None) };
        let metadata = Metadata::read(block)?;
        let all = recipients::names(&metadata.key_entries);
        let age = metadata.age_entries().into_iter().map(|entry| entry.recipient);
        let (names, recipients): (Vec<_>, Vec<_>) =
            age.filter_map(|name| Some((name.to_owned(), name.parse::<Recipient>().ok()?))).unzip();
        if recipients.is_empty() {
            let through_sops = Recipient { key: None, rule: Rule::new(Recipients::of_block(&metadata.key_entries)) };
            return Ok(Some(Self { recipients: vec![through_sops], names: all, left_out: Vec::new() }));
        }
        let left_out = all.into_iter().filter(|name| !names.contains(name)).collect();
        Ok(Some(Self { recipients, names, left_out }))
    }
}

impl Keys {
    /// Opens an age file, armored or not, which is then decrypted as it is read. Later damage shows as a read error.
    pub fn decrypt_file<R: BufRead + Seek + Send>(&self, file: R) -> Result<impl Read + Seek + Send + use<R>, String> {
        let search = Search { keys: self, failures: RefCell::default() };
        let decryptor = age::Decryptor::new_buffered(ArmoredReader::new(file));
        decryptor.and_then(|file| file.decrypt([&search as &dyn age::Identity].into_iter())).map_err(|_| {
            let failures: String = search.failures.take().iter().map(|failure| format!("; {failure}")).collect();
            format!("it is damaged, or is for none of the age keys in: {}{failures}", self.places())
        })
    }

    fn unwrap_file_key(&self, stanzas: &[Stanza]) -> Option<FileKey> {
        self.identities().find_map(|identity| identity.unwrap_stanzas(stanzas)?.ok())
    }
}

/// Looks for a file's key in turn, so that no program runs and asks for a passphrase without need.
struct Search<'a> {
    keys: &'a Keys,
    failures: RefCell<Vec<String>>,
}

impl Search<'_> {
    fn through_sops(&self, stanza: &Stanza) -> Option<FileKey> {
        let source = Source::from_bytes(NAME, &stanza.body).ok()?;
        let opened =
            super::decrypt(&source, self.keys).map_err(|error| self.note(Diagnostic::from(error).message.clone()));
        Some(FileKey::new(Box::new(hex::decode(opened.ok()?.bytes()).ok()?.try_into().ok()?)))
    }

    fn through_command(&self, stanzas: &[Stanza]) -> Option<FileKey> {
        let key = self.keys.ask_command()?.map_err(|failure| self.note(failure)).ok()?.unwrap_file_key(stanzas);
        if key.is_none() {
            self.note(format!("{KEY_COMMAND} gave no key for it"));
        }
        key
    }

    fn note(&self, failure: String) {
        let mut failures = self.failures.borrow_mut();
        if !failures.contains(&failure) {
            failures.push(failure);
        }
    }
}

impl age::Identity for Search<'_> {
    fn unwrap_stanza(&self, stanza: &Stanza) -> Option<Result<FileKey, DecryptError>> {
        self.unwrap_stanzas(std::slice::from_ref(stanza))
    }

    fn unwrap_stanzas(&self, stanzas: &[Stanza]) -> Option<Result<FileKey, DecryptError>> {
        let mut sealed = stanzas.iter().filter(|stanza| stanza.tag == TAG);
        let key = self.keys.unwrap_file_key(stanzas).or_else(|| sealed.find_map(|stanza| self.through_sops(stanza)));
        key.or_else(|| self.through_command(stanzas)).map(Ok)
    }
}
