//! Keeps secrets out of what is shown.

mod known;
mod manifests;
mod names;
mod patterns;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use self::names::{is_named_as_secret, sounds_secret};

use self::known::Known;
use crate::encode::{Form, SECRET_TAG, Shaped};
use crate::value::Value;
use crate::yaml::{self, Kind, Node};
use crate::{Config, Location, Secrets, View, go};

/// Masks secret fields, values from a secret source, known secrets inside any other text, and what is a secret by its
/// form: a private key, the data of a Kubernetes Secret, or credentials in a URL.
#[derive(Clone, Default)]
pub struct Redactor {
    known: Known,
}

impl Redactor {
    /// What is shown in place of a secret.
    pub const MASK: &str = "<redacted>";
    /// Of a secret's single lines, which snippets and quoting show apart.
    const SHORTEST_LINE: usize = 8;
    /// They stand beside the key in every KubeEtcdEncryptionConfig, which is secret as a whole, and in many a message.
    const EVERYDAY_WORDS: [&str; 3] = ["secrets", "key1", "key2"];

    /// Masks this text wherever it appears from now on. One of under four bytes would match most texts, and is masked
    /// only where it is a whole value of a secret field or source.
    pub fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        if Self::EVERYDAY_WORDS.contains(&secret) {
            return;
        }
        self.known.add(secret);
        // PEM's armour lines are the same in every key, and tell a reader what was masked.
        for line in secret.lines().map(str::trim) {
            if line.len() >= Self::SHORTEST_LINE && !line.starts_with("-----") {
                self.known.add(line);
            }
        }
    }

    /// Adds what is a secret by its form in a value, for a text in which that value is quoted or indented.
    pub fn add_found_in(&mut self, value: &str) {
        for range in by_form(value, ENCODINGS) {
            self.add(&value[range]);
        }
    }

    /// Adds a value if its name [`sounds_secret`], for text that no pack describes.
    pub fn add_named(&mut self, name: &str, value: &str) {
        if sounds_secret(name) && !names::is_switch(value) {
            self.add(value);
        }
    }

    /// Adds each value both as it is and in base64, since the legacy document holds PEM that way.
    pub fn add_bundle(&mut self, secrets: &Secrets) {
        for part in secrets.parts() {
            self.add(part.text);
            self.add(&go::base64::encode(part.text));
        }
    }

    /// Adds what is secret in a config, so that a copy elsewhere is masked too.
    pub fn add_config(&mut self, config: &Config) {
        // Every value of an unknown kind counts as secret, and learning them would mask ordinary words everywhere.
        for document in config.documents().iter().filter(|document| document.is_known()) {
            self.add_leaves(document.shaped(), document.location());
        }
    }

    /// A tree is made only of what is secret, which is a small part of a config.
    fn add_leaves(&mut self, shaped: Shaped<'_>, parent: &Location) {
        let location = shaped.value.map_or(parent, Value::location);
        match shaped.form() {
            Form::Map(entries) => {
                for (key, _, child) in entries {
                    if !HEADER.contains(&key) || matches!(child.form(), Form::Map(_) | Form::List(_)) {
                        self.add_leaves(child, location);
                    }
                }
            }
            Form::List(items) => items.into_iter().for_each(|item| self.add_leaves(item, location)),
            _ if shaped.is_secret || location.source.is_secret() => {
                let node = shaped.to_node(location, true);
                if is_secret(&node) && node.typed() == Some(yaml::Typed::Str) {
                    self.add(node.text().unwrap_or_default());
                }
            }
            _ => {}
        }
    }

    /// Masks known secrets, private keys and URLs' credentials in a message or any other output. It borrows exactly
    /// when it masked nothing.
    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut found = Vec::new();
        self.known.find(text, &mut found);
        patterns::url_credentials(text, &mut found);
        patterns::private_keys(text, &mut found);
        masked(text, 0, &merged(found))
    }

    /// Masks a line of a node's log, in which any program may have written a secret of its own.
    pub fn log<'a>(&self, line: &'a str) -> Cow<'a, str> {
        masked(line, 0, &self.secrets_in_value(line))
    }

    /// Where the secrets are in a value of a config, which may be a whole file. It looks for more than [`Self::text`],
    /// whose messages have such words as `token: ...` for other reasons.
    fn secrets_in_value(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = by_form(text, ENCODINGS);
        self.known.find(text, &mut found);
        merged(found)
    }

    /// Each line of a value, masked as the whole would be.
    pub(crate) fn lines<'a>(&self, text: &'a str) -> Vec<Cow<'a, str>> {
        let secrets = self.secrets_in_value(text);
        let mut next = 0;
        let mask = |line: &'a str| {
            let start = next;
            next += line.len();
            let own = &secrets[secrets.partition_point(|secret| secret.end <= start)..];
            let line = line.strip_suffix('\n').unwrap_or(line);
            masked(line, start, &own[..own.partition_point(|secret| secret.start < start + line.len())])
        };
        text.split_inclusive('\n').map(mask).collect()
    }

    /// The tree of a value, masked.
    pub fn view(&self, view: View<'_>) -> Node {
        self.node(view.to_marked_node())
    }

    /// A config as it prints, masked.
    pub fn config(&self, config: &Config) -> String {
        let mut with_own = self.clone();
        with_own.add_config(config);
        yaml::print(&config.documents().iter().map(|document| with_own.view(document.view())).collect::<Vec<_>>(), 4)
    }

    /// Masks a tree. Only a tree from [`Self::view`] knows which of its fields are secret.
    pub fn node(&self, mut node: Node) -> Node {
        self.mask(&mut node);
        node
    }

    /// Whether anything was masked.
    pub(crate) fn mask(&self, node: &mut Node) -> bool {
        let is_secret = is_secret(node) && node.text().is_some_and(|text| !text.is_empty());
        mark_secret_data(node);
        match &mut node.kind {
            Kind::Scalar(_) if is_secret => replace_text(node, Self::MASK.to_owned()),
            Kind::Scalar(scalar) => match masked(&scalar.text, 0, &self.secrets_in_value(&scalar.text)) {
                Cow::Owned(masked) => replace_text(node, masked),
                Cow::Borrowed(_) => false,
            },
            // Not `any`, which would stop at the first secret and leave the rest unmasked.
            Kind::Seq(items) => items.iter_mut().fold(false, |any, item| self.mask(item) | any),
            Kind::Map(entries) => entries.iter_mut().fold(false, |any, (key, value)| {
                // A key takes its place from its value, and says nothing of it.
                let in_key = match key.text().map(|text| self.text(text)) {
                    Some(Cow::Owned(masked)) => replace_text(key, masked),
                    _ => false,
                };
                let is_kept =
                    is_header(key) && value.text().is_some_and(|text| text == "v1alpha1" || text.ends_with("Config"));
                any | in_key | (!is_kept && self.mask(value))
            }),
            Kind::Alias(target) => self.mask(Arc::make_mut(target)),
        }
    }
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Redactor(..)")
    }
}

