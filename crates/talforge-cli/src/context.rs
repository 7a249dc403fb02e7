//! What every command needs: the global flags, the two output streams and the exit status.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context as _;
use talforge_config::{Diagnostic, Diagnostics};
use talforge_project::{Options, Project};

use crate::cli::Global;
use crate::report;

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// The command has already said why.
    Failed = 1,
    Usage = 2,
    Differences = 3,
}

pub type Outcome = anyhow::Result<Exit>;

pub struct Context {
    global: Global,
    has_written: AtomicBool,
}

impl Context {
    pub fn new(global: Global) -> Self {
        Self { global, has_written: AtomicBool::new(false) }
    }

    pub fn directory(&self) -> &Path {
        &self.global.directory
    }

    pub fn json(&self) -> bool {
        self.global.json
    }

    pub fn project(&self) -> Result<Project, Diagnostics> {
        Project::load(self.directory(), Options::default())
    }

    /// The project for a command that only reviews it, and so can do without decryption keys.
    pub fn keyless_project(&self) -> Result<Project, Diagnostics> {
        Project::load(self.directory(), Options { keyless: true })
    }

    /// Writes data to standard output.
    pub fn write(&self, data: impl AsRef<[u8]>) -> anyhow::Result<()> {
        self.has_written.store(true, Ordering::Relaxed);
        let mut out = io::stdout().lock();
        out.write_all(data.as_ref()).and_then(|()| out.flush()).context("cannot write to standard output")
    }

    pub fn write_json(&self, value: &impl serde::Serialize) -> anyhow::Result<()> {
        self.write(serde_json::to_string_pretty(value)? + "\n")
    }

    /// Writes a line of progress or advice to standard error.
    pub fn say(&self, message: impl Display) {
        // With standard error closed there is nobody left to tell.
        let _ = writeln!(anstream::stderr(), "{message}");
    }

    /// Writes findings to standard error, each with the line that it points at.
    pub fn report(&self, findings: &[Diagnostic]) {
        let (first, rest) = findings.split_at(findings.len().min(report::QUOTED));
        first.iter().for_each(|finding| self.say(report::text(finding)));
        rest.iter().for_each(|finding| self.say(report::brief(finding)));
    }

    pub fn block_on<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        tokio::runtime::Runtime::new().context("cannot start the async runtime")?.block_on(work)
    }

    pub fn finish(&self, outcome: Outcome) -> ExitCode {
        ExitCode::from(outcome.unwrap_or_else(|error| self.fail(&error)) as u8)
    }

    fn fail(&self, error: &anyhow::Error) -> Exit {
        let findings = report::diagnostics_of(error);
        self.report(&findings);
        if let errors @ 2.. = findings.iter().filter(|finding| finding.is_error()).count() {
            self.say(report::count(errors, "error"));
        }
        if self.json() && !self.has_written.load(Ordering::Relaxed) {
            // The error has been told, and a second one about this would only hide it.
            let _ = self.write_json(&serde_json::json!({"ok": false, "diagnostics": report::json(&findings)}));
        }
        if error.is::<report::Usage>() { Exit::Usage } else { Exit::Failed }
    }
}
