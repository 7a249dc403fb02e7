//! Raises `contract` in `talforge.yaml`, and touches nothing else in it.

use std::ops::Range;

use talforge_config::yaml::{self, Node as Yaml};
use talforge_config::{Contract, Diagnostic, Source};
use talforge_project::{Node, PROJECT_FILE, Project};
use talforge_secrets::sops;

/// The file's new text, encrypted again if it was.
pub fn raise(project: &Project, moving: &[&Node], contract: Contract, keys: &sops::Keys) -> Result<String, Diagnostic> {
    let source = talforge_fs::read_as(&project.dir.join(PROJECT_FILE), PROJECT_FILE)?;
    let opened = sops::open(&source, keys)?;
    let text = edit(&opened.source, project, moving, contract)?;
    let Some(decrypted) = opened.decrypted else { return Ok(text) };
    sops::encrypt(&Source::secret(PROJECT_FILE, text), &decrypted.rule)
}

/// Replaces spans of the text, since printing the tree again would not keep all of its formatting.
///
/// If every node that is behind moves, each `contract` that is behind is raised where it stands. Otherwise each moving
/// node gets one of its own, which leaves the others as they are.
fn edit(
    source: &std::sync::Arc<Source>,
    project: &Project,
    moving: &[&Node],
    contract: Contract,
) -> Result<String, Diagnostic> {
    let documents = yaml::parse(source)?;
    let file = documents.iter().find(|document| document.is_map()).cloned().unwrap_or_else(Yaml::null);
    let entries = file.get("nodes").map(Yaml::items).unwrap_or_default();
    let all_move = moving.len() == project.nodes.iter().filter(|node| node.settings.contract < contract).count();
    let mut edits: Vec<(Range<usize>, String)> = if all_move {
        let groups = file.get("groups").map(Yaml::entries).unwrap_or_default().iter().map(|(_, group)| group);
        let values = std::iter::once(&file).chain(groups).chain(entries).filter_map(|scope| scope.get("contract"));
        let is_behind = |value: &&Yaml| {
            value.text().and_then(|text| text.parse::<Contract>().ok()).is_some_and(|old| old < contract)
        };
        values.filter(is_behind).map(|value| (value.span.clone(), contract.to_string())).collect()
    } else {
        let names: std::collections::HashSet<_> = moving.iter().map(|node| node.name.as_str()).collect();
        let is_moving = |entry: &&Yaml| entry.get("name").and_then(Yaml::text).is_some_and(|name| names.contains(name));
        entries
            .iter()
            .filter(is_moving)
            .filter_map(|entry| own_contract(source.text(), entry.target(), contract))
            .collect()
    };
    edits.sort_by_key(|(span, _)| span.start);
    // Entries that share an anchor give the same edit.
    edits.dedup();
    let (mut text, mut end) = (String::new(), 0);
    for (span, new) in edits {
        text += source.text().get(end..span.start).unwrap_or_default();
        text += &new;
        end = span.end;
    }
    Ok(text + source.text().get(end..).unwrap_or_default())
}

/// The edit that gives one node a contract of its own.
fn own_contract(text: &str, entry: &Yaml, contract: Contract) -> Option<(Range<usize>, String)> {
    let own = |name: &str| entry.entries().iter().find(|(key, _)| key.text() == Some(name));
    if let Some((_, value)) = own("contract").filter(|(_, value)| !value.span.is_empty()) {
        return Some((value.span.clone(), contract.to_string()));
    }
    if text.get(entry.span.clone())?.starts_with('{') {
        let end = entry.entries().last()?.1.span.end;
        return Some((end..end, format!(", contract: {contract}")));
    }
    let (key, name) = own("name")?;
    let end = text[name.span.end..].find('\n').map_or(text.len(), |rest| name.span.end + rest);
    Some((end..end, format!("\n{}contract: {contract}", " ".repeat(key.location.column()? as usize - 1))))
}
