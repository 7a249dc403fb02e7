//! Keeps images out of git, where one `git add -A` would put gigabytes into the history for good.

use std::path::Path;

use crate::Error;

/// Lists a file or folder in the `.gitignore` beside it if git would pick it up. The folder that holds it must exist.
pub(crate) fn keep_out(path: &Path) -> Result<(), Error> {
    let path = std::path::absolute(path)?;
    let Some((folder, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
    // A link or a `..` may lead into a work tree, or out of one.
    let path = fs_err::canonicalize(folder)?.join(name);
    if talforge_fs::is_in_work_tree(&path) && !talforge_fs::is_ignored(&path) {
        talforge_fs::keep_out_of_git(&path)?;
    }
    Ok(())
}
