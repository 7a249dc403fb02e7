//! Encrypting a file, so that the real `sops` reads it.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use talforge_config::yaml::{self, Comment, Comments, Kind, Node, Typed};
use talforge_config::{Code, Diagnostic, Location, Source};

use super::cipher::{self, Checksum, Cipher, Clear, DataKey, Type};
use super::metadata::{self, Metadata};
use super::rule::Recipients;
use super::scope::Scope;
use super::{Format, Rule, keys, program};
use crate::pki::random;

/// Guards are read without a key, so they stay clear.
const GUARD: &str = "talforge:";

/// The encrypted text. YAML and JSON are told by the source's name; any other file is encrypted whole.
pub fn encrypt(source: &Arc<Source>, rule: &Rule) -> Result<String, Diagnostic> {
    let source = &source.to_secret();
    let whole = &Location::whole(source);
    if super::is_encrypted(source) {
        return Err(refusal("this file is encrypted already").at(whole));
    }
    let format = Format::of(source.name());
    // The one key `data` of a whole file might not match the rule, and the file would stay clear.
    let rule = &if format == Format::Whole { rule.everything() } else { rule.clone() };
    let (key, key_entries) = match &rule.recipients {
        Recipients::Age(recipients) => new_key(recipients)?,
        Recipients::Opened { key, entries } => (*key, entries.clone()),
        Recipients::Program { config, path } => return ask_sops(source, rule, config.as_deref(), path),
    };
    let (mut documents, comments) = read(source, format)?;
    let cipher = Cipher::new(&key);
    let checksum = Checksum::new(rule.mac_only_encrypted);
    let mut walk = Walk { cipher: &cipher, scope: &rule.scope, checksum, comments, carried: vec![], path: vec![] };
    let block_keys = walk.documents(&mut documents)?;

    let last_modified = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let mac = cipher.seal(&Clear::new(Type::Str, &walk.checksum.finish()), &last_modified)?;
    let (scope, mac_only_encrypted) = (rule.scope.clone(), rule.mac_only_encrypted);
    let block = Metadata { location: whole.clone(), key_entries, last_modified, mac, mac_only_encrypted, scope };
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

fn refusal(message: impl Into<String>) -> Diagnostic {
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
            .help("SSH keys, plugins and other kinds of key work through a rule in .sops.yaml")),
    };
    let entries = recipients.iter().map(entry).collect::<Result<Vec<_>, _>>()?;
    if entries.is_empty() {
        return Err(refusal("there is no recipient to encrypt for"));
    }
    Ok((key, vec![("age".to_owned(), Node::seq(entries))]))
}

fn read(source: &Arc<Source>, format: Format) -> Result<(Vec<Node>, Comments), Diagnostic> {
    if format == Format::Whole {
        return Ok((vec![Node::map([("data", Node::string(source.text()))])], Comments::default()));
    }
    let mut documents = yaml::parse(source)?;
    let comments = Comments::of(source, &documents);
    documents.retain(|document| !document.is_null());
    match documents.iter().find(|document| !document.is_map() || document.get(metadata::KEY).is_some()) {
        Some(odd) if odd.is_map() => Err(refusal("SOPS keeps the key `sops` for itself").at(&odd.location)),
        Some(odd) => Err(refusal(format!("SOPS encrypts only maps, and this is {}", odd.describe())).at(&odd.location)),
        None if documents.is_empty() => Err(refusal("there is nothing to encrypt").at(&Location::whole(source))),
        None => Ok((documents, comments)),
    }
}

fn ask_sops(source: &Arc<Source>, rule: &Rule, config: Option<&Path>, path: &Path) -> Result<String, Diagnostic> {
    let (setting, value) = rule.scope.setting();
    let flag = format!("--{}={value}", setting.replace('_', "-"));
    let mut arguments: Vec<&OsStr> =
        config.iter().flat_map(|config| ["--config".as_ref(), config.as_os_str()]).collect();
    arguments.extend(["--encrypt".as_ref(), "--filename-override".as_ref(), path.as_os_str(), flag.as_ref()]);
    let output = program::run(&arguments, Format::of(source.name()), source.text()).map_err(|failure| {
        refusal(format!("cannot encrypt {}: {}", source.name(), failure.into_message()))
            .help("its keys are not all age keys, so it needs `sops` and a rule in .sops.yaml")
    })?;
    Ok(String::from_utf8_lossy(&output).into_owned())
}

struct Walk<'a> {
    cipher: &'a Cipher,
    scope: &'a Scope,
    checksum: Checksum,
    comments: Comments,
    /// Comments for the next key or item. Only directly above one is their path beyond doubt.
    carried: Vec<Comment>,
    path: Vec<String>,
}

