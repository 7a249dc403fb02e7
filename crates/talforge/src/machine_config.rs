//! A finished config.

use std::fmt;

use talforge_config::{Config, Redactor};

use crate::Finding;

/// One machine's finished config. Its `Debug` shows no values.
#[derive(Clone)]
pub struct MachineConfig {
    pub(crate) config: Config,
    pub(crate) installer: Option<String>,
    pub(crate) warnings: Vec<Finding>,
    pub(crate) redactor: Redactor,
}

impl MachineConfig {
    /// The text that Talos reads. It holds the cluster's secrets.
    pub fn yaml(&self) -> String {
        self.config.to_yaml()
    }

    /// The same with every secret masked, for logs and reviews.
    pub fn redacted_yaml(&self) -> String {
        self.redactor.config(&self.config)
    }

    /// The image that the machine installs and upgrades to.
    pub fn installer(&self) -> Option<&str> {
        self.installer.as_deref()
    }

    /// What Talos accepts but probably does not mean, such as a value that its merge ignores.
    pub fn warnings(&self) -> &[Finding] {
        &self.warnings
    }
}

impl fmt::Debug for MachineConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MachineConfig").field(&self.config).finish()
    }
}
