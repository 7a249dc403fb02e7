//! The files that a migration changes: showing them with no secret, and writing them all or none.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use talforge_config::yaml::{self, Comments, Node as Yaml};
use talforge_config::{Diagnostic, Diagnostics, Redactor, Source};
use talforge_fs::{Batch, Journal};
use talforge_project::Project;
use talforge_secrets::sops;

/// Finding the smallest diff takes the length of a file times the number of lines that change.
const MOST_CHANGED_LINES: usize = 1000;

fn journal(folder: &Path) -> Journal {
    Journal::new(folder, "migrate")
}

/// Puts back the files of the project in `dir` if a migration was killed there, and tells whether one was.
pub fn undo_unfinished(dir: &Path) -> Result<bool, Diagnostic> {
    journal(dir).undo()
}

/// A migration that has been checked and not yet written.
pub struct Plan {
    dir: PathBuf,
    /// The folders of fragments that lie outside the project, from `dir`.
    shared: Vec<PathBuf>,
    /// The nodes whose contract moves.
    pub nodes: Vec<String>,
    /// In the order of their paths. Empty if no node moves.
    pub changes: Vec<FileChange>,
    /// What stays in the legacy form and why, and what behaves differently after all.
    pub notes: Diagnostics,
}

/// One file that is added, changed or removed. Its texts stay private, since they may hold secrets.
pub struct FileChange {
    /// From the project's folder.
    pub path: PathBuf,
    /// A unified diff, redacted.
    pub diff: String,
    /// What the file held when the plan was made. None if there was no such file.
    before: Option<String>,
    /// None removes the file.
    after: Option<Draft>,
}

/// A file's new text.
#[derive(Clone)]
pub struct Draft {
    pub text: String,
    /// The file that it was made from, whose mode and line endings it takes.
    pub origin: Option<PathBuf>,
}

/// By path. None removes the file.
#[derive(Clone, Default)]
pub struct Drafts(pub BTreeMap<PathBuf, Option<Draft>>);

impl Drafts {
    /// Adds a new file, under another name if that one is taken.
    pub fn add(&mut self, project: &Project, path: &Path, draft: Draft) {
        let is_free = |path: &PathBuf| match self.0.get(path) {
            Some(change) => change.is_none(),
            None => project.dir.join(path).symlink_metadata().is_err(),
        };
        // Only finitely many names are taken, so the search ends.
        let numbered = (2..).map(|number: usize| crate::roots::renamed(path, &[&number.to_string()]));
        let free = std::iter::once(path.to_owned()).chain(numbered).find(is_free);
        self.0.extend(free.map(|path| (path, Some(draft))));
    }

    /// The project as it would load with these files. Nothing is written.
    pub fn tried_on(&self, project: &Project) -> Result<Project, Diagnostics> {
        let content = |draft: &Option<Draft>| draft.as_ref().map(|draft| draft.text.clone().into_bytes());
        project.with_changes(self.0.iter().map(|(path, draft)| (path.clone(), content(draft))).collect())
    }
}

impl FileChange {
    /// `add`, `remove` or `change`, as `--json` prints it.
    pub fn action(&self) -> &'static str {
        match (&self.before, &self.after) {
            (None, _) => "add",
            (_, None) => "remove",
            _ => "change",
        }
    }
}

impl Plan {
    pub(super) fn empty(project: &Project) -> Self {
        let shared = project.roots.iter().filter(|root| crate::roots::is_shared(project, root)).cloned().collect();
        Self { dir: project.dir.clone(), shared, nodes: Vec::new(), changes: Vec::new(), notes: Diagnostics::default() }
    }

    pub(super) fn set_changes(&mut self, drafts: Drafts, mut redactor: Redactor) {
        let files: Vec<_> =
            drafts.0.into_iter().map(|(path, after)| (text_at(&self.dir.join(&path)), after, path)).collect();
        for (before, after, _) in &files {
            before.iter().chain(after.as_ref().map(|draft| &draft.text)).for_each(|text| teach(&mut redactor, text));
        }
        for (before, after, path) in files {
            let name = talforge_fs::with_slashes(&path);
            let side = |text: Option<&str>, prefix: &str| match text {
                Some(text) => (format!("{prefix}/{name}"), shown(&name, text, &redactor)),
                None => ("/dev/null".to_owned(), String::new()),
            };
            let (old, new) = (side(before.as_deref(), "a"), side(after.as_ref().map(|draft| &*draft.text), "b"));
            let diff = unified_diff(old, new);
            self.changes.push(FileChange { path, diff, before, after });
        }
    }

