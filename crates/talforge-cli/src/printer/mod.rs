//! The one way out to standard output and standard error.
//!
//! All that passes here has the secrets of every loaded project masked, so no command has to remember that. The
//! exception is asked for by name: [`Printer::reveal`]. `clippy.toml` keeps other modules from the two streams.

#![allow(clippy::disallowed_methods, reason = "this is the printer")]

mod annotation;
mod aside;
mod diagnostic;
mod download;
mod json;
mod log;
mod plan;
mod progress;
pub mod style;
mod table;
mod tally;

use std::fmt::Display;
use std::io::{self, IsTerminal, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context as _;
use indicatif::MultiProgress;
use serde::Serialize;
use talforge_config::{Diagnostic, Diagnostics, Redactor};
use talforge_ops::Event;
use talforge_project::Project;

pub use self::annotation::{Annotation, Format, Root};
use self::aside::Aside;
pub use self::aside::Kept;
pub use self::diagnostic::{names, printable};
use self::download::Download;
pub use self::json::JsonDiagnostic;
pub use self::plan::seal;
use self::progress::Progress;
pub use self::table::table;

/// After this many findings, the rest are told without the lines that they point at.
const QUOTED_FINDINGS: usize = 100;
const CANNOT_WRITE: &str = "cannot write to standard output";

pub struct Printer {
    is_json: bool,
    is_verbose: bool,
    /// Takes what would go to the two streams.
    aside: Option<Aside>,
    has_written: AtomicBool,
    /// See [`Self::keep_for_annotations`].
    is_annotating: AtomicBool,
    secrets: Mutex<KnownSecrets>,
    /// The live lines at the bottom of a terminal. Whatever is printed has to move them aside.
    bars: MultiProgress,
    progress: Mutex<Progress>,
    download: Mutex<Download>,
}

#[derive(Default)]
struct KnownSecrets {
    projects: Vec<Arc<Project>>,
    redactor: Redactor,
}

impl Printer {
    pub fn new(is_json: bool, is_verbose: bool) -> Self {
        let (has_written, is_annotating, secrets, bars, progress, download) = Default::default();
        Self { is_json, is_verbose, aside: None, has_written, is_annotating, secrets, bars, progress, download }
    }

    pub fn is_json(&self) -> bool {
        self.is_json
    }

    pub fn is_verbose(&self) -> bool {
        self.is_verbose
    }

    /// Whether standard output has any of a result, after which a second JSON document would spoil it.
    pub fn has_written(&self) -> bool {
        self.has_written.load(Ordering::Relaxed)
    }

    pub fn prints_to_terminal(&self) -> bool {
        io::stdout().is_terminal()
    }

    /// Wipes the screen for a result that takes the place of the last. False if standard output is no screen.
    pub fn clear_screen(&self) -> anyhow::Result<bool> {
        let is_screen = self.prints_to_terminal() && has_cursor() && !self.is_json;
        if is_screen {
            self.reveal("\x1b[H\x1b[2J")?;
        }
        Ok(is_screen)
    }

    /// Writes a result for people, which may have colours. Beside JSON or annotations it goes to standard error.
    pub fn print(&self, text: impl AsRef<str>) -> anyhow::Result<()> {
        if self.is_json || self.is_annotating.load(Ordering::Relaxed) {
            self.say(text.as_ref().trim_end());
            return Ok(());
        }
        let text = self.redact(text.as_ref());
        if let Some(aside) = &self.aside {
            aside.kept().result += &text;
            return Ok(());
        }
        let mut out = anstream::stdout().lock();
        out.write_all(text.as_bytes()).and_then(|()| out.flush()).context(CANNOT_WRITE)
    }

    /// Writes a result for programs. See [`json::redact`] for what stays readable.
    pub fn print_json(&self, value: &impl Serialize) -> anyhow::Result<()> {
        self.reveal(format!("{:#}\n", self.redact_json(serde_json::to_value(value)?)))
    }

    /// As [`Self::print_json`] on one line, for a command that prints several.
    pub fn print_json_line(&self, value: &impl Serialize) -> anyhow::Result<()> {
        self.reveal(format!("{}\n", self.redact_json(serde_json::to_value(value)?)))
    }

    /// Writes to standard output with nothing masked. It is for what the command exists to hand over: a config, a
    /// key, or a URL or address that a script passes on.
    pub fn reveal(&self, data: impl AsRef<[u8]>) -> anyhow::Result<()> {
        self.reveal_stream(&mut data.as_ref())
    }

    /// As [`Self::reveal`], in JSON.
    pub fn reveal_json(&self, value: &impl Serialize) -> anyhow::Result<()> {
        self.reveal(format!("{:#}\n", serde_json::to_value(value)?))
    }

    /// As [`Self::reveal`], for more than fits in memory.
    pub fn reveal_stream(&self, data: &mut dyn Read) -> anyhow::Result<()> {
        self.has_written.store(true, Ordering::Relaxed);
        if let Some(aside) = &self.aside {
            return data.read_to_string(&mut aside.kept().result).map(drop).context(CANNOT_WRITE);
        }
        let mut out = io::stdout().lock();
        io::copy(data, &mut out).and_then(|_| out.flush()).context(CANNOT_WRITE)
    }

    /// Writes a line of progress or advice to standard error.
    pub fn say(&self, message: impl Display) {
        self.tell(&format!("{message}\n"));
    }

    /// Writes findings to standard error, each with the line that it points at.
    pub fn report(&self, findings: &[Diagnostic]) {
        let findings = self.redact_findings(findings);
        let (first, rest) = findings.split_at(findings.len().min(QUOTED_FINDINGS));
        let texts = first.iter().map(diagnostic::text).chain(rest.iter().map(diagnostic::brief));
        self.tell(&texts.map(|text| text + "\n").collect::<String>());
    }

    /// Findings as a part of a JSON result.
    pub fn diagnostics(&self, findings: &[Diagnostic]) -> Vec<JsonDiagnostic> {
        self.redact_findings(findings).iter().map(JsonDiagnostic::of).collect()
    }

    /// Gives the line that the user types. `None` if there is no terminal to ask on.
    pub fn prompt(&self, question: &str) -> Option<String> {
        if !io::stdin().is_terminal() {
            return None;
        }
        self.tell(question);
        // What cannot be read is no yes.
        Some(io::stdin().lines().next().and_then(Result::ok).unwrap_or_default())
    }

    /// As [`Self::prompt`], for a question whose answer is no unless it is yes.
    pub fn confirm(&self, question: &str) -> Option<bool> {
        self.prompt(&format!("{question} [y/N] ")).map(|answer| plan::is_yes(&answer))
    }

    /// Takes what an operation has to say.
    pub fn show(&self, event: Event) {
        match event {
            Event::Loaded(project) => self.learn(project),
            Event::Findings(findings) => self.report(findings),
            Event::Note(line) => self.say(line),
            Event::Preparing(names) => *lock(&self.progress) = Progress::of(names),
            Event::Executing(plan) if plan.stages.is_empty() => {}
            Event::Executing(plan) => lock(&self.progress).begin(self, plan),
            Event::Idle => lock(&self.progress).clear(),
            Event::Rollout(event) => lock(&self.progress).show(self, event),
            Event::Image(event) => lock(&self.download).show(self, event),
        }
    }

    fn learn(&self, project: &Arc<Project>) {
        let projects = &mut lock(&self.secrets).projects;
        if !projects.iter().any(|known| Arc::ptr_eq(known, project)) {
            projects.push(project.clone());
        }
        if let Some(aside) = &self.aside {
            aside.teach_the_log(project);
        }
    }

    fn tell(&self, text: &str) {
        if text.is_empty() {
            return;
        }
        let text = self.redact(text);
        if let Some(aside) = &self.aside {
            return aside.kept().messages.push_str(&text);
        }
        let text = if self.is_annotating.load(Ordering::Relaxed) { annotation::without_commands(&text) } else { text };
        // With standard error closed there is nobody left to tell.
        let _ = self.bars.suspend(|| anstream::stderr().write_all(text.as_bytes()));
    }

    pub fn redact(&self, text: &str) -> String {
        self.known_secrets().redactor.text(text).into_owned()
    }

    fn redact_json(&self, mut value: serde_json::Value) -> serde_json::Value {
        json::redact(&mut value, &self.known_secrets().redactor);
        value
    }

    /// Before they are laid out: a line that is cut to fit could show a part of a secret, which nothing would match.
    fn redact_findings(&self, findings: &[Diagnostic]) -> Diagnostics {
        let mut findings: Diagnostics = findings.to_vec().into();
        // It quotes a fragment, so it comes before the masking.
        findings.iter_mut().for_each(talforge_migrate::suggest_new_form);
        lock(&self.secrets).projects.iter().fold(findings, |findings, project| project.redact(findings))
    }

    /// A project reads its files on first use, and its templates go on making secrets, so it is asked each time.
    fn known_secrets(&self) -> MutexGuard<'_, KnownSecrets> {
        let mut known = lock(&self.secrets);
        let KnownSecrets { projects, redactor } = &mut *known;
        for project in projects {
            project.teach(redactor);
        }
        known
    }
}

/// Whether the terminal can write over what it has written.
fn has_cursor() -> bool {
    std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

/// A panic in another thread must not keep its message, or any other, from being printed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
