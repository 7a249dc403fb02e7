//! A plan: plain data that is printed, approved and then executed.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use sha2::{Digest, Sha256};
use talforge_api::Readiness;
use talforge_config::diff::Change;
use talforge_config::{Component, Config, KubernetesVersion, Version};
use talforge_project::policy::Policy;

use super::manifests::Preview;
use super::rotate::Underway;
use crate::Permission;
use crate::kubernetes::Doomed;
use crate::snapshot::Snapshot;
use crate::status::PoolStatus;
use crate::target::Rules;

/// All that a run will do. Its JSON is what scripts read, so its keys stay.
#[derive(Clone, Default, Serialize)]
pub struct Plan {
    /// Names exactly these steps and configs, whichever control plane leads.
    pub digest: String,
    /// What the steps need in `--allow`.
    pub allow: BTreeSet<Permission>,
    /// In order. None is empty.
    pub stages: Vec<Stage>,
    /// Those gates, hooks and windows of the project that these steps meet.
    #[serde(rename = "rollout", skip_serializing_if = "Policy::is_empty")]
    pub policy: Policy,
    /// The nodes that an earlier run disrupted, and did not see through their soak.
    #[serde(skip)]
    pub(crate) unsoaked: Vec<String>,
    /// What is worth knowing, and fails nothing.
    pub notices: Vec<Notice>,
    /// What the plan has to leave undone. The rest may run, but the command fails.
    pub skipped: Vec<Notice>,
    /// Why nothing may run.
    pub refusals: Vec<Notice>,
    /// What the picked pools run. No step changes them, and the digest leaves them out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<PoolStatus>,
    #[serde(skip)]
    pub(crate) situation: Situation,
    /// The values that the steps of a rotation are about.
    #[serde(skip)]
    pub(crate) rotation: Option<Arc<Underway>>,
}

/// What the steps may rely on, as it was when the plan was made.
///
/// It is not asked again during the run. An API server that is restarting would then pass for an outage, and a node
/// would go down without its drain.
#[derive(Clone, Copy, Default)]
pub(crate) struct Situation {
    /// False before the bootstrap. Then there is nothing that a step could cost the cluster.
    pub has_cluster: bool,
    /// Without one, no control plane can come back well from a change.
    pub has_quorum: bool,
    /// False before the bootstrap and in an outage. Then there are no drains and no notes.
    pub has_kubernetes: bool,
    /// False without a CNI. Then no Node is expected to be Ready.
    pub has_ready_node: bool,
}

