//! The consent words.

use std::str::FromStr;

use serde::Serialize;

/// A kind of step that disturbs or destroys, and so has to be allowed by name. A yes alone covers none of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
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
    /// Replaces a CA, a key or the tokens, after which whatever holds the old value is turned away.
    Rotate,
}

impl Permission {
    /// In the order in which they are listed to users.
    pub const ALL: [Self; 11] = [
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
        Self::Rotate,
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
            Self::Rotate => "rotate",
        }
    }

    /// What it takes to go from one release of Talos or Kubernetes to another, or to install the same one again.
    pub fn to_go<V: PartialOrd>(from: &V, to: &V) -> Self {
        if to < from { Self::Downgrade } else { Self::Upgrade }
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
