//! MiniJinja templates that give YAML trees.
//!
//! What `{{ }}` prints never passes through the YAML parser. The template's own text is parsed with a token in the
//! place of each value, and the values are then put into the tree. So a string stays text, whatever it holds.

mod attributes;
mod context;
mod filters;
mod memo;
mod places;
mod printed;
#[cfg(test)]
mod tests;
mod trace;
mod vars;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};
use talforge_config::{Code, Diagnostic, Location, Redactor, Source, yaml};

pub(crate) use context::{Cluster, Stage};
pub(crate) use memo::Memo;
pub(crate) use trace::Reads;
pub(crate) use vars::{Layer, Spellings, Vars};

use self::context::{Context, Masking};
use self::places::{Places, Text};
use self::trace::Trace;
use crate::parallel::lock;
use crate::sealed::SecretTexts;
use crate::tree::{Tree, unreadable};
use crate::{Node, limits};

/// Runs the templates of one project, on any number of threads.
pub(crate) struct Engine {
    environment: Environment<'static>,
    texts: Arc<Texts>,
    context: Context,
    secrets: Arc<SecretTexts>,
    /// Templates that reached a limit, which are not tried again for each node.
    exhausted: Mutex<HashMap<String, Diagnostic>>,
    secret_keys: Mutex<BTreeSet<String>>,
    /// All that templates have made from secrets. Configs know these values by their places, but messages do not.
    derived: Mutex<SecretTexts>,
}

/// One run of a template for one node.
pub(crate) struct Run {
    pub documents: Result<Vec<yaml::Node>, Diagnostic>,
    pub reads: Reads,
}

impl Engine {
    pub fn new(
        tree: &Arc<Tree>,
        cluster: Cluster,
        stage: Stage,
        spellings: &Arc<Spellings>,
        secrets: &Arc<SecretTexts>,
    ) -> Self {
        let texts = Arc::new(Texts { tree: Arc::clone(tree), by_name: Mutex::default() });
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_recursion_limit(limits::TEMPLATE_DEPTH);
        environment.set_debug(true);
        // With any escaping on, the output of macros is marked, which is how it is told from a value.
        environment.set_auto_escape_callback(|_| AutoEscape::Custom("yaml".into()));
        if let Ok(syntax) = SyntaxConfig::builder().keep_trailing_newline(true).build() {
            environment.set_syntax(syntax);
        }
        environment.set_fuel(Some(limits::template_steps(cluster.size)));
        let loader = Arc::clone(&texts);
        environment.set_loader(move |name| loader.load(name));
        filters::install(&mut environment, spellings);
        environment.add_function("file", file_function(Arc::clone(tree)));
        let context = Context::new(cluster, stage);
        Self {
            environment,
            texts,
            context,
            secrets: Arc::clone(secrets),
            exhausted: Mutex::default(),
            secret_keys: Mutex::default(),
            derived: Mutex::default(),
        }
    }

    pub fn run(&self, template: &Arc<Source>, node: &Node, fleet: &[Node]) -> Run {
        if let Some(error) = lock(&self.exhausted).get(template.name()) {
            return Run { documents: Err(error.clone()), reads: Reads::default() };
        }
        self.texts.add(template);
        let trace = Arc::default();
        let documents = self.documents(template, node, fleet, &trace);
        if let Some(error) = documents.as_ref().err().filter(|error| error.is(Code::LIMIT)) {
            lock(&self.exhausted).insert(template.name().to_owned(), error.clone());
        }
        let reads = std::mem::take(&mut *trace.reads());
        Run { documents, reads }
    }

    fn documents(
        &self,
        source: &Arc<Source>,
        node: &Node,
        fleet: &[Node],
        trace: &Arc<Trace>,
    ) -> Result<Vec<yaml::Node>, Diagnostic> {
        let explain = |error: Error| self.explain(&error, source, node, trace);
        let template = self.environment.get_template(source.name()).map_err(explain)?;
        let rendered = self.context.render(node, fleet, Masking::Real, trace, |root| template.render_with_spans(root));
        let (output, spans) = rendered.map_err(explain)?;
        if output.len() > limits::FILE_BYTES {
            return Err(too_much_work().at(&Location::new(source, 1, 1)));
        }
        let mut printed = trace.take_printed();
        if trace.reads().secret {
            // Whatever comes out differently with other secrets was made from them, through any filter.
            let masked = self.context.render(node, fleet, Masking::Masked, trace, |root| template.render(root));
            let others = trace.take_printed();
            printed::mark_secrets(&mut printed, if masked.is_ok() { &others } else { &[] });
            // A placeholder is an everyday word, which must not be masked wherever it turns up.
            if !trace.reads().placeholder {
                printed::add_secrets(&printed, &mut lock(&self.derived));
            }
        }
        let output =
            if source.is_secret() { Source::secret(source.name(), output) } else { Source::new(source.name(), output) };
        let places = Places::new(source, &output, &spans, &self.texts);
        let mut documents = yaml::parse(&output).map_err(|error| places.relocate(error))?;
        let mut filler = printed::Filler::new(&printed, &places, &self.secrets);
        for document in &mut documents {
            filler.fill(document);
        }
        let keys = filler.finish()?;
        if !keys.is_empty() && !trace.reads().placeholder {
            lock(&self.secret_keys).extend(keys);
        }
        Ok(documents)
    }

