//! A plan: plain data that is printed, approved and then executed.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use sha2::{Digest, Sha256};
use talforge_api::Readiness;
use talforge_config::diff::Change;
use talforge_config::{Component, Config, KubernetesVersion, Version};

#[derive(Clone, Default, Serialize)]
pub struct Plan {
    /// Names exactly these steps and configs, whichever control plane leads.
    pub digest: String,
    /// What the steps need in `--allow`.
    pub allow: BTreeSet<Word>,
    pub stages: Vec<Stage>,
    pub notices: Vec<Notice>,
    /// What the plan has to leave undone. The rest may run, but the command fails.
    pub skipped: Vec<Notice>,
    /// Why nothing may run.
    pub refusals: Vec<Notice>,
}

/// Steps that all finish before the next stage begins.
#[derive(Clone, Serialize)]
pub struct Stage {
    pub title: String,
    #[serde(flatten)]
    pub pace: Pace,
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

#[derive(Clone, Serialize)]
pub struct Step {
    pub node: String,
    #[serde(flatten)]
    pub action: Action,
    pub reboots: bool,
    /// The node goes down with its pods on it.
    #[serde(rename = "noDrain", skip_serializing_if = "std::ops::Not::not")]
    pub no_drain: bool,
    pub allow: BTreeSet<Word>,
    /// What else the reader should know before saying yes.
    pub remarks: Vec<String>,
}

#[derive(Clone, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Action {
    /// Waits for the machine, gives it its config if it is in maintenance mode, and waits again.
    Install {
        config: Payload,
        talos: Version,
        /// What Talos erases and installs itself on. `None` if it is installed already.
        disk: Option<String>,
        /// That disk with its size and model, if the machine has answered.
        device: Option<String>,
        until: Readiness,
        joins_etcd: bool,
    },
    Bootstrap,
    Wait {
        until: Readiness,
    },
    /// Waits for a node that has rebooted since an earlier run noted a step, and lifts that run's cordon.
    Finish,
    Snapshot,
    Upgrade {
        from: Version,
        to: Version,
        image: String,
        schematic: Option<String>,
    },
    Configure {
        config: Payload,
        method: Method,
        changes: Vec<Change>,
        changes_manifests: bool,
    },
    PullImages {
        images: Vec<(Component, String)>,
    },
    UpgradeComponent {
        component: Component,
        from: KubernetesVersion,
        to: KubernetesVersion,
        config: Payload,
    },
    SyncManifests,
    Reboot {
        power_cycle: bool,
    },
    /// Whatever applies of: drain, leave etcd, wipe, delete the Node.
    Remove {
        drain: bool,
        leave_etcd: bool,
        wipe: Option<Wipe>,
        delete_node: Option<String>,
        /// The disks that a wipe of the system disk erases, whole.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        disks: Vec<String>,
    },
    /// Removes what is left in the cluster of a machine that the project does not list.
    RemoveUnlisted {
        /// The etcd member's id.
        member: Option<String>,
        delete_node: Option<String>,
    },
    WipeEtcd,
    Restore {
        snapshot: String,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Notice {
    pub node: Option<String>,
    pub message: String,
}

/// The consent that a kind of step needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&'static str")]
pub enum Word {
    Install,
    Bootstrap,
    Reboot,
    Upgrade,
    Downgrade,
    Rename,
    DropKey,
    Disrupt,
    Remove,
    Wipe,
}

impl Word {
    pub const ALL: [Self; 10] = [
        Self::Install,
        Self::Bootstrap,
        Self::Reboot,
        Self::Upgrade,
        Self::Downgrade,
        Self::Rename,
        Self::DropKey,
        Self::Disrupt,
        Self::Remove,
        Self::Wipe,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Install => "install",
            Self::Bootstrap => "bootstrap",
            Self::Reboot => "reboot",
            Self::Upgrade => "upgrade",
            Self::Downgrade => "downgrade",
            Self::Rename => "rename",
            Self::DropKey => "drop-key",
            Self::Disrupt => "disrupt",
            Self::Remove => "remove",
            Self::Wipe => "wipe",
        }
    }

    /// As `--allow` takes them.
    pub fn list(words: impl IntoIterator<Item = Self>) -> String {
        words.into_iter().map(Self::as_str).collect::<Vec<_>>().join(",")
    }
}

impl From<Word> for &'static str {
    fn from(word: Word) -> Self {
        word.as_str()
    }
}

impl FromStr for Word {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = Self::ALL.into_iter().find(|word| word.as_str().eq_ignore_ascii_case(text.trim()));
        word.ok_or_else(|| format!("the words are {}", Self::list(Self::ALL).replace(',', ", ")))
    }
}

impl Step {
    pub(super) fn new(node: &str, action: Action) -> Self {
        let direction = |is_back: bool| if is_back { Word::Downgrade } else { Word::Upgrade };
        let (reboots, allow) = match &action {
            Action::Install { .. } => (false, vec![Word::Install]),
            Action::Bootstrap | Action::Restore { .. } => (false, vec![Word::Bootstrap]),
            Action::Upgrade { from, to, .. } => (true, vec![direction(to < from)]),
            Action::UpgradeComponent { from, to, .. } => (false, vec![direction(to < from)]),
            Action::Reboot { .. } | Action::Configure { method: Method::Reboot, .. } => (true, vec![Word::Reboot]),
            Action::WipeEtcd => (true, vec![Word::Wipe]),
            Action::Remove { leave_etcd, wipe, delete_node, .. } => {
                let words = [(*leave_etcd || delete_node.is_some()).then_some(Word::Remove), wipe.map(|_| Word::Wipe)];
                (*wipe == Some(Wipe::ConfigAndData), words.into_iter().flatten().collect())
            }
            Action::RemoveUnlisted { .. } => (false, vec![Word::Remove]),
            _ => (false, Vec::new()),
        };
        let allow = allow.into_iter().collect();
        Self { node: node.to_owned(), action, reboots, no_drain: false, allow, remarks: Vec::new() }
    }

    pub(super) fn remark(mut self, remark: impl Into<String>) -> Self {
        self.remarks.push(remark.into());
        self
    }
}

impl Plan {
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
            |step: &&Step| step.allow.contains(&Word::Install) || matches!(step.action, Action::Upgrade { .. });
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

    pub(super) fn seal(&mut self) {
        self.allow = self.steps().flat_map(|step| &step.allow).copied().collect();
        let mut hash = Sha256::new();
        for stage in &self.stages {
            let steps =
                stage.steps.iter().map(|step| serde_json::json!([step.node, step.action, step.allow]).to_string());
            let undrained: BTreeSet<_> =
                stage.steps.iter().filter(|step| step.no_drain).map(|step| &step.node).collect();
            undrained.iter().for_each(|node| hash.update(node));
            hash.update(serde_json::json!([stage.pace, steps.collect::<BTreeSet<_>>()]).to_string());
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
