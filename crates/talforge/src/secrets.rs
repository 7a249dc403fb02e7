//! A cluster's secrets.

use std::path::Path;

use talforge_config::{Redactor, Source};
use talforge_secrets::{Talosconfig, bundle};

use crate::{Error, ErrorKind, Versions};

/// The keys and tokens that make machines one cluster: talosctl's secrets bundle. Its `Debug` shows none of them.
#[derive(Clone, Debug)]
pub struct Secrets(pub(crate) talforge_config::Secrets);

impl Secrets {
    /// Makes the secrets of a new cluster. Keep them: they cannot be made again.
    pub fn generate(versions: &Versions) -> Result<Self, Error> {
        bundle::generate(versions.contract).map(Self).map_err(|error| Error::of(error).with_kind(ErrorKind::System))
    }

    /// Reads the text of a bundle that is not encrypted.
    pub fn from_yaml(text: &str) -> Result<Self, Error> {
        talforge_config::Secrets::parse(&Source::secret("the secrets bundle", text)).map(Self).map_err(Error::of)
    }

    /// Reads a bundle's file. With the feature `project`, it may be encrypted with SOPS.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        bundle::read(path.as_ref()).map(Self).map_err(Error::of)
    }

    /// The bundle in clear text, as `talosctl gen secrets` writes it.
    pub fn to_yaml(&self) -> String {
        bundle::to_yaml(&self.0)
    }

    /// Writes the bundle to a new file that only its owner can read. It never overwrites one.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        talforge_fs::create_private(path.as_ref(), self.to_yaml()).map_err(Error::of)
    }

    /// A talosconfig with a new admin certificate.
    pub fn talosconfig(&self, cluster_name: &str) -> Result<String, Error> {
        Talosconfig::admin(cluster_name, &self.0).map(|config| config.to_yaml()).map_err(Error::of)
    }

    pub(crate) fn redactor(&self) -> Redactor {
        let mut redactor = Redactor::default();
        redactor.add_bundle(&self.0);
        redactor
    }
}
