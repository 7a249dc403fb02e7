//! topf's folders of patches and templates.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use talforge_config::yaml::{self, Comments, Node};
use talforge_config::{Code, Diagnostic, Diagnostics, Location, Source};

use super::data::{Data, RUNTIME};
use crate::Options;
use crate::draft::{Content, DraftNode, Origin, Scope, Step, stem};
use crate::gotemplate::{self, Template, Value, Vocabulary, literal};
use crate::vault::{Opened, Secret, Vault};
use crate::{numbers, references};

/// Links can make a folder hold itself.
const MAX_DEPTH: usize = 16;
const MAX_FILES: usize = 10_000;

/// Opens and parses each file once, however many nodes get it.
pub struct Reader<'a, 'k> {
    options: &'a Options,
    vault: &'a mut Vault<'k>,
    opened: HashMap<PathBuf, Rc<Opened>>,
    templates: HashMap<PathBuf, Template>,
    /// The environment variables that templates have read. Any of them may be a secret.
    environment: RefCell<BTreeMap<String, String>>,
}

/// By name, so that `a/` comes before `a.yaml`.
pub fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    let mut children = fs_err::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    children.sort();
    Ok(children)
}

fn walk(folder: &Path, depth: usize, visited: &mut usize, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for path in children(folder)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        *visited += 1;
        if depth > MAX_DEPTH || *visited > MAX_FILES {
            return Err(io::Error::other(format!("it is over {MAX_DEPTH} folders deep or has over {MAX_FILES} files")));
        } else if path.is_dir() {
            walk(&path, depth + 1, visited, files)?;
        } else if name.contains(".yaml") || name.contains(".yml") {
            files.push(path);
        }
    }
    Ok(())
}

/// Each file, or why the folder cannot be read.
fn files(folder: &Path) -> Vec<Result<PathBuf, Diagnostic>> {
    let mut files = Vec::new();
    match folder.is_dir().then(|| walk(folder, 0, &mut 0, &mut files)) {
        Some(Err(error)) => {
            vec![Err(Diagnostic::error(Code::NOT_IMPORTED, format!("cannot read {}: {error}", folder.display())))]
        }
        _ => files.into_iter().map(Ok).collect(),
    }
}

fn is_template(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "tpl")
}

impl<'a, 'k> Reader<'a, 'k> {
    pub fn new(options: &'a Options, vault: &'a mut Vault<'k>) -> Self {
        Self { options, vault, opened: HashMap::new(), templates: HashMap::new(), environment: RefCell::default() }
    }

    fn open(&mut self, path: &Path) -> Result<Rc<Opened>, Diagnostic> {
        if let Some(opened) = self.opened.get(path) {
            return Ok(Rc::clone(opened));
        }
        let opened = Rc::new(self.vault.open(path)?);
        self.opened.insert(path.to_owned(), Rc::clone(&opened));
        Ok(opened)
    }

    /// The steps of a folder for one node, whose data is `context`, in topf's order.
    pub fn folder(
        &mut self,
        folder: &Path,
        scope: Scope,
        context: &Value,
        data: &Data,
        findings: &mut Diagnostics,
    ) -> Vec<Result<Step, Diagnostic>> {
        let mut step = |path: PathBuf| {
            let content = self.file(&path, context, data)?;
            let needs_template = self.computes_with_reference(&path, context, data, &content.text);
            Ok(Step { needs_template, ..self.step(folder, &path, scope, content, findings)? })
        };
        files(folder).into_iter().map(|path| step(path?)).collect()
    }

    /// Whether it makes a difference that topf resolves references before a template runs, and talforge those in its
    /// `output` afterwards.
    fn computes_with_reference(&mut self, path: &Path, context: &Value, data: &Data, output: &str) -> bool {
        let resolved = references::resolved_data(context);
        let is_same = |theirs: Content| references::resolved(&theirs.text) == references::resolved(output);
        resolved != *context && !self.file(path, &resolved, data).is_ok_and(is_same)
    }

    /// The patches of a folder that reaches no node, so that its templates can only be translated.
    pub fn unrun_folder(&mut self, folder: &Path, data: &Data) -> Vec<Result<Step, Diagnostic>> {
        let mut step = |path: PathBuf| {
            let opened = self.open(&path)?;
            let content = if is_template(&path) {
                let template =
                    Template::parse(opened.source.text()).ok().and_then(|template| translate(&template, data));
                let untranslated = || {
                    Diagnostic::error(Code::IMPORT_TEMPLATE, "this template has no translation")
                        .at(&Location::whole(&opened.on_disk))
                };
                Content { template: Some(template.ok_or_else(untranslated)?), ..Content::default() }
            } else {
                self.file(&path, &Value::Nil, data)?
            };
            self.step(folder, &path, Scope::Role, content, &mut Diagnostics::default())
        };
        files(folder).into_iter().map(|path| step(path?)).collect()
    }

