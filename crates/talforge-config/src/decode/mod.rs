//! Turns YAML trees into values by a pack's types, accepting and refusing what that release does.
//!
//! Talos decodes with go-yaml into Go structs, and then looks for unknown keys in a pass of its own. Where go-yaml's
//! versions differ, the pack's [`Dialect`] decides. Unlike Talos, the decoder goes on after an error, so that one run
//! reports every mistake in a file.

mod codec;
mod collection;
mod scalar;
mod unknown;

pub(crate) use self::scalar::expectation;
use crate::document::unknown_kind;
use crate::pack::{Kind, LEGACY, ListRule, Pack, Shape};
use crate::path::Path;
use crate::value::{Data, Value};
use crate::yaml::{self, Dialect, Node, Typed};
use crate::{Capability, Code, Diagnostic, Diagnostics, Document, Location, Version};

/// More findings than these in one file help nobody, and some cost a search each.
const MOST_FINDINGS: usize = 100;
/// Talos takes a document without a `kind` for the legacy one if it has any of these keys.
const LEGACY_KEYS: [&str; 4] = ["machine", "cluster", "debug", "persist"];

/// Decodes the documents of one file, and gathers what there is to say about them.
pub(crate) struct Decoder<'a> {
    pub pack: &'static Pack,
    /// The node's own, which may be later than the one that the pack was made from.
    pub release: &'a Version,
    dialect: Dialect,
    /// The kind of the document at hand.
    kind: &'static str,
    /// Older releases look for unknown keys only outside aliases.
    is_unchecked: bool,
    pub findings: Vec<Diagnostic>,
    /// The first free-form date or key that is no string. Talos crashes when it copies one.
    pub uncopyable: Option<Location>,
}

impl<'a> Decoder<'a> {
    pub fn new(release: &'a Version) -> Result<Self, Diagnostic> {
        let pack =
            Pack::for_release(release).map_err(|error| Diagnostic::error(Code::UNKNOWN_RELEASE, error.to_string()))?;
        let dialect = pack.dialect();
        Ok(Self { pack, release, dialect, kind: LEGACY, is_unchecked: false, findings: vec![], uncopyable: None })
    }

    /// The warnings, or all findings if there is an error among them.
    pub fn finish(self) -> Result<Vec<Diagnostic>, Diagnostics> {
        if self.findings.iter().any(Diagnostic::is_error) { Err(self.findings.into()) } else { Ok(self.findings) }
    }

