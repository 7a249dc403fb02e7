//! Files that may be SOPS-encrypted, and the secret values that came out of them.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use talforge_config::{Code, Diagnostic, Pack, Source, yaml};
use talforge_secrets::sops;
use talforge_secrets::store::Stores;

use crate::Options;
use crate::references::References;

/// Decrypts a project's files. A keyless one gives placeholders where it has no key; a damaged file is an error even
/// then.
pub(crate) struct Opener {
    keys: sops::Keys,
    keyless: bool,
    /// See [`crate::Project::load_for_dialling`].
    pub dials: bool,
    /// The bytes of the largest file so far.
    largest: AtomicUsize,
    pub references: References,
}

pub(crate) struct Opened {
    /// Values that were encrypted are located in a secret source.
    pub documents: Vec<yaml::Node>,
    /// There was no key, so those values are placeholders.
    pub locked: bool,
    /// The clear text of an encrypted file, comments included. Its lines need not be those on disk.
    pub text: Option<Arc<Source>>,
}

impl Opener {
    /// `folder` is the project's.
    pub fn new(folder: &Path, options: Options) -> Self {
        let stores = (!options.keyless || options.resolve).then(|| Arc::new(Stores::new(folder)));
        let (keys, references) = (sops::Keys::from_environment(), References::new(stores));
        Self { keys, keyless: options.keyless, dials: false, largest: 0.into(), references }
    }

    /// Gives placeholders for all that is encrypted or in a store, and so never asks for a key or runs a program.
    pub fn without_keys() -> Self {
        Self { keys: sops::Keys::none(), ..Self::new(Path::new(""), Options::REVIEW) }
    }

    pub fn for_dialling() -> Self {
        Self { dials: true, ..Self::new(Path::new(""), Options::REVIEW) }
    }

    /// For another reading of the project, which asks no store again.
    pub fn again(&self, keyless: bool) -> Self {
        Self {
            keyless,
            dials: self.dials,
            references: self.references.again(),
            ..Self::new(Path::new(""), Options::REVIEW)
        }
    }

    pub fn is_keyless(&self) -> bool {
        self.keyless
    }

    pub fn has_met_large_file(&self) -> bool {
        self.largest.load(Ordering::Relaxed) > 1 << 20
    }

    pub fn open(&self, source: &Arc<Source>) -> Result<Opened, Diagnostic> {
        self.largest.fetch_max(source.text().len(), Ordering::Relaxed);
        let (opened, locked) = match sops::open(source, &self.keys) {
            Err(sops::Error::NoKey(_)) if self.keyless => (sops::placeholders(source)?.into(), true),
            outcome => (outcome?, false),
        };
        let sops::Opened { source: text, decrypted: Some(decrypted) } = opened else {
            return Ok(Opened { documents: yaml::parse(source)?, locked: false, text: None });
        };
        // A file that was encrypted as one text has its YAML in that text. A template's is no YAML until it has run.
        let is_template = source.name().ends_with(".j2");
        let documents =
            if decrypted.is_whole() && !locked && !is_template { yaml::parse(&text)? } else { decrypted.documents };
        Ok(Opened { documents, locked, text: Some(text) })
    }

    /// Whom a file is encrypted for. None if it is not encrypted.
    pub fn rule_of(&self, source: &Arc<Source>) -> Result<Option<sops::Rule>, Diagnostic> {
        Ok(sops::open(source, &self.keys)?.decrypted.map(|file| file.rule))
    }

    /// The clear text of a file that is secret as a whole. None if there is no key to it.
    pub fn text(&self, source: &Arc<Source>) -> Result<Option<Arc<Source>>, Diagnostic> {
        self.largest.fetch_max(source.text().len(), Ordering::Relaxed);
        match sops::open(source, &self.keys) {
            Err(sops::Error::NoKey(_)) if self.keyless => Ok(None),
            outcome => Ok(Some(outcome?.source.to_secret())),
        }
    }
}

impl Opened {
    /// The file's one document. None if it is empty.
    pub fn into_single(self) -> Result<Option<yaml::Node>, Diagnostic> {
        let mut documents = self.documents.into_iter().filter(|document| !document.is_null());
        match (documents.next(), documents.next()) {
            (_, Some(second)) => {
                Err(Diagnostic::error(Code::DOCUMENTS, "this file takes one YAML document, and here is a second")
                    .at(&second.location))
            }
            (first, None) => Ok(first),
        }
    }
}

/// Secret values, to be masked wherever they turn up.
#[derive(Default)]
pub(crate) struct SecretTexts(HashSet<String>);

impl SecretTexts {
    /// A shorter one is not relied on to be found inside other text.
    const SHORTEST: usize = 8;

    pub fn add(&mut self, text: &str) {
        self.0.insert(text.to_owned());
    }

    /// Adds the values under `node` that are located in a secret source.
    pub fn add_values(&mut self, node: &yaml::Node) {
        if node.target().location.source.is_secret()
            && let Some(text) = node.text().filter(|text| is_telling(node, text))
        {
            self.add(text);
        }
        for item in node.items() {
            self.add_values(item);
        }
        for (_, value) in node.entries() {
            self.add_values(value);
        }
    }

    /// Whether the redactor can be trusted to find `text` inside a longer value, which then need not be hidden whole.
    pub fn masks(&self, text: &str) -> bool {
        text.trim().len() >= Self::SHORTEST && self.0.contains(text)
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

/// Whether finding the text elsewhere says anything. `true` and `v1alpha1` are everywhere, and kinds must stay readable.
fn is_telling(node: &yaml::Node, text: &str) -> bool {
    node.as_bool().is_none() && text != "v1alpha1" && !(text.ends_with("Config") && Pack::newest().has_kind(text))
}