    fn step(
        &mut self,
        folder: &Path,
        path: &Path,
        scope: Scope,
        mut content: Content,
        findings: &mut Diagnostics,
    ) -> Result<Step, Diagnostic> {
        let whole = Location::whole(&self.open(path)?.on_disk);
        if !["yaml", "yml", "tpl"].iter().any(|ending| path.extension().is_some_and(|own| own == *ending)) {
            let message =
                format!("topf applies {}, since its name holds `.yaml`, and so does the project", path.display());
            findings.push(Diagnostic::warning(Code::IMPORT_APPLIED, message));
        }
        if is_template(path) && self.open(path)?.source.text().contains(&format!(".{RUNTIME}")) {
            let message = "a template asks what a node runs now, and is imported as if that were the source's release";
            let help = "if the nodes are not upgraded to it yet, finish that with topf first";
            findings.push(Diagnostic::note(Code::IMPORT_VERSION, message).help(help));
        }
        let origin = Origin::Lines(whole, 0);
        if let Some(text) = as_topf_reads(&content.text, &origin, findings) {
            content = Content { text, template: content.template, secret: content.secret.map(Secret::changed) };
        }
        let within = path.parent().and_then(|parent| parent.strip_prefix(folder).ok()).unwrap_or(Path::new(""));
        let name = format!("{}/{}", talforge_fs::with_slashes(within), stem(path));
        Ok(Step { is_expanded: is_template(path), origin, ..Step::new(scope as u8 + 1, name, scope, content) })
    }

    /// A file as one node gets it. A template that is itself secret gets no translation, which would be written in
    /// clear.
    pub fn file(&mut self, path: &Path, context: &Value, data: &Data) -> Result<Content, Diagnostic> {
        let opened = self.open(path)?;
        let written = opened.source.text();
        if !is_template(path) {
            return Ok(Content { text: written.to_owned(), template: None, secret: opened.secret.clone() });
        }
        let fail = |error: gotemplate::Error| {
            Diagnostic::error(Code::IMPORT_TEMPLATE, &error.message).at(&Location::new(
                &opened.on_disk,
                error.line(written),
                1,
            ))
        };
        let mut template = self.templates.remove(path).map_or_else(|| Template::parse(written), Ok).map_err(fail)?;
        let environment = |name: &str| {
            let value = self.options.environment.get(name)?;
            self.environment.borrow_mut().insert(name.to_owned(), value.clone());
            Some(value.clone())
        };
        let is_secret = |value: &str| {
            self.vault.holds_secret(value) || self.environment.borrow().values().any(|known| known == value)
        };
        let output = template.run(context, &environment, &is_secret).map_err(fail)?;
        let translated = if opened.secret.is_some() { None } else { translate(&template, data) };
        self.templates.insert(path.to_owned(), template);
        for value in self.environment.borrow().values() {
            self.vault.remember(value);
        }
        let secret = opened.secret.clone().map(Secret::changed).or(output.is_secret.then(|| data.secret.clone()));
        Ok(Content { text: output.text, template: translated, secret })
    }

    /// The environment variables that translated templates now read from `vars`.
    pub fn environment_vars(&self, machines: &[DraftNode]) -> Vec<(Node, Node)> {
        let steps = || machines.iter().flat_map(|machine| &machine.steps);
        let environment = self.environment.borrow();
        let named = environment
            .iter()
            .filter(|(name, _)| steps().any(|step| step.content.named_vars().any(|named| named == *name)));
        named.map(|(name, value)| (Node::string(name), Node::string(value))).collect()
    }
}

fn translate(template: &Template, data: &Data) -> Option<String> {
    let translated =
        template.to_jinja(&Vocabulary { field: &|path| data.expression(path), text: &|text| Some(literal(text)) })?;
    // A role is mostly compared, and then talforge's own word for it reads better.
    let role = format!("({})", data.expression(&["Node".into(), "Role".into()])?);
    let comparisons = [" == ", " != "]
        .into_iter()
        .flat_map(|sign| [(sign, "control-plane", "controlplane"), (sign, "worker", "worker")]);
    Some(comparisons.fold(translated, |text, (sign, theirs, ours)| {
        text.replace(&format!("{role}{sign}\"{theirs}\""), &format!("node.role{sign}\"{ours}\""))
    }))
}

/// topf reads a patch without types before Talos does, which respells numbers and resolves `<<`. None if that changes nothing.
fn as_topf_reads(text: &str, origin: &Origin, findings: &mut Diagnostics) -> Option<String> {
    let source = Source::secret("patch", text);
    let mut documents = yaml::parse(&source).ok()?;
    let (mut respelled, mut has_merge_key) = (Vec::new(), false);
    for document in &mut documents {
        numbers::respell(document, "topf", &mut respelled);
        document.visit_mut(&mut |node| has_merge_key |= node.is_merge_key());
    }
    let mut text = source.text().to_owned();
    for (node, warning) in respelled.iter().rev() {
        findings.push(warning.clone().at(&origin.locate(node.location.line().unwrap_or(1))));
        text.get(node.span.clone())?;
        text.replace_range(node.span.clone(), node.text()?);
    }
    if has_merge_key {
        return Some(Comments::of(&source, &documents).print(&documents));
    }
    (!respelled.is_empty()).then_some(text)
}
