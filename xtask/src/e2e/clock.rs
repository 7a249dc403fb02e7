//! Brings the clocks of restored machines up to date.
//!
//! A machine wakes at the time at which it was saved, and refuses the certificates that talforge issues now. It may
//! not ask its time server for half an hour, but asks at once when its config names another one. If its clock then
//! jumps by more than 15 minutes it renews every certificate, which restarts Kubernetes. So it is led there in steps.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use talforge_api::{ApplyMode, Credentials};
use talforge_secrets::Talosconfig;

use super::lab::Lab;
use super::machine::Machine;
use super::network::{SPARE_TIME_SERVER, TIME_SERVER};

/// Just short of the jump at which Talos renews its certificates.
const STEP: Duration = Duration::from_secs(14 * 60);
const CLOSE_ENOUGH: Duration = Duration::from_secs(20);
/// Talos writes a config to disk after it has answered, and shows no sign of having done so.
const TIME_TO_SAVE: Duration = Duration::from_secs(10);

/// The time servers must have been silent since the machines woke. They give the right time afterwards.
pub fn catch_up(lab: &Lab, machines: &[Machine]) -> Result<()> {
    // `up` wrote this before the machines were saved, so they accept it.
    let saved = Talosconfig::parse(&talforge_fs::read(&lab.project.folder.join("talosconfig"))?)?;
    let credentials = Credentials::from_pem(&saved.ca, &saved.identity.certificate, &saved.identity.key)?;

    let (mut lag, mut configs) = (Duration::ZERO, Vec::new());
    for &machine in machines {
        lag = lag.max(lab.wait(&format!("{machine} to wake"), || lag_of(lab, &credentials, machine))?);
        let config = lab.ask_with(&credentials, machine, async |node| node.active_config().await)?;
        configs.push((machine, config.context("a restored machine has no config")?));
    }
    let changes_configs = lag > CLOSE_ENOUGH;
    // Each step takes `STEP` off the lag, so this ends whatever the machines do. One that does not follow fails its
    // wait.
    while lag > CLOSE_ENOUGH {
        // In pairs, so that each machine ends with the config that it had.
        for server in [SPARE_TIME_SERVER, TIME_SERVER] {
            lag = lag.saturating_sub(STEP);
            lab.suite.network.set_time_lag(Some(lag));
            for (machine, config) in &configs {
                let config = config.replace(&TIME_SERVER.to_string(), &server.to_string());
                lab.ask_with(&credentials, *machine, async |node| node.apply(&config, ApplyMode::NoReboot).await)?;
            }
            for &machine in machines {
                lab.wait(&format!("{machine} to be {} s behind", lag.as_secs()), || {
                    ensure!(lag_of(lab, &credentials, machine)? < lag + CLOSE_ENOUGH, "its clock has not moved");
                    Ok(())
                })?;
            }
        }
    }
    lab.suite.network.set_time_lag(Some(Duration::ZERO));
    // A scenario may cut the power next, and the machine would then boot with the spare server.
    if changes_configs {
        std::thread::sleep(TIME_TO_SAVE);
    }
    Ok(())
}

/// How far a machine's clock is behind the host's.
fn lag_of(lab: &Lab, credentials: &Credentials, machine: Machine) -> Result<Duration> {
    let (stat, uptime) = lab.ask_with(credentials, machine, async |node| {
        Ok((node.read("/proc/stat").await?, node.read("/proc/uptime").await?))
    })?;
    let booted = stat.lines().find_map(|line| line.strip_prefix("btime ")).context("the boot time is missing")?;
    let uptime = uptime.split('.').next().unwrap_or_default();
    let clock = UNIX_EPOCH + Duration::from_secs(booted.parse::<u64>()? + uptime.parse::<u64>()?);
    Ok(SystemTime::now().duration_since(clock).unwrap_or_default())
}
