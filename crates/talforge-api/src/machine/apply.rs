//! Giving a machine a config, and seeing it come into force.

use std::time::Duration;

use talforge_config::{Config, Contract, Source, Version};
use tokio::time::{Instant, sleep};

use super::wait::{Progress, Wait};
use super::{Driver, Error, check_identity};
use crate::install::{self, Choice};
use crate::proto::specs::InstallPhase;
use crate::{ApplyMode, Client, LogMark, Outlook, Programs, Readiness, Stage, Watch, WrongMachine};

/// How long Talos may take to work out what a new config means for the kubelet and the pods.
const SETTLING: Duration = Duration::from_secs(3);

/// A machine as it was when it took a config.
#[derive(Default)]
struct Before {
    /// The boot that the config ends.
    leaving_boot: Option<String>,
    was_running: bool,
    programs: Programs,
    log: LogMark,
}

#[derive(Default)]
struct Delivery {
    warnings: Vec<String>,
    /// Nothing if the machine had no config, or had this one.
    before: Option<Before>,
}

impl Driver {
    /// Waits for the machine and gives it the config, unless it has it already. Returns Talos's warnings once Talos is
    /// installed, has made the reboot that the change needs, and runs again all that the change restarts.
    pub async fn apply(&self, config: &str) -> Result<Vec<String>, Error> {
        let client = self.client();
        let mut wait = Wait::new(self);
        // An answer may get lost, and the next attempt then finds the config in place.
        let mut delivery = Delivery::default();
        while wait.after(self.deliver(&client, config, &mut delivery).await).await?.is_none() {}

        self.wait_for_install(&client).await?;
        if let Some(before) = &delivery.before {
            if before.leaving_boot.is_none() && (before.was_running || !before.programs.wanted.is_empty()) {
                sleep(SETTLING.min(self.grace)).await;
                let mut wait = Wait::new(self);
                while wait.after(settings_hold(&client, &before.log, &mut delivery.warnings).await).await?.is_none() {}
            }
            let (mut wait, mut watch) = (Wait::new(self), Watch::new(Readiness::Running, self.grace));
            while wait.after(in_force(&client, before, &mut watch).await).await?.is_none() {}
        }
        Ok(delivery.warnings)
    }

    async fn deliver(&self, client: &Client, config: &str, delivery: &mut Delivery) -> Result<Progress<()>, Error> {
        let active = match (client.active_config().await, &self.maintenance_address) {
            (Err(crate::Error::Maintenance { .. }), _) => {
                return self
                    .deliver_first(&Client::maintenance(&self.address, self.fingerprint), config, delivery)
                    .await;
            }
            (Err(crate::Error::Silent { .. }), Some(address)) => {
                return self.deliver_first(&Client::maintenance(address, self.fingerprint), config, delivery).await;
            }
            (active, _) => active?,
        };
        self.check_identity(client).await?;
        // A config that is only being tried is active, but not saved.
        if active.as_deref() == Some(config) && client.persistent_config().await?.is_none_or(|saved| saved == config) {
            return Ok(Progress::Done(()));
        }

        let reboots = client.check_config(config).await?;
        let parsed = read(client, config).await?;
        if let (Some(expected), Some(found)) = (parsed.role(), client.role().await?)
            && expected != found
        {
            let mismatch = WrongMachine::role(expected, found);
            return Err(Error::WrongMachine { address: self.address.clone(), mismatch });
        }
        check_disk(client, &parsed).await?;

        let (boot, status, programs, log) =
            futures::try_join!(client.boot_id(), client.machine_status(), Programs::read(client), client.log_mark())?;
        let was_running = status.is_ready_but_for_node();
        delivery.before = Some(Before { leaving_boot: reboots.then_some(boot), was_running, programs, log });
        delivery.warnings = client.apply(config, ApplyMode::Auto).await?.warnings;
        Ok(Progress::Done(()))
    }

    async fn deliver_first(
        &self,
        client: &Client,
        config: &str,
        delivery: &mut Delivery,
    ) -> Result<Progress<()>, Error> {
        let warnings = apply_first(client, self.mac.as_deref(), self.uuid.as_deref(), config).await?;
        *delivery = Delivery { warnings, before: None };
        Ok(Progress::Done(()))
    }

    async fn wait_for_install(&self, client: &Client) -> Result<(), Error> {
        let (mut wait, mut watch) = (Wait::new(self), Watch::new(Readiness::Running, self.grace));
        let mut unconfigured_since = None;
        loop {
            let mut progress = installed(client, &mut watch).await;
            // An install that fails at once reboots before the machine has ever answered with its config.
            if matches!(progress, Err(Error::Call(crate::Error::Maintenance { .. }))) {
                if unconfigured_since.get_or_insert_with(Instant::now).elapsed() >= self.grace {
                    let reason = "it took its config, but is in maintenance mode again; its console says why";
                    progress = Ok(Progress::Hopeless(reason.to_owned()));
                }
            } else {
                unconfigured_since = None;
            }
            if wait.after(progress).await?.is_some() {
                return Ok(());
            }
        }
    }
}

/// Gives a machine in maintenance mode its config, if it has this MAC and UUID and the disk that the config names.
/// Returns Talos's warnings, and waits for nothing.
///
/// The checks and the config go through one client, which is tied to one key.
pub async fn apply_first(
    client: &Client,
    mac: Option<&str>,
    uuid: Option<&str>,
    config: &str,
) -> Result<Vec<String>, Error> {
    check_identity(client, mac, uuid).await?;
    client.dry_run(config, ApplyMode::Auto).await?;
    check_disk(client, &read(client, config).await?).await?;
    Ok(client.apply(config, ApplyMode::Auto).await?.warnings)
}

