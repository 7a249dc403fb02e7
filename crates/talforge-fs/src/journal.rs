//! What lets a later run undo a [`Batch`](crate::Batch) that was killed between two renames.
//!
//! A batch leaves three things while it works, and makes them in this order:
//!
//! 1. `.talforge-COMMAND.journal/record` lists the files that it changes.
//! 2. `.talforge-ID.undo/`, in the folder of each such file, holds the file's old and new content.
//! 3. `.talforge-COMMAND.unfinished` is there from before the first change until after the last.
//!
//! Git ignores the first two, which may hold secrets. It is meant to see the marker, so that a commit of the half-made
//! change is refused like the change itself, and so that `git clean` removes the marker along with the new files.
//!
//! A record may come from a stranger's commit, so it only says where to look. A file is touched only if the folder
//! beside it says so, which confines a forger to folders that he could write to anyway. And a file is replaced or
//! removed only if that folder holds its content, so he cannot destroy one that he cannot read, such as the bundle.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use talforge_config::{Code, Diagnostic};

use crate::hidden::{self, Hidden, hidden_name, is_folder};
use crate::write::{Access, cannot_write, folder_of, write_new};

const RECORD: &str = "record";

/// Where one command's batches are recorded.
pub struct Journal {
    pub(crate) folder: PathBuf,
    command: &'static str,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    pub id: String,
    pub entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    /// From the journal's folder, so that the record holds when the project is moved or copied.
    pub path: PathBuf,
    pub action: Action,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Action {
    Add,
    Replace,
    Remove,
}

/// The files of one entry. Which of them exist tells how far the change has come, so the record is written only once.
pub(crate) struct Step {
    pub action: Action,
    pub target: PathBuf,
    /// The hidden folder that holds the three below.
    pub stage: PathBuf,
    /// Renamed to the target to make the change.
    pub new: PathBuf,
    /// The same content, by which a later edit shows.
    pub copy: PathBuf,
    /// Renamed to the target to undo the change.
    pub old: PathBuf,
}

impl Journal {
    /// The journal in `folder` of the command with these words, such as `gen config`.
    pub fn new(folder: &Path, command: &'static str) -> Self {
        let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
        Self { folder: folder.to_owned(), command }
    }

    /// The file that is there while the change is half made.
    pub fn marker(&self) -> PathBuf {
        self.path("unfinished")
    }

    /// Fails while a change is half made. It writes nothing.
    pub fn check(&self) -> Result<(), Diagnostic> {
        if !is_there(&self.marker()) {
            return Ok(());
        }
        let (command, marker) = (self.command, self.marker());
        let message = format!("`talforge {command}` has changed only some of its files, and left {}", marker.display());
        let help = format!("unless it is still running, run `talforge {command}` again where it was started");
        Err(Diagnostic::error(Code::UNFINISHED, message).help(help))
    }

    /// Takes back a change that is half made, and tells whether there was one. It waits for a run that is alive.
    pub fn undo(&self) -> Result<bool, Diagnostic> {
        if !is_there(&self.path("journal")) && !is_there(&self.marker()) {
            return Ok(false);
        }
        self.open().map(|(_, was_unfinished)| was_unfinished)
    }

    fn path(&self, ending: &str) -> PathBuf {
        self.folder.join(hidden_name(&self.command.replace(' ', "-"), ending))
    }

    /// Locks the journal, and empties it of an earlier batch. Tells whether that had to be undone.
    pub(crate) fn open(&self) -> Result<(Hidden, bool), Diagnostic> {
        let held = Hidden::claim(self.path("journal"), || {}).map_err(|error| cannot_write(&self.folder, error))?;
        held.sweep(&self.folder);
        self.close(held)
    }

