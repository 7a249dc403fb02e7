//! Files as they are on disk. The errors name no path, since callers name it as the project does.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use super::{Entry, too_large};
use crate::limits;

pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Asked before opening, which blocks on a named pipe.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let limit = limits::FILE_BYTES as u64;
    if metadata.len() > limit {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    fs::File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(super) fn list(path: &Path) -> io::Result<Vec<Entry>> {
    fs::read_dir(path)?
        .map(|entry| {
            let entry = entry?;
            let kind = entry.file_type()?;
            let is_folder =
                if kind.is_symlink() { fs::metadata(entry.path()).map(|m| m.is_dir()) } else { Ok(kind.is_dir()) };
            Ok(Entry { name: entry.file_name(), is_folder })
        })
        .collect()
}
