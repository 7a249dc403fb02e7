//! The machines that scenarios can use.

use std::fmt;
use std::net::Ipv4Addr;

use talforge_config::Role;

use super::network;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Machine {
    pub name: &'static str,
    /// The last part of its address.
    number: u8,
}

pub const CP_1: Machine = Machine { name: "cp-1", number: 11 };
pub const CP_2: Machine = Machine { name: "cp-2", number: 12 };
pub const CP_3: Machine = Machine { name: "cp-3", number: 13 };
pub const CP_4: Machine = Machine { name: "cp-4", number: 14 };
pub const WORKER: Machine = Machine { name: "worker-1", number: 21 };
pub const ALL: [Machine; 5] = [CP_1, CP_2, CP_3, CP_4, WORKER];

impl Machine {
    pub fn role(self) -> Role {
        if self == WORKER { Role::Worker } else { Role::ControlPlane }
    }

    pub fn address(self) -> Ipv4Addr {
        network::address(self.number)
    }

    pub fn mac(self) -> String {
        format!("52:54:00:00:00:{}", self.number)
    }

    /// Mostly zeros, which the scenario `bad-disk-key` relies on.
    pub fn uuid(self) -> String {
        format!("7a1f0e2e-0000-4000-8000-0000000000{}", self.number)
    }

    /// The network device that joins it to the suite's bridge.
    pub fn tap(self) -> String {
        format!("tap{}", self.number)
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name)
    }
}
