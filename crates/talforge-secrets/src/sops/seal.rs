//! Encrypting the values and comments that a rule picks.

use std::collections::HashMap;

use talforge_config::yaml::{Comment, Comments, Kind, Node, Remarks, Typed};
use talforge_config::{Diagnostic, Location};

use super::cipher::{self, Checksum, Cipher, Clear, Type};
use super::encrypt::refusal;
use super::markers::{is_flow, is_marker};
use super::scope::Scope;
use super::{Format, Rule, metadata};

/// Guards are read without a key, so they stay clear.
const GUARD: &str = "talforge:";
/// How far before an item its dash stands.
const DASH: u32 = 2;

/// `is_matched` says that a key or a comment above has matched the scope's test.
pub struct Walk<'a> {
    cipher: &'a Cipher,
    scope: &'a Scope,
    /// Whether the MAC covers JSON values that stay clear.
    checks_clear_json: bool,
    pub checksum: Checksum,
    pub comments: Comments,
    /// Comments for the next key or item. Only directly above one is their path beyond doubt.
    carried: Vec<Comment>,
    /// By line. Empty where all is encrypted alike, so that a comment's place makes no difference.
    comment_indents: HashMap<u32, usize>,
    /// Comments that end a block. They wait for a later line, since more may follow in brackets.
    ending: Vec<Comment>,
    path: Vec<String>,
    /// The key or item that was begun last.
    latest: Option<Latest>,
}

struct Latest {
    /// In the clear file.
    written: Location,
    indent: usize,
    /// In the encrypted one.
    place: Location,
    /// That of the map or list that it is in.
    context: String,
    /// Whether that map or list is matched.
    is_matched: bool,
}

impl<'a> Walk<'a> {
    pub fn new(cipher: &'a Cipher, rule: &'a Rule, format: Format, comments: Comments) -> Self {
        Self {
            cipher,
            scope: &rule.scope,
            checks_clear_json: format == Format::Json && !rule.mac_only_encrypted,
            checksum: Checksum::new(rule.mac_only_encrypted),
            comments,
            carried: Vec::new(),
            comment_indents: HashMap::new(),
            ending: Vec::new(),
            path: Vec::new(),
            latest: None,
        }
    }

