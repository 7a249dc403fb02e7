//! Finds the kinds and paths that Rust source spells out.
//!
//! It reads tokens and knows no types, so it goes by how a literal looks and by the call that it stands in.

use std::collections::HashMap;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::{LEGACY, Pack};

/// What a literal says that the packs have.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mention {
    Kind(String),
    /// A path from the top of a document of this kind.
    Path {
        kind: String,
        path: String,
    },
    /// A path from a place that the tokens do not tell.
    Fields(String),
}

/// What one file holds outside its tests.
#[derive(Default)]
pub(super) struct Scan {
    pub mentions: Vec<Mention>,
    /// The names in each `#[cfg(test)] mod name;`.
    pub test_modules: Vec<String>,
    /// The text of each `const NAME: &str` so far, so that an argument may be one.
    constants: HashMap<String, String>,
    reads_views: bool,
}

/// Methods that a [`crate::View`] has and an `Option` lacks. Every other `get` returns an `Option`.
const VIEW_METHODS: [&str; 12] =
    ["bool", "entries", "get", "int", "is_set", "is_zero", "items", "key", "location", "str", "str_or_zero", "strings"];

pub(super) fn scan(source: &str) -> Scan {
    let reads_views = ["View<", ".legacy(", ".view("].iter().any(|sign| source.contains(sign));
    let mut scan = Scan { reads_views, ..Scan::default() };
    scan.tokens(source.parse().expect("Rust source"));
    scan
}

impl Scan {
    fn tokens(&mut self, stream: TokenStream) {
        let tokens = self.without_attributes_and_tests(stream);
        for (index, token) in tokens.iter().enumerate() {
            let (before, after) = (&tokens[..index], &tokens[index + 1..]);
            if let Some(text) = string(token) {
                self.words(&text);
                if let [.., keyword, name, _colon, _ampersand, _str, _equals] = before
                    && is(keyword, "const")
                {
                    self.constants.insert(name.to_string(), text);
                }
            } else if let TokenTree::Group(group) = token {
                if group.delimiter() == Delimiter::Bracket {
                    self.list(token, after);
                } else {
                    self.call(before, token, after);
                }
                self.tokens(group.stream());
            }
        }
    }

    /// Doc comments are attributes too.
    fn without_attributes_and_tests(&mut self, stream: TokenStream) -> Vec<TokenTree> {
        let mut kept = Vec::new();
        let mut rest = stream.into_iter().peekable();
        while let Some(token) = rest.next() {
            if !is(&token, "#") {
                kept.push(token);
                continue;
            }
            rest.next_if(|token| is(token, "!"));
            let attribute = rest.next().expect("an attribute").to_string().replace(' ', "");
            if attribute == "[cfg(test)]" || attribute.starts_with("[cfg(all(test,") {
                let head: Vec<_> = std::iter::from_fn(|| rest.next_if(|token| !ends_item(token))).collect();
                if let ([.., keyword, name], Some(end)) = (head.as_slice(), rest.next())
                    && is(keyword, "mod")
                    && is(&end, ";")
                {
                    self.test_modules.push(name.to_string());
                }
            }
        }
        kept
    }

