//! Cuts a patch file into the fragments that every Talos release takes.

use std::collections::HashSet;

use talforge_config::Source;
use talforge_config::yaml::{self, Node};

use crate::draft::{Content, Origin, Step};
use crate::vault::Secret;

/// Older releases refuse an empty document, and the same document twice in a file. The source tools take both.
pub fn split(step: Step) -> Vec<Step> {
    let mut parts: Vec<(u32, String)> = Vec::new();
    let mut seen = HashSet::new();
    let (mut comments, mut has_empty) = (String::new(), false);
    for (line, text) in documents(&step.content.text) {
        let Ok(parsed) = yaml::parse(&Source::secret("patch", &text)) else { return vec![step] };
        let Some(document) = parsed
            .iter()
            .find(|node| !node.is_null() && (node.is_seq() || !node.entries().is_empty() || !node.is_map()))
        else {
            has_empty |= !parsed.is_empty();
            comments
                .extend(text.lines().filter(|line| line.trim_start().starts_with('#')).map(|line| format!("{line}\n")));
            continue;
        };
        let identity = ["kind", "name"].map(|key| document.get(key).and_then(Node::text).map(str::to_owned));
        // A deletion of a document may share a file with the document that replaces it.
        let is_new = document.get("$patch").is_some() && !seen.contains(&identity) || seen.insert(identity.clone());
        match parts.last_mut() {
            Some((_, part)) if is_new => *part += &(std::mem::take(&mut comments) + &text),
            _ => {
                seen.retain(|known| *known == identity);
                parts.push((line, std::mem::take(&mut comments) + &text));
            }
        }
    }
    match parts.last_mut() {
        Some((_, last)) => *last += &comments,
        None => parts.push((1, comments)),
    }
    if parts.len() == 1 && !has_empty {
        return vec![step];
    }
    // A template cannot be cut where its output was.
    let template = if parts.len() == 1 { step.content.template.clone() } else { None };
    let part = |(line, text)| Step {
        content: Content { text, template: template.clone(), secret: step.content.secret.clone().map(Secret::changed) },
        origin: if matches!(step.origin, Origin::Lines(..)) {
            Origin::Lines(step.origin.locate(line), 0)
        } else {
            step.origin.clone()
        },
        ..step.clone()
    };
    parts.into_iter().map(part).collect()
}

/// Each document's first line and text. A `---` at the start of a line is never part of a value.
fn documents(text: &str) -> Vec<(u32, String)> {
    let mut documents: Vec<(u32, String)> = Vec::new();
    for (line, number) in text.split_inclusive('\n').zip(1..) {
        let is_marker =
            line.strip_prefix("---").is_some_and(|rest| rest.is_empty() || rest.starts_with(char::is_whitespace));
        match documents.last_mut() {
            Some((_, document)) if !is_marker => *document += line,
            _ => documents.push((number, line.to_owned())),
        }
    }
    documents
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::draft::Scope;

    fn parts(text: &str) -> Vec<String> {
        split(Step::new(0, "test", Scope::Cluster, Content::clear(text)))
            .into_iter()
            .map(|step| step.content.text)
            .collect()
    }

    #[test]
    fn a_file_that_talos_takes_is_unchanged() {
        let text = "# a\n---\nmachine: {}\n---\n{kind: A, $patch: delete}\n---\nkind: A\n";
        assert_eq!(parts(text), [text]);
    }

    #[test]
    fn repeated_and_empty_documents_are_cut_out() {
        assert_eq!(
            parts("machine: {a: 1}\n---\n# b\n---\nmachine: {b: 1}\n---\n"),
            ["machine: {a: 1}\n", "# b\n---\nmachine: {b: 1}\n"]
        );
    }
}
