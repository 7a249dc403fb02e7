//! Guards: comments at the top of a fragment that say which nodes it is for.

use std::sync::Arc;

use talforge_config::{Capability, Code, Diagnostic, Diagnostics, Location, Pack, Source};

use crate::Settings;
use crate::suggestion::suggest;

#[derive(Clone, Debug)]
pub(super) struct Guard {
    /// `when`, as opposed to `unless`.
    wanted: bool,
    subject: Subject,
}

#[derive(Clone, Debug)]
enum Subject {
    Capability(Capability),
    Kind(String),
}

impl Guard {
    pub fn holds(&self, settings: &Settings) -> bool {
        let present = match &self.subject {
            Subject::Capability(capability) => settings.contract.has(*capability),
            Subject::Kind(kind) => Pack::for_release(&settings.talos).is_ok_and(|pack| pack.has_kind(kind)),
        };
        present == self.wanted
    }
}

/// What follows `# talforge:` on a line that is such a comment.
fn directive(line: &str) -> Option<&str> {
    let comment = line.trim_start().strip_prefix('#')?.trim_start_matches('#').trim_start();
    let (word, rest) = comment.split_once(':')?;
    word.trim_end().eq_ignore_ascii_case("talforge").then_some(rest)
}

pub(super) fn parse(source: &Arc<Source>) -> Result<Vec<Guard>, Diagnostics> {
    let (mut guards, mut problems, mut at_top) = (Vec::new(), Vec::new(), true);
    for (line, number) in source.text().lines().zip(1..) {
        let location = || Location::new(source, number, 1);
        let content = line.trim();
        match directive(line) {
            Some(words) if at_top => match guard(words) {
                Ok(guard) => guards.push(guard),
                Err(problem) => problems.push(problem.at(&location())),
            },
            // An indented one may be text in a block scalar.
            Some(words) if line.starts_with('#') && guard(words).is_ok() => problems.push(
                Diagnostic::error(Code::GUARD, "a guard holds for a whole file, so it stands at the top")
                    .at(&location())
                    .help("move it above the first key, or what follows into a file of its own"),
            ),
            _ => {
                let is_template_comment = content.starts_with("{#") && content.ends_with("#}");
                at_top &= content.is_empty() || content == "---" || content.starts_with('#') || is_template_comment;
            }
        }
    }
    if problems.is_empty() { Ok(guards) } else { Err(problems.into()) }
}

fn guard(words: &str) -> Result<Guard, Diagnostic> {
    let words: Vec<&str> = words.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
    let (wanted, subject) = match words[..] {
        [mood @ ("when" | "unless"), "kind", name] => (mood == "when", kind(name)?),
        [mood @ ("when" | "unless"), name] if name != "kind" => (mood == "when", capability(name)?),
        _ => {
            return Err(Diagnostic::error(Code::GUARD, "this is no guard")
                .help("write `# talforge: when CAPABILITY` or `# talforge: when kind KIND`, or `unless`, one a line"));
        }
    };
    Ok(Guard { wanted, subject })
}

fn capability(name: &str) -> Result<Subject, Diagnostic> {
    Capability::named(name).map(Subject::Capability).ok_or_else(|| {
        let error = Diagnostic::error(Code::GUARD, format!("there is no capability `{name}`"));
        suggest(error.help("`talforge versions` lists the capabilities"), name, Capability::names())
    })
}

fn kind(name: &str) -> Result<Subject, Diagnostic> {
    // No kind has ever been removed, so the newest pack has them all.
    let newest = Pack::newest();
    if newest.has_kind(name) {
        return Ok(Subject::Kind(name.to_owned()));
    }
    let error = Diagnostic::error(Code::GUARD, format!("no Talos release that talforge knows has a kind `{name}`"));
    Err(error.suggest(name, newest.kinds().iter().map(|kind| kind.name)))
}
