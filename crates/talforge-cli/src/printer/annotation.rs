//! Findings as a forge puts them on the lines of a pull request: GitHub's workflow commands, or SARIF.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use talforge_config::{Code, Diagnostic, Location, Severity};

use super::{Printer, names, printable};

/// What a path cannot have as it is in a URI.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// Workflow commands for GitHub Actions
    Github,
    /// SARIF 2.1.0, for code scanning
    Sarif,
}

/// A finding with its secrets masked, and its places as the repository names them.
pub struct Annotation {
    severity: Severity,
    code: &'static str,
    /// All that the finding says, on several lines.
    text: String,
    place: Option<Place>,
    related: Vec<(Place, String)>,
}

struct Place {
    file: String,
    line: u32,
    column: Option<u32>,
}

/// How to get from the files that findings name to their paths in a repository.
pub struct Root {
    /// Where the names start from.
    folder: PathBuf,
    /// The top of the work tree. Outside one it is the current folder.
    top: PathBuf,
    /// Takes the findings that have no file in the repository, since a forge shows none without one.
    main: PathBuf,
}

impl Root {
    /// `main` is the file that was checked, from `folder`.
    pub fn new(folder: &Path, main: &Path) -> Self {
        let real = |path: &Path| path.canonicalize().unwrap_or_default();
        let start = real(Path::new(".").join(folder).join(main).parent().unwrap_or(folder));
        let top = start.ancestors().find(|above| above.join(".git").exists());
        let top = top.map_or_else(|| real(Path::new(".")), Path::to_owned);
        Self { folder: folder.to_owned(), top, main: main.to_owned() }
    }

    /// Links are followed, since a pull request shows the lines of the file that they lead to.
    fn path(&self, name: impl AsRef<Path>) -> Option<String> {
        let real = self.folder.join(name).canonicalize().ok().filter(|real| real.is_file())?;
        Some(talforge_fs::with_slashes(real.strip_prefix(&self.top).ok()?))
    }

    fn place(&self, location: &Location) -> Option<Place> {
        let (line, column) = (location.line().unwrap_or(1), location.column());
        Some(Place { file: self.path(location.source.name())?, line, column })
    }
}

impl Printer {
    /// Keeps standard output for [`Self::annotate`], and keeps all other output from reading as a workflow command.
    pub fn keep_for_annotations(&self) {
        self.is_annotating.store(true, Ordering::Relaxed);
    }

    pub fn annotations(&self, findings: &[Diagnostic], root: &Root) -> Vec<Annotation> {
        let (findings, known) = (self.redact_findings(findings), self.known_secrets());
        let masked = |text: &str| printable(&known.redactor.text(text));
        let main = root.path(&root.main);
        let annotation = |finding: &Diagnostic| {
            let place = finding.location.as_ref().and_then(|location| root.place(location));
            let mut lines = vec![finding.message.clone()];
            lines.extend(finding.location.iter().filter(|_| place.is_none()).map(|location| format!("in {location}")));
            lines.extend(finding.related.iter().map(|(location, label)| format!("{location}: {label}")));
            if !finding.nodes.is_empty() {
                // A library's line may be at fault in several projects, whose nodes have the same names.
                let project = main.as_ref().map(|main| format!(" ({main})")).unwrap_or_default();
                lines.push(format!("on {}{project}", names(&finding.nodes)));
            }
            lines.extend(finding.help.iter().map(|help| format!("help: {help}")));
            let related = finding.related.iter().filter_map(|(at, label)| Some((root.place(at)?, masked(label))));
            Annotation {
                severity: finding.severity,
                code: finding.code.map_or("error", Code::name),
                text: masked(&lines.join("\n")),
                place: place.or_else(|| Some(Place { file: main.clone()?, line: 1, column: None })),
                related: related.collect(),
            }
        };
        findings.iter().map(annotation).collect()
    }

    /// Each annotation is masked already, by the printer of its own project.
    pub fn annotate(&self, format: Format, annotations: &[Annotation]) -> anyhow::Result<()> {
        match format {
            Format::Github => self.reveal(annotations.iter().map(workflow_command).collect::<String>()),
            Format::Sarif => self.reveal_json(&sarif(annotations)),
        }
    }
}

/// GitHub's runner reads both streams. It obeys a line that starts with `::`, and `##[` anywhere in one.
pub(super) fn without_commands(text: &str) -> String {
    let text = printable(&anstream::adapter::strip_str(text).to_string()).replace("##[", "## [");
    let line = |line: &str| if line.trim_start().starts_with("::") { format!("> {line}") } else { line.to_owned() };
    text.split_inclusive('\n').map(line).collect()
}

/// One line, whatever the message and the file's name hold.
fn workflow_command(annotation: &Annotation) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let level = match annotation.severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Note => "notice",
    };
    let place = annotation.place.as_ref().map(|Place { file, line, column }| {
        let column = column.map(|column| format!("col={column},")).unwrap_or_default();
        format!("file={},line={line},{column}", data(file).replace(':', "%3A").replace(',', "%2C"))
    });
    format!("::{level} {}title={}::{}\n", place.unwrap_or_default(), annotation.code, data(&annotation.text))
}

fn sarif(annotations: &[Annotation]) -> Value {
    // In a message, braces are placeholders and `[text](target)` is a link.
    let message = |text: &str| json!({"text": text.replace('{', "{{").replace('}', "}}").replace("](", "] (")});
    let location = |Place { file, line, column }: &Place| {
        json!({"physicalLocation": {
            "artifactLocation": {"uri": utf8_percent_encode(file, ESCAPED).to_string(), "uriBaseId": "%SRCROOT%"},
            "region": {"startLine": line, "startColumn": column.unwrap_or(1)},
        }})
    };
    let related = |(id, (place, label)): (usize, &(Place, String))| {
        let mut related = location(place);
        (related["id"], related["message"]) = (json!(id), message(label));
        related
    };
    let result = |annotation: &Annotation| {
        json!({
            "ruleId": annotation.code,
            "level": annotation.severity.to_string(),
            "message": message(&annotation.text),
            "locations": annotation.place.iter().map(location).collect::<Value>(),
            "relatedLocations": annotation.related.iter().enumerate().map(related).collect::<Value>(),
        })
    };
    let rule = |code: &str| {
        json!({
            "id": code,
            "shortDescription": {"text": code.replace('-', " ")},
            "fullDescription": {"text": format!("What `talforge validate` reports as {code}.")},
            "help": {"text": "Run `talforge validate` to see the finding with its lines, and what to do about it."},
        })
    };
    let codes: BTreeSet<&str> = annotations.iter().map(|annotation| annotation.code).collect();
    let rules: Value = codes.into_iter().map(rule).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "talforge", "semanticVersion": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "columnKind": "unicodeCodePoints",
            "results": annotations.iter().map(result).collect::<Value>(),
        }],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_for_people_reads_as_a_command() {
        let text = "fd00::1\n  ::error::a\n\x1b[1m::warning::b\r::stop-commands::c ##[error]d\n";
        let harmless = "fd00::1\n>   ::error::a\n> ::warning::b\u{fffd}::stop-commands::c ## [error]d\n";
        assert_eq!(without_commands(text), harmless);
    }
}
