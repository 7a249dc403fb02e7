//! `talforge explain`.

use clap::Args;
use serde::Serialize;
use serde_json::Value;
use talforge_config::{Location, yaml};
use talforge_project::{Explained, Origin};

use crate::context::{Context, Exit, Outcome};
use crate::flags;
use crate::printer::JsonDiagnostic;

/// Places line up in a column, unless a value is longer than this.
const WIDEST: usize = 72;

#[derive(Args)]
#[command(after_help = "Examples:\n  talforge explain -n cp-1\n  talforge explain -n cp-1 machine.install\n  \
    talforge explain -n cp-1 LinkConfig/eth0.mtu\n  talforge explain --kind LinkConfig\n  \
    talforge explain --kind v1alpha1 machine.kubelet")]
pub struct Arguments {
    /// Only this part: a path in the legacy document, a kind, or KIND/NAME.PATH
    path: Option<String>,
    /// List the fields of this kind by release, or those below PATH; the legacy document is v1alpha1
    #[arg(long, conflicts_with_all = ["names", "role", "groups"])]
    kind: Option<String>,
    #[command(flatten)]
    review: crate::flags::Review,
    #[command(flatten)]
    nodes: flags::Nodes,
}

#[derive(Serialize)]
struct Json<'a> {
    ok: bool,
    partial: bool,
    node: &'a str,
    values: Vec<JsonValue<'a>>,
    diagnostics: Vec<JsonDiagnostic>,
}

#[derive(Serialize)]
struct JsonValue<'a> {
    document: &'a str,
    path: &'a str,
    #[serde(flatten)]
    origin: JsonOrigin,
    setting: Option<&'a str>,
    replaced: Vec<JsonOrigin>,
    deleted: Option<JsonPlace>,
}

#[derive(Serialize)]
struct JsonOrigin {
    value: Value,
    from: JsonPlace,
}

#[derive(Serialize)]
struct JsonPlace {
    source: String,
    file: Option<String>,
    line: Option<u32>,
}

pub fn run(arguments: &Arguments, context: &Context) -> Outcome {
    if let Some(kind) = &arguments.kind {
        return super::kind::run(kind, arguments.path.as_deref(), context);
    }
    let project = context.project_for(arguments.review)?;
    let node = arguments.nodes.one(&project)?;
    // A config that breaks a rule is the one most in need of explaining.
    let (fleet, findings) = match project.render(&[node]) {
        Ok(fleet) => (fleet, None),
        Err(errors) => (project.render_unvalidated(&[node]).map_err(|_| errors.clone())?, Some(errors)),
    };
    let findings = findings.unwrap_or(fleet.warnings);
    context.out.report(&findings);
    let values = project.explain(&fleet.items[0], arguments.path.as_deref())?;
    let ok = !findings.has_errors();
    if context.out.is_json() {
        let values = values.iter().map(to_json).collect();
        let (node, diagnostics) = (&node.name, context.out.diagnostics(&findings));
        context.out.print_json(&Json { ok, partial: fleet.partial, node, values, diagnostics })?;
    } else {
        context.out.print(text(&values))?;
    }
    Ok(if ok { Exit::Done } else { Exit::Failed })
}

fn text(values: &[Explained]) -> String {
    let mut rows = Vec::new();
    for value in values {
        let (stated, place) =
            (format!("{}: {}", value.subject(), one_line(&value.origin.value)), &value.origin.location);
        rows.push(match (&value.deleted_at, value.setting) {
            (Some(deleted_at), _) => (format!("deleted {stated}"), format!("{deleted_at}; it came from {place}")),
            (None, Some(setting)) => (stated, format!("{place}, the built-in `{setting}`")),
            (None, None) => (stated, place.to_string()),
        });
        let replaced = |old: &Origin| (format!("  replaced {}", one_line(&old.value)), old.location.to_string());
        rows.extend(value.replaced.iter().map(replaced));
    }
    let width = rows.iter().map(|(left, _)| left.chars().count()).filter(|&width| width <= WIDEST).max().unwrap_or(0);
    rows.iter().map(|(left, place)| format!("{left:width$}  # {place}\n")).collect()
}

fn one_line(value: &yaml::Node) -> String {
    let printed = yaml::print(std::slice::from_ref(value), 2);
    if printed.trim_end().contains('\n') || value.scalar().is_none() {
        value.to_json().to_string()
    } else {
        printed.trim_end().to_owned()
    }
}

fn to_json(value: &Explained) -> JsonValue<'_> {
    let origin = |old: &Origin| JsonOrigin { value: old.value.to_json(), from: JsonPlace::of(&old.location) };
    JsonValue {
        document: &value.document,
        path: &value.path,
        origin: origin(&value.origin),
        setting: value.setting,
        replaced: value.replaced.iter().map(origin).collect(),
        deleted: value.deleted_at.as_ref().map(JsonPlace::of),
    }
}

impl JsonPlace {
    fn of(location: &Location) -> Self {
        let file = location.is_written().then(|| location.source.name().to_owned());
        Self { source: location.to_string(), file, line: location.line() }
    }
}