/// Reads a config by the rules of the machine's release, or else of the newest release that takes it.
async fn read(client: &Client, config: &str) -> Result<Config, Error> {
    let source = Source::secret("the config", config);
    let known = Contract::all().rev().filter_map(|contract| format!("{contract}.0").parse::<Version>().ok());
    let parsed =
        client.release().await?.into_iter().chain(known).find_map(|release| Config::load(&source, &release).ok());
    parsed.ok_or_else(|| unfit(client, "no release that is known here can read it".to_owned()))
}

async fn check_disk(client: &Client, config: &Config) -> Result<(), Error> {
    if !client.needs_install().await? {
        return Ok(());
    }
    match install::disk(config, &client.block_devices().await?) {
        Choice::Disk(_) => Ok(()),
        Choice::Missing(reason) => Err(unfit(client, reason)),
        Choice::InstallsNothing => {
            Err(unfit(client, "Talos is not installed on it, and the config names no disk".to_owned()))
        }
    }
}

fn unfit(client: &Client, reason: String) -> Error {
    Error::Unfit { address: client.address().clone(), reason }
}

async fn installed(client: &Client, watch: &mut Watch) -> Result<Progress<()>, Error> {
    let outlook = watch.look(client).await?;
    if watch.saw_install() {
        return Ok(outlook.into());
    }
    let is_finished = !client.needs_install().await?
        && client.install_status().await?.is_none_or(|install| install.phase() == InstallPhase::Installed)
        && matches!(client.machine_status().await?.stage, Stage::Booting | Stage::Running);
    Ok(match outlook {
        _ if is_finished => Progress::Done(()),
        Outlook::Reached => Progress::Waiting("Talos is not installed on it".to_owned()),
        outlook => outlook.into(),
    })
}

/// Adds the settings that have failed to the warnings, unless one keeps the machine from booting again.
async fn settings_hold(client: &Client, since: &LogMark, warnings: &mut Vec<String>) -> Result<Progress<()>, Error> {
    for setting in client.failed_settings(since).await? {
        if setting.is_fatal {
            return Ok(Progress::Hopeless(setting.message));
        }
        warnings.push(setting.message);
    }
    Ok(Progress::Done(()))
}

/// A machine that was not running before need not be now: it may wait for a bootstrap.
async fn in_force(client: &Client, before: &Before, watch: &mut Watch) -> Result<Progress<()>, Error> {
    let behind = match &before.leaving_boot {
        Some(boot) if client.boot_id().await? == *boot => return Ok(Progress::Waiting("it has not rebooted".into())),
        Some(_) => None,
        None => before.not_restarted(&Programs::read(client).await?),
    };
    if behind.is_none() && !before.was_running {
        return Ok(Progress::Done(()));
    }
    Ok(match (watch.look(client).await?, behind) {
        (Outlook::Reached, Some(name)) => Progress::Waiting(format!("waiting for {name}: it has not restarted yet")),
        (outlook, _) => outlook.into(),
    })
}

impl Before {
    /// A program that Talos now wants otherwise, and that has not been replaced by a ready one.
    ///
    /// A rollout also asks Kubernetes whether a pod is ready. Here Talos's word is all there is.
    fn not_restarted(&self, now: &Programs) -> Option<&'static str> {
        // A kubelet that did not run before need not start now: it may wait for a bootstrap.
        if self.was_running && now.has_old_kubelet(&self.programs) {
            return Some("kubelet");
        }
        let is_behind =
            |wanted| now.has_old_pod(wanted, &self.programs) || !now.pod(wanted).is_some_and(|pod| pod.ready);
        now.restarting_pods(&self.programs).find(|&wanted| is_behind(wanted)).map(|wanted| wanted.component.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Component, KubeletState, PodState, WantedPod};

    #[test]
    fn whatever_talos_wants_otherwise_must_be_seen_to_restart() {
        let component = Component::ApiServer;
        let wanted = |version: &str| {
            let versions = [("talos.dev/secrets-version".to_owned(), version.to_owned())].into();
            vec![WantedPod { component, image: "api".to_owned(), versions }]
        };
        let pods = |id: &str, ready| vec![PodState { component, ready, container: id.to_owned(), restarts: 0 }];
        let kubelet =
            |version: &str, started: &str| KubeletState { version: version.into(), started: Some(started.into()) };
        let before = Before {
            was_running: true,
            programs: Programs { wanted: wanted("1"), pods: pods("old", true), kubelet: Some(kubelet("1", "noon")) },
            ..Before::default()
        };
        for (wanted, pods, kubelet, expected) in [
            (wanted("1"), pods("old", true), kubelet("1", "noon"), None),
            (wanted("2"), pods("old", true), kubelet("1", "noon"), Some("kube-apiserver")),
            (wanted("2"), pods("new", false), kubelet("1", "noon"), Some("kube-apiserver")),
            (wanted("2"), pods("new", true), kubelet("1", "noon"), None),
            (wanted("1"), pods("old", true), kubelet("2", "noon"), Some("kubelet")),
            (wanted("1"), pods("old", true), kubelet("2", "later"), None),
        ] {
            assert_eq!(before.not_restarted(&Programs { wanted, pods, kubelet: Some(kubelet) }), expected);
        }
    }
}
