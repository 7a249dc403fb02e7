//! What a machine needs from outside the cluster: registries and a time server. None is ever dialled.

use serde_json::json;

use super::Node;
use crate::Fault;
use crate::image::{Image, is_missing};
use crate::release::Feature;

/// How long Talos goes on asking for an image that the registry lacks, and a registry that does not answer.
const MISSING_RETRIES: u16 = 120;
const LONGEST_PULL: u16 = 20 * 60;

pub struct PullFailure {
    pub not_found: bool,
    pub message: String,
    /// Seconds until Talos gives up, where it tries more than once.
    pub retried_for: u16,
}

impl PullFailure {
    pub fn log_line(&self) -> String {
        format!("retrying error: {}", self.message)
    }
}

impl Node {
    /// Whether a pull of an image that Talos itself needs would work now.
    pub fn pull(&self, image: &str) -> Result<(), PullFailure> {
        let registry = image.split('/').next().unwrap_or_default();
        let mirrored = || self.boot.config.as_ref().is_some_and(|config| config.mirrors(registry));
        if self.suffers(Fault::BlockRegistry) && !mirrored() {
            let message = unresolved(image, &format!("failed to do request: dial tcp {registry}: i/o timeout"));
            return Err(PullFailure { not_found: false, message, retried_for: LONGEST_PULL });
        }
        if is_missing(image) { Err(self.not_found(image)) } else { Ok(()) }
    }

    /// The same for an image that a client or the config's install names.
    pub fn pull_named(&mut self, image: &str) -> Result<(), PullFailure> {
        self.pull(image)?;
        let lacks = self.suffers(Fault::MissingInstaller)
            && image.contains("installer")
            && self.missing_installer.get_or_insert_with(|| image.to_owned()) == image;
        if lacks || self.suffers(Fault::FailPull) { Err(self.not_found(image)) } else { Ok(()) }
    }

    /// An installer whose tag names no release cannot be simulated, and so does not exist.
    pub fn pull_installer(&mut self, image: &str) -> Result<Image, PullFailure> {
        self.pull_named(image)?;
        Image::of_installer(image).ok_or_else(|| self.not_found(image))
    }

    fn not_found(&self, image: &str) -> PullFailure {
        let retried_for = if self.has(Feature::RetriesMissingImages) { MISSING_RETRIES } else { 1 };
        PullFailure { not_found: true, message: unresolved(image, &format!("{image}: not found")), retried_for }
    }

    /// Whether the clock can be set, or need not be.
    pub(super) fn query_time(&mut self) -> bool {
        let servers = self.boot.config.as_ref().map(|config| config.time_servers()).unwrap_or_default();
        if servers.is_empty() || !self.suffers(Fault::BlockTime) {
            return true;
        }
        // The fault holds for the servers that it met first, so that a config with another one mends it.
        let blocked = self.blocked_time_servers.get_or_insert_with(|| servers.clone());
        if servers.iter().any(|server| !blocked.contains(server)) {
            return true;
        }
        if !std::mem::replace(&mut self.boot.time_failed, true) {
            for server in servers {
                let fields = json!({"server": server, "error": "read udp: i/o timeout"});
                self.boot.log.controller("time.SyncController", "time query error", fields);
            }
        }
        false
    }
}

fn unresolved(image: &str, cause: &str) -> String {
    format!("failed to pull image {image:?}: failed to resolve reference {image:?}: {cause}")
}
