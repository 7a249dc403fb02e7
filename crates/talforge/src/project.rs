//! A project's folder, as the `talforge` command reads it.

use std::path::Path;

use talforge_project::{Options, Selection};

use crate::{Error, Finding, MachineConfig, Role, Secrets};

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

    /// What a node does in the cluster. None if there is no such node.
    pub fn role(&self, node: &str) -> Option<Role> {
        Some(match self.0.node(node)?.role {
            talforge_config::Role::ControlPlane => Role::ControlPlane,
            talforge_config::Role::Worker => Role::Worker,
        })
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
    use crate::{Machine, Versions};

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
        assert_eq!(
            ["a", "b", "c"].map(|node| project.role(node)),
            [Some(Role::ControlPlane), Some(Role::Worker), None]
        );
        assert_eq!(project.address("a").as_deref(), Some("10.0.0.1"));
        assert!(project.render("a").unwrap().yaml().contains("hostname: a\n"));
        assert_eq!(project.render("b").unwrap_err().findings()[0].place(), Some(("fragments/worker/typo.yaml", 2)));
        assert_eq!(project.render("c").unwrap_err().findings()[0].code(), "unknown-node");
    }

    /// What a control plane `a` with these patches comes to, built as a [`Machine`] and rendered from a folder.
    fn both_ways(
        contract: &str,
        secrets: &Secrets,
        patches: &[&str],
        ignore: &str,
    ) -> [Result<MachineConfig, Error>; 2] {
        let versions = Versions::new("v1.14.1", contract, "v1.35.4").unwrap();
        let mut machine = Machine::new(Role::ControlPlane, "lab", "https://lab:6443", versions);
        machine = machine.name("a").disk("/dev/sda").ignore(ignore);

        let folder = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| fs::write(folder.path().join(path), text).unwrap();
        let settings = format!(
            "name: lab\nendpoint: https://lab:6443\ntalos: v1.14.1\ncontract: {contract}\nkubernetes: v1.35.4\n\
             disk: /dev/sda\nignore: [{ignore}]\nnodes: [{{name: a, role: controlplane}}]"
        );
        write("talforge.yaml", &settings);
        write("secrets.yaml", &secrets.to_yaml());
        fs::create_dir_all(folder.path().join("fragments/all")).unwrap();
        for (number, patch) in patches.iter().enumerate() {
            let name = format!("fragments/all/{number}.yaml");
            write(&name, patch);
            machine = machine.patch(name, *patch);
        }
        [machine.build(secrets), Project::load(folder.path()).unwrap().render("a")]
    }

    fn findings(outcome: &Result<MachineConfig, Error>) -> &[Finding] {
        outcome.as_ref().map_or_else(Error::findings, MachineConfig::warnings)
    }

    /// All but what only a project can add: the node's entry as the place where no line of a patch is wrong, and how
    /// to get an installer's tag from its settings.
    fn facts(finding: &Finding) -> String {
        let place = finding.place().filter(|&(file, _)| file != "talforge.yaml").zip(finding.column());
        let help = if finding.code() == "installer-tag" { None } else { finding.help() };
        format!("{:?} {} {:?} {place:?} {help:?}", finding.severity(), finding.code(), finding.message())
    }

    #[test]
    fn a_machine_and_a_project_give_the_same_bytes_and_findings() {
        let secrets = Secrets(bundle::quick());
        let token = &secrets.0.trustd_token;
        let idle = "{apiVersion: v1alpha1, kind: Nothing, $patch: delete}";
        let (typo, nameless) = ("machine: {tpye: x}", "machine: {network: {interfaces: [{dhcp: true}]}}");
        let (leaking, old_image) = (format!("machine: {{{token}: 1}}"), "machine: {install: {image: 'r/i:v1.3.0'}}");
        // The patches, what is ignored, whether that gives a config, and the number of findings.
        let cases: &[(&[&str], &str, bool, usize)] = &[
            (&[], "installer-tag", true, 0),
            (&["machine: {network: {hostname: b}}", "machine: {certSANs: [x]}"], "installer-tag", true, 0),
            (&[idle], "installer-tag", true, 1),
            (&[idle], "merge-ignored", true, 0),
            (&[old_image], "installer-tag", true, 0),
            (&[typo], "unknown-field", false, 1),
            (&[typo, nameless], "installer-tag", false, 2),
            (&["machine: {install: {disk: /dev/sdb}}"], "installer-tag", false, 1),
            (&[nameless], "installer-tag", false, 1),
            (&[old_image], "merge-ignored", false, 1),
            (&[&leaking], "installer-tag", false, 1),
        ];
        for contract in ["v1.11", "v1.12", "v1.14"] {
            for &(patches, ignore, builds, count) in cases {
                let outcomes = both_ways(contract, &secrets, patches, ignore);
                let [built, rendered] = outcomes.each_ref().map(|outcome| {
                    let texts = outcome.as_ref().ok().map(|it| (it.yaml(), it.redacted_yaml(), it.installer()));
                    (texts, findings(outcome).iter().map(facts).collect::<Vec<_>>())
                });
                assert_eq!(built, rendered, "{contract} {patches:?}");
                assert_eq!(
                    (built.0.is_some(), built.1.len()),
                    (builds, count),
                    "{contract} {patches:?}: {:?}",
                    built.1
                );
                assert!(!format!("{:?}", built.1).contains(token));
            }
        }
    }
}