    /// A kind counts wherever it stands. A legacy path counts as a whole literal, or between backticks in a message.
    /// Any other literal of dotted words counts in a file that reads views.
    fn words(&mut self, text: &str) {
        for word in text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| looks_like_kind(word)) {
            self.mentions.push(Mention::Kind(word.to_owned()));
        }
        let quoted = text.split('`').skip(1).step_by(2).filter_map(|quote| quote.split(": ").next());
        for path in quoted.chain([text]).filter(|path| looks_like_legacy_path(path)) {
            self.path(LEGACY, path);
        }
        if self.reads_views && text.contains('.') && is_dotted_words(text) && !looks_like_legacy_path(text) {
            self.mentions.push(Mention::Fields(text.to_owned()));
        }
    }

    fn call(&mut self, before: &[TokenTree], arguments: &TokenTree, after: &[TokenTree]) {
        let arguments = self.texts(arguments);
        let Some(first) = arguments.first().cloned().flatten() else { return };
        match before {
            [.., owner, _, _, function] if is(owner, "Place") => {
                self.path(LEGACY, &first);
                if let [_, Some(kind), Some(path)] = arguments.as_slice()
                    && is(function, "new")
                {
                    self.path(kind, path);
                }
            }
            [.., dot, method] if is(dot, ".") && is(method, "legacy") => self.path(LEGACY, &first),
            [.., dot, method] if is(dot, ".") && (is(method, "view") || is(method, "of_kind")) => {
                self.mentions.push(Mention::Kind(first));
            }
            [receiver @ .., dot, method] if is(dot, ".") && is(method, "get") && self.gives_view(after) => {
                match self.document(receiver) {
                    Some(kind) => self.path(&kind, &first),
                    None => self.mentions.push(Mention::Fields(first)),
                }
            }
            _ => {}
        }
    }

    /// A list such as `["cidr", "vip"].map(|field| device.get(field))`: its statement goes on to look something up.
    fn list(&mut self, list: &TokenTree, after: &[TokenTree]) {
        let Some(texts) = self.texts(list).into_iter().collect::<Option<Vec<_>>>() else { return };
        let statement: TokenStream =
            after.iter().take_while(|token| !is(token, ";") && !is(token, ",")).cloned().collect();
        let statement = statement.to_string().replace(' ', "");
        let looks_up_its_parameter = |closure: &[&str]| closure[1].contains(&format!(".get({})", closure[0]));
        let pieces: Vec<&str> = statement.split('|').collect();
        if self.reads_views && statement.starts_with('.') && pieces.windows(2).any(looks_up_its_parameter) {
            self.mentions.extend(texts.into_iter().map(Mention::Fields));
        }
    }

    /// Whether the `get` that `after` follows is a view's.
    fn gives_view(&self, after: &[TokenTree]) -> bool {
        match after {
            [dot, method, ..] if is(dot, ".") => VIEW_METHODS.iter().any(|name| is(method, name)),
            [question_mark, ..] if is(question_mark, "?") => false,
            _ => self.reads_views,
        }
    }

    /// The kind, if `receiver` ends in `.legacy()` or `.view(kind, name)`.
    fn document(&self, receiver: &[TokenTree]) -> Option<String> {
        let [.., method, arguments] = receiver else { return None };
        match self.texts(arguments).as_slice() {
            [] if is(method, "legacy") => Some(LEGACY.to_owned()),
            [kind, _name] if is(method, "view") => kind.clone(),
            _ => None,
        }
    }

    /// The text of each item in a group, or `None` for an item that is no string.
    fn texts(&self, group: &TokenTree) -> Vec<Option<String>> {
        let TokenTree::Group(group) = group else { return vec![None] };
        let tokens: Vec<_> = group.stream().into_iter().collect();
        let items = tokens.split(|token| is(token, ",")).filter(|item| !item.is_empty());
        let text = |item: &[TokenTree]| match item {
            [token] => string(token).or_else(|| self.constants.get(&token.to_string()).cloned()),
            _ => None,
        };
        items.map(text).collect()
    }

    fn path(&mut self, kind: &str, path: &str) {
        self.mentions.push(Mention::Path { kind: kind.to_owned(), path: path.to_owned() });
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

fn ends_item(token: &TokenTree) -> bool {
    is(token, ";") || matches!(token, TokenTree::Group(body) if body.delimiter() == Delimiter::Brace)
}

/// The text of a string literal. No kind or path has an escape, so `\n` only has to part the words around it.
fn string(token: &TokenTree) -> Option<String> {
    let TokenTree::Literal(literal) = token else { return None };
    let spelled = literal.to_string();
    let text = spelled.trim_start_matches('r').trim_matches('#').strip_prefix('"')?.strip_suffix('"')?;
    Some(text.replace("\\n", " "))
}

/// A typo may be in the very `Config` that marks a kind, so a word that is near a kind counts too.
fn looks_like_kind(word: &str) -> bool {
    let is_near = || Pack::newest().kinds().iter().any(|kind| strsim::osa_distance(word, kind.name) <= 2);
    let is_compound = word.starts_with(char::is_uppercase) && word[1..].contains(char::is_uppercase);
    is_compound && (word.ends_with("Config") || is_near())
}

fn looks_like_legacy_path(text: &str) -> bool {
    let Some((section, _)) = text.split_once('.') else { return false };
    ["machine", "cluster"].iter().any(|name| strsim::osa_distance(section, name) <= 1) && is_dotted_words(text)
}

/// Protobuf's names, such as `machine.MachineService`, have a part that starts with a capital, and paths do not.
fn is_dotted_words(text: &str) -> bool {
    let is_field = |part: &str| part.starts_with(char::is_lowercase) && part.chars().all(char::is_alphanumeric);
    text.split('.').all(|part| part == "*" || is_field(part))
}
