//! Encrypting a file, so that the real `sops` reads it.

use std::ffi::OsStr;
use std::io::Write;
use std::sync::Arc;

use talforge_config::yaml::{self, Comments, Kind, Node};
use talforge_config::{Code, Diagnostic, Location, Source};

use super::cipher::{Cipher, Clear, DataKey, Type};
use super::metadata::{self, Metadata};
use super::recipients::Recipients;
use super::seal::Walk;
use super::{Format, Rule, keys, markers, program};
use crate::pki::random;

/// The encrypted text. YAML and JSON are told by the source's name; any other file is encrypted whole.
pub fn encrypt(source: &Arc<Source>, rule: &Rule) -> Result<String, Diagnostic> {
    let source = &source.to_secret();
    let whole = &Location::whole(source);
    if super::is_encrypted(source) {
        return Err(refusal("this file is encrypted already").at(whole));
    }
    let format = Format::of(source.name());
    if format == Format::Whole {
        return encrypt_whole(source.name(), source.text().as_bytes(), rule);
    }
    let (documents, comments) = read(source)?;
    let hand_over = || ask_sops(source.name(), format, source.text().as_bytes(), rule);
    if rule.recipients.need_sops() {
        return hand_over();
    }
    if let Some(marker) = markers::doubtful(source, &documents, &comments, &rule.scope) {
        return hand_over().map_err(|error| {
            let help = "only `sops` can tell what the comment on this line covers; put it directly above its key";
            error.at(&marker).help(help)
        });
    }
    seal(documents, comments, format, rule)
}

/// Encrypts any bytes as one value.
pub(super) fn encrypt_whole(name: &str, content: &[u8], rule: &Rule) -> Result<String, Diagnostic> {
    // The one key `data` might not match the rule, and the file would stay clear.
    let rule = &rule.everything();
    if rule.recipients.need_sops() {
        return ask_sops(name, Format::Whole, content, rule);
    }
    let data = Clear { kind: Type::Str, bytes: content.into() }.to_node();
    seal(vec![Node::map(data.map(|data| ("data", data)))], Comments::default(), Format::Whole, rule)
}

fn seal(mut documents: Vec<Node>, comments: Comments, format: Format, rule: &Rule) -> Result<String, Diagnostic> {
    let (key, key_entries) = match &rule.recipients {
        Recipients::Opened { key, entries } => (*key, entries.clone()),
        Recipients::Age(recipients) => new_key(recipients)?,
        Recipients::Program(_) => return Err(refusal("these recipients need `sops`")),
    };
    let cipher = Cipher::new(&key);
    let mut walk = Walk::new(&cipher, rule, format, comments);
    let block_keys = walk.documents(&mut documents)?;

    let last_modified = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let mac = cipher.seal(&Clear::new(Type::Str, &walk.checksum.finish()), &last_modified)?;
    let (scope, mac_only_encrypted) = (rule.scope.clone(), rule.mac_only_encrypted);
    let block =
        Metadata { location: Location::generated(), key_entries, last_modified, mac, mac_only_encrypted, scope };
    for (document, key) in documents.iter_mut().zip(block_keys) {
        *document = Node::new(Kind::Map([document.entries(), &[(key, block.to_node())]].concat()));
    }
    Ok(match (format, documents.as_slice()) {
        (Format::Json | Format::Whole, [document]) => super::to_json(document),
        _ => walk.comments.print(&documents),
    })
}

