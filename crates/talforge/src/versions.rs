//! The three versions that decide a config.

use talforge_config::{Code, Contract, KubernetesVersion, Pack, Version, VersionError};

use crate::Error;

/// A Talos release, a config layout and a Kubernetes release. None has a default, so none moves with an update.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Versions {
    pub(crate) talos: Version,
    pub(crate) contract: Contract,
    pub(crate) kubernetes: KubernetesVersion,
}

impl Versions {
    /// Such as `Versions::new("v1.14.1", "v1.14", "v1.35.4")`.
    ///
    /// The contract is the Talos minor that the cluster was made with. Keep it when you raise `talos`.
    pub fn new(talos: &str, contract: &str, kubernetes: &str) -> Result<Self, Error> {
        let parse = || -> Result<Self, VersionError> {
            let talos = talos.parse()?;
            Pack::for_release(&talos)?;
            Ok(Self { talos, contract: contract.parse::<Contract>()?.known()?, kubernetes: kubernetes.parse()? })
        };
        let versions = parse().map_err(|error| Error::new(Code::VERSION, error))?;
        if versions.contract > versions.talos.contract() {
            return Err(Error::new(
                Code::VERSION,
                format!("contract {} is ahead of Talos {}", versions.contract, versions.talos),
            ));
        }
        Ok(versions)
    }
}