    /// Returns the `sops` key of each document, which has the comments of the document's end.
    pub fn documents(&mut self, documents: &mut [Node]) -> Result<Vec<Node>, Diagnostic> {
        self.carried = std::mem::take(&mut self.comments.head);
        if let Some(first) = documents.first().filter(|_| self.scope.reads_comments() || !self.scope.encrypts(false)) {
            let lines = (1..).zip(first.location.source.text().lines());
            let indent = |text: &str| text.find(|other| other != ' ').filter(|&at| text[at..].starts_with('#'));
            self.comment_indents = lines.filter_map(|(line, text)| Some((line, indent(text)?))).collect();
        }
        let mut block_keys = Vec::new();
        for document in documents {
            self.node(document, false)?;
            self.end_block()?;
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
        let mut remarks = self.comments.take(&key.location);
        // A marker beside `key: [a, b]` covers only `a` in SOPS. To encrypt more than that does no harm.
        let is_narrow = is_flow(&value) && self.scope.encrypts(false);
        let inner = remarks.beside.take_if(|comment| is_narrow && is_marker(comment, self.scope));
        let is_matched = self.place(&mut key, 0, &mut remarks, is_matched)?;
        match inner {
            Some(marker) if value.items().is_empty() && value.entries().is_empty() => {
                self.comments.at(&key.location).beside = Some(marker);
            }
            inner => self.carried.extend(inner),
        }
        let is_matched = is_matched || self.scope.matches_key(&name);
        self.path.push(name);
        self.node(&mut value, is_matched)?;
        self.path.pop();
        self.ending.extend(remarks.below);
        Ok((key, value))
    }

    fn item(&mut self, mut item: Node, is_matched: bool) -> Result<Node, Diagnostic> {
        let mut remarks = self.comments.take(&item.location);
        // A marker beside `- key: value` is that key's, and not the whole item's.
        if let Some((first, _)) = item.entries().first().filter(|_| !is_flow(&item))
            && let Some(marker) = remarks.beside.take_if(|comment| is_marker(comment, self.scope))
        {
            self.comments.at(&first.location).beside = Some(marker);
        }
        let is_matched = self.place(&mut item, DASH, &mut remarks, is_matched)?;
        self.node(&mut item, is_matched)?;
        self.ending.extend(remarks.below);
        Ok(item)
    }

    /// Writes the comments above and beside a key or item. Returns whether it is matched.
    fn place(
        &mut self,
        anchor: &mut Node,
        dash: u32,
        remarks: &mut Remarks,
        is_matched: bool,
    ) -> Result<bool, Diagnostic> {
        let indent = anchor.location.column().unwrap_or(0).saturating_sub(1 + dash) as usize;
        // A comment that is indented further ends the block before, even after a blank line.
        if self.latest.as_ref().is_some_and(|latest| latest.indent > indent) {
            let is_deeper = |one: &mut Comment| self.comment_indents.get(&one.line).is_some_and(|own| *own > indent);
            self.ending.extend(remarks.above.extract_if(.., is_deeper));
        }
        if self.ending.first().is_some_and(|comment| anchor.location.line() > Some(comment.line)) {
            self.end_block()?;
        }
        // Above the first key of an item, a marker would be above the item.
        let is_after_dash = self.latest.as_ref().is_some_and(|latest| latest.written == anchor.location);
        let is_first_marker = is_after_dash && remarks.beside.as_ref().is_some_and(|one| is_marker(one, self.scope));
        let is_left_alone = !self.scope.reads_comments() && !self.scope.encrypts(is_matched);
        let stays = remarks.beside.take_if(|_| is_first_marker || is_left_alone);
        self.carried.extend(remarks.above.drain(..).chain(remarks.beside.take()));
        // A place of its own, since an alias repeats places and an item shares that of its first key.
        let written = std::mem::replace(&mut anchor.location, self.comments.new_place());
        let place = anchor.location.clone();
        self.comments.at(&place).beside = stays;
        let is_marked = self.remarks(&place, is_matched)? || is_first_marker;
        self.latest = Some(Latest { written, indent, place, context: cipher::context(&self.path), is_matched });
        Ok(is_marked)
    }

    /// Carries the comments that end a block to the next key, but for those that would leave something clear there.
    fn end_block(&mut self) -> Result<(), Diagnostic> {
        let Some(latest) = &self.latest else { return Ok(()) };
        for mut comment in std::mem::take(&mut self.ending) {
            let is_clear_by_default = !self.scope.encrypts(false);
            if is_clear_by_default && latest.is_matched && comment.text.len() > 1 {
                comment.text = self.sealed_comment(&comment.text[1..], &latest.context)?;
            } else if is_clear_by_default || !is_marker(&comment, self.scope) {
                self.carried.push(comment);
                continue;
            }
            self.comments.at(&latest.place).below.push(comment);
        }
        Ok(())
    }

    fn sealed_comment(&self, text: &str, context: &str) -> Result<String, Diagnostic> {
        let sealed = self.cipher.seal(&Clear::new(Type::Comment, text), context)?;
        if self.scope.encrypts(false) && self.scope.matches_comment(&sealed) {
            let error =
                refusal("`unencrypted_comment_regex` matches an encrypted comment, so SOPS could not read this");
            return Err(error.help("make the expression narrower"));
        }
        Ok(format!("#{sealed}"))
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
                comment.text = self.sealed_comment(text, &cipher::context(&self.path))?;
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
            // sops 3.13.1 rounds such a number before it checks the MAC, and later releases do not.
            Type::Int if !is_encrypted && self.checks_clear_json && is_rounded(&clear) => {
                let error = refusal("this number is too large to stay clear in a JSON file of SOPS");
                return Err(error.at(&node.location).help("put it in quotes"));
            }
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

/// Whether an integer changes when it is read as a float.
fn is_rounded(integer: &Clear) -> bool {
    let digits = String::from_utf8_lossy(&integer.bytes);
    digits.parse::<f64>().is_ok_and(|float| float.to_string() != digits)
}
