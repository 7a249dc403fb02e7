//! Whether the machine at an address is the node that the project means.
//!
//! Addresses get swapped, mistyped and lent anew by DHCP, and every machine of a cluster trusts the same credentials,
//! so an answer proves nothing by itself.

use talforge_api::{Client, Result};
use talforge_config::Role;

use crate::Cluster;
use crate::cluster::Machine;

/// How a configured machine compares with its entry in the project.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Identity {
    /// Nothing that the project says of the node speaks against it.
    #[default]
    Matches,
    /// It has this hostname, which is none of the project's: it is about to be renamed, or is a machine that the
    /// project does not list.
    Misnamed(String),
    /// Why it is another machine.
    Impostor(String),
}

impl Identity {
    pub(crate) fn impostor(&self) -> Option<&String> {
        match self {
            Self::Impostor(reason) => Some(reason),
            _ => None,
        }
    }
}

impl Cluster {
    /// Also gives the hostname that the machine has.
    pub(crate) async fn identify(&self, machine: &Machine) -> Result<(Identity, Option<String>)> {
        let client = machine.client();
        let (hardware, role, hostname) =
            tokio::try_join!(wrong_hardware(machine, client), client.role(), client.hostname())?;
        let identity = hardware.map_or_else(|| self.judge_names(machine, role, hostname.clone()), Identity::Impostor);
        Ok((identity, hostname))
    }

    fn judge_names(&self, machine: &Machine, role: Option<Role>, hostname: Option<String>) -> Identity {
        let address = machine.client().address();
        // A MAC or UUID that matches outweighs any name.
        let is_known = machine.mac.is_some() || machine.uuid.is_some();
        let other_name = hostname.filter(|name| !is_known && !machine.answers_to(name));
        if let Some(name) = &other_name
            && let Some(other) = self.machines.iter().find(|other| other.has_static_name && other.answers_to(name))
        {
            return Identity::Impostor(format!(
                "the machine at {address} is another one: it has the hostname of {}; correct the `address`, or give this node's `mac` if it is to be renamed",
                other.name
            ));
        }
        if let Some(role) = role
            && role != machine.role
        {
            return Identity::Impostor(format!(
                "the machine at {address} is a {role}, not a {}; correct the `address`, or to change its role, reset it while the project still calls it a {role}",
                machine.role
            ));
        }
        match other_name {
            Some(name) if machine.has_static_name => Identity::Misnamed(name),
            _ => Identity::Matches,
        }
    }
}

/// All that can be checked in maintenance mode, where a machine has no role and no name of its own.
pub(super) async fn wrong_hardware(machine: &Machine, client: &Client) -> Result<Option<String>> {
    if machine.mac.is_none() && machine.uuid.is_none() {
        return Ok(None);
    }
    let verdict = client.identity().await?.check(machine.mac.as_deref(), machine.uuid.as_deref());
    Ok(verdict.err().map(|mismatch| format!("the machine at {} is another one: {mismatch}", client.address())))
}
