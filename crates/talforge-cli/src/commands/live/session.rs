//! What the live commands do alike: open the project, show a plan, ask, run it and say how it ended.

use std::io::Write;
use std::path::Path;
use std::time::SystemTime;
use std::{env, process};

use anyhow::Context as _;
use serde_json::json;
use talforge_boot::libvirt;
use talforge_config::{Code, Diagnostic, Diagnostics, Severity};
use talforge_project::{Node, Project};
use talforge_rollout::snapshot::Recipient;
use talforge_rollout::{Cluster, Error, Event, Notice, Options, Plan, Request, Rollout, Targets, Timing, Word};

use super::arguments::{Disruption, Reach};
use super::consent::Consent;
use super::progress::{BAD, BOLD, CAUTION, GOOD, Progress};
use crate::commands::image::StoreArgs;
use crate::context::{Context, Exit, Outcome};
use crate::report::{self, count};
use crate::selection::Nodes;

pub const SNAPSHOT_FOLDER: &str = "snapshots";

pub struct Session<'a> {
    pub context: &'a Context,
    pub project: Project,
    pub cluster: Cluster,
    /// The names of `-n` that the project does not list.
    pub unlisted: Vec<String>,
    /// `None` if only such names are picked.
    nodes: Option<Nodes>,
}

/// A command that changes machines.
#[derive(Default)]
pub struct Change {
    pub nodes: Nodes,
    pub reach: Reach,
    pub timing: Timing,
    pub consent: Consent,
    pub disruption: Disruption,
    /// `-n` may name etcd members and Nodes that the project does not list.
    pub takes_unlisted: bool,
    pub snapshot_recipients: Vec<Recipient>,
    pub store: StoreArgs,
}

enum Ending {
    Ran,
    /// The factory named a schematic otherwise, so the configs have to be rendered again.
    Repinned,
}

impl<'a> Session<'a> {
    pub async fn open(
        context: &'a Context,
        folder: &Path,
        nodes: &Nodes,
        reach: &Reach,
        timing: Timing,
    ) -> anyhow::Result<Self> {
        let change = Change { nodes: nodes.clone(), reach: reach.clone(), timing, ..Change::default() };
        Self::open_for(context, folder, &change).await
    }

    async fn open_for(context: &'a Context, folder: &Path, change: &Change) -> anyhow::Result<Self> {
        let mut project = Project::load(folder, talforge_project::Options::default())?;
        let (mut nodes, mut unlisted, reach) = (change.nodes.clone(), Vec::new(), &change.reach);
        if change.takes_unlisted && nodes.role.is_none() && nodes.groups.is_empty() {
            (nodes.names, unlisted) = nodes.names.into_iter().partition(|name| project.node(name).is_some());
        }
        // Without any name, the flags would pick every node.
        let nodes = (unlisted.is_empty() || !nodes.names.is_empty()).then_some(nodes);
        // A lease is only for dialling: templates must see the same nodes as in `render`.
        let dialled = libvirt::with_leased_addresses(&project).await?;
        let listed = std::mem::replace(&mut project.nodes, dialled);
        let selected = select(nodes.as_ref(), &project).map_err(|mut problems| {
            if change.takes_unlisted {
                // A command that wipes suggests no other node.
                problems.0.iter_mut().for_each(|problem| problem.help = None);
            }
            problems
        })?;
        let mut cluster = Cluster::new(&project, &selected, change.timing).map_err(diagnostics)?;
        project.nodes = listed;
        if let Some(endpoint) = &reach.kubernetes_endpoint {
            cluster.set_kubernetes_endpoint(endpoint);
        }
        if change.disruption.no_drain {
            cluster.skip_drains();
        }
        for (name, address) in &reach.at {
            cluster.set_maintenance_address(name, address.clone()).map_err(diagnostics)?;
        }
        for (name, fingerprint) in &reach.fingerprint {
            cluster.set_fingerprint(name, *fingerprint).map_err(diagnostics)?;
        }
        Ok(Self { context, project, cluster, unlisted, nodes })
    }

    pub fn selected(&self) -> Result<Vec<&Node>, Diagnostics> {
        Ok(select(self.nodes.as_ref(), &self.project)?.into_iter().filter(|node| !node.pool).collect())
    }

