//! What every command gets: the global flags, the printer and the project. And how a command ends.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context as _;
use serde::Serialize;
use talforge_config::{Diagnostics, Source, count, limits};
use talforge_ops::{Error, Ops, diagnostics_of};
use talforge_project::{Options, Project};
use tokio::runtime::Builder;

use crate::cli::Global;
use crate::flags::{Review, StoreArgs};
use crate::printer::{JsonDiagnostic, Printer};

/// How a command ended. Scripts rely on the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// The command has already said why.
    Failed = 1,
    Usage = 2,
    Differences = 3,
    /// Stopped as asked, with work left.
    Paused = 4,
    /// As a shell reports a program that Ctrl-C has ended.
    Interrupted = 130,
}

pub type Outcome = anyhow::Result<Exit>;

#[derive(Clone)]
pub struct Context {
    pub out: Arc<Printer>,
    ops: Ops,
    /// Where the work runs beside other work: its share of the connections that the process may keep open.
    connections: Option<usize>,
}

/// What `--json` gives for a command that failed before it had a result of its own.
#[derive(Serialize)]
struct Failed {
    ok: bool,
    diagnostics: Vec<JsonDiagnostic>,
}

/// A mistake in the command line that only the project reveals. Like clap's own, it gives exit status 2.
pub fn usage(message: impl Into<String>) -> anyhow::Error {
    Error::Usage(message.into()).into()
}

/// A file, or standard input for `-`.
pub fn read_input(file: &Path) -> anyhow::Result<Arc<Source>> {
    if file != Path::new("-") {
        return Ok(talforge_fs::read(file)?);
    }
    let mut bytes = Vec::new();
    let mut input = std::io::stdin().take(limits::FILE_BYTES as u64 + 1);
    input.read_to_end(&mut bytes).context("cannot read standard input")?;
    Ok(Source::from_bytes("standard input", &bytes)?)
}

impl Context {
    pub fn new(global: Global) -> Self {
        let out = Arc::new(Printer::new(global.json, global.verbose > 0));
        out.start_log(global.verbose);
        Self::with(out, global.directory, None)
    }

    /// For work on another thread, whose output is kept until it is asked for.
    pub fn aside(&self, directory: PathBuf, connections: usize) -> Self {
        Self::with(Arc::new(self.out.aside()), directory, Some(connections))
    }

    pub fn connections(&self) -> Option<usize> {
        self.connections
    }

    fn with(out: Arc<Printer>, dir: PathBuf, connections: Option<usize>) -> Self {
        let (approver, listener) = (out.clone(), out.clone());
        let sink = Arc::new(move |event: talforge_ops::Event| listener.show(event));
        Self { out, ops: Ops { dir, store: StoreArgs::default().options(), approver, sink }, connections }
    }

    pub fn directory(&self) -> &Path {
        &self.ops.dir
    }

    /// The operations on the project, which ask and tell through the printer.
    pub fn ops(&self) -> &Ops {
        &self.ops
    }

    /// As [`Self::ops`], for a command that has flags for the factory and the cache.
    pub fn ops_with(&self, store: &StoreArgs) -> Ops {
        Ops { store: store.options(), ..self.ops.clone() }
    }

    /// The only way to a project, since it also tells the printer whose secrets to mask.
    pub fn project(&self) -> Result<Arc<Project>, Diagnostics> {
        self.ops.load(Options::default())
    }

    /// The project for a command that only reviews it, and so can do without decryption keys.
    pub fn keyless_project(&self) -> Result<Arc<Project>, Diagnostics> {
        self.ops.load(Options::REVIEW)
    }

    /// As [`Self::keyless_project`], for a command that has `--resolve`.
    pub fn project_for(&self, review: Review) -> Result<Arc<Project>, Diagnostics> {
        self.ops.load(Options { resolve: review.resolve, ..Options::REVIEW })
    }

    /// Only commands that dial pay for a runtime. It has threads of its own, so a Lease is renewed while this one
    /// waits for an answer at the terminal.
    pub fn block_on<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let mut result = None;
        run_to_its_end(Box::pin(async { result = Some(work.await) }), self.connections.is_some())?;
        result.context("the work did not end")?
    }

    pub fn finish(&self, outcome: Outcome) -> ExitCode {
        ExitCode::from(outcome.unwrap_or_else(|error| self.fail(&error)) as u8)
    }

    /// Tells of an error that ends the work.
    pub fn fail(&self, error: &anyhow::Error) -> Exit {
        let findings = diagnostics_of(&**error);
        self.out.report(&findings);
        if let errors @ 2.. = findings.iter().filter(|finding| finding.is_error()).count() {
            self.out.say(count(errors, "error"));
        }
        if self.out.is_json() && !self.out.has_written() {
            // The error has been told, and a second one about this would only hide it.
            let _ = self.out.print_json(&Failed { ok: false, diagnostics: self.out.diagnostics(&findings) });
        }
        if matches!(error.downcast_ref(), Some(Error::Usage(_))) { Exit::Usage } else { Exit::Failed }
    }
}

/// Not generic, so that tokio's scheduler is compiled once and not for each command. Work that is set aside has a thread
/// already, and starts no more.
fn run_to_its_end(work: Pin<Box<dyn Future<Output = ()> + '_>>, is_aside: bool) -> anyhow::Result<()> {
    let mut runtime = if is_aside { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    runtime.enable_all().build().context("cannot start the async runtime")?.block_on(work);
    Ok(())
}