/// Steps that all finish before the next stage begins.
#[derive(Clone, Serialize)]
pub struct Stage {
    /// For people. Several stages may have the same.
    pub title: String,
    /// How many of its steps run at once.
    #[serde(flatten)]
    pub pace: Pace,
    /// At most one for each node, but for a bootstrap.
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "pace", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Pace {
    Together,
    /// One at a time, the leader last.
    ControlPlanes,
    Workers {
        at_once: usize,
    },
}

/// One thing that is done to one node.
#[derive(Clone, Serialize)]
pub struct Step {
    /// The project's name for it, or the name by which the user picked something that the project does not list.
    pub node: String,
    /// What is done.
    #[serde(flatten)]
    pub action: Action,
    /// Whether the node goes down for it and comes back.
    pub reboots: bool,
    /// It reboots or removes the node, or restarts a component of Kubernetes. Gates and windows hold such a step back.
    pub disrupts: bool,
    /// An earlier run has left the node in the middle of a step, and this one gets it out.
    #[serde(skip)]
    pub(crate) has_begun: bool,
    /// The node goes down with its pods on it.
    #[serde(rename = "noDrain", skip_serializing_if = "std::ops::Not::not")]
    pub no_drain: bool,
    /// What it needs.
    pub allow: BTreeSet<Permission>,
    /// What else the reader should know before saying yes.
    pub remarks: Vec<String>,
    /// On a plan's first sync of the manifests: what its syncs do in all. Like the remarks, it is not in the digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifests: Option<Preview>,
}

/// What a step does.
#[derive(Clone, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "camelCase")]
#[allow(missing_docs, reason = "each variant tells of its fields")]
pub enum Action {
    /// Waits for the machine, gives it its config if it is in maintenance mode, and waits again.
    Install {
        config: Payload,
        /// For checking the config against a machine that has not answered yet.
        #[serde(skip)]
        rules: Rules,
        talos: Version,
        /// What Talos erases and installs itself on. `None` if it is installed already.
        disk: Option<String>,
        /// That disk with its size and model, if the machine has answered.
        device: Option<String>,
        until: Readiness,
        joins_etcd: bool,
    },
    /// Founds etcd on this node, once every control plane says that it has no data.
    Bootstrap,
    /// Only waits, but for a control plane that has given up joining, which it reboots.
    Wait { until: Readiness },
    /// Waits for a node that has rebooted since an earlier run noted a step, and lifts that run's cordon.
    Finish,
    /// Runs the afterBootstrap hooks, unless a Node says that they have run.
    AfterBootstrap,
    /// Runs the afterReboot hooks that an earlier run did not get to.
    AfterReboot,
    /// Saves etcd before the first Talos upgrade of a run.
    Snapshot,
    /// Installs `image` and reboots into it. `schematic` is the one that the node must then have booted.
    Upgrade { from: Version, to: Version, image: String, schematic: Option<String> },
    /// Sends a config. `changes` are redacted; `changes_manifests` leaves a mark for the sync that follows.
    Configure {
        config: Payload,
        method: Method,
        changes: Vec<Change>,
        /// The changes with their old values, for the digest. Which of those `changes` shows depends on a flag and on
        /// the last commit, and neither may void a review.
        #[serde(skip)]
        differences: Vec<Change>,
        changes_manifests: bool,
        /// A running node does not act on it, so there is no effect to wait for. One follows every Talos upgrade.
        #[serde(skip)]
        is_inert: bool,
    },
    /// Pulls ahead, so that a missing image shows before any component is stopped for it.
    PullImages { images: Vec<(Component, String)> },
    /// Sends a config in which only this component's image is new.
    UpgradeComponent { component: Component, from: KubernetesVersion, to: KubernetesVersion, config: Payload },
    /// Applies the bootstrap manifests as this node has them. Talos itself only creates those that are missing.
    SyncManifests,
    /// Deletes these objects, which have left the manifests, and takes what is gone off Talos's inventory.
    PruneManifests { objects: Vec<Doomed> },
    /// Drains and reboots.
    Reboot { power_cycle: bool },
    /// Whatever applies of: drain, leave etcd, wipe, delete the Node.
    Remove {
        drain: bool,
        leave_etcd: bool,
        wipe: Option<Wipe>,
        delete_node: Option<String>,
        /// The disks that a wipe of the system disk erases, whole.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        disks: Vec<String>,
        /// Every machine goes, so there is no API server left to delete a Node from.
        #[serde(skip)]
        ends_cluster: bool,
    },
    /// Removes what is left in the cluster of a machine that the project does not list.
    RemoveUnlisted {
        /// The etcd member's id.
        member: Option<String>,
        delete_node: Option<String>,
    },
    /// Saves what a wipe would erase. A member of a working quorum has to give a snapshot; any other may give its file.
    SaveEtcd { has_quorum: bool },
    /// Erases the data partition of a control plane, so that it can join a restored cluster.
    WipeEtcd {
        /// It goes ahead although etcd has a quorum.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        roll_back: bool,
    },
    /// Records in Kubernetes which snapshot it was restored from, by its SHA-256.
    RecordRestore { snapshot: String },
    /// Sends the node's own config with only this secret changed. The first such step saves the new bundle.
    Rotate {
        secret: &'static str,
        change: KeyChange,
        /// The config that the node has now. The new one is left out of the digest, since its value is made at random.
        based_on: Payload,
        #[serde(skip)]
        config: Payload,
        method: Method,
    },
    /// Waits until the node shows that this change is in force, which the next phase relies on.
    ConfirmRotation { change: KeyChange },
    /// Has the kubelet fetch new tokens for its pods.
    RestartKubelet,
    /// Gives pods the time to read those.
    AwaitTokens,
    /// Writes every Secret again, under the key that is now the first.
    RewriteSecrets,
    /// Puts the new bundle in the old one's place, and keeps that under another name.
    ReplaceBundle,
    /// Stops, for the user to put this file into the store.
    AwaitStore { file: String },
    /// Takes away what says that a rotation is under way.
    EndRotation,
    /// Founds etcd on this node from a snapshot.
    Restore {
        /// It serialises as its SHA-256, which ties the digest to this very file.
        snapshot: Snapshot,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Live,
    /// Taken back by the node unless it is confirmed.
    Try,
    /// Staged, and made active by a reboot.
    Reboot,
    /// Staged, and left for whenever the node next boots.
    Stage,
}

/// What a step of a rotation does with a node's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum KeyChange {
    Accept,
    Use,
    Drop,
    /// All three at once, where a config has room for only one value.
    Replace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Wipe {
    ConfigAndData,
    SystemDisk,
}

/// A config on its way to a node. Only its hash is ever shown.
#[derive(Clone)]
pub struct Payload(pub(crate) Config);

impl Serialize for Payload {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&format!("sha256:{}", hex::encode(Sha256::digest(self.0.to_yaml()))))
    }
}

