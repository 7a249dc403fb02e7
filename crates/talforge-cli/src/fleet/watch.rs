//! `status --watch`: looking again and again, at one project or at many.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use talforge_project::Project;
use tokio::sync::mpsc::{self, UnboundedSender};

use super::find::{self, Found, is_hidden};
use super::{Kind, Report, Row, STACK_BYTES, Table, open_files, share, worst};
use crate::context::{Context, Exit, Outcome};
use crate::printer::Printer;
use crate::signal::stop_signal;

/// Some file systems round the time of a change down by this much.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// One look. It gets the project as the last look read it, unless a file has changed since.
type Look = dyn Fn(&Context, Option<Arc<Project>>) -> anyhow::Result<Row> + Send + Sync;

/// Prints each result that differs from the one before, until a signal comes. It ends as the last looks did.
pub fn watch(context: &Context, recursive: bool, interval: Duration, look: Arc<Look>) -> Outcome {
    let projects: Arc<[Found]> = if recursive {
        find::projects(context.directory())?.into()
    } else {
        [Found { directory: context.directory().to_owned(), path: String::new(), problem: None }].into()
    };
    let (connections, (sender, mut receiver)) = (share(open_files(), projects.len()), mpsc::unbounded_channel());
    let mut reports: Vec<Option<Report>> = projects.iter().map(|_| None).collect();
    context.block_on(async {
        let mut stopped = std::pin::pin!(stop_signal()?);
        for index in 0..projects.len() {
            let (context, look, sender) = (context.clone(), look.clone(), sender.clone());
            let watcher = Watcher { context, projects: projects.clone(), index, connections, interval };
            // Nothing waits for it: it changes nothing, and may be waiting for a silent cluster.
            thread::Builder::new().stack_size(STACK_BYTES).spawn(move || watcher.run(&*look, &sender))?;
        }
        loop {
            let (index, report) = tokio::select! {
                () = &mut stopped => break,
                Some(next) = receiver.recv() => next,
            };
            // A project that was never read is a mistake in the command. Later it is an edit that is under way.
            let is_mistake = !recursive && reports[index].is_none() && report.row.result == "failed";
            if reports[index].as_ref() != Some(&report) {
                reports[index] = Some(report);
                show(&context.out, recursive.then_some(&*projects), &reports, index)?;
            }
            if is_mistake {
                break;
            }
        }
        Ok(worst(reports.iter().map(|report| report.as_ref().map_or(Exit::Failed, |report| report.row.exit))))
    })
}

fn show(out: &Printer, fleet: Option<&[Found]>, reports: &[Option<Report>], changed: usize) -> anyhow::Result<()> {
    let Some(report) = &reports[changed] else { return Ok(()) };
    let is_screen = out.clear_screen()?;
    match fleet {
        Some(projects) if out.is_json() => {
            out.reveal(serde_json::to_string(&report.json(&projects[changed]))? + "\n")?
        }
        None if out.is_json() => out.reveal(format!("{}\n", report.kept.result.parse::<serde_json::Value>()?))?,
        Some(projects) if is_screen => {
            let table = Table::of(Kind::Live, projects);
            let rows = projects.iter().zip(reports).map(|(project, report)| table.row(project, report.as_ref()));
            out.print(table.heading() + &rows.collect::<String>())?;
        }
        Some(projects) => out.print(Table::of(Kind::Live, projects).row(&projects[changed], Some(report)))?,
        None => out.print(format!("{}\n", report.kept.result))?,
    }
    // A screen has been wiped of what the others said.
    for (index, report) in reports.iter().enumerate().filter(|(index, _)| is_screen || *index == changed) {
        let Some(Report { kept, .. }) = report.as_ref().filter(|report| !report.kept.messages.is_empty()) else {
            continue;
        };
        let place = fleet.map(|projects| format!("In {}:\n", projects[index].path)).unwrap_or_default();
        out.say(format_args!("{place}{}", kept.messages.trim_end()));
    }
    Ok(())
}

/// Looks at one project, at its own pace.
struct Watcher {
    context: Context,
    projects: Arc<[Found]>,
    index: usize,
    connections: usize,
    interval: Duration,
}

impl Watcher {
    fn run(&self, look: &Look, sender: &UnboundedSender<(usize, Report)>) {
        let found = &self.projects[self.index];
        // Reading a project may cost a call to a key service or a touch of a hardware key, so that is not done for each look.
        let (mut project, mut read_at): (Option<Arc<Project>>, _) = (None, SystemTime::now());
        loop {
            project.take_if(|project| has_changed(project, read_at - CLOCK_SLACK));
            if project.is_none() {
                read_at = SystemTime::now();
            }
            let aside = self.context.aside(found.directory.clone(), self.connections);
            let report = Report::of(&aside, found, &|aside| look(aside, project.clone()));
            project = aside.out.project();
            if sender.send((self.index, report)).is_err() {
                return;
            }
            thread::sleep(self.interval);
        }
    }
}

fn has_changed(project: &Project, since: SystemTime) -> bool {
    let shared = project.roots.iter().map(|root| root.as_path()).chain(project.secret_files());
    is_newer(&project.dir, since) || shared.into_iter().any(|path| is_newer(&project.dir.join(path), since))
}

/// Whether a file has been written, or anything in a folder. It follows no link further than to its target.
fn is_newer(path: &Path, since: SystemTime) -> bool {
    let is_written = |path: &Path| path.metadata().and_then(|file| file.modified()).is_ok_and(|time| time >= since);
    let mut entries = fs_err::read_dir(path).into_iter().flatten().flatten().filter(|entry| !is_hidden(entry));
    is_written(path)
        || entries.any(|entry| match entry.file_type() {
            Ok(kind) if kind.is_dir() => is_newer(&entry.path(), since),
            _ => is_written(&entry.path()),
        })
}
