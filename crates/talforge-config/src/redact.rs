//! Keeps secrets out of what is shown.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use crate::encode::SECRET_TAG;
use crate::yaml::{self, Kind, Node};
use crate::{Config, Secrets, View, go, nearest};

/// What people call a secret, in lower case. A test holds every secret field of every pack against it.
#[rustfmt::skip]
const SECRET_WORDS: [&str; 11] = [
    "apiurl", "auth", "credential", "header", "key", "pass", "passphrase", "password", "private", "secret", "token",
];

/// Keys, in lower case, under which people put secrets that no pack knows of.
#[rustfmt::skip]
const FREE_TEXT: [&str; 16] = [
    "args", "configfiles", "content", "contents", "env", "environment", "extraargs", "extrakernelargs",
    "extramanifestheaders", "files", "headers", "inlinemanifests", "manifest", "pod", "pods", "variables",
];

/// Whether a value under this name should be masked: the name has a telling word anywhere, or is a slip for one.
/// It errs towards yes, since a mask too many costs little.
pub fn sounds_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word)) || nearest(&name, ["password", "secret", "token"]).is_some()
}

/// Whether a value should be stored as a secret, going by its name. This is stricter than [`sounds_secret`], since a
/// yes takes a whole file out of clear text: `apiKey` is a secret, and `publicKey` or `authorization-mode` is none.
pub fn is_named_as_secret(name: &str, value: &str) -> bool {
    let name = name.trim().to_lowercase();
    let ends_in_word = SECRET_WORDS.iter().any(|word| name.ends_with(word)) && !name.contains("public");
    (ends_in_word || name.starts_with("secret") || name.contains("credential")) && !is_switch(value)
}

/// Such as the value of `anonymous-auth`. As a known secret, it would mask every other switch too.
fn is_switch(value: &str) -> bool {
    matches!(value.trim(), "true" | "false")
}

/// Whether a path, or a piece of a config, has a key that holds free text, such as a file's content or an environment.
pub fn mentions_free_text(text: &str) -> bool {
    let text = text.to_lowercase();
    text.split(|character: char| !character.is_ascii_alphabetic()).any(|word| FREE_TEXT.contains(&word))
}

/// Masks secret fields, values from a secret source, credentials in URLs, and known secrets inside any other text.
#[derive(Clone, Default)]
pub struct Redactor {
    known: BTreeSet<String>,
    /// Shared by clones until one learns something, since it is slow to build.
    finder: Arc<OnceLock<Option<AhoCorasick>>>,
}

impl Redactor {
    /// What is shown in place of a secret.
    pub const MASK: &str = "<redacted>";
    /// A shorter secret is masked where it is a whole value, but not inside other text, most of which would match.
    const SHORTEST: usize = 4;
    /// Of a secret's single lines, which snippets and quoting show apart.
    const SHORTEST_LINE: usize = 8;

