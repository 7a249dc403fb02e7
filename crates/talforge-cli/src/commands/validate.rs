//! `validate`: Talos's rules and talforge's lints, on a project or on one finished config.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use clap::Args;
use serde::Serialize;
use talforge_config::{Diagnostic, Diagnostics, Mode, Pack, Severity, Source, Version, count};
use talforge_ops::diagnostics_of;
use talforge_project::{PROJECT_FILE, Review};

use crate::context::{Context, Exit, Outcome, read_input, usage};
use crate::flags::Nodes;
use crate::fleet::{self, Kind, Row};
use crate::printer::{Annotation, Format, JsonDiagnostic, Root};

#[derive(Args)]
#[command(after_help = "Examples:
  talforge validate --strict
  talforge validate --recursive --format github
  talforge validate worker.yaml --talos v1.14.1 --mode cloud")]
pub struct Command {
    /// Check this finished config, or standard input for `-`, instead of a project
    #[arg(conflicts_with_all = ["names", "role", "groups"])]
    file: Option<PathBuf>,
    /// The release whose rules FILE must meet [default: the newest]
    #[arg(long, value_name = "VERSION", requires = "file")]
    talos: Option<Version>,
    /// Where FILE is to run: metal, cloud or container [default: metal]
    #[arg(short, long, requires = "file")]
    mode: Option<Mode>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Also print the findings in a form that puts them on the lines of a pull request
    #[arg(long, conflicts_with = "json")]
    format: Option<Format>,
    /// Check every project under -C, with a row for each
    #[arg(long, conflicts_with_all = ["file", "names"])]
    recursive: bool,
    #[command(flatten)]
    review: crate::flags::Review,
    #[command(flatten)]
    nodes: Nodes,
}

#[derive(Serialize)]
struct Json {
    ok: bool,
    partial: bool,
    diagnostics: Vec<JsonDiagnostic>,
}

/// Is shown all that is found in a project, with that project's context.
type Keep<'a> = &'a (dyn Fn(&Context, &[Diagnostic]) + Sync);

impl Command {
    pub fn run(self, context: &Context) -> Outcome {
        let Some(format) = self.format else { return self.check_all(context, &|_, _| ()) };
        if context.out.is_json() {
            return Err(usage("--format and --json cannot both have standard output"));
        }
        context.out.keep_for_annotations();
        // By project, so that the order does not depend on the threads.
        let all = Mutex::new(BTreeMap::new());
        let keep = |context: &Context, findings: &[Diagnostic]| {
            let annotations = context.out.annotations(findings, &self.root(context));
            all.lock().unwrap_or_else(PoisonError::into_inner).insert(context.directory().to_owned(), annotations);
        };
        let outcome = self.check_all(context, &keep).inspect_err(|error| keep(context, &diagnostics_of(&**error)));
        let all = all.into_inner().unwrap_or_else(PoisonError::into_inner);
        context.out.annotate(format, &all.into_values().flatten().collect::<Vec<Annotation>>())?;
        outcome
    }

    fn root(&self, context: &Context) -> Root {
        match &self.file {
            Some(file) => Root::new(Path::new("."), file),
            None => Root::new(context.directory(), Path::new(PROJECT_FILE)),
        }
    }

    fn check_all(&self, context: &Context, keep: Keep<'_>) -> Outcome {
        if self.recursive {
            return fleet::run(context, Kind::Offline, &|context| {
                self.check(context, keep).inspect_err(|error| keep(context, &diagnostics_of(&**error)))
            });
        }
        let row = self.check(context, keep)?;
        if !context.out.is_json() {
            context.out.say(row.summary);
        }
        Ok(row.exit)
    }

    fn check(&self, context: &Context, keep: Keep<'_>) -> anyhow::Result<Row> {
        let (subject, review) = match &self.file {
            Some(file) => {
                let source = read_input(file)?;
                (source.name().to_owned(), self.review_file(&source))
            }
            None => self.review_project(context)?,
        };
        keep(context, &review.findings);
        let tally = |severity| review.findings.iter().filter(|finding| finding.severity == severity).count();
        let (errors, warnings) = (tally(Severity::Error), tally(Severity::Warning));
        let valid = errors == 0 && !(self.strict && warnings > 0);
        if context.out.is_json() {
            let diagnostics = context.out.diagnostics(&review.findings);
            context.out.print_json(&Json { ok: valid, partial: review.partial, diagnostics })?;
        } else {
            context.out.report(&review.findings);
        }
        let (exit, result) = if valid { (Exit::Done, "valid") } else { (Exit::Failed, "invalid") };
        Ok(Row { exit, result, summary: format!("{subject}: {}", verdict(valid, errors, warnings, review.partial)) })
    }

    fn review_file(&self, source: &Arc<Source>) -> Review {
        let release = self.talos.as_ref().unwrap_or_else(|| Pack::newest().release());
        Review::of_file(source, release, self.mode.unwrap_or(Mode::Metal))
    }

    fn review_project(&self, context: &Context) -> Result<(String, Review), Diagnostics> {
        match context.project_for(self.review) {
            Ok(project) => {
                let nodes = self.nodes.select(&project)?;
                Ok((count(nodes.len(), "node"), project.review(&nodes)))
            }
            Err(findings) => Ok(("the project".to_owned(), Review { findings, partial: false })),
        }
    }
}

fn verdict(valid: bool, errors: usize, warnings: usize, partial: bool) -> String {
    let verdict = match (valid, errors, warnings) {
        (true, _, 0) => "valid".to_owned(),
        (true, ..) => format!("valid, with {}", count(warnings, "warning")),
        (false, 0, _) => format!("{}, which --strict does not allow", count(warnings, "warning")),
        (false, _, 0) => count(errors, "error"),
        (false, ..) => format!("{} and {}", count(errors, "error"), count(warnings, "warning")),
    };
    if partial { verdict + " (partial: checked without some secrets)" } else { verdict }
}