impl Walk<'_> {
    /// Returns the `sops` key of each document, which has the comments of the document's end.
    fn documents(&mut self, documents: &mut [Node]) -> Result<Vec<Node>, Diagnostic> {
        self.carried = std::mem::take(&mut self.comments.head);
        let mut block_keys = Vec::new();
        for document in documents {
            self.node(document, false)?;
            let key = Node::string(metadata::KEY).at(&self.comments.new_place());
            self.remarks(&key.location, false)?;
            block_keys.push(key);
        }
        Ok(block_keys)
    }

    fn node(&mut self, node: &mut Node, is_matched: bool) -> Result<(), Diagnostic> {
        if node.scalar().is_some() {
            return self.scalar(node, is_matched);
        }
        // Without its span a flow collection is printed as a block, where comments have room.
        node.span = 0..0;
        node.kind = if node.is_map() {
            let entries = node.merged_entries().into_iter().cloned();
            Kind::Map(entries.map(|(key, value)| self.entry(key, value, is_matched)).collect::<Result<_, _>>()?)
        } else {
            let items = node.items().iter().cloned();
            Kind::Seq(items.map(|item| self.item(item, is_matched)).collect::<Result<_, _>>()?)
        };
        Ok(())
    }

    fn entry(&mut self, mut key: Node, mut value: Node, is_matched: bool) -> Result<(Node, Node), Diagnostic> {
        let name = key.scalar().ok_or_else(|| refusal("a key must be text").at(&key.location))?.text.clone();
        // SOPS takes only text for a key.
        if key.typed() != Some(Typed::Str) {
            key = Node::string(&name).at(&key.location);
        }
        let (is_matched, below) = self.remarks_of(&mut key, is_matched)?;
        let is_matched = is_matched || self.scope.matches_key(&name);
        self.path.push(name);
        self.node(&mut value, is_matched)?;
        self.path.pop();
        self.carried.extend(below);
        Ok((key, value))
    }

    fn item(&mut self, mut item: Node, is_matched: bool) -> Result<Node, Diagnostic> {
        let (is_matched, below) = self.remarks_of(&mut item, is_matched)?;
        self.node(&mut item, is_matched)?;
        self.carried.extend(below);
        Ok(item)
    }

    /// Encrypts the comments above a key or item. Returns whether it is matched, and the comments below it.
    fn remarks_of(&mut self, anchor: &mut Node, is_matched: bool) -> Result<(bool, Vec<Comment>), Diagnostic> {
        let mut remarks = self.comments.take(&anchor.location);
        let stays = remarks.beside.take_if(|_| !self.scope.reads_comments() && !self.scope.encrypts(is_matched));
        self.carried.extend(remarks.above.into_iter().chain(remarks.beside));
        // A place of its own, since an alias repeats places and an item shares that of its first key.
        anchor.location = self.comments.new_place();
        self.comments.at(&anchor.location).beside = stays;
        Ok((self.remarks(&anchor.location, is_matched)?, remarks.below))
    }

    fn remarks(&mut self, place: &Location, mut is_matched: bool) -> Result<bool, Diagnostic> {
        let mut above = Vec::new();
        for mut comment in std::mem::take(&mut self.carried) {
            let text = comment.text.strip_prefix('#').unwrap_or_default();
            let is_marker = self.scope.matches_comment(text);
            let was_encrypting = self.scope.encrypts(is_matched);
            is_matched |= is_marker;
            let is_guard = self.path.is_empty() && text.trim_start().starts_with(GUARD);
            if comment.text.is_empty() && !above.is_empty() {
                // After a blank line, SOPS would take the comments before it for the previous value's.
                continue;
            } else if was_encrypting && self.scope.encrypts(is_matched) && !is_guard && !text.is_empty() {
                let sealed = self.cipher.seal(&Clear::new(Type::Comment, text), &cipher::context(&self.path))?;
                comment.text = format!("#{sealed}");
            }
            above.push(comment);
        }
        self.comments.at(place).above = above;
        Ok(is_matched)
    }

    fn scalar(&mut self, node: &mut Node, is_matched: bool) -> Result<(), Diagnostic> {
        let Some(mut clear) = Clear::of(node) else { return Ok(()) };
        let is_encrypted = self.scope.encrypts(is_matched) && !clear.bytes.is_empty();
        let text = node.text().unwrap_or_default();
        match clear.kind {
            _ if !is_encrypted => {}
            // These keep their spelling, which matters where Talos takes them as text.
            Type::Time => clear = Clear::new(Type::Str, text),
            Type::Float if text.parse::<f64>().is_ok() => clear.bytes = text.into(),
            Type::Int if node.as_int().is_none() => clear = Clear::new(Type::Str, text),
            _ => {}
        }
        self.checksum.add(&clear, is_encrypted);
        if is_encrypted {
            *node = Node::string(self.cipher.seal(&clear, &cipher::context(&self.path))?).at(&node.location);
        }
        Ok(())
    }
}
