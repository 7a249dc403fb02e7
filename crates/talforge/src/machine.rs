//! The builder for one machine's config.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use talforge_config::render::{Finished, Recipe};
use talforge_config::{Base, BuiltIns, Code, Factory, ImageRef, Location, Patch, Platform, Schematic, Setting, Source};

use crate::{Error, Finding, MachineConfig, Secrets, Versions};

/// What a machine does in its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Runs etcd and the Kubernetes control plane.
    ControlPlane,
    /// Runs only workloads.
    Worker,
}

impl Role {
    fn internal(self) -> talforge_config::Role {
        match self {
            Self::ControlPlane => talforge_config::Role::ControlPlane,
            Self::Worker => talforge_config::Role::Worker,
        }
    }
}

/// Describes one machine. Mistakes are reported together, by [`Self::build`].
#[derive(Clone)]
#[must_use]
pub struct Machine {
    role: Role,
    cluster_name: String,
    endpoint: String,
    versions: Versions,
    name: Option<String>,
    disk: Option<String>,
    image: Option<String>,
    platform: Option<String>,
    registry_mirrors: BTreeMap<String, Vec<String>>,
    patches: Vec<Arc<Source>>,
    ignored: Vec<String>,
}

impl Machine {
    /// `endpoint` is the URL of the Kubernetes API, such as `https://10.0.0.10:6443`.
    pub fn new(role: Role, cluster_name: impl Into<String>, endpoint: impl Into<String>, versions: Versions) -> Self {
        Self {
            role,
            cluster_name: cluster_name.into(),
            endpoint: endpoint.into(),
            versions,
            name: None,
            disk: None,
            image: None,
            platform: None,
            registry_mirrors: BTreeMap::new(),
            patches: vec![],
            ignored: vec![],
        }
    }

    /// The hostname, unless a patch sets one. Without it Talos picks a name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The device to install to. None is ever guessed.
    pub fn disk(self, device: impl Into<String>) -> Self {
        Self { disk: Some(device.into()), ..self }
    }

    /// The installer, in place of the Image Factory's plain one. The Talos release is its tag if it has none.
    pub fn image(self, reference: impl Into<String>) -> Self {
        Self { image: Some(reference.into()), ..self }
    }

    /// Such as `aws` or `nocloud`, in place of `metal`. It decides the installer and which of Talos's rules apply.
    pub fn platform(self, platform: impl Into<String>) -> Self {
        Self { platform: Some(platform.into()), ..self }
    }

    /// Adds an endpoint to a registry's mirrors.
    pub fn registry_mirror(mut self, registry: impl Into<String>, endpoint: impl Into<String>) -> Self {
        self.registry_mirrors.entry(registry.into()).or_default().push(endpoint.into());
        self
    }

    /// Adds a native Talos patch, applied after the earlier ones. Findings call it by `name`.
    pub fn patch(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.patches.push(Source::new(name, text));
        self
    }

    /// Switches a rule or warning off by its [`Finding::code`].
    pub fn ignore(mut self, code: impl Into<String>) -> Self {
        self.ignored.push(code.into());
        self
    }

    /// Renders the config, and validates it by the rules of the machine's Talos release.
    pub fn build(&self, secrets: &Secrets) -> Result<MachineConfig, Error> {
        let Versions { talos, contract, kubernetes } = &self.versions;
        let platform = self.platform.as_deref().map_or(Ok(Platform::Metal), str::parse);
        let platform = platform.map_err(|error| Error::new(Code::PLATFORM, error))?;
        let installer = match &self.image {
            Some(reference) => ImageRef::parse(reference).with_default_tag(talos),
            None => Factory::default().installer(platform, false, Schematic::default().id(), talos),
        };

        let here = Location::whole(&Source::new("the machine's settings", ""));
        let setting = |value, key| Setting { value, location: &here, key };
        let built_ins = BuiltIns {
            contract: *contract,
            hostname: self.name.as_deref().map(|name| setting(name, None)),
            disk: self.disk.as_deref().map(|disk| setting(disk, Some("disk"))),
            installer: Some(setting(&installer, self.image.as_ref().map(|_| "image"))),
        };
        let recipe = Recipe { talos, mode: platform.facts().mode, built_ins, ignore: &self.ignored };

        let base =
            Base::new(self.role.internal(), *contract, &self.cluster_name, &self.endpoint, kubernetes, &secrets.0);
        let mut draft = recipe.start(Base { registry_mirrors: self.registry_mirrors.clone(), ..base });
        for source in &self.patches {
            match Patch::parse(source, talos) {
                Ok(patch) => draft.apply(&patch),
                Err(errors) => draft.findings.extend(errors),
            }
        }
        let (finished, mut findings) = recipe.finish(draft, &Some);

        let redactor = secrets.redactor();
        for finding in &mut findings {
            finding.redact(&redactor);
        }
        let Some(Finished { config, installer }) = finished else { return Err(Error::of(findings)) };
        Ok(MachineConfig { config, installer, warnings: findings.into_iter().map(Finding).collect(), redactor })
    }
}