    /// Masks this text wherever it appears from now on.
    pub fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        if secret.len() < Self::SHORTEST || self.known.contains(secret) {
            return;
        }
        // PEM's armour lines are the same in every key, and tell a reader what was masked.
        let lines = secret
            .lines()
            .map(str::trim)
            .filter(|line| line.len() >= Self::SHORTEST_LINE && !line.starts_with("-----"));
        self.known.extend(lines.chain([secret]).map(str::to_owned));
        self.finder = Arc::default();
    }

    /// Adds a value if its name [`sounds_secret`], for text that no pack describes.
    pub fn add_named(&mut self, name: &str, value: &str) {
        if sounds_secret(name) && !is_switch(value) {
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
            document.view().to_marked_node().visit_mut(&mut |node| self.add_leaves(node));
        }
    }

    fn add_leaves(&mut self, parent: &Node) {
        let values = parent.entries().iter().filter(|(key, _)| !is_header(key)).map(|(_, value)| value);
        for node in
            values.chain(parent.items()).filter(|node| is_secret(node) && node.typed() == Some(yaml::Typed::Str))
        {
            self.add(node.text().unwrap_or_default());
        }
    }

    /// Masks known secrets and URLs' credentials. It borrows exactly when it masked nothing.
    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let build = || AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(&self.known).ok();
        // With no way to search, nothing is safe to show.
        let Some(finder) = self.finder.get_or_init(build) else { return Self::MASK.into() };
        // Overlapping, or the tail of a secret that starts inside another would show. Ranges that touch become one
        // mask.
        let mut ranges: Vec<Range<usize>> = finder.find_overlapping_iter(text).map(|found| found.range()).collect();
        ranges.extend(url_credentials(text));
        if ranges.is_empty() {
            return text.into();
        }
        ranges.sort_by_key(|range| range.start);
        let (mut masked, mut end) = (String::new(), None);
        for range in ranges {
            if end.is_none_or(|end| range.start > end) {
                masked += &text[end.unwrap_or(0)..range.start];
                masked += Self::MASK;
            }
            end = end.max(Some(range.end));
        }
        (masked + &text[end.unwrap_or(0)..]).into()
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
        match &mut node.kind {
            Kind::Scalar(_) if is_secret => replace_text(node, Self::MASK.to_owned()),
            Kind::Scalar(scalar) => match self.text(&scalar.text) {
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
fn is_header(key: &Node) -> bool {
    matches!(key.text(), Some("apiVersion" | "kind" | "version"))
}

fn is_secret(node: &Node) -> bool {
    node.scalar().is_some_and(|scalar| scalar.tag.as_deref() == Some(SECRET_TAG) || node.location.source.is_secret())
}

/// The passwords and tokens in the URLs of a text.
fn url_credentials(text: &str) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut start = 0;
    for word in text.split_inclusive(|c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '`')) {
        let offset = start;
        start += word.len();
        let word = word.trim_end_matches(|c: char| c.is_whitespace() || matches!(c, '"' | '\'' | '`'));
        let Some((scheme, rest)) = word.split_once("://") else { continue };
        let offset = offset + scheme.len() + 3;
        if let Some((userinfo, _)) = rest.split(['/', '?']).next().and_then(|authority| authority.rsplit_once('@')) {
            ranges.push(offset + userinfo.find(':').map_or(0, |colon| colon + 1)..offset + userinfo.len());
        }
        // `end` follows the parameters through the text, one separator after each.
        let mut end = offset;
        for parameter in rest.split(['?', '&']) {
            end += parameter.len();
            if let Some((name, value)) = parameter.split_once('=')
                && sounds_secret(name)
            {
                ranges.push(end - value.len()..end);
            }
            end += 1;
        }
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_inside_longer_text_and_where_they_overlap() {
        let mut redactor = Redactor::default();
        redactor.add("tskey-abc");
        redactor.add("abc-def");
        assert_eq!(redactor.text("TS_AUTHKEY=tskey-abc-def x"), "TS_AUTHKEY=<redacted> x");
    }

    #[test]
    fn urls_lose_their_credentials() {
        let text = "é https://me:pw@proxy:80/x 'grpc://omni?jointoken=abc&a=b'";
        let masked = "é https://me:<redacted>@proxy:80/x 'grpc://omni?jointoken=<redacted>&a=b'";
        assert_eq!(Redactor::default().text(text), masked);
    }

    #[test]
    fn a_secret_name_counts_for_masks_for_urls_and_for_storing() {
        for name in ["apiKey", "API_KEY", "auth", "dbPass", "passphrase", "privateKey", "secretName", "credentials"] {
            assert!(sounds_secret(name) && is_named_as_secret(name, "hunter2"), "{name}");
            let url = format!("https://host/?{name}=hunter2&a=b");
            assert_eq!(Redactor::default().text(&url), url.replace("hunter2", Redactor::MASK));
            let mut redactor = Redactor::default();
            redactor.add_named(name, "hunter2");
            assert_eq!(redactor.text("hunter2"), Redactor::MASK, "{name}");
        }
    }

    #[test]
    fn a_doubtful_name_is_masked_but_not_stored_as_a_secret() {
        for name in ["publicKey", "authorization-mode", "pasword"] {
            assert!(sounds_secret(name) && !is_named_as_secret(name, "value"), "{name}");
        }
        assert!(!sounds_secret("hostname") && !is_named_as_secret("anonymous-auth", "false"));
        let mut redactor = Redactor::default();
        redactor.add_named("anonymous-auth", "false");
        assert_eq!(redactor.text("false"), "false");
    }

    #[test]
    fn free_text_goes_by_whole_words() {
        assert!(mentions_free_text("machine.kubelet.extraArgs.v") && !mentions_free_text("cluster.network.podSubnets"));
    }

    #[test]
    fn every_secret_field_of_every_release_has_a_telling_name() {
        fn check(shape: &crate::pack::Shape) {
            let shape = shape.target();
            if let Some(element) = shape.element().filter(|element| !element.target().fields().is_empty()) {
                check(element);
            }
            for field in shape.fields() {
                assert!(!field.is_secret || sounds_secret(field.name), "{}", field.name);
                check(field.shape);
            }
        }
        crate::Pack::all().flat_map(|pack| pack.kinds()).for_each(|kind| check(kind.shape));
    }
}
