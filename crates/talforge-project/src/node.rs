//! A machine of the project, or a pool of like machines.

use std::collections::BTreeMap;
use std::fmt;

use talforge_config::identity::Address;
use talforge_config::{Code, Location, Role};

use crate::settings::{BuiltIn, Settings};

/// One entry under `nodes`. Any of its values may have been encrypted.
#[derive(Clone)]
pub struct Node {
    /// Safe as a file name and in a URL.
    pub name: String,
    /// Picks the base config, and the layer `controlplane` or `worker`.
    pub role: Role,
    /// Where its Talos API answers. Offline commands need none, and a pool has none.
    pub address: Option<Address>,
    /// Where the machine answers before it has its config, if not at `address`.
    pub maintenance_address: Option<Address>,
    /// As listed. A later one wins over an earlier one, in settings and in fragments.
    pub groups: Vec<String>,
    /// User data for many machines, none of which talforge dials.
    pub pool: bool,
    /// The labels that every Node of a pool has. Never empty.
    pub selector: Option<BTreeMap<String, String>>,
    /// Lower case, with colons.
    pub mac: Option<String>,
    /// Lower case, with dashes.
    pub uuid: Option<String>,
    /// With what it inherits filled in.
    pub settings: Settings,
    /// The node's entry in `talforge.yaml`.
    pub location: Location,
    pub(crate) origins: Vec<(&'static str, Location)>,
}

impl Node {
    /// Where a key of `talforge.yaml`, such as `kubernetes` or `mac`, got its value for this node. None if it is unset.
    pub fn origin(&self, key: &str) -> Option<&Location> {
        self.origins.iter().find(|(name, _)| *name == key).map(|(_, location)| location)
    }

    /// The line to point at for a key: where it is set, or else the node's entry.
    pub fn location_of(&self, key: &str) -> &Location {
        self.origin(key).unwrap_or(&self.location)
    }

    /// The hostname that the settings ask for. None leaves it to Talos; a fragment may still set one.
    pub fn hostname(&self) -> Option<&str> {
        match &self.settings.hostname {
            BuiltIn::Set(name) => Some(name),
            BuiltIn::Unset if !self.settings.base => None,
            BuiltIn::Unset if !self.pool && !self.settings.platform.facts().names_machines => Some(&self.name),
            BuiltIn::Unset | BuiltIn::Off => None,
        }
    }

    /// Whether its `ignore` list has the code.
    pub fn ignores(&self, code: Code) -> bool {
        code.is_in(&self.settings.ignore)
    }
}

// Any value may have been encrypted.
impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("name", &self.name).field("role", &self.role).finish_non_exhaustive()
    }
}