/// A sentence about a plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Notice {
    /// `None` if it is about the cluster.
    pub node: Option<String>,
    /// It starts in lower case, and calls its node "it".
    pub message: String,
}

impl Step {
    /// The permissions follow from the action here, so that no planner can forget one. Hazards add theirs later.
    pub(super) fn new(node: &str, action: Action) -> Self {
        let (reboots, allow) = match &action {
            Action::Install { .. } => (false, vec![Permission::Install]),
            Action::Bootstrap | Action::Restore { .. } => (false, vec![Permission::Bootstrap]),
            Action::Upgrade { from, to, .. } => (true, vec![Permission::to_go(from, to)]),
            Action::UpgradeComponent { from, to, .. } => (false, vec![Permission::to_go(from, to)]),
            Action::Reboot { .. } | Action::Configure { method: Method::Reboot, .. } => {
                (true, vec![Permission::Reboot])
            }
            Action::Rotate { method: Method::Reboot, .. } => (true, vec![Permission::Rotate, Permission::Reboot]),
            Action::Rotate { .. }
            | Action::RestartKubelet
            | Action::RewriteSecrets
            | Action::ReplaceBundle
            | Action::AwaitStore { .. }
            | Action::EndRotation => (false, vec![Permission::Rotate]),
            Action::WipeEtcd { .. } => (true, vec![Permission::Wipe]),
            Action::Remove { leave_etcd, wipe, delete_node, .. } => {
                let needed = [
                    (*leave_etcd || delete_node.is_some()).then_some(Permission::Remove),
                    wipe.map(|_| Permission::Wipe),
                ];
                (*wipe == Some(Wipe::ConfigAndData), needed.into_iter().flatten().collect())
            }
            Action::RemoveUnlisted { .. } => (false, vec![Permission::Remove]),
            Action::PruneManifests { objects } if !objects.is_empty() => (false, vec![Permission::Remove]),
            _ => (false, Vec::new()),
        };
        let allow = allow.into_iter().collect();
        let disrupts = match &action {
            // Its pods are replaced only by the sync that follows.
            Action::UpgradeComponent { component, .. } => *component != Component::Proxy,
            // What is left of a machine that is gone serves nobody.
            Action::Remove { wipe, .. } => wipe.is_some(),
            Action::Rotate { .. } | Action::RestartKubelet => true,
            _ => reboots,
        };
        Self {
            node: node.to_owned(),
            action,
            reboots,
            disrupts,
            has_begun: false,
            no_drain: false,
            allow,
            remarks: Vec::new(),
            manifests: None,
        }
    }

