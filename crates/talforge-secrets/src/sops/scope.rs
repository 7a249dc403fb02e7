//! Which of a file's values are encrypted.

use talforge_config::yaml::Node;
use talforge_config::{Code, Diagnostic};

use super::pattern::Pattern;

/// The same setting stands in a rule of `.sops.yaml` and in a file's metadata.
#[derive(Clone, Debug)]
pub struct Scope {
    /// Whether a match is encrypted and the rest clear, or the reverse.
    encrypts_matches: bool,
    test: Test,
}

#[derive(Clone, Debug)]
enum Test {
    KeySuffix(String),
    Key(Pattern),
    Comment(Pattern),
}

impl Default for Scope {
    fn default() -> Self {
        Self { encrypts_matches: false, test: Test::KeySuffix("_unencrypted".to_owned()) }
    }
}

impl Scope {
    pub fn marked(marker: &str) -> Self {
        let test = Pattern::new(&regex::escape(marker)).map(Test::Comment);
        test.map_or_else(Self::default, |test| Self { encrypts_matches: true, test })
    }

    pub fn read(settings: &Node) -> Result<Self, Diagnostic> {
        let mut found = None;
        for (key, value) in settings.merged_entries() {
            let (name, text) = (key.text().unwrap_or_default(), value.text().unwrap_or_default());
            let invalid = |message: String| Diagnostic::error(Code::SOPS_SETTINGS, message).at(&key.location);
            let regex = || Pattern::new(text).ok_or_else(|| invalid(format!("`{name}` is not a regular expression")));
            let test = match name.strip_prefix("un").unwrap_or(name) {
                _ if text.is_empty() => continue,
                "encrypted_suffix" => Test::KeySuffix(text.to_owned()),
                "encrypted_regex" => Test::Key(regex()?),
                "encrypted_comment_regex" => Test::Comment(regex()?),
                _ => continue,
            };
            if found.replace(Self { encrypts_matches: !name.starts_with("un"), test }).is_some() {
                return Err(invalid("only one setting may say which values are encrypted".to_owned()));
            }
        }
        Ok(found.unwrap_or_default())
    }

    /// The setting's name and value.
    pub fn setting(&self) -> (String, &str) {
        let (name, value) = match &self.test {
            Test::KeySuffix(suffix) => ("encrypted_suffix", suffix.as_str()),
            Test::Key(regex) => ("encrypted_regex", regex.as_str()),
            Test::Comment(regex) => ("encrypted_comment_regex", regex.as_str()),
        };
        (format!("{}{name}", if self.encrypts_matches { "" } else { "un" }), value)
    }

    pub fn reads_comments(&self) -> bool {
        matches!(self.test, Test::Comment(_))
    }

    /// Whether a key matches. A match holds for everything under it.
    pub fn matches_key(&self, key: &str) -> bool {
        match &self.test {
            Test::KeySuffix(suffix) => key.ends_with(suffix),
            Test::Key(regex) => regex.is_match(key),
            Test::Comment(_) => false,
        }
    }

    /// Whether a comment, without its `#`, matches. A match holds for the value that it is about.
    pub fn matches_comment(&self, comment: &str) -> bool {
        matches!(&self.test, Test::Comment(regex) if regex.is_match(comment))
    }

    pub fn encrypts(&self, is_matched: bool) -> bool {
        is_matched == self.encrypts_matches
    }
}