/// Leaves out the patches and mirrors, which may hold secrets.
impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut machine = f.debug_struct("Machine");
        machine
            .field("role", &self.role)
            .field("name", &self.name)
            .field("versions", &self.versions)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ErrorKind, Severity};

    fn build(talos: &str, contract: &str, describe: impl Fn(Machine) -> Machine) -> Result<MachineConfig, Error> {
        let machine = Machine::new(
            Role::ControlPlane,
            "lab",
            "https://10.0.0.10:6443",
            Versions::new(talos, contract, "v1.33.0")?,
        );
        describe(machine.name("cp-1").disk("/dev/vda")).build(&Secrets(talforge_secrets::bundle::quick()))
    }

    #[test]
    fn settings_take_the_form_of_the_contract() {
        let mirrored = |machine: Machine| machine.registry_mirror("docker.io", "https://mirror.lab");
        let old = build("v1.14.1", "v1.11", mirrored).unwrap().yaml();
        assert!(old.contains("    network:\n        hostname: cp-1\n") && old.contains("        disk: /dev/vda\n"));
        assert!(old.contains("                    - https://mirror.lab\n") && !old.contains("---"));

        let new = build("v1.14.1", "v1.14", mirrored).unwrap().yaml();
        assert!(new.contains("kind: HostnameConfig\nauto: 'off'\nhostname: cp-1\n"));
        assert!(new.contains("match: disk.dev_path == \"/dev/vda\"") && new.contains("- url: https://mirror.lab"));
    }

    #[test]
    fn every_bad_patch_is_named_with_its_line() {
        let patched = |machine: Machine| machine.patch("a", "machine:\n  tpye: x").patch("b", "\n\ndebug: 3");
        let error = build("v1.12.6", "v1.12", patched).unwrap_err();
        let found: Vec<_> = error.findings().iter().map(|finding| (finding.code(), finding.place())).collect();
        assert_eq!(found, [("unknown-field", Some(("a", 2))), ("wrong-type", Some(("b", 3)))]);
    }

    #[test]
    fn a_finding_has_a_severity_a_column_and_help() {
        let error = build("v1.12.6", "v1.12", |machine| machine.patch("a", "machine:\n  tpye: x")).unwrap_err();
        let typo = &error.findings()[0];
        assert_eq!(
            (typo.severity(), typo.column(), typo.help()),
            (Severity::Error, Some(3), Some("did you mean `type`?"))
        );
        assert!(error.kind() == ErrorKind::Input && !error.kind().is_transient());

        let idle = |machine: Machine| machine.patch("a", "{apiVersion: v1alpha1, kind: Nothing, $patch: delete}");
        let config = build("v1.12.6", "v1.12", idle).unwrap();
        assert_eq!((config.warnings()[0].severity(), config.warnings()[0].help()), (Severity::Warning, None));
        assert_eq!(Versions::new("x", "x", "x").unwrap_err().findings()[0].column(), None);
    }

    #[test]
    fn a_broken_rule_is_an_error_until_it_is_ignored() {
        let broken = |machine: Machine| machine.patch("type", "machine: {type: bogus}");
        let error = build("v1.12.6", "v1.12", broken).unwrap_err();
        let ignoring =
            |machine| error.findings().iter().fold(broken(machine), |machine, found| machine.ignore(found.code()));
        assert!(build("v1.12.6", "v1.12", ignoring).unwrap().yaml().contains("type: bogus"));
    }

    #[test]
    fn only_the_yaml_shows_secrets() {
        let config =
            build("v1.14.1", "v1.14", |machine| machine.patch("token", "machine: {token: abcdef.0123456789abcdef}"))
                .unwrap();
        assert!(config.yaml().contains("abcdef.0123") && config.yaml().contains("PRIVATE KEY"));
        let shown = format!("{config:?} {}", config.redacted_yaml());
        assert!(!shown.contains("abcdef.0123") && !shown.contains("PRIVATE KEY"), "{shown}");
    }

    #[test]
    fn a_contract_may_not_be_ahead_of_its_release() {
        assert_eq!(
            build("v1.12.6", "v1.13", |machine| machine).unwrap_err().to_string(),
            "contract v1.13 is ahead of Talos v1.12.6"
        );
    }
}