    /// Undoes the recorded batch if it is unfinished, and then removes what it kept. After an error, all that stays.
    pub(crate) fn close(&self, held: Hidden) -> Result<(Hidden, bool), Diagnostic> {
        let (path, is_unfinished) = (held.path().join(RECORD), is_there(&self.marker()));
        // A kill may have cut the record short, but then nothing else had been made.
        let record = crate::read(&path).ok().and_then(|file| serde_json::from_str::<Record>(file.text()).ok());
        let steps = record.filter(|record| record.id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let steps = steps.map(|record| self.steps(&record));
        if is_unfinished && let Err(error) = self.take_back(steps.as_deref()) {
            if steps.is_some() {
                held.keep();
            }
            return Err(error);
        }
        steps.iter().flatten().for_each(|step| hidden::remove(&step.stage));
        let _ = fs::remove_file(path);
        Ok((held, is_unfinished))
    }

    /// Writes the record, which has to come before the folders that it names.
    pub(crate) fn begin(&self, held: &Hidden, record: &Record) -> io::Result<Vec<Step>> {
        write_new(&held.path().join(RECORD), &serde_json::to_vec(record)?, Access::Ordinary)?.sync_data()?;
        Ok(self.steps(record))
    }

    fn steps(&self, record: &Record) -> Vec<Step> {
        let step = |(index, entry): (usize, &Entry)| {
            let target = self.folder.join(&entry.path);
            let stage = folder_of(&target).join(hidden_name(&record.id, "undo"));
            let [new, copy, old] = ["new", "copy", "old"].map(|ending| stage.join(format!("{index}.{ending}")));
            Step { action: entry.action, target, stage, new, copy, old }
        };
        record.entries.iter().enumerate().map(step).collect()
    }

    /// It looks at every file before it touches one. If it is killed too, the next run goes on from there.
    fn take_back(&self, steps: Option<&[Step]>) -> Result<(), Diagnostic> {
        let marker = self.marker();
        let stop = |why: String, first: &str| {
            let message = format!("cannot undo the unfinished `talforge {}`: {why}", self.command);
            Diagnostic::error(Code::UNFINISHED, message)
                .help(format!("{first}; or put the files right yourself, and delete {}", marker.display()))
        };
        let Some(steps) = steps.filter(|steps| steps.iter().all(Step::is_sound)) else {
            return Err(stop("the old files are not here".into(), "run it again where it was started"));
        };
        if let Some(step) = steps.iter().find(|step| step.is_made() && step.is_edited()) {
            let why = format!("{} has been edited since", step.target.display());
            return Err(stop(why, "move that file away, run the command again, and repeat your edit"));
        }
        for step in steps.iter().rev().filter(|step| step.is_made()) {
            let undone = match step.action {
                Action::Add => fs::remove_file(&step.target),
                Action::Replace | Action::Remove => fs::rename(&step.old, &step.target),
            };
            undone.map_err(|error| cannot_write(&step.target, error))?;
        }
        fs::remove_file(&marker).map_err(|error| cannot_write(&marker, error))
    }
}

impl Step {
    /// No commit can hold a file named `.git`, so no record may make one.
    fn is_sound(&self) -> bool {
        is_folder(&self.stage) && self.target.file_name().is_some_and(|name| !name.eq_ignore_ascii_case(".git"))
    }

    /// Whether the change has been made, and not undone.
    fn is_made(&self) -> bool {
        match self.action {
            Action::Add => !is_there(&self.new) && is_there(&self.target),
            Action::Replace => !is_there(&self.new) && is_there(&self.old),
            Action::Remove => is_there(&self.old),
        }
    }

    /// Whether undoing would lose what is at the target.
    fn is_edited(&self) -> bool {
        is_there(&self.target) && !are_alike(&self.target, &self.copy) && !are_alike(&self.target, &self.old)
    }
}

/// A link is there even if it leads nowhere.
pub(crate) fn is_there(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Two files with one content, or two links with one text. No link is followed, since a link to a file is no copy.
fn are_alike(a: &Path, b: &Path) -> bool {
    match (a.symlink_metadata(), b.symlink_metadata()) {
        (Ok(x), Ok(y)) if x.is_file() && y.is_file() => {
            x.len() == y.len() && fs::read(a).is_ok_and(|a| fs::read(b).is_ok_and(|b| a == b))
        }
        _ => fs::read_link(a).is_ok_and(|a| fs::read_link(b).is_ok_and(|b| a == b)),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// A project as a stranger's commit may leave it, beside a file of the user's.
    fn forged(path: &str, action: &str) -> (tempfile::TempDir, Journal) {
        let dir = tempfile::tempdir().unwrap();
        let record = format!(r#"{{"id": "0", "entries": [{{"path": "{path}", "action": "{action}"}}]}}"#);
        for (name, text) in [
            ("outside", "known"),
            ("project/secrets.yaml", "secret"),
            ("project/.talforge-migrate.unfinished", ""),
            ("project/.talforge-migrate.journal/record", &record),
            ("project/.talforge-0.undo/0.copy", "known"),
            ("project/.talforge-0.undo/0.old", "forged"),
        ] {
            crate::write_atomic(&dir.path().join(name), text).unwrap();
        }
        std::os::unix::fs::symlink("..", dir.path().join("project/up")).unwrap();
        let journal = Journal::new(&dir.path().join("project"), "migrate");
        (dir, journal)
    }

    #[test]
    fn a_forged_record_reaches_no_file_outside_and_none_that_is_secret() {
        for path in ["../outside", "up/outside", "../new", ".git", "secrets.yaml"] {
            for action in ["Add", "Replace", "Remove"] {
                let (dir, journal) = forged(path, action);
                assert_eq!(journal.undo().unwrap_err().code, Some(Code::UNFINISHED), "{path} {action}");
                let read = |name| fs::read_to_string(dir.path().join(name)).ok();
                let found = ["outside", "project/secrets.yaml", "new", "project/.git"].map(read);
                assert_eq!(found, [Some("known".into()), Some("secret".into()), None, None]);
            }
        }
    }

    #[test]
    fn a_link_does_not_pass_for_a_copy() {
        let (_dir, journal) = forged("secrets.yaml", "Add");
        let copy = journal.folder.join(".talforge-0.undo/0.copy");
        fs::remove_file(&copy).unwrap();
        std::os::unix::fs::symlink("../secrets.yaml", copy).unwrap();
        assert!(journal.undo().is_err() && journal.folder.join("secrets.yaml").exists());
    }
}
