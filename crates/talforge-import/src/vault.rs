//! Opens the source's encrypted files, and remembers what was in them and whom they were for.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use talforge_config::yaml::{self, Node};
use talforge_config::{Code, Diagnostic, Redactor, Source};
use talforge_secrets::sops::{self, Keys, Rule};

/// Marks a text that must not be written in clear.
#[derive(Clone, Default)]
pub struct Secret {
    /// The recipients of the file that it came from.
    pub rule: Option<Rule>,
    /// That file, if the text is still all of it.
    pub ciphertext: Option<String>,
}

impl Secret {
    /// For a text that is no longer its file's.
    pub fn changed(self) -> Self {
        Self { ciphertext: None, ..self }
    }
}

/// A file of the source, decrypted if it was encrypted.
pub struct Opened {
    pub on_disk: Arc<Source>,
    /// The clear text.
    pub source: Arc<Source>,
    /// Set if the file was encrypted, or is kept out of git.
    pub secret: Option<Secret>,
    decrypted: Option<Vec<Node>>,
}

impl Opened {
    pub fn was_encrypted(&self) -> bool {
        self.decrypted.is_some()
    }

    /// The file's one document, with the lines of the file on disk. What was encrypted is located in a secret source.
    pub fn document(&self) -> Result<Node, Diagnostic> {
        let documents = self.decrypted.clone().map_or_else(|| yaml::parse(&self.source), Ok)?;
        let first = documents.into_iter().find(|document| !document.is_null());
        first.filter(Node::is_map).ok_or_else(|| {
            Diagnostic::error(Code::IMPORT_SOURCE, format!("{} holds no YAML map of settings", self.source.name()))
        })
    }
}

/// Source files are opened through this, so that a secret is recognised wherever its text turns up later.
pub struct Vault<'a> {
    pub keys: &'a Keys,
    values: HashSet<String>,
    /// The first that was opened.
    main_file: Option<PathBuf>,
    /// Git's answers, since each costs a process.
    ignored: HashMap<PathBuf, bool>,
    /// The recipients of the bundle, or else of the first encrypted file that was opened.
    pub rule: Option<Rule>,
}

impl<'a> Vault<'a> {
    pub fn new(keys: &'a Keys) -> Self {
        Self { keys, values: HashSet::new(), main_file: None, ignored: HashMap::new(), rule: None }
    }

    pub fn open(&mut self, path: &Path) -> Result<Opened, sops::Error> {
        let on_disk = talforge_fs::read(path)?;
        self.main_file.get_or_insert_with(|| path.to_owned());
        let sops::Opened { source, decrypted } = sops::open(&on_disk, self.keys)?;
        let Some(decrypted) = decrypted else {
            let secret = self.is_kept_out_of_git(path).then(Secret::default);
            return Ok(Opened { source, on_disk, secret, decrypted: None });
        };
        for hidden in &decrypted.hidden {
            self.remember(&hidden.text);
        }
        self.rule.get_or_insert_with(|| decrypted.rule.clone());
        let secret = Secret { rule: Some(decrypted.rule.clone()), ciphertext: Some(on_disk.text().to_owned()) };
        Ok(Opened { source, on_disk, secret: Some(secret), decrypted: Some(decrypted.documents) })
    }

    /// What git ignores beside a main file that it tracks is most likely a secret.
    fn is_kept_out_of_git(&mut self, path: &Path) -> bool {
        let Some(main) = self.main_file.as_deref().filter(|main| *main != path) else { return false };
        let mut is_ignored =
            |path: &Path| *self.ignored.entry(path.to_owned()).or_insert_with(|| talforge_fs::is_ignored(path));
        is_ignored(path) && !is_ignored(main)
    }

    /// Treats this text as a secret from here on.
    pub fn remember(&mut self, value: &str) {
        if !value.is_empty() {
            self.values.insert(value.to_owned());
        }
    }

    /// Whether a value is a secret, or has one in it. A short secret turns up by chance, so it must be the whole value.
    pub fn holds_secret(&self, value: &str) -> bool {
        self.values.contains(value) || self.values.iter().any(|secret| secret.len() >= 6 && value.contains(secret))
    }

    pub fn redactor(&self) -> Redactor {
        let mut redactor = Redactor::default();
        for value in &self.values {
            redactor.add(value);
        }
        redactor
    }
}