/// Warns of each number that encrypting would write differently, as `0123` becomes `83`.
pub(super) fn respelled(source: &Arc<Source>, encrypted: &str) -> Vec<Diagnostic> {
    let hidden =
        super::placeholders(&Source::new(source.name(), encrypted)).map(|file| file.hidden).unwrap_or_default();
    let encrypted_keys: std::collections::HashSet<_> = hidden.iter().filter_map(|value| value.path.last()).collect();
    let mut warnings = Vec::new();
    for mut document in yaml::parse(&source.to_secret()).unwrap_or_default() {
        document.visit_mut(&mut |node| {
            for (key, value) in node.entries() {
                let name = key.text().unwrap_or_default().to_owned();
                let is_respelled = |node: &&Node| node.as_int().is_some_and(|n| node.text() != Some(&n.to_string()));
                // A file mode means the same in any base.
                if encrypted_keys.contains(&name) && !["permissions", "mode"].contains(&name.as_str()) {
                    warnings.extend(std::iter::once(value).chain(value.items()).filter(is_respelled).map(|number| {
                        Diagnostic::warning(Code::SOPS_NUMBER, format!("`{name}` is now stored as a decimal number"))
                            .at(&number.location)
                            .help("if it is text, such as a password, put it in quotes and encrypt again")
                    }));
                }
            }
        });
    }
    warnings
}

pub(super) fn refusal(message: impl Into<String>) -> Diagnostic {
    Diagnostic::error(Code::SOPS_ENCRYPT, message)
}

fn new_key(recipients: &[String]) -> Result<(DataKey, Vec<(String, Node)>), Diagnostic> {
    let key = random()?;
    let entry = |recipient: &String| match keys::wrap_key(&key, recipient) {
        Some(armored) => Ok(Node::map([("recipient", Node::string(recipient)), ("enc", Node::string(armored))])),
        None if recipient.to_uppercase().contains("SECRET-KEY") => {
            Err(refusal("a recipient is a private key").help("give its public half, which `age-keygen -y` prints"))
        }
        None => Err(refusal(format!("`{recipient}` is not an age public key"))
            .help("PGP, KMS and other kinds of key work through a rule in .sops.yaml")),
    };
    let entries = recipients.iter().map(entry).collect::<Result<Vec<_>, _>>()?;
    if entries.is_empty() {
        return Err(refusal("there is no recipient to encrypt for"));
    }
    Ok((key, vec![("age".to_owned(), Node::seq(entries))]))
}

fn read(source: &Arc<Source>) -> Result<(Vec<Node>, Comments), Diagnostic> {
    let mut documents = yaml::parse(source)?;
    let comments = Comments::of(source, &documents);
    documents.retain(|document| !document.is_null());
    documents.iter().try_for_each(check_keys)?;
    match documents.iter().find(|document| !document.is_map() || document.get(metadata::KEY).is_some()) {
        Some(odd) if odd.is_map() => Err(refusal("SOPS keeps the key `sops` for itself").at(&odd.location)),
        Some(odd) => Err(refusal(format!("SOPS encrypts only maps, and this is {}", odd.describe())).at(&odd.location)),
        None if documents.is_empty() => Err(refusal("there is nothing to encrypt").at(&Location::whole(source))),
        None => Ok((documents, comments)),
    }
}

/// SOPS cannot read a file that repeats a key.
fn check_keys(node: &Node) -> Result<(), Diagnostic> {
    node.check_unique_keys()?;
    node.entries().iter().map(|(_, value)| value).chain(node.items()).try_for_each(check_keys)
}

/// `sops` gets a config of its own, since it would add the settings of the user's to those of `rule`.
fn ask_sops(name: &str, format: Format, content: &[u8], rule: &Rule) -> Result<String, Diagnostic> {
    let failed = |reason: String| refusal(format!("cannot encrypt {name}: {reason}"));
    let config = tempfile::NamedTempFile::new()
        .and_then(|mut file| file.write_all(rule.to_full_config().as_bytes()).map(|()| file.into_temp_path()))
        .map_err(|error| failed(error.to_string()))?;
    let flags = [program::ENCRYPT, "--filename-override", name].map(OsStr::new);
    let arguments = [&["--config".as_ref(), config.as_os_str()], &flags[..]].concat();
    let output = program::run(&arguments, format, content).map_err(|failure| {
        failed(failure.into_message()).help("its keys are not all age keys, so it needs `sops`, with access to each")
    })?;
    Ok(String::from_utf8_lossy(&output).into_owned())
}
