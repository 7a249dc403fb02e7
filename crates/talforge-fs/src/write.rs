//! Writing one file.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use talforge_config::{Code, Diagnostic};
use tempfile::TempPath;

use crate::hidden::Hidden;
use crate::windows;

const CONTENT: &str = "content";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// The mode of the file that is replaced, or else what the umask leaves.
    Ordinary,
    /// Mode 0600, from the moment that the file exists. On Windows, an access list to the same effect.
    Private,
    /// Private, in a folder that has been through [`windows::restrict`].
    PrivateInFolder,
}

/// Writes or replaces a file, and makes its folder. A file keeps its mode, and a symbolic link stays a link.
pub fn write_atomic(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Diagnostic> {
    replace(path, content.as_ref(), Access::Ordinary).map_err(|error| write_error(path, &error))
}

/// Like [`write_atomic`], but only its owner may read the file afterwards.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Diagnostic> {
    replace(path, content.as_ref(), Access::Private).map_err(|error| write_error(path, &error))
}

/// Writes a new file that only its owner may read, and fails with `file-exists` if anything is at `path`.
pub fn create_private(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Diagnostic> {
    let create = || {
        windows::check_name(path)?;
        let mut staged = Staged::beside(path, Access::Private)?;
        staged.file.write_all(content.as_ref())?;
        TempPath::try_from_path(staged.synced()?)?.persist_noclobber(path).map_err(|failure| failure.error)?;
        // This may be the only copy of a key, so its name has to outlast a power cut too. Not every system syncs folders.
        let _ = File::open(folder_of(path)).and_then(|folder| folder.sync_all());
        Ok(())
    };
    create().map_err(|error| write_error(path, &error))
}

/// [`write_private`] for content that comes piece by piece. Dropping it before it is persisted leaves nothing behind.
///
/// It has no buffer, so write large pieces. The errors of [`Write`] name no path: pass them to [`cannot_write`].
#[derive(Debug)]
pub struct PrivateFile {
    path: PathBuf,
    sink: Sink,
}

impl PrivateFile {
    /// Starts a hidden file beside `path`, and makes the folder. A device or pipe at `path` is written to directly, so
    /// its reader also sees content that is never persisted.
    ///
    /// For [`Self::persist_as`], `path` may be any unused name in the right folder.
    pub fn create(path: &Path) -> Result<Self, Diagnostic> {
        let sink = Sink::open(path, Access::Private).map_err(|error| write_error(path, &error))?;
        Ok(Self { path: path.to_owned(), sink })
    }

    /// Syncs the content and puts it at the path given to [`Self::create`], in place of any file there.
    pub fn persist(self) -> Result<(), Diagnostic> {
        self.sink.finish().map_err(|error| write_error(&self.path, &error))
    }

    /// Like [`Self::persist`], but under another name in the same folder, such as one that holds the content's hash.
    /// Gives the path, which for a device or pipe is still its own.
    pub fn persist_as(mut self, name: impl AsRef<OsStr>) -> Result<PathBuf, Diagnostic> {
        if let Sink::Staged { target, .. } = &mut self.sink {
            self.path.set_file_name(name);
            target.clone_from(&self.path);
        }
        let path = self.path.clone();
        self.persist().map(|()| path)
    }
}

impl Write for PrivateFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sink.file().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.file().flush()
    }
}

/// Where the content for a path goes until it is whole.
#[derive(Debug)]
enum Sink {
    /// A rename would put a file in the place of a device or a pipe, such as /dev/stdout.
    Direct(File),
    Staged {
        staged: Staged,
        target: PathBuf,
    },
}

impl Sink {
    fn open(path: &Path, access: Access) -> io::Result<Self> {
        windows::check_name(path)?;
        if fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
            return File::options().write(true).open(path).map(Self::Direct);
        }
        let target = through_links(path);
        Ok(Self::Staged { staged: Staged::beside(&target, access)?, target })
    }

    fn file(&mut self) -> &mut File {
        match self {
            Self::Direct(file) => file,
            Self::Staged { staged, .. } => &mut staged.file,
        }
    }

    fn finish(self) -> io::Result<()> {
        let Self::Staged { staged, target } = self else { return Ok(()) };
        fs::rename(staged.synced()?, target)
    }
}

fn replace(path: &Path, content: &[u8], access: Access) -> io::Result<()> {
    let mut sink = Sink::open(path, access)?;
    sink.file().write_all(content)?;
    sink.finish()
}

/// A file in a hidden folder beside its target.
#[derive(Debug)]
struct Staged {
    file: File,
    hidden: Hidden,
}

