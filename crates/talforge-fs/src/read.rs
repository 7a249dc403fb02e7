//! Reading what a user wrote.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use talforge_config::{Code, Diagnostic, Source, limits};

/// Reads a text file, named in messages by its path.
pub fn read(path: &Path) -> Result<Arc<Source>, Diagnostic> {
    read_as(path, &path.display().to_string())
}

/// Reads a text file that messages call `name`. It stops at the size limit, so an endless device is an error too.
pub fn read_as(path: &Path, name: &str) -> Result<Arc<Source>, Diagnostic> {
    Source::from_bytes(name, &read_bytes(path, name)?)
}

/// Reads any file as it is. Of one that is past the size limit, it reads one byte more than that.
pub fn read_bytes(path: &Path, name: &str) -> Result<Vec<u8>, Diagnostic> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Diagnostic::error(Code::FILE_READ, format!("cannot read {name}: {error}")))?;
    Ok(bytes)
}

/// Whether only its owner may read a file. False if it is not there.
///
/// Windows has no modes. There it tells whether the file is kept out of git, as each private file of talforge's is.
pub fn is_private(path: &Path) -> bool {
    #[cfg(unix)]
    return path.metadata().is_ok_and(|found| std::os::unix::fs::MetadataExt::mode(&found) & 0o077 == 0);
    #[cfg(not(unix))]
    return path.exists() && crate::is_ignored(path);
}

/// A path as it is spelt where other computers read it too, such as in a project's files or in JSON.
pub fn with_slashes(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_past_the_limit_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("huge.yaml");
        // On Windows it would take that much of the disk.
        File::create(&path).unwrap().set_len(if cfg!(windows) { 1 << 25 } else { 1 << 32 }).unwrap();
        assert_eq!(read_as(&path, "huge.yaml").unwrap_err().message, "huge.yaml is larger than the limit of 16 MiB");
    }
}
