//! Checks the parts of a rewritten template that no node uses today.
//!
//! Taking some branches of the old template and moving the result must give the same as taking those branches of the
//! new one. That is tried for many choices of branches, with no need to know what the conditions mean.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, LazyLock};

use regex::{Captures, Regex};
use talforge_config::yaml::{self, Node as Yaml, edit};
use talforge_config::{Code, Diagnostic, Location, Source};

use super::{Arm, Placed, TAG, Template, WORD};
use crate::layout::{self, Context};

/// Enough to meet every pairing of the arms of two blocks, all but surely. A fixed number keeps the check linear.
const CHOICES: usize = 64;
/// Put before a stand-in, it is what each move that looks at a value would treat differently: a link to a disk, a PTP
/// device, and an address that has its prefix length.
const UNUSUAL: &str = "/dev/disk/by-id/";

const LOST: &str = "the new form leaves out what this line computes";
const LEFT: &str = "this line stays in the legacy form, though the rest of its section moves";
const DIFFERS: &str = "the new form of this line is wrong for a choice of branches that no node makes today";
const BY_VALUE: &str = "the new form of this line depends on a value that no node has today";
const UNCHECKED: &str = "no node takes this branch today, so its new form could not be checked";
const REPEATED: &str = "each round of this loop would give its document the same name";
const SET: &str = "the new form may run this `set` in another order, or not at all";
const UNMOVED: &str = "no node takes this branch today, and it is not moved, since its template cannot be taken apart";

static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[.\w]+").expect("the pattern is constant"));

/// The settings of some documents, as a path and a value, each with its line.
type Settings = BTreeMap<(String, String), u32>;

/// The doubts about one template. Lines are those of the masked text.
pub struct Check<'a> {
    template: &'a Template,
    /// For each line, its number in the file.
    written: Vec<u32>,
    /// For each arm, whether some node takes it.
    is_taken: Vec<bool>,
    doubts: BTreeMap<u32, &'static str>,
}

impl<'a> Check<'a> {
    /// `printed` are the lines of the file from which some node gets a key or value.
    pub fn new(template: &'a Template, printed: &BTreeSet<u32>) -> Self {
        let (mut written, mut is_taken, mut number) = (Vec::new(), vec![false; template.arms.len()], 1);
        for (line, scope) in template.masked.lines().zip(&template.scopes) {
            let next = number + 1 + template.unmask(line).matches('\n').count() as u32;
            if printed.range(number..next).next().is_some() {
                scope.iter().for_each(|&arm| is_taken[arm] = true);
            }
            written.push(number);
            number = next;
        }
        Self { template, written, is_taken, doubts: BTreeMap::new() }
    }

