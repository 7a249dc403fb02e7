//! What Windows needs besides: it has access lists in the place of modes, and names that are not what they seem.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

/// While a file is open, others may read it.
#[cfg(windows)]
pub(crate) const FILE_SHARE_READ: u32 = 1;
/// While a file is open, others may rename or remove it.
#[cfg(windows)]
pub(crate) const FILE_SHARE_DELETE: u32 = 4;

/// The owner, the system and the administrators, who can take any file anyway. By number, since names are translated.
const TRUSTED: [&str; 3] = ["*S-1-3-4", "*S-1-5-18", "*S-1-5-32-544"];
const DEVICES: [&str; 6] = ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"];

/// Closes a new file to other users, or a new folder and the files that are made in it. It starts a program, so many
/// files should share one call for their folder. They keep their list when they are renamed out of it.
///
/// On other systems it does nothing.
pub(crate) fn restrict(path: &Path) -> io::Result<()> {
    if !cfg!(windows) {
        return Ok(());
    }
    let rights = if path.is_dir() { "(OI)(CI)F" } else { "F" };
    let failed = |reason: String| io::Error::other(format!("`icacls` cannot close it to other users: {reason}"));
    let output = Command::new("icacls")
        .arg(std::path::absolute(path)?)
        .args(["/inheritance:r", "/grant:r"])
        .args(TRUSTED.map(|account| format!("{account}:{rights}")))
        .stdin(Stdio::null())
        .output()
        .map_err(|error| failed(error.to_string()))?;
    if output.status.success() { Ok(()) } else { Err(failed(output.status.to_string())) }
}

/// Refuses a name that Windows would not take as it is. On other systems it does nothing.
///
/// A secret for `con.yaml` would go to the screen, and one for `key.` to `key`, which `.gitignore` does not list.
pub(crate) fn check_name(path: &Path) -> io::Result<()> {
    match path.file_name().filter(|_| cfg!(windows)).map(|name| name.to_string_lossy()) {
        Some(name) if is_forbidden(&name) => {
            Err(io::Error::new(io::ErrorKind::InvalidFilename, format!("Windows allows no file named `{name}`")))
        }
        _ => Ok(()),
    }
}

fn is_forbidden(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default().trim_end().to_ascii_uppercase();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    DEVICES.contains(&&*stem)
        || port.is_some_and(|number| matches!(number.as_bytes(), [b'1'..=b'9']))
        || name.ends_with(['.', ' '])
        || name.contains(|character| character < ' ' || r#"<>:"|?*"#.contains(character))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_streams_and_names_that_windows_would_trim_are_forbidden() {
        for name in ["aux.yaml", "NUL", "con .tar.gz", "com1.yaml", "key.", "key ", "a:b", "what?"] {
            assert!(is_forbidden(name), "{name}");
        }
        for name in ["aux-1.yaml", "com10.yaml", "com.yaml", "a.con", ".gitignore", "a b"] {
            assert!(!is_forbidden(name), "{name}");
        }
    }

    #[cfg(windows)]
    #[test]
    fn no_writer_takes_a_forbidden_name() {
        let dir = tempfile::tempdir().unwrap();
        let (path, mut batch) = (dir.path().join("key."), crate::Batch::default());
        batch.write(&path, "text");
        let in_folder = crate::PrivateFolder::new(dir.path()).unwrap().add("con.yaml".into(), "text").map(drop);
        for written in [crate::write_private(&path, "a"), crate::create_private(&path, "a"), batch.commit(), in_folder]
        {
            assert!(written.unwrap_err().message.contains("Windows allows no file named"));
        }
        assert!(crate::Partial::beside(&path).is_err());
        assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 0);
    }

    /// Wine's `icacls` does nothing, so this fails there.
    #[cfg(windows)]
    #[test]
    fn a_private_file_is_closed_to_those_who_may_read_its_folder() {
        let dir = tempfile::tempdir().unwrap();
        let icacls = |arguments: &[&str]| {
            let output = Command::new("icacls").args(arguments).current_dir(&dir).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8_lossy(&output.stdout).into_owned()
        };
        const EVERYONE: &str = "*S-1-1-0";
        icacls(&[".", "/grant", &format!("{EVERYONE}:(OI)(CI)R")]);

        crate::write_atomic(&dir.path().join("open.txt"), "text").unwrap();
        crate::create_private(&dir.path().join("single.txt"), "secret").unwrap();
        let mut batch = crate::Batch::default();
        batch.write_private(dir.path().join("batch.txt"), "secret");
        batch.commit().unwrap();
        let folder = crate::PrivateFolder::new(dir.path()).unwrap();
        let added = folder.add("many.txt".into(), "secret").unwrap();
        folder.commit(&[added]).unwrap();

        let readable = icacls(&["*.txt", "/findsid", EVERYONE]);
        let names = ["open.txt", "single.txt", "batch.txt", "many.txt"];
        assert_eq!(names.map(|name| readable.contains(name)), [true, false, false, false], "{readable}");
    }
}
