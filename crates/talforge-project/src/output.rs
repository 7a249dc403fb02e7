//! Writing a fleet's configs into a folder: all of them, or none.

use std::path::{Path, PathBuf};

use talforge_config::{Diagnostic, Diagnostics};
use talforge_fs::{PrivateFolder, cannot_write, nearest_existing};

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
        let names: Vec<String> = nodes.iter().map(|node| file_name(node)).collect();
        self.check_targets(folder, &names)?;
        let out = PrivateFolder::new(folder)?;
        let fleet = self.render_each(nodes, |node, rendered| out.add(file_name(node), &print(&rendered)))?;
        let added = fleet.items.into_iter().collect::<Result<Vec<_>, _>>()?;
        let items = out.commit(&added)?;
        Ok(Fleet { items, warnings: fleet.warnings, partial: fleet.partial })
    }

    /// Refuses to let a command's output replace a file of the project, or become a fragment.
    pub fn check_output(&self, file: &Path) -> Result<(), Diagnostic> {
        let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.check_targets(file.parent().unwrap_or(file), &[name])
    }

    /// A node named `secrets` must not replace the bundle, nor a config become a fragment.
    fn check_targets(&self, folder: &Path, names: &[String]) -> Result<(), Diagnostic> {
        let refuse = |path: &Path, why: &str| Err(cannot_write(path, why).help("name another folder with `--out`"));
        let canonical = |path: &Path| self.dir.join(path).canonicalize().ok();
        let place = nearest_existing(folder).canonicalize().map_err(|error| cannot_write(folder, error))?;
        if self.roots.iter().filter_map(|root| canonical(root)).any(|root| place.starts_with(root)) {
            return refuse(folder, "it is among the fragments");
        }
        let inputs: Vec<PathBuf> = self.secret_files().chain([Path::new(PROJECT_FILE)]).filter_map(canonical).collect();
        // Names are compared first, which spares a system call for each node of a large fleet.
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