    pub(super) fn remark(mut self, remark: impl Into<String>) -> Self {
        self.remarks.push(remark.into());
        self
    }
}

impl Plan {
    /// Of all stages, in order.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.stages.iter().flat_map(|stage| &stage.steps)
    }

    pub(super) fn steps_mut(&mut self) -> impl Iterator<Item = &mut Step> {
        self.stages.iter_mut().flat_map(|stage| &mut stage.steps)
    }

    /// Whether any step does more than wait.
    pub fn changes_anything(&self) -> bool {
        self.steps().any(|step| step.reboots || !matches!(step.action, Action::Wait { .. }))
    }

    /// The nodes that are going to pull an installer.
    pub fn installing(&self) -> BTreeSet<&str> {
        let installs =
            |step: &&Step| step.allow.contains(&Permission::Install) || matches!(step.action, Action::Upgrade { .. });
        self.steps().filter(installs).map(|step| step.node.as_str()).collect()
    }

    pub(super) fn add(&mut self, title: &str, pace: Pace, steps: Vec<Step>) {
        if !steps.is_empty() {
            self.stages.push(Stage { title: title.to_owned(), pace, steps });
        }
    }

    pub(super) fn notice<'a>(&mut self, node: impl Into<Option<&'a String>>, message: impl fmt::Display) {
        record(&mut self.notices, node.into(), &message);
    }

    pub(super) fn skip<'a>(&mut self, node: impl Into<Option<&'a String>>, message: impl fmt::Display) {
        record(&mut self.skipped, node.into(), &message);
    }

    pub(super) fn refuse<'a>(&mut self, node: impl Into<Option<&'a String>>, message: impl fmt::Display) {
        record(&mut self.refusals, node.into(), &message);
    }

    /// Sums up the permissions, and makes the digest.
    ///
    /// The digest covers what is done: nodes, actions with the hashes of their configs, permissions, paces, skipped
    /// drains, gates and hooks. It leaves out wording, and the order within a stage, which follows etcd's leader: an election between
    /// the review and the run must not void the review. Pipelines store digests, so what goes into one must not change.
    pub(super) fn seal(&mut self) {
        self.allow = self.steps().flat_map(|step| &step.allow).copied().collect();
        let mut hash = Sha256::new();
        // Every recovery has these two, so the other steps say it all.
        let is_implied = |step: &Step| matches!(step.action, Action::SaveEtcd { .. } | Action::RecordRestore { .. });
        for stage in self.stages.iter().filter(|stage| !stage.steps.iter().all(is_implied)) {
            let steps = stage.steps.iter().map(|step| {
                let mut action = step.action.clone();
                if let Action::Configure { changes, differences, .. } = &mut action {
                    std::mem::swap(changes, differences);
                }
                serde_json::json!([step.node, action, step.allow]).to_string()
            });
            let undrained: BTreeSet<_> =
                stage.steps.iter().filter(|step| step.no_drain).map(|step| &step.node).collect();
            for node in undrained {
                hash.update(node);
            }
            hash.update(serde_json::json!([stage.pace, steps.collect::<BTreeSet<_>>()]).to_string());
        }
        // Windows only say when, so a reviewed plan may still run with `--ignore-windows`.
        let policy = Policy { windows: Vec::new(), ..self.policy.clone() };
        if !policy.is_empty() {
            hash.update(serde_json::json!(policy).to_string());
        }
        self.digest = hex::encode(hash.finalize()).chars().take(16).collect();
    }
}

fn record(list: &mut Vec<Notice>, node: Option<&String>, message: &dyn fmt::Display) {
    let notice = Notice { node: node.cloned(), message: message.to_string() };
    if !list.contains(&notice) {
        list.push(notice);
    }
}
