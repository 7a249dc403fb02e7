//! `--recursive`: one command on every project under a folder, side by side.
//!
//! Each project gets a thread and a printer of its own. So a slow key service or a silent cluster holds up no other, and
//! all that a project says is masked as it would be if it ran alone.

mod find;
mod watch;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use serde::Serialize;
use serde_json::Value;

use self::find::Found;
pub use self::watch::watch;
use crate::context::{Context, Exit, Outcome};
use crate::printer::style::{BOLD, DIM};
use crate::printer::{Kept, Printer};

/// How many projects run at once: of a command that mostly waits for clusters, and of one that mostly computes.
const LIVE_AT_ONCE: usize = 64;
const OFFLINE_AT_ONCE: usize = 8;
/// How long rows wait for an earlier project's cluster, so that they come in order as a rule.
const PATIENCE: Duration = Duration::from_secs(1);
/// What a project may open beside its connections to workers: control planes, Kubernetes, files, pipes and its runtime.
const OTHER_FILES: usize = 32;
const WANTED_FILES: u64 = 16_384;
const USUAL_FILES: u64 = 1024;
/// That of a main thread, which the limits on templates are set for.
const STACK_BYTES: usize = 8 << 20;

/// How a command went on one project.
#[derive(PartialEq)]
pub struct Row {
    pub exit: Exit,
    /// One word, for people and scripts.
    pub result: &'static str,
    pub summary: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Offline,
    /// As `Offline`, for a result in Markdown.
    Markdown,
    /// It dials.
    Live,
}

/// All that came of one project, masked.
#[derive(PartialEq)]
struct Report {
    /// The cluster's, if the project could be loaded.
    name: Option<String>,
    row: Row,
    kept: Kept,
}

#[derive(Serialize)]
struct Json<'a> {
    ok: bool,
    projects: Vec<JsonProject<'a>>,
}

#[derive(Serialize)]
struct JsonProject<'a> {
    path: &'a str,
    name: Option<&'a str>,
    exit: u8,
    result: &'static str,
    summary: &'a str,
    /// What the command prints for this project alone.
    output: Value,
}

/// Prints a row for each project, and then whatever else each has printed.
pub fn run(context: &Context, kind: Kind, work: &(dyn Fn(&Context) -> anyhow::Result<Row> + Sync)) -> Outcome {
    let (out, projects, files) = (&*context.out, find::projects(context.directory())?, open_files());
    let most = if kind == Kind::Live { LIVE_AT_ONCE } else { OFFLINE_AT_ONCE };
    let at_once = projects.len().min(most).min(files / (2 * OTHER_FILES)).max(1);
    let (next, (sender, receiver)) = (AtomicUsize::new(0), mpsc::channel());
    let reports = thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, at_once) {
            let (next, projects) = (&next, &projects);
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || {
                let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                indexes.take_while(|&index| index < projects.len()).try_for_each(|index| {
                    let aside = context.aside(projects[index].directory.clone(), share(files, at_once));
                    sender.send((index, Report::of(&aside, &projects[index], work))).ok()
                })
            })?;
        }
        print_rows(out, kind, &projects, receiver)
    })?;

    for (project, Report { kept, .. }) in projects.iter().zip(&reports) {
        if !out.is_json() && !kept.result.is_empty() {
            let mark = if kind == Kind::Markdown { "# " } else { "" };
            out.print(format!("\n{BOLD}{mark}{}{BOLD:#}\n\n{}", project.path, kept.result))?;
        }
        if !kept.messages.is_empty() {
            out.say(format_args!("\n{BOLD}In {}:{BOLD:#}\n{}", project.path, kept.messages.trim_end()));
        }
    }
    let exit = worst(reports.iter().map(|report| report.row.exit));
    if out.is_json() {
        let projects = projects.iter().zip(&reports).map(|(project, report)| report.json(project)).collect();
        // Each part is masked already, by its own project.
        out.reveal_json(&Json { ok: exit != Exit::Failed, projects })?;
    }
    Ok(exit)
}

