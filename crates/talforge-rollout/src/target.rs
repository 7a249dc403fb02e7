//! What the project wants each machine to run.

use std::collections::{HashMap, HashSet};

use talforge_config::diff::ClearTexts;
use talforge_config::{Config, Diagnostic, Diagnostics, Mode, Redactor, Role, Secrets, Source, Version, validate};
use talforge_project::{Node, Project, Rendered};

use crate::Readiness;
use crate::observe::Observed;

/// The rendered configs that a request aims for.
pub struct Targets {
    by_name: HashMap<String, NodeTarget>,
    pub(crate) redactor: Redactor,
    /// The old values of a node that a plan may show. None if it is to show all that are not known to be secret.
    pub(crate) clear: Option<ClearTexts>,
    pub(crate) secrets: Secrets,
    /// Whether objects that have left the bootstrap manifests are deleted.
    pub(crate) prunes: bool,
    /// The config deploys a CNI, or a hook is there to do so.
    has_cni: bool,
    pub(crate) extent: Extent,
    /// The new bundle of a rotation that has begun.
    pub(crate) next_bundle: Option<String>,
}

/// How much of the project `apply` brings about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Extent {
    /// Talos, config and Kubernetes, and new machines.
    #[default]
    All,
    /// Only Talos releases and schematics.
    Talos,
    /// Only configs, with Talos and each component of Kubernetes at the release that it runs.
    Config,
    /// As `Config`, saved for the next boot.
    StagedConfig,
    /// Only Kubernetes releases.
    Kubernetes,
}

/// What one machine is to run.
pub(crate) struct NodeTarget {
    pub config: Config,
    pub talos: Version,
    /// What an upgrade installs. The config need not name it.
    pub installer: Option<String>,
    /// The installer has the empty schematic only because the project says nothing.
    pub default_installer: bool,
    pub rules: Rules,
}

/// What a node's config is validated by, beside a release.
#[derive(Clone)]
pub struct Rules {
    mode: Mode,
    ignore: Vec<String>,
}

impl Targets {
    /// Renders the selected nodes and the control planes. Gives the warnings too.
    pub fn render(project: &Project, selected: &[&Node]) -> Result<(Self, Diagnostics), Diagnostics> {
        let selected: HashSet<&str> = selected.iter().map(|node| node.name.as_str()).collect();
        let needed =
            |node: &&Node| !node.pool && (node.role == Role::ControlPlane || selected.contains(node.name.as_str()));
        let nodes: Vec<&Node> = project.nodes.iter().filter(needed).collect();
        let fleet = project.render_linted(&nodes)?;

        let control_planes = nodes.iter().zip(&fleet.items).filter(|(node, _)| node.role == Role::ControlPlane);
        let has_cni = control_planes.map(|(_, rendered)| rendered.config.has_cni()).next().unwrap_or(true)
            || !project.policy()?.hooks.after_bootstrap.is_empty();
        let next_bundle =
            project.next_bundle()?.filter(|next| next.is_saved).map(|next| next.path.display().to_string());
        let redactor = project.redactor();
        let clear = Some(project.clear_texts(&fleet.items, &redactor));
        let by_name =
            nodes.iter().zip(fleet.items).map(|(node, rendered)| (node.name.clone(), NodeTarget::new(node, rendered)));
        let secrets = project.access()?.secrets;
        Ok((
            Self {
                by_name: by_name.collect(),
                redactor,
                clear,
                secrets,
                prunes: project.prune_manifests,
                has_cni,
                extent: Extent::All,
                next_bundle,
            },
            fleet.warnings,
        ))
    }

    /// Has plans show a node's old values even where they may have been secrets.
    pub fn show_old_values(&mut self) {
        self.clear = None;
    }

    /// Has `apply` leave the rest for later.
    pub fn limit_to(&mut self, extent: Extent) {
        self.extent = extent;
    }

    pub(crate) fn get(&self, name: &str) -> Option<&NodeTarget> {
        self.by_name.get(name)
    }

    pub(crate) fn pair<'a>(
        &'a self,
        nodes: impl IntoIterator<Item = &'a Observed>,
    ) -> impl Iterator<Item = (&'a Observed, &'a NodeTarget)> {
        nodes.into_iter().filter_map(|node| Some((node, self.get(&node.name)?)))
    }

    /// How far a new node can get.
    pub(crate) fn readiness(&self) -> Readiness {
        if self.has_cni { Readiness::Ready } else { Readiness::Registered }
    }
}

impl NodeTarget {
    pub(crate) fn new(node: &Node, rendered: Rendered) -> Self {
        let settings = &node.settings;
        Self {
            default_installer: rendered.has_default_installer(node),
            config: rendered.config,
            talos: settings.talos.clone(),
            installer: rendered.installer,
            rules: Rules { mode: settings.platform.facts().mode, ignore: settings.ignore.clone() },
        }
    }
}

impl Rules {
    /// A container has none, and installs nothing.
    pub(crate) fn needs_disk(&self) -> bool {
        self.mode != Mode::Container
    }

    /// A flag or gate on which a component of `config` would exit. One that a config in `accepted` has too is left out:
    /// it is in force already, or the lints have judged it.
    pub(crate) fn fatal_flag(&self, config: &Config, accepted: &[&Config]) -> Option<String> {
        let errors = |config| {
            let found = validate::lint_flags(config, self.mode).into_iter();
            found.filter(|finding| finding.is_error() && !finding.is_ignored_by(&self.ignore))
        };
        let is_known = |error: &Diagnostic| {
            let mut known = accepted.iter().flat_map(|config| errors(config));
            known.any(|known| (known.code, &known.location) == (error.code, &error.location))
        };
        errors(config).find(|error| !is_known(error)).map(|error| error.message.clone())
    }

    /// Whether a machine that runs `release` can read the config, which was made for the release that it should run.
    pub(crate) fn check_on(&self, config: &Config, release: &Version) -> Result<(), String> {
        if release == config.release() {
            return Ok(());
        }
        let findings = match Config::load(&Source::secret("its config", config.to_yaml()), release) {
            Ok(config) => validate(&config, self.mode),
            Err(problems) => problems.0,
        };
        match findings.iter().find(|finding| finding.is_error() && !finding.is_ignored_by(&self.ignore)) {
            None => Ok(()),
            Some(error) => Err(format!(
                "it runs Talos {release}, which would refuse the config made for {}: {}",
                config.release(),
                error.message
            )),
        }
    }
}
