//! Opening an encrypted file, with every value at the line that it has on disk.

use std::collections::HashMap;
use std::sync::Arc;

use talforge_config::yaml::{self, Comment, Comments, Kind, Node};
use talforge_config::{Code, Diagnostic, Location, Source};

use super::cipher::{self, Checksum, Cipher, Clear, DataKey, Sealed, Type};
use super::metadata::{self, Metadata};
use super::program::{self, Failure};
use super::recipients::{self, Recipients};
use super::scope::Scope;
use super::{Decrypted, Error, Format, Hidden, Keys, Rule, keys};

/// Decrypts a file and checks its MAC.
pub fn decrypt(source: &Arc<Source>, keys: &Keys) -> Result<Decrypted, Error> {
    let file = File::read(source)?;
    let entries = file.metadata.age_entries();
    if let Some(key) = entries.iter().find_map(|entry| keys.unwrap_key(entry.armored)) {
        return Ok(file.open(Opener::Key(key, Box::new(Cipher::new(&key))))?);
    }
    // Nothing opened the data key. If one of our keys is named for it, the fault is the file's and not a missing key,
    // which a keyless review would pass over.
    let own = keys.recipients();
    let needs_sops = file.metadata.has_other_keys()
        || keys.has_foreign()
        || entries.iter().any(|entry| keys::is_foreign(entry.recipient));
    if entries.iter().any(|entry| own.iter().any(|own| own == entry.recipient)) {
        Err(damaged("the data key in the `sops` block is damaged", &file.metadata.location).into())
    } else if needs_sops && keys.may_run_sops {
        let opener = file.ask_sops(keys)?;
        Ok(file.open(opener)?)
    } else if entries.is_empty() && !needs_sops {
        Err(damaged("the `sops` block names no key", &file.metadata.location).into())
    } else {
        Err(file.no_key(keys, None))
    }
}

/// The file with a stand-in of the right type for each encrypted value. Needs no key, and checks no MAC.
pub fn placeholders(source: &Arc<Source>) -> Result<Decrypted, Diagnostic> {
    File::read(source)?.open(Opener::Placeholders)
}

fn damaged(message: &str, location: &Location) -> Diagnostic {
    Diagnostic::error(Code::SOPS_INVALID, message).at(location).help(
        "restore the file from git; an encrypted file can be changed only with `sops edit` or after decrypting it",
    )
}

struct File {
    source: Arc<Source>,
    documents: Vec<Node>,
    comments: Comments,
    metadata: Metadata,
    format: Format,
}

impl File {
    fn read(source: &Arc<Source>) -> Result<Self, Diagnostic> {
        if super::is_flat(source.text()) {
            let error = Diagnostic::error(Code::SOPS_INVALID, "this file is in SOPS's dotenv or INI format");
            return Err(error.at(&Location::whole(source)).help("talforge does not read those; use `sops decrypt`"));
        }
        let mut documents = yaml::parse(source)?;
        let comments = Comments::of(source, &documents);
        documents.retain(|document| !document.is_null());
        let block = documents.first().and_then(|document| document.get(metadata::KEY));
        let block = block.ok_or_else(|| damaged("this file has no `sops` block", &Location::whole(source)))?;
        let is_json = source.text().trim_start().starts_with('{') && documents.len() == 1;
        let is_only_data =
            |document: &Node| document.entries().len() == 2 && document.get("data").and_then(Node::text).is_some();
        let format = match Format::of(source.name()) {
            Format::Json if is_json => Format::Json,
            _ if is_json && documents.iter().all(is_only_data) => Format::Whole,
            _ => Format::Yaml,
        };
        Ok(Self { source: Arc::clone(source), metadata: Metadata::read(block)?, documents, comments, format })
    }

    fn no_key(&self, keys: &Keys, sops_says: Option<String>) -> Error {
        let recipients: Vec<_> = self.metadata.age_entries().iter().map(|entry| entry.recipient).collect();
        let mut message = "this file is encrypted, and no key at hand opens it".to_owned();
        message.extend(sops_says.map(|says| format!(" ({says})")));
        let help = match recipients.as_slice() {
            [] => "it has no age key, so it is opened by `sops`, which needs access to one of its keys".to_owned(),
            _ => format!(
                "put the key of {} in SOPS_AGE_KEY, or its path in SOPS_AGE_KEY_FILE; looked in {}",
                recipients.join(" or "),
                keys.places()
            ),
        };
        Error::NoKey(Diagnostic::error(Code::SOPS_NO_KEY, message).at(&Location::whole(&self.source)).help(help))
    }