    pub fn add_derived_secrets(&self, redactor: &mut Redactor) {
        for text in lock(&self.derived).iter() {
            redactor.add(text);
        }
    }

    /// The map keys that templates have made from secrets so far.
    pub fn secret_keys(&self) -> BTreeSet<String> {
        lock(&self.secret_keys).clone()
    }

    fn explain(&self, error: &Error, template: &Arc<Source>, node: &Node, trace: &Trace) -> Diagnostic {
        // The innermost error is the one inside an included file.
        let causes = std::iter::successors(Some(error), |&error| std::error::Error::source(error)?.downcast_ref());
        let error = causes.last().unwrap_or(error);
        let text = error.name().and_then(|name| self.texts.get(name));
        let location = match (&text, error.range()) {
            (Some(text), Some(range)) => text.location(range.start),
            (Some(text), None) => Location::new(&text.source, error.line().unwrap_or(1) as u32, 1),
            (None, _) => Location::new(template, 1, 1),
        };
        // The others may quote a value, which may have been made from a secret.
        let quotes_only_names = matches!(
            error.kind(),
            ErrorKind::UndefinedError | ErrorKind::SyntaxError | ErrorKind::UnknownFilter | ErrorKind::UnknownFunction
        );
        let detail = if quotes_only_names || !trace.reads().secret { error.detail() } else { None };
        let plain = || match detail {
            None if error.kind() == ErrorKind::TemplateNotFound => "cannot read this file".to_owned(),
            Some(detail) if error.kind() == ErrorKind::TemplateNotFound => detail.to_owned(),
            Some(detail) => format!("{}: {detail}", error.kind()),
            None => error.kind().to_string(),
        };
        let found = match error.kind() {
            ErrorKind::OutOfFuel => too_much_work(),
            ErrorKind::InvalidOperation | ErrorKind::CannotUnpack => Diagnostic::error(Code::TEMPLATE_VALUE, plain()),
            // Such as the second half of a text that was split.
            ErrorKind::UndefinedError if error.detail().is_none_or(|detail| detail.contains(['|', '['])) => {
                Diagnostic::error(Code::TEMPLATE_VALUE, plain())
            }
            ErrorKind::UndefinedError => {
                let found = Diagnostic::error(Code::TEMPLATE_UNDEFINED, error.detail().unwrap_or_default());
                context::suggest_name(found, error.detail().unwrap_or_default(), node)
            }
            ErrorKind::UnknownFilter if error.detail().is_some_and(|detail| detail.contains("safe")) => {
                Diagnostic::error(Code::TEMPLATE, plain()).help("a value needs no marking, and text cannot become YAML")
            }
            _ => Diagnostic::error(Code::TEMPLATE, plain()),
        };
        found.at(&location)
    }
}

fn too_much_work() -> Diagnostic {
    Diagnostic::error(Code::LIMIT, "this template does more work or prints more than the limit allows")
        .help("look for a loop that is far longer than it was meant to be")
}

fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

/// The templates that have been used, which includes are read into.
struct Texts {
    tree: Arc<Tree>,
    by_name: Mutex<HashMap<String, Arc<Text>>>,
}

impl Texts {
    fn get(&self, name: &str) -> Option<Arc<Text>> {
        lock(&self.by_name).get(name).cloned()
    }

    fn add(&self, source: &Arc<Source>) {
        let mut by_name = lock(&self.by_name);
        if !by_name.contains_key(source.name()) {
            by_name.insert(source.name().to_owned(), Arc::new(Text::new(source)));
        }
    }

    fn load(&self, name: &str) -> Result<Option<String>, Error> {
        if self.get(name).is_none() && !self.tree.lacks(Path::new(name)) {
            self.add(&self.tree.source(Path::new(name)).map_err(|error| failure(error.to_string()))?);
        }
        Ok(self.get(name).map(|text| text.source.text().to_owned()))
    }
}

/// `file(PATH)`. Each file is read once.
fn file_function(tree: Arc<Tree>) -> impl Fn(&str) -> Result<Value, Error> + Send + Sync {
    type Contents = Arc<OnceLock<Result<Value, String>>>;
    let files = Mutex::<HashMap<String, Contents>>::default();
    let missing = |message: String| Error::new(ErrorKind::TemplateNotFound, message);
    move |name| {
        let file = Arc::clone(lock(&files).entry(name.into()).or_default());
        file.get_or_init(|| file_text(&tree, name).map_err(|error| error.to_string())).clone().map_err(missing)
    }
}

fn file_text(tree: &Tree, name: &str) -> Result<Value, Diagnostic> {
    let bytes = tree.read(Path::new(name)).map_err(|error| unreadable(Path::new(name), &error))?;
    // Line ends stay as they are, which a `Source` would not leave.
    Ok(match str::from_utf8(&bytes) {
        Ok(text) => text.strip_prefix('\u{feff}').unwrap_or(text).into(),
        Err(_) => Source::from_bytes(name, &bytes)?.text().into(),
    })
}