impl Staged {
    fn beside(path: &Path, access: Access) -> io::Result<Self> {
        make_folder(folder_of(path))?;
        let hidden = Hidden::new(folder_of(path))?;
        let file = create_new(&hidden.path().join(CONTENT), access)?;
        keep_mode(&file, path, access)?;
        Ok(Self { file, hidden })
    }

    /// The path to rename. Without the sync, a power cut could keep the rename and lose the content.
    fn synced(&self) -> io::Result<PathBuf> {
        self.file.sync_data()?;
        Ok(self.hidden.path().join(CONTENT))
    }
}

/// A file in the place of the folder must not be reported as if the file to write existed.
pub(crate) fn make_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => io::ErrorKind::NotADirectory.into(),
        _ => error,
    })
}

/// Gives an ordinary file the mode of the one that it will replace.
pub(crate) fn keep_mode(file: &File, target: &Path, access: Access) -> io::Result<()> {
    match (access, fs::metadata(target)) {
        (Access::Ordinary, Ok(old)) => file.set_permissions(old.permissions()),
        _ => Ok(()),
    }
}

pub(crate) fn write_new(path: &Path, content: &[u8], access: Access) -> io::Result<File> {
    let mut file = create_new(path, access)?;
    file.write_all(content)?;
    Ok(file)
}

pub(crate) fn create_new(path: &Path, access: Access) -> io::Result<File> {
    windows::check_name(path)?;
    let mut options = File::options();
    #[cfg(unix)]
    if access != Access::Ordinary {
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    #[cfg(windows)]
    if access == Access::Private {
        // Whoever opened it before it is restricted could go on reading. It may still be renamed.
        std::os::windows::fs::OpenOptionsExt::share_mode(&mut options, windows::FILE_SHARE_DELETE);
    }
    let file = options.write(true).create_new(true).open(path)?;
    if access == Access::Private {
        windows::restrict(path)?;
    }
    Ok(file)
}

/// The file that a symbolic link points to, so that replacing it keeps the link.
pub(crate) fn through_links(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The error `file-write`, as `cannot write PATH: REASON`.
pub fn cannot_write(path: &Path, reason: impl Display) -> Diagnostic {
    Diagnostic::error(Code::FILE_WRITE, format!("cannot write {}: {reason}", path.display()))
}

pub(crate) fn write_error(path: &Path, error: &io::Error) -> Diagnostic {
    match error.kind() {
        io::ErrorKind::AlreadyExists => {
            Diagnostic::error(Code::FILE_EXISTS, format!("{} already exists", path.display()))
                .help("move it away first, or choose another name")
        }
        _ => cannot_write(path, error),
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
        assert_eq!(create_private(&path, "second").unwrap_err().code, Some(Code::FILE_EXISTS));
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

    fn names(folder: &Path) -> Vec<String> {
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    #[test]
    fn a_streamed_file_is_private_throughout_and_appears_only_at_the_end() {
        let dir = tempfile::tempdir().unwrap();
        let folder = dir.path().join("new");
        let mut file = PrivateFile::create(&folder.join("unnamed")).unwrap();
        file.write_all(b"one ").unwrap();
        file.write_all(b"two").unwrap();
        let hidden = folder.join(names(&folder).remove(0));
        assert_eq!((mode(&hidden.join(CONTENT)), fs::read(hidden.join(".gitignore")).unwrap()), (0o600, "*\n".into()));

        let path = file.persist_as("named").unwrap();
        assert_eq!((&path, names(&folder)), (&folder.join("named"), vec!["named".to_owned()]));
        assert_eq!((fs::read_to_string(&path).unwrap().as_str(), mode(&path)), ("one two", 0o600));
    }

    #[test]
    fn a_streamed_file_replaces_the_old_one_only_if_it_is_persisted() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        fs::write(&path, "old").unwrap();
        let start = || {
            let mut file = PrivateFile::create(&path).unwrap();
            file.write_all(b"new").unwrap();
            file
        };
        drop(start());
        assert_eq!((fs::read_to_string(&path).unwrap().as_str(), names(dir.path()).len()), ("old", 1));
        start().persist().unwrap();
        assert_eq!((fs::read_to_string(&path).unwrap().as_str(), mode(&path)), ("new", 0o600));
    }

    #[test]
    fn a_pipe_is_written_to_and_not_replaced() {
        let dir = tempfile::tempdir().unwrap();
        let pipe = dir.path().join("pipe");
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let reader = std::thread::spawn({
            let pipe = pipe.clone();
            || fs::read_to_string(pipe).unwrap()
        });
        let mut file = PrivateFile::create(&pipe).unwrap();
        file.write_all(b"through").unwrap();
        assert_eq!(file.persist_as("other").unwrap(), pipe);
        assert_eq!((reader.join().unwrap().as_str(), names(dir.path())), ("through", vec!["pipe".to_owned()]));
    }
}