    /// The places of settings that have no new form. If a node had one of them, its section would not have moved.
    pub fn left_behind<'l>(&mut self, places: impl Iterator<Item = &'l Location>) {
        places.filter_map(Location::line).for_each(|line| self.doubt(line, LEFT));
    }

    /// `files` are the printed lines of the documents and of those for control planes. Without a `context` in which to
    /// move the old template again, no branch can be checked.
    pub fn rewritten(&mut self, files: Vec<Vec<(u32, String)>>, context: Option<Context>) {
        let template = self.template;
        let files: Vec<_> = files.into_iter().map(|lines| template.place(lines)).collect();
        let old = template.masked.lines().zip(&template.scopes).zip(1..);
        let old: Vec<Placed> = old.map(|((text, scope), line)| (&scope[..], line, text.to_owned())).collect();
        let mut is_checked = self.is_taken.clone();
        if let Some(context) = context {
            for choice in self.choices() {
                self.compare(&old, &files, &choice, &context);
                for (scope, ..) in old.iter().filter(|(scope, ..)| scope.iter().all(|&arm| choice[arm])) {
                    scope.iter().for_each(|&arm| is_checked[arm] = true);
                }
            }
        }
        for (arm, _) in template.arms.iter().zip(is_checked).filter(|(_, is_checked)| !is_checked) {
            self.doubt(arm.line, UNCHECKED);
        }
        self.find_lost(&old, &files);
        self.find_moved_sets(&old);
        for (scope, _, text) in files.iter().flatten() {
            let in_loop = scope.iter().map(|&arm| &template.arms[arm]).find(|arm| arm.word == "for");
            if let Some(arm) = in_loop.filter(|_| text.starts_with("name: ") && !WORD.is_match(text)) {
                self.doubt(arm.line, REPEATED);
            }
        }
    }

    /// `on_disk` is the template's file, which may be encrypted.
    pub fn warnings(self, on_disk: &Arc<Source>) -> Vec<Diagnostic> {
        let written = |line: u32| self.written.get(line.saturating_sub(1) as usize).copied().unwrap_or(line);
        self.doubts.iter().map(|(&line, doubt)| warning(on_disk, written(line), doubt)).collect()
    }

    fn doubt(&mut self, line: u32, doubt: &'static str) {
        self.doubts.entry(line).or_insert(doubt);
    }

    /// Different ways through the template, each as the arms that it takes. Blocks that open alike choose alike.
    fn choices(&self) -> BTreeSet<Vec<bool>> {
        let arms = &self.template.arms;
        let last: HashMap<usize, &Arm> = arms.iter().map(|arm| (arm.block, arm)).collect();
        let is_chosen = |seed: usize, arm: &Arm| {
            let last = last[&arm.block];
            let ways = last.opening.len() + usize::from(matches!(&*last.word, "if" | "elif" | "for"));
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((seed, &arm.opening[0]));
            hash % ways as u64 + 1 == arm.opening.len() as u64
        };
        (0..CHOICES).map(|seed| arms.iter().map(|arm| is_chosen(seed, arm)).collect()).collect()
    }

    /// Tries one choice with the stand-ins as they are, and again with unusual values where no node prints one.
    fn compare(&mut self, old: &[Placed], files: &[Vec<Placed>], choice: &[bool], context: &Context) {
        let is_untaken = |scope: &[usize]| scope.last().is_some_and(|&arm| !self.is_taken[arm]);
        let untaken = old.iter().filter(|(scope, ..)| is_untaken(scope)).flat_map(|(.., text)| values_in(text));
        for (unusual, doubt) in [(HashSet::new(), DIFFERS), (untaken.collect(), BY_VALUE)] {
            if doubt == BY_VALUE && unusual.is_empty() {
                continue;
            }
            // Conditions may rule a choice out, so one that gives no YAML is no fault of the move.
            let Some((documents, lines)) = taken(old, choice, &unusual) else { continue };
            let moved = layout::rewrite(&documents, context);
            let mut wrong = Vec::new();
            for (expected, file) in [moved.documents, moved.control_plane].iter().zip(files) {
                let expected = settings(expected, &lines);
                let actual =
                    taken(file, choice, &unusual).map(|(new, lines)| settings(&new, &lines)).unwrap_or_default();
                let only = |a: &Settings, b: &Settings| {
                    a.iter().filter(|(setting, _)| !b.contains_key(setting)).map(|(_, &line)| line).collect::<Vec<_>>()
                };
                let missing = only(&expected, &actual);
                wrong.extend(if missing.is_empty() { only(&actual, &expected) } else { missing });
            }
            // A setting that the move makes up has no line, and mostly goes wrong along with one that has.
            if wrong.iter().any(|&line| line > 0) {
                wrong.retain(|&line| line > 0);
            }
            let first = self.template.arms.first().map_or(1, |arm| arm.line);
            wrong.into_iter().for_each(|line| self.doubt(if line == 0 { first } else { line }, doubt));
        }
    }

    /// Expressions, and statements within a line, that are in none of the new files.
    fn find_lost(&mut self, old: &[Placed], files: &[Vec<Placed>]) {
        let uncommented = |text: &str| !text.trim_start().starts_with('#');
        let lines = files.iter().flatten().filter(|(.., text)| uncommented(text));
        let kept: HashSet<_> = lines.flat_map(|(.., text)| values_in(text)).collect();
        for (_, line, text) in old.iter().filter(|(.., text)| uncommented(text)) {
            if values_in(text).any(|word| !kept.contains(word)) {
                self.doubt(*line, LOST);
            }
        }
    }

    /// A `set` moves to the top of its arm, and goes only where that arm's lines go. That changes what an earlier line
    /// prints, and one after the arm.
    fn find_moved_sets(&mut self, old: &[Placed]) {
        let template = self.template;
        let (mut first_use, mut last_use, mut ends, mut sets) =
            (HashMap::new(), HashMap::new(), HashMap::new(), vec![]);
        for (scope, line, text) in old {
            ends.extend(scope.iter().map(|&arm| (arm, *line)));
            let text = template.unmask(text);
            let tags = TAG.find_iter(&text).filter(|tag| !tag.as_str().starts_with("{#"));
            let names: Vec<_> = tags.flat_map(|tag| variables(tag.as_str())).collect();
            let is_set = template.is_statement(*line) && names.first().is_some_and(|word| word == "set");
            if is_set {
                let targets = variables(text.split('=').next().unwrap_or_default()).skip(1);
                sets.extend(targets.map(|name| (name, *line, scope.last())));
            }
            for name in names {
                if !is_set {
                    first_use.entry(name.clone()).or_insert(*line);
                }
                last_use.insert(name, *line);
            }
        }
        for (name, line, arm) in sets {
            let is_used_later = arm.is_some_and(|arm| last_use.get(&name) > ends.get(arm));
            if is_used_later || first_use.get(&name).is_some_and(|&first| first < line) {
                self.doubt(line, SET);
            }
        }
    }
}

