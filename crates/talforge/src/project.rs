//! A project's folder, as the `talforge` command reads it.

use std::path::Path;

use talforge_project::{Options, Selection};

use crate::{Error, Finding, MachineConfig, Secrets};

/// A `talforge.yaml` with its fragments and secrets. SOPS keys are looked for where `sops` looks for them.
///
/// ```no_run
/// # fn main() -> Result<(), talforge::Error> {
/// let project = talforge::Project::load("clusters/homelab")?;
/// for node in project.nodes() {
///     println!("{node} installs {:?}", project.render(node)?.installer());
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Project(talforge_project::Project);

impl Project {
    /// Reads and checks the `talforge.yaml` in a folder. Fragments are read once, when a node first needs them.
    pub fn load(folder: impl AsRef<Path>) -> Result<Self, Error> {
        talforge_project::Project::load(folder, Options::default()).map(Self).map_err(Error::of)
    }

    /// The cluster's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The names of its nodes, in the order listed.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.nodes.iter().map(|node| node.name.as_str())
    }

    /// Where a node's Talos API answers, as a host or host:port. None if there is no such node, or it has no address.
    pub fn address(&self, node: &str) -> Option<String> {
        self.0.node(node)?.address.as_ref().map(ToString::to_string)
    }

    /// The cluster's secrets bundle.
    pub fn secrets(&self) -> Result<Secrets, Error> {
        self.0.secrets().cloned().map(Secrets).map_err(Error::of)
    }

    /// Renders and validates a node's config, as `talforge render` does.
    pub fn render(&self, node: &str) -> Result<MachineConfig, Error> {
        let selection = Selection { names: vec![node.to_owned()], ..Selection::default() };
        let mut fleet = self.0.select(&selection).and_then(|nodes| self.0.render(&nodes)).map_err(Error::of)?;
        let rendered = fleet.items.remove(0);
        Ok(MachineConfig {
            config: rendered.config,
            installer: rendered.installer,
            warnings: fleet.warnings.into_iter().map(Finding).collect(),
            redactor: self.0.redactor(),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use talforge_secrets::bundle;

    use super::*;

    #[test]
    fn a_folder_renders_and_its_mistakes_have_places() {
        let folder = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| fs::write(folder.path().join(path), text).unwrap();
        let settings = "name: lab\nendpoint: https://lab:6443\ntalos: v1.14.1\ncontract: v1.14\nkubernetes: v1.35.4\n\
            disk: /dev/sda\nnodes: [{name: a, role: controlplane, address: 10.0.0.1}, {name: b, role: worker}]";
        write("talforge.yaml", settings);
        write("secrets.yaml", &bundle::to_yaml(&bundle::quick()));
        fs::create_dir_all(folder.path().join("fragments/worker")).unwrap();
        write("fragments/worker/typo.yaml", "\nmachine: {typo: 1}");

        let project = Project::load(folder.path()).unwrap();
        assert_eq!(project.nodes().collect::<Vec<_>>(), ["a", "b"]);
        assert_eq!(project.address("a").as_deref(), Some("10.0.0.1"));
        assert!(project.render("a").unwrap().yaml().contains("hostname: a\n"));
        assert_eq!(project.render("b").unwrap_err().findings()[0].place(), Some(("fragments/worker/typo.yaml", 2)));
        assert_eq!(project.render("c").unwrap_err().findings()[0].code(), "unknown-node");
    }
}