    /// Has `sops` decrypt the file. Its output has other lines, so values and comments are matched by their order.
    fn ask_sops(&self, keys: &Keys) -> Result<Opener, Error> {
        let output = program::run(&[program::DECRYPT.as_ref()], self.format, self.source.text().as_bytes());
        let output = output.map_err(|failure| match failure {
            Failure::NoKey(says) => self.no_key(keys, Some(says)),
            Failure::Other(says) => damaged(&says, &Location::whole(&self.source)).into(),
        })?;
        if self.format == Format::Whole {
            return Ok(Opener::Program(vec![Clear { kind: Type::Str, bytes: output }].into_iter(), HashMap::new()));
        }
        let clear = Source::secret(self.source.name(), String::from_utf8_lossy(&output));
        let mut values = Vec::new();
        let documents = yaml::parse(&clear)?;
        for document in &documents {
            collect_values(document, &mut values);
        }
        let comments = Comments::of(&clear, &documents);
        let texts = comments.in_order().into_iter().map(|comment| comment.text.clone());
        Ok(Opener::Program(values.into_iter(), self.comment_texts().into_iter().zip(texts).collect()))
    }

    /// The comments on disk, with those that are stored as list items.
    fn comment_texts(&self) -> Vec<String> {
        let mut all: Vec<_> = self.comments.in_order().into_iter().cloned().collect();
        for mut document in self.documents.iter().cloned() {
            document.visit_mut(&mut |node| all.extend(comment_item(node)));
        }
        all.sort_by_key(|comment| comment.line);
        all.into_iter().map(|comment| comment.text).collect()
    }

    fn open(self, opener: Opener) -> Result<Decrypted, Diagnostic> {
        let Self { source, mut documents, comments, metadata, format } = self;
        let mut walk = Walk {
            opener,
            scope: &metadata.scope,
            secret: source.to_secret(),
            checksum: Checksum::new(metadata.mac_only_encrypted),
            comments,
            hidden: Vec::new(),
            path: Vec::new(),
            recent_path: Vec::new(),
        };
        walk.head();
        for document in &mut documents {
            walk.node(document, false)?;
        }
        let Walk { opener, checksum, mut comments, hidden, .. } = walk;
        let names = recipients::names(&metadata.key_entries);
        let recipients = match opener {
            Opener::Key(key, cipher) => {
                check_mac(&cipher, checksum, &metadata)?;
                Recipients::Opened { key, entries: metadata.key_entries }
            }
            _ => Recipients::of_block(&metadata.key_entries),
        };
        documents.retain(|document| !document.is_map() || !document.entries().is_empty());
        comments.keep_all_in(&documents);
        let rule = Rule { recipients, scope: metadata.scope, mac_only_encrypted: metadata.mac_only_encrypted };
        Ok(Decrypted { documents, hidden, rule, recipients: names, comments, name: source.name().to_owned(), format })
    }
}

/// SOPS stores a comment in a list as an item.
fn comment_item(item: &Node) -> Option<Comment> {
    let text = item.text().filter(|text| text.ends_with("type:comment]") && Sealed::parse(text).is_some())?;
    Some(Comment { line: item.location.line().unwrap_or(0), text: format!("#{text}") })
}

fn collect_values(node: &Node, values: &mut Vec<Clear>) {
    values.extend(Clear::of(node));
    for child in node.entries().iter().map(|(_, value)| value).chain(node.items()) {
        collect_values(child, values);
    }
}

/// Each value is authenticated by itself, so only this finds one that was removed, or a clear one that was changed.
fn check_mac(cipher: &Cipher, checksum: Checksum, metadata: &Metadata) -> Result<(), Diagnostic> {
    let stored = Sealed::parse(&metadata.mac).and_then(|sealed| cipher.open(&sealed, &metadata.last_modified));
    if stored.is_some_and(|stored| stored.bytes == checksum.finish().as_bytes()) {
        return Ok(());
    }
    let mut error = damaged("the MAC does not match: this file was changed after it was encrypted", &metadata.location);
    error.code = Some(Code::SOPS_MAC);
    Err(error)
}

enum Opener {
    Key(DataKey, Box<Cipher>),
    /// From `sops`, which has checked the MAC: the values still to come, and the comments by their text on disk.
    Program(std::vec::IntoIter<Clear>, HashMap<String, String>),
    Placeholders,
}

/// Visits values in the file's order, which the checksum and the values from `sops` both depend on. `is_matched` says
/// that a key above has matched the scope's test.
struct Walk<'a> {
    opener: Opener,
    scope: &'a Scope,
    secret: Arc<Source>,
    checksum: Checksum,
    comments: Comments,
    hidden: Vec<Hidden>,
    path: Vec<String>,
    /// The path of the latest value.
    recent_path: Vec<String>,
}

