//! What the Nodes of a pool run, by Kubernetes's word: talforge dials none of them.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use serde::Serialize;
use talforge_config::{KubernetesVersion, Version, count};

use super::goals::{Goals, Pool};
use crate::Observation;
use crate::kubernetes::KubeNode;

/// A pool that has a selector.
#[derive(Clone, Serialize)]
pub struct PoolStatus {
    /// The project's name for it.
    pub name: String,
    /// The release that the project gives it.
    pub talos: Version,
    /// The release that the project gives it, if that can be told.
    pub kubelet: Option<KubernetesVersion>,
    /// How many Nodes it has. `None` if Kubernetes does not answer.
    pub nodes: Option<usize>,
    /// How many of them are Ready.
    pub ready: usize,
    /// How many run another Talos or kubelet than the project's.
    pub behind: usize,
    /// What they run.
    pub releases: Vec<Release>,
}

/// The Nodes of a pool that run the same.
#[derive(Clone, Serialize)]
pub struct Release {
    /// `None` for another operating system.
    pub talos: Option<Version>,
    /// As the Nodes report it.
    pub kubelet: String,
    /// How many.
    pub nodes: usize,
    /// Either differs from the project's.
    pub behind: bool,
}

impl Goals {
    /// The first pool whose labels the Node has, so that no Node is counted twice.
    pub(crate) fn pool_of(&self, node: &KubeNode) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.selector.iter().all(|(name, value)| node.labels.get(name) == Some(value)))
    }
}

impl Observation {
    pub(crate) fn pools(&self) -> Vec<PoolStatus> {
        self.goals.pools.iter().filter(|pool| pool.selected).map(|pool| self.pool_status(pool)).collect()
    }

    fn pool_status(&self, pool: &Pool) -> PoolStatus {
        let is_member = |node: &&KubeNode| self.goals.pool_of(node).is_some_and(|found| found.name == pool.name);
        let members: Vec<_> = self.kubernetes.iter().flat_map(|view| &view.strangers).filter(is_member).collect();
        let mut tally: BTreeMap<_, usize> = BTreeMap::new();
        for node in &members {
            *tally.entry((talos_of(node), &node.kubelet)).or_default() += 1;
        }
        let release = |((talos, kubelet), nodes): ((Option<Version>, &String), usize)| Release {
            behind: talos.as_ref() != Some(&pool.talos)
                || pool.kubelet.is_some() && kubelet.parse().ok() != pool.kubelet,
            talos,
            kubelet: kubelet.clone(),
            nodes,
        };
        let releases: Vec<_> = tally.into_iter().map(release).collect();
        PoolStatus {
            name: pool.name.clone(),
            talos: pool.talos.clone(),
            kubelet: pool.kubelet.clone(),
            nodes: self.kubernetes.is_ok().then_some(members.len()),
            ready: members.iter().filter(|node| node.ready).count(),
            behind: releases.iter().filter(|release| release.behind).map(|release| release.nodes).sum(),
            releases,
        }
    }
}

fn talos_of(node: &KubeNode) -> Option<Version> {
    node.os_image.strip_prefix("Talos (")?.strip_suffix(')')?.parse().ok()
}

/// A line for the pool, and one for each release.
impl Display for PoolStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Pool {}: ", self.name)?;
        match self.nodes {
            None => f.write_str("unknown without Kubernetes")?,
            Some(0) => f.write_str("no Node has its labels")?,
            Some(nodes) => write!(f, "{}, {} Ready", count(nodes, "Node"), self.ready)?,
        }
        if self.behind > 0 {
            write!(f, ", {} behind the project's Talos {}", self.behind, self.talos)?;
            self.kubelet.iter().try_for_each(|kubelet| write!(f, " and kubelet {kubelet}"))?;
        }
        for Release { talos, kubelet, nodes, behind } in &self.releases {
            let system = talos.as_ref().map_or_else(|| "another system".to_owned(), |talos| format!("Talos {talos}"));
            write!(f, "\n  {nodes} on {system}, kubelet {kubelet}{}", if *behind { " (behind)" } else { "" })?;
        }
        writeln!(f)
    }
}
