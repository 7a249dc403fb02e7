//! Encrypting and decrypting files where they lie.

use std::path::Path;

use talforge_config::{Code, Diagnostic, Location, Secrets, Source};

use super::{Decrypted, Error, Keys, Rule};

/// Replaces a file by its encrypted form, for `recipients` or else for whom [`Rule::find`] finds. Gives warnings.
pub fn encrypt_file(path: &Path, recipients: &[String], keys: &Keys) -> Result<Vec<Diagnostic>, Diagnostic> {
    let source = talforge_fs::read(path)?.to_secret();
    let refusal = |message: &str| Diagnostic::error(Code::SOPS_ENCRYPT, message).at(&Location::whole(&source));
    let rule = match (Rule::find(path, keys)?, recipients) {
        (Some(rule), []) => rule,
        (Some(rule), _) => rule.for_age(recipients),
        (None, []) => {
            return Err(refusal("there is nobody to encrypt this for")
                .help("give `--age RECIPIENT`, add a rule to .sops.yaml, or make a key with `age-keygen`"));
        }
        (None, _) => Rule::age(recipients),
    };
    // A rule that was written for other files could leave a bundle's keys clear.
    let rule = if Secrets::parse(&source).is_ok() { rule.everything() } else { rule };
    let text = super::encrypt(&source, &rule)?;
    let encrypted = Source::new(source.name(), &text);
    if super::placeholders(&encrypted)?.hidden.is_empty() {
        return Err(refusal("no value would be encrypted").help("look at this file's rule in .sops.yaml"));
    }
    let mut warnings = super::encrypt::respelled(&source, &text);
    // The clear text is about to be replaced, so first see that the result opens again.
    match super::decrypt(&encrypted, keys) {
        Ok(_) => {}
        Err(Error::NoKey(_)) => warnings.push(
            Diagnostic::warning(Code::SOPS_NO_KEY, "no key on this machine can decrypt this file again")
                .at(&Location::whole(&source)),
        ),
        Err(Error::Invalid(error)) => return Err(error),
    }
    talforge_fs::write_atomic(path, text)?;
    talforge_fs::let_into_git(path)?;
    Ok(warnings)
}

/// Reads an encrypted file and leaves it as it is. One that is not encrypted is an error.
pub fn decrypt_file(path: &Path, keys: &Keys) -> Result<Decrypted, Diagnostic> {
    let source = talforge_fs::read(path)?;
    let not_encrypted =
        || Diagnostic::error(Code::SOPS_INVALID, "this file is not encrypted").at(&Location::whole(&source));
    super::open(&source, keys)?.decrypted.ok_or_else(not_encrypted)
}
