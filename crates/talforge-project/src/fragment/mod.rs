//! A fragment: one file of a layer, read once and turned into a patch once for each release.

mod guard;
mod layers;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use talforge_config::render::Draft;
use talforge_config::{Code, Config, Diagnostic, Diagnostics, Patch, Source, yaml};
use talforge_fs::with_slashes;
use talforge_secrets::sops;

pub(crate) use layers::{DEFAULT_ROOT, Known, Layers};

use self::guard::Guard;
use crate::sealed::{Opened, SecretTexts};
use crate::template::{Memo, Reads};
use crate::{Node, Project};

/// How a fragment becomes a patch, which the ending of its name decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// YAML or JSON that is taken as it is, once it is decrypted.
    Plain,
    /// Ends in `.j2`, and is run for each node.
    Template,
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let (name, format) = name.strip_suffix(".j2").map_or((&*name, Self::Plain), |name| (name, Self::Template));
        [".yaml", ".yml", ".json"].iter().any(|extension| name.ends_with(extension)).then_some(format)
    }
}

/// A file in a layer. Nothing is read until a node needs it, so rendering one node does not pay for the fleet.
pub struct Fragment {
    path: PathBuf,
    name: String,
    format: Format,
    contents: OnceLock<Result<Contents, Diagnostics>>,
    patches: Memo<Prepared>,
}

struct Contents {
    source: Arc<Source>,
    guards: Vec<Guard>,
    /// Set for an encrypted file, which is decrypted only if its clear guards let it reach a node.
    decrypted: Option<OnceLock<Result<Decrypted, Diagnostics>>>,
}

struct Decrypted {
    opened: Opened,
    guards: Vec<Guard>,
}

/// A fragment, ready to be merged into a config.
pub(crate) enum Prepared {
    Patch(Patch),
    /// The first fragment of a node without a base, and the warnings from reading it.
    Whole(Config, Vec<Diagnostic>),
    /// For lack of a key.
    Skipped(Diagnostic),
    Failed(Diagnostics),
}

impl Prepared {
    pub fn apply_to(&self, draft: &mut Draft) {
        match self {
            Self::Patch(patch) => draft.apply(patch),
            Self::Whole(config, warnings) => {
                draft.replace(config.clone());
                draft.findings.extend_from_slice(warnings);
            }
            Self::Skipped(warning) => draft.findings.push(warning.clone()),
            Self::Failed(errors) => draft.findings.extend_from_slice(errors),
        }
    }
}

impl Fragment {
    fn new(path: PathBuf, format: Format) -> Self {
        Self { name: with_slashes(&path), path, format, contents: OnceLock::new(), patches: Memo::default() }
    }

    /// From the project's folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The path as messages and locations spell it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Known from the name, without reading the file.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The file as it is on disk, so still encrypted if it is.
    pub fn source(&self, project: &Project) -> Result<&Arc<Source>, Diagnostics> {
        self.contents(project).as_ref().map(|contents| &contents.source).map_err(Clone::clone)
    }

    /// What a template gives for a node. None for another fragment, or if it fails.
    pub fn output(&self, project: &Project, node: &Node) -> Option<Vec<yaml::Node>> {
        if self.format != Format::Template {
            return None;
        }
        let contents = self.contents(project).as_ref().ok()?;
        let clear = contents.decrypt(project).and_then(|result| result.as_ref().ok()?.opened.text.as_ref());
        project.engine.run(clear.unwrap_or(&contents.source), node, &project.nodes).documents.ok()
    }

    fn contents(&self, project: &Project) -> &Result<Contents, Diagnostics> {
        self.contents.get_or_init(|| {
            let source = project.tree.source(&self.path)?;
            let guards = guard::parse(&source)?;
            Ok(Contents { guards, decrypted: sops::is_encrypted(&source).then(OnceLock::new), source })
        })
    }

    /// Whether its guards hold. A fragment that cannot be read reaches every node of its layer, as an error.
    pub(crate) fn reaches(&self, project: &Project, node: &Node) -> bool {
        let hold = |guards: &[Guard]| guards.iter().all(|guard| guard.holds(&node.settings));
        let Ok(contents) = self.contents(project) else { return true };
        hold(&contents.guards)
            && contents.decrypt(project).and_then(|d| d.as_ref().ok()).is_none_or(|d| hold(&d.guards))
    }