    /// Makes every change, or none.
    pub fn write(&self) -> Result<(), Diagnostic> {
        let mut batch = Batch::default();
        // Other projects read a shared folder too, and look for the marker there.
        let is_changed = |root: &&PathBuf| self.changes.iter().any(|change| change.path.starts_with(root));
        let markers: Vec<_> =
            self.shared.iter().filter(is_changed).map(|root| journal(&self.dir.join(root)).marker()).collect();
        markers.iter().for_each(|marker| batch.write(marker, ""));
        for FileChange { path, before, after, .. } in &self.changes {
            let path = self.dir.join(path);
            // The plan may have waited at a prompt. Writing it over a later edit would lose that edit.
            if text_at(&path) != *before {
                return Err(
                    crate::refusal(format!("{} has changed meanwhile", path.display())).help("run the command again")
                );
            }
            let Some(Draft { text, origin }) = after else {
                batch.remove(path);
                continue;
            };
            let origin = origin.as_ref().map(|origin| self.dir.join(origin));
            // A `Source` has lost its carriage returns, so only the bytes tell how the lines ended.
            let bytes = origin.as_ref().and_then(|origin| fs_err::read(origin).ok()).unwrap_or_default();
            let text =
                if bytes.windows(2).any(|pair| pair == b"\r\n") { text.replace('\n', "\r\n") } else { text.clone() };
            if origin.as_deref().is_some_and(talforge_fs::is_private) {
                batch.write_private(&path, text);
            } else {
                batch.write(&path, text);
            }
            // What git was not to see in one file, it must not see in the files made from it.
            if origin.is_some_and(|origin| origin != path && talforge_fs::is_ignored(&origin)) {
                talforge_fs::keep_out_of_git(&path)?;
            }
        }
        markers.iter().for_each(|marker| batch.remove(marker));
        batch.commit_in(&journal(&self.dir))
    }
}

fn text_at(path: &Path) -> Option<String> {
    talforge_fs::read(path).ok().map(|source| source.text().to_owned())
}

/// An encrypted file shows its keys and clear values. Any file has the project's secrets masked.
fn shown(name: &str, text: &str, redactor: &Redactor) -> String {
    let source = Source::new(name, text);
    if !sops::is_encrypted(&source) {
        return redactor.text(text).into_owned();
    }
    let documents = sops::placeholders(&source).map(|file| file.documents).unwrap_or_default();
    Comments::default().print(&documents.into_iter().map(|document| redactor.node(document)).collect::<Vec<_>>())
}

/// Adds, by name, the secrets that no node's config has, such as a password that a later fragment replaces.
fn teach(redactor: &mut Redactor, text: &str) {
    let source = Source::new("", text);
    if sops::is_encrypted(&source) {
        return;
    }
    for mut document in yaml::parse(&source).unwrap_or_default() {
        document.visit_mut(&mut |node: &mut Yaml| {
            redactor.add_found_in(node.text().unwrap_or_default());
            for (key, value) in node.entries() {
                if let (Some(name), Some(value)) = (key.text(), value.text()) {
                    redactor.add_named(name, value);
                }
            }
        });
    }
}

/// Each side is a name and a text. Equal texts give nothing, not even the names.
fn unified_diff((old_name, old): (String, String), (new_name, new): (String, String)) -> String {
    if old == new {
        return String::new();
    }
    if changed_lines(&old, &new) > MOST_CHANGED_LINES {
        let range = |text: &str| format!("{},{}", usize::from(!text.is_empty()), text.lines().count());
        let side = |text: &str, sign| text.lines().map(|line| format!("{sign}{line}\n")).collect::<String>();
        let head = format!("--- {old_name}\n+++ {new_name}\n@@ -{} +{} @@\n", range(&old), range(&new));
        return head + &side(&old, '-') + &side(&new, '+');
    }
    let mut options = diffy::DiffOptions::new();
    let patch = options.set_original_filename(old_name).set_modified_filename(new_name).create_patch(&old, &new);
    diffy::PatchFormatter::new().suppress_blank_empty(false).fmt_patch(&patch).to_string()
}

/// How many lines one text has and the other lacks, wherever they stand.
fn changed_lines(old: &str, new: &str) -> usize {
    let mut counts: HashMap<&str, isize> = HashMap::new();
    for (line, step) in old.lines().map(|line| (line, 1)).chain(new.lines().map(|line| (line, -1))) {
        *counts.entry(line).or_default() += step;
    }
    counts.into_values().map(isize::unsigned_abs).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_reaches_no_config_is_masked_by_its_name() {
        let text = "apiKey: hunter2\nanonymous-auth: false\nwipe: false\n";
        let mut redactor = Redactor::default();
        teach(&mut redactor, text);
        assert_eq!(shown("a.yaml", text, &redactor), text.replace("hunter2", Redactor::MASK));
    }

    #[test]
    fn the_diff_of_a_file_in_which_most_lines_change_is_still_a_patch() {
        let [old, new] =
            ["a", "b"].map(|word| (0..MOST_CHANGED_LINES).map(|n| format!("{word}{n}\n")).collect::<String>());
        let diff = unified_diff(("a".into(), old.clone()), ("b".into(), new.clone()));
        assert_eq!(diffy::apply(&old, &diffy::Patch::from_str(&diff).unwrap()).unwrap(), new);
    }
}
