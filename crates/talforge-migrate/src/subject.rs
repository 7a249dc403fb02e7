//! One node in a migration: what it has today, what it must get, and what has to stay in the legacy form.

use std::collections::{BTreeMap, BTreeSet};

use crate::layout::{self, Audience, Context, Rewritten, Section};
use talforge_config::yaml::{Node as Yaml, edit};
use talforge_config::{Capability, Config, Contract, Diagnostic, Diagnostics, Location, Role, validate};
use talforge_project::{Node, Project, Rendered};

use crate::compare::Meaning;

/// Where a node stands in relation to the requested contract.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Behind it, and picked to move.
    Moving,
    /// Left on an earlier contract.
    Waiting,
    /// On the contract already, or past it.
    Arrived,
}

/// Why a section stays in the legacy document.
#[derive(Clone)]
pub struct Reason {
    pub text: String,
    pub location: Option<Location>,
}

/// A node of the project, whether it moves or not.
pub struct Subject<'a> {
    pub node: &'a Node,
    pub stage: Stage,
    /// Its config before the migration.
    pub old: Rendered,
    /// The sections that stay. Only those with a reason are told of. None is ever taken out again.
    pub kept: BTreeMap<&'static str, Option<Reason>>,
    /// The sections that it has something of, and that move.
    pub moved: Vec<&'static Section>,
    /// What it must render to afterwards: for a moving node the old config translated whole, and else the old config.
    pub expected: Meaning,
    contract: Contract,
    cluster_name: &'a str,
}

impl<'a> Subject<'a> {
    pub fn new(project: &'a Project, node: &'a Node, stage: Stage, old: Rendered, contract: Contract) -> Self {
        let expected = Meaning::of(&old.config, node.role);
        Self {
            node,
            stage,
            old,
            kept: BTreeMap::new(),
            moved: Vec::new(),
            expected,
            contract,
            cluster_name: &project.name,
        }
    }

    pub fn kept_names(&self) -> BTreeSet<&'static str> {
        self.kept.keys().copied().collect()
    }

    pub fn moves(&self, section: &str) -> bool {
        self.moved.iter().any(|moved| moved.name == section)
    }

    /// Whether its old config names an install disk in the legacy document, by path or by selector.
    pub fn has_legacy_disk(&self) -> bool {
        let install = self.old.config.legacy().get("machine.install");
        !install.get("disk").is_zero() || install.get("diskSelector").is_set()
    }

    /// Finds the sections that cannot move, and what the config must become with the others moved.
    ///
    /// It ends because a kept section is not translated. So it raises no obstacle and is no culprit, and each further
    /// round of the loop or of the recursion keeps a section more.
    pub fn settle(&mut self) -> Result<(), Diagnostics> {
        let mut rewritten = self.rewrite(&self.kept_names());
        while !rewritten.obstacles.is_empty() {
            for obstacle in rewritten.obstacles {
                let reason = Reason { text: obstacle.reason, location: Some(obstacle.location) };
                self.kept.entry(obstacle.section.name).or_insert(Some(reason));
            }
            rewritten = self.rewrite(&self.kept_names());
        }
        self.moved = rewritten.moved;
        match self.stage {
            Stage::Waiting => {}
            // This node is on the contract with these sections still legacy, so a fragment that it shares cannot move
            // them without changing it.
            Stage::Arrived => {
                let text = format!("{} has it so, and shares a fragment", self.node.name);
                let reason = Reason { text, location: None };
                self.kept.extend(self.moved.drain(..).map(|section| (section.name, Some(reason.clone()))));
            }
            Stage::Moving => match self.check(&rewritten.documents) {
                Ok(config) => self.expected = Meaning::of(&config, self.node.role),
                Err(errors) => {
                    let (name, reason) = self.culprit(&errors).ok_or(errors)?;
                    self.kept.insert(name, Some(reason));
                    return self.settle();
                }
            },
        }
        Ok(())
    }

    /// A section whose documents Talos would refuse, which shows in that an error goes when the section stays.
    fn culprit(&self, errors: &Diagnostics) -> Option<(&'static str, Reason)> {
        let trial = |section: &&'static Section| {
            let mut kept = self.kept_names();
            kept.insert(section.name);
            let remaining = self.check(&self.rewrite(&kept).documents).err().unwrap_or_default();
            let is_gone = |error: &&Diagnostic| !remaining.iter().any(|other| other.message == error.message);
            let gone = errors.iter().find(is_gone)?;
            let text = format!("its document would be refused ({})", gone.message);
            Some((remaining.len(), section.name, Reason { text, location: gone.location.clone() }))
        };
        self.moved.iter().filter_map(trial).min_by_key(|(errors, ..)| *errors).map(|(_, name, reason)| (name, reason))
    }

    /// The old config, translated whole.
    fn rewrite(&self, kept: &BTreeSet<&'static str>) -> Rewritten {
        let audience = if self.node.role == Role::Worker { Audience::Workers } else { Audience::ControlPlanes };
        let context = Context::new(self.contract, audience, kept);
        let mut documents = self.old.config.to_nodes();
        if let Some(legacy) = documents.first_mut() {
            let old = &self.old.config;
            // With no disk, the new layout has no place for the built-in installer. Upgrades still go to it.
            let is_built_in = !is_in_fragment(old.legacy().get("machine.install.image").location());
            let moves = self.contract.has(Capability::UnattendedInstall) && !kept.contains("install");
            if moves && is_built_in && !self.has_legacy_disk() {
                edit::remove(legacy, "machine.install.image");
            }
            // Old workers were not told the cluster's name. Telling them changes nothing.
            let is_told = self.stage == Stage::Moving && self.contract.has(Capability::WorkerClusterName);
            if is_told
                && old.find("KubeClusterConfig", "").is_none()
                && old.legacy().get("cluster.clusterName").is_zero()
            {
                edit::fill(legacy, edit::nested("cluster.clusterName", Yaml::string(self.cluster_name)));
            }
        }
        layout::rewrite(&documents, &context)
    }

    /// The config of these documents, if the node's release would accept it.
    fn check(&self, documents: &[Yaml]) -> Result<Config, Diagnostics> {
        let (config, _) = Config::from_nodes(documents, &self.node.settings.talos)?;
        let findings = validate(&config, self.node.settings.platform.facts().mode).into_iter();
        let errors =
            findings.filter(|finding| finding.is_error() && !finding.is_ignored_by(&self.node.settings.ignore));
        let errors: Diagnostics = errors.map(|error| error.node(&self.node.name)).collect();
        if errors.is_empty() { Ok(config) } else { Err(errors) }
    }
}

/// Whether a value is a fragment's, and not the base config's or a setting's.
pub fn is_in_fragment(location: &Location) -> bool {
    location.is_written() && location.source.name() != talforge_project::PROJECT_FILE
}