    /// The patch for `node`, and whether other nodes may get the very same one. Without `shared` it is not kept, since
    /// a layer for one node would only fill memory.
    pub(crate) fn prepare(&self, project: &Project, node: &Node, shared: bool) -> (Arc<Prepared>, bool) {
        let is_whole =
            !node.settings.base && project.fragments_of(node).first().is_some_and(|first| first.path == self.path);
        let run = || {
            let mut reads = Reads::default();
            (self.patch(project, node, is_whole, &mut reads).unwrap_or_else(Prepared::Failed), reads)
        };
        // What is kept is a patch, which the same file may be for another node.
        if shared && !is_whole { self.patches.get_or_run(node, run) } else { (Arc::new(run().0), false) }
    }

    fn patch(
        &self,
        project: &Project,
        node: &Node,
        is_whole: bool,
        reads: &mut Reads,
    ) -> Result<Prepared, Diagnostics> {
        let contents = self.contents(project).as_ref().map_err(Clone::clone)?;
        let (source, release) = (&contents.source, &node.settings.talos);
        let decrypted = contents.decrypt(project).map(|result| result.as_ref().map_err(Clone::clone)).transpose()?;
        let references = &project.opener.references;
        let documents = match (decrypted.map(|decrypted| &decrypted.opened), self.format) {
            (None, Format::Plain) => Patch::trees(source, release),
            (Some(opened), _) if opened.locked => return Ok(skipped(source, "there is no key to decrypt it")),
            (Some(opened), Format::Plain) => Ok(opened.documents.clone()),
            (opened, Format::Template) => {
                let text = opened.and_then(|opened| opened.text.as_ref()).unwrap_or(source);
                let run = project.engine.run(text, node, &project.nodes);
                *reads = run.reads;
                // A loop or condition easily leaves a `---` with nothing after it, which older releases refuse.
                run.documents.map(|nodes| nodes.into_iter().filter(|node| !node.is_null()).collect())
            }
        };
        let mut has_placeholder = reads.placeholder;
        let patch = documents.map_err(Diagnostics::from).and_then(|mut documents| {
            has_placeholder |= references.fill(&mut documents)? && references.are_left_out();
            if is_whole {
                return Config::from_nodes(&documents, release).map(|(config, found)| Prepared::Whole(config, found));
            }
            Patch::from_nodes(documents, release).map(Prepared::Patch)
        });
        let is_excused =
            |error: &Diagnostic| may_come_from_placeholder(error) || reads.guess && error.is(Code::TEMPLATE_UNDEFINED);
        match patch {
            Err(errors) if has_placeholder && errors.iter().all(is_excused) => {
                Ok(skipped(source, "it needs the real value of a secret"))
            }
            patch => patch,
        }
    }

    /// None unless the file is encrypted, and a node has needed it.
    fn opened(&self) -> Option<&Opened> {
        let decrypted = self.contents.get()?.as_ref().ok()?.decrypted.as_ref()?.get()?;
        decrypted.as_ref().ok().map(|decrypted| &decrypted.opened)
    }

    /// Whether a node has needed it and there was no key.
    pub(crate) fn is_locked(&self) -> bool {
        self.opened().is_some_and(|opened| opened.locked)
    }

    pub(crate) fn add_secrets(&self, secrets: &mut SecretTexts) {
        let Some(opened) = self.opened().filter(|opened| !opened.locked) else { return };
        for document in &opened.documents {
            secrets.add_values(document);
        }
    }
}

impl Contents {
    /// None if the file is not encrypted.
    fn decrypt(&self, project: &Project) -> Option<&Result<Decrypted, Diagnostics>> {
        Some(self.decrypted.as_ref()?.get_or_init(|| {
            let mut opened = project.opener.open(&self.source)?;
            // The sops program encrypts comments, guards among them.
            let guards = opened.text.as_ref().map(guard::parse).transpose()?.unwrap_or_default();
            // Only a template is run from its text, which may be megabytes.
            if !self.source.name().ends_with(".j2") {
                opened.text = None;
            }
            Ok(Decrypted { opened, guards })
        }))
    }
}

/// A placeholder is no base64, address or number, so a template or field that needs one fails where the real value
/// would not.
fn may_come_from_placeholder(error: &Diagnostic) -> bool {
    error.is(Code::TEMPLATE_VALUE) || error.location.as_ref().is_some_and(|location| location.source.is_secret())
}

fn skipped(source: &Arc<Source>, why: &str) -> Prepared {
    let message = format!("{} is skipped, because {why}; the result is partial", source.name());
    Prepared::Skipped(Diagnostic::warning(Code::FRAGMENT_SKIPPED, message))
}
