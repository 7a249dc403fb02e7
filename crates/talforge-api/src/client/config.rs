//! Sending a config to a machine, and reading configs back.

use std::io::Read;
use std::time::Duration;

use super::call::joined;
use super::{Client, Effect};
use crate::Result;
use crate::error::printable;
use crate::proto::{machine, methods, specs};

const LARGEST_KUBECONFIG: u64 = 1 << 20;
const TAR_BLOCK: usize = 512;

/// When a config comes into force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApplyMode {
    /// Reboots if Talos finds that the change needs it; from v1.14, never. Every maintenance mode takes this one.
    Auto,
    /// Reboots, without a drain. Gone in v1.14.
    Reboot,
    /// At once. Up to v1.13 Talos refuses a change that would need a reboot.
    NoReboot,
    /// Takes effect at the next boot.
    Staged,
    /// Is undone after this long. Any apply in another mode stops that clock, even a dry run.
    Try(Duration),
}

/// Talos's answer to a config. Its text is left out, since it holds an unredacted diff.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Applied {
    /// Says nothing in maintenance mode.
    pub reboots: bool,
    /// What Talos's validation warns of. They may quote values.
    pub warnings: Vec<String>,
}

impl Client {
    /// Sends a config. Talos answers before it acts on it, so the answer proves only that it was accepted.
    pub async fn apply(&self, config: &str, mode: ApplyMode) -> Result<Applied> {
        self.send_config(config, mode, false).await
    }

    /// Asks whether the machine would take a config.
    pub async fn dry_run(&self, config: &str, mode: ApplyMode) -> Result<Applied> {
        self.send_config(config, mode, true).await
    }

    /// Asks whether a configured machine would take a config, with a reboot if need be. Unlike a dry run in any other
    /// mode, this leaves the clock of a config that is being tried running. Gives whether Talos insists on a reboot.
    pub async fn check_config(&self, config: &str) -> Result<bool> {
        match self.dry_run(config, ApplyMode::Try(Duration::from_secs(60))).await {
            Ok(_) => Ok(false),
            // Talos validates first, so the config is sound.
            Err(error) if error.needs_reboot() => Ok(true),
            Err(error) => Err(error),
        }
    }

    async fn send_config(&self, config: &str, mode: ApplyMode, dry_run: bool) -> Result<Applied> {
        let (mode, try_mode_timeout) = match mode {
            ApplyMode::Auto => (machine::ApplyMode::Auto, None),
            ApplyMode::Reboot => (machine::ApplyMode::Reboot, None),
            ApplyMode::NoReboot => (machine::ApplyMode::NoReboot, None),
            ApplyMode::Staged => (machine::ApplyMode::Staged, None),
            ApplyMode::Try(timeout) => (machine::ApplyMode::Try, timeout.try_into().ok()),
        };
        let request =
            machine::ApplyConfigurationRequest { data: config.into(), mode: mode.into(), dry_run, try_mode_timeout };
        let reply = self.ask(methods::APPLY, request, Effect::Changes).await?;
        let warnings = reply.warnings.iter().map(|warning| printable(warning)).collect();
        Ok(Applied { reboots: reply.mode() == machine::ApplyMode::Reboot, warnings })
    }

    /// The config in force, as it was sent. It holds secrets.
    pub async fn active_config(&self) -> Result<Option<String>> {
        self.config("v1alpha1").await
    }

    /// The config for the next boot. It is absent until one is saved in this boot, and always before v1.10; where it
    /// differs from the active one, a config is staged or being tried.
    pub async fn persistent_config(&self) -> Result<Option<String>> {
        self.config("persistent").await
    }

    async fn config(&self, id: &str) -> Result<Option<String>> {
        let config = self.get::<specs::MachineConfig>(id).await?;
        config.map(|config| self.text(config.spec.yaml_marshalled)).transpose()
    }

    /// An admin kubeconfig that the control plane issues. This works before bootstrap, and proves nothing about it.
    pub async fn kubeconfig(&self) -> Result<String> {
        let archive = joined(self.download(methods::KUBECONFIG, (), Effect::Reads).await?);
        self.text(only_file(&archive).ok_or_else(|| self.malformed("the kubeconfig's archive is broken"))?)
    }

    pub(super) fn text(&self, bytes: Vec<u8>) -> Result<String> {
        String::from_utf8(bytes).map_err(|_| self.malformed("it is not UTF-8 text"))
    }
}

/// Talos's gzipped tar is neither padded nor terminated, which general readers refuse.
fn only_file(archive: &[u8]) -> Option<Vec<u8>> {
    let mut tar = Vec::new();
    flate2::read::GzDecoder::new(archive).take(LARGEST_KUBECONFIG).read_to_end(&mut tar).ok()?;
    let (header, content) = tar.split_at_checked(TAR_BLOCK)?;
    let size = str::from_utf8(header.get(124..136)?).ok()?.trim_matches(['\0', ' ']);
    content.get(..usize::from_str_radix(size, 8).ok()?).map(<[u8]>::to_vec)
}
