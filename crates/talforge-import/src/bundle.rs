//! The source's secrets bundle.

use std::path::Path;

use talforge_config::yaml::{self, Node};
use talforge_config::{Code, Diagnostic, Diagnostics, Secrets, Source, go};
use talforge_secrets::{bundle, sops};

use crate::draft::Content;
use crate::references::has_reference;
use crate::vault::{Secret, Vault};

pub struct Bundle {
    pub secrets: Secrets,
    /// None if the source has no bundle.
    pub file: Option<Content>,
    /// Whether `secrets` only stands in for the real ones, which are missing or cannot be decrypted.
    pub is_stand_in: bool,
}

const GIVE_ONE: &str = "pass the cluster's bundle with `--secrets FILE`; `talforge import cluster` recovers a lost one";

impl Bundle {
    /// `expand` fills in the variables that the source tool allows in a bundle.
    pub fn read(
        path: Option<&Path>,
        vault: &mut Vault,
        expand: impl FnOnce(&str) -> Result<String, String>,
        findings: &mut Diagnostics,
    ) -> Result<Self, Diagnostics> {
        let Some(path) = path else {
            return Ok(Self::missing("the source has no secrets bundle".into(), findings));
        };
        let opened = match vault.open(path) {
            Ok(opened) => opened,
            Err(sops::Error::NoKey(error)) => return Self::locked(path, error, findings),
            Err(error) => return Err(error.into()),
        };
        let text = match expand(opened.source.text()) {
            Ok(text) => text,
            Err(reason) => {
                return Ok(Self::missing(format!("{} is not carried over: {reason}", path.display()), findings));
            }
        };
        let secret = opened.secret.unwrap_or_default();
        // Whoever may read the bundle may read all that is made from it.
        vault.rule = secret.rule.clone().or(vault.rule.take());
        let secret = if text == opened.source.text() { secret } else { secret.changed() };
        let secrets = Secrets::parse(&Source::secret(opened.source.name(), &text))?;
        Ok(Self::new(secrets, Content { text, template: None, secret: Some(secret) }, vault))
    }

    /// None unless the file can be opened and holds references for `vals`.
    pub fn of_references(path: &Path, vault: &mut Vault) -> Option<Self> {
        let opened = vault.open(path).ok().filter(|opened| has_reference(opened.source.text()))?;
        let text = opened.source.text().to_owned();
        // A file of nothing but references is meant for git.
        let secret = opened.secret.or_else(|| (!Self::has_only_references(&text)).then(Secret::default));
        Some(Self { file: Some(Content { text, template: None, secret }), ..Self::in_store() })
    }

    fn has_only_references(text: &str) -> bool {
        fn holds(node: &Node) -> bool {
            node.is_map() && node.entries().iter().all(|(_, value)| holds(value))
                || node.text().is_some_and(|text| text.is_empty() || has_reference(text))
        }
        yaml::parse(&Source::secret("bundle", text)).is_ok_and(|documents| documents.iter().all(holds))
    }

    /// One that the project gets from the user's own program, which an import never runs.
    pub fn in_store() -> Self {
        Self { secrets: bundle::placeholder(), file: None, is_stand_in: true }
    }

    /// For secrets that were taken out of a finished config.
    pub fn recovered(secrets: Secrets, vault: &mut Vault) -> Self {
        let file = Content { text: bundle::to_yaml(&secrets), template: None, secret: Some(Secret::default()) };
        Self::new(secrets, file, vault)
    }

    fn new(secrets: Secrets, file: Content, vault: &mut Vault) -> Self {
        for part in secrets.parts() {
            vault.remember(&if part.is_pem { go::base64::encode(part.text) } else { part.text.clone() });
        }
        Self { secrets, file: Some(file), is_stand_in: false }
    }

    /// Reports that there is no bundle. Placeholders let the check render, and are never written.
    pub fn missing(message: String, findings: &mut Diagnostics) -> Self {
        findings.push(Diagnostic::error(Code::NOT_IMPORTED, message).help(GIVE_ONE));
        Self::in_store()
    }

    /// A bundle can move as it is, unless a key in it needs a fragment.
    fn locked(path: &Path, error: Diagnostic, findings: &mut Diagnostics) -> Result<Self, Diagnostics> {
        let ciphertext = talforge_fs::read(path)?.text().to_owned();
        if ciphertext.contains("aescbcencryptionsecret: ENC[") {
            return Err(error.into());
        }
        let message = format!("no key at hand opens {}, so it is copied unread", path.display());
        findings.push(Diagnostic::warning(Code::IMPORT_UNREAD, message).help("`talforge render` needs its key"));
        let secret = Secret { rule: None, ciphertext: Some(ciphertext) };
        let file = Content { secret: Some(secret), ..Content::default() };
        Ok(Self { secrets: bundle::placeholder(), file: Some(file), is_stand_in: true })
    }

    /// The text that rendering reads.
    pub fn clear_text(&self) -> String {
        bundle::to_yaml(&self.secrets)
    }
}
