//! A plan in one sentence.

use std::collections::HashSet;

use indexmap::IndexMap;
use talforge_config::count;

use super::{Action, Method, Plan, Step};

/// Stands for the number of nodes in a phrase.
const NODES: &str = "{nodes}";

impl Plan {
    /// What is done to how many nodes, such as `take 50 nodes to Talos v1.14.1; reboot 50 nodes`.
    pub fn summary(&self) -> String {
        // Of a node's steps of one kind the last counts, so that no release on the way is named.
        let mut last = IndexMap::new();
        for step in self.steps() {
            last.extend(phrase(step).map(|phrase| ((&step.node, std::mem::discriminant(&step.action)), phrase)));
        }
        let mut phrases: IndexMap<String, HashSet<&String>> = IndexMap::new();
        for ((node, _), phrase) in last {
            phrases.entry(phrase).or_default().insert(node);
        }
        for step in self.steps().filter(|step| step.reboots) {
            phrases.entry(format!("reboot {NODES}")).or_default().insert(&step.node);
        }
        if phrases.is_empty() {
            return count(self.steps().count(), "step");
        }
        let parts = phrases.iter().map(|(phrase, nodes)| phrase.replace(NODES, &count(nodes.len(), "node")));
        parts.collect::<Vec<_>>().join("; ")
    }
}

/// `None` for a step that only serves others, and for a reboot, which is counted whatever its reason.
fn phrase(step: &Step) -> Option<String> {
    Some(match &step.action {
        Action::Install { disk: Some(_), .. } => format!("erase and install {NODES}"),
        Action::Install { .. } => format!("configure {NODES}"),
        Action::Bootstrap => "bootstrap etcd".to_owned(),
        Action::Wait { .. } | Action::Finish => format!("wait for {NODES}"),
        Action::Upgrade { from, to, .. } if from == to => format!("reinstall Talos {to} on {NODES}"),
        Action::Upgrade { from, to, .. } if from > to => format!("take {NODES} back to Talos {to}"),
        Action::Upgrade { to, .. } => format!("take {NODES} to Talos {to}"),
        Action::AfterBootstrap | Action::AfterReboot => "run hooks".to_owned(),
        Action::Configure { method: Method::Stage, .. } => format!("stage a config on {NODES}"),
        Action::Configure { .. } => format!("change the config of {NODES}"),
        Action::UpgradeComponent { to, .. } => format!("take {NODES} to Kubernetes {to}"),
        Action::SyncManifests => "sync the manifests".to_owned(),
        Action::PruneManifests { objects } if !objects.is_empty() => {
            format!("delete {}", count(objects.len(), "object"))
        }
        Action::Remove { wipe: Some(_), .. } => format!("remove and wipe {NODES}"),
        Action::Remove { .. } | Action::RemoveUnlisted { .. } => format!("remove {NODES}"),
        Action::WipeEtcd { .. } => format!("wipe etcd's data on {NODES}"),
        Action::Rotate { secret, .. } => format!("rotate {secret} on {NODES}"),
        Action::Restore { .. } => "restore etcd".to_owned(),
        _ => return None,
    })
}