    /// An error is kept past the limit if it is the first, or a file with many warnings would pass as correct.
    pub fn report(&mut self, finding: Diagnostic) {
        let is_first_error = finding.is_error() && !self.has_errors();
        if self.findings.len() < MOST_FINDINGS || is_first_error {
            self.findings.push(finding);
        }
    }

    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(Diagnostic::is_error)
    }

    /// A document may come back although errors were reported, with the faulty values left out. Ask [`Self::finish`].
    pub fn document(&mut self, node: &Node) -> Option<Document> {
        let kind = self.kind_of(node).map_err(|error| self.report(error)).ok()?;
        self.kind = kind.name;
        let value = self.value(kind.shape, node, &node.location, &Path::Root)?;
        Some(Document::new(kind, value))
    }

    fn kind_of(&mut self, node: &Node) -> Result<&'static Kind, Diagnostic> {
        let fault = |message: String, at: &Node| Diagnostic::error(Code::DOCUMENT, message).at(&at.location);
        if !node.is_map() {
            return Err(fault(format!("a document must be a map, not {}", node.describe()), node));
        }
        let header = |key| node.get(key).and_then(|value| Some((value.text().filter(|text| !text.is_empty())?, value)));
        let Some((name, at)) = header("kind") else {
            if let Some(legacy) = self.pack.kind(LEGACY)
                && LEGACY_KEYS.iter().any(|key| node.get(key).is_some())
            {
                return Ok(legacy);
            }
            let first_key = node.entries().first().and_then(|(key, _)| key.text()).unwrap_or_default();
            let error = fault("this document has no `kind`, and no `machine` or `cluster` either".into(), node);
            return Err(error.suggest(first_key, LEGACY_KEYS));
        };
        let known = self.pack.kind(name).filter(|kind| kind.name != LEGACY);
        if known.is_none() {
            self.unknown_kind(name, &at.location)?;
        }
        match header("apiVersion") {
            Some((version, _)) if version == "v1alpha1" || known.is_none() => Ok(known.unwrap_or(unknown_kind())),
            found => Err(fault(format!("{name} needs `apiVersion: v1alpha1`"), found.map_or(node, |(_, at)| at))),
        }
    }

    /// None after an error. A collection is placed at `key`, the line that people look for.
    fn value(&mut self, shape: &'static Shape, node: &Node, key: &Location, path: &Path<'_>) -> Option<Value> {
        match &node.kind {
            yaml::Kind::Alias(target) => {
                let is_unchecked = !self.pack.has(Capability::StrictDecoding);
                let before = std::mem::replace(&mut self.is_unchecked, is_unchecked);
                let value = self.value(shape, target, key, path);
                self.is_unchecked = before;
                value
            }
            yaml::Kind::Scalar(scalar) => {
                let typed = scalar.typed(self.dialect);
                // A null that is written as nothing has no place of its own.
                let location = if scalar.text.is_empty() && typed == Typed::Null { key } else { &node.location };
                match self.scalar(shape.target(), scalar, typed, location) {
                    Ok(data) => Some(Value::new(data, location)),
                    Err(expected) => self.mismatch(&expected, node, location, path),
                }
            }
            yaml::Kind::Seq(_) | yaml::Kind::Map(_) => Some(Value::new(self.collection(shape, node, key, path)?, key)),
        }
    }

    fn collection(&mut self, shape: &'static Shape, node: &Node, key: &Location, path: &Path<'_>) -> Option<Data> {
        match (shape.target(), node.is_seq()) {
            (Shape::List(item, rule), true) => Some(self.list(item, *rule, node, path)),
            (Shape::Argument, true) => Some(self.list(&Shape::Text, ListRule::Append, node, path)),
            (any @ (Shape::Any | Shape::Unknown), true) => Some(self.list(any, ListRule::Append, node, path)),
            (Shape::Struct(definition), false) => Some(self.structure(definition, node, key, path)),
            (map @ (Shape::Map(_) | Shape::Arguments | Shape::FreeForm | Shape::Any | Shape::Unknown), false) => {
                Some(self.map(map, node, path))
            }
            (Shape::Codec(codec), _) if codec::takes_empty(*codec, node, self.dialect) => Some(Data::Text("".into())),
            (shape, _) => self.mismatch(&scalar::expectation(shape), node, key, path),
        }
    }

    /// Reports a value of the wrong type, and always gives None. The value is not quoted, since it may be a secret.
    fn mismatch<T>(&mut self, expected: &str, node: &Node, at: &Location, path: &Path<'_>) -> Option<T> {
        let is_text = matches!(node.typed(), Some(Typed::Str));
        let found = if is_text { String::new() } else { format!(", not {}", node.describe()) };
        let mut error = Diagnostic::error(Code::WRONG_TYPE, format!("`{path}` must be {expected}{found}")).at(at);
        if node.get("$patch").is_some() {
            error = error.help(self.patch_directive_help());
        } else if let Some(Typed::Timestamp(_)) = node.typed() {
            error = error.help("put it in quotes");
        } else if is_text
            && node.text().is_some_and(|text| !matches!(yaml::resolve(text, self.dialect), Typed::Str | Typed::Null))
        {
            error = error.help("if it is a number or a bool, take its quotes off");
        }
        self.report(error);
        None
    }

    fn patch_directive_help(&self) -> String {
        if self.pack.has(Capability::PatchDelete) {
            "Talos knows only `$patch: delete`, and only in a patch, outside aliases".into()
        } else {
            format!("`$patch: delete` needs Talos {} or later", Capability::PatchDelete.since())
        }
    }
}
