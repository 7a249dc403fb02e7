//! Finding the projects under a folder.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};

use talforge_config::{Code, Diagnostic};
use talforge_project::PROJECT_FILE;

use crate::printer::printable;

/// A project, or a folder that may hide one.
pub struct Found {
    pub directory: PathBuf,
    /// From the folder that was searched, for showing.
    pub path: String,
    /// Why the folder cannot be searched.
    pub problem: Option<String>,
}

/// Sorted by path, and never empty. A folder that several paths lead to is found once, by its own path if it has one.
pub fn projects(root: &Path) -> anyhow::Result<Vec<Found>> {
    // A link to a folder above the root would lead to every project beside it.
    let mut seen: HashSet<PathBuf> = fs_err::canonicalize(root)?.ancestors().skip(1).map(Path::to_owned).collect();
    let (mut folders, mut found) = (VecDeque::from([root.to_owned()]), Vec::new());
    while let Some(directory) = folders.pop_front() {
        let problem = match search(&directory, &mut seen, &mut folders) {
            Ok(false) => continue,
            Ok(true) => None,
            Err(error) => Some(error.to_string()),
        };
        let path = talforge_fs::with_slashes(directory.strip_prefix(root).unwrap_or(&directory));
        let path = if path.is_empty() { ".".to_owned() } else { printable(&path).replace('\n', " ") };
        found.push(Found { directory, path, problem });
    }
    if found.is_empty() {
        let message = format!("there is no {PROJECT_FILE} in or under {}", root.display());
        let help = "name the folder that has the projects with `-C DIR`; hidden folders are not searched";
        return Err(Diagnostic::error(Code::NO_PROJECT, message).help(help).into());
    }
    found.sort_by(|a, b| a.directory.cmp(&b.directory));
    Ok(found)
}

/// Queues the folders in a folder, links last. Gives whether it is a project that has not been seen.
fn search(folder: &Path, seen: &mut HashSet<PathBuf>, folders: &mut VecDeque<PathBuf>) -> io::Result<bool> {
    if !seen.insert(fs_err::canonicalize(folder)?) {
        return Ok(false);
    }
    let mut entries = fs_err::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs_err::DirEntry::file_name);
    for entry in entries.iter().filter(|entry| !is_hidden(entry)) {
        let kind = entry.file_type()?;
        if kind.is_dir() {
            folders.push_front(entry.path());
        } else if kind.is_symlink() && entry.path().is_dir() {
            folders.push_back(entry.path());
        }
    }
    Ok(entries.iter().any(|entry| entry.file_name() == PROJECT_FILE))
}

pub(super) fn is_hidden(entry: &fs_err::DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".")
}
