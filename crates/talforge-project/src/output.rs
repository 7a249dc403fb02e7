//! Writing a fleet's configs into a folder: all of them, or none.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use talforge_config::{Diagnostic, Diagnostics};
use talforge_secrets::files;
use tempfile::TempDir;

use crate::{Fleet, Node, PROJECT_FILE, Project, Rendered};

impl Project {
    /// Renders each node to `folder/<name>.yaml`, for its owner only and out of git. Gives the paths.
    ///
    /// The texts wait in a hidden folder until every node has rendered, so that they take no memory. A file that is
    /// already right is left alone: replacing one costs far more than rendering it.
    pub fn render_into(
        &self,
        nodes: &[&Node],
        folder: &Path,
        print: impl Fn(&Rendered) -> String + Sync,
    ) -> Result<Fleet<PathBuf>, Diagnostics> {
        let cannot_write = |error: io::Error| unwritable(folder, &error);
        let names: Vec<String> = nodes.iter().map(|node| file_name(node)).collect();
        self.check_targets(folder, &names)?;
        let stage = stage(folder).map_err(cannot_write)?;
        let is_rerun = folder.exists();
        let fleet = self.render_each(nodes, |node, rendered| {
            let (name, text) = (file_name(node), print(&rendered));
            let is_new = !(is_rerun && holds(&folder.join(&name), &text));
            if is_new { write_private(&stage.path().join(name), &text).map(|()| true) } else { Ok(false) }
        })?;
        let staged = fleet.items.into_iter().collect::<io::Result<Vec<bool>>>().map_err(cannot_write)?;

        fs::create_dir_all(folder).map_err(cannot_write)?;
        keep_out_of_git(folder, &names, stage.path())?;
        let publish = |(name, is_staged): (&String, bool)| {
            let target = folder.join(name);
            let moved = if is_staged { fs::rename(stage.path().join(name), &target) } else { Ok(()) };
            moved.map_err(|error| unwritable(&target, &error)).map(|()| target)
        };
        let items = names.iter().zip(staged).map(publish).collect::<Result<_, _>>()?;
        Ok(Fleet { items, warnings: fleet.warnings, partial: fleet.partial })
    }

    /// Refuses to let a command's output replace a file of the project, or become a fragment.
    pub fn check_output(&self, file: &Path) -> Result<(), Diagnostic> {
        let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.check_targets(file.parent().unwrap_or(file), &[name])
    }

    /// A node named `secrets` must not replace the bundle, nor a config become a fragment.
    fn check_targets(&self, folder: &Path, names: &[String]) -> Result<(), Diagnostic> {
        let refuse = |path: &Path, why: &str| {
            let error = Diagnostic::error("file-write", format!("cannot write {}: {why}", path.display()));
            Err(error.help("name another folder with `--out`"))
        };
        let canonical = |path: &Path| self.dir.join(path).canonicalize().ok();
        let place = nearest_existing(folder).canonicalize().map_err(|error| unwritable(folder, &error))?;
        if self.roots.iter().filter_map(|root| canonical(root)).any(|root| place.starts_with(root)) {
            return refuse(folder, "it is among the fragments");
        }
        let inputs = [Path::new(PROJECT_FILE), &self.secrets_path].into_iter();
        let inputs: Vec<PathBuf> =
            inputs.chain(self.secret_vars.iter().map(PathBuf::as_path)).filter_map(canonical).collect();
        let may_be_input =
            |name: &str| inputs.iter().any(|input| input.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name)));
        for (name, target) in names.iter().map(|name| (name, folder.join(name))) {
            if target.is_dir() {
                return refuse(&target, "it is a folder");
            }
            if may_be_input(name) && target.canonicalize().is_ok_and(|target| inputs.contains(&target)) {
                return refuse(&target, "the project reads that file");
            }
        }
        Ok(())
    }
}

fn file_name(node: &Node) -> String {
    format!("{}.yaml", node.name)
}

fn nearest_existing(folder: &Path) -> &Path {
    folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."))
}

/// On the same file system as `folder`, which is not made yet. Git ignores it even if a crash leaves it behind.
fn stage(folder: &Path) -> io::Result<TempDir> {
    let stage = tempfile::Builder::new().prefix(".talforge-").tempdir_in(nearest_existing(folder))?;
    fs::write(stage.path().join(".gitignore"), "*\n")?;
    Ok(stage)
}

/// Whether a private file, and no link to one, has this text.
fn holds(path: &Path, text: &str) -> bool {
    let is_alike = |file: fs::Metadata| {
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&file) & 0o777 != 0o600 {
            return false;
        }
        file.is_file() && file.len() == text.len() as u64
    };
    path.symlink_metadata().is_ok_and(is_alike) && fs::read(path).is_ok_and(|bytes| bytes == text.as_bytes())
}

fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)?.write_all(text.as_bytes())
}

/// A folder of our own is ignored whole. In one that holds other things, only the configs are.
fn keep_out_of_git(folder: &Path, names: &[String], stage: &Path) -> Result<(), Diagnostic> {
    let mut entries = fs::read_dir(folder).map_err(|error| unwritable(folder, &error))?.flatten();
    if entries.all(|entry| Some(&*entry.file_name()) == stage.file_name()) {
        return files::write_atomic(&folder.join(".gitignore"), "*\n");
    }
    files::keep_names_out_of_git(folder, names)
}

fn unwritable(path: &Path, error: &io::Error) -> Diagnostic {
    // The error of a temporary folder would name it.
    let reason = error.to_string();
    Diagnostic::error(
        "file-write",
        format!("cannot write {}: {}", path.display(), reason.split(" at path ").next().unwrap_or(&reason)),
    )
}
