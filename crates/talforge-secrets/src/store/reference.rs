//! Finding references in a text.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use sha2::{Digest, Sha256};

/// The program that resolves a kind of reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// 1Password's, for `op://VAULT/ITEM/FIELD`.
    Op,
    /// For `ref+STORE://PATH`.
    Vals,
}

/// A name for a secret in a store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    /// Who resolves it.
    pub scheme: Scheme,
    /// As that program takes it.
    pub text: String,
}

/// 1Password's names may have blanks, so a reference with one has to be a whole value or stand in braces.
static OP: LazyLock<Regex> = LazyLock::new(|| {
    const PATH: &str = r"[\w./?=&%$-]";
    const WITH_BLANKS: &str = r"[\w./?=&%$ -]";
    let forms = [
        format!(r"\A(?<whole>op://{WITH_BLANKS}*[\w])\z"),
        format!(r"\{{\{{ *(?<enclosed>op://{WITH_BLANKS}*[\w]) *\}}\}}"),
        format!(r"(?:\A|[^\w+\\.-])(?<word>op://{PATH}*[\w])"),
    ];
    Regex::new(&forms.join("|")).expect("the pattern is valid")
});

/// One ends at a blank, at a `+`, which belongs to it, or before a last quote or comma.
static VALS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\b(?<enclosed>(?:secret)?ref\+\w+://[^+\s]*[^+\s"',])\+?"#).expect("the pattern is valid")
});

impl Scheme {
    /// In the order in which they are asked.
    pub const ALL: [Self; 2] = [Self::Op, Self::Vals];

    /// Of its program, and in `references`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Op => "op",
            Self::Vals => "vals",
        }
    }
}

impl Reference {
    /// Those of these schemes in a text, in order, each with the bytes that its value replaces.
    pub fn all_in(text: &str, schemes: &[Scheme]) -> Vec<(Range<usize>, Self)> {
        let mut found = Vec::new();
        for &scheme in schemes.iter().filter(|_| text.contains("://")) {
            let pattern = if scheme == Scheme::Op { &OP } else { &VALS };
            for captures in pattern.captures_iter(text) {
                let (bare, enclosed) = (captures.name("whole").or(captures.name("word")), captures.name("enclosed"));
                let Some(reference) = bare.or(enclosed) else { continue };
                let place = bare.unwrap_or(captures.get_match()).range();
                found.push((place, Self { scheme, text: reference.as_str().to_owned() }));
            }
        }
        found.sort_by_key(|(place, _)| place.start);
        // One of vals may have one of op in its path.
        found.dedup_by(|(later, _), (earlier, _)| later.start < earlier.end);
        found
    }

    /// Stands in for its value in a review. It is valid base64, and differs for each reference, so that a diff shows
    /// when one changes.
    pub fn placeholder(&self) -> String {
        format!("placeholder{:.9}", hex::encode(Sha256::digest(&self.text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The text with each reference in angle brackets.
    fn marked(text: &str) -> String {
        let mut marked = text.to_owned();
        for (place, reference) in Reference::all_in(text, &Scheme::ALL).into_iter().rev() {
            marked.replace_range(place, &format!("<{}>", reference.text));
        }
        marked
    }

    #[test]
    fn a_reference_is_a_whole_value_or_a_word() {
        for (text, expected) in [
            ("op://lab/node/token", "<op://lab/node/token>"),
            ("op://My Lab/node one/api key", "<op://My Lab/node one/api key>"),
            ("KEY=op://lab/node/token", "KEY=<op://lab/node/token>"),
            ("op://a/b/user:op://a/b/pass@host", "<op://a/b/user>:<op://a/b/pass>@host"),
            ("op://a/b/c op://a/b/d", "<op://a/b/c> <op://a/b/d>"),
            ("a: op://a/b/c?attribute=otp\nb: 'op://a/b/d'.", "a: <op://a/b/c?attribute=otp>\nb: '<op://a/b/d>'."),
            ("KEY={{ op://My Lab/b/c }}!", "KEY=<op://My Lab/b/c>!"),
            ("loop://a/b/c https://example.com", "loop://a/b/c https://example.com"),
            ("ref+vault://lab/talos#/token", "<ref+vault://lab/talos#/token>"),
            (
                "https://ref+echo://user+:secretref+file://a.txt+@host",
                "https://<ref+echo://user>:<secretref+file://a.txt>@host",
            ),
            ("a = \"ref+sops://x.yaml#/a\",\nb", "a = \"<ref+sops://x.yaml#/a>\",\nb"),
            ("ref+echo://op://a/b/c", "<ref+echo://op://a/b/c>"),
        ] {
            assert_eq!(marked(text), expected);
        }
        assert_eq!(Reference::all_in("op://a/b/c", &[Scheme::Vals]), []);
    }
}
