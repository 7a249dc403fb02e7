//! Which Kubernetes releases each Talos minor runs, which Talos releases it upgrades from, and how far apart
//! Kubernetes's components may be.

use std::ops::RangeInclusive;

use crate::{Capability, Contract, Factory, KubernetesVersion, Pack, Platform, Schematic, Version};

/// What one Talos minor works with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Compatibility {
    /// The minor that this row is about.
    pub talos: Contract,
    /// Minors of Kubernetes 1.
    pub kubernetes: RangeInclusive<u32>,
    /// The oldest minor that can be upgraded to this one in a single step.
    pub oldest_host: Contract,
    /// What the talosctl of this minor's pack picks when it is given no version.
    pub default_kubernetes: KubernetesVersion,
}

const fn row(talos: u32, kubernetes: RangeInclusive<u32>, oldest_host: u32, default_patch: u32) -> Compatibility {
    let default_kubernetes = KubernetesVersion::new(1, *kubernetes.end(), default_patch);
    Compatibility { talos: Contract::v1(talos), kubernetes, oldest_host: Contract::v1(oldest_host), default_kubernetes }
}

/// The Talos minor, its Kubernetes minors, the oldest host, and the patch level of the default Kubernetes.
static TABLE: [Compatibility; 12] = [
    row(3, 24..=26, 0, 3),
    row(4, 25..=27, 0, 4),
    row(5, 26..=28, 2, 3),
    row(6, 24..=29, 3, 7),
    row(7, 25..=30, 4, 5),
    row(8, 26..=31, 5, 4),
    row(9, 27..=32, 8, 4),
    row(10, 28..=33, 8, 6),
    row(11, 29..=34, 9, 1),
    row(12, 30..=35, 10, 2),
    row(13, 31..=36, 11, 3),
    row(14, 32..=37, 12, 0),
];

/// None for a release that talforge has no pack for.
pub fn of(talos: &Version) -> Option<&'static Compatibility> {
    TABLE.iter().find(|row| row.talos == talos.contract())
}

/// The next Talos release on the way from one to another, a minor at a time. None if the minor between has no pack.
pub fn next_release(from: &Version, to: &Version) -> Option<Version> {
    if from.major != to.major || from.minor.abs_diff(to.minor) <= 1 {
        return Some(to.clone());
    }
    let between = Contract::v1(if from < to { from.minor + 1 } else { from.minor - 1 }).known().ok()?;
    Some(Pack::for_release(&Version::new(between.major, between.minor, 0)).ok()?.release().clone())
}

/// A release of this minor of Kubernetes 1 that a Talos release has shipped with, or else its first.
pub fn known_kubernetes(minor: u32) -> KubernetesVersion {
    let mut shipped = TABLE.iter().map(|row| &row.default_kubernetes);
    shipped.find(|release| release.minor == minor).cloned().unwrap_or(KubernetesVersion::new(1, minor, 0))
}

/// The components that Kubernetes's version skew policy treats alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SkewClass {
    /// API servers may be one minor apart.
    ApiServer,
    /// The controller manager and the scheduler.
    Controller,
    /// The kubelet and kube-proxy.
    Node,
}

/// How a component breaks the skew policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skew {
    /// It is of a later minor than the API server.
    Newer,
    /// It is more than `allowed` minors older than the API server.
    Behind {
        /// The most that the policy lets its class lag.
        allowed: u32,
    },
}

impl SkewClass {
    /// Holds a component at `version` against one API server. Of two API servers, the older is the one at fault.
    pub fn skew(self, version: &KubernetesVersion, api_server: &KubernetesVersion) -> Option<Skew> {
        let allowed = match self {
            Self::ApiServer | Self::Controller => 1,
            Self::Node if version.minor < 25 => 2,
            Self::Node => 3,
        };
        if version.minor + allowed < api_server.minor {
            Some(Skew::Behind { allowed })
        } else if version.minor > api_server.minor && self != Self::ApiServer {
            Some(Skew::Newer)
        } else {
            None
        }
    }
}

impl Compatibility {
    /// Whether this Talos minor supports that Kubernetes release.
    pub fn runs(&self, kubernetes: &KubernetesVersion) -> bool {
        kubernetes.major == 1 && self.kubernetes.contains(&kubernetes.minor)
    }

    /// Whether a node that runs `host` can install this minor. One minor down is allowed.
    pub fn installs_from(&self, host: &Version) -> bool {
        (self.oldest_host..=Contract::v1(self.talos.minor + 1)).contains(&host.contract())
    }
}

/// The installer that a release's talosctl picks when it is given none.
pub fn default_installer(talos: &Version) -> String {
    if talos.has(Capability::FactoryInstaller) {
        Factory::default().installer(Platform::Metal, false, Schematic::default().id(), talos)
    } else {
        format!("ghcr.io/siderolabs/installer:{talos}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_has_its_own_distance_from_the_api_server() {
        for (class, minor, api_server, skew) in [
            (SkewClass::Node, 32, 35, None),
            (SkewClass::Node, 31, 35, Some(Skew::Behind { allowed: 3 })),
            (SkewClass::Node, 24, 27, Some(Skew::Behind { allowed: 2 })),
            (SkewClass::Node, 25, 28, None),
            (SkewClass::Node, 36, 35, Some(Skew::Newer)),
            (SkewClass::Controller, 34, 35, None),
            (SkewClass::Controller, 33, 35, Some(Skew::Behind { allowed: 1 })),
            (SkewClass::Controller, 36, 35, Some(Skew::Newer)),
            (SkewClass::ApiServer, 33, 35, Some(Skew::Behind { allowed: 1 })),
            (SkewClass::ApiServer, 36, 35, None),
        ] {
            let found = class.skew(&KubernetesVersion::new(1, minor, 9), &KubernetesVersion::new(1, api_server, 0));
            assert_eq!(found, skew, "{class:?} {minor} beside {api_server}");
        }
    }
}
