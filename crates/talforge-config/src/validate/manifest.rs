//! Reads an inline manifest as Talos does, which is with the YAML reader of Kubernetes.

use std::rc::Rc;

use super::lints::is_secret_reference;
use super::memo::Memo;
use crate::yaml::{self, Node, Style, Typed};
use crate::{Code, Source};

/// What lints ask of a manifest.
#[derive(Default)]
pub(super) struct Manifest {
    /// Each follows the name of the field in a message, and quotes nothing.
    pub faults: Vec<String>,
    pub objects: Vec<Object>,
}

pub(super) struct Object {
    /// Where its document begins in the manifest.
    pub line: usize,
    /// Of its API. Empty for the core group.
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// It is a Secret with a value that only refers to one.
    pub has_reference: bool,
}

impl Manifest {
    pub fn read(text: &str) -> Rc<Self> {
        thread_local!(static MANIFESTS: Memo<Rc<Manifest>> = Memo::default());
        MANIFESTS.with(|memo| memo.recall(text, || Rc::new(Self::split(text))))
    }

    /// The text is cut at each line that begins with `---` before it is parsed, so no two documents are trees at once.
    fn split(text: &str) -> Self {
        let mut manifest = Self::default();
        let (mut start, mut end, mut first_line) = (0, 0, 1);
        for (line, number) in text.split_inclusive('\n').zip(1..) {
            if let Some(rest) = line.strip_prefix("---").map(str::trim) {
                if !rest.is_empty() && !rest.starts_with('#') {
                    manifest.faults.push(format!("has more than a comment after the `---` on its line {number}"));
                    return manifest;
                }
                // A separator with nothing before it stays a part of the document.
                if start < end {
                    manifest.document(&text[start..end], first_line);
                    (start, first_line) = (end + line.len(), number + 1);
                }
            }
            end += line.len();
        }
        manifest.document(&text[start..], first_line);
        manifest
    }

    /// Talos trims a document, which takes the indentation from its first line alone.
    fn document(&mut self, whole: &str, first_line: usize) {
        let text = whole.trim();
        let line = first_line + whole[..whole.len() - whole.trim_start().len()].matches('\n').count();
        if text.starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
            return self.faults.push(format!("begins with `{{` on its line {line}, so it must be JSON, and is not"));
        }
        match yaml::parse(&Source::secret("a manifest", text)).as_deref() {
            Ok([tree, ..]) if tree.is_null() || (tree.is_map() && tree.entries().is_empty()) => {}
            Ok([tree, ..]) => match tree.get("items").filter(|items| items.is_seq()) {
                Some(list) => list.items().iter().for_each(|item| self.object(item, line)),
                None => self.object(tree, line),
            },
            Ok([]) => {}
            // Talos has no such limits, and JSON may be written in ways that YAML lacks.
            Err(error) if error.is(Code::LIMIT) || text.starts_with('{') => {}
            Err(error) => {
                let within = error.location.as_ref().and_then(|at| at.line()).unwrap_or(1);
                self.faults.push(format!("is not valid YAML on its line {}", line + within as usize - 1));
            }
        }
    }

    fn object(&mut self, tree: &Node, line: usize) {
        let at = |path: &str| path.split('.').try_fold(tree, Node::get).filter(|node| !node.is_null());
        let text = |path: &str| at(path).filter(|node| is_text(node)).and_then(Node::text).unwrap_or_default();
        if let Some(lacking) = ["kind", "apiVersion", "metadata.name"].into_iter().find(|path| text(path).is_empty()) {
            return self.faults.push(format!("has an object without `{lacking}` as text, from its line {line}"));
        }
        let (group, kind) = (text("apiVersion").rsplit_once('/').map_or("", |(group, _)| group), text("kind"));
        let data: &[&str] =
            if matches!((group, kind), ("", "ConfigMap" | "Secret")) { &["data", "stringData"] } else { &[] };
        for path in ["metadata.labels", "metadata.annotations"].iter().chain(data) {
            if at(path)
                .is_some_and(|map| !map.is_map() || !map.merged_entries().iter().all(|(_, value)| is_text(value)))
            {
                self.faults.push(format!("has an object whose `{path}` is no map of strings, from its line {line}"));
            }
        }
        let mut values = data.iter().filter_map(|path| at(path)).flat_map(Node::entries);
        self.objects.push(Object {
            line,
            group: group.to_owned(),
            kind: kind.to_owned(),
            namespace: text("metadata.namespace").to_owned(),
            name: text("metadata.name").to_owned(),
            has_reference: kind == "Secret" && values.any(|(_, value)| value.text().is_some_and(is_secret_reference)),
        });
    }
}

/// Kubernetes reads YAML 1.1, in which `yes` and `off` are bools. It takes a null for empty text.
fn is_text(node: &Node) -> bool {
    let is_bool = |scalar: &yaml::Scalar| {
        scalar.style == Style::Plain && scalar.tag.is_none() && yaml::yaml11_bool(&scalar.text).is_some()
    };
    matches!(node.typed(), Some(Typed::Str | Typed::Null | Typed::Timestamp(_))) && !node.scalar().is_some_and(is_bool)
}