    pub fn targets(&self) -> anyhow::Result<Targets> {
        let (targets, warnings) = Targets::render(&self.project, &self.selected()?)?;
        self.context.report(&warnings);
        Ok(targets)
    }

    /// Writes text that may have colours to standard output, or to standard error beside JSON.
    pub fn print(&self, text: &str) -> anyhow::Result<()> {
        let text = self.project.redactor().text(text).to_string();
        if self.context.json() {
            self.context.say(text.trim_end());
            return Ok(());
        }
        print(&text)
    }

    pub fn show(&self, plan: &Plan) -> anyhow::Result<()> {
        if !plan.stages.is_empty() {
            let steps: String = plan.to_string().lines().map(coloured).collect();
            let needs = Some(Word::list(plan.allow.iter().copied())).filter(|words| !words.is_empty());
            let needs = needs.map_or_else(String::new, |words| format!("; needs {words}"));
            self.print(&format!("{steps}Plan {}: {}{needs}\n", plan.digest, count(plan.steps().count(), "step")))?;
        }
        self.report(Severity::Note, None, &plan.notices);
        self.report(Severity::Warning, Some(Code::SKIPPED), &plan.skipped);
        self.report(Severity::Error, Some(Code::REFUSED), &plan.refusals);
        Ok(())
    }

    fn report(&self, severity: Severity, code: Option<Code>, notices: &[Notice]) {
        let diagnostic = |notice: &Notice| Diagnostic::new(severity, code, notice.to_string());
        self.context.report(&self.project.redact(notices.iter().map(diagnostic).collect()));
    }
}

impl Change {
    /// Plans, asks and executes. `begin` runs once the plan is approved, or found to change nothing; what it gives
    /// back lives until the last step has ended.
    pub async fn run<Guard>(
        &self,
        context: &Context,
        folder: &Path,
        request: impl Fn(&Session) -> anyhow::Result<Request>,
        begin: impl AsyncFn(&Session, &Plan) -> anyhow::Result<Guard>,
    ) -> Outcome {
        let mut plan = None;
        let mut outcome = Ok(Ending::Repinned);
        // A schematic is pinned once, so the second round is the last.
        for _ in 0..2 {
            if matches!(outcome, Ok(Ending::Repinned)) {
                let session = Session::open_for(context, folder, self).await?;
                let request = request(&session)?;
                let ending = self.attempt(&session, &request, &begin, &mut plan).await;
                outcome = ending.map_err(|error| session.project.redact(report::diagnostics_of(&error)));
            }
        }
        let errors = match outcome {
            Ok(Ending::Ran) => Diagnostics::default(),
            Ok(Ending::Repinned) => Diagnostic::error(None, "the Image Factory keeps changing a schematic's id").into(),
            Err(errors) => errors,
        };
        context.report(&errors);
        let done =
            errors.is_empty() && plan.as_ref().is_some_and(|plan| plan.skipped.is_empty() && plan.refusals.is_empty());
        if context.json() {
            context.write_json(&json!({"ok": done, "plan": plan, "diagnostics": report::json(&errors)}))?;
        }
        Ok(if done { Exit::Done } else { Exit::Failed })
    }

    async fn attempt<Guard>(
        &self,
        session: &Session<'_>,
        request: &Request,
        begin: &impl AsyncFn(&Session, &Plan) -> anyhow::Result<Guard>,
        shown: &mut Option<Plan>,
    ) -> anyhow::Result<Ending> {
        let names: Vec<&str> = session.selected()?.iter().map(|node| node.name.as_str()).collect();
        let progress = Progress::new(session.context, session.project.redactor(), &names);
        let report = |event: Event| progress.show(event);
        let options = Options {
            holder: (!self.disruption.no_lock).then(holder),
            snapshot_folder: session.project.dir.join(SNAPSHOT_FOLDER),
            snapshot_recipients: self.snapshot_recipients.clone(),
        };
        let prepared = Rollout::prepare(&session.cluster, request, options, &report).await;
        progress.clear();
        let mut rollout = prepared.map_err(diagnostics)?;
        *shown = Some(rollout.plan().clone());
        let ending = self.carry_out(session, &mut rollout, begin).await;
        progress.clear();
        rollout.release().await;
        ending
    }

