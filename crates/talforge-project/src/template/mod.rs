//! MiniJinja templates that give YAML trees.
//!
//! What `{{ }}` prints never passes through the YAML parser. The template's own text is parsed with a token in the
//! place of each value, and the values are then put into the tree. So a string stays text, whatever it holds.
//!
//! A run has three steps. MiniJinja runs the template as [`rewrite`] has written it anew, which records what is printed
//! as [`block`] parts. [`layout`] makes the text with the tokens from those, and [`printed`] fills the parsed tree.

mod attributes;
mod block;
mod compare;
mod context;
mod explain;
mod files;
mod filters;
mod layout;
mod memo;
mod parses;
mod printed;
mod rewrite;
mod shared;
#[cfg(test)]
mod tests;
mod texts;
mod trace;
mod values;
mod vars;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, UndefinedBehavior, Value};
use talforge_config::{Code, Diagnostic, Location, Redactor, Source, yaml};

pub(crate) use context::{Cluster, Stage};
pub(crate) use memo::Memo;
pub(crate) use trace::Reads;
pub(crate) use vars::{Layer, Vars};

use self::context::Context;
use self::files::Files;
use self::layout::{Layout, Places};
use self::parses::{Parsed, Parses};
use self::texts::Texts;
use self::trace::Masking;
use crate::parallel::lock;
use crate::sealed::{Opener, SecretTexts};
use crate::tree::Tree;
use crate::{Node, limits};

/// A step is charged for this many bytes, as MiniJinja does, so that the limit on steps also bounds memory.
const BYTES_PER_STEP: usize = 64;

/// Runs the templates of one project, on any number of threads.
pub(crate) struct Engine {
    environment: Environment<'static>,
    texts: Arc<Texts>,
    files: Arc<Files>,
    context: Context,
    parses: Parses,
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
        opener: &Arc<Opener>,
        cluster: Cluster,
        stage: Stage,
        secrets: &Arc<SecretTexts>,
    ) -> Self {
        let (texts, files) = (Arc::new(Texts::new(tree)), Arc::new(Files::new(tree, opener)));
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_recursion_limit(limits::TEMPLATE_DEPTH);
        environment.set_debug(true);
        // With any escaping on, what MiniJinja captures is marked, which is how it is told from a value.
        environment.set_auto_escape_callback(|_| AutoEscape::Custom("yaml".into()));
        environment.set_fuel(Some(limits::template_steps(cluster.size)));
        let (loader, reader) = (Arc::clone(&texts), Arc::clone(&files));
        environment.set_loader(move |name| loader.load(name));
        environment.add_function("file", move |state: &State, name: &Value| reader.get(state, name));
        filters::install(&mut environment);
        shared::install(&mut environment);
        Self {
            environment,
            texts,
            files,
            context: Context::new(cluster, stage),
            parses: Parses::default(),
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
        let mut reads = Reads::default();
        let documents = self.documents(template, node, fleet, &mut reads);
        if let Some(error) = documents.as_ref().err().filter(|error| error.is(Code::LIMIT)) {
            lock(&self.exhausted).insert(template.name().to_owned(), error.clone());
        }
        Run { documents, reads }
    }

    fn documents(
        &self,
        source: &Arc<Source>,
        node: &Node,
        fleet: &[Node],
        reads: &mut Reads,
    ) -> Result<Vec<yaml::Node>, Diagnostic> {
        let Layout { text, mut values, spans } = self.layout(source, node, fleet, Masking::Real, reads)?;
        if reads.secret {
            // Whatever comes out differently with other secrets was made from them, through any filter.
            let others = self.layout(source, node, fleet, Masking::Masked, reads).unwrap_or_default().values;
            printed::mark_secrets(&mut values, &others);
            // A placeholder is an everyday word, which must not be masked wherever it turns up.
            if !reads.placeholder {
                printed::add_secrets(&values, &mut lock(&self.derived));
            }
        }
        let Parsed { output, documents } = self.parses.of(source, text);
        let places = Places::new(source, &output, &spans, &self.texts);
        let mut documents = documents.map_err(|error| places.relocate(error))?;
        let mut filler = printed::Filler::new(&values, &places, &self.secrets);
        for document in &mut documents {
            filler.fill(document);
        }
        let keys = filler.finish()?;
        if !keys.is_empty() && !reads.placeholder {
            lock(&self.secret_keys).extend(keys);
        }
        Ok(documents)
    }

    /// Runs a template once, and adds to `reads`.
    fn layout(
        &self,
        source: &Arc<Source>,
        node: &Node,
        fleet: &[Node],
        masking: Masking,
        reads: &mut Reads,
    ) -> Result<Layout, Diagnostic> {
        let (written, mut trace) = trace::record(masking, std::mem::take(reads), || {
            let template = self.environment.get_template(source.name())?;
            self.context.render(node, fleet, |root| template.render(root))
        });
        shared::finish(&mut trace);
        *reads = trace.reads;
        let written = written.map_err(|error| explain::explain(&error, &self.texts, source, node, reads))?;
        Layout::new(&written, &trace.outputs).ok_or_else(|| too_much_work().at(&Location::new(source, 1, 1)))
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

    /// The encrypted files that `file()` has been asked for so far, each with whether there was no key to it.
    pub fn encrypted_files(&self) -> Vec<(String, bool)> {
        self.files.encrypted()
    }
}

fn too_much_work() -> Diagnostic {
    Diagnostic::error(Code::LIMIT, "this template does more work or prints more than the limit allows")
        .help("look for a loop that is far longer than it was meant to be")
}

fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

/// Counts our own work against a run's limit.
fn charge(state: &State, steps: usize, bytes: usize) -> Result<(), Error> {
    state.consume_fuel(steps.saturating_add(bytes / BYTES_PER_STEP) as u64)
}