impl Walk<'_> {
    fn node(&mut self, node: &mut Node, is_matched: bool) -> Result<(), Diagnostic> {
        if matches!(node.kind, Kind::Alias(_)) {
            *node = node.target().clone();
        }
        match &mut node.kind {
            Kind::Seq(items) => self.list(items, is_matched),
            Kind::Map(entries) => {
                self.map(entries, is_matched)?;
                // SOPS writes what a `<<` merges in place, which Talos would refuse.
                if node.entries().iter().any(|(key, _)| key.is_merge_key()) {
                    node.kind = Kind::Map(node.merged_entries().into_iter().cloned().collect());
                }
                Ok(())
            }
            _ => self.scalar(node, is_matched),
        }
    }

    fn map(&mut self, entries: &mut Vec<(Node, Node)>, is_matched: bool) -> Result<(), Diagnostic> {
        for (key, mut value) in std::mem::take(entries) {
            let name = key.scalar().map(|scalar| scalar.text.clone()).unwrap_or_default();
            let is_matched = is_matched || self.scope.matches_key(&name);
            self.path.push(name);
            self.remarks(&key.location);
            if self.path != [metadata::KEY] {
                self.node(&mut value, is_matched)?;
                entries.push((key, value));
            } else if let Some((last, _)) = entries.last() {
                // They end this document. In the next one, a marker among them would cover its first key.
                let mut remarks = self.comments.take(&key.location);
                let ending =
                    remarks.iter_mut().filter(|comment| !comment.text.is_empty()).map(|comment| comment.clone());
                self.comments.at(&last.location).below.extend(ending);
            }
            self.path.pop();
        }
        Ok(())
    }

    fn list(&mut self, items: &mut Vec<Node>, is_matched: bool) -> Result<(), Diagnostic> {
        for mut item in std::mem::take(items) {
            if let Some(comment) = comment_item(&item) {
                self.comments.at(&item.location).above.push(comment);
                self.remarks(&item.location);
            } else {
                self.remarks(&item.location);
                self.node(&mut item, is_matched)?;
                items.push(item);
            }
        }
        Ok(())
    }

    fn scalar(&mut self, node: &mut Node, is_matched: bool) -> Result<(), Diagnostic> {
        self.recent_path.clone_from(&self.path);
        let Some(written) = Clear::of(node) else { return Ok(()) };
        let from_sops = if let Opener::Program(values, _) = &mut self.opener { values.next() } else { None };
        let sealed = node.text().and_then(Sealed::parse).filter(|sealed| sealed.kind != Type::Comment);
        // Comments can be moved without a trace, so under a comment rule a value's look decides.
        let is_encrypted = if self.scope.reads_comments() { sealed.is_some() } else { self.scope.encrypts(is_matched) };
        let is_unchecked = sealed.is_none() && matches!(self.opener, Opener::Placeholders);
        if !is_encrypted || written.bytes.is_empty() || is_unchecked {
            self.checksum.add(&written, false);
            return Ok(());
        }
        let location = node.location.in_source(&self.secret);
        let sealed = sealed.ok_or_else(|| damaged("this value should be encrypted, and is not", &location))?;
        let clear = match &self.opener {
            Opener::Key(_, cipher) => cipher.open(&sealed, &cipher::context(&self.path)),
            Opener::Program(..) => from_sops,
            Opener::Placeholders => Some(placeholder(sealed.kind)),
        };
        let opened = clear.and_then(|clear| Some((clear.to_node()?, clear)));
        let (value, clear) = opened.ok_or_else(|| damaged("this encrypted value was changed or moved", &location))?;
        self.checksum.add(&clear, true);
        let text = value.text().unwrap_or_default().to_owned();
        *node = value.at(&location);
        self.hidden.push(Hidden { path: self.path.clone(), location, text });
        Ok(())
    }

    fn head(&mut self) {
        let mut head = std::mem::take(&mut self.comments.head);
        for comment in &mut head {
            self.comment(comment);
        }
        self.comments.head = head;
    }

    fn remarks(&mut self, place: &Location) {
        let mut remarks = self.comments.take(place);
        for comment in remarks.iter_mut() {
            self.comment(comment);
        }
        *self.comments.at(place) = remarks;
    }

    /// Which map a comment belongs to is the YAML library's guess, so every map around it is tried.
    fn comment(&self, comment: &mut Comment) {
        if let Opener::Program(_, comments) = &self.opener
            && let Some(clear) = comments.get(&comment.text)
        {
            comment.text.clone_from(clear);
        }
        let Opener::Key(_, cipher) = &self.opener else { return };
        let Some(sealed) = comment.text.strip_prefix('#').and_then(Sealed::parse) else { return };
        let mut paths =
            [&self.path, &self.recent_path].into_iter().flat_map(|path| (0..=path.len()).map(|end| &path[..end]));
        if let Some(clear) = paths.find_map(|path| cipher.open(&sealed, &cipher::context(path))) {
            comment.text = format!("#{}", String::from_utf8_lossy(&clear.bytes).replace(['\n', '\r'], " "));
        }
    }
}

fn placeholder(kind: Type) -> Clear {
    let text = match kind {
        Type::Str | Type::Comment => "encrypted",
        Type::Int | Type::Float => "1",
        Type::Bool => "False",
        Type::Time => "2000-01-01T00:00:00Z",
    };
    Clear::new(kind, text)
}
