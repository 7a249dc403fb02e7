//! Reading input files within a limit, and writing files so that a crash or a full disk leaves the old ones whole.

mod batch;
mod git;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use talforge_config::{Diagnostic, Source, limits};
use tempfile::NamedTempFile;

pub use batch::Batch;
pub use git::{is_ignored, is_in_work_tree, keep_names_out_of_git, keep_out_of_git, let_into_git};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Access {
    /// The mode of the file that is replaced, or else what the umask leaves.
    Ordinary,
    /// Mode 0600.
    Private,
}

/// Reads a text file, named in messages by its path.
pub fn read(path: &Path) -> Result<Arc<Source>, Diagnostic> {
    read_as(path, &path.display().to_string())
}

/// Reads a text file that messages call `name`.
pub fn read_as(path: &Path, name: &str) -> Result<Arc<Source>, Diagnostic> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Diagnostic::error("file-read", format!("cannot read {name}: {error}")))?;
    Source::from_bytes(name, &bytes)
}

/// Writes or replaces a file.
pub fn write_atomic(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Diagnostic> {
    replace(path, content.as_ref(), Access::Ordinary).map_err(|error| write_error(path, &error))
}

/// Writes or replaces a file that only its owner may read.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Diagnostic> {
    replace(path, content.as_ref(), Access::Private).map_err(|error| write_error(path, &error))
}

/// Writes a new file that only its owner may read, and fails if anything is at `path`.
pub fn create_private(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Diagnostic> {
    stage(path, content.as_ref(), Access::Private)
        .and_then(|staged| staged.persist_noclobber(path).map(drop).map_err(|failure| failure.error))
        .map_err(|error| write_error(path, &error))
}

/// Whether only its owner may read a file.
pub fn is_private(path: &Path) -> bool {
    #[cfg(unix)]
    return fs::metadata(path).is_ok_and(|found| std::os::unix::fs::MetadataExt::mode(&found) & 0o077 == 0);
    #[cfg(not(unix))]
    return false;
}

fn replace(path: &Path, content: &[u8], access: Access) -> io::Result<()> {
    // A rename would put a file in the place of a device or a pipe, such as /dev/stdout.
    if fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
        return File::options().write(true).open(path)?.write_all(content);
    }
    let target = through_links(path);
    stage(&target, content, access)?.persist(&target).map(drop).map_err(|failure| failure.error)
}

/// The file that a symbolic link points to, so that replacing it keeps the link.
fn through_links(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes `content` to a hidden file beside `path`, ready to be renamed.
fn stage(path: &Path, content: &[u8], access: Access) -> io::Result<NamedTempFile> {
    let folder = folder_of(path);
    fs::create_dir_all(folder).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => io::ErrorKind::NotADirectory.into(),
        _ => error,
    })?;
    let mut builder = tempfile::Builder::new();
    builder.prefix(".talforge-");
    #[cfg(unix)]
    if access == Access::Ordinary {
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    }
    let mut staged = builder.tempfile_in(folder)?;
    if let (Access::Ordinary, Ok(old)) = (access, fs::metadata(path)) {
        staged.as_file().set_permissions(old.permissions())?;
    }
    staged.as_file_mut().write_all(content)?;
    staged.as_file().sync_data()?;
    Ok(staged)
}

fn write_error(path: &Path, error: &io::Error) -> Diagnostic {
    let path = path.display();
    match error.kind() {
        io::ErrorKind::AlreadyExists => Diagnostic::error("file-exists", format!("{path} already exists"))
            .help("move it away first, or choose another name"),
        _ => Diagnostic::error("file-write", format!("cannot write {path}: {error}")),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().permissions().mode() & 0o777
    }

    #[test]
    fn a_secret_is_private_and_never_overwritten() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("new/secrets.yaml");
        create_private(&path, "first").unwrap();
        assert_eq!(mode(&path), 0o600);
        assert_eq!(create_private(&path, "second").unwrap_err().code, "file-exists");
        assert_eq!(fs::read_to_string(&path).unwrap(), "first");
        assert_eq!(fs::read_dir(dir.path().join("new")).unwrap().count(), 1);
    }

    #[test]
    fn replacing_keeps_the_mode_and_the_link_unless_private() {
        let dir = tempfile::tempdir().unwrap();
        let (path, link) = (dir.path().join("file"), dir.path().join("link"));
        fs::write(&path, "old").unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(0o640)).unwrap();
        symlink(&path, &link).unwrap();
        write_atomic(&link, "new").unwrap();
        assert_eq!((fs::read_to_string(&path).unwrap().as_str(), mode(&path)), ("new", 0o640));
        assert!(link.is_symlink());
        write_private(&path, "secret").unwrap();
        assert_eq!(mode(&path), 0o600);
    }

    #[test]
    fn a_file_past_the_limit_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("huge.yaml");
        File::create(&path).unwrap().set_len(1 << 32).unwrap();
        assert_eq!(read_as(&path, "huge.yaml").unwrap_err().message, "huge.yaml is larger than the limit of 16 MiB");
    }
}
