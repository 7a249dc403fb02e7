//! `talforge explain --kind`.

use talforge_config::pack::{FieldFacts, KindFacts};
use talforge_config::{Contract, LEGACY};

use crate::context::{Context, Exit, Outcome};
use crate::printer::table;

/// Of a longer list of values, only both ends are shown.
const MOST_VALUES: usize = 10;

const EFFECTS: [(&str, &str); 5] = [
    ("reboot", "it acts only at a boot, so `apply` reboots the node"),
    ("try-mode", "it may cut the node off, so the node takes it back unless `apply` still reaches it"),
    ("restart", "the kubelet or a control plane component may restart"),
    ("manifests", "`apply` syncs the bootstrap manifests afterwards"),
    ("next-install", "it counts only when Talos is next installed or upgraded"),
];

/// The path may also follow the kind, after a dot.
pub fn run(kind: &str, path: Option<&str>, context: &Context) -> Outcome {
    let (kind, start) = kind.split_once('.').unwrap_or((kind, ""));
    let path = format!("{start}.{}", path.unwrap_or_default());
    let facts = KindFacts::of(kind, path.trim_matches('.'))?;
    if context.out.is_json() {
        context.out.print_json(&facts)?;
    } else {
        context.out.print(text(&facts))?;
    }
    Ok(Exit::Done)
}

fn text(facts: &KindFacts) -> String {
    let KindFacts { kind, since, named, fields } = facts;
    let what = match named {
        _ if *kind == LEGACY => "is the legacy document, which has no `kind`".to_owned(),
        true => format!("came with Talos {since}. A config has one for each `name`"),
        false => format!("came with Talos {since}. A config has one at most"),
    };
    let rows: Vec<_> = fields.iter().map(|field| row(field, *since)).collect();
    let table = table(["FIELD", "RELEASES", "TYPE", "IN A MERGE", "A CHANGE", "NOTES"], &rows, "");
    let used = EFFECTS.iter().filter(|(word, _)| fields.iter().any(|field| field.effects.contains(word)));
    let legend: String = used.map(|(word, meaning)| format!("{word}: {meaning}.\n")).collect();
    format!(
        "{kind} {what}.\n\n{table}\n{legend}What a value may break is judged by `talforge diff` and `talforge plan`.\n"
    )
}

fn row(field: &FieldFacts, first: Contract) -> [String; 6] {
    let releases = match (field.since, field.until) {
        (since, None) if since == first => "all".to_owned(),
        (since, None) => format!("since {since}"),
        (since, Some(until)) if since == until => format!("{since} only"),
        (since, Some(until)) if since == first => format!("until {until}"),
        (since, Some(until)) => format!("{since} to {until}"),
    };
    let values = match field.values.as_slice() {
        all if all.len() > MOST_VALUES => format!("{}, ..., {}", all[..3].join(", "), all[all.len() - 4..].join(", ")),
        all => all.join(", "),
    };
    let notes = [if field.secret { "secret" } else { "" }, &values];
    let notes: Vec<_> = notes.into_iter().filter(|note| !note.is_empty()).collect();
    let merge = field.merge.clone().unwrap_or_default();
    [field.path.clone(), releases, field.type_name.clone(), merge, field.effects.join(", "), notes.join("; ")]
}
