//! Giving a machine in maintenance mode its config, and riding out the install.

use std::sync::atomic::Ordering;

use talforge_api::{ApplyMode, BlockDevice, Client, Error as Call, Readiness, Watch};
use talforge_config::Config;

use super::dry_run::dry_run_first;
use super::etcd::Purpose;
use super::in_force::Baseline;
use super::run::{Look, Result, Run};
use crate::Cause;
use crate::cluster::{Contact, Machine, distrust};
use crate::observe::Unconfigured;
use crate::plan::admit;
use crate::target::Rules;

/// What the plan has for a machine in maintenance mode.
#[derive(Clone, Copy)]
pub(super) struct FirstConfig<'a> {
    pub config: &'a Config,
    pub rules: &'a Rules,
    pub erases: Erasure<'a>,
}

/// What the approved plan said that an install erases.
#[derive(Clone, Copy)]
pub(super) enum Erasure<'a> {
    Nothing,
    /// With its size and model.
    Device(&'a str),
    /// The machine had not answered, so whichever disk its config picks.
    ByConfig,
}

impl<'a> Erasure<'a> {
    pub(super) fn approved(disk: Option<&str>, device: Option<&'a str>) -> Self {
        match (disk, device) {
            (_, Some(device)) => Self::Device(device),
            (Some(_), None) => Self::ByConfig,
            (None, None) => Self::Nothing,
        }
    }

    /// Disks can be renumbered or swapped between the yes and the step, and the yes was to what the plan said.
    fn covers(self, disk: &BlockDevice) -> bool {
        match self {
            Self::Nothing => false,
            Self::Device(device) => device == disk.to_string(),
            Self::ByConfig => true,
        }
    }
}

impl Run<'_> {
    pub(super) async fn install(
        &self,
        machine: &Machine,
        first: FirstConfig<'_>,
        until: Readiness,
        joins_etcd: bool,
    ) -> Result<String> {
        if joins_etcd {
            self.await_etcd(machine, Purpose::Join).await?;
        }
        let sent_through = self.wait(machine, async || self.deliver(machine, first).await).await?;
        self.see_up(machine, until, sent_through.as_ref()).await?;

        // The Node of an earlier life may still carry a cordon of ours.
        if self.lease.is_some() {
            let probe = self.steady(machine).await?;
            if let Some(node) = self.kube_node(machine, &probe).await? {
                self.kube(machine, async |kubernetes| kubernetes.end_step(&node.name).await).await?;
            }
        }
        Ok(until.to_string())
    }

    /// Waits for a machine that has its config, through whatever is left of its install. `sent_through` is the client
    /// that gave it the config in this run.
    pub(super) async fn see_up(
        &self,
        machine: &Machine,
        until: Readiness,
        sent_through: Option<&Client>,
    ) -> Result<()> {
        let new_watch = || Watch::new(until, self.cluster.timing.grace());
        let (mut watch, mut has_answered, mut was_silent, mut has_rejoined) = (new_watch(), false, false, false);
        self.wait(machine, async || match self.cluster.contact(machine).await {
            Contact::Ours(_) => {
                has_answered = true;
                if until > Readiness::Configured && !has_rejoined && self.has_given_up(machine).await? {
                    if self.awaits_bootstrap.load(Ordering::Relaxed) {
                        return Ok(Look::waiting("waiting for the bootstrap", ""));
                    }
                    if self.rejoin(machine).await? {
                        (watch, has_rejoined) = (new_watch(), true);
                    }
                }
                self.lack(machine, &mut watch).await.map(Look::unless)
            }
            Contact::Maintenance(_) => match sent_through {
                // Every boot has a new key, and the client is tied to the old one.
                Some(client) if !has_answered && (!was_silent || !has_new_key(client).await) => {
                    Ok(Look::waiting("installing", "it has its config, and is still in maintenance mode"))
                }
                _ => Err(Cause::InstallFailed),
            },
            Contact::Silent(reason) => {
                was_silent = true;
                let doing = match (has_answered, sent_through) {
                    (true, _) => "rebooting",
                    (false, Some(_)) => "installing",
                    (false, None) => "waiting for an answer",
                };
                Ok(Look::waiting(doing, reason))
            }
            Contact::Untrusted(reason) => Ok(Look::waiting("not trusted yet", reason)),
        })
        .await?;
        if self.situation.has_kubernetes && machine.is_control_plane() && until > Readiness::Configured {
            self.see_in_force(machine, &Baseline::default(), None, until).await?;
        }
        Ok(())
    }

    /// Done once the machine has a config, with the client that sent it. The checks and the config go through one
    /// client, which is tied to one key.
    async fn deliver(&self, machine: &Machine, first: FirstConfig<'_>) -> Result<Look<Option<Client>>> {
        let client = match self.cluster.contact(machine).await {
            Contact::Maintenance(client) => client,
            Contact::Silent(reason) => return Ok(Look::waiting("waiting for the machine", reason)),
            Contact::Untrusted(reason) => return Err(Cause::Unsafe(reason)),
            Contact::Ours(_) => {
                let impostor = self.cluster.probe(machine).await?.impostor;
                return impostor.map_or(Ok(Look::Done(None)), |reason| Err(Cause::Unsafe(reason)));
            }
        };
        let FirstConfig { config, rules, erases } = first;
        let disk = admit_now(machine, &client, config, rules).await?;
        if let Some(disk) = disk.as_ref().filter(|disk| !erases.covers(disk)) {
            return Err(Cause::Unsafe(format!("it would now erase {disk}, which is not what the plan said")));
        }
        dry_run_first(&client, config).await?;
        self.confirm_lease(machine).await?;
        match (disk, erases) {
            (Some(disk), Erasure::ByConfig) => self.say(machine, &format!("sending its config, which erases {disk}")),
            _ => self.say(machine, "sending its config"),
        }
        let applied = client.apply(&config.to_yaml(), ApplyMode::Auto).await.map_err(unless_untrusted)?;
        for warning in &applied.warnings {
            self.warn(machine, warning);
        }
        Ok(Look::Done(Some(client)))
    }
}

/// Makes the planner's checks again, on the machine that `client` is tied to. Gives the disk that would be erased.
pub(super) async fn admit_now(
    machine: &Machine,
    client: &Client,
    config: &Config,
    rules: &Rules,
) -> Result<Option<BlockDevice>> {
    let found = Unconfigured::read(machine, client).await.map_err(unless_untrusted)?;
    admit(config, rules, &found).map_err(Cause::Unsafe)
}

async fn has_new_key(client: &Client) -> bool {
    matches!(client.release().await, Err(Call::Certificate { .. }))
}

/// In maintenance mode a key is pinned, so unlike a clock that is wrong, a failed check does not pass.
fn unless_untrusted(error: Call) -> Cause {
    match error {
        Call::Certificate { .. } => Cause::Unsafe(distrust(&error)),
        other => other.into(),
    }
}
