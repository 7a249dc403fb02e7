//! What the project wants, as far as it can be rendered. `status` and `reset` have to work while it cannot.

use std::collections::{BTreeMap, HashMap};

use talforge_config::{Component, KubernetesVersion, Version};
use talforge_project::{Node, Project};

use crate::target::NodeTarget;

/// What every machine and pool is meant to run.
#[derive(Default)]
pub(crate) struct Goals {
    pub machines: HashMap<String, Goal>,
    /// Those that have a selector, in the project's order.
    pub pools: Vec<Pool>,
    pub renders: bool,
    /// A key is missing, so the configs have placeholders and cannot be compared with a machine's.
    pub partial: bool,
}

pub(crate) struct Goal {
    pub talos: Version,
    /// A fragment may set it, so the config has the last word. Without a config the settings have.
    pub hostname: Option<String>,
    /// `None` if the project does not render.
    pub target: Option<NodeTarget>,
}

pub(crate) struct Pool {
    pub name: String,
    pub selector: BTreeMap<String, String>,
    pub selected: bool,
    pub talos: Version,
    /// `None` if the pool does not render, or its kubelet's tag is no release.
    pub kubelet: Option<KubernetesVersion>,
}

impl Goals {
    pub(crate) fn of(project: &Project, selected: &[&Node]) -> Self {
        let nodes: Vec<&Node> = project.nodes.iter().filter(|node| !node.pool).collect();
        let fleet = project.render_unvalidated(&nodes).ok();
        let mut goals = Self {
            renders: fleet.is_some(),
            partial: fleet.as_ref().is_some_and(|fleet| fleet.partial),
            ..Self::default()
        };
        let mut configs = fleet.into_iter().flat_map(|fleet| fleet.items);
        for node in nodes {
            let target = configs.next().map(|rendered| NodeTarget::new(node, rendered));
            let hostname = match &target {
                Some(target) => target.config.hostname().map(|hostname| hostname.str().to_owned()),
                None => node.hostname().map(str::to_owned),
            };
            goals.machines.insert(node.name.clone(), Goal { talos: node.settings.talos.clone(), hostname, target });
        }
        // Each by itself, so that a mistake in a pool's fragment costs no machine its hostname.
        for node in &project.nodes {
            let Some(selector) = node.selector.clone() else { continue };
            let rendered = project.render_unvalidated(&[node]).ok().and_then(|mut fleet| fleet.items.pop());
            goals.renders &= rendered.is_some();
            goals.pools.push(Pool {
                name: node.name.clone(),
                selector,
                selected: selected.iter().any(|other| other.name == node.name),
                talos: node.settings.talos.clone(),
                kubelet: rendered.and_then(|rendered| Some(Component::Kubelet.image(&rendered.config)?.version)),
            });
        }
        goals
    }

    pub(crate) fn hostname(&self, machine: &str) -> Option<&String> {
        self.machines.get(machine)?.hostname.as_ref()
    }
}