/// Gives the reports in the order of the projects, once all have come.
fn print_rows(
    out: &Printer,
    kind: Kind,
    projects: &[Found],
    receiver: Receiver<(usize, Report)>,
) -> anyhow::Result<Vec<Report>> {
    let table = Table::of(kind, projects);
    let print = |line: String| if out.is_json() { Ok(()) } else { out.print(line) };
    print(table.heading())?;
    let mut reports: Vec<Option<Report>> = projects.iter().map(|_| None).collect();
    let (mut is_printed, started) = (vec![false; projects.len()], Instant::now());
    loop {
        match receiver.recv_timeout(PATIENCE / 10) {
            Ok((index, report)) => reports[index] = Some(report),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(reports.into_iter().flatten().collect()),
        }
        let keeps_order = kind != Kind::Live || started.elapsed() < PATIENCE;
        for ((project, report), is_printed) in projects.iter().zip(&reports).zip(&mut is_printed) {
            match report {
                None if keeps_order => break,
                Some(report) if !std::mem::replace(is_printed, true) => print(table.row(project, Some(report)))?,
                _ => {}
            }
        }
    }
}

impl Report {
    fn of(aside: &Context, project: &Found, work: &dyn Fn(&Context) -> anyhow::Result<Row>) -> Self {
        let outcome = match &project.problem {
            Some(problem) => Err(anyhow!("{problem}")),
            None => {
                catch_unwind(AssertUnwindSafe(|| work(aside))).unwrap_or_else(|_| Err(anyhow!("talforge has a bug")))
            }
        };
        let mut row = outcome.unwrap_or_else(|error| {
            let errors = talforge_ops::diagnostics_of(&*error).iter().filter(|finding| finding.is_error()).count();
            Row { exit: aside.fail(&error), result: "failed", summary: talforge_config::count(errors, "error") }
        });
        row.summary = aside.out.redact(&row.summary);
        let name = aside.out.project().map(|project| aside.out.redact(&project.name));
        Self { name, row, kept: aside.out.take_kept() }
    }

    fn json<'a>(&'a self, project: &'a Found) -> JsonProject<'a> {
        let Row { exit, result, summary } = &self.row;
        let output = serde_json::from_str(&self.kept.result).unwrap_or_default();
        JsonProject { path: &project.path, name: self.name.as_deref(), exit: *exit as u8, result, summary, output }
    }
}

/// Its rows are printed as they come, so only the width of the paths is known beforehand.
struct Table {
    kind: Kind,
    width: usize,
}

impl Table {
    fn of(kind: Kind, projects: &[Found]) -> Self {
        Self {
            kind,
            width: projects.iter().map(|project| project.path.chars().count()).fold("PROJECT".len(), usize::max),
        }
    }

    fn heading(&self) -> String {
        match self.kind {
            Kind::Markdown => "| Project | Result | Summary |\n|---|---|---|\n".to_owned(),
            _ => format!("{DIM}{}{DIM:#}\n", self.line(["PROJECT", "RESULT", "SUMMARY"])),
        }
    }

    fn row(&self, project: &Found, report: Option<&Report>) -> String {
        let Some(Report { name, row, .. }) = report else { return self.line([&project.path, "-", ""]) + "\n" };
        let name = name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        self.line([&project.path, row.result, &(name + &row.summary)]) + "\n"
    }

    fn line(&self, cells: [&str; 3]) -> String {
        let [path, result, summary] = cells;
        match self.kind {
            Kind::Markdown => format!("| {} |", cells.map(|cell| cell.replace('|', "\\|")).join(" | ")),
            _ => format!("{path:0$}  {result:7}  {summary}", self.width).trim_end().to_owned(),
        }
    }
}

/// A failure outweighs differences, since the project that failed may have some too.
fn worst(exits: impl Iterator<Item = Exit>) -> Exit {
    exits.fold(Exit::Done, |worst, exit| match (worst, exit) {
        (worst, Exit::Done) => worst,
        (Exit::Done | Exit::Differences, Exit::Differences) => Exit::Differences,
        _ => Exit::Failed,
    })
}

/// How many files the process may open, once it has asked for more.
fn open_files() -> usize {
    rlimit::increase_nofile_limit(WANTED_FILES).unwrap_or(USUAL_FILES).min(WANTED_FILES) as usize
}

/// The connections to workers that each project may keep open. One pool for all would be filled by silent clusters.
fn share(files: usize, projects: usize) -> usize {
    (files / projects).saturating_sub(OTHER_FILES).max(1)
}
