//! `talforge diff`.

use clap::Args;
use serde::Serialize;
use talforge_config::{Permission, count};
use talforge_project::{Comparison, Forecast, ForecastStep, Group, Subject};

use crate::context::{Context, Exit, Outcome};
use crate::flags;
use crate::fleet::{self, Kind, Row};
use crate::printer::{JsonDiagnostic, names};

#[derive(Args)]
#[command(after_help = "Examples:\n  talforge diff HEAD\n  talforge diff origin/main --markdown > comment.md")]
pub struct Arguments {
    /// The branch, tag or commit to compare the working copy with
    #[arg(value_name = "REV", default_value = "HEAD")]
    revision: String,
    /// Print Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Exit with 3 if there are differences
    #[arg(long)]
    exit_code: bool,
    /// Compare every project under -C, with a row for each
    #[arg(long, conflicts_with = "names")]
    recursive: bool,
    #[command(flatten)]
    review: flags::Review,
    #[command(flatten)]
    nodes: flags::Nodes,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    comparison: &'a Comparison,
    ok: bool,
    differs: bool,
    diagnostics: Vec<JsonDiagnostic>,
}

pub fn run(arguments: &Arguments, context: &Context) -> Outcome {
    if arguments.recursive {
        let kind = if arguments.markdown { Kind::Markdown } else { Kind::Offline };
        return fleet::run(context, kind, &|context| compare(arguments, context));
    }
    let row = compare(arguments, context)?;
    if !context.out.is_json() && !arguments.markdown {
        context.out.say(row.summary);
    }
    Ok(row.exit)
}

fn compare(arguments: &Arguments, context: &Context) -> anyhow::Result<Row> {
    let comparison =
        context.project_for(arguments.review)?.compare(&arguments.revision, &arguments.nodes.selection())?;
    context.out.report(&comparison.warnings);
    if context.out.is_json() {
        let diagnostics = context.out.diagnostics(&comparison.warnings);
        context.out.print_json(&Json {
            comparison: &comparison,
            ok: true,
            differs: !comparison.is_empty(),
            diagnostics,
        })?;
    } else if arguments.markdown && !(arguments.recursive && comparison.is_empty()) {
        context.out.print(markdown(&comparison))?;
    } else {
        context.out.print(text(&comparison))?;
    }
    let exit = if arguments.exit_code && !comparison.is_empty() { Exit::Differences } else { Exit::Done };
    Ok(Row { exit, result: if comparison.is_empty() { "same" } else { "differs" }, summary: summary(&comparison) })
}

fn summary(comparison: &Comparison) -> String {
    let Comparison { added, removed, changed, unchanged, .. } = comparison;
    let counts =
        [(changed.len(), "changed"), (added.len(), "added"), (removed.len(), "removed"), (*unchanged, "unchanged")];
    let parts: Vec<_> =
        counts.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{} {what}", count(*n, "node"))).collect();
    let summary = if comparison.is_empty() { "No differences".into() } else { parts.join(", ") };
    summary + if comparison.partial { ". This is partial: some secrets could not be read." } else { "." }
}

/// What concerns whole nodes and files, each list with its heading.
fn lists(comparison: &Comparison) -> impl Iterator<Item = (&'static str, &[String])> {
    let lists = [
        ("Added nodes", &comparison.added),
        ("Removed nodes", &comparison.removed),
        ("Changed ciphertext, which cannot be read without a key", &comparison.ciphertext),
    ];
    lists.into_iter().filter(|(_, list)| !list.is_empty()).map(|(heading, list)| (heading, list.as_slice()))
}

