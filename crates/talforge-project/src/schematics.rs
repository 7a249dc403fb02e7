//! Giving each node its schematic, from an id, a file or a template.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use talforge_config::{Code, Diagnostic, Diagnostics, Lock, Schematic, Source};

use crate::Node;
use crate::file::SchematicSource;
use crate::sealed::{Opened, Opener};
use crate::template::{Engine, Memo};
use crate::tree::Tree;

const LOCK_FILE: &str = "talforge.lock";

type Outcome = Result<Arc<Schematic>, Diagnostics>;

enum File {
    Plain(Outcome),
    Template(Arc<Source>, Memo<Outcome>),
}

pub(crate) struct Schematics<'a> {
    pub tree: &'a Tree,
    pub opener: &'a Opener,
    pub engine: Engine,
}

impl Schematics<'_> {
    /// `sources` has an entry for each node. Returns each node's problems.
    pub fn resolve(&self, nodes: &mut [Node], sources: &[Option<SchematicSource>]) -> Vec<Diagnostic> {
        let mut problems = Vec::new();
        let lock = self.lock().unwrap_or_else(|error| {
            problems.push(error);
            None
        });
        let mut files = HashMap::new();
        let mut of_node = |node: &Node, source| match source {
            &None => Ok(Arc::clone(&node.settings.schematic)),
            Some(SchematicSource::Ready(schematic)) => Ok(Arc::clone(schematic)),
            Some(SchematicSource::File(path)) => match files.entry(path).or_insert_with(|| self.read(path)) {
                File::Plain(outcome) => outcome.clone(),
                File::Template(template, memo) => {
                    Outcome::clone(&memo.get_or_run(node, || self.run(template, node, nodes)).0)
                }
            },
        };
        // All are made before any is set, so that a template sees the same `nodes` whichever node it runs for.
        let outcomes: Vec<Outcome> = nodes.iter().zip(sources).map(|(node, source)| of_node(node, source)).collect();
        for (node, outcome) in nodes.iter_mut().zip(outcomes) {
            match (outcome, &lock) {
                (Ok(schematic), None) => node.settings.schematic = schematic,
                (Ok(schematic), Some(lock)) => {
                    node.settings.schematic =
                        Arc::new(lock.pinned(&node.settings.factory, Schematic::clone(&schematic)));
                }
                (Err(errors), _) => problems.extend(errors.into_iter().map(|mut error| {
                    error.location.get_or_insert_with(|| node.location_of("schematic").clone());
                    error.node(&node.name)
                })),
            }
        }
        problems
    }

    fn lock(&self) -> Result<Option<Lock>, Diagnostic> {
        let path = Path::new(LOCK_FILE);
        (!self.tree.lacks(path)).then(|| Lock::parse(&self.tree.source(path)?)).transpose()
    }

    fn read(&self, path: &str) -> File {
        match self.tree.source(Path::new(path)) {
            Ok(source) if path.ends_with(".j2") => File::Template(source, Memo::default()),
            Ok(source) => File::Plain(schematic(path, self.opener.open(&source))),
            Err(error) => File::Plain(Err(error.into())),
        }
    }

    fn run(&self, template: &Arc<Source>, node: &Node, fleet: &[Node]) -> (Outcome, crate::template::Reads) {
        let run = self.engine.run(template, node, fleet);
        let opened = run.documents.map(|documents| Opened { documents, locked: false, text: None });
        (schematic(template.name(), opened), run.reads)
    }
}

fn schematic(name: &str, opened: Result<Opened, Diagnostic>) -> Outcome {
    let document = opened?.into_single()?.ok_or_else(|| {
        Diagnostic::error(Code::SCHEMATIC, format!("{name} is empty"))
            .help("the empty schematic is `customization: {}`")
    })?;
    Schematic::from_node(&document).map(Arc::new)
}