/// The stand-ins in a line that are part of its keys and values.
fn values_in(text: &str) -> impl Iterator<Item = &str> {
    WORD.find_iter(text).map(|word| word.as_str()).filter(|word| !word.starts_with('#'))
}

/// The words of a tag that may name a variable, which an attribute does not.
fn variables(tag: &str) -> impl Iterator<Item = String> {
    NAME.find_iter(tag)
        .filter_map(|name| name.as_str().split('.').next())
        .filter(|name| !name.is_empty())
        .map(str::to_owned)
}

/// The documents that a choice of arms gives, and for each of their lines the line that it came from.
fn taken(lines: &[Placed], choice: &[bool], unusual: &HashSet<&str>) -> Option<(Vec<Yaml>, Vec<u32>)> {
    let (mut text, mut origins) = (String::new(), Vec::new());
    let value = |word: &Captures| format!("{}{}", if unusual.contains(&word[0]) { UNUSUAL } else { "" }, &word[0]);
    for (_, origin, line) in lines.iter().filter(|(scope, ..)| scope.iter().all(|&arm| choice[arm])) {
        text.extend([&*WORD.replace_all(line, value), "\n"]);
        origins.push(*origin);
    }
    Some((yaml::parse(&Source::new("branches", text)).ok()?, origins))
}

fn settings(documents: &[Yaml], origins: &[u32]) -> Settings {
    let mut settings = Settings::new();
    for document in documents {
        let part = |key| document.get(key).and_then(Yaml::text).unwrap_or_default();
        let path = format!("{}/{}/{}", part("kind"), part("name"), edit::is_deletion(document));
        // A document with nothing in it sets nothing.
        let body = document.entries().iter().filter(|(key, _)| !matches!(key.text(), Some("apiVersion" | "kind")));
        body.for_each(|entry| flatten(&path, entry, origins, &mut settings));
    }
    settings
}

/// A list's items count one by one, so that a doubt names the line of the item.
fn flatten(path: &str, (key, value): &edit::Entry, origins: &[u32], settings: &mut Settings) {
    let path = format!("{path}.{}", key.text().unwrap_or_default());
    let line = |node: &Yaml| {
        let place = Some(&node.location).filter(|place| place.source.name() == "branches")?;
        origins.get(place.line()? as usize - 1).copied()
    };
    value.entries().iter().for_each(|entry| flatten(&path, entry, origins, settings));
    for item in value.items().iter().chain(value.scalar().map(|_| value)).filter(|item| !item.is_null()) {
        settings.insert((path.clone(), item.to_json().to_string()), line(item).or(line(key)).unwrap_or(0));
    }
}

/// Whether a template's tags may pick a form by the release or the contract.
pub fn asks_for_versions(text: &str) -> bool {
    let is_version = |name: &str| name.split('.').any(|part| matches!(part, "caps" | "contract" | "talos"));
    TAG.find_iter(text).any(|tag| NAME.find_iter(tag.as_str()).any(|name| is_version(name.as_str())))
}

/// Warnings for a template with a legacy document that is left as it is: one for each branch that prints nothing.
pub fn unmoved_branches(text: &str, printed: &BTreeSet<u32>, on_disk: &Arc<Source>) -> Vec<Diagnostic> {
    if asks_for_versions(text) || !["machine:", "cluster:"].iter().any(|key| text.contains(key)) {
        return Vec::new();
    }
    let (mut open, mut warnings, mut line, mut offset) = (Vec::new(), Vec::new(), 1, 0);
    for tag in TAG.find_iter(text).filter(|tag| tag.as_str().starts_with("{%")) {
        line += text[offset..tag.start()].matches('\n').count() as u32;
        offset = tag.start();
        let word = variables(tag.as_str()).next().unwrap_or_default();
        if matches!(&*word, "elif" | "else" | "endif" | "endfor")
            && let Some(start) = open.pop().filter(|&start| printed.range(start..=line).next().is_none())
        {
            warnings.push(warning(on_disk, start, UNMOVED));
        }
        if matches!(&*word, "if" | "elif" | "else" | "for") {
            open.push(line);
        }
    }
    warnings
}

/// `line` is counted in the decrypted text.
fn warning(on_disk: &Arc<Source>, line: u32, doubt: &str) -> Diagnostic {
    let (message, place) = if talforge_secrets::sops::is_encrypted(on_disk) {
        (format!("{doubt} (line {line} once decrypted)"), Location::whole(on_disk))
    } else {
        (doubt.to_owned(), Location::new(on_disk, line, 1))
    };
    let help = "today's configs are right; write the new form of this part by hand before a node needs it";
    Diagnostic::warning(Code::MIGRATE_BRANCH, message).at(&place).help(help)
}