    async fn carry_out<Guard>(
        &self,
        session: &Session<'_>,
        rollout: &mut Rollout<'_>,
        begin: &impl AsyncFn(&Session, &Plan) -> anyhow::Result<Guard>,
    ) -> anyhow::Result<Ending> {
        let plan = rollout.plan().clone();
        session.show(&plan)?;
        if !plan.refusals.is_empty() {
            session.context.say("Nothing was changed.");
            return Ok(Ending::Ran);
        }
        self.consent.check_digest(&plan)?;
        if plan.changes_anything() {
            self.consent.obtain(&plan.allow)?;
            if !self.consent.yes {
                rollout.check_current().await.map_err(diagnostics)?;
            }
            if self.register_schematics(session, &plan).await? {
                return Ok(Ending::Repinned);
            }
        }
        let _guard = begin(session, &plan).await?;
        if !plan.stages.is_empty() {
            session.context.say("");
        }
        rollout.execute().await.map_err(diagnostics)?;
        session.context.say(match (plan.stages.is_empty(), plan.skipped.is_empty()) {
            (true, true) => "Nothing to do.".to_owned(),
            (true, false) => "Nothing was changed.".to_owned(),
            (false, true) => format!("\n{GOOD}Done.{GOOD:#}"),
            (false, false) => {
                session.context.say("");
                session.report(Severity::Warning, Some(Code::SKIPPED), &plan.skipped);
                "Done, but for what was skipped.".to_owned()
            }
        });
        Ok(Ending::Ran)
    }

    /// A custom schematic's installer does not exist until the factory has been told of it.
    async fn register_schematics(&self, session: &Session<'_>, plan: &Plan) -> anyhow::Result<bool> {
        let installing = plan.installing();
        let is_well_known = |node: &Node| node.settings.schematic.is_empty() && node.settings.factory.is_public();
        let unknown = |node: &&Node| installing.contains(node.name.as_str()) && !is_well_known(node);
        let nodes: Vec<&Node> = session.project.nodes.iter().filter(unknown).collect();
        if nodes.is_empty() {
            return Ok(false);
        }
        Ok(self.store.open(session.context, &session.project.dir)?.register_installers(nodes).await?)
    }
}

fn select<'a>(nodes: Option<&Nodes>, project: &'a Project) -> Result<Vec<&'a Node>, Diagnostics> {
    nodes.map_or(Ok(Vec::new()), |nodes| nodes.select(project))
}

/// For commands that have nothing to do before their first step.
pub async fn at_once(_: &Session<'_>, _: &Plan) -> anyhow::Result<()> {
    Ok(())
}

/// Writes to standard output, without colours unless that is a terminal.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut out = anstream::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush()).context("cannot write to standard output")
}

fn coloured(line: &str) -> String {
    let style = match line.trim_start().get(..2) {
        _ if !line.starts_with(' ') => BOLD,
        Some("+ ") => GOOD,
        Some("- ") => BAD,
        Some("! ") => CAUTION,
        _ => anstyle::Style::new(),
    };
    format!("{style}{line}{style:#}\n")
}

fn diagnostics(error: Error) -> Diagnostics {
    let advice = error.advice();
    let mut found: Vec<Diagnostic> = match error {
        Error::Project(diagnostics) => return diagnostics,
        Error::Stopped(failures) => {
            failures.iter().map(|failure| Diagnostic::error(Code::STOPPED, failure.to_string())).collect()
        }
        other => vec![Diagnostic::error(None, other.to_string())],
    };
    if let Some(last) = found.last_mut() {
        last.help = advice.map(str::to_owned);
    }
    found.into()
}

/// Who is at work, for whoever finds the Lease taken. The start time tells apart runs in like containers.
fn holder() -> String {
    let user = env::var("USER").or_else(|_| env::var("USERNAME")).unwrap_or_else(|_| "somebody".to_owned());
    let host =
        env::var("HOSTNAME").or_else(|_| env::var("COMPUTERNAME")).or_else(|_| fs_err::read_to_string("/etc/hostname"));
    let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
    format!("{user}@{} (process {}, run {started:x})", host.as_deref().map_or("somewhere", str::trim), process::id())
}
