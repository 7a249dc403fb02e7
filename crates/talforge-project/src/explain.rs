//! Where each value of a config came from.

use talforge_config::yaml::Node as Yaml;
use talforge_config::{Code, Diagnostic, Diagnostics, Document, Location, Redactor, View, child_path};

use crate::{PROJECT_FILE, Project, Rendered};

/// A value and the place that set it. Nothing in it is secret.
pub struct Origin {
    /// Redacted.
    pub value: Yaml,
    /// On no line for a value of the base config.
    pub location: Location,
}

/// What happened at one path of a config.
pub struct Explained {
    /// Such as `v1alpha1` or `LinkConfig/eth0`.
    pub document: String,
    /// Empty for a whole document.
    pub path: String,
    /// The value that the config has, or had when it was deleted.
    pub origin: Origin,
    /// The built-in setting that wrote it.
    pub setting: Option<&'static str>,
    /// The latest first.
    pub replaced: Vec<Origin>,
    /// Set if the value is not in the config.
    pub deleted_at: Option<Location>,
}

impl Explained {
    /// The path as `explain` takes it.
    pub fn subject(&self) -> String {
        match (self.document.as_str(), self.path.as_str()) {
            (document, "") => document.to_owned(),
            (talforge_config::LEGACY, path) => path.to_owned(),
            (document, path) => format!("{document}.{path}"),
        }
    }

    /// Whether it lies at or under `wanted`, or holds it as a list or map that was replaced or deleted whole.
    fn concerns(&self, wanted: &str) -> bool {
        let kind = self.document.split('/').next().unwrap_or_default();
        let holds_more = self.origin.value.scalar().is_none();
        [format!("{}.{}", self.document, self.path), format!("{kind}.{}", self.path), self.path.clone()]
            .map(|spelling| plain(&spelling))
            .iter()
            .any(|own| own.starts_with(wanted) || holds_more && !own.is_empty() && wanted.starts_with(own))
    }
}

/// Each step with a dot after it, however the steps were set apart or quoted.
fn plain(path: &str) -> String {
    let steps = path.split(['.', '/', ' ', ':', '[', ']', '"', '\'']).filter(|step| !step.is_empty());
    steps.map(|step| format!("{step}.")).collect()
}

impl Project {
    /// Every value of a config in the order that it prints, then what was deleted. With a path, only those there.
    pub fn explain(&self, rendered: &Rendered, path: Option<&str>) -> Result<Vec<Explained>, Diagnostics> {
        let mut redactor = self.redactor();
        redactor.add_config(&rendered.config);
        let mut walk = Walk { redactor: &redactor, found: Vec::new() };
        for document in rendered.config.documents() {
            walk.visit(document.view(), String::new());
        }
        for deletion in rendered.config.deletions() {
            let gone = walk.explained(deletion.view(), &deletion.view().path());
            walk.found.push(Explained { deleted_at: Some(deletion.location.clone()), ..gone });
        }
        let Some(path) = path else { return Ok(walk.found) };
        let wanted = plain(path);
        let (found, others): (Vec<_>, Vec<_>) = walk.found.into_iter().partition(|value| value.concerns(&wanted));
        if !found.is_empty() {
            return Ok(found);
        }
        let subjects: Vec<String> = others.iter().map(Explained::subject).collect();
        let parents =
            subjects.iter().flat_map(|subject| subject.match_indices(['.', '[', '/']).map(|(at, _)| &subject[..at]));
        let error = Diagnostic::error(Code::UNKNOWN_PATH, format!("nothing sets `{path}`")).node(&rendered.node);
        let error = error.help("without a path, `explain` lists every value");
        Err(error.suggest(path, parents.chain(subjects.iter().map(String::as_str))).into())
    }
}

struct Walk<'a> {
    redactor: &'a Redactor,
    found: Vec<Explained>,
}

impl Walk<'_> {
    fn visit(&mut self, view: View, path: String) {
        let is_header = |key: &str| path.is_empty() && ["apiVersion", "kind"].contains(&key);
        let fields = view.children().into_iter().filter(|(key, _)| !is_header(key));
        let mut inner: Vec<_> = fields.map(|(key, value)| (child_path(&path, key), value)).collect();
        inner.extend(view.items().enumerate().map(|(index, item)| (format!("{path}[{index}]"), item)));
        // A list or map is told by its values, unless it replaced another whole.
        if inner.is_empty() || view.replaced().next().is_some() {
            self.found.push(self.explained(view, &path));
        }
        for (path, value) in inner {
            self.visit(value, path);
        }
    }

    fn explained(&self, view: View, path: &str) -> Explained {
        let setting = setting(view, path);
        let mut history = vec![view];
        // A built-in setting is written again over the base's copy of it, and over a selector that it must repeat.
        history.extend(view.replaced().filter(|old| old.is_set()));
        history.dedup_by(|old, new| {
            old.str() == new.str()
                && (old.location() == new.location() || setting.is_some() && !old.location().is_written())
        });
        let origin = |view: &View| Origin { value: self.redactor.view(*view), location: view.location().clone() };
        Explained {
            document: self.label(view.document()),
            path: self.redactor.text(path).into_owned(),
            origin: origin(&view),
            setting,
            replaced: history[1..].iter().map(origin).collect(),
            deleted_at: None,
        }
    }

    fn label(&self, document: &Document) -> String {
        match self.redactor.view(document.view().key("name")).text() {
            Some(name) if !document.name().is_empty() => format!("{}/{name}", document.kind()),
            _ => document.kind().to_owned(),
        }
    }
}

/// The built-in setting that wrote a value. Only those put values from `talforge.yaml` under these names.
fn setting(view: View, path: &str) -> Option<&'static str> {
    if view.location().source.name() != PROJECT_FILE {
        return None;
    }
    match path.rsplit('.').next()? {
        "hostname" | "auto" => Some("hostname"),
        "disk" | "match" => Some("disk"),
        "image" => Some("image"),
        _ => None,
    }
}