fn replace_text(node: &mut Node, text: String) -> bool {
    node.kind = Node::string(text).kind;
    true
}

/// A document's kind is shown even if its file is encrypted: without it, nothing could be said about the document.
const HEADER: [&str; 3] = ["apiVersion", "kind", "version"];

fn is_header(key: &Node) -> bool {
    key.text().is_some_and(|key| HEADER.contains(&key))
}

pub(crate) fn is_secret(node: &Node) -> bool {
    node.scalar().is_some_and(|scalar| scalar.tag.as_deref() == Some(SECRET_TAG) || node.location.source.is_secret())
}

/// Marks the data of a Secret that stands as structure in a free-form field.
fn mark_secret_data(node: &mut Node) {
    let data = node.entries().iter().enumerate().filter(|(_, (key, _))| manifests::is_data(node, key));
    for index in data.map(|(index, _)| index).collect::<Vec<_>>() {
        let Kind::Map(entries) = &mut node.kind else { return };
        entries[index].1.visit_mut(&mut |inner| {
            if let Kind::Scalar(scalar) = &mut inner.kind {
                scalar.tag = Some(SECRET_TAG.into());
            }
        });
    }
}

/// How many layers of base64 are looked through, as for a key in a kubeconfig that is itself encoded.
const ENCODINGS: usize = 2;

/// Where `text` has what is a secret by its form.
fn by_form(text: &str, encodings: usize) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    patterns::url_credentials(text, &mut found);
    patterns::bare_credentials(text, &mut found);
    patterns::private_keys(text, &mut found);
    patterns::assignments(text, &mut found);
    manifests::secret_data(text, &mut found);
    if encodings > 0 {
        patterns::encoded(text, &|decoded| !by_form(decoded, encodings - 1).is_empty(), &mut found);
    }
    found.retain(|range| !range.is_empty());
    found
}

/// In order, with those that overlap or touch made one.
fn merged(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let is_joined = next.start <= last.end;
        if is_joined {
            last.end = last.end.max(next.end);
        }
        is_joined
    });
    ranges
}

/// `text` starts at `offset` of what the `secrets` count in. Each of them must overlap it.
fn masked<'a>(text: &'a str, offset: usize, secrets: &[Range<usize>]) -> Cow<'a, str> {
    if secrets.is_empty() {
        return text.into();
    }
    let (mut shown, mut end) = (String::new(), 0);
    for secret in secrets {
        shown += &text[end..secret.start.saturating_sub(offset)];
        shown += Redactor::MASK;
        end = text.len().min(secret.end - offset);
    }
    (shown + &text[end..]).into()
}
