//! What a user has to say yes to before a plan may run.

use std::collections::BTreeSet;
use std::str::FromStr;

use serde::Serialize;

use crate::Plan;

/// A yes to a plan. It may have been given before the plan was made, so [`Self::check`] holds the two together.
#[derive(Clone, Debug, Default)]
pub struct Approval {
    /// The kinds of step that may run.
    pub allow: BTreeSet<Permission>,
    /// The digest of the one plan that may run. `None` takes any plan that `allow` covers.
    pub digest: Option<String>,
}

/// Why a plan may not run. Nothing has been changed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    /// The first of the plan's own refusals. No approval overrides one.
    #[error("the plan cannot be carried out: {0}")]
    Refused(String),
    /// The digest that the plan has instead.
    #[error("the plan is {0}, not the one that was reviewed, so nothing was changed")]
    OtherPlan(String),
    /// What the approval lacks.
    #[error("the plan has steps that were not allowed, so nothing was changed")]
    NotAllowed(BTreeSet<Permission>),
}

impl Approval {
    /// Fails unless this covers all of `plan`. A missing permission is reported last, since it alone can be cured by
    /// asking.
    pub fn check(&self, plan: &Plan) -> Result<(), Denial> {
        if let Some(refusal) = plan.refusals.first() {
            return Err(Denial::Refused(refusal.to_string()));
        }
        if self.digest.as_ref().is_some_and(|digest| !digest.trim().eq_ignore_ascii_case(&plan.digest)) {
            return Err(Denial::OtherPlan(plan.digest.clone()));
        }
        let missing = &plan.allow - &self.allow;
        if missing.is_empty() { Ok(()) } else { Err(Denial::NotAllowed(missing)) }
    }
}

/// A kind of step that disturbs or destroys, and so has to be allowed by name. A yes alone covers none of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&'static str")]
pub enum Permission {
    /// Gives a machine in maintenance mode its config, which may erase a disk.
    Install,
    /// Founds etcd, or reboots a control plane so that it tries to join again.
    Bootstrap,
    /// Reboots a node, for its own sake or for a config change.
    Reboot,
    /// Takes Talos or Kubernetes to a later release, or Talos to another schematic.
    Upgrade,
    /// Takes either to an earlier release.
    Downgrade,
    /// Changes the name of a node, which Kubernetes then takes for a new one.
    Rename,
    /// Removes a key that data may still be encrypted with.
    DropKey,
    /// Makes a change that works, and breaks running workloads.
    Disrupt,
    /// Takes a member out of etcd, or deletes a Node or what has left the bootstrap manifests.
    Remove,
    /// Erases a machine's data.
    Wipe,
}

impl Permission {
    /// In the order in which they are listed to users.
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

    /// Its word in `--allow` and in JSON.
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
    pub fn list(permissions: impl IntoIterator<Item = Self>) -> String {
        permissions.into_iter().map(Self::as_str).collect::<Vec<_>>().join(",")
    }
}

impl From<Permission> for &'static str {
    fn from(permission: Permission) -> Self {
        permission.as_str()
    }
}

impl FromStr for Permission {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|permission| permission.as_str().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| format!("the words are {}", Self::list(Self::ALL).replace(',', ", ")))
    }
}
