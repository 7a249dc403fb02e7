//! Keeping files that hold secrets out of git.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use talforge_config::Diagnostic;

use crate::write::{folder_of, through_links, write_atomic, write_error};

/// Lists a file or folder in the `.gitignore` beside it, unless it is there already. Call it before writing the file.
pub fn keep_out_of_git(path: &Path) -> Result<(), Diagnostic> {
    // A path such as `.` or `out/..` has a name only once it is resolved.
    let resolved = path.file_name().is_none().then(|| through_links(path));
    let path = resolved.as_deref().unwrap_or(path);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    keep_names_out_of_git(folder_of(path), &[name])
}

/// Lists files in the `.gitignore` of their folder, unless they are there already.
pub(crate) fn keep_names_out_of_git(folder: &Path, names: &[impl AsRef<str>]) -> Result<(), Diagnostic> {
    let list = folder.join(".gitignore");
    let mut text = match fs::read(&list) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read.map_err(|error| write_error(&list, &error))?,
    };
    let old = String::from_utf8_lossy(&text).into_owned();
    let listed = listed(&old);
    let patterns = names.iter().map(|name| pattern(name.as_ref())).filter(|pattern| !listed.contains(&**pattern));
    let added: String = patterns.map(|pattern| format!("/{pattern}\n")).collect();
    if added.is_empty() || listed.contains("*") {
        return Ok(());
    }
    if text.last().is_some_and(|&last| last != b'\n') {
        text.push(b'\n');
    }
    text.extend(added.bytes());
    write_atomic(&list, text)
}

/// Takes back what [`keep_out_of_git`] added, for a file that is now encrypted.
pub fn let_into_git(path: &Path) -> Result<(), Diagnostic> {
    without_own_line(path).map_or(Ok(()), |rest| write_atomic(&folder_of(path).join(".gitignore"), rest))
}

/// Whether [`let_into_git`] has anything to take back.
pub fn is_kept_out_of_git(path: &Path) -> bool {
    without_own_line(path).is_some()
}

/// The `.gitignore` beside a file, if it has the line that [`keep_out_of_git`] adds, without that line.
fn without_own_line(path: &Path) -> Option<String> {
    let own = format!("/{}", pattern(&path.file_name().unwrap_or_default().to_string_lossy()));
    let text = fs::read_to_string(folder_of(path).join(".gitignore")).ok()?;
    let rest: String = text.split_inclusive('\n').filter(|line| line.trim_end_matches(['\r', '\n']) != own).collect();
    (rest != text).then_some(rest)
}

/// Whether the `.gitignore` beside a file lists it, or git says that it ignores it.
pub fn is_ignored(path: &Path) -> bool {
    let (folder, name) = (folder_of(path), path.file_name().unwrap_or_default());
    let list = fs::read_to_string(folder.join(".gitignore")).unwrap_or_default();
    let ask_git = || Command::new("git").current_dir(folder).args(["check-ignore", "-q", "--"]).arg(name).output();
    listed(&list).contains(pattern(&name.to_string_lossy()).as_str())
        || is_in_work_tree(path) && ask_git().is_ok_and(|answer| answer.status.success())
}

/// Whether git could pick up a file at this path.
pub fn is_in_work_tree(path: &Path) -> bool {
    let path = std::path::absolute(path).unwrap_or_default();
    path.ancestors().skip(1).any(|folder| folder.join(".git").exists())
}

/// The gitignore pattern that matches this name.
fn pattern(name: &str) -> String {
    let mut pattern = String::new();
    for character in name.chars() {
        match character {
            '\\' | '*' | '?' | '[' | ' ' => pattern.extend(['\\', character]),
            '\n' | '\r' => pattern.push('?'),
            _ => pattern.push(character),
        }
    }
    pattern
}

/// The patterns with no later `!` line that might take them back.
fn listed(list: &str) -> HashSet<&str> {
    let lines = list.lines().rev().take_while(|line| !line.starts_with('!'));
    lines.filter(|line| !line.starts_with('#')).map(|line| line.strip_prefix('/').unwrap_or(line)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds_each_name_once_and_keeps_the_rest() {
        let dir = tempfile::tempdir().unwrap();
        let list = dir.path().join(".gitignore");
        fs::write(&list, "secrets.yaml\n!*.yaml\r\ntalosconfig\r\n*.bak").unwrap();
        for name in ["talosconfig", "secrets.yaml", "a [b]*", "secrets.yaml"] {
            keep_out_of_git(&dir.path().join(name)).unwrap();
        }
        let expected = "secrets.yaml\n!*.yaml\r\ntalosconfig\r\n*.bak\n/secrets.yaml\n/a\\ \\[b]\\*\n";
        assert_eq!(fs::read_to_string(&list).unwrap(), expected);
    }
}