/// What `apply` would come to, in a sentence or two. None if no node differs.
fn outlook(comparison: &Comparison) -> Option<String> {
    let Forecast { allow, reboots, refused, steps } = &comparison.apply;
    if comparison.changed.is_empty() && steps.is_empty() {
        return None;
    }
    let words = match Permission::list(allow.iter().copied()) {
        none if none.is_empty() => "no permission".to_owned(),
        words => format!("`--allow {words}`"),
    };
    let outcome = match reboots.len() {
        _ if *refused => "refuses this, and changes nothing".to_owned(),
        0 => format!("needs {words}"),
        nodes => format!("reboots {} and needs {words}", count(nodes, "node")),
    };
    let doubt = if comparison.ciphertext.is_empty() { "" } else { " What changed in encrypted files may add to that." };
    Some(format!("If the cluster runs the earlier revision, `talforge apply` {outcome}.{doubt}"))
}

/// `quote` is for what may hold a user's text.
fn step_line(step: &ForecastStep, quote: fn(&str) -> String) -> String {
    let refused = if step.refused { "refused: " } else { "" };
    let condition = step.condition.map(|condition| format!(", if {condition}")).unwrap_or_default();
    let needs = match step.allow {
        Some(word) if step.reboots && word != Permission::Reboot => format!(" (reboots; needs {})", word.as_str()),
        Some(word) => format!(" (needs {})", word.as_str()),
        None => String::new(),
    };
    format!("{}: {refused}{}{needs}", quote(&names(&step.nodes)), quote(&format!("{}{condition}", step.message)))
}

fn notices(group: &Group) -> impl Iterator<Item = (Subject, String)> {
    group.notices.iter().flat_map(|notice| notice.sentences().map(|sentence| (notice.subject, sentence)))
}

fn heading(group: &Group) -> String {
    match group.nodes.as_slice() {
        [node] => node.clone(),
        nodes => format!("{}: {}", count(nodes.len(), "node"), names(nodes)),
    }
}

fn changes(group: &Group) -> String {
    group.changes.iter().map(|change| format!("{change}\n")).collect()
}

fn text(comparison: &Comparison) -> String {
    let mut parts: Vec<String> =
        lists(comparison).map(|(heading, list)| format!("{heading}: {}\n", list.join(", "))).collect();
    for group in &comparison.groups {
        let notices: String = notices(group).map(|(subject, sentence)| format!("! {subject}: {sentence}\n")).collect();
        let body: String = (notices + &changes(group)).lines().map(|line| format!("  {line}\n")).collect();
        parts.push(format!("{}\n{body}", heading(group)));
    }
    // It comes last here, where a terminal leaves it in sight.
    if let Some(outlook) = outlook(comparison) {
        let steps = comparison.apply.steps.iter().map(|step| format!("  {}\n", step_line(step, str::to_owned)));
        parts.push(format!("{outlook}\n{}", steps.collect::<String>()));
    }
    parts.join("\n")
}

fn markdown(comparison: &Comparison) -> String {
    let mut parts = vec![format!("## Talos configs\n\n{}\n", summary(comparison))];
    parts.extend(outlook(comparison).map(|outlook| format!("**{outlook}**\n")));
    parts.push(comparison.apply.steps.iter().map(|step| format!("- {}\n", step_line(step, code))).collect());
    parts.extend(lists(comparison).map(|(heading, list)| format!("**{heading}:** {}\n", code(&list.join(", ")))));
    for group in &comparison.groups {
        parts.push(format!("### {}\n", heading(group).replace('_', "\\_")));
        parts.push(
            notices(group).map(|(subject, sentence)| format!("- **{subject}**: {}\n", code(&sentence))).collect(),
        );
        if !group.changes.is_empty() {
            let (changes, fence) = (changes(group), backticks(&changes(group), 3));
            parts.push(format!("{fence}diff\n{changes}{fence}\n"));
        }
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn code(text: &str) -> String {
    let (fence, padding) = (backticks(text, 1), if text.contains('`') { " " } else { "" });
    format!("{fence}{padding}{}{padding}{fence}", text.replace(['\n', '\r'], " "))
}

/// More than `text` has in a row, so that nothing in it can end the block.
fn backticks(text: &str, at_least: usize) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(at_least.max(longest + 1))
}
