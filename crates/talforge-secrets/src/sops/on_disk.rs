//! Encrypting and decrypting files where they lie.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use talforge_config::{Code, Diagnostic, Location, Source, limits, yaml};

use super::encrypt::{encrypt_whole, refusal, respelled};
use super::recipients::Recipients;
use super::{Decrypted, Error, Format, Keys, Rule};

/// Replaces a file by its encrypted form, for `recipients` or else for whom [`Rule::find`] finds. Gives who can open it,
/// and warnings.
pub fn encrypt_file(
    path: &Path,
    recipients: &[String],
    keys: &Keys,
) -> Result<(Vec<String>, Vec<Diagnostic>), Diagnostic> {
    let name = path.display().to_string();
    let whole = &Location::whole(&Source::secret(&name, ""));
    let bytes = talforge_fs::read_bytes(path, &name)?;
    let source = Source::from_bytes(&name, &bytes).map(|source| source.to_secret());
    if source.as_ref().is_ok_and(super::is_encrypted) {
        return Err(refusal("this file is encrypted already").at(whole));
    }
    if name.ends_with(".env") || name.ends_with(".ini") {
        return Err(refusal("SOPS has its own format for files with this ending, which talforge does not write")
            .at(whole)
            .help("use `sops encrypt`, or add another ending, such as .txt, to have it encrypted whole"));
    }
    let given = (!recipients.is_empty()).then(|| Recipients::Age(recipients.to_vec()));
    let named = Rule::with_recipients(path, given.or_else(Recipients::from_environment))?;
    let is_named = named.is_some();
    let rule = if is_named { named } else { Rule::find(path, keys)? }.ok_or_else(|| {
        refusal("there is nobody to encrypt this for")
            .at(whole)
            .help("give `--age RECIPIENT`, add a rule to .sops.yaml, or make a key with `age-keygen`")
    })?;

    let (text, mut warnings) = match Format::of(&name) {
        Format::Whole => (encrypt_whole(&name, &bytes, &rule)?, Vec::new()),
        Format::Yaml | Format::Json => encrypt_values(&source?, &rule)?,
    };
    if text.len() > limits::FILE_BYTES {
        let limit = limits::FILE_BYTES >> 20;
        return Err(refusal(format!("encrypted, this file would be larger than the limit of {limit} MiB")).at(whole));
    }
    let encrypted = Source::new(&name, &text);
    let Decrypted { hidden, recipients, .. } = super::placeholders(&encrypted)?;
    if hidden.is_empty() {
        return Err(refusal("no value would be encrypted").at(whole).help("look at this file's rule in .sops.yaml"));
    }
    warnings.extend(
        check_against_git(path, &recipients, is_named).map_err(|error| error.at(whole))?.map(|one| one.at(whole)),
    );
    // The clear text is about to be replaced, so first see that the result opens again.
    match super::decrypt(&encrypted, keys) {
        Ok(_) => {}
        Err(Error::NoKey(_)) => warnings.push(
            Diagnostic::warning(Code::SOPS_NO_KEY, "no key on this machine can decrypt this file again").at(whole),
        ),
        Err(Error::Invalid(error)) => return Err(error),
    }
    talforge_fs::write_atomic(path, text)?;
    talforge_fs::let_into_git(path)?;
    Ok((recipients, warnings))
}

fn encrypt_values(source: &Arc<Source>, rule: &Rule) -> Result<(String, Vec<Diagnostic>), Diagnostic> {
    // A rule that was written for other files could leave a bundle's keys clear.
    let is_bundle = yaml::parse(source)?.iter().any(|document| document.get("certs").is_some_and(yaml::Node::is_map));
    let text = super::encrypt(source, &if is_bundle { rule.everything() } else { rule.clone() })?;
    let warnings = respelled(source, &text);
    Ok((text, warnings))
}

/// Warns if the file as git has it is for someone else too. That is an error if nobody chose the new recipients.
fn check_against_git(path: &Path, recipients: &[String], is_named: bool) -> Result<Option<Diagnostic>, Diagnostic> {
    let mut before = in_git(path).unwrap_or_default();
    before.retain(|name| !recipients.contains(name));
    if before.is_empty() {
        return Ok(None);
    }
    let message = format!("this leaves out {}, who can open the file as git has it", before.join(", "));
    if is_named {
        return Ok(Some(Diagnostic::warning(Code::SOPS_RECIPIENTS, message)));
    }
    Err(Diagnostic::error(Code::SOPS_RECIPIENTS, message).help(NAME_THEM))
}

const NAME_THEM: &str = "name all of its recipients in a rule of .sops.yaml, or with `secrets encrypt --age`";

/// The recipients of the file's staged version, or else of its committed one.
fn in_git(path: &Path) -> Option<Vec<String>> {
    let path = std::path::absolute(path).ok().filter(|path| talforge_fs::is_in_work_tree(path))?;
    let (folder, name) = (path.parent()?, path.file_name()?.to_str()?);
    ["", "HEAD"].iter().find_map(|revision| {
        let mut git = Command::new("git");
        let output =
            git.current_dir(folder).args(["cat-file", "blob", &format!("{revision}:./{name}")]).output().ok()?;
        Some(super::placeholders(&Source::from_bytes(name, &output.stdout).ok()?).ok()?.recipients)
    })
}

/// Reads an encrypted file and leaves it as it is. One that is not encrypted is an error.
pub fn decrypt_file(path: &Path, keys: &Keys) -> Result<Decrypted, Diagnostic> {
    let source = talforge_fs::read(path)?;
    if !super::is_encrypted(&source) {
        return Err(Diagnostic::error(Code::SOPS_INVALID, "this file is not encrypted").at(&Location::whole(&source)));
    }
    Ok(super::decrypt(&source, keys)?)
}

/// Warns if [`encrypt_file`] would leave out a recipient of `file` once its clear text lies at `path`, where nothing
/// records them.
pub fn left_out_later(file: &Decrypted, path: &Path, keys: &Keys) -> Option<Diagnostic> {
    let rule = Rule::find(path, keys).ok().flatten();
    let is_left_out = |name: &&str| !rule.as_ref().is_some_and(|rule| rule.recipients.has(name));
    let left_out: Vec<_> = file.recipients.iter().map(String::as_str).filter(is_left_out).collect();
    let message = format!("encrypting {} again would leave out {}", path.display(), left_out.join(", "));
    (!left_out.is_empty()).then(|| Diagnostic::warning(Code::SOPS_RECIPIENTS, message).help(NAME_THEM))
}
